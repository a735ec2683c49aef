//! A decoded picture, and its description as a [`Frame`].

use std::ffi::c_int;

use ffmpeg_next::ffi::{self, AVColorSpace, AVPixelFormat};

use super::pixel_format::{get_descriptor, get_yuv_storage, to_pixel_format};
use super::raw::{Owned, allocate_frame, read_enum, to_size, to_slice, to_static_str};
use crate::cuda::{DeviceMemory, Stream};
use crate::decode::peek::parse_little_endian;
use crate::error::{Error, Result};
use crate::frame::{Channels, Colour, Frame, Matrix, Plane, Transfer, YuvFormat};
use crate::runtime::allocate_zeroed;
use crate::types::Size;

/// The values of FFmpeg's colour enums, which may be unknown to the bindings.
#[derive(Clone, Copy)]
pub(super) struct ColourTags {
    pub range: u32,
    pub matrix: u32,
    pub transfer: u32,
}

/// The displayed rectangle of the pictures that have `full_size`.
#[derive(Clone, Copy)]
pub(crate) struct Crop {
    full_size: Size,
    left: usize,
    top: usize,
    pub size: Size,
}

impl Crop {
    /// Returns `None` if the rectangle is empty, exceeds `full_size` or equals it.
    pub fn new(full_size: Size, left: usize, top: usize, size: Size) -> Option<Self> {
        let fits = |start, length, end: usize| (1..=end.saturating_sub(start)).contains(&length);
        (fits(left, size.width, full_size.width)
            && fits(top, size.height, full_size.height)
            && size != full_size)
            .then_some(Self { full_size, left, top, size })
    }
}

pub(crate) struct Picture(pub(super) Owned<ffi::AVFrame>);

impl Picture {
    pub(super) fn new() -> Result<Self> {
        allocate_frame().map(Self)
    }

    /// A new reference to the buffers of `frame`.
    pub(super) fn from_reference(frame: &ffi::AVFrame) -> Result<Self> {
        // SAFETY: the clone is newly allocated.
        unsafe { Owned::new(ffi::av_frame_clone(frame), ffi::av_frame_free) }.map(Self)
    }

    /// The index that was passed to the decoder with its packet.
    pub fn sample_index(&self) -> Option<usize> {
        self.0.pts.try_into().ok()
    }

    pub fn size(&self) -> Size {
        let (raw, Size { width, height }) = (&*self.0, self.coded_size());
        Size::new(width - raw.crop_left - raw.crop_right, height - raw.crop_top - raw.crop_bottom)
    }

    /// Adds `crop` to the bitstream's crop, unless it is for another size.
    pub fn with_crop(mut self, crop: Option<Crop>) -> Self {
        if let Some(Crop { full_size, left, top, size }) =
            crop.filter(|crop| crop.full_size == self.size())
        {
            self.0.crop_left += left;
            self.0.crop_top += top;
            self.0.crop_right += full_size.width - size.width - left;
            self.0.crop_bottom += full_size.height - size.height - top;
        }
        self
    }

    /// The offset in bytes of the first displayed sample of plane `index`.
    fn get_crop_offset(&self, index: usize, descriptor: &ffi::AVPixFmtDescriptor) -> usize {
        let (raw, is_chroma) = (&*self.0, u8::from(index > 0));
        let column = raw.crop_left >> (descriptor.log2_chroma_w * is_chroma);
        let row = raw.crop_top >> (descriptor.log2_chroma_h * is_chroma);
        row * raw.linesize[index].max(0) as usize + column * descriptor.comp[index].step as usize
    }

    /// Returns the top 8 bits of the displayed luma samples of a planar picture on the host.
    pub fn copy_luma(&self) -> Result<Vec<u8>> {
        let (descriptor, size) = (self.descriptor()?, self.size());
        let ffi::AVComponentDescriptor { step, depth, .. } = descriptor.comp[0];
        let (bytes, pitch) =
            (self.get_plane_bytes(0, descriptor), self.0.linesize[0].max(1) as usize);
        let mut luma = allocate_zeroed(size.area())?;
        for (output, row) in luma.chunks_mut(size.width.max(1)).zip(bytes.chunks(pitch)) {
            for (output, sample) in output.iter_mut().zip(row.chunks(step as usize)) {
                *output = (parse_little_endian(sample) >> (depth - 8).max(0)) as u8;
            }
        }
        Ok(luma)
    }

