//! The options of a call or of one source, and the validator that all front ends share.

use serde::Deserialize;

use super::{Model, PixelRange, Sampling, VideoRules};
use crate::error::{Error, Result};
use crate::types::{MediaKind, OnDamage, Size, TimeRange};

/// The options of one call, or of [one source](crate::Source::with_options). An unset option
/// takes the value of the model.
///
/// ```
/// let options = framefeed::Options::default().fps(1.0).max_pixels(4_000_000);
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Options {
    /// Replaces the model's minimum number of pixels. See [`Self::max_pixels()`].
    pub min_pixels: Option<u64>,
    /// Replaces the model's maximum number of pixels. See [`Self::max_pixels()`].
    pub max_pixels: Option<u64>,
    /// Replaces the model's minimum number of pixels for video, overriding `min_pixels`.
    pub video_min_pixels: Option<u64>,
    /// Replaces the model's maximum number of pixels for video, overriding `max_pixels`.
    pub video_max_pixels: Option<u64>,
    /// Bounds on each frame of a video, under any rules.
    pub frame_pixels: FramePixels,
    /// The size to resize to, overriding all pixel bounds. It is rounded to a multiple of the token size.
    pub size: Option<Size>,
    /// Replaces the model's minimum frame count for sampling by rate.
    pub min_frames: Option<usize>,
    /// Replaces the model's maximum frame count for sampling by rate.
    pub max_frames: Option<usize>,
    /// If unset, a file is sampled at the model's rate, and all decoded frames are selected.
    pub sampling: Option<Sampling>,
    /// If `sampling` is unset, samples decoded frames at the model's rate too.
    pub force_sampling: bool,
    /// The time in seconds from which frames are selected.
    pub start: Option<f64>,
    /// The time in seconds up to which frames are selected.
    pub end: Option<f64>,
    /// The policy for a requested frame that is corrupt. It is read only from a call's options.
    pub on_damage: OnDamage,
    /// Whether the options come from a message part, which cannot raise the bounds of the call.
    pub(crate) is_from_message: bool,
}

/// Bounds on the frames of a video, as qwen-vl-utils has them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct FramePixels {
    /// The minimum number of pixels in each frame.
    pub min: Option<u64>,
    /// The maximum number of pixels in each frame.
    pub max: Option<u64>,
    /// The maximum number of pixels in all frames, where frames that share a patch count once.
    pub total: Option<u64>,
}

impl Options {
    /// Upscales media with fewer than `pixels`. It applies to the same media as [`Self::max_pixels()`].
    #[must_use]
    pub fn min_pixels(self, pixels: u64) -> Self {
        Self { min_pixels: Some(pixels), ..self }
    }

    /// Downscales media with more than `pixels`. For Qwen3 video this is the total of all frames,
    /// and applies only in a call that has neither images nor a prompt.
    #[must_use]
    pub fn max_pixels(self, pixels: u64) -> Self {
        Self { max_pixels: Some(pixels), ..self }
    }

    /// Upscales a video with fewer than `pixels`, which for Qwen3 is the total of all frames.
    #[must_use]
    pub fn video_min_pixels(self, pixels: u64) -> Self {
        Self { video_min_pixels: Some(pixels), ..self }
    }

    /// Downscales a video with more than `pixels`, which for Qwen3 is the total of all frames.
    #[must_use]
    pub fn video_max_pixels(self, pixels: u64) -> Self {
        Self { video_max_pixels: Some(pixels), ..self }
    }

    /// Resizes to about `size`, ignoring the aspect ratio.
    #[must_use]
    pub fn size(self, size: Size) -> Self {
        Self { size: Some(size), ..self }
    }

    /// Samples about `fps` frames per second of a video.
    #[must_use]
    pub fn fps(self, fps: f64) -> Self {
        Self { sampling: Some(Sampling::Fps(fps)), ..self }
    }

    /// Samples `count` evenly spaced frames of a video.
    #[must_use]
    pub fn num_frames(self, count: usize) -> Self {
        Self { sampling: Some(Sampling::NumFrames(count)), ..self }
    }

    /// Samples only the frames that appear at `seconds` or later. Indices and timestamps still
    /// refer to the whole video.
    #[must_use]
    pub fn start(self, seconds: f64) -> Self {
        Self { start: Some(seconds), ..self }
    }

    /// Samples only the frames that appear at `seconds` or earlier, which may be past the end.
    #[must_use]
    pub fn end(self, seconds: f64) -> Self {
        Self { end: Some(seconds), ..self }
    }

    /// Sets the policy for a requested frame that is corrupt.
    #[must_use]
    pub fn on_damage(self, on_damage: OnDamage) -> Self {
        Self { on_damage, ..self }
    }

    /// Returns the options for the videos of a call that also has images or a prompt.
    ///
    /// As in transformers, `min_pixels` and `max_pixels` then apply to video only if `model` bounds
    /// each frame like an image. As a budget for all frames they would make the frames tiny.
    #[must_use]
    pub fn for_videos_in_mixed_call(self, model: &Model) -> Self {
        match model.frames.rules {
            VideoRules::Qwen2 => self,
            VideoRules::Qwen3 => Self { min_pixels: None, max_pixels: None, ..self },
        }
    }

    /// Returns the options with the bounds for `kind` in `min_pixels` and `max_pixels`.
    pub(crate) fn resolve_for_kind(self, kind: MediaKind) -> Self {
        let select =
            |video: Option<u64>, shared| video.filter(|_| kind == MediaKind::Video).or(shared);
        Self {
            min_pixels: select(self.video_min_pixels, self.min_pixels),
            max_pixels: select(self.video_max_pixels, self.max_pixels),
            video_min_pixels: None,
            video_max_pixels: None,
            ..self
        }
    }

