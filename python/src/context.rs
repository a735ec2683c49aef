//! Runs work without the GIL, with the caller's deadlines, signal handlers and logger.

use std::cell::Cell;
use std::rc::Rc;
use std::time::Duration;

use pyo3::intern;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;

use crate::error::{BindingError, Result, invalid_argument_error};
use crate::logging;

/// Stops the calls in its `with` block, `seconds` after its creation or when it is cancelled.
///
/// They raise `DeadlineError` or `CancelledError`. It applies to the block's thread or task, and to
/// what that runs with `asyncio.to_thread`. Any number of threads may enter one deadline.
#[pyclass(frozen, module = "framefeed")]
pub struct Deadline(framefeed::Deadline);

#[pymethods]
impl Deadline {
    #[new]
    #[pyo3(signature = (seconds=None))]
    fn new(seconds: Option<&Bound<'_, PyAny>>) -> Result<Self> {
        let Some(value) = seconds else { return Ok(Self(framefeed::Deadline::never())) };
        let seconds = value.extract::<f64>().ok().filter(|seconds| !seconds.is_nan());
        let seconds =
            seconds.ok_or_else(|| invalid_argument_error("seconds", "a number", value))?;
        let timeout = Duration::try_from_secs_f64(seconds.max(0.0)).unwrap_or(Duration::MAX);
        Ok(Self(framefeed::Deadline::after(timeout)))
    }

    /// Stops the calls that run under it, and all later ones. Any thread may call it.
    fn cancel(&self) {
        self.0.cancel();
    }

    fn __enter__<'py>(slf: Bound<'py, Self>) -> PyResult<Bound<'py, Self>> {
        import_context_module(slf.py())?.call_method1("enter_deadline", (&slf,)).map(|_| slf)
    }

    #[pyo3(signature = (*_exception))]
    fn __exit__(slf: &Bound<'_, Self>, _exception: &Bound<'_, PyAny>) -> PyResult<()> {
        import_context_module(slf.py())?.call_method1("exit_deadline", (slf,)).map(drop)
    }
}

/// Runs `work` without the GIL, under the caller's deadlines. On the main thread, signal handlers
/// run periodically, and an exception from one, such as `KeyboardInterrupt`, aborts the work.
pub fn detach<T: Send>(py: Python<'_>, work: impl FnOnce() -> Result<T> + Send) -> Result<T> {
    let module = import_context_module(py)?;
    let (deadlines, handles_signals, is_debug_enabled): (Vec<Bound<'_, Deadline>>, bool, bool) =
        module.call_method0(intern!(py, "get_call_context"))?.extract()?;
    let deadlines: Vec<_> = deadlines.iter().map(|deadline| &deadline.get().0).collect();
    let work = || if handles_signals { run_with_signal_checks(work) } else { work() };
    logging::detach_and_log(module, is_debug_enabled, || run_with_deadlines(&deadlines, work))
}

fn import_context_module(py: Python<'_>) -> PyResult<&Bound<'_, PyModule>> {
    static MODULE: PyOnceLock<Py<PyModule>> = PyOnceLock::new();
    let import = || py.import("framefeed._context").map(Bound::unbind);
    Ok(MODULE.get_or_try_init(py, import)?.bind(py))
}

fn run_with_deadlines<T>(deadlines: &[&framefeed::Deadline], work: impl FnOnce() -> T) -> T {
    match deadlines {
        [] => work(),
        [first, rest @ ..] => first.run(|| run_with_deadlines(rest, work)),
    }
}

fn run_with_signal_checks<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    let exception = Rc::new(Cell::new(None));
    let slot = exception.clone();
    let is_interrupted = move || {
        Python::attach(|py| py.check_signals()).map_err(|error| slot.set(Some(error))).is_err()
    };
    let result = framefeed::interruptible(is_interrupted, work);
    exception.take().map_or(result, |error| Err(BindingError::Signal(error)))
}
