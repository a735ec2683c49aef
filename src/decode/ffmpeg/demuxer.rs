//! Reads the packets of one video or audio stream from a container.
//!
//! `avformat_find_stream_info` is never called: it decodes, and the packet scan finds out more.

use std::ffi::{c_char, c_int};
use std::ptr::null;

use ffmpeg_next::format::context::Input;
use ffmpeg_next::packet::Mut;
use ffmpeg_next::{Dictionary, ffi};

use super::container::HEADERLESS_HINT;
use super::io_context::IoContext;
use super::raw::{check_pointer, check_status};
use super::stream::IndexEntry;
use super::{Container, Packet, Stream, log};
use crate::decode::Reader;
use crate::error::{Error, Result};
use crate::runtime::deadline;

/// The number of consecutive failed reads that counts as the end of the file.
const MAX_READ_ERROR_COUNT: usize = 64;

pub(crate) struct Demuxer<'a> {
    // Declared before `io`, which must outlive it.
    input: Input,
    io: IoContext<'a>,
    pub container: Container,
    stream_index: usize,
    /// The packet that was read to find the stream.
    first_packet: Option<Packet>,
    has_data_loss: bool,
}

// SAFETY: FFmpeg's objects have no thread affinity, and `io` holds a `Reader`, which is `Send`.
unsafe impl Send for Demuxer<'_> {}

impl<'a> Demuxer<'a> {
    /// Opens the main video stream.
    pub fn open_video(reader: &Reader<'a>, container: Container) -> Result<Self> {
        Self::try_open_video(reader, container)?.ok_or_else(|| Error::media("no video stream"))
    }

    /// Like [`Self::open_video`], but returns `None` if the file has no video stream.
    pub fn try_open_video(reader: &Reader<'a>, container: Container) -> Result<Option<Self>> {
        let mut demuxer = Self::new(reader, container, !container.has_packet_index())?;
        if demuxer.has_stream_list() {
            let index = demuxer.find_video_stream(None);
            return Ok(index.map(|index| demuxer.select_stream(index, None)));
        }
        let packet = demuxer.find_packet(|stream| stream.is_video())?;
        Ok(packet.map(|packet| demuxer.select_stream(packet.stream(), Some(packet))))
    }

    /// Returns the index of the main video stream, among those with this `id` if it is given.
    pub fn find_video_stream(&self, id: Option<u32>) -> Option<usize> {
        let is_match =
            |stream: &Stream<'_>| stream.is_video() && id.is_none_or(|id| stream.id() == id);
        let videos = self.input.streams().map(Stream).filter(is_match);
        videos.max_by_key(Stream::video_priority).map(|stream| stream.index())
    }

    /// Opens a file for the caller to [select](Self::select_stream) one of its audio streams.
    pub fn open_audio(reader: &Reader<'a>, container: Container) -> Result<Self> {
        // The ADTS demuxer returns complete frames, and a parser would hide skipped bytes.
        let mut demuxer = Self::new(reader, container, container.name() != "aac")?;
        if demuxer.has_stream_list() {
            demuxer.discard_streams(|stream| !stream.is_audio());
        }
        Ok(demuxer)
    }

