//! The kind of a source, and the part of it that is decoded.

use crate::error::{Error, Result};

/// The kind of media in a source.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum MediaKind {
    /// One still image.
    Image,
    /// Anything else, including an animation.
    Video,
}

impl MediaKind {
    /// `image` or `video`.
    pub fn noun(self) -> &'static str {
        if self == Self::Image { "image" } else { "video" }
    }
}

/// What to do when a requested video frame is corrupt.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum OnDamage {
    /// Fail with an error that names the frame.
    #[default]
    Fail,
    /// Use the nearest valid frame, the earlier of two, and report a [`StandIn`](crate::StandIn).
    Nearest,
}

/// An interval in seconds that includes both ends.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct TimeRange {
    pub start: Option<f64>,
    pub end: Option<f64>,
}

impl TimeRange {
    pub fn is_unbounded(self) -> bool {
        self == Self::default()
    }

    pub fn validate(self) -> Result<()> {
        Err(Error::argument(match (self.start, self.end) {
            (Some(start), _) if !(start.is_finite() && start >= 0.0) => {
                format!("start must be 0 or more seconds, not {start}")
            }
            (_, Some(end)) if end.is_nan() || end < 0.0 => {
                format!("end must be 0 or more seconds, not {end}")
            }
            (Some(start), Some(end)) if start > end => format!("start {start} is after end {end}"),
            _ => return Ok(()),
        }))
    }
}
