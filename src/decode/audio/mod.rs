//! Decodes one audio track incrementally to 16-bit samples at a fixed rate.
//!
//! The [track] decodes [packets], and its [clock] assigns each frame a start time. Contiguous
//! [segments] are resampled, and gaps are silent. `docs/audio.md` describes the behaviour.

mod avi;
mod clock;
mod framing;
mod packets;
mod samples;
mod segments;
mod selection;
mod tags;
mod track;

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Mutex;

use clock::to_sample_index;
use packets::PacketReader;
use samples::Samples;
use segments::{Block, SegmentResampler};
use track::{TimedAudioFrame, Track};

use crate::decode::Reader;
use crate::decode::ffmpeg::{Container, Demuxer, HeaderlessFormat};
use crate::error::Result;
use crate::limits::Limits;
use crate::runtime::{ThreadPool, deadline, lock};
use crate::types::TimeRange;

/// The duration decoded before the requested start, for the codec and filter state to converge.
const PREROLL_SECONDS: f64 = 1.0;

/// A batch of this size is decoded in milliseconds, and fits in the CPU cache.
const MAX_BATCH_SECONDS: f64 = 4.0;
const MAX_BATCH_FRAME_COUNT: usize = 512;

type Batch = Vec<TimedAudioFrame>;

/// An open audio stream. Sample indices are at the output rate, from the stream's first sample.
pub(crate) struct AudioReader<'a> {
    rate: u32,
    channel_count: usize,
    limits: Limits,
    /// The caller's time zero, in seconds from the first sample.
    origin: f64,
    /// The sample count that the header declares, or zero.
    declared_end: i64,
    /// The requested sample indices, and the index of the next sample to return.
    requested: Range<i64>,
    cursor: i64,
    track: Track<'a>,
    /// The decoded frames that await resampling, or `None` at the end of the stream.
    next_batch: Option<Batch>,
    /// Resampled frames. The decoding thread frees them, which is faster than a cross-thread free.
    previous_batch: Batch,
    segments: SegmentResampler,
    blocks: VecDeque<Block>,
}

impl<'a> AudioReader<'a> {
    pub fn open(
        reader: Reader<'a>,
        headerless: Option<HeaderlessFormat>,
        rate: u32,
        channel_count: usize,
        track: Option<usize>,
        range: TimeRange,
        limits: &Limits,
    ) -> Result<Self> {
        let reader = if headerless.is_some() { reader } else { tags::trim_start(&reader)? };
        let probe = || Container::probe_audio(&reader, limits);
        let container = headerless.map_or_else(probe, Container::from_headerless)?;
        let reader = if container.is_raw_audio() { tags::trim_end(&reader)? } else { reader };
        let packets = PacketReader::open(reader.clone(), container, track, limits)?;
        let declared_seconds = packets.declared_seconds;
        limits.check_seconds(declared_seconds)?;
        let mut track = Track::new(packets)?;
        let mut first = track.decode_frame()?;
        let mut origin = 0.0;
        if let Some(audio_start) = track.origin().filter(|_| !range.is_unbounded())
            && let Some(video_start) = find_video_start(&reader, container)?
        {
            origin = video_start - audio_start;
        }
        let start = range.start.unwrap_or(0.0);
        if let Some(rate) = first.as_ref().map(|timed| timed.frame.sample_rate())
            && track.skip_to_seconds(origin + start - PREROLL_SECONDS, rate)?
        {
            first = track.decode_frame()?;
        }
        // The length must not depend on the origin, so that clips of one duration stack.
        let origin_index = to_sample_index(origin, rate);
        let to_index = |seconds| origin_index.saturating_add(to_sample_index(seconds, rate));
        let requested = to_index(start)..range.end.map_or(i64::MAX, to_index);
        Ok(Self {
            rate,
            channel_count,
            limits: *limits,
            origin,
            declared_end: to_sample_index(declared_seconds, rate),
            cursor: requested.start,
            track,
            next_batch: first.map(|timed| vec![timed]),
            previous_batch: Vec::new(),
            segments: SegmentResampler::new(rate, channel_count, requested.start),
            blocks: VecDeque::new(),
            requested,
        })
    }

    /// The time of the next sample, relative to the caller's time zero.
    pub fn position_seconds(&self) -> f64 {
        (self.cursor as f64 - to_sample_index(self.origin, self.rate) as f64) / f64::from(self.rate)
    }

    /// Returns the next `count` samples of each channel, or fewer at the end of the stream.
    pub fn read_samples(&mut self, count: usize, workers: &ThreadPool) -> Result<Samples> {
        let stop = self.cursor.saturating_add_unsigned(count as u64).min(self.requested.end);
        let declared_count = stop.min(self.declared_end).saturating_sub(self.cursor);
        self.check_output_size(declared_count.max(0) as usize)?;
        let mut samples = Samples::new(self.channel_count);
        // Decodes beyond `stop`, so that corruption at the end is reported with the last chunk.
        let requested_end = self.requested.end;
        while self.cursor < requested_end && self.decode_to_cursor(workers)? && self.cursor < stop {
            let block = &self.blocks[0];
            let block_end = block.end.min(requested_end);
            // Silence before the first sample counts towards the duration.
            let duration = block_end.saturating_sub(self.requested.start.min(0));
            self.limits.check_seconds(duration as f64 / f64::from(self.rate))?;
            let added_count = block_end.min(stop).abs_diff(self.cursor) as usize;
            self.check_output_size(samples.len().saturating_add(added_count))?;
            deadline::check()?;
            let is_silent = self.cursor < block.start;
            let end = stop.min(if is_silent { block.start } else { block.end });
            let sample_count = end.abs_diff(self.cursor) as usize;
            if is_silent {
                samples.push_silence(sample_count);
            } else {
                let first = (self.cursor - block.start) as usize * self.channel_count;
                samples.push_values(&block.values[first..][..sample_count * self.channel_count])?;
            }
            self.cursor = end;
        }
        samples.check_gaps(self.rate, &self.limits).map(|()| samples)
    }

