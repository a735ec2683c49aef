//! Detects missing or incomplete packets that the demuxer skips without an error.

use super::sample::Sample;
use crate::decode::ffmpeg::Demuxer;

/// Updates `is_incomplete` and `is_after_gap` once all `samples` are known.
pub(super) fn mark_lost_packets(samples: &mut [Sample], demuxer: &Demuxer<'_>) {
    match demuxer.container.name() {
        "mpeg" | "mpegts" => locate_continuity_errors(samples),
        "avi" => compare_with_avi_index(samples, demuxer),
        _ => {}
    }
}

/// The MPEG demuxers flag a continuity counter error one packet too early.
fn locate_continuity_errors(samples: &mut [Sample]) {
    for sample_index in (0..samples.len()).rev() {
        if !std::mem::take(&mut samples[sample_index].is_incomplete) {
            continue;
        }
        // A valid splice also causes a continuity error, immediately before a keyframe.
        let is_splice = samples.get(sample_index + 2).is_some_and(|next| next.is_keyframe);
        let last_index = samples.len() - 1;
        samples[last_index.min(sample_index + 1)].is_incomplete |= !is_splice;
        if let Some(next) = samples.get_mut(sample_index + 2) {
            next.is_after_gap = true;
        }
    }
}

/// The AVI demuxer skips corrupt chunks without an error, and its timestamps count only the chunks
/// that it finds. The file's index, if present, has the missing chunks and the true timestamps.
fn compare_with_avi_index(samples: &mut [Sample], demuxer: &Demuxer<'_>) {
    /// An index entry points at a chunk's identifier and size, and a packet at the payload.
    const CHUNK_HEADER_BYTES: i64 = 8;
    let stream = demuxer.stream();
    let mut entries = (0..).map_while(|index| stream.get_index_entry(index)).peekable();
    let mut has_loss = false;
    for sample in samples {
        let Some(offset) = sample.offset else { continue };
        let chunk_offset = offset - CHUNK_HEADER_BYTES;
        let mut has_skipped_entry = false;
        while entries.next_if(|entry| entry.offset < chunk_offset).is_some() {
            has_skipped_entry = true;
        }
        let Some(entry) = entries.next_if(|entry| entry.offset == chunk_offset) else { continue };
        sample.is_after_gap |= has_skipped_entry;
        has_loss |= has_skipped_entry;
        if let Some(dts) = sample.dts.filter(|_| has_loss) {
            let lost_ticks = entry.ticks.saturating_sub(dts);
            (sample.pts, sample.dts) =
                (sample.pts.map(|pts| pts.saturating_add(lost_ticks)), Some(entry.ticks));
        }
    }
}
