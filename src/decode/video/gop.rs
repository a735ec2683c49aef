//! Decodes the requested frames of one GOP, and delivers only those that are not corrupt.
//!
//! A decoder flags a corrupt picture but not those predicted from it, and it outputs a B-frame
//! before the later picture that the B-frame references. So a frame is buffered until every picture
//! that entered the decoder before it has been output without errors.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::{AtomicBool, Ordering};

use super::alpha::{Alpha, AlphaDecoder};
use super::cursor::Cursor;
use super::index::Index;
use super::output::Sink;
use super::sample::SampleRole;
use super::track::Track;
use crate::decode::ffmpeg::{
    Converter, Decoder, DecoderLimits, DecoderOutput, Packet, Picture, PictureHeader,
};
use crate::error::Result;
use crate::runtime::HostPool;

/// Requested frames that are decoded from the same keyframe.
#[derive(Clone)]
pub(super) struct Gop {
    pub keyframe_sample: usize,
    /// The last sample that must be decoded.
    pub last_sample: usize,
    /// The indices of the frames not yet delivered, by their samples.
    pub frames: BTreeMap<usize, usize>,
}

impl Gop {
    /// The number of samples that must be read.
    pub fn sample_count(&self) -> usize {
        self.last_sample - self.keyframe_sample + 1
    }
}

/// How decoding a GOP ended.
#[derive(Clone, Copy, Debug)]
pub(super) enum GopOutcome {
    /// Every reference picture was decoded. The frames that remain in the GOP are corrupt.
    Complete,
    /// Nothing in the GOP can be decoded from this sample on.
    CorruptFrom(usize),
    /// A picture with this header exceeds the [`DecoderLimits`].
    Oversized(PictureHeader),
    /// The `stop` flag was set.
    Stopped,
}

/// A demuxer and a CPU decoder, which decode one GOP after another.
pub(super) struct GopDecoder<'t, 'a> {
    track: &'t Track<'a>,
    pool: &'t HostPool,
    pub cursor: Cursor<'t, 'a>,
    decoder: Option<(Decoder, DecoderLimits)>,
    alpha_decoder: Option<AlphaDecoder<'t, 'a>>,
    converter: Converter,
}

impl<'t, 'a> GopDecoder<'t, 'a> {
    pub fn new(track: &'t Track<'a>, pool: &'t HostPool) -> Result<Self> {
        let (cursor, converter) = (track.open_cursor()?, Converter::default());
        Ok(Self { track, pool, cursor, decoder: None, alpha_decoder: None, converter })
    }

    /// Frees the decoder and keeps the demuxer.
    pub fn without_decoder(self) -> Self {
        Self { decoder: None, alpha_decoder: None, ..self }
    }

    /// Passes each valid frame to `sink` with its index, and leaves the others in `gop`.
    pub fn decode_gop(
        &mut self,
        gop: &mut Gop,
        limits: DecoderLimits,
        stop: &AtomicBool,
        sink: &Sink<'_>,
    ) -> Result<GopOutcome> {
        let mut decoder = match self.decoder.take().filter(|&(_, current)| current == limits) {
            Some((decoder, _)) => decoder,
            None => self.track.create_decoder(limits, self.pool)?,
        };
        if self.alpha_decoder.is_none() {
            self.alpha_decoder = self.track.open_alpha_decoder()?;
        }
        let mut frames_without_alpha = Vec::new();
        let deliver = |index, picture| {
            let frame = self.converter.convert_to_frame(&picture)?;
            let Some(alpha_decoder) = &mut self.alpha_decoder else { return sink(index, &frame) };
            let sample = self.track.index.get_frame_sample(index);
            match alpha_decoder.decode_sample(sample, self.track.crop)? {
                Alpha::Opaque => return sink(index, &frame),
                Alpha::Picture(alpha) if alpha.size() == frame.size() => {
                    return alpha_decoder
                        .composite_frame(&frame, &alpha, |frame| sink(index, frame));
                }
                _ => frames_without_alpha.push((sample, index)),
            }
            Ok(())
        };
        let outcome =
            decode_packets(self.track, &mut self.cursor, &mut decoder, gop, stop, deliver)?;
        let is_finished = matches!(outcome, GopOutcome::Complete | GopOutcome::CorruptFrom(_));
        let needs_retry = is_finished && !gop.frames.is_empty() && !decoder.has_per_packet_errors();
        gop.frames.extend(frames_without_alpha);
        // Corrupt state can survive a flush.
        self.decoder = matches!(outcome, GopOutcome::Complete).then_some((decoder, limits));
        if needs_retry {
            return self.decode_gop(gop, DecoderLimits { thread_count: 1, ..limits }, stop, sink);
        }
        Ok(outcome)
    }
}

