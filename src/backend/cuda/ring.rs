//! A fixed set of buffers that threads borrow in turn.

use std::collections::VecDeque;
use std::ops::{Deref, DerefMut};
use std::sync::{Condvar, Mutex, PoisonError};

use crate::error::Result;
use crate::runtime::lock;

pub(super) struct Ring<T> {
    /// Least recently used first.
    idle: Mutex<VecDeque<T>>,
    returned: Condvar,
}

impl<T> Ring<T> {
    pub fn new(buffer_count: usize, create: impl Fn() -> Result<T>) -> Result<Self> {
        let idle = (0..buffer_count).map(|_| create()).collect::<Result<_>>()?;
        Ok(Self { idle: Mutex::new(idle), returned: Condvar::new() })
    }

    /// Takes the least recently used buffer that `is_preferred`, or else the least recently used
    /// one. Blocks while all buffers are borrowed.
    pub fn acquire(&self, is_preferred: impl Fn(&T) -> bool) -> RingGuard<'_, T> {
        let idle = self.returned.wait_while(lock(&self.idle), |idle| idle.is_empty());
        let mut idle = idle.unwrap_or_else(PoisonError::into_inner);
        let index = idle.iter().position(is_preferred).unwrap_or(0);
        RingGuard { ring: self, buffer: idle.remove(index) }
    }

    /// Takes the most recently used idle buffer that `is_match`.
    pub fn find(&self, is_match: impl Fn(&T) -> bool) -> Option<RingGuard<'_, T>> {
        let mut idle = lock(&self.idle);
        let index = idle.iter().rposition(is_match)?;
        Some(RingGuard { ring: self, buffer: idle.remove(index) })
    }
}

/// Returns its buffer to the ring on drop, also after a panic, so that no thread waits forever.
pub(super) struct RingGuard<'a, T> {
    ring: &'a Ring<T>,
    buffer: Option<T>,
}

impl<T> Deref for RingGuard<'_, T> {
    type Target = T;

    fn deref(&self) -> &T {
        self.buffer.as_ref().expect("the field is emptied only on drop")
    }
}

impl<T> DerefMut for RingGuard<'_, T> {
    fn deref_mut(&mut self) -> &mut T {
        self.buffer.as_mut().expect("the field is emptied only on drop")
    }
}

impl<T> Drop for RingGuard<'_, T> {
    fn drop(&mut self) {
        lock(&self.ring.idle).extend(self.buffer.take());
        self.ring.returned.notify_one();
    }
}
