//! The packets of an audio stream, with unreliable timestamps removed.

use std::collections::VecDeque;
use std::ops::Range;

use super::avi::IndexCursor;
use super::clock::MAX_JITTER_SECONDS;
use super::framing::{FrameSizes, is_incomplete_mpeg_frame};
use super::{selection, tags};
use crate::decode::ffmpeg::{AudioDecoder, Container, Demuxer, Packet, TimeBase};
use crate::decode::peek::parse_big_endian;
use crate::decode::{Reader, truncation};
use crate::error::Result;
use crate::limits::Limits;

/// Fewer zeros between two frames are padding. More may have replaced frames.
pub(super) const MIN_ZERO_FILL_BYTES: usize = 64;

/// More zeros at the end of a file may be the missing part of a preallocated download.
const MAX_PADDING_BYTES: u64 = 8 << 10;
/// The same for zeros that begin exactly at the end of a frame.
const MAX_ALIGNED_PADDING_BYTES: u64 = 64 << 10;

pub(super) struct PacketReader<'a> {
    reader: Reader<'a>,
    pub container: Container,
    /// The audio track that was requested, if any.
    track: Option<usize>,
    limits: Limits,
    /// The duration that the header declares for the stream, or zero.
    pub declared_seconds: f64,
    /// Whether the file stores timestamps. Otherwise FFmpeg derives them from packet durations.
    pub has_timestamps: bool,
    is_mp3_in_wave: bool,
    demuxer: Demuxer<'a>,
    /// The packets that were passed to [`Self::unread_packets`].
    unread_queue: VecDeque<Packet>,
    /// The next packet, whose timestamp shows whether its predecessor's is an outlier.
    lookahead: Option<Packet>,
    last_ticks: Option<i64>,
    /// The longest duration of any packet so far.
    max_packet_ticks: i64,
    /// Whether an Ogg stream has had an empty packet. FFmpeg counts those as audio, and its
    /// timestamps are then off by seconds within each page.
    are_timestamps_unreliable: bool,
    /// Whether a tag within the stream was skipped. FFmpeg restarts its timestamps after it.
    is_after_tag: bool,
    has_only_padding_left: bool,
    /// The file offset after the previous packet or tag.
    previous_end: Option<u64>,
    avi_index: IndexCursor,
}

impl<'a> PacketReader<'a> {
    pub fn open(
        reader: Reader<'a>,
        container: Container,
        track: Option<usize>,
        limits: &Limits,
    ) -> Result<Self> {
        let open_demuxer = || Demuxer::open_audio(&reader, container);
        let demuxer = selection::select_track(open_demuxer, track, limits)?;
        let mut packets = Self {
            reader,
            container,
            track,
            limits: *limits,
            declared_seconds: 0.0,
            has_timestamps: container.can_hold_video() || container.name() == "flac",
            is_mp3_in_wave: container.name() == "wav" && demuxer.stream().codec()?.name() == "mp3",
            demuxer,
            unread_queue: VecDeque::new(),
            lookahead: None,
            last_ticks: None,
            max_packet_ticks: 0,
            are_timestamps_unreliable: false,
            is_after_tag: false,
            has_only_padding_left: false,
            previous_end: None,
            avi_index: IndexCursor::default(),
        };
        packets.lookahead = packets.demux_packet()?;
        if let Some(first) = &packets.lookahead {
            packets.declared_seconds = packets.demuxer.get_declared_seconds(first);
        }
        Ok(packets)
    }

    pub fn create_decoder(&self) -> Result<AudioDecoder> {
        AudioDecoder::new(&self.demuxer.stream().codec()?, self.demuxer.stream().time_base())
    }

    /// Whether the timestamps of audio at `rate` Hz are free of drift. Sums of rounded durations
    /// are not.
    pub fn has_exact_timestamps(&self, rate: u32) -> bool {
        let TimeBase { num, den } = self.demuxer.stream().time_base();
        self.has_timestamps || (num == 1 && (den as u32).is_multiple_of(rate))
    }

