//! The settings of a model, and the presets.

use super::{FrameRule, Sampling, VideoRules};
use crate::error::{Error, Result};
use crate::plan::{Normalization, Patching};
use crate::types::MediaKind;

/// The preprocessing that a model expects. Start from a [preset](Self::preset) or a
/// [`Checkpoint`](crate::Checkpoint), and change the fields that differ.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Model {
    /// The name of the preset, or the checkpoint's `model_type`.
    pub name: String,
    /// How frames are cut into patches.
    pub patching: Patching,
    /// The resize and normalisation of images.
    pub image: Treatment,
    /// The resize and normalisation of video frames.
    pub video: Treatment,
    /// How frames are sampled.
    pub frames: FrameRule,
    /// How media is represented in a prompt. `None` for a model that shares only Qwen's pixel inputs.
    pub prompt: Option<PromptRules>,
}

/// The resize and normalisation of one kind of media.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Treatment {
    /// Whether frames are resized. If not, their sides must be multiples of [`Patching::cell`].
    pub resize: bool,
    /// The pixels of an image or a frame; under Qwen3's rules for video, of all frames together.
    pub pixels: PixelRange,
    /// How bytes become values.
    pub normalization: Normalization,
}

/// The range of pixel counts that a resized image should have.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct PixelRange {
    /// A smaller image is enlarged.
    pub min: u64,
    /// A larger image is reduced. This takes precedence over `min`.
    pub max: u64,
}

/// How a model receives the times of video frames.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum PromptRules {
    /// Qwen2-VL receives none.
    Untimed,
    /// Qwen2.5-VL gets `second_per_grid_ts`.
    SecondsPerGrid,
    /// Qwen3-VL reads a timestamp before each group of frames.
    Timestamps,
}

impl Model {
    /// The names of the presets.
    pub const PRESETS: [&str; 3] = ["qwen2-vl", "qwen2.5-vl", "qwen3-vl"];

    /// The settings that a family's checkpoints ship with.
    pub fn preset(name: &str) -> Result<Self> {
        let treatment = |min, max, normalization| Treatment {
            resize: true,
            pixels: PixelRange { min, max },
            normalization,
        };
        let qwen2 = Self {
            name: name.to_owned(),
            patching: Patching { patch: 14, merge: 2, temporal: 2 },
            image: treatment(3136, 12_845_056, Normalization::CLIP),
            video: treatment(3136, 12_845_056, Normalization::CLIP),
            frames: FrameRule {
                rules: VideoRules::Qwen2,
                sampling: Sampling::Fps(2.0),
                min_frames: 4,
                max_frames: 768,
                token_cap: None,
            },
            prompt: Some(PromptRules::Untimed),
        };
        match name {
            "qwen2-vl" => Ok(qwen2),
            "qwen2.5-vl" => Ok(Self { prompt: Some(PromptRules::SecondsPerGrid), ..qwen2 }),
            "qwen3-vl" => Ok(Self {
                patching: Patching { patch: 16, ..qwen2.patching },
                image: treatment(65_536, 16_777_216, Normalization::HALF),
                video: treatment(4096, 25_165_824, Normalization::HALF),
                frames: FrameRule { rules: VideoRules::Qwen3, ..qwen2.frames },
                prompt: Some(PromptRules::Timestamps),
                ..qwen2
            }),
            _ => Err(Error::unknown_name("model", name, &Self::PRESETS)),
        }
    }

    pub(crate) fn treatment(&self, kind: MediaKind) -> &Treatment {
        if kind == MediaKind::Image { &self.image } else { &self.video }
    }

    pub(crate) fn validate(&self) -> Result<()> {
        let Patching { patch, merge, temporal } = self.patching;
        for (name, value, max) in [
            ("patch_size", patch, 64),
            ("merge_size", merge, 8),
            ("temporal_patch_size", temporal, 16),
        ] {
            if !(1..=max).contains(&value) {
                return Err(Error::argument(format!(
                    "{name} must be between 1 and {max}, got {value}"
                )));
            }
        }
        self.frames.sampling.validate()?;
        self.image.normalization.validate().and(self.video.normalization.validate())
    }
}