    /// Fills the unset options of a source from those of its `call`. Pixel bounds
    /// must have been resolved by [`Self::resolve_for_kind`].
    pub(crate) fn merge_with_call(self, call: &Self) -> Self {
        let (source, shared) = (self.frame_pixels, call.frame_pixels);
        Self {
            min_pixels: self.min_pixels.or(call.min_pixels),
            max_pixels: self.max_pixels.or(call.max_pixels),
            frame_pixels: FramePixels {
                min: source.min.or(shared.min),
                max: source.max.or(shared.max),
                total: source.total.or(shared.total),
            },
            size: self.size.or(call.size),
            min_frames: self.min_frames.or(call.min_frames),
            max_frames: self.max_frames.or(call.max_frames),
            // A source that asks for sampling overrides a call that takes every frame.
            sampling: self.sampling.or(call
                .sampling
                .filter(|sampling| !self.force_sampling || *sampling != Sampling::All)),
            force_sampling: self.force_sampling || call.force_sampling,
            start: self.start.or(call.start),
            end: self.end.or(call.end),
            on_damage: call.on_damage,
            ..self
        }
    }

    /// Validates these options of a source of `kind` together with those of its `call`.
    pub(crate) fn validate_with_call(&self, call: &Self, kind: MediaKind) -> Result<()> {
        // A part may lower the maximum below the minimum of the call.
        let inherited = if self.is_from_message { Self::default() } else { *call };
        self.validate()?;
        self.resolve_for_kind(kind).merge_with_call(&inherited.resolve_for_kind(kind)).validate()
    }

    pub(crate) fn validate(&self) -> Result<()> {
        if let Some(size) = self.size.filter(|size| size.width == 0 || size.height == 0) {
            return Err(Error::argument(format!("cannot resize to {size}")));
        }
        self.time_range().validate()?;
        self.sampling.map_or(Ok(()), Sampling::validate)?;
        let check_bounds = |prefix: &str, min, max| match (min, max) {
            (_, Some(0)) => Err(Error::argument(format!("{prefix}max_pixels must be above 0"))),
            (Some(min), Some(max)) if min > max => Err(Error::argument(format!(
                "{prefix}min_pixels {min} is above {prefix}max_pixels {max}"
            ))),
            _ => Ok(()),
        };
        check_bounds("", self.min_pixels, self.max_pixels)?;
        check_bounds("video_", self.video_min_pixels, self.video_max_pixels)
    }

    pub(crate) fn time_range(&self) -> TimeRange {
        TimeRange { start: self.start, end: self.end }
    }

    pub(crate) fn resolve_pixel_range(&self, model: PixelRange) -> PixelRange {
        PixelRange {
            min: self.min_pixels.unwrap_or(model.min),
            max: self.max_pixels.unwrap_or(model.max),
        }
    }
}

/// Unvalidated [`Options`] under the keys that Python keywords, message parts and flags use.
///
/// Fill it in, or deserialize it with `serde` or [`deserialize_scalars`](crate::deserialize_scalars).
///
/// ```
/// use framefeed::{OptionValues, Options, serde_json};
///
/// let values: OptionValues = serde_json::from_str(r#"{"fps": 1, "max_pixels": 4096}"#).unwrap();
/// assert_eq!(values.validate()?, Options::default().fps(1.0).max_pixels(4096));
/// # Ok::<(), framefeed::Error>(())
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
#[allow(missing_docs)]
pub struct OptionValues {
    pub min_pixels: Option<u64>,
    pub max_pixels: Option<u64>,
    pub resized_width: Option<usize>,
    pub resized_height: Option<usize>,
    pub video_min_pixels: Option<u64>,
    pub video_max_pixels: Option<u64>,
    /// `false` selects every frame. `true` also samples frames that are already decoded.
    pub do_sample_frames: Option<bool>,
    pub fps: Option<f64>,
    pub num_frames: Option<usize>,
    pub min_frames: Option<usize>,
    pub max_frames: Option<usize>,
    pub start: Option<f64>,
    pub end: Option<f64>,
}

impl OptionValues {
    /// Whether the field named `key` applies to media of `kind`.
    pub fn applies_to(key: &str, kind: MediaKind) -> bool {
        kind == MediaKind::Video
            || matches!(key, "min_pixels" | "max_pixels" | "resized_width" | "resized_height")
    }

    /// Converts the values to [`Options`]. Rejects those that are out of range or in conflict.
    pub fn validate(&self) -> Result<Options> {
        let size = match (self.resized_width, self.resized_height) {
            (None, None) => None,
            (Some(width), Some(height)) => Some(Size::new(width, height)),
            _ => return Err(Error::argument("resized_height and resized_width go together")),
        };
        let sampling = match (self.do_sample_frames, self.fps, self.num_frames) {
            (_, Some(fps), Some(count)) => {
                return Err(Error::argument(format!(
                    "set fps or num_frames, not both: got fps {fps} and num_frames {count}"
                )));
            }
            (Some(false), None, None) => Some(Sampling::All),
            (Some(false), ..) => {
                return Err(Error::argument("do_sample_frames=False excludes fps and num_frames"));
            }
            (_, fps, count) => fps.map(Sampling::Fps).or(count.map(Sampling::NumFrames)),
        };
        let options = Options {
            min_pixels: self.min_pixels,
            max_pixels: self.max_pixels,
            video_min_pixels: self.video_min_pixels,
            video_max_pixels: self.video_max_pixels,
            size,
            min_frames: self.min_frames,
            max_frames: self.max_frames,
            sampling,
            force_sampling: self.do_sample_frames == Some(true),
            start: self.start,
            end: self.end,
            ..Options::default()
        };
        options.validate().map(|()| options)
    }
}
