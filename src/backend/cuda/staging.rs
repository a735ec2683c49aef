//! The buffers that an upload batch passes through: pinned memory on the host, and then device
//! memory from which the kernels read it.

use std::sync::{Arc, Mutex};

use super::replay::{CachedLaunch, LaunchKey};
use super::ring::{Ring, RingGuard};
use super::upload::Uploader;
use crate::cuda::{Context, DeviceAllocator, DeviceBuffer, Event, Stream};
use crate::error::Result;
use crate::runtime::lock;

/// Enough for some buffers to be uploaded to while kernels read others.
const DEVICE_BUFFER_COUNT: usize = 6;

/// A 1080p frame, and the weights and jobs of the last frame that joins an upload batch.
const MAX_DEVICE_BUFFER_BYTES: usize = 9 << 20;

/// Maximum size of a cached oversize buffer. Larger buffers are freed after use.
const MAX_CACHED_OVERSIZE_BYTES: usize = 160 << 20;

pub(super) struct DeviceStagingBuffer {
    pub memory: DeviceBuffer,
    pub uploaded: Event,
    pub consumed: Event,
    /// The launches for which the upload batch in `memory` can be reused.
    pub cached_launch: Option<CachedLaunch>,
}

impl DeviceStagingBuffer {
    fn new(allocator: &Arc<DeviceAllocator>, byte_count: usize, stream: &Stream) -> Result<Self> {
        let context = allocator.context();
        let (uploaded, consumed) = (context.create_event()?, context.create_event()?);
        let memory = allocator.allocate(byte_count, stream)?;
        // Orders the free of a buffer that is never used after its allocation.
        uploaded.record(stream)?;
        Ok(Self { memory, uploaded, consumed, cached_launch: None })
    }

    /// Waits for the kernels that read the buffer. An upload that a failure left without kernels
    /// needs no wait, because the next one is queued on the same stream.
    fn wait_and_clear(&mut self) -> Result<()> {
        self.cached_launch = None;
        self.consumed.synchronize()
    }
}

impl Drop for DeviceStagingBuffer {
    fn drop(&mut self) {
        self.memory.defer_free_until(&self.uploaded);
        self.memory.defer_free_until(&self.consumed);
    }
}

/// The fixed rings of staging buffers, and the stream that uploads between them.
pub(super) struct Staging {
    /// The context whose budgets the rings count against.
    pub context: Arc<Context>,
    pub upload_stream: Stream,
    pub uploader: Uploader,
    device_ring: Ring<DeviceStagingBuffer>,
    pub device_buffer_bytes: usize,
}

impl Staging {
    /// Allocates both rings, so that a GPU without enough memory fails here and not in a request.
    /// The device ring takes at most a quarter of the device budget.
    pub fn new(allocator: &Arc<DeviceAllocator>) -> Result<Self> {
        let context = allocator.context().clone();
        let (upload_stream, uploader) = (context.create_stream()?, Uploader::new(&context)?);
        let device_buffer_bytes =
            MAX_DEVICE_BUFFER_BYTES.min(context.device_budget.limit / 4 / DEVICE_BUFFER_COUNT);
        let device_ring = Ring::new(DEVICE_BUFFER_COUNT, || {
            DeviceStagingBuffer::new(allocator, device_buffer_bytes, &upload_stream)
        })?;
        Ok(Self { context, upload_stream, uploader, device_ring, device_buffer_bytes })
    }

    /// The size in bytes at which an upload batch is sent.
    pub fn max_batch_bytes(&self) -> usize {
        self.device_buffer_bytes / 9 * 8
    }

    /// Takes a buffer of the device ring, waiting until no kernel reads it.
    pub fn acquire_buffer(&self) -> Result<RingGuard<'_, DeviceStagingBuffer>> {
        // The oldest buffer may be blocked on one caller's stream while a later one is free.
        let mut buffer =
            self.device_ring.acquire(|buffer| buffer.consumed.is_complete().unwrap_or(true));
        buffer.wait_and_clear().map(|()| buffer)
    }

    /// Takes a buffer whose upload batch was built for `key`, if there is one.
    pub fn find_cached(&self, key: &LaunchKey) -> Option<RingGuard<'_, DeviceStagingBuffer>> {
        self.device_ring.find(|buffer| {
            buffer.cached_launch.as_ref().is_some_and(|cached| cached.key.matches(key))
        })
    }
}

/// An engine's buffer for an upload batch that exceeds the ring's buffers and cannot be split, such
/// as one band of a very large reduction. Such batches use it one at a time, so that their memory
/// does not grow with the number of threads.
#[derive(Default)]
pub(super) struct OversizeBuffer(Mutex<Option<DeviceStagingBuffer>>);

impl OversizeBuffer {
    /// Runs `fill` with a buffer of at least `byte_count` bytes that no kernel reads.
    /// `free_idle_memory` is called before a failed allocation is retried.
    pub fn with_buffer(
        &self,
        byte_count: usize,
        staging: &Staging,
        allocator: &Arc<DeviceAllocator>,
        free_idle_memory: impl FnOnce(),
        fill: impl FnOnce(&mut DeviceStagingBuffer) -> Result<()>,
    ) -> Result<()> {
        let allocate = |size| DeviceStagingBuffer::new(allocator, size, &staging.upload_stream);
        let mut cached = lock(&self.0);
        if let Some(buffer) = &mut *cached {
            buffer.wait_and_clear()?;
        }
        let mut buffer = match cached.take().filter(|buffer| buffer.memory.len() >= byte_count) {
            Some(buffer) => buffer,
            None => allocate(byte_count.next_multiple_of(staging.device_buffer_bytes)).or_else(
                |_| {
                    free_idle_memory();
                    allocate(byte_count)
                },
            )?,
        };
        let result = fill(&mut buffer);
        if buffer.memory.len() > MAX_CACHED_OVERSIZE_BYTES {
            // Without this wait, each of many such batches would add a buffer to the pending frees.
            return result.and(buffer.wait_and_clear());
        }
        *cached = Some(buffer);
        result
    }

    /// Frees the buffer, unless it is being filled.
    pub fn trim(&self) {
        drop(self.0.try_lock().map(|mut cached| cached.take()));
    }
}
