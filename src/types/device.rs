//! The device of a tensor or an engine.

use std::fmt;
use std::str::FromStr;

use crate::error::{Error, Result};

/// The device that holds a tensor or executes a call.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Device {
    /// The calling thread's current GPU, or the first one, if CUDA works; otherwise the CPU.
    /// Engines and tensors report the device that this resolved to.
    #[default]
    Auto,
    /// The CPU.
    Cpu,
    /// The CUDA device with this ordinal. It never falls back to the CPU.
    Cuda(usize),
}

impl Device {
    /// Returns an error that names `subject` unless its device, `actual`, is this one.
    pub(crate) fn check_matches(self, subject: &str, actual: Self) -> Result<()> {
        if actual != self {
            return Err(Error::argument(format!(
                "{subject} is on {actual}, but the work is on {self}"
            )));
        }
        Ok(())
    }
}

/// Reads `auto`, `cpu`, `cuda` or `cuda:N`.
impl FromStr for Device {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        let device = match name {
            "auto" => Some(Self::Auto),
            "cpu" => Some(Self::Cpu),
            "cuda" => Some(Self::Cuda(0)),
            _ => name.strip_prefix("cuda:").and_then(|n| n.parse().ok()).map(Self::Cuda),
        };
        device
            .ok_or_else(|| Error::unknown_name("device", name, &["auto", "cpu", "cuda", "cuda:N"]))
    }
}

impl fmt::Display for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Auto => f.write_str("auto"),
            Self::Cpu => f.write_str("cpu"),
            Self::Cuda(ordinal) => write!(f, "cuda:{ordinal}"),
        }
    }
}
