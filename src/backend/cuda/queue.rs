//! The backend on one stream: frames are grouped into batches, uploaded and launched.

use std::sync::atomic::Ordering;

use super::batch::Batch;
use super::replay::{CachedLaunch, LaunchKey};
use super::source::Source;
use super::staging::DeviceStagingBuffer;
use super::state::Cuda;
use super::upload_batch::UploadBatch;
use crate::backend::{FrameJobs, Job, Sink};
use crate::cuda::{KernelLaunch, Stream};
use crate::error::Result;
use crate::runtime::{OutputMemory, lock};

pub(crate) struct Queue<'a> {
    pub(super) cuda: &'a Cuda,
    pub stream: &'a Stream,
}

impl Sink for Queue<'_> {
    fn write(&self, frames: &[FrameJobs<'_>]) -> Result<()> {
        let mut owner_streams: Vec<&Stream> = Vec::new();
        for memory in frames.iter().flat_map(|frame_jobs| frame_jobs.frame.device_memory()) {
            if !owner_streams.contains(&memory.stream()) {
                owner_streams.push(memory.stream());
            }
        }
        self.with_borrowed_memory(&owner_streams, || {
            let mut key = LaunchKey::from_frames(frames, self.stream);
            if let Some(key) = &key
                && let Some(buffer) = self.cuda.staging.find_cached(key)
                && let Some(cached) = &buffer.cached_launch
            {
                // The driver may give a new stream the handle of a destroyed one.
                buffer.consumed.make_stream_wait(self.stream)?;
                let offsets = key.compute_offsets(&cached.key);
                return self.launch_kernels(&buffer, &cached.launches, offsets);
            }
            let mut batch = Batch::default();
            let mut submit_partial = |batch| {
                key = None;
                self.submit_batch(batch, None)
            };
            frames.iter().try_for_each(|frame_jobs| {
                self.add_frame(&mut batch, frame_jobs, &mut submit_partial)
            })?;
            self.submit_batch(batch, key)
        })
    }

    #[allow(unsafe_code)]
    fn copy_from_host(
        &self,
        memory: &OutputMemory<'_>,
        byte_offset: usize,
        bytes: &[u8],
    ) -> Result<()> {
        let Cuda { staging, workers, .. } = self.cuda;
        let address = memory.get_address(byte_offset, bytes.len());
        let write = |offset, dst: &mut [u8]| dst.copy_from_slice(&bytes[offset..][..dst.len()]);
        // SAFETY: `get_address` has checked that `bytes` fit the output, which this call may write.
        unsafe { staging.uploader.upload(workers, bytes.len(), address, self.stream, write) }
    }
}

impl<'q> Queue<'q> {
    /// A queue on `stream`, or on the backend's own stream.
    pub fn new(cuda: &'q Cuda, stream: Option<&'q Stream>) -> Result<Self> {
        let stream = stream.unwrap_or(&cuda.compute_stream);
        cuda.context().check_stream(stream).map(|()| Self { cuda, stream })
    }

    /// Orders the work that `enqueue` queues after the work already on `owner_streams`, and before
    /// their later work.
    pub fn with_borrowed_memory<T>(
        &self,
        owner_streams: &[&Stream],
        enqueue: impl FnOnce() -> Result<T>,
    ) -> Result<T> {
        let context = self.cuda.context();
        owner_streams.iter().try_for_each(|owner| context.order_streams(owner, self.stream))?;
        // Some of the work may be queued even if the rest has failed.
        let result = enqueue();
        let ordered =
            owner_streams.iter().try_for_each(|owner| context.order_streams(self.stream, owner));
        result.and_then(|value| ordered.map(|()| value))
    }

