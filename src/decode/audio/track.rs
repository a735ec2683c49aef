//! Decodes an audio stream past any corruption, and assigns each frame its start time.

use std::ops::Range;

use super::clock::Clock;
use super::framing::FrameSizes;
use super::packets::{MIN_ZERO_FILL_BYTES, PacketReader};
use crate::decode::ffmpeg::{AudioDecoder, AudioFrame, Container, Packet};
use crate::error::{Error, Result};

/// After this many packets without a timestamp, skipping stops and decoding resumes.
const MAX_UNTIMED_PACKET_COUNT: usize = 1024;

pub(super) struct TimedAudioFrame {
    pub frame: AudioFrame,
    /// Relative to the first sample of the track.
    pub start_seconds: f64,
    /// Whether it is not contiguous with the previous frame.
    pub is_after_gap: bool,
}

/// The packet that is being decoded.
struct CurrentPacket {
    packet: Packet,
    /// The start time of its first frame, once one has been decoded.
    start_seconds: Option<f64>,
}

pub(super) struct Track<'a> {
    packets: PacketReader<'a>,
    decoder: AudioDecoder,
    clock: Clock,
    current: Option<CurrentPacket>,
    last_frame_seconds: f64,
    /// The estimated duration that is lost, if there was corruption since the last frame.
    lost_seconds: Option<f64>,
    /// Whether packets were skipped since the last frame.
    has_skipped: bool,
    is_at_end: bool,
    /// Whether the end of the stream has been checked and reported.
    is_closed: bool,
    frame_sizes: FrameSizes,
    /// Whether the file is truncated, in which case the last corrupt range is its missing end.
    pub is_truncated: bool,
    /// Sorted ranges in seconds, which the reader drains.
    pub corrupt_ranges: Vec<Range<f64>>,
}

impl<'a> Track<'a> {
    pub fn new(packets: PacketReader<'a>) -> Result<Self> {
        Ok(Self {
            decoder: packets.create_decoder()?,
            clock: Clock::new(packets.container.is_broadcast()),
            packets,
            current: None,
            last_frame_seconds: 0.0,
            lost_seconds: None,
            has_skipped: false,
            is_at_end: false,
            is_closed: false,
            frame_sizes: FrameSizes::default(),
            is_truncated: false,
            corrupt_ranges: Vec::new(),
        })
    }

    /// The timestamp of the first sample in seconds, once a frame has provided it.
    pub fn origin(&self) -> Option<f64> {
        self.clock.origin
    }

    pub fn decode_frame(&mut self) -> Result<Option<TimedAudioFrame>> {
        loop {
            if let Some(frame) = self.decoder.receive_frame()? {
                return Ok(Some(self.assign_timestamp(frame)));
            }
            self.record_packet_errors();
            if self.is_at_end {
                return self.check_stream_end().map(|()| None);
            }
            let packet = self.packets.read_packet()?;
            self.is_at_end = packet.is_none();
            let is_after_loss = packet.as_ref().map(|packet| Ok(packet.is_after_loss));
            if is_after_loss.unwrap_or_else(|| self.packets.take_data_loss_flag())? {
                self.lost_seconds.get_or_insert(0.0);
            }
            self.current = packet.map(|packet| CurrentPacket { packet, start_seconds: None });
            self.decoder.send_packet(self.current.as_ref().map(|current| &current.packet));
        }
    }

