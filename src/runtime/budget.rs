//! A limit on one kind of memory, and the count of the bytes allocated under it.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use crate::error::{Error, Result};

pub(crate) struct Budget {
    /// `device` or `pinned`.
    pub kind: &'static str,
    pub limit: usize,
    allocated_bytes: AtomicUsize,
}

impl Budget {
    pub fn new(kind: &'static str, limit: usize) -> Arc<Self> {
        Arc::new(Self { kind, limit, allocated_bytes: AtomicUsize::new(0) })
    }

    /// Counts `byte_count` bytes as allocated, if they fit under the limit.
    pub fn reserve(self: &Arc<Self>, byte_count: usize) -> Result<MemoryReservation> {
        let Self { kind, limit, .. } = **self;
        let add = |allocated: usize| allocated.checked_add(byte_count).filter(|&sum| sum <= limit);
        match self.allocated_bytes.try_update(Relaxed, Relaxed, add) {
            Ok(_) => Ok(MemoryReservation { budget: self.clone(), byte_count }),
            Err(held) => Err(Error::OverBudget { kind, bytes: byte_count, held, ceiling: limit }),
        }
    }

    pub fn allocated_bytes(&self) -> usize {
        self.allocated_bytes.load(Relaxed)
    }
}

/// Bytes that count against a budget until this is dropped.
pub(crate) struct MemoryReservation {
    budget: Arc<Budget>,
    pub byte_count: usize,
}

impl Drop for MemoryReservation {
    fn drop(&mut self) {
        self.budget.allocated_bytes.fetch_sub(self.byte_count, Relaxed);
    }
}