    /// Adds a frame to `batch`, which is passed to `submit` whenever it is full.
    fn add_frame<'a>(
        &self,
        batch: &mut Batch<'a>,
        FrameJobs { frame, jobs }: &'a FrameJobs<'a>,
        submit: &mut impl FnMut(Batch<'a>) -> Result<()>,
    ) -> Result<()> {
        let row_bytes = if frame.is_on_host() { UploadBatch::row_bytes(frame) } else { 0 };
        let max_batch_bytes = self.cuda.staging.max_batch_bytes();
        let mut add_jobs = |jobs: &[Job<'a>]| {
            let ranges = jobs.iter().map(Job::source_rows);
            let rows = ranges.reduce(|a, b| a.start.min(b.start)..a.end.max(b.end));
            let Some(rows) = rows else { return Ok(()) };
            if batch.byte_count() + rows.len() * row_bytes > max_batch_bytes {
                submit(std::mem::take(batch))?;
            }
            let source = if frame.is_on_host() {
                batch.upload.add_frame(frame, rows)
            } else {
                Source::from_frame(frame)
            };
            jobs.iter().try_for_each(|job| batch.add_job(&self.cuda.taps, source.clone(), job))
        };
        if frame.rows().len() * row_bytes <= max_batch_bytes {
            return add_jobs(jobs);
        }
        let strips = jobs.iter().flat_map(|job| job.split_into_strips(max_batch_bytes / row_bytes));
        strips.into_iter().try_for_each(|strip| add_jobs(&[strip]))
    }

    /// Uploads `batch` and launches its kernels. `key` describes all its frames.
    #[allow(unsafe_code)]
    fn submit_batch(&self, batch: Batch<'_>, key: Option<LaunchKey>) -> Result<()> {
        if batch.upload.len() == 0 {
            return Ok(());
        }
        let Cuda { staging, workers, kernels, allocator, oversize_buffer, .. } = self.cuda;
        let (byte_count, key) = (batch.byte_count(), key.filter(|_| batch.is_reusable()));
        let fill = |buffer: &mut DeviceStagingBuffer| {
            let (base, stream) = (buffer.memory.address(), &staging.upload_stream);
            let (upload, launches) = batch.finalize(base, kernels);
            let write = |offset, dst: &mut [u8]| upload.write(offset, dst);
            // SAFETY: the buffer is large enough, and is not reused before its events are complete.
            let result =
                unsafe { staging.uploader.upload(workers, upload.len(), base, stream, write) };
            result.and(buffer.uploaded.record(stream))?;
            buffer.uploaded.make_stream_wait(self.stream)?;
            self.launch_kernels(buffer, &launches, [0; 2])?;
            buffer.cached_launch = key.map(|key| CachedLaunch { key, launches });
            Ok(())
        };
        if byte_count <= staging.device_buffer_bytes {
            return fill(&mut *staging.acquire_buffer()?);
        }
        oversize_buffer.with_buffer(byte_count, staging, allocator, || self.cuda.trim(), fill)
    }

    /// Launches the kernels that read `buffer`. `offsets` are added to the addresses of the sources
    /// and of the outputs.
    #[allow(unsafe_code)]
    fn launch_kernels(
        &self,
        buffer: &DeviceStagingBuffer,
        launches: &[KernelLaunch],
        offsets: [u64; 2],
    ) -> Result<()> {
        let record_time = || {
            let event = self.cuda.context().create_timed_event()?;
            event.record(self.stream).map(|()| event)
        };
        let launch_all = || {
            let start = self.cuda.timings.as_ref().map(|_| record_time()).transpose()?;
            for launch in launches {
                // SAFETY: `Batch::finalize` pairs each kernel with its own kind of job. Jobs access
                // only the upload batch and the validated frames and slots of `FrameJobs`, and
                // `offsets` lead to those of frames with a matching key.
                unsafe { launch.enqueue(offsets, self.stream) }?;
                self.cuda.launch_count.fetch_add(1, Ordering::Relaxed);
            }
            if let Some((timings, start)) = self.cuda.timings.as_ref().zip(start) {
                lock(timings).push([start, record_time()?]);
            }
            Ok(())
        };
        launch_all().and(buffer.consumed.record(self.stream))
    }
}