    pub fn is_at_end(&self) -> bool {
        self.unread_queue.is_empty() && self.lookahead.is_none()
    }

    pub fn to_seconds(&self, ticks: i64) -> f64 {
        self.demuxer.stream().time_base().to_seconds(ticks)
    }

    pub fn read_packet(&mut self) -> Result<Option<Packet>> {
        if let Some(packet) = self.unread_queue.pop_front() {
            return Ok(Some(packet));
        }
        let Some(packet) = self.take_lookahead()? else { return Ok(None) };
        if packet.is_after_loss && self.container.name() == "ogg" {
            self.correct_page_timestamps(packet)?;
            return Ok(self.unread_queue.pop_front());
        }
        Ok(Some(packet))
    }

    /// An Ogg page stores only its end time, so FFmpeg ignores lost data before it. This shifts the
    /// packets of the page that starts with `first` to end at the next page, and unreads them.
    fn correct_page_timestamps(&mut self, first: Packet) -> Result<()> {
        const MAX_PAGE_PACKET_COUNT: usize = 256;
        let mut page = vec![first];
        while page.len() <= MAX_PAGE_PACKET_COUNT
            && let Some(next) = self.lookahead.as_ref().filter(|next| !next.is_after_loss)
        {
            let last = &page[page.len() - 1];
            let end = last.pts().map(|ticks| ticks.saturating_add(last.duration()));
            let gap_ticks = next.pts().zip(end).map_or(0, |(next, end)| next.saturating_sub(end));
            if self.to_seconds(gap_ticks) > MAX_JITTER_SECONDS {
                page.iter_mut().for_each(|packet| packet.shift_pts(gap_ticks));
                break;
            }
            page.extend(self.take_lookahead()?);
        }
        self.unread_packets(page);
        Ok(())
    }

    /// Returns the next packet, without its timestamp if that is not between its neighbours'.
    fn take_lookahead(&mut self) -> Result<Option<Packet>> {
        let Some(mut packet) = self.lookahead.take() else { return Ok(None) };
        self.lookahead = self.demux_packet()?;
        let next_ticks = self.lookahead.as_ref().and_then(|next| next.pts());
        if let (Some(last), Some(current), Some(next)) = (self.last_ticks, packet.pts(), next_ticks)
            && last <= next
            && !(last..=next).contains(&current)
        {
            packet.set_pts(None);
        }
        self.last_ticks = packet.pts();
        Ok(Some(packet))
    }

    pub fn unread_packets(&mut self, packets: Vec<Packet>) {
        packets.into_iter().rev().for_each(|packet| self.unread_queue.push_front(packet));
    }

    /// At the end of the stream, returns whether corrupt data followed the last packet.
    pub fn take_data_loss_flag(&mut self) -> Result<bool> {
        let has_data_loss = self.demuxer.take_data_loss_flag();
        match self.previous_end.filter(|_| has_data_loss && self.container.name() == "aac") {
            Some(end) => Ok(end == self.reader.len() || !self.is_trailing_padding(end)?),
            None => Ok(has_data_loss),
        }
    }

    /// Whether the header declares a sample count, and it amounts to `seconds`.
    pub fn is_declared_end(&self, seconds: f64) -> bool {
        // An MP3 header counts up to 4 frames that give no samples: its own, and the encoder's
        // delay and padding.
        let tolerance = match self.container.name() {
            "mp3" => 4.0 * self.to_seconds(self.max_packet_ticks),
            _ => 1e-3,
        };
        self.container.declares_sample_count()
            && self.declared_seconds > 0.0
            && (self.declared_seconds - seconds).abs() <= tolerance
    }

    /// Whether the file is longer than a Xing header says. True for a file without one.
    pub fn exceeds_declared_length(&self) -> Result<bool> {
        let frame: [u8; 64] = self.reader.peek(0)?;
        // The name, the flags for both counts, the frame count and the byte count.
        let byte_count = frame.array_windows::<16>().find_map(|header| {
            let is_xing = matches!(&header[..4], b"Xing" | b"Info") && header[7] & 3 == 3;
            is_xing.then(|| parse_big_endian(&header[12..]))
        });
        Ok(self.container.name() != "mp3"
            || byte_count.is_none_or(|count| self.reader.len() > count))
    }

