//! Detects a file's container format, and describes its properties.

use std::ffi::CString;
use std::ptr::{null, null_mut};

use ffmpeg_next::ffi;

use super::headerless::HeaderlessFormat;
use super::io_context::IoContext;
use super::log::suppress_logs;
use super::raw::to_static_str;
use crate::decode::{Reader, mp4};
use crate::error::{Error, Result};
use crate::limits::Limits;

/// The demuxers allowed for video and audio. None opens other files, as playlists and scripts do.
const VIDEO_FORMATS: &str = "apng asf av1 avi bink cavsvideo dhav dirac dnxhd dv flic flv gif gxf \
    h261 h263 h264 hevc ivf live_flv m4v matroska mjpeg mov mpeg mpegts mpegvideo mpjpeg mxf nsv \
    nut obu ogg rm roq smk swf vc1 vc1test vvc wtv yuv4mpegpipe";

/// The demuxers allowed only for audio.
const AUDIO_FORMATS: &str = "aac ac3 aiff amr ape au avr caf dsf dss dts dtshd eac3 \
    flac ilbc ircam loas mlp mmf mp3 mpc mpc8 nistsphere oma pvf qcp shn sox tak truehd tta voc \
    w64 wav wv xwma";

pub(super) const HEADERLESS_HINT: &str = "; if it has no header, set the option headerless to its format and \
    sample rate, such as mulaw:8000";

/// A container format on the allow-list, or the demuxer and parameters of headerless audio.
#[derive(Clone, Copy)]
pub(crate) struct Container(
    pub(super) &'static ffi::AVInputFormat,
    pub(super) Option<HeaderlessFormat>,
);

// SAFETY: a demuxer's descriptor is constant.
unsafe impl Send for Container {}
// SAFETY: as for `Send`.
unsafe impl Sync for Container {}

impl Container {
    pub fn probe_video(reader: &Reader<'_>, limits: &Limits) -> Result<Self> {
        Self::probe(reader, limits, false)
    }

    /// Detects the format of an audio file or a video.
    pub fn probe_audio(reader: &Reader<'_>, limits: &Limits) -> Result<Self> {
        Self::probe(reader, limits, true)
    }

    pub fn from_headerless(format: HeaderlessFormat) -> Result<Self> {
        let name = CString::new(format.name).unwrap_or_default();
        // SAFETY: `name` is a C string, and the returned descriptor is static.
        let demuxer = unsafe { ffi::av_find_input_format(name.as_ptr()).as_ref() };
        let missing_error = || Error::media(format!("no demuxer for the format {}", format.name));
        Ok(Self(demuxer.ok_or_else(missing_error)?, Some(format)))
    }

    fn probe(reader: &Reader<'_>, limits: &Limits, is_audio: bool) -> Result<Self> {
        let mut io = IoContext::new(reader.clone())?;
        let mut format = null();
        // SAFETY: the I/O context is open, and the returned descriptor is static.
        let container = suppress_logs(|| unsafe {
            ffi::av_probe_input_buffer2(io.as_ptr(), &mut format, null(), null_mut(), 0, 0);
            format.as_ref().map(|format| Self(format, None))
        });
        io.check_error()?;
        let (noun, kind) = if is_audio { ("audio", "audio") } else { ("a video", "video") };
        let message = match container {
            Some(found) if found.can_hold_video() || (is_audio && found.is_in(AUDIO_FORMATS)) => {
                if found.has_packet_index() {
                    mp4::check_tables(reader, limits)?;
                }
                return Ok(found);
            }
            Some(found) if found.name().ends_with("_pipe") => {
                return Err(Error::media(format!("a still image, not {noun}")));
            }
            Some(found) => format!("the format {} is not read as {kind}", found.name()),
            None => format!("not {noun} of a known format"),
        };
        Err(Error::media(if is_audio { message + HEADERLESS_HINT } else { message }))
    }

    fn is_in(self, names: &str) -> bool {
        names.split(' ').any(|name| name == self.name())
    }

    pub fn can_hold_video(self) -> bool {
        self.is_in(VIDEO_FORMATS)
    }

    /// The first of FFmpeg's names for the format: `mov` covers MP4, and `matroska` covers WebM.
    pub fn name(self) -> &'static str {
        // SAFETY: the name is static.
        unsafe { to_static_str(self.0.name) }.split(',').next().unwrap_or_default()
    }

    /// Whether the header indexes every packet, so that a scan need not read their payloads.
    pub fn has_packet_index(self) -> bool {
        self.name() == "mov"
    }

    /// Whether it is an MPEG program or transport stream, whose timestamps may be discontinuous.
    pub fn is_broadcast(self) -> bool {
        matches!(self.name(), "mpeg" | "mpegts")
    }

    /// Whether it is a sequence of audio frames without a container, to which tags are appended.
    pub fn is_raw_audio(self) -> bool {
        self.is_in("aac ac3 dts eac3 flac loas mp3 wv")
    }

    pub fn is_headerless(self) -> bool {
        self.1.is_some()
    }

    /// Whether its header declares the exact number of samples, if it declares any.
    pub fn declares_sample_count(self) -> bool {
        self.is_in("ape flac mp3 nistsphere tak tta wv")
    }

    /// Whether reading can resume at any packet's file offset, but timestamp seeks are unreliable.
    pub fn seeks_by_offset(self) -> bool {
        self.is_broadcast() || self.0.flags & ffi::AVFMT_NOTIMESTAMPS != 0
    }
}
