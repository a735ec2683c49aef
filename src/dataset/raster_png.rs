//! Reads a PNG file at its full bit depth.

use std::io::BufReader;

use tracing::debug_span;

use crate::decode::Encoded;
use crate::decode::image::check_palette;
use crate::error::{Error, Result};
use crate::frame::{Raster, SampleType};
use crate::limits::Limits;
use crate::pipeline::{Content, Source};
use crate::runtime::allocate_zeroed;
use crate::runtime::deadline::run_stage;
use crate::types::Size;

impl Raster<'_> {
    /// The samples of a PNG file, with all of their 8 or 16 bits.
    pub fn read_png<'s>(source: impl Into<Source<'s>>, limits: &Limits) -> Result<Self> {
        let Source { content: Content::Encoded(encoded), name, .. } = source.into() else {
            return Err(Error::argument("read_png takes a file or encoded bytes, not pixels"));
        };
        run_stage(debug_span!("decode", input = name), || decode_png(encoded, limits))
            .map_err(|error| name.into_iter().fold(error, Error::about))
    }
}

fn decode_png(encoded: Encoded<'_>, limits: &Limits) -> Result<Raster<'static>> {
    let to_error = |error| Error::media(format!("not a valid PNG file: {error}"));
    let mut decoder =
        png::Decoder::new(BufReader::new(encoded.check_size_and_spool(limits)?.open()?));
    decoder.set_transformations(png::Transformations::EXPAND);
    let (width, height) = decoder.read_header_info().map_err(to_error)?.size();
    let size = Size::new(width as usize, height as usize);
    limits.check_pixels(size.width, size.height)?;
    let mut decoder = decoder.read_info().map_err(to_error)?;
    check_palette(decoder.info())?;
    let byte_len = decoder.output_buffer_size().unwrap_or(0);
    limits.check_working_bytes(byte_len)?;
    let mut bytes = allocate_zeroed(byte_len)?;
    let info = decoder.next_frame(&mut bytes).map_err(to_error)?;
    if (info.width, info.height) != (width, height) {
        return Err(Error::media(format!("the first frame of the PNG file does not cover {size}")));
    }
    let sample = if info.bit_depth as u8 == 16 { SampleType::U16 } else { SampleType::U8 };
    for pair in bytes.as_chunks_mut().0.iter_mut().filter(|_| sample == SampleType::U16) {
        *pair = u16::from_be_bytes(*pair).to_ne_bytes();
    }
    Ok(Raster::from_bytes(bytes, size, info.color_type.samples(), sample))
}