    /// Whether `packet`, which was read last, ends the stream with bytes that hold no audio. They
    /// follow a decoded frame if it `has_frame`.
    pub fn has_trailer(&self, packet: &Packet, has_frame: bool) -> bool {
        let is_partial_block = i64::from(packet.size()) % self.demuxer.stream().block_size() != 0;
        self.is_at_end()
            && match self.container.is_raw_audio() {
                true => has_frame && packet.bytes().ends_with(&[0]),
                false => is_partial_block && !self.has_timestamps,
            }
    }

    /// Whether the file is truncated, given that its packets have ended after `decoded_seconds`.
    pub fn is_truncated(&self, decoded_seconds: f64) -> Result<bool> {
        if self.container.declares_sample_count() {
            let is_shorter = decoded_seconds < self.declared_seconds;
            return Ok(is_shorter && !self.is_declared_end(decoded_seconds));
        }
        if self.container.name() == "aac" {
            // An incomplete frame header gives no packet.
            let rest = self.previous_end.map(|offset| self.reader.peek(offset)).transpose()?;
            return Ok(rest == Some([0xff]));
        }
        let last_entry = self.demuxer.stream().last_index_entry();
        let end = last_entry.map_or(0, |entry| (entry.offset as u64).saturating_add(entry.size));
        let is_last_packet_missing = self.container.has_packet_index() && end > self.reader.len();
        Ok(is_last_packet_missing || truncation::is_truncated(&self.reader, self.container)?)
    }

    /// Whether `packet`, which was read last, is a frame that the end of the file truncates.
    pub fn is_truncated_frame(&self, packet: &Packet, frame_sizes: &FrameSizes) -> bool {
        self.is_at_end()
            && match self.container.name() {
                "aac" | "tta" => packet.is_corrupt(),
                "ac3" | "dts" | "eac3" => frame_sizes.has_incomplete_frame(packet.bytes()),
                "mp3" => is_incomplete_mpeg_frame(packet.bytes()),
                _ => false,
            }
    }

    /// Seeks to a packet at or before `timestamp` seconds and returns its timestamp, or returns
    /// `None` without moving if the container cannot seek exactly.
    pub fn seek_to_seconds(&mut self, timestamp: f64) -> Result<Option<f64>> {
        let is_seek_exact = match self.container.name() {
            "mov" | "matroska" => true,
            // These seek by the bit rate, which is exact only for PCM.
            name if matches!(name, "wav" | "w64" | "aiff") || self.container.is_headerless() => {
                self.demuxer.stream().codec()?.name().starts_with("pcm_")
            }
            _ => false,
        };
        if !is_seek_exact {
            return Ok(None);
        }
        // A second demuxer, because a failed seek leaves the position undefined.
        let mut packets =
            Self::open(self.reader.clone(), self.container, self.track, &self.limits)?;
        let ticks = (timestamp / self.to_seconds(1)) as i64;
        if !packets.demuxer.seek_to_packet(None, Some(ticks))? {
            return Ok(None);
        }
        packets.lookahead = packets.demux_packet()?;
        let first_pts = packets.lookahead.as_ref().and_then(|first| first.pts());
        let Some(pts) = first_pts.filter(|&pts| pts <= ticks) else { return Ok(None) };
        *self = packets;
        Ok(Some(self.to_seconds(pts)))
    }

