//! Opens a video stream with FFmpeg, and holds the state needed to decode it later.

use std::sync::atomic::{AtomicU64, Ordering};

use super::alpha::{AlphaDecoder, AlphaLayer};
use super::bitstream::Syntax;
use super::cursor::Cursor;
use super::index::{Index, find_first_keyframe};
use super::output::{VideoInfo, no_frames_error};
use super::presentation::Presentation;
use super::sample::Sample;
use super::scan::{Scan, SideDataChange};
use super::thread_allocation::DecoderFootprint;
use super::{order, timing, zero_fill};
use crate::decode::Reader;
use crate::decode::ffmpeg::{
    Codec, Container, Crop, Decoder, DecoderLimits, Demuxer, Packet, PictureHeader, SideDataKind,
};
use crate::error::Result;
use crate::limits::Limits;
use crate::runtime::HostPool;
use crate::types::Size;

static NEXT_TRACK_ID: AtomicU64 = AtomicU64::new(0);

pub(super) struct Track<'a> {
    /// Unique in the process, even if the same file is opened twice.
    pub id: u64,
    reader: Reader<'a>,
    pub container: Container,
    pub codec: Codec,
    side_data_changes: Vec<SideDataChange>,
    pub limits: Limits,
    /// A packet may also hold the next picture, so no packet can be skipped.
    has_packed_frames: bool,
    /// Estimated from the first frame.
    pub footprint: DecoderFootprint,
    pub index: Index,
    pub crop: Option<Crop>,
    pub alpha_layer: Option<AlphaLayer>,
    /// The number of streams of any kind in the file.
    pub stream_count: usize,
    #[cfg(test)]
    pub decoded_packet_count: std::sync::atomic::AtomicUsize,
}

impl<'a> Track<'a> {
    pub fn open(reader: Reader<'a>, limits: &Limits) -> Result<(Self, VideoInfo)> {
        let container = Container::probe_video(&reader, limits)?;
        if let Some(result) = Self::build_index(reader.clone(), container, limits, false)? {
            return Ok(result);
        }
        tracing::debug!("the container's index is unreliable, so every packet is read");
        Self::build_index(reader, container, limits, true)?.ok_or_else(no_frames_error)
    }

