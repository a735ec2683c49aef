//! The frame rate of a clip, which is the video's frame rate divided by an integer stride.

use std::ops::RangeInclusive;

use super::chunk::Chunk;
use super::rng::SplitMix64;
use super::validate::{format_range, validate_fps_range};
use crate::error::{Error, Result};

/// Which frame rates a [`Sampler`](super::Sampler) accepts, and how it draws the stride.
///
/// The default accepts any video and uses a stride of 1.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct RateControl {
    /// The integer frame rates to draw from, limited by the video's frame rate and length.
    ///
    /// The stride is the video's rate divided by the drawn rate, rounded down. So the clip's rate
    /// can exceed the drawn rate, and the end of this range.
    pub draw_fps: Option<RangeInclusive<usize>>,
    /// A rate is drawn with the weight 1 / rateᵇⁱᵃˢ, so 0 makes them all equally likely.
    pub low_fps_bias: f64,
    /// A video with a frame rate outside this range is rejected.
    pub accept_fps: Option<RangeInclusive<usize>>,
}

impl RateControl {
    pub(super) fn validate_ranges(&self) -> Result<()> {
        for (name, range) in [("draw_fps", &self.draw_fps), ("accept_fps", &self.accept_fps)] {
            range.as_ref().map_or(Ok(()), |range| validate_fps_range(name, range))?;
        }
        match self.low_fps_bias {
            bias if !bias.is_finite() => {
                Err(Error::argument(format!("low_fps_bias must be finite, got {bias}")))
            }
            bias if bias != 0.0 && self.draw_fps.is_none() => Err(Error::argument(format!(
                "low_fps_bias requires draw_fps, got {bias} without it"
            ))),
            _ => Ok(()),
        }
    }

    /// Draws the stride for a clip of `length` frames out of `frame_count` frames at `fps`.
    pub(super) fn draw_stride(
        &self,
        fps: usize,
        length: usize,
        frame_count: usize,
        rng: &mut SplitMix64,
    ) -> Result<usize> {
        if let Some(range) = self.accept_fps.as_ref().filter(|range| !range.contains(&fps)) {
            let message =
                format!("accept_fps is {}, but the video has {fps} fps", format_range(range));
            return Err(Error::argument(message));
        }
        let Some(range) = &self.draw_fps else { return Ok(1) };
        let max_fps = fps.min(*range.end());
        let min_fitting_fps = fps.saturating_mul(length).div_ceil(frame_count);
        let min_fps = min_fitting_fps.max(*range.start()).min(max_fps);
        // Relative to the most probable rate, no weight overflows and at least one is nonzero.
        let mode_fps = if self.low_fps_bias > 0.0 { min_fps } else { max_fps } as f64;
        let with_weight = |rate| (rate, (mode_fps / rate as f64).powf(self.low_fps_bias));
        Ok(fps / rng.choose_weighted((min_fps..=max_fps).map(with_weight)).unwrap_or(max_fps))
    }
}

/// Draws the largest stride at which `length` frames fit in `chunk` at a rate within `fps_range`, or
/// with probability 0.01 the next smaller stride.
pub(super) fn draw_large_stride(
    fps: usize,
    fps_range: &RangeInclusive<f64>,
    length: usize,
    chunk: Chunk,
    rng: &mut SplitMix64,
) -> Result<usize> {
    let get_rate = |stride: &usize| fps as f64 / *stride as f64;
    let max_stride = (fps as f64 / fps_range.start()).ceil() as usize;
    let strides = (1..=max_stride.min((chunk.frame_count - 1) / (length - 1)))
        .rev()
        .skip_while(|stride| get_rate(stride) < *fps_range.start())
        .take_while(|stride| get_rate(stride) <= *fps_range.end());
    rng.choose_weighted(strides.zip([0.99, 0.01])).ok_or_else(|| {
        let clip = format!("{length} frames at {} fps", format_range(fps_range));
        Error::argument(format!("no stride gives {clip} from {chunk} at {fps} fps"))
    })
}

/// Rounds `fps` to the nearest integer, with ties to even. A result of 0 is an error.
pub(super) fn round_fps(fps: f64) -> Result<usize> {
    match fps.round_ties_even() as usize {
        0 => Err(Error::argument(format!("fps must round to at least 1, got {fps}"))),
        rate => Ok(rate),
    }
}

/// Rounds `fps` to the nearest integer of at least 1, with ties rounded up.
pub(super) fn round_fps_nonzero(fps: f64) -> usize {
    (fps.round() as usize).max(1)
}
