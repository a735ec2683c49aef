//! The crate's error type, and the name of the input that caused an error.

use std::fmt::{self, Write as _};

/// The result type of this crate's fallible functions.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// The reason that a call failed. A service handles each variant differently.
///
/// The message is one line: the name of the input that caused the error, if any, then the cause.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The input could not be read.
    #[error("{input}{cause}")]
    Io {
        /// The input that caused the error.
        input: InputName,
        /// The operating system's error.
        cause: std::io::Error,
    },
    /// The input is corrupt, or is not a kind of media that the call accepts.
    #[error("{input}{}", Printable(reason))]
    Media {
        /// The input that caused the error.
        input: InputName,
        /// The description of the error.
        reason: String,
    },
    /// The request exceeds one of the [`Limits`](crate::Limits).
    #[error("{input}{value} {unit} exceed the limit of {limit} (limits.{name})")]
    Limit {
        /// The input that caused the error.
        input: InputName,
        /// The field of [`Limits`](crate::Limits) that is exceeded.
        name: &'static str,
        /// The unit of `value` and `limit`, in the plural.
        unit: &'static str,
        /// The amount that the request needs, or had reached when it was stopped.
        value: u64,
        /// The maximum amount.
        limit: u64,
    },
    /// An option, a shape or a buffer is invalid.
    #[error("{input}{}", Printable(reason))]
    Argument {
        /// The input to which the argument cannot be applied, if it depends on one.
        input: InputName,
        /// The description of the error.
        reason: String,
    },
    /// Memory ran out. The engine still works, and a smaller request may succeed.
    #[error("out of {kind} memory while allocating {bytes} bytes")]
    OutOfMemory {
        /// `host`, `pinned` or `device`.
        kind: &'static str,
        /// The size of the allocation that failed.
        bytes: usize,
    },
    /// The allocation would exceed the engine's memory limit. The engine still works, and the
    /// request may succeed once earlier tensors are dropped.
    #[error(
        "{bytes} more bytes do not fit the {kind}_memory budget of {ceiling}, of which {held} are in use"
    )]
    OverBudget {
        /// `pinned` or `device`.
        kind: &'static str,
        /// The size of the rejected allocation.
        bytes: usize,
        /// The bytes that the engine had allocated.
        held: usize,
        /// The limit in bytes.
        ceiling: usize,
    },
    /// CUDA is unavailable, or a call of the driver failed.
    #[error("{0}")]
    Device(String),
    /// A kernel of any library, or the GPU, has failed, and CUDA is unusable in this process.
    #[error("the CUDA context is lost, and the process must be restarted: {0}")]
    DeviceLost(String),
    /// The call's [`Deadline`](crate::Deadline) has passed.
    #[error("the deadline has passed")]
    TimedOut,
    /// The call's [`Deadline`](crate::Deadline) was cancelled.
    #[error("the call was cancelled")]
    Cancelled,
}

impl Error {
    pub(crate) fn media(reason: impl fmt::Display) -> Self {
        Self::Media { input: InputName::default(), reason: reason.to_string() }
    }

    /// An [`Error::Argument`], for code that builds calls from a user's input.
    pub fn argument(reason: impl fmt::Display) -> Self {
        Self::Argument { input: InputName::default(), reason: reason.to_string() }
    }

    pub(crate) fn unknown_name(kind: &str, name: &str, choices: &[&str]) -> Self {
        Self::argument(format!("unknown {kind} {name:?}; the choices are {}", choices.join(", ")))
    }

    /// Prefixes the reason with the `part` of the input that failed. Other variants take it as
    /// name.
    pub(crate) fn with_context(mut self, part: impl fmt::Display) -> Self {
        match &mut self {
            Self::Media { reason, .. } | Self::Argument { reason, .. } => {
                *reason = format!("{part}: {reason}");
                self
            }
            _ => self.about(part),
        }
    }

    /// The name of the input that caused the error. System errors and those of a whole call have
    /// none.
    pub fn input(&self) -> Option<&str> {
        match self {
            Self::Io { input, .. }
            | Self::Media { input, .. }
            | Self::Limit { input, .. }
            | Self::Argument { input, .. } => input.as_str(),
            _ => None,
        }
    }

    /// Sets the name of the input, unless it is already set. System errors are returned unchanged.
    #[must_use]
    pub fn about(mut self, name: impl fmt::Display) -> Self {
        if let Self::Io { input, .. }
        | Self::Media { input, .. }
        | Self::Limit { input, .. }
        | Self::Argument { input, .. } = &mut self
        {
            input.0.get_or_insert_with(|| name.to_string());
        }
        self
    }
}

impl From<std::io::Error> for Error {
    fn from(cause: std::io::Error) -> Self {
        Self::Io { input: InputName::default(), cause }
    }
}

/// The path of an input, or its position in the request, such as `image 3`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct InputName(Option<String>);

impl InputName {
    /// The name, if the error concerns one input.
    pub fn as_str(&self) -> Option<&str> {
        self.0.as_deref()
    }
}

/// Writes the prefix of a message: the name and a colon, or nothing.
impl fmt::Display for InputName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.iter().try_for_each(|name| write!(f, "{}: ", Printable(name)))
    }
}

/// Displays untrusted text with its control characters escaped, so that a file name cannot inject
/// line breaks, bidirectional overrides or terminal escape sequences.
#[derive(Clone, Copy, Debug)]
pub struct Printable<'a>(pub &'a str);

impl Printable<'_> {
    /// Whether `character` is escaped.
    pub fn escapes(character: char) -> bool {
        character.is_control()
            || matches!(character, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
    }
}

impl fmt::Display for Printable<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.chars().try_for_each(|character| match Self::escapes(character) {
            true => write!(f, "{}", character.escape_default()),
            false => f.write_char(character),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn first_input_name_is_kept_and_escaped() {
        let error = Error::media("not an image").about("caf\u{e9}\n\x1b[2J.jpg").about("image 0");
        assert_eq!(error.to_string(), "caf\u{e9}\\n\\u{1b}[2J.jpg: not an image");
    }
}
