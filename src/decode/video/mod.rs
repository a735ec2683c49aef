//! Video metadata, and random access to frames with minimal decoding.
//!
//! Opening [scans](scan) the packets and builds an [index], which is plain data. A request is
//! [scheduled](schedule) as [GOPs](gop), each decoded from its keyframe.
//! `docs/video.md` describes the behaviour.

mod alpha;
mod animation;
mod bitstream;
mod cursor;
mod gop;
mod index;
mod nvdec;
mod order;
mod output;
mod packet_loss;
mod presentation;
mod sample;
mod scan;
mod schedule;
#[cfg(test)]
mod tests;
mod thread_allocation;
mod timing;
mod track;
mod zero_fill;

use std::collections::BTreeSet;
use std::sync::Mutex;

use animation::Animation;
pub(crate) use nvdec::Nvdec;
use output::Sink;
pub use output::{Decoding, StandIn, VideoInfo};
pub(crate) use schedule::DecodeResources;
use thread_allocation::CpuBudget;
use track::Track;

pub use crate::decode::ffmpeg::ffmpeg_version;
use crate::decode::{Encoded, Reader, truncation};
use crate::error::{Error, Result};
use crate::frame::Frame;
use crate::limits::Limits;
use crate::runtime::lock;
use crate::types::{MediaKind, OnDamage};

/// An open video. It holds no threads, locks or file offsets, so it survives a `fork`.
pub(crate) struct VideoReader<'a> {
    info: VideoInfo,
    content: Content<'a>,
    reader: Reader<'a>,
    /// Whether the file is shorter than its container declares.
    pub is_truncated: bool,
}

enum Content<'a> {
    Track(Box<Track<'a>>),
    Animation(Animation<'a>),
}

impl<'a> VideoReader<'a> {
    pub fn open(encoded: &Encoded<'a>, limits: &Limits) -> Result<Self> {
        // The detached clones share this reader's descriptor until it is dropped.
        let open_reader = encoded.open_pinned(MediaKind::Video)?;
        let reader = open_reader.detach();
        let mut is_truncated = false;
        let (content, info) = if animation::is_webp(&reader)? {
            let (animation, info) = Animation::open(reader.clone(), limits)?;
            (Content::Animation(animation), info)
        } else {
            let (track, info) = Track::open(reader.clone(), limits)?;
            is_truncated = truncation::is_truncated(&reader, track.container)?;
            (Content::Track(Box::new(track)), info)
        };
        let video = Self { info, content, reader, is_truncated };
        video.check_limits(limits).map(|()| video)
    }

    /// Checks the video against `limits`, which may differ from those that it was opened with.
    pub fn check_limits(&self, limits: &Limits) -> Result<()> {
        let VideoInfo { size, times, .. } = &self.info;
        limits.check_encoded_bytes(self.reader.len())?;
        limits.check_pixels(size.width, size.height)?;
        limits.check_frames(times.len())?;
        if let Content::Track(track) = &self.content {
            limits.check_streams(track.stream_count)?;
        }
        limits.check_seconds(times[times.len() - 1])
    }

    pub fn info(&self) -> &VideoInfo {
        &self.info
    }

    /// The bytes of the file, [detached](Reader::detach).
    pub fn reader(&self) -> &Reader<'a> {
        &self.reader
    }

    pub fn is_animation(&self) -> bool {
        matches!(self.content, Content::Animation(_))
    }

    /// The memory that must be available for one decoder with one thread.
    pub fn min_decoder_bytes(&self) -> usize {
        match &self.content {
            Content::Track(track) => track.footprint.required_bytes(),
            Content::Animation(animation) => animation.decoder_bytes,
        }
    }

    /// Estimates the peak memory of the CPU decoders for the frames `requested`. The other
    /// parameters correspond to the fields of [`DecodeResources`].
    pub fn estimate_decoder_bytes(
        &self,
        requested: &[usize],
        worker_count: usize,
        core_count: usize,
        max_bytes: usize,
    ) -> usize {
        let budget = CpuBudget { worker_count, core_count, max_bytes };
        match &self.content {
            Content::Track(track) => schedule::estimate_decoder_bytes(track, requested, budget),
            Content::Animation(animation) => animation.decoder_bytes,
        }
    }

    /// Decodes the frames `requested`, which are sorted and unique.
    ///
    /// `sink` is called once for each with its index in `requested`, on any worker thread and
    /// in any order. An error from it stops the work and is returned.
    pub fn decode_frames(
        &self,
        requested: &[usize],
        on_damage: OnDamage,
        resources: DecodeResources<'_>,
        sink: &Sink<'_>,
    ) -> Result<Decoding> {
        debug_assert!(requested.is_sorted_by(|a, b| a < b));
        let frame_count = self.info.times.len();
        if let Some(frame) = requested.iter().find(|&&frame| frame >= frame_count) {
            let message = format!("frame index must be less than {frame_count}, got {frame}");
            return Err(Error::argument(message));
        }
        let nvdec_frames = Mutex::new(BTreeSet::new());
        let sink = |index, frame: &Frame<'_>| {
            lock(&nvdec_frames).extend((!frame.is_on_host()).then_some(requested[index]));
            sink(index, &frame.clone().oriented(self.info.orientation))
        };
        let stand_ins = self.reader.read_unchanged(|_| match &self.content {
            Content::Track(track) => {
                schedule::decode_frames(track, requested, on_damage, resources, &sink)
            }
            Content::Animation(animation) => {
                animation.decode_frames(requested, on_damage, resources.reservation.cloned(), &sink)
            }
        })?;
        Ok(Decoding { stand_ins, nvdec_frames: lock(&nvdec_frames).iter().copied().collect() })
    }
}
