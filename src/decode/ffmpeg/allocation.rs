//! The `get_buffer2` and `get_format` callbacks, which check a picture before it is allocated.

use std::ffi::c_int;
use std::sync::{Arc, OnceLock};

use ffmpeg_next::ffi::{self, AVPixelFormat};

use super::codec::MAX_REFERENCE_COUNT;
use super::frame_pool::FrameBufferPool;
use super::hwaccel::HwDeviceContext;
use super::pixel_format::iterate_formats;
use super::raw::{read_enum, to_ratio, to_size};
use super::{CodecId, log, picture};
use crate::error::Result;
use crate::frame::Transfer;
use crate::limits::Limits;
use crate::types::Size;

/// The properties of a picture that a decoder knows before it decodes the pixels.
#[derive(Clone, Copy, Debug)]
pub(crate) struct PictureHeader {
    pub size: Size,
    /// The width of a pixel divided by its height.
    pub sample_aspect_ratio: Option<f64>,
    pub is_hdr: bool,
    /// The size of its samples in host memory.
    pub byte_count: usize,
    /// The number of reference pictures. Only the H.264 decoder reports it.
    pub reference_count: usize,
    /// Whether the output order may differ from the decode order.
    pub has_reordering: bool,
}

impl PictureHeader {
    pub(super) fn from_context(context: &ffi::AVCodecContext) -> Self {
        // SAFETY: the function is pure, and fails for an unknown format.
        let byte_count = log::suppress_logs(|| unsafe {
            ffi::av_image_get_buffer_size(context.pix_fmt, context.width, context.height, 1)
        });
        Self {
            size: to_size(context.width, context.height),
            sample_aspect_ratio: to_ratio(context.sample_aspect_ratio),
            is_hdr: Transfer::from_h273_code(read_enum(&context.color_trc)) != Transfer::Sdr,
            byte_count: byte_count.max(0) as usize,
            reference_count: context.refs.clamp(0, MAX_REFERENCE_COUNT as c_int) as usize,
            has_reordering: context.has_b_frames > 0,
        }
    }
}

/// Decides whether a decoder may allocate a picture. The decoder's threads share it.
#[derive(Default)]
pub(super) struct AllocationPolicy {
    pub limits: Limits,
    /// Pictures of this many bytes or more are rejected.
    pub oversized_picture_bytes: usize,
    pub rejected_header: OnceLock<PictureHeader>,
    /// The size of a picture whose allocation failed.
    pub unallocated_bytes: OnceLock<usize>,
    /// The GPU that decodes the pictures, or `None` for the CPU.
    pub device: Option<Arc<HwDeviceContext>>,
    /// The source of frame buffers, or `None` for FFmpeg's allocator.
    pub frame_pool: Option<Arc<FrameBufferPool>>,
}

impl AllocationPolicy {
    pub fn new(limits: &Limits, oversized_picture_bytes: usize) -> Self {
        Self { limits: *limits, oversized_picture_bytes, ..Self::default() }
    }

    /// Checks a picture, together with the decoder's reference pictures, against the limits.
    pub fn check_header(&self, header: &PictureHeader) -> Result<()> {
        const MIN_PICTURE_COUNT: usize = 4;
        self.limits.check_pixels(header.size.width, header.size.height)?;
        let picture_count = header.reference_count.max(MIN_PICTURE_COUNT);
        self.limits.check_working_bytes(picture_count * header.byte_count)
    }
}

pub(super) unsafe extern "C" fn get_cuda_format(
    context: *mut ffi::AVCodecContext,
    offered: *const AVPixelFormat,
) -> AVPixelFormat {
    use AVPixelFormat::{AV_PIX_FMT_CUDA, AV_PIX_FMT_NONE};
    // SAFETY: FFmpeg passes a terminated list, and the context, whose `opaque` is the policy.
    unsafe {
        let AllocationPolicy { limits, device, .. } = &*(*context).opaque.cast();
        let size = to_size((*context).width, (*context).height);
        let offers_cuda = iterate_formats(offered).any(|format| format == AV_PIX_FMT_CUDA);
        match device.as_ref().filter(|_| limits.check_pixels(size.width, size.height).is_ok()) {
            Some(device) if device.accept_sequence(&mut *context, offers_cuda) => AV_PIX_FMT_CUDA,
            _ => AV_PIX_FMT_NONE,
        }
    }
}

pub(super) unsafe extern "C" fn get_buffer(
    context: *mut ffi::AVCodecContext,
    frame: *mut ffi::AVFrame,
    flags: c_int,
) -> c_int {
    // On the calling thread, this lasts only until the call into FFmpeg returns.
    log::silence_current_thread();
    // SAFETY: FFmpeg passes a frame to allocate, and the context or a thread's copy of it.
    unsafe {
        let policy = &*(*context).opaque.cast::<AllocationPolicy>();
        let header = PictureHeader::from_context(&*context);
        let is_oversized = header.byte_count >= policy.oversized_picture_bytes;
        if is_oversized || policy.check_header(&header).is_err() {
            policy.rejected_header.get_or_init(|| header);
            return ffi::AVERROR_EXIT;
        }
        if policy.device.as_ref().is_some_and(|device| !device.accept_picture(&*context, frame)) {
            return ffi::AVERROR_EXIT;
        }
        let pool = policy.frame_pool.as_ref();
        let status = match pool.map(|pool| pool.allocate_frame_buffers(context, &mut *frame)) {
            Some(Ok(true)) => 0,
            Some(Err(_)) => ffi::AVERROR(ffi::ENOMEM),
            None | Some(Ok(false)) => ffi::avcodec_default_get_buffer2(context, frame, flags),
        };
        if status == ffi::AVERROR(ffi::ENOMEM) && policy.device.is_none() {
            policy.unallocated_bytes.get_or_init(|| header.byte_count);
        }
        let codec = (*context).codec_id;
        let has_sentinels = matches!(codec, CodecId::AV_CODEC_ID_H264 | CodecId::AV_CODEC_ID_HEVC);
        if status >= 0 && has_sentinels && policy.device.is_none() {
            picture::write_sentinels(&mut *frame, header.size);
        }
        status
    }
}
