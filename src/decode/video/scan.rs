//! Collects the metadata of all packets of a stream in one pass, without decoding.

use super::bitstream::{PictureType, Syntax};
use super::output::no_frames_error;
use super::packet_loss;
use super::sample::{Sample, SampleRole};
use crate::decode::ffmpeg::{
    Codec, Demuxer, Field, MIN_DECODER_BYTES_PER_PIXEL, Packet, Parser, SideDataKind,
};
use crate::error::Result;
use crate::limits::Limits;

/// The number of leading packets whose payloads are always read, to verify the container's index.
pub(super) const HEAD_SAMPLE_COUNT: usize = 24;

/// The maximum size of an MPEG-4 picture that is flagged as not coded.
const MAX_PLACEHOLDER_BYTES: usize = 8;

/// Side data, and the first sample that it applies to.
pub(super) struct SideDataChange {
    pub sample: usize,
    pub kind: SideDataKind,
    pub bytes: Vec<u8>,
}

/// The information from the payloads that were read.
#[derive(Default)]
pub(super) struct BitstreamInfo {
    /// For each sample, a key that increases in output order, if the codec has one.
    pub order_keys: Vec<Option<i64>>,
    pub has_b_frames: bool,
    /// Some packets hold two pictures, as DivX and Xvid write them.
    pub has_packed_frames: bool,
    /// Some packets may or may not output a picture.
    pub has_ambiguous_packets: bool,
    /// The container is wrong about a keyframe, or about whether a packet holds a picture.
    pub contradicts_container: bool,
    pub has_skipped_payloads: bool,
}

pub(super) struct Scan {
    pub codec: Codec,
    /// In decode order.
    pub samples: Vec<Sample>,
    pub side_data_changes: Vec<SideDataChange>,
    pub bitstream: BitstreamInfo,
    pub stream_count: usize,
}

impl Scan {
    /// If the container indexes its packets, reads only some payloads unless `read_all_payloads`.
    pub fn new(
        demuxer: &mut Demuxer<'_>,
        limits: &Limits,
        read_all_payloads: bool,
    ) -> Result<Self> {
        limits.check_frames(demuxer.stream().index_entry_count())?;
        let first = demuxer.read_packet()?.ok_or_else(no_frames_error)?;
        let declared_seconds = demuxer.get_declared_seconds(&first);
        limits.check_seconds(declared_seconds)?;
        let (time_base, mut elapsed_seconds) = (demuxer.stream().time_base(), 0.0);
        let mut next_packet = Some(first);
        let codec = demuxer.stream().codec()?;
        limits.check_pixels(codec.size().width, codec.size().height)?;
        limits.check_working_bytes(MIN_DECODER_BYTES_PER_PIXEL * codec.size().area())?;
        let mut inspector = PacketInspector::new(&codec)?;
        let may_have_padding =
            matches!(inspector.syntax, Syntax::Mpeg4 | Syntax::H264 { .. } | Syntax::Hevc { .. });
        let extradata = codec.extradata().to_vec();
        let (samples, side_data_changes, bitstream, stream_count) = Default::default();
        let mut scan = Self { codec, samples, side_data_changes, bitstream, stream_count };
        scan.record_side_data(SideDataKind::Extradata, &extradata);
        let (mut keyframe_count, mut is_pts_monotonic) = (0, true);
        let mut parameter_sets = Vec::new();
        let tail_start = demuxer.stream().index_entry_count().saturating_sub(HEAD_SAMPLE_COUNT);
        while let Some(mut packet) = next_packet {
            limits.check_frames(scan.samples.len() + 1)?;
            scan.stream_count = demuxer.stream_count();
            limits.check_streams(scan.stream_count)?;
            let mut sample = Sample::from_packet(&packet, demuxer);
            inspector.inspect_packet(&mut packet, &mut sample, &mut scan.bitstream)?;
            update_parameter_sets(&mut parameter_sets, inspector.syntax, packet.bytes());
            // A stream without global headers may send its parameter sets only once.
            if sample.is_keyframe || scan.side_data_changes.is_empty() {
                scan.record_side_data(SideDataKind::Extradata, &parameter_sets);
            }
            for kind in SideDataKind::ALL {
                scan.record_side_data(kind, packet.get_side_data(kind));
            }
            if !packet.get_side_data(SideDataKind::Extradata).is_empty() {
                parameter_sets.clear();
            }
            // A file without a declared duration is rejected once its timestamps exceed the limit.
            let interval = sample.dts.zip(scan.samples.last().and_then(|last| last.dts));
            let interval =
                interval.map_or(0.0, |(dts, last)| time_base.to_seconds(dts.saturating_sub(last)));
            if declared_seconds == 0.0 && (0.0..=1.0).contains(&interval) {
                limits.check_seconds(elapsed_seconds)?;
                elapsed_seconds += interval;
            }
            keyframe_count += usize::from(sample.is_keyframe);
            is_pts_monotonic &= scan.samples.last().is_none_or(|last| last.pts <= sample.pts);
            scan.samples.push(sample);
            // Monotonic timestamps may hide B-frames that begin later in the stream.
            let index = scan.samples.len();
            let is_spot_check = index < HEAD_SAMPLE_COUNT
                || (is_pts_monotonic && (index % 256 < 3 || index >= tail_start));
            next_packet = demuxer.read_packet_metadata(index, |entry| {
                read_all_payloads
                    || is_spot_check
                    || (entry.is_keyframe && keyframe_count < 3)
                    || (may_have_padding && entry.size <= MAX_PLACEHOLDER_BYTES as u64)
            })?;
        }
        packet_loss::mark_lost_packets(&mut scan.samples, demuxer);
        Ok(scan)
    }

