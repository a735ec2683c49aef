//! Copies from the host to the device through a ring of pinned buffers.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};

use super::ring::Ring;
use crate::cuda::{Context, Event, PinnedBuffer, Stream};
use crate::error::Result;
use crate::runtime::{ThreadPool, lock};

/// Enough for some buffers to be filled while others upload.
const PINNED_BUFFER_COUNT: usize = 6;
const MAX_PINNED_BUFFER_BYTES: usize = 8 << 20;

/// The bytes that one task writes. One core alone fills pinned memory slower than it uploads.
const TASK_BYTES: usize = 128 << 10;

/// The tasks whose bytes are uploaded by one copy, while later tasks are still writing.
const TASKS_PER_COPY: usize = 16;
const COPY_BYTES: usize = TASKS_PER_COPY * TASK_BYTES;

struct PinnedStagingBuffer {
    memory: PinnedBuffer,
    uploaded: Event,
}

impl Drop for PinnedStagingBuffer {
    fn drop(&mut self) {
        // If this fails the context is lost, and nothing runs on it any more.
        let _ = self.uploaded.synchronize();
    }
}

pub(super) struct Uploader {
    context: Arc<Context>,
    ring: Ring<PinnedStagingBuffer>,
    buffer_bytes: usize,
}

impl Uploader {
    /// Allocates all the pinned memory that it will ever use.
    pub fn new(context: &Arc<Context>) -> Result<Self> {
        let limit = context.pinned_budget.limit / PINNED_BUFFER_COUNT;
        let buffer_bytes =
            (limit / TASK_BYTES * TASK_BYTES).clamp(TASK_BYTES, MAX_PINNED_BUFFER_BYTES);
        let ring = Ring::new(PINNED_BUFFER_COUNT, || {
            let memory = context.allocate_pinned(buffer_bytes)?;
            Ok(PinnedStagingBuffer { memory, uploaded: context.create_event()? })
        })?;
        Ok(Self { context: context.clone(), ring, buffer_bytes })
    }

    /// Queues a copy of `byte_count` bytes to the device address `destination`. `write` supplies
    /// the bytes from any offset, on any of the `workers`.
    ///
    /// # Safety
    ///
    /// `byte_count` bytes at `destination` must be memory of this device that `stream` may write.
    #[allow(unsafe_code)]
    pub unsafe fn upload(
        &self,
        workers: &ThreadPool,
        byte_count: usize,
        destination: usize,
        stream: &Stream,
        write: impl Fn(usize, &mut [u8]) + Sync,
    ) -> Result<()> {
        (0..byte_count).step_by(self.buffer_bytes).try_for_each(|start| {
            // The oldest buffer may be blocked on one caller's stream while a later one is free.
            let mut buffer =
                self.ring.acquire(|buffer| buffer.uploaded.is_complete().unwrap_or(true));
            let PinnedStagingBuffer { memory, uploaded } = &mut *buffer;
            uploaded.synchronize()?;
            let (source, length) = (memory.address(), self.buffer_bytes.min(byte_count - start));
            let tasks = memory.as_mut_slice()[..length].chunks_mut(TASK_BYTES).map(Mutex::new);
            let tasks: Vec<_> = tasks.collect();
            let pending_task_counts: Vec<_> =
                tasks.chunks(TASKS_PER_COPY).map(|tasks| AtomicUsize::new(tasks.len())).collect();
            let result = workers.for_each(tasks.len(), |task_index| {
                write(start + task_index * TASK_BYTES, &mut lock(&tasks[task_index]));
                let copy_index = task_index / TASKS_PER_COPY;
                if pending_task_counts[copy_index].fetch_sub(1, Ordering::AcqRel) > 1 {
                    return Ok(());
                }
                let offset = copy_index * COPY_BYTES;
                let (source, destination) = (source + offset, destination + start + offset);
                let byte_count = COPY_BYTES.min(length - offset);
                // SAFETY: as required above. These bytes are written, and do not change until
                // `uploaded` is complete.
                unsafe { self.context.queue_upload(source, destination, byte_count, stream) }
            });
            result.and(uploaded.record(stream))
        })
    }
}
