//! A stream's codec parameters, from which decoder contexts are created.

use std::ffi::c_int;
use std::ptr::{null, null_mut};

use ffmpeg_next::ffi;

use super::raw::{Owned, check_status, read_enum, to_size, to_slice, to_static_str};
use super::{CodecId, log};
use crate::error::{Error, Result};
use crate::types::Size;

/// The maximum size of H.264's decoded picture buffer, which also bounds the reorder depth.
pub(super) const MAX_REFERENCE_COUNT: usize = 16;

const COPY_ERROR: &str = "cannot copy the codec parameters";

pub(super) type CodecContext = Owned<ffi::AVCodecContext>;

pub(crate) struct Codec(Owned<ffi::AVCodecParameters>);

/// The fields of a [`Codec`] that affect the decoded pictures.
#[derive(Clone, PartialEq)]
pub(crate) struct CodecParameters {
    integer_fields: [u32; 5],
    extradata: Vec<u8>,
}

impl Codec {
    pub(super) fn new(parameters: &ffi::AVCodecParameters) -> Result<Self> {
        // SAFETY: a deep copy into a new allocation.
        unsafe {
            let copy = Owned::new(ffi::avcodec_parameters_alloc(), ffi::avcodec_parameters_free)?;
            check_status(ffi::avcodec_parameters_copy(copy.as_ptr(), parameters), COPY_ERROR)?;
            Ok(Self(copy))
        }
    }

    pub fn id(&self) -> CodecId {
        self.0.codec_id
    }

    pub fn name(&self) -> &'static str {
        // SAFETY: the name is static.
        unsafe { to_static_str(ffi::avcodec_get_name(self.id())) }
    }

    /// Whether its decoder may use more than one thread.
    pub fn supports_threads(&self) -> bool {
        const THREAD_FLAGS: u32 = ffi::AV_CODEC_CAP_FRAME_THREADS
            | ffi::AV_CODEC_CAP_SLICE_THREADS
            | ffi::AV_CODEC_CAP_OTHER_THREADS;
        let capabilities = find_decoder(self.id()).map_or(0, |decoder| decoder.capabilities);
        // With frame threads, the MPEG-4 decoder loses the flag that reports error concealment.
        self.id() != CodecId::AV_CODEC_ID_MPEG4 && capabilities as u32 & THREAD_FLAGS != 0
    }

    /// The size that the container declares, or zero.
    pub fn size(&self) -> Size {
        to_size(self.0.width, self.0.height)
    }

    /// The global headers.
    pub fn extradata(&self) -> &[u8] {
        // SAFETY: the parameters own `extradata_size` bytes at `extradata`.
        unsafe { to_slice(self.0.extradata, self.0.extradata_size as usize) }
    }

    pub fn parameters(&self) -> CodecParameters {
        let ffi::AVCodecParameters { color_range, color_space, color_trc, .. } = &*self.0;
        let (id, delay) = (read_enum(&self.0.codec_id), self.0.video_delay as u32);
        let integer_fields =
            [id, delay, read_enum(color_range), read_enum(color_space), read_enum(color_trc)];
        CodecParameters { integer_fields, extradata: self.extradata().into() }
    }

    /// Sets how many frames the H.264 decoder buffers. If it has to infer that, it drops frames.
    pub fn set_reorder_depth(&mut self, frame_count: usize) {
        if self.id() == CodecId::AV_CODEC_ID_H264 {
            self.0.video_delay = frame_count.min(MAX_REFERENCE_COUNT) as c_int;
        }
    }

    /// Creates an unopened context for `decoder`, or else for the default decoder, if there is one.
    pub(super) fn create_context(&self, decoder: Option<&ffi::AVCodec>) -> Result<CodecContext> {
        let decoder = decoder.or(find_decoder(self.id())).map_or(null(), std::ptr::from_ref);
        // SAFETY: the context is newly allocated. A null decoder is allowed.
        unsafe {
            let mut context =
                Owned::new(ffi::avcodec_alloc_context3(decoder), ffi::avcodec_free_context)?;
            context.log_level_offset = log::SILENT_LOG_OFFSET;
            let status = ffi::avcodec_parameters_to_context(context.as_ptr(), &*self.0);
            check_status(status, COPY_ERROR).map(|()| context)
        }
    }

    /// Opens the decoder of a `context` from [`Self::create_context`].
    pub(super) fn open_context(&self, context: &mut CodecContext) -> Result<()> {
        if context.codec.is_null() {
            return Err(Error::media(format!("no decoder for the codec {}", self.name())));
        }
        // SAFETY: the context was allocated for its decoder.
        let open = || unsafe { ffi::avcodec_open2(context.as_ptr(), null(), null_mut()) };
        let status = log::suppress_logs(open);
        check_status(status, format_args!("cannot open the {} decoder", self.name()))
    }
}

pub(super) fn find_decoder(id: CodecId) -> Option<&'static ffi::AVCodec> {
    // SAFETY: decoder descriptors are static.
    unsafe { ffi::avcodec_find_decoder(id).as_ref() }
}
