//! Windows of frames for training video models, as pure functions of a length, a rate and a seed.

mod chunk;
mod rate;
mod rng;
mod validate;
mod window;

use std::ops::RangeInclusive;

use chunk::Chunk;
pub use rate::RateControl;
use rng::SplitMix64;
use validate::{validate_fps, validate_fps_range, validate_length};
pub use window::Window;

use crate::error::{Error, Result};

/// A strategy for drawing a [`Window`] from a video.
///
/// Each variant has the distribution of one video decoder of Cosmos Predict 2, and likewise rounds
/// the video's frame rate to an integer. A `length` of `None` is the video's frame count.
///
/// ```
/// use framefeed::{RateControl, Sampler};
///
/// let rate = RateControl { draw_fps: Some(4..=24), ..RateControl::default() };
/// let sampler = Sampler::ControlledRate { length: Some(34), chunk_size: Some(256), rate };
/// let window = sampler.window(900, 29.97, 7)?;
/// assert_eq!(window.indices().len(), 34);
/// assert_eq!(window, sampler.window(900, 29.97, 7)?);
/// # Ok::<(), framefeed::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Sampler {
    /// Draws a chunk, a rate and a start. Rejects a video that is too short.
    ControlledRate {
        /// The number of frames in a clip.
        length: Option<usize>,
        /// The number of frames per chunk, such as a captioned segment. A window lies within one.
        chunk_size: Option<usize>,
        /// Which videos are accepted, and how the stride is drawn.
        rate: RateControl,
    },
    /// Draws a chunk and a start. Uses the lowest rate that fits, or with probability 0.01 the
    /// next.
    LowerRate {
        /// The number of frames in a clip, at least 2.
        length: Option<usize>,
        /// As in [`Self::ControlledRate`].
        chunk_size: Option<usize>,
        /// The allowed frame rates of a clip.
        fps: RangeInclusive<f64>,
    },
    /// Draws a rate and a start, and pads with the last selected frame if the video is too short.
    Basic {
        /// The number of frames in a clip.
        length: Option<usize>,
        /// Which videos are accepted, and how the stride is drawn.
        rate: RateControl,
    },
    /// Like [`Self::Basic`], but selects every frame of a video with fewer than `length` frames,
    /// regardless of its rate, and pads with the last one.
    StillPadding {
        /// The number of frames in a clip.
        length: Option<usize>,
        /// Which videos of at least `length` frames are accepted, and how the stride is drawn.
        rate: RateControl,
    },
    /// Selects every frame of a video with a known length and rate, such as a teacher model's
    /// output.
    WholeClip {
        /// The required frame count.
        length: Option<usize>,
        /// The required frame rate.
        fps: Option<usize>,
    },
    /// Selects only the first frame.
    FirstFrame,
}

impl Sampler {
    /// Rejects options with which no video could be sampled. [`Self::window`] calls it too.
    pub fn check(&self) -> Result<()> {
        match self {
            Self::ControlledRate { length, chunk_size, rate } => {
                validate_length(*length, 1, *chunk_size).and_then(|()| rate.validate_ranges())
            }
            Self::LowerRate { length, chunk_size, fps } => {
                validate_length(*length, 2, *chunk_size)?;
                validate_fps(*fps.start())?;
                validate_fps_range("fps", fps)
            }
            Self::Basic { length, rate } | Self::StillPadding { length, rate } => {
                validate_length(*length, 1, None).and_then(|()| rate.validate_ranges())
            }
            Self::WholeClip { length, fps } => {
                validate_length(*length, 1, None)?;
                fps.map_or(Ok(()), |fps| validate_fps(fps as f64))
            }
            Self::FirstFrame => Ok(()),
        }
    }

    /// Draws the window for a video with `frames` frames at `fps` frames per second.
    ///
    /// The result is the same on every machine. Returns [`Error::Argument`] if the sampler rejects
    /// the video.
    pub fn window(&self, frames: usize, fps: f64, seed: u64) -> Result<Window> {
        self.check()?;
        validate_fps(fps)?;
        if frames == 0 {
            return Err(Error::argument("frames must be at least 1, got 0"));
        }
        let rng = &mut SplitMix64::new(seed);
        match self {
            Self::ControlledRate { length, chunk_size, rate } => {
                let (length, fps) = (length.unwrap_or(frames), rate::round_fps(fps)?);
                let chunk = Chunk::draw_from_video(frames, *chunk_size, length, rng)?;
                let stride = rate.draw_stride(fps, length, chunk.frame_count, rng)?;
                if length.saturating_mul(stride) > chunk.frame_count {
                    let clip = format!("{length} frames at a stride of {stride}");
                    return Err(Error::argument(format!("{chunk} is too short for {clip}")));
                }
                chunk.draw_window(length, stride, fps, rng)
            }
            Self::LowerRate { length, chunk_size, fps: fps_range } => {
                let (length, fps) = (length.unwrap_or(frames), rate::round_fps(fps)?);
                validate_length(Some(length), 2, None)?;
                let chunk = Chunk::draw_from_video(frames, *chunk_size, length, rng)?;
                let stride = rate::draw_large_stride(fps, fps_range, length, chunk, rng)?;
                let offset = rng.next_index(chunk.frame_count - (length - 1) * stride);
                chunk.create_window(offset, length, stride, fps)
            }
            Self::StillPadding { length: Some(length), .. } if *length > frames => {
                Chunk::from_video(frames).create_window(0, *length, 1, rate::round_fps_nonzero(fps))
            }
            Self::Basic { length, rate } | Self::StillPadding { length, rate } => {
                let (length, fps) = (length.unwrap_or(frames), rate::round_fps_nonzero(fps));
                let stride = rate.draw_stride(fps, length, frames, rng)?;
                Chunk::from_video(frames).draw_window(length, stride, fps, rng)
            }
            Self::WholeClip { length, fps: expected } => {
                let fps = rate::round_fps(fps)?;
                check_equal(frames, *length, "frames")?;
                check_equal(fps, *expected, "fps")?;
                Chunk::from_video(frames).create_window(0, frames, 1, fps)
            }
            Self::FirstFrame => {
                Chunk::from_video(frames).create_window(0, 1, 1, rate::round_fps(fps)?)
            }
        }
    }
}

fn check_equal(actual: usize, expected: Option<usize>, unit: &str) -> Result<()> {
    expected.filter(|&expected| expected != actual).map_or(Ok(()), |expected| {
        Err(Error::argument(format!("the video must have {expected} {unit}, got {actual}")))
    })
}
