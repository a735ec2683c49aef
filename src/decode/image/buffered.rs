//! Serves rows from a library that decodes only entire images.

use std::io::{Cursor, Read};

use super::error::DecodeResult;
use super::row_decoder::{OpenedImage, RowDecoder, Strip};
use crate::frame::Channels;
use crate::runtime::check_allocation;
use crate::types::{Orientation, Size};

/// Returns an upright image whose first read calls `decode` for all its pixels. `decoder_bytes`
/// includes those pixels.
pub(super) fn open<'a>(
    (size, channels): (Size, Channels),
    decoder_bytes: usize,
    is_hdr: bool,
    decode: impl FnOnce(&Strip<'_>) -> DecodeResult<Vec<u8>> + Send + 'a,
) -> OpenedImage<'a> {
    let decode = Some(move |strip: &Strip<'_>| {
        // The libraries abort if an allocation fails.
        check_allocation(decoder_bytes)?;
        decode(strip)
    });
    let row_decoder = Box::new(BufferedDecoder { decode, is_hdr, pixels: Cursor::default() });
    OpenedImage { size, orientation: Orientation::UPRIGHT, channels, decoder_bytes, row_decoder }
}

struct BufferedDecoder<F> {
    decode: Option<F>,
    is_hdr: bool,
    pixels: Cursor<Vec<u8>>,
}

impl<F: FnOnce(&Strip<'_>) -> DecodeResult<Vec<u8>> + Send> RowDecoder for BufferedDecoder<F> {
    fn decode_strip(&mut self, strip: Strip<'_>) -> DecodeResult<()> {
        if let Some(decode) = self.decode.take() {
            self.pixels = Cursor::new(decode(&strip)?);
        }
        Ok(self.pixels.read_exact(strip.pixels)?)
    }

    fn is_hdr(&self) -> bool {
        self.is_hdr
    }
}