    /// Skips packets without decoding them, and returns whether it did. The next frame starts no
    /// later than about `target` seconds. `rate` is the sample rate of the stream.
    pub fn skip_to_seconds(&mut self, target: f64, rate: u32) -> Result<bool> {
        let can_skip =
            target > self.clock.now && !self.is_at_end && self.packets.has_exact_timestamps(rate);
        let (Some(origin), true) = (self.clock.origin, can_skip) else { return Ok(false) };
        let (mut clock, mut resume_clock, mut read_ahead) = (self.clock, None, Vec::new());
        if let Some(timestamp) = self.packets.seek_to_seconds(origin + target)? {
            clock.now = timestamp - origin;
            resume_clock = Some(clock);
        }
        while let Some(packet) = self.packets.read_packet()? {
            if let Some(ticks) = packet.pts() {
                clock.now += clock.measure_offset(self.packets.to_seconds(ticks));
                if clock.now <= target {
                    resume_clock = Some(clock);
                    read_ahead.clear();
                }
            }
            let is_past_target = clock.now > target;
            clock.now += self.get_packet_seconds(&packet);
            read_ahead.push(packet);
            if is_past_target || read_ahead.len() > MAX_UNTIMED_PACKET_COUNT {
                break;
            }
        }
        self.packets.unread_packets(read_ahead);
        if let Some(resume_clock) = resume_clock {
            self.decoder.flush_buffers();
            self.frame_sizes.reset_offset();
            (self.clock, self.has_skipped) = (resume_clock, true);
            (self.current, self.lost_seconds) = (None, None);
        }
        Ok(self.has_skipped)
    }

    fn assign_timestamp(&mut self, frame: AudioFrame) -> TimedAudioFrame {
        let timestamp = frame.pts().map(|ticks| self.packets.to_seconds(ticks));
        let lost_seconds = self.take_lost_seconds(frame.duration_seconds());
        let has_skipped = std::mem::take(&mut self.has_skipped);
        let gap = match timestamp {
            Some(timestamp) if has_skipped => self.clock.measure_offset(timestamp),
            Some(timestamp) if self.packets.has_timestamps && lost_seconds.is_some() => {
                self.clock.measure_offset(timestamp).max(0.0)
            }
            Some(timestamp) if self.packets.has_timestamps => self.clock.measure_gap(timestamp),
            _ => lost_seconds.unwrap_or(0.0),
        };
        let start_seconds = self.clock.now + gap;
        // A broadcast has no pauses, and its demuxer can drop packets without an error.
        let is_broadcast_gap = gap > 0.0 && !has_skipped && self.packets.container.is_broadcast();
        if lost_seconds.is_some() || is_broadcast_gap {
            self.record_corrupt_range(self.clock.now..start_seconds);
        }
        self.clock.now = start_seconds;
        if let Some(timestamp) = timestamp.filter(|_| self.clock.origin.is_none()) {
            self.clock.measure_offset(timestamp);
        }
        self.last_frame_seconds = frame.duration_seconds();
        self.clock.now += self.last_frame_seconds;
        if let Some(current) = &mut self.current {
            current.start_seconds.get_or_insert(start_seconds);
        }
        TimedAudioFrame { frame, start_seconds, is_after_gap: has_skipped || gap > 0.0 }
    }

    /// Returns the duration that is lost before the frame just decoded, if there was corruption.
    /// A raw stream has no timestamps, so the number of bytes since its last valid frame decides.
    fn take_lost_seconds(&mut self, frame_seconds: f64) -> Option<f64> {
        let lost_seconds = self.lost_seconds.take();
        let Some(CurrentPacket { packet, start_seconds: None }) = &self.current else {
            return lost_seconds;
        };
        let container = self.packets.container;
        let is_untimed_raw = || !self.packets.has_timestamps && container.is_raw_audio();
        let is_zero_filled = starts_with_zero_fill(packet, container);
        if (lost_seconds.is_none() && !is_zero_filled) || !is_untimed_raw() {
            return lost_seconds;
        }
        let rejected_count = lost_seconds.unwrap_or(0.0) / frame_seconds;
        let end_offset = packet.end_offset().filter(|_| frame_seconds > 0.0);
        let frame_count = end_offset
            .and_then(|offset| self.frame_sizes.estimate_lost_frames(offset, rejected_count));
        frame_count.map(|count| count * frame_seconds).or(lost_seconds)
    }

