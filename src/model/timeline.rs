//! Which frames of a video are displayed at which time.

use std::ops::Range;

use super::sampling::{MAX_TIMESTAMP_DRIFT_SECONDS, Sampling, compute_uniform_index};
use crate::error::{Error, Result};
use crate::limits::Limits;
use crate::types::TimeRange;

/// Seconds within which two times are the same: above the rounding of `index / fps`, and below
/// the tick of any container that matters.
const TIME_EPSILON_SECONDS: f64 = 1e-6;

/// When each frame of a video appears.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Timeline<'a> {
    /// Ascending seconds, from zero. There is at least one.
    pub times: &'a [f64],
    /// The number of frames over the duration of the video.
    pub fps: f64,
}

impl Timeline<'_> {
    /// When `frame` appears or, for the index after the last, when the video ends.
    fn get_time(self, frame: usize) -> f64 {
        let end = || (self.times.len() as f64 / self.fps).max(self.times[self.times.len() - 1]);
        self.times.get(frame).copied().unwrap_or_else(end)
    }

    /// The frame that is displayed at `seconds`.
    pub fn find_index(self, seconds: f64) -> Result<usize> {
        let duration = self.get_time(self.times.len());
        if !(0.0..=duration + TIME_EPSILON_SECONDS).contains(&seconds) {
            return Err(Error::argument(format!(
                "there is no frame at {seconds} s in a video of {duration:.3} s"
            )));
        }
        Ok(self.times.partition_point(|&time| time <= seconds + TIME_EPSILON_SECONDS) - 1)
    }

    /// The frames that appear within `time_range` or, if none does, the one displayed throughout.
    pub fn find_frames(self, time_range: TimeRange) -> Result<Range<usize>> {
        time_range.validate()?;
        let (start, end) =
            (time_range.start.unwrap_or(0.0), time_range.end.unwrap_or(f64::INFINITY));
        let displayed = self.find_index(start)?;
        let first = self.times.partition_point(|&time| time < start - TIME_EPSILON_SECONDS);
        let end_index = self.times.partition_point(|&time| time <= end + TIME_EPSILON_SECONDS);
        Ok(if first < end_index { first..end_index } else { displayed..displayed + 1 })
    }

    /// The rate of `frames`: the video's, unless that misjudges their duration by half a second.
    pub fn compute_rate(self, frames: &Range<usize>) -> f64 {
        let (count, seconds) =
            (frames.len() as f64, self.get_time(frames.end) - self.get_time(frames.start));
        let has_drifted =
            seconds > 0.0 && (count / self.fps - seconds).abs() > MAX_TIMESTAMP_DRIFT_SECONDS;
        if has_drifted { count / seconds } else { self.fps }
    }

    /// Frames within `time_range` by no model's rule: all, a number spread from the first to the last, or
    /// those displayed at even steps of time from the first.
    pub fn sample_uniformly(
        self,
        sampling: Option<Sampling>,
        time_range: TimeRange,
        limits: &Limits,
    ) -> Result<Vec<usize>> {
        let frames = self.find_frames(time_range)?;
        let sampling = sampling.unwrap_or(Sampling::All);
        sampling.validate()?;
        let from = self.get_time(frames.start).max(time_range.start.unwrap_or(0.0));
        let count = match sampling {
            Sampling::All => return Ok(frames.collect()),
            Sampling::NumFrames(count) => count,
            Sampling::Fps(fps) => {
                let seconds = self.get_time(frames.end) - from - TIME_EPSILON_SECONDS;
                let steps =
                    (time_range.end.unwrap_or(f64::INFINITY) - from + TIME_EPSILON_SECONDS) * fps;
                ((seconds * fps).ceil().min(steps.floor() + 1.0) as usize).max(1)
            }
        };
        limits.check_frames(count)?;
        let index = |i: usize| match sampling {
            Sampling::Fps(fps) => self.find_index(from + i as f64 / fps),
            _ => Ok(frames.start + compute_uniform_index(i, count, frames.len())),
        };
        (0..count).map(index).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Five frames in ten seconds, with a long pause after the third.
    const VARIABLE_RATE: Timeline<'_> = Timeline { times: &[0.0, 0.5, 1.0, 8.0, 9.0], fps: 0.5 };

    fn create_range(start: f64, end: f64) -> TimeRange {
        TimeRange { start: Some(start), end: Some(end) }
    }

    fn sample(timeline: Timeline<'_>, sampling: Sampling, range: TimeRange) -> Result<Vec<usize>> {
        timeline.sample_uniformly(Some(sampling), range, &Limits::default())
    }

    #[test]
    fn frame_is_displayed_until_the_next_one() {
        let indices =
            [0.0, 0.49, 0.5, 7.9, 9.0, 10.0].map(|at| VARIABLE_RATE.find_index(at).unwrap());
        assert_eq!(indices, [0, 0, 1, 2, 4, 4]);
        for seconds in [-0.1, 10.1, f64::NAN, f64::INFINITY] {
            let message = VARIABLE_RATE.find_index(seconds).unwrap_err().to_string();
            assert_eq!(message, format!("there is no frame at {seconds} s in a video of 10.000 s"));
        }
    }

    #[test]
    fn rounding_never_selects_the_previous_frame() {
        let times: Vec<_> = (0..3000).map(|i| f64::from(i * 1001) / 30000.0).collect();
        let timeline = Timeline { times: &times, fps: 30000.0 / 1001.0 };
        let all = sample(timeline, Sampling::Fps(timeline.fps), TimeRange::default()).unwrap();
        assert!(all.into_iter().eq(0..3000));
    }

    #[test]
    fn time_range_selects_its_frames_or_the_displayed_one() {
        assert_eq!(VARIABLE_RATE.find_frames(TimeRange::default()).unwrap(), 0..5);
        assert_eq!(VARIABLE_RATE.find_frames(create_range(0.2, 8.0)).unwrap(), 1..4);
        assert_eq!(VARIABLE_RATE.find_frames(create_range(3.0, 4.0)).unwrap(), 2..3);
        assert_eq!(VARIABLE_RATE.find_frames(create_range(8.5, 99.0)).unwrap(), 4..5);
        for (start, end) in [(11.0, 12.0), (2.0, 1.0), (-1.0, 1.0), (0.0, f64::NAN)] {
            let invalid = create_range(start, end);
            assert!(VARIABLE_RATE.find_frames(invalid).is_err(), "{invalid:?}");
        }
        assert_eq!([0..5, 0..2].map(|frames| VARIABLE_RATE.compute_rate(&frames)), [0.5, 2.0]);
    }

    #[test]
    fn fps_samples_by_time_and_num_frames_by_index() {
        for (sampling, range, expected) in [
            (Sampling::Fps(0.5), TimeRange::default(), vec![0, 2, 2, 2, 3]),
            (Sampling::Fps(1.0), create_range(0.5, 2.5), vec![1, 2, 2]),
            (Sampling::Fps(1.0), create_range(3.0, 4.0), vec![2, 2]),
            (Sampling::NumFrames(3), TimeRange::default(), vec![0, 2, 4]),
            (Sampling::NumFrames(2), create_range(0.5, 8.5), vec![1, 3]),
        ] {
            assert_eq!(sample(VARIABLE_RATE, sampling, range).unwrap(), expected);
        }
        let all = VARIABLE_RATE.sample_uniformly(None, create_range(1.0, 9.0), &Limits::default());
        assert_eq!(all.unwrap(), [2, 3, 4]);
        for invalid in [Sampling::Fps(1e300), Sampling::Fps(0.0), Sampling::NumFrames(usize::MAX)] {
            assert!(sample(VARIABLE_RATE, invalid, TimeRange::default()).is_err(), "{invalid:?}");
        }
    }
}
