//! Streams: creation, ordering, waits and copies.

use std::sync::Arc;

use cudarc::driver::result::stream::StreamKind;
use cudarc::driver::{DriverError, result, sys};

use super::Context;
use crate::cuda::Stream;
use crate::error::{Error, Result};

impl Context {
    /// Creates a stream that does not synchronise with the legacy default stream. It has the highest
    /// priority, so that its thread blocks are scheduled ahead of a model's pending blocks.
    pub fn create_stream(self: &Arc<Self>) -> Result<Stream> {
        let raw = self.call(|| {
            let (_, highest_priority) = result::stream::get_priority_range()?;
            result::stream::create_with_priority(StreamKind::NonBlocking, highest_priority)
        })?;
        let owner = Arc::new(self.wrap_handle(raw, result::stream::destroy));
        Ok(Stream::from_owner(raw, self.cuda().ordinal(), owner))
    }

    /// Rejects a stream of another context, and one that is capturing a CUDA graph: the graph would
    /// record addresses of staging buffers that later calls overwrite.
    pub fn check_stream(&self, stream: &Stream) -> Result<()> {
        self.call_on_stream(stream, || Ok(()))
    }

    /// [`Self::check_stream`] and then `driver_call`, with one switch of the current context.
    pub(super) fn call_on_stream(
        &self,
        stream: &Stream,
        driver_call: impl FnOnce() -> Result<(), DriverError>,
    ) -> Result<()> {
        use sys::CUstreamCaptureStatus::CU_STREAM_CAPTURE_STATUS_NONE;
        stream.check_context(self.raw())?;
        // SAFETY: the stream is live.
        let is_capturing =
            self.call(|| match unsafe { result::stream::is_capturing(stream.raw()) } {
                Ok(CU_STREAM_CAPTURE_STATUS_NONE) => driver_call().map(|()| false),
                // The legacy stream cannot be used while a stream that synchronises with it captures.
                Ok(_) | Err(DriverError(sys::CUresult::CUDA_ERROR_STREAM_CAPTURE_IMPLICIT)) => {
                    Ok(true)
                }
                Err(error) => Err(error),
            })?;
        if is_capturing {
            return Err(Error::argument(format!(
                "stream {:p} is part of a CUDA graph capture, and framefeed's work cannot be captured",
                stream.raw()
            )));
        }
        Ok(())
    }

    /// Records an event on `earlier` and makes `later` wait for it. Does not block the host.
    pub fn order_streams(self: &Arc<Self>, earlier: &Stream, later: &Stream) -> Result<()> {
        if earlier == later {
            return Ok(());
        }
        self.record_event(earlier)?.make_stream_wait(later)
    }

    /// Blocks until the work queued on `stream` is complete. `cuStreamSynchronize` would spin.
    pub fn synchronize_stream(self: &Arc<Self>, stream: &Stream) -> Result<()> {
        self.record_event(stream)?.synchronize()
    }

    /// Copies `source` to the device address `destination` on `stream`, and waits for the copy.
    ///
    /// # Safety
    ///
    /// `source.len()` bytes at `destination` must be writable memory of this device.
    pub unsafe fn upload(
        self: &Arc<Self>,
        source: &[u8],
        destination: usize,
        stream: &Stream,
    ) -> Result<()> {
        // SAFETY: as required above; `source` stays borrowed until the copy is complete.
        self.call(|| unsafe {
            result::memcpy_htod_async(destination as u64, source, stream.raw())
        })?;
        self.synchronize_stream(stream)
    }

    /// Queues a copy from the pinned address `source` to the device address `destination`.
    ///
    /// # Safety
    ///
    /// `byte_count` bytes at `source` must lie in a [`PinnedBuffer`](super::PinnedBuffer) and as
    /// many at `destination` on this device. Nothing else may write the source or use the
    /// destination until the copy is complete.
    pub unsafe fn queue_upload(
        &self,
        source: usize,
        destination: usize,
        byte_count: usize,
        stream: &Stream,
    ) -> Result<()> {
        let source = std::ptr::with_exposed_provenance(source);
        // SAFETY: as required above.
        self.call(|| unsafe {
            sys::cuMemcpyHtoDAsync_v2(destination as u64, source, byte_count, stream.raw()).result()
        })
    }

    /// Copies from the device address `source` after the work queued on `stream`, and waits for
    /// the copy.
    ///
    /// # Safety
    ///
    /// `destination.len()` bytes at `source` must be memory of this device.
    pub unsafe fn download(
        self: &Arc<Self>,
        source: usize,
        destination: &mut [u8],
        stream: &Stream,
    ) -> Result<()> {
        // A copy to pageable memory would spin until the stream's earlier work is complete.
        self.synchronize_stream(stream)?;
        // SAFETY: as required above; `destination` stays borrowed until the copy is complete.
        self.call(|| unsafe {
            result::memcpy_dtoh_async(destination, source as u64, stream.raw())
        })?;
        self.synchronize_stream(stream)
    }
}