    /// Returns `None` if `read_all_payloads` is false and the container's index is unreliable.
    fn build_index(
        reader: Reader<'a>,
        container: Container,
        limits: &Limits,
        read_all_payloads: bool,
    ) -> Result<Option<(Self, VideoInfo)>> {
        let mut demuxer = Demuxer::open_video(&reader, container)?;
        let Scan { codec, samples, side_data_changes, bitstream, stream_count } =
            Scan::new(&mut demuxer, limits, read_all_payloads)?;
        let is_partial_scan = bitstream.has_skipped_payloads;
        if is_partial_scan && !order::is_container_index_reliable(&samples, &bitstream) {
            return Ok(None);
        }
        let order = order::compute_output_order(&samples, &bitstream);
        let mut track = Self {
            id: NEXT_TRACK_ID.fetch_add(1, Ordering::Relaxed),
            reader,
            container,
            codec,
            side_data_changes,
            limits: *limits,
            has_packed_frames: bitstream.has_packed_frames,
            footprint: DecoderFootprint::default(),
            index: Index::new(samples, &order),
            crop: None,
            alpha_layer: None,
            stream_count,
            #[cfg(test)]
            decoded_packet_count: 0.into(),
        };
        track.codec.set_reorder_depth(track.index.reorder_depth());
        let stream = demuxer.stream();
        stream.check_dolby_vision()?;
        let (orientation, time_base) = (stream.orientation(), stream.time_base());

        let is_decode_order = order.is_sorted();
        let is_order_unknown = is_decode_order && bitstream.order_keys.iter().all(Option::is_none);
        let needs_full_decode = |header: &PictureHeader| {
            bitstream.has_ambiguous_packets || (header.has_reordering && is_order_unknown)
        };
        let mut cursor =
            Cursor::new(&track.reader, &track.index.samples, track.get_syntax(0), demuxer, None);
        let header = track.peek_header(&mut cursor, &order)?;
        let demuxer = cursor.demuxer;
        let header = match header.filter(|header| !needs_full_decode(header)) {
            Some(header) => header,
            None => {
                let (header, order) = track.decode_first_header(order, needs_full_decode)?;
                track.index = Index::new(std::mem::take(&mut track.index.samples), &order);
                header
            }
        };
        // The stream allows B-frames, which may be among the packets whose payloads were skipped.
        if is_partial_scan && is_decode_order && header.has_reordering && !is_order_unknown {
            return Ok(None);
        }
        if track.index.frame_count() == 0 {
            return Err(no_frames_error());
        }

        let Presentation { crop, sample_aspect_ratio, alpha_source } =
            Presentation::read(&track.reader, &demuxer, header.size)?;
        let scan_alpha =
            |source| AlphaLayer::scan(source, &track.reader, container, track.index.samples.len());
        let has_alpha_codec =
            matches!(track.get_syntax(0), Syntax::Vp8 | Syntax::Vp9 | Syntax::Av1);
        track.alpha_layer =
            alpha_source.filter(|_| has_alpha_codec).map(scan_alpha).transpose()?.flatten();
        (track.crop, track.footprint) = (crop, track.estimate_footprint(&header));
        let size = crop.map_or(header.size, |crop| crop.size);
        let sample_aspect_ratio = sample_aspect_ratio.or(header.sample_aspect_ratio);
        let display_size = apply_sample_aspect_ratio(size, sample_aspect_ratio);
        limits.check_pixels(display_size.width, display_size.height)?;
        let (times, fps) =
            timing::compute_frame_times(&track.index, time_base, container.is_broadcast());
        let info = VideoInfo {
            container: container.name().into(),
            codec: track.codec.name().into(),
            size: orientation.turn(size),
            display_size: orientation.turn(display_size),
            orientation,
            hdr: header.is_hdr,
            fps,
            times,
        };
        Ok(Some((track, info)))
    }

    /// The header of the first frame, if the first sample is a keyframe and is output first.
    fn peek_header(
        &self,
        cursor: &mut Cursor<'_, 'a>,
        order: &[usize],
    ) -> Result<Option<PictureHeader>> {
        let samples = &self.index.samples;
        if order.first() != Some(&0) || !samples[0].is_keyframe || self.index.frame_count() == 0 {
            return Ok(None);
        }
        let keyframe = self.index.get_frame_keyframe(0);
        let Some(mut packet) = cursor.read_packet(keyframe)? else { return Ok(None) };
        self.restore_side_data(&mut packet, keyframe)?;
        Decoder::peek_header(&self.codec, packet, &self.limits)
    }

    /// Returns the header of the first valid picture, and `order` without the samples before it.
    /// If `needs_full_decode(header)`, decodes all samples and returns their output order instead.
    fn decode_first_header(
        &self,
        mut order: Vec<usize>,
        needs_full_decode: impl Fn(&PictureHeader) -> bool,
    ) -> Result<(PictureHeader, Vec<usize>)> {
        let samples = &self.index.samples;
        let start = find_first_keyframe(samples);
        let (mut cursor, mut decoder) =
            (self.open_cursor()?, Decoder::new(&self.codec, &self.limits)?);
        let (mut first_header, mut output_samples) = (None, Vec::new());
        let mut is_pending: Vec<_> = samples.iter().map(Sample::outputs_picture).collect();
        for sample in start..=samples.len() {
            let packet = if sample < samples.len() { cursor.read_packet(sample)? } else { None };
            let is_at_end = packet.is_none();
            let output = match packet {
                Some(mut packet) => {
                    if samples[sample].is_keyframe {
                        self.restore_side_data(&mut packet, sample)?;
                    }
                    decoder.decode_packet(packet, Some(sample))?
                }
                None => decoder.flush_pictures()?,
            };
            for picture in output.pictures {
                if let Some(index) = picture.sample_index()
                    && is_pending.get_mut(index).is_some_and(std::mem::take)
                    && (first_header.is_some() || !picture.is_corrupt())
                {
                    first_header.get_or_insert_with(|| decoder.get_header(&picture));
                    output_samples.push(index);
                }
            }
            if let Some(header) = first_header.filter(|header| !needs_full_decode(header)) {
                let is_undecodable = |&&sample: &&usize| sample != output_samples[0];
                order.drain(..order.iter().take_while(is_undecodable).count());
                order.retain(|&sample| sample >= start);
                return Ok((header, order));
            }
            if is_at_end {
                break;
            }
        }
        Ok((first_header.ok_or_else(no_frames_error)?, output_samples))
    }

