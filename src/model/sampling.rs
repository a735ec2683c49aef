//! Qwen's frame sampling, as a pure function of a video's frame count and rate.

use crate::error::{Error, Result};

/// The largest error of `index / fps` at which it is still used instead of a frame's timestamp.
pub(super) const MAX_TIMESTAMP_DRIFT_SECONDS: f64 = 0.5;

/// How many frames to take from a video.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum Sampling {
    /// About this many for each second, between the model's `min_frames` and `max_frames`.
    Fps(f64),
    /// This many, spaced evenly.
    NumFrames(usize),
    /// Every frame.
    All,
}

impl Sampling {
    /// What transformers uses if a config names no rate.
    pub(crate) const DEFAULT: Self = Self::Fps(2.0);

    pub(crate) fn validate(self) -> Result<()> {
        match self {
            Self::NumFrames(0) => Err(Error::argument("num_frames must be above 0")),
            Self::Fps(fps) if !(fps.is_finite() && fps > 0.0) => {
                Err(Error::argument(format!("fps must be a number above 0, not {fps}")))
            }
            _ => Ok(()),
        }
    }
}

/// The two generations of rules for video.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum VideoRules {
    /// Qwen2-VL and Qwen2.5-VL: an even number of frames from the start, each sized as an image.
    Qwen2,
    /// Qwen3-VL: frames from the first to the last, which share one budget of pixels.
    Qwen3,
}

/// A model's rule for sampling frames.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct FrameRule {
    /// The generation of rules.
    pub rules: VideoRules,
    /// How a file is sampled when the call does not say.
    pub sampling: Sampling,
    /// The minimum number of frames that sampling by rate takes, if the video has them.
    pub min_frames: usize,
    /// The maximum number of frames that sampling by rate takes.
    pub max_frames: usize,
    /// transformers' `max_video_tokens`, if its `cap_pixels_per_frame` is on. It caps each frame
    /// under Qwen3's rules, and the whole video under Qwen2's.
    pub token_cap: Option<u64>,
}

impl FrameRule {
    /// Returns how many of `frame_count` frames at `rate` fps are sampled, in temporal patches of
    /// `group` frames.
    pub(crate) fn compute_frame_count(
        &self,
        sampling: Sampling,
        frame_count: usize,
        rate: f64,
        group: usize,
    ) -> Result<usize> {
        let count = match (sampling, self.rules) {
            (Sampling::Fps(fps), rules) => {
                let requested = (frame_count as f64 / rate * fps) as usize;
                let count = requested.max(self.min_frames).min(self.max_frames).min(frame_count);
                if rules == VideoRules::Qwen2 { count / group * group } else { count }
            }
            (Sampling::All, _) => frame_count,
            (Sampling::NumFrames(count), VideoRules::Qwen3) => count,
            (Sampling::NumFrames(requested), VideoRules::Qwen2) => {
                let count = (requested as f64 / group as f64).round_ties_even() * group as f64;
                if count > frame_count as f64 {
                    return Err(Error::argument(format!(
                        "cannot take {count} frames (a multiple of {group}) from a video of {frame_count}"
                    )));
                }
                count as usize
            }
        };
        // Rounding to whole groups can leave nothing, on which the reference fails.
        Ok(if count == 0 { group.min(frame_count) } else { count })
    }

    /// The indices of `count` of `frame_count` frames, in order.
    pub(crate) fn compute_indices(&self, frame_count: usize, count: usize) -> Vec<usize> {
        let index = |i: usize| match self.rules {
            VideoRules::Qwen3 => compute_uniform_index(i, count, frame_count),
            // `torch.arange` in f32, which rounds the first of each eight values before stepping.
            VideoRules::Qwen2 => {
                let step = frame_count as f64 / count as f64;
                let first = ((i - i % 8) as f64 * step) as f32;
                (f64::from(first) + (i % 8) as f64 * step) as f32 as usize
            }
        };
        (0..count).map(|i| index(i).min(frame_count - 1)).collect()
    }
}

/// The `i`th of `count` indices that run evenly from the first of `frame_count` frames to the last.
pub(super) fn compute_uniform_index(i: usize, count: usize, frame_count: usize) -> usize {
    compute_linspace_value(i, count, frame_count).round_ties_even() as usize
}

/// Value `i` of NumPy's `linspace(0, frame_count - 1, count)`.
pub(crate) fn compute_linspace_value(i: usize, count: usize, frame_count: usize) -> f64 {
    let last = (frame_count - 1) as f64;
    match i {
        0 => 0.0,
        _ if i + 1 == count => last,
        _ => i as f64 * (last / (count - 1) as f64),
    }
}

/// The seconds of the sampled frames, and whether they differ from the reference's.
///
/// The reference divides each index by the average rate. The frames' own times replace that when
/// any of them is more than half a second off.
pub(crate) fn compute_timestamps(
    indices: &[usize],
    rate: f64,
    times: Option<&[f64]>,
) -> (Vec<f64>, bool) {
    let assumed = |&index: &usize| index as f64 / rate;
    let has_drifted =
        |times: &[f64], i: &usize| (times[*i] - assumed(i)).abs() > MAX_TIMESTAMP_DRIFT_SECONDS;
    match times.filter(|times| indices.iter().any(|i| has_drifted(times, i))) {
        Some(times) => (indices.iter().map(|&index| times[index]).collect(), true),
        None => (indices.iter().map(assumed).collect(), false),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn timestamps_replace_average_rate_only_beyond_max_drift() {
        let times = [0.0, 1.4, 2.0, 9.0];
        assert_eq!(compute_timestamps(&[0, 1], 1.0, Some(&times)), (vec![0.0, 1.0], false));
        assert_eq!(compute_timestamps(&[1, 3], 1.0, Some(&times)), (vec![1.4, 9.0], true));
        assert_eq!(compute_timestamps(&[1, 3], 1.0, None), (vec![1.0, 3.0], false));
    }

    #[test]
    fn single_frame_video_samples_that_frame() {
        for rules in [VideoRules::Qwen2, VideoRules::Qwen3] {
            let rule = FrameRule {
                rules,
                sampling: Sampling::All,
                min_frames: 4,
                max_frames: 768,
                token_cap: None,
            };
            for sampling in [Sampling::Fps(2.0), Sampling::NumFrames(1)] {
                let count = rule.compute_frame_count(sampling, 1, 30.0, 2).unwrap();
                assert_eq!(rule.compute_indices(1, count), [0]);
            }
        }
    }
}
