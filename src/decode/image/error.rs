//! The errors of image decoders, and their conversion to messages.

use std::io;
use std::panic::{AssertUnwindSafe, catch_unwind};

use crate::error::{Error, Printable, Result};

pub(super) type DecodeResult<T> = Result<T, DecodeError>;

#[derive(Debug)]
pub(super) enum DecodeError {
    Truncated,
    Corrupt(String),
    /// The file may be valid, but uses an unsupported feature.
    Unsupported(String),
    /// An error that does not depend on the format.
    Other(Error),
}

/// Creates a [`DecodeError::Corrupt`] from format arguments.
macro_rules! corrupt {
    ($($args:tt)+) => { $crate::decode::image::error::DecodeError::Corrupt(format!($($args)+)) };
}

/// Creates a [`DecodeError::Unsupported`] from format arguments.
macro_rules! unsupported {
    ($($args:tt)+) => { $crate::decode::image::error::DecodeError::Unsupported(format!($($args)+)) };
}
pub(super) use {corrupt, unsupported};

impl From<Error> for DecodeError {
    fn from(error: Error) -> Self {
        Self::Other(error)
    }
}

impl From<io::Error> for DecodeError {
    fn from(error: io::Error) -> Self {
        match error.kind() {
            // `pread` fails with `EINVAL` at an offset above `i64::MAX`, which is past the end too.
            io::ErrorKind::UnexpectedEof | io::ErrorKind::InvalidInput => Self::Truncated,
            _ if error.raw_os_error().is_some() => Self::Other(error.into()),
            _ => corrupt!("{error}"),
        }
    }
}

/// Runs one `step` of the decoder for `format`, and converts its error.
///
/// Third-party decoders can panic on untrusted input, so a panic is reported as corruption. The
/// caller must not use a decoder again after an error.
pub(super) fn catch_decode_errors<T>(
    format: &str,
    step: impl FnOnce() -> DecodeResult<T>,
) -> Result<T> {
    use DecodeError::*;
    let cause = match catch_unwind(AssertUnwindSafe(step)) {
        Ok(Ok(value)) => return Ok(value),
        Ok(Err(cause)) => cause,
        Err(_) => corrupt!("the decoder panicked"),
    };
    Err(Error::media(match cause {
        Truncated => format!("the {format} file is truncated"),
        Corrupt(text) => format!("corrupt {format} file: {}", to_clause(&text)),
        Unsupported(text) => format!("unsupported {format} file: {}", to_clause(&text)),
        Other(error) => return Err(error),
    }))
}

/// Formats a library's `sentence` as the end of a message: no final period, and a lowercase first
/// letter unless it begins an acronym.
fn to_clause(sentence: &str) -> String {
    let mut text = Printable(sentence.trim().trim_end_matches('.')).to_string();
    if text.as_bytes().get(1).is_some_and(u8::is_ascii_lowercase) {
        text[..1].make_ascii_lowercase();
    }
    text
}
