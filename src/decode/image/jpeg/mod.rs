//! JPEG, decoded by libjpeg-turbo with Pillow's settings.

mod libjpeg;
mod restarts;

pub(super) use self::libjpeg::{Decompressor, Header};
pub(super) use self::restarts::{MAX_SLICED_FILE_BYTES, Restarts};
use super::error::DecodeResult;
use super::orientation::{parse_exif, parse_xmp};
use super::range_reader::read_range;
use super::row_decoder::{OpenedImage, RowDecoder, Strip};
use super::samples;
use crate::decode::Reader;
use crate::frame::Channels;
use crate::types::Orientation;

pub(super) fn open(reader: Reader<'_>) -> DecodeResult<OpenedImage<'_>> {
    let decompressor = Decompressor::open(reader.clone())?;
    let Header { component_count, decoder_bytes, exif, xmp, .. } = *decompressor.header();
    let read_segment = |[offset, len]: [u64; 2]| read_range(&reader, offset, len);
    let orientation = match parse_exif(&read_segment(exif)?) {
        Some(orientation) => orientation,
        None => parse_xmp(&read_segment(xmp)?).unwrap_or(Orientation::UPRIGHT),
    };
    let size = decompressor.size();
    let channels = Channels::from_count(component_count.min(3))?;
    let cmyk_row = vec![[0; 4]; if component_count == 4 { size.width } else { 0 }];
    let row_decoder = Box::new(JpegDecoder { decompressor, cmyk_row });
    Ok(OpenedImage { size, orientation, channels, decoder_bytes, row_decoder })
}

struct JpegDecoder<'a> {
    decompressor: Decompressor<'a>,
    /// Empty unless the image is CMYK.
    cmyk_row: Vec<[u8; 4]>,
}

impl RowDecoder for JpegDecoder<'_> {
    fn decode_strip(&mut self, strip: Strip<'_>) -> DecodeResult<()> {
        if self.cmyk_row.is_empty() {
            return self.decompressor.read_scanlines(strip.pixels);
        }
        for (_, row) in strip.into_rows() {
            self.decompressor.read_scanlines(self.cmyk_row.as_flattened_mut())?;
            for (rgb, cmyk) in row.as_chunks_mut().0.iter_mut().zip(&self.cmyk_row) {
                // CMYK samples are stored inverted, by Photoshop's convention.
                *rgb = samples::cmyk_to_rgb(cmyk.map(|sample| !sample));
            }
        }
        Ok(())
    }

    fn has_restart_markers(&self) -> bool {
        self.decompressor.header().restart_interval > 0
    }
}
