//! Converts errors and panics to Python exceptions.

use std::fmt::Display;
use std::io::ErrorKind;
use std::panic::{AssertUnwindSafe, catch_unwind};

use framefeed::Error;
use pyo3::exceptions::PyException;
use pyo3::prelude::*;

mod exception {
    use pyo3::import_exception;

    import_exception!(framefeed.errors, ArgumentError);
    import_exception!(framefeed.errors, CancelledError);
    import_exception!(framefeed.errors, DeadlineError);
    import_exception!(framefeed.errors, DeviceError);
    import_exception!(framefeed.errors, DeviceLostError);
    import_exception!(framefeed.errors, Error);
    import_exception!(framefeed.errors, InternalError);
    import_exception!(framefeed.errors, LimitError);
    import_exception!(framefeed.errors, MediaError);
    import_exception!(framefeed.errors, MissingFileError);
    import_exception!(framefeed.errors, OutOfMemoryError);
    import_exception!(framefeed.errors, ReadError);
}

pub type Result<T, E = BindingError> = std::result::Result<T, E>;

pub enum BindingError {
    Library(Error),
    Python(PyErr),
    /// Raised by a signal handler. It aborts the call unchanged.
    Signal(PyErr),
}

impl BindingError {
    /// Returns the exception if one input caused it, so that a batch can skip that input.
    pub fn into_input_error(self, py: Python<'_>) -> Result<PyErr> {
        let error = match self {
            Self::Signal(_) => return Err(self),
            Self::Python(ref error) if is_from_signal_handler(py, error)? => return Err(self),
            _ => PyErr::from(self),
        };
        let aborts_call = !error.is_instance_of::<PyException>(py)
            || error.is_instance_of::<exception::DeadlineError>(py)
            || error.is_instance_of::<exception::CancelledError>(py)
            || error.is_instance_of::<exception::DeviceError>(py)
            || error.is_instance_of::<exception::InternalError>(py);
        if aborts_call { Err(error.into()) } else { Ok(error) }
    }

    /// Adds the name of the input that caused the error.
    pub fn about(self, name: impl Display) -> Self {
        match self {
            Self::Library(error) => error.about(name).into(),
            Self::Signal(_) => self,
            Self::Python(error) => Python::attach(|py| {
                let add_name = || {
                    if error.is_instance_of::<exception::Error>(py)
                        && !is_from_signal_handler(py, &error)?
                    {
                        let message = format!("{name}: {}", error.value(py));
                        error.value(py).setattr("args", (message,))?;
                    }
                    Ok(())
                };
                add_name().map_or_else(Self::Signal, |()| error.into())
            }),
        }
    }
}

fn is_from_signal_handler(py: Python<'_>, error: &PyErr) -> PyResult<bool> {
    let arguments = (error.clone_ref(py).into_value(py),);
    py.import("framefeed._signals")?.call_method1("is_from_signal_handler", arguments)?.is_truthy()
}

impl From<Error> for BindingError {
    fn from(error: Error) -> Self {
        Self::Library(error)
    }
}

impl From<PyErr> for BindingError {
    fn from(error: PyErr) -> Self {
        Self::Python(error)
    }
}

impl From<BindingError> for PyErr {
    fn from(error: BindingError) -> Self {
        let error = match error {
            BindingError::Library(error) => error,
            BindingError::Python(error) | BindingError::Signal(error) => return error,
        };
        let message = error.to_string();
        match error {
            Error::Io { cause, .. } if cause.kind() == ErrorKind::NotFound => {
                exception::MissingFileError::new_err(message)
            }
            Error::Io { .. } => exception::ReadError::new_err(message),
            Error::Media { .. } => exception::MediaError::new_err(message),
            Error::Limit { .. } => exception::LimitError::new_err(message),
            Error::Argument { .. } => exception::ArgumentError::new_err(message),
            Error::OutOfMemory { .. } | Error::OverBudget { .. } => {
                exception::OutOfMemoryError::new_err(message)
            }
            Error::DeviceLost(_) => exception::DeviceLostError::new_err(message),
            Error::Device(_) => exception::DeviceError::new_err(message),
            Error::TimedOut => exception::DeadlineError::new_err(message),
            Error::Cancelled => exception::CancelledError::new_err(message),
            _ => exception::InternalError::new_err(message),
        }
    }
}

/// Runs the body of an entry point. PyO3 would convert a panic to an exception that
/// `except Exception` does not catch, which would terminate a server.
pub fn catch_panic<T>(body: impl FnOnce() -> Result<T>) -> Result<T> {
    catch_unwind(AssertUnwindSafe(body)).unwrap_or_else(|panic| {
        let text = panic.downcast_ref::<String>().map(String::as_str);
        let text = text.or(panic.downcast_ref::<&str>().copied()).unwrap_or("a panic");
        Err(exception::InternalError::new_err(format!("a bug in framefeed: {text}")).into())
    })
}

pub fn argument_error(reason: impl Display) -> BindingError {
    Error::argument(reason).into()
}

pub fn invalid_argument_error(
    name: &str,
    expected: &str,
    value: &Bound<'_, PyAny>,
) -> BindingError {
    argument_error(format!("{name} must be {expected}, got {:.80}", format!("{value:?}")))
}

pub fn get_type_name(value: &Bound<'_, PyAny>) -> String {
    value.get_type().name().map_or("an unknown type".into(), |name| name.to_string())
}