/// Sends the packets of `gop` to `decoder`, and passes each valid requested picture to `deliver`
/// with its frame index. Only after [`GopOutcome::Complete`] can `decoder` be used again.
pub(super) fn decode_packets(
    track: &Track<'_>,
    cursor: &mut Cursor<'_, '_>,
    decoder: &mut Decoder,
    gop: &mut Gop,
    stop: &AtomicBool,
    mut deliver: impl FnMut(usize, Picture) -> Result<()>,
) -> Result<GopOutcome> {
    let (index, keyframe_sample) = (&track.index, gop.keyframe_sample);
    let mut tracker = CorruptionTracker {
        index,
        keyframe_sample,
        waits_for_references: !decoder.is_hardware(),
        pending: BTreeSet::new(),
        disposable: BTreeSet::new(),
        buffered: BTreeMap::new(),
        first_corrupt_sample: None,
    };
    let mut syntax = track.get_syntax(keyframe_sample);
    let mut deliver_valid = |tracker: &mut CorruptionTracker<'_>, gop: &mut Gop| {
        tracker.take_valid_pictures().into_iter().try_for_each(|(sample, picture)| {
            gop.frames
                .remove(&sample)
                .map_or(Ok(()), |frame| deliver(frame, picture.with_crop(track.crop)))
        })
    };
    let check_interruption = |output: &DecoderOutput| match output.oversized_header {
        Some(header) => Some(GopOutcome::Oversized(header)),
        None => stop.load(Ordering::Relaxed).then_some(GopOutcome::Stopped),
    };
    let mut keyframe = None;
    for sample_index in keyframe_sample..=gop.last_sample {
        if tracker.first_corrupt_sample.is_some() {
            break;
        }
        let (sample, is_first) = (&index.samples[sample_index], sample_index == keyframe_sample);
        let packet = cursor.read_packet(sample_index)?;
        let Some(mut packet) = packet.filter(|_| is_first || !sample.is_after_gap) else {
            tracker.mark_corrupt_from(sample_index);
            break;
        };
        if is_first {
            track.restore_side_data(&mut packet, sample_index)?;
            keyframe = Some(packet.clone_reference()?);
        }
        let bytes = packet.bytes();
        if sample.is_keyframe {
            syntax.update_from_keyframe(bytes);
        }
        // FFmpeg does not reconfigure NVDEC for every change of sequence header.
        let keyframe_bytes = keyframe.as_ref().map(Packet::bytes).unwrap_or_default();
        if (is_first && sample.is_keyframe && syntax.is_not_random_access(bytes))
            || (decoder.is_hardware() && syntax.has_new_sequence_header(bytes, keyframe_bytes))
        {
            tracker.mark_corrupt_from(sample_index);
            break;
        }
        let is_disposable = syntax.is_disposable(bytes);
        let last_requested = gop.frames.range(..=sample_index).next_back();
        let last_needed = last_requested.map(|(_, &frame)| index.get_frame_last_sample(frame));
        if is_disposable && last_needed < Some(sample_index) {
            continue;
        }
        let is_incomplete = track.is_packet_incomplete(sample_index, syntax, bytes)?;
        let is_requested = gop.frames.contains_key(&sample_index);
        // The keyframe is output in any case, to check that it is not predicted.
        let is_output = is_requested || is_first || !decoder.can_discard_output();
        // Pictures that reference the previous GOP are decoded only to keep the decoder's state.
        let is_tracked = index.get_keyframe(sample_index) >= Some(keyframe_sample);
        if is_tracked {
            let has_picture = is_output && index.get_output_order(sample_index).is_some();
            tracker.pending.extend(has_picture.then_some(sample_index));
            tracker.disposable.extend(is_disposable.then_some(sample_index));
        }
        #[cfg(test)]
        track.decoded_packet_count.fetch_add(1, Ordering::Relaxed);
        let output = decoder.decode_packet(packet, is_output.then_some(sample_index))?;
        if let Some(outcome) = check_interruption(&output) {
            return Ok(outcome);
        }
        let is_per_packet = decoder.has_per_packet_errors();
        if output.has_error && !is_per_packet {
            tracker.mark_pending_corrupt();
        }
        let has_error = output.has_error && is_per_packet && sample.role != SampleRole::Padding;
        if is_tracked && (is_incomplete || has_error) {
            tracker.mark_corrupt(sample_index);
        }
        tracker.add_pictures(output.pictures, gop);
        deliver_valid(&mut tracker, gop)?;
    }
    let output = match keyframe.filter(|_| tracker.first_corrupt_sample.is_none()) {
        Some(keyframe) => decoder.drain_pictures(&keyframe)?,
        None => decoder.flush_pictures()?,
    };
    if let Some(outcome) = check_interruption(&output) {
        return Ok(outcome);
    }
    if output.has_error {
        tracker.mark_pending_corrupt();
    }
    tracker.add_pictures(output.pictures, gop);
    // Pictures that were never output are corrupt.
    while let Some(sample) = tracker.pending.pop_first() {
        tracker.mark_corrupt(sample);
    }
    deliver_valid(&mut tracker, gop)?;
    Ok(tracker.first_corrupt_sample.map_or(GopOutcome::Complete, GopOutcome::CorruptFrom))
}

