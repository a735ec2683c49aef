//! The engine's thread pool.
//!
//! It differs from a work-stealing pool in three ways that a server needs. The caller always runs
//! its own tasks, so a small request neither waits for a thread to wake nor queues behind a long
//! video. A waiting caller runs only tasks that its own tasks started, so it is safe to wait while
//! holding a staging buffer. And the threads are restarted after a `fork`.
//!
//! A task runs in its caller's [`Scope`] and tracing span.

use std::any::Any;
use std::cell::RefCell;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, Condvar, Mutex};
use std::time::{Duration, Instant};

use tracing::{Span, dispatcher};

use crate::error::{Error, Result};
use crate::runtime::deadline::{self, Scope};
use crate::runtime::{ForkSafe, fork, lock};

/// How long a thread spins before it sleeps: about the latency of waking it.
const SPIN_DURATION: Duration = Duration::from_micros(50);

/// A fixed number of threads, the caller's included, started on first use.
pub(crate) struct ThreadPool {
    thread_count: usize,
    state: ForkSafe<Option<Arc<PoolState>>>,
    /// The number of reserved cores, and the fork generation in which they were reserved.
    reserved_cores: ForkSafe<(usize, usize)>,
}

impl ThreadPool {
    pub fn new(thread_count: usize) -> Self {
        let (state, reserved_cores) = Default::default();
        Self { thread_count: thread_count.max(1), state, reserved_cores }
    }

    pub fn thread_count(&self) -> usize {
        self.thread_count
    }

    /// Reserves up to `max_count` unreserved cores for threads outside the pool, such as a codec's,
    /// so that their number does not grow with the number of callers.
    pub fn reserve_cores(&self, max_count: usize) -> CoreReservation<'_> {
        let (reserved_cores, generation) = &mut *lock(&self.reserved_cores);
        if *generation != fork::generation() {
            (*reserved_cores, *generation) = (0, fork::generation());
        }
        let core_count = max_count.min(self.thread_count - *reserved_cores);
        *reserved_cores += core_count;
        CoreReservation { workers: self, core_count }
    }

    /// Runs `task` for each index below `count`, starting them in order. Calls may nest.
    ///
    /// After a failure no further task starts, and the error of the lowest index is returned.
    pub fn for_each(&self, count: usize, task: impl Fn(usize) -> Result<()> + Sync) -> Result<()> {
        let task = |index| deadline::check().and_then(|()| task(index));
        if count <= 1 || self.thread_count == 1 {
            return (0..count).try_for_each(task);
        }
        let task: &Task<'_> = &task;
        let batch = Arc::new(Batch {
            // SAFETY: the task is called only for an index that is not yet counted as finished,
            // and nothing below returns or unwinds until all of them are.
            #[allow(unsafe_code)]
            task: unsafe { std::mem::transmute::<&Task<'_>, &'static Task<'static>>(task) },
            count,
            parent: CURRENT_BATCH.with_borrow(Clone::clone),
            scope: Scope::current(),
            span: Span::current(),
            started_count: AtomicUsize::new(0),
            finished_count: AtomicUsize::new(0),
            has_failed: AtomicBool::new(false),
            failure: Mutex::new(None),
        });
        let state = self.get_or_start_state();
        state.submit_batch(&batch, self.thread_count - 1);
        state.run_batch_tasks(&batch);
        state.run_worker_loop(Some(&batch));
        match lock(&batch.failure).take() {
            None => Ok(()),
            Some((_, Failure::Error(error))) => Err(error),
            Some((_, Failure::Panic(payload))) => resume_unwind(payload),
        }
    }

    /// Like [`Self::for_each`], and collects the tasks' results in order.
    pub fn map<T: Send>(
        &self,
        count: usize,
        task: impl Fn(usize) -> Result<T> + Sync,
    ) -> Result<Vec<T>> {
        let slots: Vec<_> = (0..count).map(|_| Mutex::new(None)).collect();
        self.for_each(count, |index| task(index).map(|value| *lock(&slots[index]) = Some(value)))?;
        Ok(slots.iter().filter_map(|slot| lock(slot).take()).collect())
    }

    fn get_or_start_state(&self) -> Arc<PoolState> {
        let mut state = lock(&self.state);
        // A forked child has none of its parent's threads.
        state.take_if(|state| state.generation != fork::generation());
        state.get_or_insert_with(|| PoolState::start(self.thread_count - 1)).clone()
    }
}

impl Drop for ThreadPool {
    fn drop(&mut self) {
        if let Some(state) =
            lock(&self.state).take_if(|state| state.generation == fork::generation())
        {
            let _batches = lock(&state.batches);
            state.is_shutdown.store(true, Ordering::Release);
            state.work_available.notify_all();
        }
    }
}