    fn record_side_data(&mut self, kind: SideDataKind, bytes: &[u8]) {
        let (sample, changes) = (self.samples.len(), &mut self.side_data_changes);
        if !bytes.is_empty() && changes.last().is_none_or(|last| last.bytes != bytes) {
            changes.push(SideDataChange { sample, kind, bytes: bytes.into() });
        }
    }
}

/// Updates `parameter_sets` to those that a decoder holds after `packet`.
fn update_parameter_sets(parameter_sets: &mut Vec<u8>, syntax: Syntax, packet: &[u8]) {
    /// Far more than a stream needs at one time.
    const MAX_BYTES: usize = 4096;
    let (new_sets, starts_sequence) = syntax.extract_parameter_sets(packet);
    if starts_sequence {
        *parameter_sets = new_sets;
    } else if !parameter_sets.is_empty() && !parameter_sets.ends_with(&new_sets) {
        // Of two sets with the same ID the later one applies, so a repeated set moves to the end.
        if let Some(offset) = memchr::memmem::rfind(parameter_sets, &new_sets) {
            parameter_sets.drain(offset..offset + new_sets.len());
        }
        if parameter_sets.len() + new_sets.len() <= MAX_BYTES {
            parameter_sets.extend(new_sets);
        }
    }
}

/// Corrects the container's metadata for each packet from its payload.
struct PacketInspector {
    syntax: Syntax,
    parser: Option<Parser>,
    /// The field in the previous packet, if it is the first of a pair.
    unpaired_field: Option<Field>,
    /// The number of I- and P-frames so far.
    anchor_count: i64,
    /// The decoder has buffered a B-frame that was packed with the previous picture.
    has_buffered_b_frame: bool,
}

impl PacketInspector {
    fn new(codec: &Codec) -> Result<Self> {
        let syntax = Syntax::new(codec.id(), codec.extradata());
        let has_slices = matches!(syntax, Syntax::H264 { .. } | Syntax::Hevc { .. });
        let parser = has_slices.then(|| Parser::new(codec)).transpose()?;
        let (unpaired_field, anchor_count, has_buffered_b_frame) = (None, 0, false);
        Ok(Self { syntax, parser, unpaired_field, anchor_count, has_buffered_b_frame })
    }

