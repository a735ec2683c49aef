//! Computes the presentation time of each frame.

use super::index::Index;
use super::order::sort_samples_by;
use super::sample::Sample;
use crate::decode::ffmpeg::TimeBase;

/// The frame rate of a stream without timing information, as in FFmpeg.
const DEFAULT_FPS: f64 = 25.0;

/// In a broadcast, an interval of more than this many seconds, and more than this many median
/// intervals, is a timestamp discontinuity.
const MAX_BROADCAST_GAP: i64 = 10;

/// Returns the time of each frame in seconds from the first, and the average frame rate.
///
/// At a missing timestamp or a discontinuity, time advances by the previous frame's duration.
pub(super) fn compute_frame_times(
    index: &Index,
    base: TimeBase,
    is_broadcast: bool,
) -> (Vec<f64>, f64) {
    let timestamps = collect_timestamps(index);
    let median = median_frame_interval(&timestamps);
    let default_ticks =
        ((f64::from(base.den) / f64::from(base.num) / DEFAULT_FPS).round() as i64).max(1);
    let is_reordered = index.reorder_depth() > 0;
    let get_duration = |frame| {
        let sample = index.get_frame_sample(frame);
        let Sample { duration, pts, dts, .. } = index.samples[sample];
        let next_dts = index.samples.get(sample + 1).and_then(|next| next.dts);
        // MP4 stores the intervals between decode times, so a pause may be another frame's.
        let is_decode_interval =
            || next_dts?.checked_sub(dts?).map(|ticks| ticks == i64::from(duration));
        match (i64::from(duration), median) {
            (0, _) => median.unwrap_or(default_ticks),
            // FFmpeg reports one tick for a frame of unknown duration.
            (1, Some(median)) => median,
            (ticks, Some(median))
                if (is_reordered || pts != dts)
                    && ticks - median > median / 2
                    && is_decode_interval() == Some(true) =>
            {
                median
            }
            (ticks, _) => ticks,
        }
    };
    let is_continuous = |interval: i64| {
        !is_broadcast
            || base.to_seconds(interval) <= MAX_BROADCAST_GAP as f64
            || median.is_none_or(|median| interval / MAX_BROADCAST_GAP <= median)
    };
    let start = timestamps[0].unwrap_or(0);
    let (mut ticks, mut offset) = (start, timestamps[0].map(|_| 0_i64));
    let mut end = ticks.saturating_add(get_duration(0));
    let mut times = vec![0.0];
    for (frame, timestamp) in timestamps.iter().enumerate().skip(1) {
        let declared = timestamp.zip(offset).map(|(pts, offset)| pts.saturating_add(offset));
        // FFmpeg's timestamps can be off by several frames after an edit.
        ticks = declared
            .filter(|_| !index.follows_edit(frame))
            .filter(|&declared| declared >= ticks && is_continuous(declared.saturating_sub(ticks)))
            .unwrap_or(ticks.saturating_add(get_duration(frame - 1)));
        offset = timestamp.map(|timestamp| ticks.saturating_sub(timestamp)).or(offset);
        end = end.max(ticks.saturating_add(get_duration(frame)));
        times.push(base.to_seconds(ticks.saturating_sub(start)));
    }
    let fps = times.len() as f64 / (base.to_seconds(end) - base.to_seconds(start));
    (times, if fps.is_finite() { fps } else { DEFAULT_FPS })
}

/// Returns a timestamp for each frame. If all samples have one, they are assigned in sorted order.
fn collect_timestamps(index: &Index) -> Vec<Option<i64>> {
    let samples = &index.samples;
    let sort_by = |get_timestamp: fn(&Sample) -> Option<i64>| {
        let order = sort_samples_by(samples, |sample| get_timestamp(&samples[sample]))?;
        let displayed = order.into_iter().filter(|&sample| index.is_displayed(sample));
        Some(displayed.map(|sample| get_timestamp(&samples[sample])).collect())
    };
    sort_by(|sample| sample.pts).or_else(|| sort_by(|sample| sample.dts)).unwrap_or_else(|| {
        let get_pts = |frame| samples[index.get_frame_sample(frame)].pts;
        remove_outlier_timestamps((0..index.frame_count()).map(get_pts).collect())
    })
}

/// Returns the index and the timestamp of each frame that has one.
fn list_timed_frames(timestamps: &[Option<i64>]) -> Vec<(usize, i64)> {
    timestamps.iter().enumerate().filter_map(|(frame, &ticks)| Some((frame, ticks?))).collect()
}

/// Removes each timestamp that deviates from the median interval while its two neighbours match it.
/// If only some pictures have a timestamp, FFmpeg occasionally assigns one to the wrong picture.
fn remove_outlier_timestamps(mut timestamps: Vec<Option<i64>>) -> Vec<Option<i64>> {
    let Some(median) = median_frame_interval(&timestamps) else { return timestamps };
    let matches_median = |(first_frame, start): (usize, i64), (last_frame, end): (usize, i64)| {
        let expected_ticks = median.saturating_mul((last_frame - first_frame) as i64);
        end.abs_diff(start.saturating_add(expected_ticks)) < (median - median / 4) as u64
    };
    for &[previous, current, next] in list_timed_frames(&timestamps).array_windows() {
        if matches_median(previous, next) && !matches_median(previous, current) {
            timestamps[current.0] = None;
        }
    }
    timestamps
}

/// The median of the positive intervals between consecutive frames, in ticks.
fn median_frame_interval(timestamps: &[Option<i64>]) -> Option<i64> {
    let frames = list_timed_frames(timestamps);
    let intervals =
        frames.array_windows().filter_map(|&[(first_frame, start), (last_frame, end)]| {
            Some(end.checked_sub(start)? / (last_frame - first_frame) as i64)
        });
    let mut intervals = Vec::from_iter(intervals.filter(|&interval| interval > 0));
    let middle = intervals.len().checked_sub(1)? / 2;
    Some(*intervals.select_nth_unstable(middle).1)
}
