//! Deadlines and cancellation.
//!
//! A deadline applies to a thread, and the thread pool propagates it to the tasks that the thread
//! starts. It is [checked](check) before each task and each read of a source. A long loop that does
//! neither calls [`check`] itself.

use std::cell::{Cell, RefCell};
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Weak, mpsc};
use std::time::{Duration, Instant};

use crate::error::{Error, Result};
use crate::runtime::fork;

/// The interval at which [`interruptible`] calls `is_interrupted`, which may acquire Python's GIL.
const INTERRUPT_POLL_INTERVAL: Duration = Duration::from_millis(50);

/// The maximum time that a thread may sleep without a [`check`].
pub(crate) const MAX_SLEEP_INTERVAL: Duration = Duration::from_millis(10);

/// Stops calls at a set time, or when it is cancelled. Clones are the same deadline.
///
/// ```
/// use std::time::Duration;
/// use framefeed::{Deadline, Error, Video};
///
/// let deadline = Deadline::after(Duration::from_secs(60));
/// let video = deadline.run(|| Video::open("tests/references/clip.mp4"))?;
/// deadline.cancel(); // from any thread
/// assert!(matches!(deadline.run(|| video.frames(&[0])), Err(Error::Cancelled)));
/// # Ok::<(), Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Deadline {
    expiry: Option<Instant>,
    is_cancelled: Arc<AtomicBool>,
}

impl Deadline {
    /// A deadline that expires only through [`Self::cancel`].
    pub fn never() -> Self {
        Self { expiry: None, is_cancelled: Arc::default() }
    }

    /// A deadline that expires at `time`.
    pub fn at(time: Instant) -> Self {
        Self { expiry: Some(time), ..Self::never() }
    }

    /// A deadline that expires after `timeout`.
    pub fn after(timeout: Duration) -> Self {
        Self { expiry: Instant::now().checked_add(timeout), ..Self::never() }
    }

    /// Stops the calls that run under it, and all later ones.
    pub fn cancel(&self) {
        self.is_cancelled.store(true, Ordering::Release);
    }

    /// Applies the deadline, in addition to any enclosing one, to each framefeed call that `calls`
    /// makes on this thread. They fail with [`Error::TimedOut`] or [`Error::Cancelled`].
    pub fn run<T>(&self, calls: impl FnOnce() -> T) -> T {
        let outer = Scope::current();
        let deadlines = Some(outer.deadlines().iter().chain([self]).cloned().collect());
        Scope { deadlines, ..outer }.run(calls)
    }

    fn check(&self) -> Result<()> {
        match self.expiry {
            _ if self.is_cancelled.load(Ordering::Acquire) => Err(Error::Cancelled),
            Some(time) if Instant::now() >= time => Err(Error::TimedOut),
            _ => Ok(()),
        }
    }
}

/// Runs `calls`, and cancels them once `is_interrupted` returns true. It is polled on this thread
/// about every 50 ms, for runtimes that handle signals only when they are called.
pub fn interruptible<T>(
    is_interrupted: impl FnMut() -> bool + 'static,
    calls: impl FnOnce() -> T,
) -> T {
    let (deadline, next_poll) = (Deadline::never(), Instant::now() + INTERRUPT_POLL_INTERVAL);
    let poller = InterruptPoller {
        is_interrupted: Box::new(is_interrupted),
        next_poll,
        deadline: deadline.clone(),
    };
    let mut outer = POLLER.replace(Some(Box::new(poller)));
    let _restore = OnExit(|| POLLER.set(outer.take()));
    deadline.run(calls)
}

/// Fails if this thread's call is cancelled or has timed out. After one failure it always fails.
pub(crate) fn check() -> Result<()> {
    // The poller is removed while it runs, since it may call into framefeed.
    if let Some(mut poller) = POLLER.take() {
        if Instant::now() >= poller.next_poll {
            if (poller.is_interrupted)() {
                poller.deadline.cancel();
                return Err(Error::Cancelled);
            }
            poller.next_poll = Instant::now() + INTERRUPT_POLL_INTERVAL;
        }
        POLLER.set(Some(poller));
    }
    SCOPE.with_borrow(|scope| scope.deadlines().iter().try_for_each(Deadline::check))
}

/// Runs a stage of a call in `span`, unless the call is cancelled or has timed out.
///
/// A decoder whose reads fail may report corruption, or even continue without the data, so the
/// result of `work` is discarded after a cancellation or timeout.
pub(crate) fn run_stage<T>(span: tracing::Span, work: impl FnOnce() -> Result<T>) -> Result<T> {
    check()?;
    let result = span.in_scope(work);
    check().and(result)
}

