//! The memory budget that concurrent decoders of large images and videos share.
//!
//! Unlike a device budget, it makes a request wait instead of failing it. A [`Scope`] that holds or
//! awaits a reservation never waits for a second one, so waiting cannot deadlock.

use std::collections::VecDeque;
use std::sync::{Arc, Condvar};

use crate::error::Result;
use crate::runtime::deadline::{self, Scope};
use crate::runtime::{ForkSafe, fork, lock};

/// The default capacity is the larger of these: a minimum, and an amount for each thread.
const MIN_DEFAULT_BYTES: usize = 512 << 20;
const DEFAULT_BYTES_PER_THREAD: usize = 64 << 20;

pub(crate) struct DecoderBudget {
    capacity: usize,
    state: ForkSafe<State>,
    changed: Condvar,
}

#[derive(Default)]
struct State {
    /// The process generation whose threads are counted.
    generation: usize,
    reserved_bytes: usize,
    /// The tickets of the waiting threads, oldest first.
    queue: VecDeque<u64>,
    next_ticket: u64,
}

impl DecoderBudget {
    pub fn new(capacity: Option<usize>, thread_count: usize) -> Arc<Self> {
        let default = MIN_DEFAULT_BYTES.max(thread_count * DEFAULT_BYTES_PER_THREAD);
        let (state, changed) = Default::default();
        Arc::new(Self { capacity: capacity.unwrap_or(default), state, changed })
    }

    pub fn capacity(&self) -> usize {
        self.capacity
    }

    /// Waits, in order of arrival and until the deadline, for `bytes` to be available. A request
    /// above the capacity waits until it is the only one. A request nested in a callback of a call
    /// that has a reservation is granted at once, even above the capacity.
    pub fn reserve(self: &Arc<Self>, bytes: usize) -> Result<Reservation> {
        let bytes = bytes.min(self.capacity);
        let ((ticket, generation), scope_token) = (self.enqueue(), Scope::register_reservation());
        let is_nested = scope_token.is_none();
        // Dropping it leaves the queue, also after an error.
        let mut reservation = Reservation {
            budget: self.clone(),
            bytes: 0,
            ticket,
            generation,
            _scope_token: scope_token,
        };
        let must_wait = |state: &mut State| {
            let available_bytes = self.capacity.saturating_sub(state.reserved_bytes);
            !is_nested && (state.queue.front() != Some(&ticket) || bytes > available_bytes)
        };
        loop {
            let state = lock(&self.state);
            let waited =
                self.changed.wait_timeout_while(state, deadline::MAX_SLEEP_INTERVAL, must_wait);
            let (mut state, _) = waited.unwrap_or_else(std::sync::PoisonError::into_inner);
            if !must_wait(&mut state) {
                state.queue.retain(|&other| other != ticket);
                state.reserved_bytes += bytes;
                reservation.bytes = bytes;
                self.changed.notify_all();
                return Ok(reservation);
            }
            // The check can acquire Python's GIL, so it runs outside the lock.
            drop(state);
            deadline::check()?;
        }
    }

    /// Returns a ticket at the end of the queue, and the generation in which it is valid.
    fn enqueue(&self) -> (u64, usize) {
        let (mut state, generation) = (lock(&self.state), fork::generation());
        if state.generation != generation {
            *state = State { generation, ..State::default() };
        }
        let ticket = state.next_ticket;
        state.next_ticket += 1;
        state.queue.push_back(ticket);
        (ticket, generation)
    }
}

/// Bytes of a [`DecoderBudget`]. Released on drop.
pub(crate) struct Reservation {
    budget: Arc<DecoderBudget>,
    bytes: usize,
    ticket: u64,
    generation: usize,
    _scope_token: Option<Arc<()>>,
}

impl Drop for Reservation {
    fn drop(&mut self) {
        if self.generation == fork::generation() {
            let mut state = lock(&self.budget.state);
            state.queue.retain(|&ticket| ticket != self.ticket);
            state.reserved_bytes -= self.bytes;
            self.budget.changed.notify_all();
        }
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::error::Error;
    use crate::runtime::ThreadPool;
    use crate::runtime::deadline::Deadline;

    /// Reserves as an unrelated call would.
    fn reserve_without_waiting(budget: &Arc<DecoderBudget>, bytes: usize) -> Result<Reservation> {
        Scope::default().run(|| Deadline::after(Duration::ZERO).run(|| budget.reserve(bytes)))
    }

    #[test]
    fn reservations_never_exceed_the_capacity_together() {
        let budget = DecoderBudget::new(Some(100), 1);
        let first = budget.reserve(60).unwrap();
        assert!(matches!(reserve_without_waiting(&budget, 41), Err(Error::TimedOut)));
        let second = reserve_without_waiting(&budget, 40).unwrap();
        drop((first, second));
        let _oversized = reserve_without_waiting(&budget, 1000).unwrap();
        assert!(matches!(reserve_without_waiting(&budget, 1), Err(Error::TimedOut)));
    }

    #[test]
    fn later_request_does_not_overtake_a_waiting_one() {
        let budget = DecoderBudget::new(Some(100), 1);
        let first = budget.reserve(10).unwrap();
        std::thread::scope(|scope| {
            let waiter = scope.spawn(|| budget.reserve(100).map(|reservation| reservation.bytes));
            while lock(&budget.state).queue.is_empty() {
                std::thread::yield_now();
            }
            let later = reserve_without_waiting(&budget, 10).map(drop);
            drop(first);
            assert!(matches!(later, Err(Error::TimedOut)));
            assert_eq!(waiter.join().unwrap().unwrap(), 100);
        });
    }

    #[test]
    fn nested_request_of_a_holder_or_its_tasks_does_not_wait() {
        let (budget, workers) = (DecoderBudget::new(Some(100), 1), ThreadPool::new(2));
        let barrier = std::sync::Barrier::new(2);
        let outer = budget.reserve(100).unwrap();
        let reserve_nested = |_| {
            barrier.wait();
            Deadline::after(Duration::ZERO).run(|| budget.reserve(100))
        };
        let nested = workers.map(2, reserve_nested).unwrap();
        drop(outer);
        let result = Deadline::after(Duration::ZERO).run(|| budget.reserve(1));
        assert!(matches!(result, Err(Error::TimedOut)), "nested reservations are counted");
        drop(nested);
        reserve_without_waiting(&budget, 100).unwrap();
    }

    #[test]
    fn signal_handler_does_not_queue_behind_the_request_that_it_interrupts() {
        let budget = DecoderBudget::new(Some(100), 1);
        let mut unrelated = Some(reserve_without_waiting(&budget, 100).unwrap());
        let handler_budget = budget.clone();
        let handler = move || {
            let nested = handler_budget.reserve(1);
            drop(unrelated.take());
            nested.is_err()
        };
        let reserve = || deadline::interruptible(handler, || budget.reserve(100));
        Deadline::after(Duration::from_secs(10)).run(reserve).unwrap();
    }
}