/// Reserved cores. Released on drop.
pub(crate) struct CoreReservation<'a> {
    workers: &'a ThreadPool,
    core_count: usize,
}

impl CoreReservation<'_> {
    /// The number of cores that the call may use, which is at least 1 for its own thread.
    pub fn core_count(&self) -> usize {
        self.core_count.max(1)
    }
}

impl Drop for CoreReservation<'_> {
    fn drop(&mut self) {
        let (reserved_cores, _) = &mut *lock(&self.workers.reserved_cores);
        *reserved_cores = reserved_cores.saturating_sub(self.core_count);
    }
}

type Task<'a> = dyn Fn(usize) -> Result<()> + Sync + 'a;

enum Failure {
    Error(Error),
    Panic(Box<dyn Any + Send>),
}

/// The tasks of one call.
struct Batch {
    task: *const Task<'static>,
    count: usize,
    /// The batch whose task created this one.
    parent: Option<Arc<Batch>>,
    scope: Scope,
    span: Span,
    started_count: AtomicUsize,
    finished_count: AtomicUsize,
    has_failed: AtomicBool,
    failure: Mutex<Option<(usize, Failure)>>,
}

// SAFETY: `task` points to a closure that is `Sync`; the other fields are `Send` and `Sync`.
#[allow(unsafe_code)]
unsafe impl Send for Batch {}
// SAFETY: as for `Send`.
#[allow(unsafe_code)]
unsafe impl Sync for Batch {}

thread_local! {
    static CURRENT_BATCH: RefCell<Option<Arc<Batch>>> = const { RefCell::new(None) };
}

impl Batch {
    fn descends_from(&self, ancestor: &Batch) -> bool {
        std::ptr::eq(self, ancestor)
            || self.parent.as_ref().is_some_and(|parent| parent.descends_from(ancestor))
    }

    fn run_in_caller_scope<T>(&self, work: impl FnOnce() -> T) -> T {
        let _subscriber = self.span.with_subscriber(|(_, inner)| dispatcher::set_default(inner));
        self.span.in_scope(|| self.scope.clone().run(work))
    }

    fn run_task(&self, index: usize) {
        // SAFETY: `index` is not yet counted as finished, so `for_each` still holds the closure.
        #[allow(unsafe_code)]
        let task = unsafe { &*self.task };
        let failure =
            match catch_unwind(AssertUnwindSafe(|| self.run_in_caller_scope(|| task(index)))) {
                Ok(Ok(())) => return,
                Ok(Err(error)) => Failure::Error(error),
                Err(payload) => Failure::Panic(payload),
            };
        self.has_failed.store(true, Ordering::Release);
        let mut lowest = lock(&self.failure);
        if lowest.as_ref().is_none_or(|(earlier, _)| index < *earlier) {
            *lowest = Some((index, failure));
        }
    }
}

/// The state that the threads of one process share.
#[derive(Default)]
struct PoolState {
    generation: usize,
    /// The batches that may have tasks left to start, oldest first.
    batches: Mutex<Vec<Arc<Batch>>>,
    submission_count: AtomicUsize,
    is_shutdown: AtomicBool,
    /// Wakes sleeping worker threads.
    work_available: Condvar,
    /// Wakes callers that wait for their batch to finish.
    batch_changed: Condvar,
}

impl PoolState {
    fn start(thread_count: usize) -> Arc<Self> {
        let state = Arc::new(Self { generation: fork::generation(), ..Self::default() });
        for _ in 0..thread_count {
            let state = state.clone();
            // Callers run their own tasks, so a failure to spawn only reduces parallelism.
            let _ = std::thread::Builder::new().name("framefeed".into()).spawn(move || {
                state.run_worker_loop(None);
            });
        }
        state
    }

    fn submit_batch(&self, batch: &Arc<Batch>, thread_count: usize) {
        let mut batches = lock(&self.batches);
        batches.push(batch.clone());
        self.submission_count.fetch_add(1, Ordering::Release);
        drop(batches);
        (1..batch.count).take(thread_count).for_each(|_| self.work_available.notify_one());
        if batch.parent.is_some() {
            self.batch_changed.notify_all();
        }
    }

    /// Runs tasks of `batch` until none is left to start.
    fn run_batch_tasks(&self, batch: &Arc<Batch>) {
        let outer = CURRENT_BATCH.replace(Some(batch.clone()));
        loop {
            // Read before taking an index, so that no index below a failed one is skipped.
            let has_failed = batch.has_failed.load(Ordering::Acquire);
            let index = batch.started_count.fetch_add(1, Ordering::AcqRel);
            if index >= batch.count {
                break;
            }
            if !has_failed {
                batch.run_task(index);
            }
            batch.finished_count.fetch_add(1, Ordering::Release);
        }
        CURRENT_BATCH.set(outer);
        lock(&self.batches).retain(|other| !Arc::ptr_eq(other, batch));
        self.batch_changed.notify_all();
    }