    /// The bytes of a host plane from its first displayed sample on. A negative pitch counts as 0.
    fn get_plane_bytes(&self, index: usize, descriptor: &ffi::AVPixFmtDescriptor) -> &[u8] {
        let raw = &*self.0;
        let row_shift = if index == 0 { 0 } else { descriptor.log2_chroma_h };
        let last_row = self.coded_size().height.div_ceil(1 << row_shift).saturating_sub(1);
        let pitch = raw.linesize[index].max(0) as usize;
        // SAFETY: a plane holds its rows, up to the last pixel of the last one.
        let bytes = unsafe {
            let row_bytes = ffi::av_image_get_linesize(self.format(), raw.width, index as c_int);
            to_slice(raw.data[index], last_row * pitch + row_bytes.max(0) as usize)
        };
        bytes.get(self.get_crop_offset(index, descriptor)..).unwrap_or_default()
    }

    /// The size including any crop that the decoder has not applied.
    pub(super) fn coded_size(&self) -> Size {
        to_size(self.0.width, self.0.height)
    }

    pub(super) fn colour_tags(&self) -> ColourTags {
        let raw = &*self.0;
        let (range, matrix) = (read_enum(&raw.color_range), read_enum(&raw.colorspace));
        ColourTags { range, matrix, transfer: read_enum(&raw.color_trc) }
    }

    /// Whether the decoder concealed an error in it, or left part of it undecoded.
    pub fn is_corrupt(&self) -> bool {
        // SAFETY: it is called only for addresses in the first plane of a picture on the host.
        let has_sentinel = |address: *mut [u8; 8]| unsafe { address.read() } == SENTINEL;
        let raw = &*self.0;
        raw.decode_error_flags != 0
            || raw.flags & ffi::AV_FRAME_FLAG_CORRUPT != 0
            || raw.hw_frames_ctx.is_null() && sentinel_addresses(raw, self.size()).any(has_sentinel)
    }

    /// Whether it was predicted from other pictures.
    pub fn is_predicted(&self) -> bool {
        use ffi::AVPictureType::*;
        [AV_PICTURE_TYPE_P as u32, AV_PICTURE_TYPE_B as u32, AV_PICTURE_TYPE_S as u32]
            .contains(&read_enum(&self.0.pict_type))
    }

    /// The layout of the samples, on the host or on the device.
    pub(super) fn format(&self) -> AVPixelFormat {
        // SAFETY: a decoder or `Converter` has stored a pixel format there.
        unsafe {
            match self.0.hw_frames_ctx.as_ref() {
                Some(frames) => (*frames.data.cast::<ffi::AVHWFramesContext>()).sw_format,
                None => to_pixel_format(self.0.format),
            }
        }
    }

    /// The address, pitch and uncropped row count of plane `index` of a picture on the device.
    pub(super) fn get_device_plane(&self, index: usize) -> (usize, usize, usize) {
        let raw = &*self.0;
        (raw.data[index].addr(), raw.linesize[index] as usize, raw.height as usize >> index)
    }

