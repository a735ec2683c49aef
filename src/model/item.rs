//! The plan of one image or video for a model: its frames, their times and its size.

use super::message_bounds::{bound_frames, compute_bounded_size};
use super::sampling::compute_timestamps;
use super::selection::SelectedFrames;
use super::sizing::SizeQuery;
use super::{FrameRule, FrameSelector, MediaInfo, Model, Options, Sampling};
use crate::error::Result;
use crate::limits::Limits;
use crate::plan::{Layout, Reference};
use crate::types::{DType, MediaKind, Size};

/// The frames, size and cost of one image or video.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct ItemPlan {
    /// Its path or name, or its index in the call.
    pub name: String,
    /// Its upright size.
    pub source_size: Size,
    /// The size that it is resized to.
    pub size: Size,
    /// The number of its patches along time, height and width.
    pub grid_thw: [usize; 3],
    /// The vision tokens that it costs.
    pub tokens: usize,
    /// The indices of the sampled frames; for an image, frame 0.
    pub frame_indices: Vec<usize>,
    /// The time of each of those frames in seconds; empty where there is no rate.
    pub timestamps: Vec<f64>,
    /// Its number of frames; for frames that were sampled before, that of their video.
    pub total_frames: usize,
    /// The average rate of those frames, if it is known.
    pub fps: Option<f64>,
    /// The number of sampled frames for each second, if that is known.
    pub sampled_fps: Option<f64>,
    /// Where the result will differ from the reference's on purpose.
    pub corrections: Corrections,
}

/// The deliberate differences from the references, where those misread an ordinary file.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Corrections {
    /// HDR is tone-mapped to SDR.
    pub tone_mapped: bool,
    /// Non-square pixels are resampled to square ones.
    pub squared_pixels: bool,
    /// The frames' own times replace index ÷ average rate, which is over half a second off.
    pub true_times: bool,
}

impl Corrections {
    /// The names of the fields that are set.
    pub fn names(self) -> Vec<&'static str> {
        let fields = [
            (self.tone_mapped, "tone_mapped"),
            (self.squared_pixels, "squared_pixels"),
            (self.true_times, "true_times"),
        ];
        fields.into_iter().filter_map(|(is_set, name)| is_set.then_some(name)).collect()
    }
}

#[cfg(feature = "text")]
impl ItemPlan {
    /// [`Self::sampled_fps`], for a prompt that requires it.
    pub(crate) fn get_sampled_fps(&self) -> Result<f64> {
        let reason = "the model takes the time of each frame, so these frames need their fps";
        self.sampled_fps.ok_or_else(|| crate::error::Error::argument(reason).about(&self.name))
    }
}

/// The settings with which the sources of one call are planned.
#[derive(Clone, Copy)]
pub(crate) struct ItemPlanner<'a> {
    pub model: &'a Model,
    pub reference: Reference,
    pub dtype: DType,
    pub corrections: bool,
    pub limits: &'a Limits,
    pub kind: MediaKind,
    pub call_options: &'a Options,
}

impl ItemPlanner<'_> {
    /// Returns the plan of a source, and the indices of its frames among those that it holds.
    pub fn plan_item(
        self,
        name: &str,
        mut media: MediaInfo<'_>,
        selector: &FrameSelector,
        source_options: &Options,
    ) -> Result<(ItemPlan, Vec<usize>)> {
        let Self { model, reference, corrections, kind, .. } = self;
        media.times = media.times.filter(|_| corrections);
        let source_size = if corrections { media.display_size } else { media.size };
        let [source_options, call_options] =
            &[source_options, self.call_options].map(|options| options.resolve_for_kind(kind));
        let options = &match source_options.is_from_message && kind == MediaKind::Video {
            true => bound_frames(model, &media, source_options, call_options)?,
            false => source_options.merge_with_call(call_options),
        };
        options.time_range().validate()?;
        let SelectedFrames { frames, sampled_fps } = match kind {
            MediaKind::Image => selector.select_image(&media, self.limits)?,
            MediaKind::Video => self.select_frames(&media, selector, options)?,
        };
        let (frame_count, patching) = (frames.len(), model.patching);
        let query = SizeQuery { model, reference, kind, source_size, frame_count };
        let size = match source_options.is_from_message {
            true => compute_bounded_size(query, source_options, call_options)?,
            false => query.compute_size(options)?,
        };
        self.check_limits(size, frame_count)?;

        let (frame_indices, total_frames) = match selector {
            FrameSelector::Presampled { indices, total_count } => {
                (frames.iter().map(|&frame| indices[frame]).collect(), *total_count)
            }
            _ => (frames.clone(), media.frame_count),
        };
        // Presampled indices may refer to another video than the one that has these timestamps.
        let times = media.times.filter(|times| times.len() == total_frames);
        let (timestamps, true_times) =
            media.fps.map(|fps| compute_timestamps(&frame_indices, fps, times)).unwrap_or_default();
        let [row_count, column_count] = [size.height, size.width].map(|side| side / patching.patch);
        let grid_thw = [frame_count.div_ceil(patching.temporal), row_count, column_count];
        let item = ItemPlan {
            name: name.to_owned(),
            source_size,
            size,
            grid_thw,
            tokens: grid_thw.iter().product::<usize>() / (patching.merge * patching.merge),
            frame_indices,
            timestamps,
            total_frames,
            fps: media.fps,
            sampled_fps,
            corrections: Corrections {
                tone_mapped: corrections && media.is_hdr,
                squared_pixels: source_size != media.size,
                true_times,
            },
        };
        Ok((item, frames))
    }

    fn select_frames(
        self,
        media: &MediaInfo<'_>,
        selector: &FrameSelector,
        options: &Options,
    ) -> Result<SelectedFrames> {
        let Model { frames: rule, patching, .. } = *self.model;
        let rule = FrameRule {
            min_frames: options.min_frames.unwrap_or(rule.min_frames),
            max_frames: options.max_frames.unwrap_or(rule.max_frames),
            ..rule
        };
        let sampling = media.resolve_sampling(self.model, options);
        let sample = |frame_count: usize, rate: f64| -> Result<Vec<usize>> {
            let count = rule.compute_frame_count(sampling, frame_count, rate, patching.temporal)?;
            // The count is checked before the indices are allocated.
            self.check_limits(Size::new(patching.cell(), patching.cell()), count)?;
            Ok(match sampling {
                Sampling::All => (0..count).collect(),
                _ => rule.compute_indices(frame_count, count),
            })
        };
        let options = Options { sampling: Some(sampling), ..*options };
        selector.select_frames(media, &options, Some(&sample), self.limits)
    }

    fn check_limits(self, size: Size, frame_count: usize) -> Result<()> {
        self.limits.check_frames(frame_count)?;
        self.limits.check_pixels(size.width, size.height)?;
        let element_count = Layout::Patches(self.model.patching).count_elements(size, frame_count);
        self.limits.check_output_bytes(element_count.saturating_mul(self.dtype.size()))
    }
}