    fn demux_packet(&mut self) -> Result<Option<Packet>> {
        let Some(mut packet) = self.read_past_tags()? else { return Ok(None) };
        self.max_packet_ticks = self.max_packet_ticks.max(packet.duration());
        self.limits.check_streams(self.demuxer.stream_count())?;
        self.are_timestamps_unreliable |= packet.size() == 0 && self.container.name() == "ogg";
        // FFmpeg estimates the timestamps of frames that share a PES packet, and cannot derive them
        // in a raw stream whose frames have no duration.
        let shares_pes_packet = self.container.is_broadcast() && packet.offset().is_none();
        let is_estimated = match self.has_timestamps {
            true => self.are_timestamps_unreliable || shares_pes_packet,
            false => packet.duration() <= 0 || self.is_after_tag,
        };
        if is_estimated {
            packet.set_pts(None);
        }
        // These demuxers skip corrupt bytes without an error.
        let is_after_skip = match self.container.name() {
            "aac" if let Some(Range { start, end }) = self.find_skipped_bytes(&packet) => {
                end - start >= MIN_ZERO_FILL_BYTES as u64
                    || tags::skip_zeros(&self.reader, start)? < end
            }
            "avi" => self.avi_index.correct_timestamp(&mut packet, &self.demuxer.stream()),
            _ => false,
        };
        self.previous_end = packet.end_offset();
        packet.is_after_loss = self.demuxer.take_data_loss_flag() || is_after_skip;
        Ok(Some(packet))
    }

    /// Returns any bytes that lie between the previous packet and `packet`.
    fn find_skipped_bytes(&self, packet: &Packet) -> Option<Range<u64>> {
        Some(self.previous_end?..packet.offset()? as u64).filter(|range| !range.is_empty())
    }

    /// Reads the next packet, skipping tags, as between concatenated files, and trailing zeros.
    fn read_past_tags(&mut self) -> Result<Option<Packet>> {
        while !self.has_only_padding_left
            && let Some(mut packet) = self.demuxer.read_packet()?
        {
            if self.is_after_tag {
                // The first file's delay and padding do not apply to the next.
                packet.clear_side_data();
            }
            let Some(start) = self.find_possible_tag(&packet) else { return Ok(Some(packet)) };
            let end = tags::skip_tags(&self.reader, start)?;
            self.has_only_padding_left = self.is_trailing_padding(end)?;
            // A tag that extends past the end is left to be reported as corruption.
            let has_tag = start < end && end < self.reader.len();
            if !(self.has_only_padding_left
                || has_tag && self.demuxer.seek_to_offset(end as i64)?)
            {
                return Ok(Some(packet));
            }
            (self.is_after_tag, self.previous_end) = (true, Some(end));
            // Errors so far were about the bytes of the tag.
            self.demuxer.take_data_loss_flag();
            if let Some(size @ 1..) = packet.offset().map(|offset| start as i64 - offset) {
                packet.shrink(size as usize);
                return Ok(Some(packet));
            }
        }
        Ok(None)
    }

    /// Returns the file offset of bytes in or before `packet` that are not a frame.
    fn find_possible_tag(&self, packet: &Packet) -> Option<u64> {
        let (offset, bytes) = (packet.offset()? as u64, packet.bytes());
        let is_mpeg_audio = self.container.name() == "mp3" || self.is_mp3_in_wave;
        // The ADTS demuxer skips such bytes. A parser joins them to the next or the previous frame.
        let start = match self.container.name() {
            "aac" => self.find_skipped_bytes(packet)?.start,
            _ if is_mpeg_audio => (!bytes.starts_with(&[0xff])).then_some(offset)?,
            "ac3" | "eac3" => offset + packet.find_end_of_ac3_frames()? as u64,
            _ => return None,
        };
        Some(start).filter(|&start| Some(start) >= self.previous_end.filter(|_| self.is_after_tag))
    }

    /// Whether the file has only zeros from `offset` on, and they have replaced no frames.
    fn is_trailing_padding(&self, offset: u64) -> Result<bool> {
        let length = self.reader.len();
        // Zeros that replace frames begin within one, or leave the declared duration incomplete.
        Ok(tags::skip_zeros(&self.reader, offset)? == length
            && (length - offset <= MAX_PADDING_BYTES
                || (self.container.declares_sample_count() && self.declared_seconds > 0.0)
                || (length - offset <= MAX_ALIGNED_PADDING_BYTES
                    && self.reader.peek(offset.saturating_sub(4))? != [0; 4])))
    }
}