    fn inspect_packet(
        &mut self,
        packet: &mut Packet,
        sample: &mut Sample,
        info: &mut BitstreamInfo,
    ) -> Result<()> {
        let had_stray_slices = self.syntax.mask_stray_slices(packet)?;
        let (declared, bytes) = ((sample.is_keyframe, sample.role), packet.bytes());
        let mut order_key = None;
        if sample.size > 0 && packet.is_payload_skipped {
            info.has_skipped_payloads = true;
        } else if bytes.is_empty() || (self.syntax.is_padding(bytes) && !self.has_buffered_b_frame)
        {
            (sample.is_keyframe, sample.role) = (false, SampleRole::Padding);
        } else if self.syntax.is_hidden(bytes) {
            sample.role = SampleRole::Hidden;
        } else if matches!(self.syntax, Syntax::Mpeg2 | Syntax::Mpeg4) {
            order_key = self.infer_order_from_type(bytes, sample, info);
        } else if self.syntax == Syntax::Apng {
            // FFmpeg's flag ignores the first frame's empty canvas, and the uses of an earlier one.
            // In `fcTL`, `dispose_op` 2 restores the canvas, and `blend_op` 0 replaces it.
            let is_independent = matches!(bytes.get(32..34), Some([0 | 1, 0]));
            sample.is_keyframe =
                info.order_keys.is_empty() || (sample.is_keyframe && is_independent);
        } else {
            order_key = self.parse_order_count(packet, had_stray_slices, sample, info);
        }
        info.order_keys.push(order_key);
        info.contradicts_container |=
            sample.size > 0 && declared != (sample.is_keyframe, sample.role);
        Ok(())
    }

    /// Returns the picture order count of H.264 or HEVC.
    fn parse_order_count(
        &mut self,
        packet: &Packet,
        had_stray_slices: bool,
        sample: &mut Sample,
        info: &mut BitstreamInfo,
    ) -> Option<i64> {
        let slice = self.parser.as_mut()?.parse_packet(packet)?;
        // The demuxer may have derived its flag from a stray slice.
        sample.is_keyframe = slice.is_keyframe && (sample.is_keyframe || had_stray_slices);
        info.has_b_frames |= slice.is_b_frame;
        // The HEVC decoder outputs each field as a separate picture.
        let field = slice.field.filter(|_| matches!(self.syntax, Syntax::H264 { .. }));
        if self.unpaired_field.take().zip(field).is_some_and(|(first, second)| first != second) {
            (sample.is_keyframe, sample.role) = (false, SampleRole::SecondField);
        } else {
            self.unpaired_field = field;
        }
        Some(slice.order_count.into())
    }

    /// In MPEG-1, 2 and 4, B-frames are output before the I- or P-frame that precedes them.
    fn infer_order_from_type(
        &mut self,
        bytes: &[u8],
        sample: &mut Sample,
        info: &mut BitstreamInfo,
    ) -> Option<i64> {
        let mut picture_types = self.syntax.parse_picture_types(bytes);
        let mut picture_type = picture_types.next();
        if self.syntax == Syntax::Mpeg4 {
            let is_placeholder = bytes.len() <= MAX_PLACEHOLDER_BYTES;
            // For a placeholder, the decoder outputs its buffered B-frame.
            if self.has_buffered_b_frame && is_placeholder {
                picture_type = Some(PictureType::B);
            }
            info.has_ambiguous_packets |= is_placeholder && !self.has_buffered_b_frame;
            self.has_buffered_b_frame = picture_types.next().is_some()
                || (self.has_buffered_b_frame
                    && !is_placeholder
                    && picture_type? == PictureType::B);
            info.has_packed_frames |= self.has_buffered_b_frame;
        }
        let picture_type = picture_type?;
        sample.is_keyframe &=
            picture_type == PictureType::I && !self.syntax.lacks_sequence_header(bytes);
        let is_b_frame = picture_type == PictureType::B;
        info.has_b_frames |= is_b_frame;
        self.anchor_count += i64::from(!is_b_frame);
        let order_in_group = if is_b_frame { info.order_keys.len() as u32 } else { u32::MAX };
        Some(self.anchor_count << 32 | i64::from(order_in_group))
    }
}
