//! The choice of a source's frames, for every entry point.

use std::borrow::Cow;

use super::{Model, Options, Sampling, Timeline};
use crate::error::{Error, Result};
use crate::limits::Limits;
use crate::types::Size;

/// How a source holds its frames.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum SourceFormat {
    EncodedImage,
    EncodedVideo,
    DecodedFrames,
    ImageSequence,
}

/// What planning needs to know about a source.
#[derive(Clone, Copy)]
pub(crate) struct MediaInfo<'a> {
    pub format: SourceFormat,
    /// The upright size of the first frame, in stored pixels and in square pixels.
    pub size: Size,
    pub display_size: Size,
    pub frame_count: usize,
    pub fps: Option<f64>,
    /// The timestamp of each frame in seconds. Without it frames are evenly spaced.
    pub times: Option<&'a [f64]>,
    pub is_hdr: bool,
}

impl MediaInfo<'_> {
    /// Returns the sampling of `options`, or else the default of `model` for this source.
    pub fn resolve_sampling(&self, model: &Model, options: &Options) -> Sampling {
        let is_sampled = options.force_sampling || self.format == SourceFormat::EncodedVideo;
        options.sampling.unwrap_or(match model.frames.sampling {
            Sampling::All if options.force_sampling => Sampling::DEFAULT,
            sampling if is_sampled => sampling,
            _ => Sampling::All,
        })
    }
}

/// What the caller has decided about the frames of a video.
#[derive(Clone)]
pub(crate) enum FrameSelector {
    FromOptions,
    Indices(Vec<usize>),
    /// The source holds only these frames of a video that has `total_count`.
    Presampled {
        indices: Vec<usize>,
        total_count: usize,
    },
}

pub(crate) struct SelectedFrames {
    /// The indices among the frames that the source holds.
    pub frames: Vec<usize>,
    /// The number of selected frames for each second, if that is known.
    pub sampled_fps: Option<f64>,
}

/// A model's rule, which returns indices among a number of candidate frames at a frame rate.
type Sampler<'a> = &'a dyn Fn(usize, f64) -> Result<Vec<usize>>;

impl FrameSelector {
    /// Returns the one frame of `media` that is taken as an image.
    pub fn select_image(&self, media: &MediaInfo<'_>, limits: &Limits) -> Result<SelectedFrames> {
        let frames = match (media.format, self) {
            (SourceFormat::EncodedVideo, Self::Indices(indices)) if indices.len() == 1 => {
                validate_indices(indices, media.frame_count, limits).map(|()| indices.clone())?
            }
            (SourceFormat::EncodedVideo, _) => {
                return Err(Error::argument(
                    "expected an image, got a video: select exactly one of its frames",
                ));
            }
            _ => vec![0],
        };
        Ok(SelectedFrames { frames, sampled_fps: None })
    }

    /// Returns the frames of `media` that this selector names or, failing that, those that
    /// `options` sample: by the rule of `sampler`, or else uniformly. No sampling means all frames.
    pub fn select_frames(
        &self,
        media: &MediaInfo<'_>,
        options: &Options,
        sampler: Option<Sampler<'_>>,
        limits: &Limits,
    ) -> Result<SelectedFrames> {
        let MediaInfo { frame_count, fps, times, .. } = *media;
        let (sampling, time_range) =
            (options.sampling.unwrap_or(Sampling::All), options.time_range());
        let select = |frames: Vec<usize>, candidate_count: usize, fps: Option<f64>| {
            let sampled_fps = fps.map(|fps| frames.len() as f64 / candidate_count as f64 * fps);
            Ok(SelectedFrames { frames, sampled_fps })
        };
        match self {
            Self::FromOptions => {}
            Self::Indices(indices) => {
                validate_indices(indices, frame_count, limits)?;
                return select(indices.clone(), frame_count, fps);
            }
            Self::Presampled { indices, .. } if indices.len() != frame_count => {
                let index_count = indices.len();
                return Err(Error::argument(format!(
                    "{index_count} indices for {frame_count} frames"
                )));
            }
            Self::Presampled { indices, total_count } => {
                validate_indices(indices, *total_count, limits)?;
                if sampling == Sampling::All && time_range.is_unbounded() {
                    return select((0..frame_count).collect(), *total_count, fps);
                }
                if !indices.iter().copied().eq(0..*total_count) {
                    return Err(Error::argument(
                        "these frames were sampled before, so fps, num_frames, start and end cannot apply",
                    ));
                }
            }
        }
        let is_timed = !time_range.is_unbounded() || matches!(sampling, Sampling::Fps(_));
        let timeline_fps = fps.or((!is_timed).then_some(1.0)).ok_or_else(|| {
            let subject = if time_range.is_unbounded() {
                "sampling by fps needs"
            } else {
                "start and end need"
            };
            Error::argument(format!("{subject} the rate at which the frames are shown"))
        })?;
        if let Some(sample) = sampler.filter(|_| time_range.is_unbounded()) {
            return select(sample(frame_count, timeline_fps)?, frame_count, fps);
        }
        let compute_times = || (0..frame_count).map(|index| index as f64 / timeline_fps).collect();
        let times = times.map_or_else(compute_times, Cow::Borrowed);
        let timeline = Timeline { times: &times, fps: timeline_fps };
        let Some(sample) = sampler else {
            let frames = timeline.sample_uniformly(Some(sampling), time_range, limits)?;
            return select(frames, frame_count, fps);
        };
        let candidates = timeline.find_frames(time_range)?;
        let rate = timeline.compute_rate(&candidates);
        let mut frames = sample(candidates.len(), rate)?;
        frames.iter_mut().for_each(|index| *index += candidates.start);
        select(frames, candidates.len(), Some(rate))
    }

    /// Returns an error unless each of `indices` is below `frame_count`.
    pub fn check_bounds(indices: &[usize], frame_count: usize) -> Result<()> {
        match indices.iter().find(|&&index| index >= frame_count) {
            Some(index) => {
                Err(Error::argument(format!("there is no frame {index} among {frame_count}")))
            }
            None => Ok(()),
        }
    }
}

fn validate_indices(indices: &[usize], frame_count: usize, limits: &Limits) -> Result<()> {
    if indices.is_empty() {
        return Err(Error::argument("a video needs at least one frame"));
    }
    limits.check_frames(indices.len()).and(FrameSelector::check_bounds(indices, frame_count))
}