    fn new(reader: &Reader<'a>, container: Container, use_parser: bool) -> Result<Self> {
        let mut io = IoContext::new(reader.clone())?;
        let mut options = Dictionary::new();
        if let Some(format) = container.1 {
            options.set("sample_rate", &format.rate.to_string());
            options.set("ch_layout", &format!("{}C", format.channel_count));
        }
        // SAFETY: `io` outlives the context, which FFmpeg frees on failure and `Input` otherwise.
        let input: Result<_> = log::suppress_logs(|| unsafe {
            let mut context = check_pointer(ffi::avformat_alloc_context())?.as_ptr();
            (*context).pb = io.as_ptr();
            (*context).io_open = Some(reject_open);
            if !use_parser {
                (*context).flags |= ffi::AVFMT_FLAG_NOPARSE;
            }
            let mut options = options.disown();
            let status = ffi::avformat_open_input(&mut context, null(), container.0, &mut options);
            ffi::av_dict_free(&mut options);
            let name = container.name();
            // Arbitrary bytes can be detected as MP3.
            if status < 0 && name == "mp3" {
                return Err(Error::media(format!("no MP3 frames found{HEADERLESS_HINT}")));
            }
            check_status(status, format_args!("the {name} header is missing or corrupt"))?;
            // Each later read is of one packet, which needs no copy through the I/O buffer.
            (*io.as_ptr()).direct = container.has_packet_index().into();
            Ok(Input::wrap(context))
        });
        io.check_error()?;
        let input = input?;
        Ok(Self { input, io, container, stream_index: 0, first_packet: None, has_data_loss: false })
    }

    /// Restricts reading to the stream `index`, whose `first_packet` has been read already.
    pub fn select_stream(mut self, index: usize, first_packet: Option<Packet>) -> Self {
        (self.stream_index, self.first_packet) = (index, first_packet);
        self.discard_streams(|stream| stream.index() != index);
        self
    }

    fn discard_streams(&mut self, should_discard: impl Fn(&Stream<'_>) -> bool) {
        use ffi::AVDiscard::{AVDISCARD_ALL, AVDISCARD_DEFAULT};
        for stream in self.input.streams().map(Stream) {
            let discard = if should_discard(&stream) { AVDISCARD_ALL } else { AVDISCARD_DEFAULT };
            // SAFETY: `self` is borrowed mutably, and FFmpeg lets callers set this field.
            unsafe { (*stream.0.as_ptr().cast_mut()).discard = discard };
        }
    }

    /// Whether the streams, and which of them are in use, are known without reading packets.
    pub fn has_stream_list(&self) -> bool {
        // SAFETY: the context is open.
        let flags = unsafe { (*self.input.as_ptr()).ctx_flags };
        flags & ffi::AVFMTCTX_NOHEADER == 0 && !self.container.is_broadcast()
    }

    /// The number of streams found so far.
    pub fn stream_count(&self) -> usize {
        self.input.nb_streams() as usize
    }

    /// The audio streams found so far.
    pub fn audio_streams(&self) -> impl Iterator<Item = Stream<'_>> {
        self.input.streams().map(Stream).filter(Stream::is_audio)
    }