    /// Checks an output of `count` samples per channel against `limits.output_bytes`.
    fn check_output_size(&self, count: usize) -> Result<()> {
        self.limits.check_output_bytes(count.saturating_mul(self.channel_count * size_of::<f32>()))
    }

    /// Returns the corrupt ranges that start in the samples read since the last call, in seconds
    /// from the caller's time zero, and whether the last is the missing end of a truncated file.
    pub fn take_corrupt_ranges(&mut self) -> (Vec<Range<f64>>, bool) {
        let (rate, origin, first) = (self.rate, self.origin, self.requested.start);
        let is_at_end = self.blocks.is_empty() && self.next_batch.is_none();
        let read_end = if is_at_end { self.requested.end } else { self.cursor };
        let ranges = &mut self.track.corrupt_ranges;
        let count = ranges.partition_point(|range| to_sample_index(range.start, rate) < read_end);
        let is_truncated = self.track.is_truncated && count > 0 && count == ranges.len();
        // The missing end may be longer than its range, so it also concerns a later `start`.
        let ranges = ranges.drain(..count).zip(1..).filter(|(range, number)| {
            to_sample_index(range.end, rate) >= first || (is_truncated && *number == count)
        });
        (ranges.map(|(range, _)| range.start - origin..range.end - origin).collect(), is_truncated)
    }

    /// Decodes until the first block ends after the cursor. Returns false at the end of the stream.
    fn decode_to_cursor(&mut self, workers: &ThreadPool) -> Result<bool> {
        loop {
            let consumed_count = self.blocks.partition_point(|block| block.end <= self.cursor);
            self.blocks.drain(..consumed_count);
            match self.next_batch.take_if(|_| self.blocks.is_empty()) {
                Some(batch) => self.process_batch(batch, workers)?,
                None => return Ok(!self.blocks.is_empty()),
            }
        }
    }

    /// Resamples `batch` on one thread while another decodes the next. The last batch is empty.
    fn process_batch(&mut self, mut batch: Batch, workers: &ThreadPool) -> Result<()> {
        let (is_last, end) = (batch.is_empty(), self.requested.end as f64 / f64::from(self.rate));
        let decoding =
            Mutex::new((&mut self.track, &mut self.next_batch, &mut self.previous_batch));
        let resampling = Mutex::new((&mut self.segments, &mut self.blocks, &mut batch));
        workers.for_each(2, |task| {
            if task == 1 {
                let (segments, blocks, batch) = &mut *lock(&resampling);
                blocks.extend(segments.resample_frames(batch)?);
            } else if !is_last {
                let (track, next_batch, previous_batch) = &mut *lock(&decoding);
                **next_batch = Some(decode_batch(track, end, previous_batch)?);
            }
            Ok(())
        })?;
        self.previous_batch = batch;
        Ok(())
    }
}

/// Decodes the next frames. After `end` seconds it decodes one, as the filter needs only a few.
fn decode_batch(track: &mut Track<'_>, end: f64, previous_batch: &mut Batch) -> Result<Batch> {
    let mut batch = Batch::new();
    while let Some(timed) = track.decode_frame()? {
        let stop = end.min(batch.first().unwrap_or(&timed).start_seconds + MAX_BATCH_SECONDS);
        let frame_end = timed.start_seconds + timed.frame.duration_seconds();
        batch.push(timed);
        // Frees one frame at a time, so that the next frame reuses its memory.
        previous_batch.pop();
        if frame_end >= stop || batch.len() == MAX_BATCH_FRAME_COUNT {
            break;
        }
    }
    Ok(batch)
}

/// Returns the timestamp in seconds of the first displayed video frame, if the file has one.
fn find_video_start(reader: &Reader<'_>, container: Container) -> Result<Option<f64>> {
    /// More than the frames that can be decoded before the first one is displayed.
    const MAX_PACKET_COUNT: usize = 32;
    let video = container.can_hold_video().then(|| Demuxer::try_open_video(reader, container));
    let Some(mut video) = video.transpose()?.flatten() else { return Ok(None) };
    let (mut keyframe_ticks, mut displayed_ticks) = (None, Vec::new());
    while displayed_ticks.len() < MAX_PACKET_COUNT
        && let Some(packet) = video.read_packet()?
    {
        let ticks = packet.pts().or(packet.dts());
        keyframe_ticks = keyframe_ticks.or(ticks.filter(|_| packet.is_key()));
        // Frames before the first keyframe, in decode or presentation order, are undecodable.
        let is_decodable = keyframe_ticks.is_some() && ticks >= keyframe_ticks;
        displayed_ticks.extend(ticks.filter(|_| is_decodable && !packet.is_discarded()));
    }
    Ok(displayed_ticks.into_iter().min().map(|ticks| video.stream().time_base().to_seconds(ticks)))
}
