//! The container's metadata for one stream.

use std::cmp::Reverse;
use std::ffi::c_int;

use ffmpeg_next::ffi;

use super::codec::{Codec, find_decoder};
use super::raw::{read_enum, to_ratio, to_slice};
use crate::error::{Error, Result};
use crate::types::Orientation;

/// The duration of one timestamp tick: `num / den` seconds.
#[derive(Clone, Copy)]
pub(crate) struct TimeBase {
    pub num: i32,
    pub den: i32,
}

impl TimeBase {
    pub fn to_seconds(self, ticks: i64) -> f64 {
        // This order of operations makes the frame rate bit-exact with torchcodec's.
        ticks as f64 * f64::from(self.num) / f64::from(self.den)
    }
}

/// An entry of the container's index.
pub(crate) struct IndexEntry {
    pub offset: i64,
    pub size: u64,
    pub ticks: i64,
    pub is_keyframe: bool,
}

pub(crate) struct Stream<'a>(pub(super) ffmpeg_next::Stream<'a>);

impl Stream<'_> {
    fn raw(&self) -> &ffi::AVStream {
        // SAFETY: the stream lives as long as the borrowed context.
        unsafe { &*self.0.as_ptr() }
    }

    fn parameters(&self) -> &ffi::AVCodecParameters {
        // SAFETY: the parameters live as long as their stream.
        unsafe { &*self.raw().codecpar }
    }

    /// The index among all streams of the file.
    pub fn index(&self) -> usize {
        self.0.index()
    }

    /// The container's identifier, such as the ID of an MP4 track.
    pub fn id(&self) -> u32 {
        self.raw().id as u32
    }

    pub(super) fn is_audio(&self) -> bool {
        self.parameters().codec_type == ffi::AVMediaType::AVMEDIA_TYPE_AUDIO
    }

    /// Whether it is a video stream other than cover art or thumbnails.
    pub(super) fn is_video(&self) -> bool {
        const ART_FLAGS: c_int =
            ffi::AV_DISPOSITION_ATTACHED_PIC | ffi::AV_DISPOSITION_TIMED_THUMBNAILS;
        self.parameters().codec_type == ffi::AVMediaType::AVMEDIA_TYPE_VIDEO
            && !self.has_disposition(ART_FLAGS)
    }

    /// A sort key that is greatest for the audio stream that a player would choose.
    pub fn audio_priority(&self) -> impl Ord + use<> {
        const SUPPLEMENTARY_FLAGS: c_int = ffi::AV_DISPOSITION_COMMENT
            | ffi::AV_DISPOSITION_HEARING_IMPAIRED
            | ffi::AV_DISPOSITION_VISUAL_IMPAIRED;
        let has_decoder = find_decoder(self.parameters().codec_id).is_some();
        let is_default = self.has_disposition(ffi::AV_DISPOSITION_DEFAULT);
        (has_decoder, is_default, !self.has_disposition(SUPPLEMENTARY_FLAGS), Reverse(self.index()))
    }

    /// A sort key that is greatest for the main video stream.
    pub(super) fn video_priority(&self) -> impl Ord + use<> {
        let pixel_count = i64::from(self.parameters().width) * i64::from(self.parameters().height);
        let is_default = self.has_disposition(ffi::AV_DISPOSITION_DEFAULT);
        (self.0.frames() != 1, is_default, pixel_count, Reverse(self.index()))
    }

    fn has_disposition(&self, flags: c_int) -> bool {
        self.raw().disposition & flags != 0
    }

    /// Copies the codec parameters, which some containers know only after the first packet.
    pub fn codec(&self) -> Result<Codec> {
        Codec::new(self.parameters())
    }

    /// The size in bytes of an audio stream's smallest unit, and at least 1.
    pub fn block_size(&self) -> i64 {
        self.parameters().block_align.max(1).into()
    }

    pub fn time_base(&self) -> TimeBase {
        let ffi::AVRational { num, den } = self.raw().time_base;
        TimeBase { num: num.max(1), den: den.max(1) }
    }

    /// The width of a pixel divided by its height, if the container declares it.
    pub fn sample_aspect_ratio(&self) -> Option<f64> {
        to_ratio(self.raw().sample_aspect_ratio)
    }

    /// Returns an empty slice if the stream has no side data of this `kind`.
    fn get_side_data(&self, kind: ffi::AVPacketSideDataType) -> &[u8] {
        // SAFETY: side data lives as long as its stream, and has the declared size.
        unsafe {
            let mut entries = self.0.side_data().map(|entry| &*entry.as_ptr());
            let entry = entries.find(|entry| read_enum(&entry.type_) == kind as u32);
            entry.map_or(&[], |entry| to_slice(entry.data, entry.size))
        }
    }

    /// Rejects Dolby Vision whose base layer is IPT, which only its metadata can convert.
    pub fn check_dolby_vision(&self) -> Result<()> {
        // The fields `dv_profile` and `dv_bl_signal_compatibility_id`.
        match *self.get_side_data(ffi::AVPacketSideDataType::AV_PKT_DATA_DOVI_CONF) {
            [_, _, profile @ 5, ..] | [_, _, profile @ (10 | 20), _, _, _, _, 0, ..] => {
                Err(Error::media(format!(
                    "Dolby Vision profile {profile} without a YCbCr base layer is not supported"
                )))
            }
            _ => Ok(()),
        }
    }

    /// The display matrix, rounded to a multiple of 90 degrees.
    pub fn orientation(&self) -> Orientation {
        let matrix = self.get_side_data(ffi::AVPacketSideDataType::AV_PKT_DATA_DISPLAYMATRIX);
        let matrix = bytemuck::try_pod_read_unaligned::<[i32; 9]>(matrix);
        // The stored point (x, y) is displayed at (ax + cy, bx + dy).
        let [a, b, _, c, d, ..] = matrix.unwrap_or_default().map(i64::from);
        let transpose = b.abs() + c.abs() > a.abs() + d.abs();
        let (x, y) = if transpose { (b, c) } else { (a, d) };
        Orientation { flip_x: x < 0, flip_y: y < 0, transpose }
    }

    pub fn index_entry_count(&self) -> usize {
        // SAFETY: the stream is valid.
        unsafe { ffi::avformat_index_get_entries_count(self.0.as_ptr()) as usize }
    }

    pub fn get_index_entry(&self, index: usize) -> Option<IndexEntry> {
        let index = index.try_into().ok()?;
        // SAFETY: FFmpeg checks the bounds, and the entry is copied before any other call.
        let entry =
            unsafe { ffi::avformat_index_get_entry(self.0.as_ptr().cast_mut(), index).as_ref() }?;
        let (offset, size, ticks) = (entry.pos, entry.size() as u64, entry.timestamp);
        let is_keyframe = entry.flags() & ffi::AVINDEX_KEYFRAME != 0;
        Some(IndexEntry { offset, size, ticks, is_keyframe })
    }

    pub fn last_index_entry(&self) -> Option<IndexEntry> {
        self.get_index_entry(self.index_entry_count().checked_sub(1)?)
    }
}
