//! Determines the output order of a stream's pictures.

use super::sample::{Sample, SampleRole};
use super::scan::{BitstreamInfo, HEAD_SAMPLE_COUNT};

/// Twice the maximum reorder depth of any codec.
const WINDOW_LENGTH: usize = 32;

/// Returns the indices of the samples that output a picture, in output order.
///
/// Reliable timestamps take precedence, because corrupt payloads do not affect them. Otherwise the
/// bitstream's order keys are used, and without those the decode order.
pub(super) fn compute_output_order(samples: &[Sample], info: &BitstreamInfo) -> Vec<usize> {
    let has_order_keys = info.order_keys.iter().any(Option::is_some);
    sort_samples_by(samples, |index| samples[index].pts)
        .filter(|order| !has_order_keys || are_timestamps_reliable(order, samples, info))
        .unwrap_or_else(|| {
            // A picture that cannot be parsed inherits the key of the previous one.
            let keys = Vec::from_iter(info.order_keys.iter().scan(i64::MIN, |last_key, key| {
                *last_key = key.unwrap_or(*last_key);
                Some(*last_key)
            }));
            sort_samples_by(samples, |index| Some(keys[index])).unwrap_or_default()
        })
}

/// Whether the container's packet metadata can be used without reading every payload.
pub(super) fn is_container_index_reliable(samples: &[Sample], info: &BitstreamInfo) -> bool {
    // A true keyframe is never displayed before a picture that precedes it in decode order.
    let mut max_pts = None;
    let mut displayed = samples.iter().filter(|sample| sample.role == SampleRole::Displayed);
    let has_false_keyframe = displayed.any(|sample| {
        max_pts = max_pts.max(sample.pts);
        sample.is_keyframe && sample.pts < max_pts
    });
    !(has_false_keyframe || info.contradicts_container)
        && !(info.has_packed_frames || info.has_ambiguous_packets)
        && sort_samples_by(samples, |index| samples[index].pts)
            .is_some_and(|order| are_timestamps_reliable(&order, samples, info))
}

fn are_timestamps_reliable(pts_order: &[usize], samples: &[Sample], info: &BitstreamInfo) -> bool {
    if !info.has_b_frames && pts_order.is_sorted() {
        return info.order_keys.iter().take(HEAD_SAMPLE_COUNT).any(Option::is_none)
            || is_head_order_consistent(samples, info);
    }
    let are_distinct = pts_order.array_windows().all(|&[previous, next]| {
        let (previous, next) = (&samples[previous], &samples[next]);
        previous.pts != next.pts || previous.role != next.role || next.is_keyframe
    });
    // A container without presentation timestamps, such as AVI, reports decode timestamps instead.
    are_distinct && !pts_order.is_sorted() && is_head_order_consistent(samples, info)
}

/// Whether the timestamps and any order keys give the same order for the first pictures.
fn is_head_order_consistent(samples: &[Sample], info: &BitstreamInfo) -> bool {
    // The order keys are unreliable after packet loss.
    let is_intact = |sample: &&Sample| !sample.is_after_gap && !sample.is_incomplete;
    let head = &samples[..samples.iter().take(HEAD_SAMPLE_COUNT).take_while(is_intact).count()];
    sort_samples_by(head, |index| info.order_keys[index])
        .is_none_or(|order| Some(order) == sort_samples_by(head, |index| head[index].pts))
}

/// Returns the indices of the samples that output a picture, sorted by `get_key(index)`, or `None`
/// if one of them has no key.
///
/// Timestamps and order counts can reset, so each segment is sorted separately. A segment starts at
/// a keyframe whose key is not the greatest so far, at a repeat of a recent key, and at a key that
/// is lower than reordering can explain.
pub(super) fn sort_samples_by(
    samples: &[Sample],
    get_key: impl Fn(usize) -> Option<i64>,
) -> Option<Vec<usize>> {
    let mut entries: Vec<(i64, usize)> = Vec::with_capacity(samples.len());
    let (mut segment_start, mut max_key) = (0, i64::MIN);
    for (index, sample) in samples.iter().enumerate().filter(|(_, sample)| sample.outputs_picture())
    {
        let key = get_key(index)?;
        let window = &entries[segment_start.max(entries.len().saturating_sub(WINDOW_LENGTH))..];
        let starts_segment = key <= max_key
            && (sample.is_keyframe
                || window.iter().any(|&(recent, _)| recent == key)
                || (window.len() == WINDOW_LENGTH
                    && window.iter().all(|&(recent, _)| recent > key)));
        if starts_segment {
            entries[segment_start..].sort_unstable();
            (segment_start, max_key) = (entries.len(), key);
        }
        max_key = max_key.max(key);
        entries.push((key, index));
    }
    entries[segment_start..].sort_unstable();
    Some(entries.into_iter().map(|(_, index)| index).collect())
}