    /// Passes a picture on the device, which is ready on `stream`, to `sink`. The picture must then
    /// be kept until the work queued on `stream` is complete.
    pub(super) fn with_device_frame(
        &self,
        stream: &Stream,
        sink: impl FnOnce(&Frame<'_>) -> Result<()>,
    ) -> Result<()> {
        let descriptor = self.descriptor()?;
        let (depth, _) = get_yuv_storage(descriptor).expect("NVDEC outputs only NV12 and P010");
        let format = YuvFormat { chroma_shift: (1, 1), depth, colour: self.colour()? };
        let planes = [0, 1].map(|index| self.get_device_plane(index));
        // SAFETY: each plane holds its rows, and the caller keeps them.
        let memory = planes.map(|(address, pitch, row_count)| unsafe {
            DeviceMemory::from_raw(address, row_count * pitch, stream.clone())
        });
        let [luma, chroma] = [0, 1].map(|index| {
            let (_, pitch, _) = planes[index];
            Plane::device(&memory[index], self.get_crop_offset(index, descriptor), pitch)
        });
        sink(&Frame::semi_planar(luma, chroma, self.size(), format)?)
    }

    /// Copies a planar 4:2:0 picture on the host to the planes of NV12 or P010, without padding.
    pub(super) fn to_semi_planar(&self) -> Result<[Vec<u8>; 2]> {
        let (raw, Size { width, height }) = (&*self.0, self.coded_size());
        let depth = self.descriptor()?.comp[0].depth as usize;
        let sample_bytes = depth.div_ceil(8);
        // SAFETY: each plane holds its rows.
        let get_row = |plane: usize, y: usize| unsafe {
            let start = raw.data[plane].offset(y as isize * raw.linesize[plane] as isize);
            to_slice(start, (width >> plane.min(1)) * sample_bytes)
        };
        let luma = Vec::from_iter((0..height).map(|y| get_row(0, y))).concat();
        let mut chroma = vec![0; luma.len() / 2];
        let interleave_row = if depth == 8 { interleave::<1> } else { interleave::<2> };
        for (y, row) in chroma.chunks_mut(width * sample_bytes).enumerate() {
            interleave_row(get_row(1, y), get_row(2, y), row);
        }
        let mut planes = [luma, chroma];
        if depth > 8 {
            // P010 keeps its samples in the high bits.
            for sample in planes.iter_mut().flat_map(|plane| plane.as_chunks_mut().0) {
                *sample = (u16::from_le_bytes(*sample) << (16 - depth)).to_le_bytes();
            }
        }
        Ok(planes)
    }

    pub(super) fn descriptor(&self) -> Result<&'static ffi::AVPixFmtDescriptor> {
        get_descriptor(self.format())
            .ok_or_else(|| Error::media("the decoded picture has an unknown pixel format"))
    }

    /// Borrows the picture as a [`Frame`], or returns `None` if `Frame` lacks its layout.
    pub(super) fn as_frame(&self) -> Result<Option<Frame<'_>>> {
        use AVPixelFormat::*;
        let (raw, size, descriptor) = (&*self.0, self.size(), self.descriptor()?);
        if raw.linesize.iter().any(|&pitch| pitch < 0) {
            return Ok(None);
        }
        let get_plane = |index| {
            Plane::host(self.get_plane_bytes(index, descriptor), raw.linesize[index] as usize)
        };
        let as_packed = |channels| Frame::packed(get_plane(0), size, channels);
        let frame = match self.format() {
            AV_PIX_FMT_RGB24 => as_packed(Channels::Rgb),
            AV_PIX_FMT_BGR24 => as_packed(Channels::Bgr),
            AV_PIX_FMT_RGBA => as_packed(Channels::Rgba),
            AV_PIX_FMT_BGRA => as_packed(Channels::Bgra),
            AV_PIX_FMT_RGB0 => as_packed(Channels::Rgbx),
            AV_PIX_FMT_GRAY8 if self.is_full_range(descriptor) => as_packed(Channels::Grey),
            AV_PIX_FMT_GBRP => Frame::planar([2, 0, 1].map(get_plane), size),
            _ => {
                let Some((depth, is_semi_planar)) = get_yuv_storage(descriptor) else {
                    return Ok(None);
                };
                let chroma_shift = (descriptor.log2_chroma_w, descriptor.log2_chroma_h);
                let format = YuvFormat { chroma_shift, depth, colour: self.colour()? };
                match is_semi_planar {
                    true => Frame::semi_planar(get_plane(0), get_plane(1), size, format),
                    false => Frame::yuv([0, 1, 2].map(get_plane), size, format),
                }
            }
        };
        frame.map(Some)
    }

    fn is_full_range(&self, descriptor: &ffi::AVPixFmtDescriptor) -> bool {
        // SAFETY: the name is static.
        let is_jpeg = unsafe { to_static_str(descriptor.name) }.starts_with("yuvj");
        let is_grey = descriptor.nb_components < 3;
        match self.0.color_range {
            ffi::AVColorRange::AVCOL_RANGE_JPEG => true,
            ffi::AVColorRange::AVCOL_RANGE_MPEG => is_jpeg,
            _ => is_jpeg || is_grey,
        }
    }

    pub(super) fn colour(&self) -> Result<Colour> {
        use AVColorSpace::*;
        let tag = read_enum(&self.0.colorspace);
        // swscale would treat these as BT.601 and output wrong colours.
        for unsupported in [AVCOL_SPC_YCGCO, AVCOL_SPC_SMPTE2085, AVCOL_SPC_ICTCP] {
            if unsupported as u32 == tag {
                // SAFETY: the name is static.
                let name = unsafe { to_static_str(ffi::av_color_space_name(unsupported)) };
                return Err(Error::media(format!("the colour matrix {name} is not supported")));
            }
        }
        let matrices = [
            (AVCOL_SPC_BT709, Matrix::Bt709),
            (AVCOL_SPC_BT2020_NCL, Matrix::Bt2020),
            (AVCOL_SPC_BT2020_CL, Matrix::Bt2020),
            (AVCOL_SPC_FCC, Matrix::Fcc),
            (AVCOL_SPC_SMPTE240M, Matrix::Smpte240),
        ];
        let matching = matrices.into_iter().find(|&(space, _)| space as u32 == tag);
        let matrix = matching.map_or(Matrix::Bt601, |(_, matrix)| matrix);
        let transfer = Transfer::from_h273_code(read_enum(&self.0.color_trc));
        Ok(Colour { matrix, full_range: self.is_full_range(self.descriptor()?), transfer })
    }
}

