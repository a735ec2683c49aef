//! State that survives `fork`, after which a child has none of its parent's other threads.

#![allow(unsafe_code)]

use std::marker::PhantomData;
use std::ops::Deref;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicUsize, Ordering};

static FORK_COUNT: AtomicUsize = AtomicUsize::new(0);

/// A counter that is incremented in a forked child. Unlike the process id, it needs no system call.
pub(crate) fn generation() -> usize {
    extern "C" fn count_fork() {
        FORK_COUNT.fetch_add(1, Ordering::Relaxed);
    }
    // Not a `Once`, which would block forever in a child forked during its initialisation.
    static IS_REGISTERED: AtomicBool = AtomicBool::new(false);
    if !IS_REGISTERED.load(Ordering::Acquire) {
        // SAFETY: incrementing an atomic is async-signal-safe, and registering twice is harmless.
        unsafe { libc::pthread_atfork(None, None, Some(count_fork)) };
        IS_REGISTERED.store(true, Ordering::Release);
    }
    FORK_COUNT.load(Ordering::Relaxed)
}

/// Locks a mutex whose data stays valid when a holder panics.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}

/// A mutex that a forked child can lock. If another thread held it at the fork, it would never be
/// released, so the child gets a new mutex with the default value.
pub(crate) struct ForkSafe<T> {
    /// The mutex and the [`generation`] that may use it. A replaced mutex is leaked.
    current: AtomicPtr<(usize, Mutex<T>)>,
    marker: PhantomData<Mutex<T>>,
}

impl<T: Default> Default for ForkSafe<T> {
    fn default() -> Self {
        let first = Box::new((generation(), Mutex::default()));
        Self { current: Box::into_raw(first).into(), marker: PhantomData }
    }
}

impl<T: Default> Deref for ForkSafe<T> {
    type Target = Mutex<T>;

    fn deref(&self) -> &Mutex<T> {
        loop {
            let old = self.current.load(Ordering::Acquire);
            // SAFETY: every pointer stored in `current` stays valid as long as `self`.
            let (mutex_generation, mutex) = unsafe { &*old };
            if *mutex_generation == generation() {
                return mutex;
            }
            let value = mutex.try_lock().map_or_default(|mut data| std::mem::take(&mut *data));
            let new = Box::into_raw(Box::new((generation(), Mutex::new(value))));
            if self.current.compare_exchange(old, new, Ordering::AcqRel, Ordering::Acquire).is_err()
            {
                // SAFETY: the exchange failed, so no other thread has seen `new`.
                drop(unsafe { Box::from_raw(new) });
            }
        }
    }
}

impl<T> Drop for ForkSafe<T> {
    fn drop(&mut self) {
        // SAFETY: the pointer came from a box, and nothing borrows it.
        let current = unsafe { Box::from_raw(*self.current.get_mut()) };
        // A thread of the parent may have left the value inconsistent.
        if current.0 != generation() {
            std::mem::forget(current);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn child_keeps_unlocked_value_and_resets_locked_value() {
        let [unlocked, locked] = [(); 2].map(|()| ForkSafe::<u8>::default());
        let mut guard = lock(&locked);
        (*lock(&unlocked), *guard) = (7, 9);
        let mut status = 0;
        // SAFETY: the child only allocates, which the C library allows, and never returns.
        unsafe {
            match libc::fork() {
                0 => libc::_exit(
                    [&unlocked, &locked]
                        .map(|mutex| mutex.try_lock().map_or(50, |value| *value))
                        .map(i32::from)
                        .iter()
                        .sum(),
                ),
                child => libc::waitpid(child, &mut status, 0),
            };
        }
        assert_eq!((libc::WEXITSTATUS(status), *guard), (7, 9));
    }
}
