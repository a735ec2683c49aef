//! FFmpeg's NVDEC hwaccel in the engine's CUDA context, and the checks that a stream must pass.
//!
//! Every call here, and dropping a [`HwDeviceContext`] or anything decoded with it, can reach the
//! CUDA driver. The caller must hold a guard from [`Context::relax_capture_mode`].

use std::ffi::{CStr, c_int};
use std::ptr::null_mut;
use std::sync::{Arc, Mutex};

use cudarc::driver::sys;
use ffmpeg_next::ffi::{self, AVPixelFormat};

use super::codec::{Codec, CodecContext};
use super::raw::{Owned, check_pointer, check_status, read_enum, to_size, to_static_str};
use super::{CodecId, Picture, log};
use crate::cuda::{Context, Stream};
use crate::error::{Error, Result};
use crate::runtime::{MemoryReservation, lock};
use crate::types::Size;

/// Why NVDEC does not decode a GOP. The CPU decodes it instead, except after `Failed`.
#[derive(Debug, thiserror::Error)]
pub(crate) enum Rejection {
    #[error("only H.264, HEVC, VP9 and AV1 are supported")]
    Codec,
    #[error("the pixel format {0} is not 4:2:0 of 8 or 10 bits")]
    PixelFormat(&'static str),
    #[error("profile {0} is not supported")]
    Profile(c_int),
    #[error("the coded size {}x{} is odd", .0.width, .0.height)]
    OddSize(Size),
    #[error("the stream is monochrome")]
    Monochrome,
    #[error("the stream has film grain")]
    FilmGrain,
    #[error("the stream needs {0} surfaces, and at most 32 are supported")]
    SurfaceCount(usize),
    #[error("the size or format differs from that of the decoder")]
    FormatChange,
    #[error("the keyframe decodes differently than on the CPU: {0}")]
    KeyframeMismatch(String),
    #[error("the driver cannot create a decoder for this codec, size and bit depth")]
    DecoderCreation,
    #[error("the GOP does not start with an IDR picture, which needs FFmpeg 9.0")]
    OpenGop,
    #[error("the keyframe is corrupt or is split over two packets")]
    IncompleteKeyframe,
    #[error("decoding failed at packet {0}")]
    Packet(usize),
    #[error("all decoders are in use")]
    NoIdleDecoder,
    #[error("a decoder needs {0} bytes, which exceeds what remains of device_memory")]
    MemoryBudget(usize),
    #[error("the stream was rejected earlier")]
    RejectedEarlier,
    #[error(transparent)]
    Failed(#[from] Error),
}

/// The start of `AVCUDADeviceContext`, which the bindings omit.
#[repr(C)]
struct CudaDeviceContext {
    context: sys::CUcontext,
    stream: sys::CUstream,
}

/// The device context of one decoder, and the state that its callbacks keep.
pub(super) struct HwDeviceContext {
    device: Owned<ffi::AVBufferRef>,
    pub context: Arc<Context>,
    /// The stream on which decoded pictures become ready.
    pub stream: Stream,
    state: Mutex<CallbackState>,
}

#[derive(Default)]
struct CallbackState {
    surfaces: Option<Surfaces>,
    /// The first rejection by a callback.
    rejection: Option<Rejection>,
    /// The addresses of the decoder's own `AVFrame`s that were allocated for the latest packet.
    frame_addresses: Vec<usize>,
}

/// The decode surfaces of the driver's decoder.
struct Surfaces {
    count: usize,
    coded_size: Size,
    _memory: MemoryReservation,
}

impl HwDeviceContext {
    pub fn new(context: &Arc<Context>) -> Result<Self> {
        let stream = context.create_stream()?;
        let device_type = ffi::AVHWDeviceType::AV_HWDEVICE_TYPE_CUDA;
        // SAFETY: the reference is newly allocated.
        let device =
            unsafe { Owned::new(ffi::av_hwdevice_ctx_alloc(device_type), ffi::av_buffer_unref) };
        let device = device.map_err(|_| Error::Device("FFmpeg was built without CUDA".into()))?;
        // SAFETY: the device is of this type, and the context and the stream outlive it.
        let status = log::suppress_logs(|| unsafe {
            let hwctx = (*device.data.cast::<ffi::AVHWDeviceContext>()).hwctx;
            let cuda = CudaDeviceContext { context: context.raw(), stream: stream.raw() };
            hwctx.cast::<CudaDeviceContext>().write(cuda);
            ffi::av_hwdevice_ctx_init(device.as_ptr())
        });
        check_status(status, "FFmpeg cannot load the CUDA driver")?;
        Ok(Self { device, context: context.clone(), stream, state: Mutex::default() })
    }

    /// Creates an unopened context that decodes `codec` on this device.
    pub fn create_codec_context(&self, codec: &Codec) -> Result<CodecContext> {
        /// `AV_HWACCEL_FLAG_UNSAFE_OUTPUT`: outputs the mapped surface, as FFmpeg 5.1 always does.
        /// Without it, later versions copy each picture to a pool that has no size limit.
        const MAPPED_OUTPUT_FLAG: c_int = 1 << 3;
        let mut context = codec.create_context(find_nvdec_decoder(codec.id()).ok())?;
        // SAFETY: `self` owns a valid reference. The context frees the new one.
        let reference = unsafe { ffi::av_buffer_ref(self.device.as_ptr()) };
        context.hw_device_ctx = check_pointer(reference)?.as_ptr();
        context.hwaccel_flags |= MAPPED_OUTPUT_FLAG;
        // With the container's format here, the H.264 decoder may call `get_format` twice.
        context.pix_fmt = AVPixelFormat::AV_PIX_FMT_NONE;
        Ok(context)
    }

    /// The number of decode surfaces, once the first packet has been decoded.
    pub fn surface_count(&self) -> Option<usize> {
        lock(&self.state).surfaces.as_ref().map(|surfaces| surfaces.count)
    }

    pub fn take_rejection(&self) -> Option<Rejection> {
        lock(&self.state).rejection.take()
    }

    /// Decides in `get_format` whether FFmpeg may create the driver's decoder, and reserves its
    /// memory. That is allowed once, because new surfaces have undefined content.
    pub fn accept_sequence(&self, codec: &mut ffi::AVCodecContext, offers_cuda: bool) -> bool {
        let mut state = lock(&self.state);
        let surfaces = match (offers_cuda, &state.surfaces) {
            // After a failure to create the decoder, FFmpeg asks again without the CUDA format.
            (false, _) => Err(Rejection::DecoderCreation),
            (true, Some(_)) => Err(Rejection::FormatChange),
            (true, None) => self.reserve_surfaces(codec),
        };
        match surfaces {
            Ok(surfaces) => state.surfaces = Some(surfaces),
            Err(rejection) => _ = state.rejection.get_or_insert(rejection),
        }
        state.rejection.is_none()
    }

    /// Decides in `get_buffer2` whether `frame` may be decoded. AV1's decoder changes size without
    /// calling `get_format`, and would then read the surfaces with the wrong layout.
    pub fn accept_picture(&self, codec: &ffi::AVCodecContext, frame: *mut ffi::AVFrame) -> bool {
        let mut state = lock(&self.state);
        let surface_size = state.surfaces.as_ref().map(|surfaces| surfaces.coded_size);
        if surface_size == Some(to_size(codec.coded_width, codec.coded_height)) {
            state.frame_addresses.push(frame.expose_provenance());
        } else {
            state.rejection.get_or_insert(Rejection::FormatChange);
        }
        state.rejection.is_none()
    }

    /// Must be called before each packet.
    pub fn clear_frame_addresses(&self) {
        lock(&self.state).frame_addresses.clear();
    }

    /// References to the frames of the latest packet. FFmpeg does not reuse a frame's surface while
    /// one is alive, which the pictures that it outputs do not ensure in every version.
    ///
    /// # Safety
    ///
    /// The decoder must be open, and must not have been called since it decoded that packet.
    pub unsafe fn pin_surfaces(&self) -> Result<Vec<Picture>> {
        let addresses = std::mem::take(&mut lock(&self.state).frame_addresses);
        // SAFETY: these four decoders keep each `AVFrame` struct until they are closed.
        let frames = addresses
            .into_iter()
            .map(|address| unsafe { &*std::ptr::with_exposed_provenance::<ffi::AVFrame>(address) });
        frames.filter(|frame| !frame.buf[0].is_null()).map(Picture::from_reference).collect()
    }

    fn reserve_surfaces(&self, codec: &mut ffi::AVCodecContext) -> Result<Surfaces, Rejection> {
        /// FFmpeg adds these to the count that it reports.
        const WORKING_SURFACE_COUNT: usize = 3;
        /// FFmpeg 9.0 creates at most this many surfaces, and 5.1 any number.
        const MAX_SURFACE_COUNT: usize = 32;
        /// The driver's tables and bitstream buffers.
        const FIXED_BYTES: usize = 16 << 20;
        let (device, mut frames) = (self.device.as_ptr(), null_mut());
        // SAFETY: `get_format` may call this. It returns a reference to a frames context.
        let (pool_size, is_16_bit) = unsafe {
            let cuda = AVPixelFormat::AV_PIX_FMT_CUDA;
            ffi::avcodec_get_hw_frames_parameters(codec, device, cuda, &mut frames);
            let frames =
                Owned::new(frames, ffi::av_buffer_unref).or(Err(Rejection::DecoderCreation))?;
            let frames = &*frames.data.cast::<ffi::AVHWFramesContext>();
            let is_nv12 = read_enum(&frames.sw_format) == AVPixelFormat::AV_PIX_FMT_NV12 as u32;
            (frames.initial_pool_size as usize + WORKING_SURFACE_COUNT, !is_nv12)
        };
        if pool_size > MAX_SURFACE_COUNT {
            return Err(Rejection::SurfaceCount(pool_size));
        }
        let coded_size = to_size(codec.coded_width, codec.coded_height);
        let pitch = (coded_size.width << usize::from(is_16_bit)).next_multiple_of(512);
        let surface_bytes = pitch * coded_size.height.next_multiple_of(64) * 3 / 2;
        // A picture is mapped to one of as many output surfaces.
        let byte_count = 2 * pool_size * surface_bytes + FIXED_BYTES;
        let memory = self.context.device_budget.reserve(byte_count);
        let _memory = memory.map_err(|_| Rejection::MemoryBudget(byte_count))?;
        Ok(Surfaces { count: pool_size, coded_size, _memory })
    }
}

/// Loads NVIDIA's video library for the life of the process, and checks that FFmpeg can use CUDA.
pub(crate) fn load_nvdec(context: &Arc<Context>) -> Result<()> {
    // SAFETY: FFmpeg loads the same library. `dlerror` returns a string after a failure.
    unsafe {
        if libc::dlopen(c"libnvcuvid.so.1".as_ptr(), libc::RTLD_LAZY).is_null() {
            return Err(Error::Device(CStr::from_ptr(libc::dlerror()).to_string_lossy().into()));
        }
    }
    HwDeviceContext::new(context).map(drop)
}

/// FFmpeg's decoder that can pass `codec` to NVDEC. Older standards leave rounding to each decoder,
/// so NVDEC's pictures would differ from the CPU's.
pub(crate) fn find_nvdec_decoder(codec: CodecId) -> Result<&'static ffi::AVCodec, Rejection> {
    let name = match codec {
        CodecId::AV_CODEC_ID_H264 => c"h264",
        CodecId::AV_CODEC_ID_HEVC => c"hevc",
        CodecId::AV_CODEC_ID_VP9 => c"vp9",
        CodecId::AV_CODEC_ID_AV1 => c"av1",
        _ => return Err(Rejection::Codec),
    };
    // SAFETY: the name is a string, and the decoder is static.
    unsafe { ffi::avcodec_find_decoder_by_name(name.as_ptr()).as_ref() }.ok_or(Rejection::Codec)
}

/// Whether a flush makes FFmpeg recreate the driver's decoder. H.264 does so in 5.1 and not in 9.0.
pub(crate) fn flush_recreates_decoder(codec: CodecId) -> bool {
    const FFMPEG_9_AVCODEC_MAJOR: u32 = 63;
    // SAFETY: it returns a constant.
    let major_version = unsafe { ffi::avcodec_version() } >> 16;
    codec == CodecId::AV_CODEC_ID_H264 && major_version < FFMPEG_9_AVCODEC_MAJOR
}

/// Checks that a CPU decoder's stream is 4:2:0 of 8 or 10 bits in a common profile. FFmpeg passes
/// others to NVDEC with incomplete parameters.
pub(super) fn validate_format(
    codec: &ffi::AVCodecContext,
    keyframe: &Picture,
) -> Result<(), Rejection> {
    use AVPixelFormat::*;
    let profiles: &[c_int] = match codec.codec_id {
        // Baseline, Main and High. The higher bits are constraint flags.
        CodecId::AV_CODEC_ID_H264 => &[66, 77, 100],
        // Main and Main 10.
        CodecId::AV_CODEC_ID_HEVC => &[1, 2],
        _ => &[0, 2],
    };
    let (format, size, profile) = (keyframe.format(), keyframe.coded_size(), codec.profile & 0xff);
    if ![AV_PIX_FMT_YUV420P, AV_PIX_FMT_YUVJ420P, AV_PIX_FMT_YUV420P10LE].contains(&format) {
        // SAFETY: the name is static or null.
        Err(Rejection::PixelFormat(unsafe { to_static_str(ffi::av_get_pix_fmt_name(format)) }))
    } else if !profiles.contains(&profile) {
        Err(Rejection::Profile(profile))
    } else if (size.width | size.height) % 2 == 1 {
        Err(Rejection::OddSize(size))
    } else {
        Ok(())
    }
}