    pub fn open_cursor(&self) -> Result<Cursor<'_, 'a>> {
        let demuxer = Demuxer::open_video(&self.reader, self.container)?;
        Ok(Cursor::new(&self.reader, &self.index.samples, self.get_syntax(0), demuxer, Some(0)))
    }

    pub fn open_alpha_decoder(&self) -> Result<Option<AlphaDecoder<'_, 'a>>> {
        let open = |layer| AlphaDecoder::new(layer, &self.reader, self.container, &self.limits);
        self.alpha_layer.as_ref().map(open).transpose()
    }

    pub fn create_decoder(&self, limits: DecoderLimits, pool: &HostPool) -> Result<Decoder> {
        Decoder::with_limits(limits, &self.codec, &self.limits, pool)
    }

    pub fn estimate_footprint(&self, header: &PictureHeader) -> DecoderFootprint {
        let byte_count = header.byte_count * if self.alpha_layer.is_some() { 2 } else { 1 };
        let header = PictureHeader { byte_count, ..*header };
        DecoderFootprint::new(self.codec.id(), self.codec.supports_threads(), &header)
    }

    /// The global headers that apply at `sample`.
    pub fn get_extradata(&self, sample: usize) -> &[u8] {
        self.find_side_data(SideDataKind::Extradata, sample)
    }

    /// Whether part of a sample's packet is missing, or has been replaced by zeros.
    pub fn is_packet_incomplete(
        &self,
        index: usize,
        syntax: Syntax,
        packet: &[u8],
    ) -> Result<bool> {
        let (sample, next) = (&self.index.samples[index], self.index.samples.get(index + 1));
        let ends_in_gap = next.is_some_and(|next| next.is_after_gap) && packet.ends_with(&[0, 0]);
        if sample.is_incomplete || ends_in_gap || zero_fill::has_missing_data(syntax, packet) {
            return Ok(true);
        }
        let offset = sample.offset.filter(|_| !self.container.is_broadcast());
        let Some(offset) = offset else { return Ok(false) };
        zero_fill::ends_in_zero_fill(syntax, packet, offset as u64, &self.reader)
    }

    /// Returns the bitstream syntax that applies from `sample` on.
    pub fn get_syntax(&self, sample: usize) -> Syntax {
        let headers = self.get_extradata(sample);
        if self.has_packed_frames { Syntax::Other } else { Syntax::new(self.codec.id(), headers) }
    }

    /// Attaches to `packet` the side data that a decoder would have received before `sample`.
    pub fn restore_side_data(&self, packet: &mut Packet, sample: usize) -> Result<()> {
        SideDataKind::ALL.into_iter().try_for_each(|kind| match self.find_side_data(kind, sample) {
            [] => Ok(()),
            bytes => packet.set_side_data(kind, bytes),
        })
    }

    fn find_side_data(&self, kind: SideDataKind, sample: usize) -> &[u8] {
        let changes = &self.side_data_changes;
        let applied = &changes[..changes.partition_point(|change| change.sample <= sample)];
        applied.iter().rfind(|change| change.kind == kind).map_or(&[], |change| &change.bytes)
    }
}

/// Scales the width by `ratio`. A ratio far outside those of real formats is invalid, and ignored.
fn apply_sample_aspect_ratio(size: Size, ratio: Option<f64>) -> Size {
    let ratio = ratio.filter(|ratio| (0.1..=10.0).contains(ratio)).unwrap_or(1.0);
    Size::new(((size.width as f64 * ratio).round() as usize).max(1), size.height)
}