    /// Records any corruption in the packet that the decoder has just consumed.
    fn record_packet_errors(&mut self) {
        let has_decode_error = self.decoder.take_error_flag();
        let Some(CurrentPacket { packet, start_seconds }) = self.current.take() else { return };
        let (has_frame, has_timestamps) = (start_seconds.is_some(), self.packets.has_timestamps);
        // A WAV file that was written to a pipe declares more bytes than it has, but is valid.
        let is_incomplete = packet.is_corrupt() && has_timestamps;
        let is_zero_filled = starts_with_zero_fill(&packet, self.packets.container);
        let is_truncated_frame = self.packets.is_truncated_frame(&packet, &self.frame_sizes);
        if has_frame {
            let is_one_frame = !(has_decode_error || is_zero_filled);
            self.frame_sizes.record_frame(is_one_frame.then(|| packet.size()), packet.end_offset());
        }
        let is_harmless = || {
            (has_frame && self.packets.is_declared_end(self.clock.now))
                || self.packets.has_trailer(&packet, has_frame)
        };
        let has_loss = is_incomplete || is_zero_filled || (has_decode_error && !is_harmless());
        if !(has_loss || is_truncated_frame) {
            return;
        }
        self.is_truncated |= is_truncated_frame;
        if let Some(start_seconds) = start_seconds {
            return self.record_corrupt_range(start_seconds..self.clock.now);
        }
        if packet.is_discarded() {
            return;
        }
        if let (Some(ticks), true, None) = (packet.pts(), has_timestamps, self.clock.origin) {
            self.clock.measure_offset(self.packets.to_seconds(ticks));
        }
        *self.lost_seconds.get_or_insert(0.0) += self.get_packet_seconds(&packet);
    }

    /// Records corruption or truncation at the end. It gets no silence, because no frame follows.
    fn check_stream_end(&mut self) -> Result<()> {
        if std::mem::replace(&mut self.is_closed, true) {
            return Ok(());
        }
        let now = self.clock.now;
        // Undecodable bytes after the last declared sample are not audio.
        if self.packets.is_declared_end(now) && self.packets.exceeds_declared_length()? {
            self.lost_seconds = None;
        }
        self.is_truncated |= self.packets.is_truncated(now + self.lost_seconds.unwrap_or(0.0))?;
        if self.is_truncated {
            // Where the header declares no duration, at least one frame is missing.
            let missing_seconds = self.last_frame_seconds.max(self.packets.declared_seconds - now);
            self.lost_seconds = Some(missing_seconds.max(self.lost_seconds.unwrap_or(0.0)));
        }
        let Some(lost_seconds) = self.lost_seconds.take() else { return Ok(()) };
        if self.last_frame_seconds == 0.0 {
            return Err(Error::media(match self.is_truncated {
                true => "the file is truncated, and no packet of the audio stream can be decoded",
                false => "no packet of the audio stream can be decoded",
            }));
        }
        self.record_corrupt_range(now..now + lost_seconds);
        Ok(())
    }

    fn get_packet_seconds(&self, packet: &Packet) -> f64 {
        // Longer than any codec's packet. A container can include a pause in the duration.
        const MAX_PACKET_SECONDS: f64 = 10.0;
        let seconds = self.packets.to_seconds(packet.duration());
        let is_plausible = seconds > 0.0 && seconds < MAX_PACKET_SECONDS;
        if is_plausible { seconds } else { self.last_frame_seconds }
    }

    fn record_corrupt_range(&mut self, range: Range<f64>) {
        match self.corrupt_ranges.last_mut() {
            Some(last) if range.start <= last.end => last.end = last.end.max(range.end),
            _ => self.corrupt_ranges.push(range),
        }
    }
}

/// Whether `packet` begins with a zero-filled range, which the MP3 decoder skips without an error.
fn starts_with_zero_fill(packet: &Packet, container: Container) -> bool {
    packet.bytes().starts_with(&[0; MIN_ZERO_FILL_BYTES]) && container.name() == "mp3"
}
