//! Decodes one independently coded picture, such as a tile of a HEIF image.

use std::slice::Chunks;

use ffmpeg_next::format::Pixel;
use ffmpeg_next::{Dictionary, Error as FfmpegError, Packet, codec, color, frame};

use super::log::suppress_logs;
use super::pixel_format::ignore_alpha_layer;
use super::raw::read_enum;
use crate::types::Size;

pub(crate) enum StillPictureError {
    NoDecoder,
    UnsupportedFormat(Pixel),
    OutOfMemory,
    Corrupt,
}

/// A planar pixel format. Above 8 bits, a sample is a little-endian `u16`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct PlanarFormat {
    id: Pixel,
    pub depth: u8,
    pub chroma_shift: (u8, u8),
    pub plane_count: usize,
}

pub(crate) struct StillPicture {
    frame: frame::Video,
    pub format: PlanarFormat,
}

impl StillPicture {
    /// Decodes `packet` with a new instance of the first available decoder in `decoder_names`.
    pub fn decode(
        decoder_names: &[&str],
        packet: &[u8],
        max_pixels: usize,
    ) -> Result<Self, StillPictureError> {
        use Pixel::*;
        let codec = decoder_names.iter().find_map(|name| codec::decoder::find_by_name(name));
        let codec = codec.ok_or(StillPictureError::NoDecoder)?;
        let mut options = Dictionary::new();
        options.set("max_pixels", &max_pixels.min(i32::MAX as usize).to_string());
        options.set("err_detect", "crccheck+explode");
        options.set("threads", "1");
        let mut context = codec::Context::new_with_codec(codec).decoder();
        // SAFETY: `context` is exclusively owned and not yet open.
        ignore_alpha_layer(unsafe { &mut *context.as_mut_ptr() });
        let mut frame = frame::Video::empty();
        match suppress_logs(|| {
            let mut decoder = context.open_as_with(codec, options)?;
            decoder.send_packet(&Packet::copy(packet))?;
            decoder.send_eof()?;
            decoder.receive_frame(&mut frame)
        }) {
            Ok(()) if !frame.is_corrupt() && !frame.has_decode_errors() => {}
            Err(FfmpegError::Other { errno: libc::ENOMEM }) => Err(StillPictureError::OutOfMemory)?,
            _ => Err(StillPictureError::Corrupt)?,
        }
        let id = frame.format();
        let depth = match id {
            GRAY8 | YUV420P | YUV422P | YUV444P | YUVJ420P | YUVJ422P | YUVJ444P | GBRP => 8,
            GRAY10LE | YUV420P10LE | YUV422P10LE | YUV444P10LE | GBRP10LE => 10,
            GRAY12LE | YUV420P12LE | YUV422P12LE | YUV444P12LE | GBRP12LE => 12,
            _ => return Err(StillPictureError::UnsupportedFormat(id)),
        };
        let descriptor = id.descriptor().expect("each listed format has a descriptor");
        let chroma_shift = (descriptor.log2_chroma_w(), descriptor.log2_chroma_h());
        let format = PlanarFormat { id, depth, chroma_shift, plane_count: frame.planes() };
        Ok(Self { frame, format })
    }

    pub fn size(&self) -> Size {
        Size::new(self.frame.width() as usize, self.frame.height() as usize)
    }

    /// Returns the H.273 transfer and matrix code points, and whether the range is full.
    pub fn get_colour_tags(&self) -> (u8, u8, bool) {
        // SAFETY: `frame` owns a decoded `AVFrame`.
        let raw = unsafe { &*self.frame.as_ptr() };
        let is_full_range = self.frame.color_range() == color::Range::JPEG;
        (read_enum(&raw.color_trc) as u8, read_enum(&raw.colorspace) as u8, is_full_range)
    }

    /// Iterates over the rows of `plane`, including their padding.
    pub fn iter_rows(&self, plane: usize) -> Chunks<'_, u8> {
        self.frame.data(plane).chunks(self.frame.stride(plane))
    }
}
