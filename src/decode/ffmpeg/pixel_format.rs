//! Converts, classifies and negotiates FFmpeg's pixel formats.

use std::ffi::c_int;

use ffmpeg_next::ffi::{self, AVPixelFormat};

use super::CodecId;

/// Returns `AV_PIX_FMT_NONE` for a format of a library that is newer than the bindings.
pub(super) fn to_pixel_format(value: c_int) -> AVPixelFormat {
    if !(0..AVPixelFormat::AV_PIX_FMT_NB as c_int).contains(&value) {
        return AVPixelFormat::AV_PIX_FMT_NONE;
    }
    // SAFETY: the formats are numbered without gaps.
    unsafe { std::mem::transmute::<c_int, AVPixelFormat>(value) }
}

pub(super) fn get_descriptor(format: AVPixelFormat) -> Option<&'static ffi::AVPixFmtDescriptor> {
    // SAFETY: descriptors are static.
    unsafe { ffi::av_pix_fmt_desc_get(format).as_ref() }
}

/// Returns the bit depth of a YUV format that `Frame` supports, and whether it is semi-planar.
pub(super) fn get_yuv_storage(descriptor: &ffi::AVPixFmtDescriptor) -> Option<(u8, bool)> {
    let ffi::AVPixFmtDescriptor { comp: [y, u, v, _], flags, nb_components, .. } = *descriptor;
    let (depth, sample_bytes) = (y.depth + y.shift, if y.depth > 8 { 2 } else { 1 });
    let is_yuv = flags == ffi::AV_PIX_FMT_FLAG_PLANAR as u64 && nb_components == 3;
    let is_semi_planar = v.plane == 1 && v.offset == sample_bytes;
    (is_yuv && (8..=16).contains(&depth) && u.plane == 1 && (is_semi_planar || v.plane == 2))
        .then_some((depth as u8, is_semi_planar))
}

/// Makes the HEVC decoder skip an alpha layer, as older versions do. FFmpeg 9.0 can crash in it.
pub(crate) fn ignore_alpha_layer(context: &mut ffi::AVCodecContext) {
    if context.codec_id == CodecId::AV_CODEC_ID_HEVC {
        context.get_format = Some(get_opaque_format);
    }
}

unsafe extern "C" fn get_opaque_format(
    context: *mut ffi::AVCodecContext,
    offered: *const AVPixelFormat,
) -> AVPixelFormat {
    const EXCLUDED_FLAGS: u64 = (ffi::AV_PIX_FMT_FLAG_ALPHA | ffi::AV_PIX_FMT_FLAG_HWACCEL) as u64;
    let is_opaque = |&format: &_| {
        get_descriptor(format).is_some_and(|descriptor| descriptor.flags & EXCLUDED_FLAGS == 0)
    };
    // SAFETY: FFmpeg passes a valid context and a terminated list.
    unsafe {
        let format = iterate_formats(offered).find(is_opaque);
        format.unwrap_or_else(|| ffi::avcodec_default_get_format(context, offered))
    }
}

/// # Safety
///
/// `list` must end with `AV_PIX_FMT_NONE`, and outlive the iterator.
pub(super) unsafe fn iterate_formats(
    list: *const AVPixelFormat,
) -> impl Iterator<Item = AVPixelFormat> {
    // SAFETY: guaranteed by the caller.
    let formats = (0..).map(move |index| unsafe { *list.add(index) });
    formats.take_while(|&format| format != AVPixelFormat::AV_PIX_FMT_NONE)
}
