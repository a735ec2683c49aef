//! Validation of the samplers' options.

use std::fmt::Display;
use std::ops::RangeInclusive;

use crate::error::{Error, Result};
use crate::model::Sampling;

pub(super) fn validate_length(
    length: Option<usize>,
    min_length: usize,
    chunk_size: Option<usize>,
) -> Result<()> {
    Err(Error::argument(match (length, chunk_size) {
        (Some(length), _) if length < min_length => {
            format!("length must be at least {min_length}, got {length}")
        }
        (_, Some(0)) => "chunk_size must be at least 1, got 0".into(),
        (Some(length), Some(size)) if length > size => {
            format!("length must be at most chunk_size {size}, got {length}")
        }
        _ => return Ok(()),
    }))
}

pub(super) fn validate_fps(fps: f64) -> Result<()> {
    Sampling::Fps(fps).validate()
}

pub(super) fn validate_fps_range<T>(name: &str, range: &RangeInclusive<T>) -> Result<()>
where
    T: Default + Display + PartialOrd,
{
    if range.is_empty() || *range.end() <= T::default() {
        let range = format_range(range);
        return Err(Error::argument(format!("{name} must contain a rate above 0, got {range}")));
    }
    Ok(())
}

pub(super) fn format_range(range: &RangeInclusive<impl Display>) -> String {
    format!("{} to {}", range.start(), range.end())
}