/// Tracks pictures through a decoder. All keys are samples.
struct CorruptionTracker<'t> {
    index: &'t Index,
    keyframe_sample: usize,
    /// Whether a picture waits for those decoded before it. NVDEC's pictures do not: it reports
    /// errors only for packets, and each buffered picture would occupy one of its surfaces.
    waits_for_references: bool,
    /// The pictures that entered the decoder and have not been output.
    pending: BTreeSet<usize>,
    /// The samples whose corruption spreads to no other.
    disposable: BTreeSet<usize>,
    /// Requested pictures that were output without errors.
    buffered: BTreeMap<usize, Picture>,
    /// The first corrupt sample that later ones may depend on.
    first_corrupt_sample: Option<usize>,
}

impl CorruptionTracker<'_> {
    fn mark_corrupt_from(&mut self, sample: usize) {
        self.first_corrupt_sample = self.first_corrupt_sample.into_iter().chain([sample]).min();
    }

    fn mark_corrupt(&mut self, sample: usize) {
        // An error in a second field makes its frame corrupt.
        let sample = self.index.get_first_field_sample(sample);
        self.pending.remove(&sample);
        if !self.disposable.contains(&sample) {
            self.mark_corrupt_from(sample);
        }
    }

    /// Records an error that may concern any picture still in the decoder.
    fn mark_pending_corrupt(&mut self) {
        if let Some(&first) = self.pending.first() {
            self.mark_corrupt_from(first);
        }
    }

    fn add_pictures(&mut self, pictures: Vec<Picture>, gop: &Gop) {
        for picture in pictures {
            let Some(sample) = picture.sample_index().filter(|sample| self.pending.remove(sample))
            else {
                continue;
            };
            // A picture that should have been output earlier is lost, or was indexed wrongly.
            let output_order = self.index.get_output_order(sample);
            let skipped = self
                .pending
                .iter()
                .filter(|&&other| self.index.get_output_order(other) < output_order);
            for other in skipped.copied().collect::<Vec<_>>() {
                self.mark_corrupt(other);
            }
            let is_keyframe =
                sample == self.keyframe_sample && self.index.samples[sample].is_keyframe;
            if picture.is_corrupt() || (is_keyframe && picture.is_predicted()) {
                self.mark_corrupt(sample);
            } else if gop.frames.contains_key(&sample) {
                self.buffered.insert(sample, picture);
            }
        }
    }

    /// Removes and returns the buffered pictures that are now known to be valid.
    fn take_valid_pictures(&mut self) -> BTreeMap<usize, Picture> {
        let first_pending = self.pending.first().copied().filter(|_| self.waits_for_references);
        let first_unverified = first_pending.into_iter().chain(self.first_corrupt_sample).min();
        let unverified = first_unverified.map(|sample| self.buffered.split_off(&sample));
        std::mem::replace(&mut self.buffered, unverified.unwrap_or_default())
    }
}