/// Writes the `N`-byte samples of `u` and `v` to `output` in alternation.
fn interleave<const N: usize>(u: &[u8], v: &[u8], output: &mut [u8]) {
    let pairs = u.as_chunks::<N>().0.iter().zip(v.as_chunks().0);
    for (output, (&u, &v)) in output.as_chunks_mut().0.as_chunks_mut().0.iter_mut().zip(pairs) {
        *output = [u, v];
    }
}

/// Random bytes that a decoded picture is very unlikely to contain.
const SENTINEL: [u8; 8] = [0x9d, 0x17, 0xe3, 0x5a, 0x08, 0xc6, 0x71, 0xbf];

/// Writes sentinels that decoding overwrites. A corrupt slice often ends early without an error,
/// and leaves an earlier picture's pixels in the rest of the buffer.
///
/// # Safety
///
/// `frame` must be newly allocated, with at least `size`.
pub(super) unsafe fn write_sentinels(frame: &mut ffi::AVFrame, size: Size) {
    // SAFETY: the addresses lie within the first plane, which nothing else uses yet.
    sentinel_addresses(frame, size).for_each(|address| unsafe { address.write(SENTINEL) });
}

/// One address near the end of each macroblock row, which the deblocking filter does not modify.
fn sentinel_addresses(frame: &ffi::AVFrame, size: Size) -> impl Iterator<Item = *mut [u8; 8]> {
    let (format, width) = (to_pixel_format(frame.format), size.width as c_int & !15);
    // SAFETY: the function is pure, and fails for an unknown format.
    let row_bytes = unsafe { ffi::av_image_get_linesize(format, width, 0) as isize };
    let height = if row_bytes >= 16 { size.height as isize } else { 0 };
    let (plane, pitch) = (frame.data[0], frame.linesize[0] as isize);
    (4..height).step_by(16).map(move |y| plane.wrapping_offset(y * pitch + row_bytes - 12).cast())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn unknown_pixel_format_is_an_error() {
        let mut picture = Picture::new().unwrap();
        picture.0.format = AVPixelFormat::AV_PIX_FMT_NB as c_int + 1;
        assert_eq!(picture.format(), AVPixelFormat::AV_PIX_FMT_NONE);
        assert!(matches!(picture.as_frame(), Err(Error::Media { .. })));
    }
}