    /// Runs the descendants of `awaited` until it finishes, or without it any batch until shutdown.
    fn run_worker_loop(&self, awaited: Option<&Batch>) {
        let is_done = || match awaited {
            Some(awaited) => awaited.finished_count.load(Ordering::Acquire) == awaited.count,
            None => self.is_shutdown.load(Ordering::Acquire),
        };
        while !is_done() {
            let submission_count = self.submission_count.load(Ordering::Acquire);
            let is_eligible =
                |batch: &&Arc<Batch>| awaited.is_none_or(|awaited| batch.descends_from(awaited));
            let found = lock(&self.batches).iter().find(is_eligible).cloned();
            if let Some(batch) = found {
                self.run_batch_tasks(&batch);
                continue;
            }
            let is_unchanged =
                || !is_done() && self.submission_count.load(Ordering::Acquire) == submission_count;
            let spin_start = Instant::now();
            while is_unchanged() && spin_start.elapsed() < SPIN_DURATION {
                std::hint::spin_loop();
            }
            if awaited.is_none() {
                drop(self.work_available.wait_while(lock(&self.batches), |_| is_unchanged()));
                continue;
            }
            let (batches, timeout) = (lock(&self.batches), deadline::MAX_SLEEP_INTERVAL);
            drop(self.batch_changed.wait_timeout_while(batches, timeout, |_| is_unchanged()));
            // Only the caller's thread can poll for an interrupt, which then cancels the tasks.
            let _ = deadline::check();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn nested_calls_from_many_threads_run_every_task_once() {
        let workers = ThreadPool::new(4);
        std::thread::scope(|scope| {
            for _ in 0..4 {
                scope.spawn(|| {
                    for _ in 0..200 {
                        let sums = workers.map(7, |outer| {
                            Ok(workers.map(5, |inner| Ok(outer * inner))?.iter().sum::<usize>())
                        });
                        assert_eq!(sums.unwrap(), [0, 10, 20, 30, 40, 50, 60]);
                    }
                });
            }
        });
    }

    #[test]
    fn error_of_lowest_index_is_returned() {
        let workers = ThreadPool::new(4);
        for _ in 0..200 {
            let result =
                workers.for_each(50, |i| if i < 9 { Ok(()) } else { Err(Error::media(i)) });
            assert_eq!(result.unwrap_err().to_string(), "9");
        }
    }

    #[test]
    fn panic_propagates_to_caller_and_pool_stays_usable() {
        let workers = ThreadPool::new(3);
        let panics = || workers.for_each(8, |i| if i == 5 { panic!("task 5") } else { Ok(()) });
        assert!(catch_unwind(AssertUnwindSafe(panics)).is_err());
        assert_eq!(workers.map(3, Ok).unwrap(), [0, 1, 2]);
    }

    #[test]
    fn waiting_caller_propagates_interrupt_to_workers() {
        let (workers, barrier) = (ThreadPool::new(2), std::sync::Barrier::new(2));
        let (caller, is_waiting) = (std::thread::current().id(), Arc::new(AtomicBool::new(false)));
        let task = |_| {
            barrier.wait();
            while std::thread::current().id() != caller {
                deadline::check()?;
                std::thread::yield_now();
            }
            is_waiting.store(true, Ordering::Release);
            Ok(())
        };
        let flag = is_waiting.clone();
        let is_interrupted = move || flag.load(Ordering::Acquire);
        let result = deadline::interruptible(is_interrupted, || workers.for_each(2, task));
        assert!(matches!(result, Err(Error::Cancelled)));
        assert_eq!(workers.map(3, Ok).unwrap(), [0, 1, 2]);
    }

    #[test]
    fn core_reservations_share_the_thread_count() {
        let workers = ThreadPool::new(8);
        let reservations = [5, 5, 5].map(|max_count| workers.reserve_cores(max_count));
        assert_eq!(reservations.each_ref().map(CoreReservation::core_count), [5, 3, 1]);
        drop(reservations);
        assert_eq!(workers.reserve_cores(9).core_count(), 8);
    }

    #[test]
    fn caller_progresses_while_all_workers_are_busy() {
        let workers = ThreadPool::new(2);
        let (busy, release) = (std::sync::Barrier::new(3), std::sync::Barrier::new(3));
        std::thread::scope(|scope| {
            scope.spawn(|| workers.map(2, |_| Ok((busy.wait(), release.wait()))).unwrap());
            busy.wait();
            assert_eq!(workers.map(4, Ok).unwrap(), [0, 1, 2, 3]);
            release.wait();
        });
    }
}
