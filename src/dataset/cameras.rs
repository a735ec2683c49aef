//! Aligns the frames of several cameras in time, for one batch of clips.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use crate::error::{Error, Result};
use crate::limits::Limits;

/// The times `start`, `start + stride` and so on, before `end`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub struct TimeWindow {
    pub start: i64,
    pub end: i64,
    pub stride: u64,
    /// The minimum number of frames in a clip.
    pub length: usize,
}

/// The frames of each camera in a [`TimeWindow`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Takes<C, F> {
    /// The cameras that have frames, in the requested order.
    pub cameras: Vec<C>,
    /// The cameras that have no frames.
    pub missing: Vec<C>,
    /// Each camera's frames by time. Frames with the same index belong to the same time step, and
    /// the last is repeated up to the window's `length`.
    pub frames: Vec<Vec<F>>,
    /// The time of each entry of `frames`.
    pub times: Vec<Vec<i64>>,
    /// For each camera, the time steps at which it has no frame, each with the time of the frame
    /// that fills the gap: its previous one, or else its first.
    pub stand_ins: Vec<Vec<(i64, i64)>>,
}

impl TimeWindow {
    /// Selects the frames of `cameras` from `frames`, which are keyed by time and camera and may come
    /// in any order.
    pub fn gather<C: Clone + PartialEq, F: Clone>(
        &self,
        frames: impl IntoIterator<Item = ((i64, C), F)>,
        cameras: &[C],
        limits: &Limits,
    ) -> Result<Takes<C, F>> {
        if self.stride == 0 {
            return Err(Error::argument("stride must be at least 1, got 0"));
        }
        limits.check_frames(self.length)?;
        let mut frames_by_camera = vec![BTreeMap::new(); cameras.len()];
        let mut outside = FramesOutsideWindow::default();
        for ((time, camera), frame) in frames {
            let requested = cameras.iter().zip(&mut frames_by_camera);
            for (_, camera_frames) in requested.filter(|(other, _)| **other == camera) {
                outside.before_start |= time < self.start;
                outside.after_end |= time >= self.end;
                if self.contains(time) && camera_frames.insert(time, frame.clone()).is_some() {
                    return Err(Error::argument(format!("a camera has two frames at time {time}")));
                }
            }
        }
        let times_by_camera: Vec<Vec<i64>> =
            frames_by_camera.iter().map(|frames| frames.keys().copied().collect()).collect();
        let steps = self.list_time_steps(&times_by_camera, outside, limits)?;

        let (frames, times, stand_ins) = Default::default();
        let mut takes = Takes { cameras: vec![], missing: vec![], frames, times, stand_ins };
        for (camera, frames) in cameras.iter().cloned().zip(frames_by_camera) {
            let Some(&(mut current_time)) = frames.keys().next() else {
                takes.missing.push(camera);
                continue;
            };
            let (mut times, mut stand_ins) = (Vec::new(), Vec::new());
            for (index, &step) in steps.iter().enumerate() {
                let next_step = steps.get(index + 1).copied().unwrap_or(i64::MAX);
                match frames.range(step..next_step).next() {
                    Some((&time, _)) => current_time = time,
                    None => stand_ins.push((step, current_time)),
                }
                times.push(current_time);
            }
            times.resize(steps.len().max(self.length), current_time);
            takes.cameras.push(camera);
            takes.frames.push(times.iter().map(|time| frames[time].clone()).collect());
            takes.times.push(times);
            takes.stand_ins.push(stand_ins);
        }
        Ok(takes)
    }

    fn contains(&self, time: i64) -> bool {
        (self.start..self.end).contains(&time)
            && time.abs_diff(self.start).is_multiple_of(self.stride)
    }

    /// Returns the time at which each step of the clips begins, in ascending order. No camera has
    /// two frames in one step, and a step that all cameras dropped is included.
    fn list_time_steps(
        &self,
        times_by_camera: &[Vec<i64>],
        outside: FramesOutsideWindow,
        limits: &Limits,
    ) -> Result<Vec<i64>> {
        let interval = self.estimate_frame_interval(times_by_camera);
        let count_intervals = |from: i64, to: i64| {
            let distance = to.abs_diff(from);
            // Unsynchronized cameras can be over half an interval apart, so round up only from 3/4.
            distance / interval + u64::from(distance % interval >= interval - interval / 4)
        };
        let mut steps = Vec::new();
        let push_steps = |steps: &mut Vec<i64>, first: i64, count: u64| {
            limits.check_frames(count.saturating_add(steps.len() as u64))?;
            steps.extend((0..count).map(|index| first.saturating_add_unsigned(index * interval)));
            Ok::<_, Error>(())
        };
        // Each time, with the previous time of the same camera.
        let mut frame_times: Vec<(i64, Option<i64>)> = Vec::new();
        for times in times_by_camera {
            let previous_times = std::iter::once(None).chain(times.iter().copied().map(Some));
            frame_times.extend(times.iter().copied().zip(previous_times));
        }
        frame_times.sort_unstable_by_key(|&(time, previous_time)| (time, Reverse(previous_time)));
        let Some(&(mut step, _)) = frame_times.first() else { return Ok(steps) };

        // With timestamps for times, it is not known where steps lie beyond the frames.
        let is_on_grid = interval == self.stride;
        if is_on_grid && outside.before_start {
            step = self.start;
        }
        for (time, previous_time) in frame_times {
            let is_repeated = previous_time.is_some_and(|previous_time| previous_time >= step);
            let step_count = count_intervals(step, time).max(is_repeated.into());
            if step_count > 0 {
                push_steps(&mut steps, step, step_count)?;
                step = time;
            }
        }
        let last_count = match is_on_grid && outside.after_end {
            true => self.end.abs_diff(step).div_ceil(interval),
            false => 1,
        };
        push_steps(&mut steps, step, last_count).map(|()| steps)
    }

    /// Returns the time from one frame of a camera to the next. It is the stride, unless that is 1:
    /// the times may then be timestamps, and it is the lower quartile of their intervals, which
    /// dropped frames only lengthen.
    fn estimate_frame_interval(&self, times_by_camera: &[Vec<i64>]) -> u64 {
        let pairs = times_by_camera.iter().flat_map(|times| times.array_windows());
        let mut intervals: Vec<u64> = pairs.map(|&[time, next]| next.abs_diff(time)).collect();
        intervals.sort_unstable();
        match intervals.len().checked_sub(1) {
            Some(last_index) if self.stride == 1 => intervals[last_index / 4],
            _ => self.stride,
        }
    }
}

/// Whether the cameras have frames outside a window, which shows that they recorded at its edges.
#[derive(Clone, Copy, Default)]
struct FramesOutsideWindow {
    before_start: bool,
    after_end: bool,
}

/// The key of each of the `rows` of latents that a VAE computed from the clips of `cameras`. Each
/// camera has the same number of rows, whose times count up from `start`.
pub fn latent_keys<C: Clone>(start: i64, cameras: &[C], rows: usize) -> Result<Vec<(i64, C)>> {
    let count = cameras.len();
    if !rows.is_multiple_of(count) || rows < count {
        return Err(Error::argument(format!("cannot divide {rows} latents among {count} cameras")));
    }
    let keys = cameras.iter().flat_map(|camera| {
        (start..=i64::MAX).take(rows / count).map(move |time| (time, camera.clone()))
    });
    Ok(keys.collect())
}

/// Whether a camera's matrix contains a NaN or an infinity, or only zeros.
pub fn is_invalid_matrix(values: &[f64]) -> bool {
    values.iter().any(|value| !value.is_finite()) || values.iter().all(|&value| value == 0.0)
}