/// Runs a long `step` that cannot be interrupted. Under a deadline it runs on another thread, so
/// that the call can return in time. An abandoned step runs to its end and drops its result.
pub(crate) fn run_abandonable<T: Send + 'static>(
    step: impl FnOnce() -> T + Send + 'static,
) -> Result<T> {
    if Scope::current().deadlines().is_empty() {
        return Ok(step());
    }
    let idle_thread = STEP_THREAD.take().filter(|thread| thread.generation == fork::generation());
    let Some(thread) = idle_thread.or_else(StepThread::spawn) else { return Ok(step()) };
    let (sender, receiver) = mpsc::channel();
    // The receiver is gone if the step was abandoned.
    let task = move || drop(sender.send(catch_unwind(AssertUnwindSafe(step))));
    thread.tasks.send(Box::new(task)).expect("the thread runs until its sender is dropped");
    loop {
        if let Ok(result) = receiver.recv_timeout(MAX_SLEEP_INTERVAL) {
            STEP_THREAD.set(Some(thread));
            return Ok(result.unwrap_or_else(|panic| resume_unwind(panic)));
        }
        check()?;
    }
}

/// Runs the consecutive abandonable steps of one [`Scope::run`], and exits when it is dropped.
struct StepThread {
    tasks: mpsc::Sender<Box<dyn FnOnce() + Send>>,
    generation: usize,
}

impl StepThread {
    fn spawn() -> Option<Self> {
        let (tasks, receiver) = mpsc::channel();
        let thread = Self { tasks, generation: fork::generation() };
        let run_tasks = move || receiver.into_iter().for_each(|task| task());
        std::thread::Builder::new().name("framefeed".into()).spawn(run_tasks).ok().map(|_| thread)
    }
}

/// The state of a call that propagates to its tasks, and to calls nested in its callbacks.
#[derive(Clone, Default)]
pub(crate) struct Scope {
    deadlines: Option<Arc<[Deadline]>>,
    /// Alive while the call holds or awaits a reservation of a decoder budget.
    reservation_token: Weak<()>,
}

impl Scope {
    pub fn current() -> Self {
        SCOPE.with_borrow(Self::clone)
    }

    /// Runs `work` with this scope in place of the thread's current one.
    pub fn run<T>(self, work: impl FnOnce() -> T) -> T {
        let (mut outer, mut outer_thread) = (SCOPE.replace(self), STEP_THREAD.take());
        let _restore = OnExit(|| {
            SCOPE.set(std::mem::take(&mut outer));
            STEP_THREAD.set(outer_thread.take());
        });
        work()
    }

    /// Marks the current scope as having a reservation until the returned token is dropped. Returns
    /// `None` if it already has one.
    pub(super) fn register_reservation() -> Option<Arc<()>> {
        SCOPE.with_borrow_mut(|scope| {
            let token = (scope.reservation_token.strong_count() == 0).then(Arc::default)?;
            scope.reservation_token = Arc::downgrade(&token);
            Some(token)
        })
    }

    fn deadlines(&self) -> &[Deadline] {
        self.deadlines.as_deref().unwrap_or_default()
    }
}

struct InterruptPoller {
    is_interrupted: Box<dyn FnMut() -> bool>,
    next_poll: Instant,
    deadline: Deadline,
}

thread_local! {
    static SCOPE: RefCell<Scope> = const { RefCell::new(Scope { deadlines: None, reservation_token: Weak::new() }) };
static STEP_THREAD: Cell<Option<StepThread>> = const { Cell::new(None) };
    static POLLER: Cell<Option<Box<InterruptPoller>>> = const { Cell::new(None) };
}

/// Calls its function on drop, including during a panic.
struct OnExit<F: FnMut()>(F);

impl<F: FnMut()> Drop for OnExit<F> {
    fn drop(&mut self) {
        self.0();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn cancelled_call_returns_before_its_abandonable_step_ends() {
        let (deadline, (finish_sender, finish_receiver)) = (Deadline::never(), mpsc::channel());
        assert_eq!(deadline.run(|| run_abandonable(|| 7)).unwrap(), 7);
        let canceller = deadline.clone();
        let step = move || {
            canceller.cancel();
            finish_receiver.recv()
        };
        assert!(matches!(deadline.run(|| run_abandonable(step)), Err(Error::Cancelled)));
        finish_sender.send(()).expect("the step is still running");
    }

    #[test]
    fn consecutive_steps_of_one_scope_share_a_thread() {
        let get_step_thread = || run_abandonable(|| std::thread::current().id()).unwrap();
        let [first, nested, second] = Deadline::never()
            .run(|| [get_step_thread(), Deadline::never().run(get_step_thread), get_step_thread()]);
        assert_eq!(first, second);
        assert!(first != nested && first != std::thread::current().id());
        assert!(STEP_THREAD.take().is_none(), "the thread exits with its scope");
    }
}
