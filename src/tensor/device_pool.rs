//! Device memory for output tensors, which is reused only after all work that may read it.
//!
//! When a tensor is dropped, an event is recorded on each stream that it was shared with, and the
//! memory's next writer waits for those events. That needs streams that are still alive. DLPack
//! promises no such thing: CuPy destroys streams, and JAX names one that its kernels do not run on.
//! Memory with such a reader is quarantined until the next synchronisation of the whole context.

use std::sync::{Arc, Mutex};

use crate::cuda::{Context, DeviceAllocator, DeviceBuffer, Event, Stream};
use crate::error::Result;
use crate::runtime::{ForkSafe, Lease, Pool, lock};
use crate::types::Device;

/// The quarantined bytes at which an allocation synchronises the context in order to reuse them.
const MAX_QUARANTINED_BYTES: usize = 256 << 20;

/// The same for the number of blocks, each of which holds events.
const MAX_QUARANTINED_BLOCKS: usize = 1024;

struct Block {
    memory: DeviceBuffer,
    written: Event,
    /// One for each stream that the previous tensor was used on, recorded when it was dropped.
    released: Vec<Event>,
}

impl Block {
    fn pending_events(&self) -> impl Iterator<Item = &Event> {
        self.released.iter().chain([&self.written])
    }
}

impl Drop for Block {
    fn drop(&mut self) {
        self.pending_events().for_each(|event| self.memory.defer_free_until(event));
    }
}

pub(crate) struct OutputPool {
    allocator: Arc<DeviceAllocator>,
    /// Copies a tensor to the host if no stream that it was used on is known to be alive.
    download_stream: Stream,
    blocks: Arc<Pool<Block>>,
    quarantine: ForkSafe<Vec<Lease<Block>>>,
    max_quarantined_bytes: usize,
    /// Held while quarantined blocks are released, so that `trim` on another thread waits for them.
    release_lock: ForkSafe<()>,
}

impl OutputPool {
    pub fn new(
        allocator: &Arc<DeviceAllocator>,
        download_stream: &Stream,
        max_idle_bytes: usize,
    ) -> Arc<Self> {
        Arc::new(Self {
            allocator: allocator.clone(),
            download_stream: download_stream.clone(),
            blocks: Pool::new(max_idle_bytes),
            quarantine: ForkSafe::default(),
            release_lock: ForkSafe::default(),
            max_quarantined_bytes: MAX_QUARANTINED_BYTES.min(max_idle_bytes),
        })
    }

    fn context(&self) -> &Arc<Context> {
        self.allocator.context()
    }

    /// Memory that work queued on `stream` from now on may write.
    pub(super) fn allocate(
        self: &Arc<Self>,
        byte_count: usize,
        stream: &Stream,
    ) -> Result<Allocation> {
        if self.is_quarantine_full() {
            self.release_quarantine();
        }
        let block = self.blocks.acquire_with(byte_count, |size| {
            let written = self.context().create_event()?;
            Ok(Block { memory: self.allocator.allocate(size, stream)?, written, released: vec![] })
        })?;
        block.pending_events().try_for_each(|event| event.make_stream_wait(stream))?;
        let users = Users { streams: vec![stream.clone()], has_untracked_user: false };
        Ok(Allocation { pool: self.clone(), block: Some(block), users: Mutex::new(users) })
    }

    /// Frees every block that no tensor holds.
    pub fn trim(&self) {
        self.release_quarantine();
        self.blocks.trim(0);
    }

    fn is_quarantine_full(&self) -> bool {
        let blocks = lock(&self.quarantine);
        let byte_count: usize = blocks.iter().map(|block| block.memory.len()).sum();
        byte_count > self.max_quarantined_bytes || blocks.len() >= MAX_QUARANTINED_BLOCKS
    }

    /// Waits for all work in the context, and then makes the quarantined blocks reusable.
    fn release_quarantine(&self) {
        let _guard = lock(&self.release_lock);
        let blocks = std::mem::take(&mut *lock(&self.quarantine));
        if !blocks.is_empty() && self.context().synchronize_all_streams().is_err() {
            lock(&self.quarantine).extend(blocks);
        }
    }
}

impl Drop for OutputPool {
    fn drop(&mut self) {
        self.release_quarantine();
    }
}

/// The work that may use a tensor's memory.
struct Users {
    /// The stream that writes it, and each live stream that it was shared with.
    streams: Vec<Stream>,
    /// Whether there may be work on other streams too.
    has_untracked_user: bool,
}

/// The memory of a tensor on a device.
pub(super) struct Allocation {
    pool: Arc<OutputPool>,
    block: Option<Lease<Block>>,
    users: Mutex<Users>,
}

impl Allocation {
    fn block(&self) -> &Block {
        self.block.as_ref().expect("the field is emptied only on drop")
    }

    pub fn device(&self) -> Device {
        self.pool.context().device()
    }

    pub fn address(&self) -> usize {
        self.block().memory.address()
    }

    /// Marks the work queued on the writing stream so far as that which readers must wait for.
    pub fn finish_writing(&self) -> Result<()> {
        let mut users = lock(&self.users);
        self.block().written.record(&users.streams[0])?;
        users.streams.retain(|stream| !stream.is_transient());
        Ok(())
    }

    /// Lets `stream` use the memory from now until the allocation is dropped.
    pub fn share_with(&self, stream: &Stream) -> Result<()> {
        self.device().check_matches("the stream", stream.device())?;
        let mut users = lock(&self.users);
        if !users.streams.contains(stream) {
            self.block().written.make_stream_wait(stream)?;
            if stream.is_transient() {
                users.has_untracked_user = true;
            } else {
                users.streams.push(stream.clone());
            }
        }
        Ok(())
    }

    pub fn mark_untracked_use(&self) {
        lock(&self.users).has_untracked_user = true;
    }

    pub fn wait_until_written(&self) -> Result<()> {
        self.block().written.synchronize()
    }

    /// Copies the first `destination.len()` bytes to the host.
    ///
    /// # Safety
    ///
    /// `destination` must be no longer than the allocation.
    #[allow(unsafe_code)]
    pub unsafe fn download(&self, destination: &mut [u8]) -> Result<()> {
        let first_stream = lock(&self.users).streams.first().cloned();
        let stream = first_stream.as_ref().unwrap_or(&self.pool.download_stream);
        self.block().written.make_stream_wait(stream)?;
        // SAFETY: as required above.
        unsafe { self.pool.context().download(self.address(), destination, stream) }
    }
}

impl Drop for Allocation {
    fn drop(&mut self) {
        let (Some(mut block), users) = (self.block.take(), lock(&self.users)) else { return };
        let record = |stream| self.pool.context().record_event(stream).ok();
        block.released = users.streams.iter().filter_map(record).collect();
        // No event can be recorded on a stream while it captures a graph.
        if users.has_untracked_user || block.released.len() < users.streams.len() {
            lock(&self.pool.quarantine).push(block);
        }
    }
}
