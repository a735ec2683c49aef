//! Decodes packets to audio frames in the codec's own sample format, rate and channel layout.

use std::ffi::c_int;
use std::ptr::null;

use ffmpeg_next::ffi;
use ffmpeg_next::packet::Ref;

use super::codec::CodecContext;
use super::raw::{Owned, allocate_frame};
use super::{Codec, CodecId, Packet, TimeBase, log};
use crate::error::Result;

/// The maximum number of samples in one frame, over all channels. It amounts to minutes of audio.
const MAX_FRAME_SAMPLES: i64 = 1 << 25;

pub(crate) struct AudioFrame(pub(super) Owned<ffi::AVFrame>);

impl AudioFrame {
    /// The sample rate in Hz, which is at least 1.
    pub fn sample_rate(&self) -> u32 {
        self.0.sample_rate.max(1) as u32
    }

    pub fn duration_seconds(&self) -> f64 {
        f64::from(self.0.nb_samples) / f64::from(self.sample_rate())
    }

    /// The packet's timestamp, advanced past any samples that the decoder has trimmed.
    pub fn pts(&self) -> Option<i64> {
        Some(self.0.pts).filter(|&ticks| ticks != ffi::AV_NOPTS_VALUE)
    }
}

pub(crate) struct AudioDecoder {
    context: CodecContext,
    has_error: bool,
}

impl AudioDecoder {
    pub fn new(codec: &Codec, TimeBase { num, den }: TimeBase) -> Result<Self> {
        let mut context = codec.create_context(None)?;
        context.pkt_timebase = ffi::AVRational { num, den };
        context.max_samples = MAX_FRAME_SAMPLES;
        // Decoders report concealed errors only in the log, which is checked on the calling thread.
        (context.thread_count, context.log_level_offset) = (1, 0);
        // A frame that fails its checksum would otherwise be output as noise. MP3 is not listed,
        // because some encoders write wrong checksums.
        if matches!(codec.name(), "ac3" | "eac3" | "flac" | "tta" | "wavpack") {
            context.err_recognition |= ffi::AV_EF_CRCCHECK | ffi::AV_EF_EXPLODE;
        }
        codec.open_context(&mut context).map(|()| Self { context, has_error: false })
    }

    /// Sends `packet`, or the end of the stream for `None`. All frames must have been received.
    pub fn send_packet(&mut self, packet: Option<&Packet>) {
        // FFmpeg treats an empty packet as the end of the stream.
        if packet.is_none_or(|packet| packet.size() > 0) {
            let packet = packet.map_or(null(), |packet| packet.as_ptr());
            // SAFETY: the decoder is open, and the packet is valid or null.
            let send = |context| unsafe { ffi::avcodec_send_packet(context, packet) };
            let status = self.record_logged_error(send);
            self.has_error |= status < 0;
        }
    }

    /// Returns the next frame, or `None` once the last packet is consumed.
    pub fn receive_frame(&mut self) -> Result<Option<AudioFrame>> {
        use CodecId::{AV_CODEC_ID_MP1, AV_CODEC_ID_MP2, AV_CODEC_ID_MP3};
        /// After this many consecutive errors, the rest of the packet is dropped.
        const MAX_ERROR_COUNT: usize = 64;
        let (mut frame, codec_id) = (allocate_frame()?, self.context.codec_id);
        for _ in 0..MAX_ERROR_COUNT {
            // SAFETY: the decoder is open, and the frame is empty.
            let receive = |context| unsafe { ffi::avcodec_receive_frame(context, frame.as_ptr()) };
            match self.record_logged_error(receive) {
                0.. => {
                    // MPEG audio labels the first frame after a rate change with the previous rate.
                    if [AV_CODEC_ID_MP1, AV_CODEC_ID_MP2, AV_CODEC_ID_MP3].contains(&codec_id) {
                        frame.sample_rate = self.context.sample_rate;
                    }
                    return Ok(Some(AudioFrame(frame)));
                }
                ffi::AVERROR_EOF => return Ok(None),
                status if status == ffi::AVERROR(ffi::EAGAIN) => return Ok(None),
                _ => self.has_error = true,
            }
        }
        self.flush_buffers();
        Ok(None)
    }

    /// Returns whether the decoder has returned or logged an error since the last call.
    pub fn take_error_flag(&mut self) -> bool {
        std::mem::take(&mut self.has_error)
    }

    /// Discards the decoder's state, so that it can continue at any packet.
    pub fn flush_buffers(&mut self) {
        // SAFETY: the decoder is open.
        log::suppress_logs(|| unsafe { ffi::avcodec_flush_buffers(self.context.as_ptr()) });
    }

    fn record_logged_error(&mut self, call: impl Fn(*mut ffi::AVCodecContext) -> c_int) -> c_int {
        let context = self.context.as_ptr();
        let (status, has_logged_error) = log::detect_logged_error(context, || call(context));
        self.has_error |= has_logged_error;
        status
    }
}
