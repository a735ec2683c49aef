//! Memory that is cached between calls, so that a repeated call allocates nothing.

use std::mem::ManuallyDrop;
use std::ops::{Deref, DerefMut};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use crate::error::Result;
use crate::runtime::{ForkSafe, lock, out_of_memory_error};

/// The idle host bytes that are kept when a new block is allocated. Otherwise blocks of other sizes
/// would accumulate, and peak memory would depend on earlier requests.
const MAX_IDLE_BYTES_ON_ALLOCATION: usize = 160 << 20;

/// Blocks of one kind of memory.
pub(crate) struct Pool<B> {
    /// The idle blocks with their sizes in bytes, least recently used first.
    idle: ForkSafe<Vec<(usize, B)>>,
    max_idle_bytes: usize,
    allocated_bytes: AtomicUsize,
}

impl<B> Pool<B> {
    pub fn new(max_idle_bytes: usize) -> Arc<Self> {
        let (idle, allocated_bytes) = Default::default();
        Arc::new(Self { idle, max_idle_bytes, allocated_bytes })
    }

    /// Leases the smallest idle block of `acquire` to `2 * acquire`, or else allocates one.
    pub fn acquire_with(
        self: &Arc<Self>,
        bytes: usize,
        allocate: impl Fn(usize) -> Result<B>,
    ) -> Result<Lease<B>> {
        // Eight size classes for each doubling, so that requests of similar sizes share blocks.
        let size = bytes.max(1).next_multiple_of((1 << bytes.max(1).ilog2() >> 3).max(4096));
        let mut idle = lock(&self.idle);
        let candidates = (0..idle.len()).rev().filter(|&i| (size..=2 * size).contains(&idle[i].0));
        let found = candidates.min_by_key(|&i| idle[i].0).map(|index| idle.remove(index));
        drop(idle);
        let (size, block) = match found {
            Some(found) => found,
            None => {
                let block = allocate(size).or_else(|_| {
                    self.trim(0);
                    allocate(size)
                })?;
                self.allocated_bytes.fetch_add(size, Ordering::Relaxed);
                (size, block)
            }
        };
        Ok(Lease { block: ManuallyDrop::new(block), size, pool: self.clone() })
    }

    /// Frees the least recently used blocks until at most `max_idle_bytes` are idle.
    pub fn trim(&self, max_idle_bytes: usize) {
        let mut idle = lock(&self.idle);
        let mut idle_bytes = 0;
        let newest_excess = idle.iter().rposition(|(size, _)| {
            idle_bytes += size;
            idle_bytes > max_idle_bytes
        });
        let freed: Vec<_> = idle.drain(..newest_excess.map_or(0, |index| index + 1)).collect();
        // Freeing can wait for the device, so it happens outside the lock.
        drop(idle);
        self.allocated_bytes.fetch_sub(freed.iter().map(|(size, _)| size).sum(), Ordering::Relaxed);
    }

    /// The bytes of all blocks, leased and idle.
    pub fn allocated_bytes(&self) -> usize {
        self.allocated_bytes.load(Ordering::Relaxed)
    }
}

/// A block that returns to its pool when dropped.
pub(crate) struct Lease<B> {
    block: ManuallyDrop<B>,
    size: usize,
    pool: Arc<Pool<B>>,
}

impl<B> Lease<B> {
    pub fn pool(&self) -> &Arc<Pool<B>> {
        &self.pool
    }
}

impl<B> Deref for Lease<B> {
    type Target = B;

    fn deref(&self) -> &B {
        &self.block
    }
}

impl<B> DerefMut for Lease<B> {
    fn deref_mut(&mut self) -> &mut B {
        &mut self.block
    }
}

impl<B> Drop for Lease<B> {
    fn drop(&mut self) {
        // SAFETY: the block is not used again.
        #[allow(unsafe_code)]
        let block = unsafe { ManuallyDrop::take(&mut self.block) };
        lock(&self.pool.idle).push((self.size, block));
        self.pool.trim(self.pool.max_idle_bytes);
    }
}

/// Page-aligned host memory. It is not cleared between uses.
pub(crate) struct HostBlock {
    map: memmap2::MmapMut,
    start: usize,
}

pub(crate) type HostPool = Arc<Pool<HostBlock>>;

impl Pool<HostBlock> {
    pub fn acquire(self: &Arc<Self>, bytes: usize) -> Result<Lease<HostBlock>> {
        self.acquire_with(bytes, |size| {
            self.trim(MAX_IDLE_BYTES_ON_ALLOCATION);
            HostBlock::new(size)
        })
    }
}

impl HostBlock {
    /// Page faults on small pages take longer than the processing, so large blocks are aligned to
    /// huge pages and request them.
    fn new(bytes: usize) -> Result<Self> {
        const HUGE_PAGE_BYTES: usize = 2 << 20;
        let alignment = if bytes >= HUGE_PAGE_BYTES { HUGE_PAGE_BYTES } else { 1 };
        let map = memmap2::MmapMut::map_anon(bytes.next_multiple_of(alignment) + alignment - 1)
            .map_err(|_| out_of_memory_error(bytes))?;
        #[cfg(target_os = "linux")]
        if alignment == HUGE_PAGE_BYTES {
            // This fails on a kernel without huge pages, which is harmless.
            let _ = map.advise(memmap2::Advice::HugePage);
        }
        Ok(Self { start: map.as_ptr().align_offset(alignment), map })
    }
}

impl Deref for HostBlock {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.map[self.start..]
    }
}

impl DerefMut for HostBlock {
    fn deref_mut(&mut self) -> &mut [u8] {
        &mut self.map[self.start..]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn block_is_reused_after_release_for_similar_sizes_only() {
        let pool = Pool::new(1 << 20);
        let first = pool.acquire(100_000).unwrap();
        let second = pool.acquire(100_000).unwrap();
        let address = first.as_ptr();
        assert_ne!(address, second.as_ptr());
        drop(first);
        assert_ne!(pool.acquire(10_000).unwrap().as_ptr(), address);
        assert_eq!(pool.acquire(90_000).unwrap().as_ptr(), address);
        assert!((210_000..240_000).contains(&pool.allocated_bytes()), "three blocks");
    }

    #[test]
    fn idle_bytes_stay_within_limit_and_can_be_trimmed() {
        let pool = Pool::new(1 << 20);
        drop([(); 8].map(|()| pool.acquire(1 << 18).unwrap()));
        assert_eq!(pool.allocated_bytes(), 1 << 20);
        pool.trim(0);
        assert_eq!(pool.allocated_bytes(), 0);
    }
}