    /// The selected stream.
    pub fn stream(&self) -> Stream<'_> {
        Stream(self.input.stream(self.stream_index).expect("FFmpeg never removes a stream"))
    }

    /// Returns the duration that the header declares for the stream that starts at `first_packet`.
    /// It is zero for a format in which a file that was written to a pipe may declare any duration.
    pub fn get_declared_seconds(&self, first_packet: &Packet) -> f64 {
        let stream = self.stream();
        let to_seconds = |ticks| stream.time_base().to_seconds(ticks);
        let end = match self.container.name() {
            "mov" => stream.last_index_entry().map(|entry| to_seconds(entry.ticks)),
            "matroska" => Some(self.input.duration() as f64 / f64::from(ffi::AV_TIME_BASE)),
            name if matches!(name, "ogg" | "wav") || self.container.declares_sample_count() => {
                Some(to_seconds(stream.0.duration()))
            }
            _ => None,
        };
        end.map_or(0.0, |end| (end - to_seconds(first_packet.pts().unwrap_or(0).max(0))).max(0.0))
    }

    /// Returns the next packet of the selected stream, or `None` at its end.
    pub fn read_packet(&mut self) -> Result<Option<Packet>> {
        let index = self.stream_index;
        match self.first_packet.take() {
            None => self.find_packet(|stream| stream.index() == index),
            packet => Ok(packet),
        }
    }

    /// Returns the next packet of any audio stream.
    pub fn read_audio_packet(&mut self) -> Result<Option<Packet>> {
        self.find_packet(|stream| stream.is_audio())
    }

    /// Reads the next packet, which is number `index` of the stream. Its payload is skipped if the
    /// header indexes it and `needs_payload(entry)` is false.
    pub fn read_packet_metadata(
        &mut self,
        index: usize,
        needs_payload: impl FnOnce(&IndexEntry) -> bool,
    ) -> Result<Option<Packet>> {
        let entry = self.stream().get_index_entry(index);
        let entry = entry.filter(|_| self.container.has_packet_index());
        let Some(entry) = entry.filter(|entry| !needs_payload(entry)) else {
            return self.read_packet();
        };
        let start = entry.offset as u64;
        self.io.set_skipped_range(start..start.saturating_add(entry.size));
        let mut packet = self.read_packet();
        self.io.set_skipped_range(0..0);
        if let Ok(Some(packet)) = &mut packet {
            packet.is_payload_skipped = true;
        }
        packet
    }

    /// Reads up to the next packet of a stream that satisfies `predicate`.
    fn find_packet(&mut self, predicate: impl Fn(Stream<'_>) -> bool) -> Result<Option<Packet>> {
        let mut error_count = 0;
        while error_count < MAX_READ_ERROR_COUNT {
            // A skipped payload causes no read, so the reader does not check the deadline.
            deadline::check()?;
            let mut packet = Packet::new();
            // SAFETY: the context is open, and the packet is empty.
            let (status, has_logged_error) = unsafe {
                let (context, packet) = (self.input.as_mut_ptr(), packet.as_mut_ptr());
                log::detect_logged_error(context, || ffi::av_read_frame(context, packet))
            };
            self.io.check_error()?;
            self.has_data_loss |= has_logged_error || (status < 0 && status != ffi::AVERROR_EOF);
            match status {
                ffi::AVERROR_EOF => break,
                ..0 => error_count += 1,
                _ if self.input.stream(packet.stream()).map(Stream).is_some_and(&predicate) => {
                    return Ok(Some(packet));
                }
                _ => error_count = 0,
            }
        }
        Ok(None)
    }

    /// Returns whether corrupt data was skipped since the last call. Demuxers only log that.
    pub fn take_data_loss_flag(&mut self) -> bool {
        std::mem::take(&mut self.has_data_loss)
    }

    /// Tries to seek to or before the packet with this file `offset` and timestamp. The caller must
    /// determine where reading resumes.
    pub fn seek_to_packet(&mut self, offset: Option<i64>, ticks: Option<i64>) -> Result<bool> {
        match (self.container.seeks_by_offset(), offset, ticks) {
            (true, Some(offset), _) => self.seek_to_offset(offset),
            (false, _, Some(ticks)) => self.seek_frame(ticks, ffi::AVSEEK_FLAG_BACKWARD),
            _ => Ok(false),
        }
    }

    /// Tries to resume reading at a byte offset.
    pub fn seek_to_offset(&mut self, offset: i64) -> Result<bool> {
        self.seek_frame(offset, ffi::AVSEEK_FLAG_BYTE)
    }

    fn seek_frame(&mut self, target: i64, flags: c_int) -> Result<bool> {
        self.first_packet = None;
        // SAFETY: the context is open and has this stream.
        let status = log::suppress_logs(|| unsafe {
            ffi::av_seek_frame(self.input.as_mut_ptr(), self.stream_index as c_int, target, flags)
        });
        self.io.check_error().map(|()| status >= 0)
    }
}

/// The `io_open` callback. It blocks external references, such as those of a QuickTime file.
unsafe extern "C" fn reject_open(
    _: *mut ffi::AVFormatContext,
    _: *mut *mut ffi::AVIOContext,
    _: *const c_char,
    _: c_int,
    _: *mut *mut ffi::AVDictionary,
) -> c_int {
    ffi::AVERROR_PROTOCOL_NOT_FOUND
}
