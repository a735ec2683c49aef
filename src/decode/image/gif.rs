//! GIF. For an animation, the first frame is decoded.

use std::ops::Range;

use gif::{DecodeOptions, Decoder, DecodingError};

use super::error::{DecodeError, DecodeResult, corrupt};
use super::row_decoder::{OpenedImage, RowDecoder, Strip};
use super::samples::Palette;
use crate::decode::Reader;
use crate::frame::Channels;
use crate::limits::Limits;
use crate::runtime::{allocate_zeroed, out_of_memory_error};
use crate::types::{Orientation, Size};

/// GIF has no frame count, so this skips the first frame and looks for a second one.
pub(super) fn is_animated(reader: Reader<'_>) -> DecodeResult<bool> {
    let mut options = DecodeOptions::new();
    options.skip_frame_decoding(true);
    let mut decoder = options.read_info(reader)?;
    Ok(decoder.next_frame_info()?.is_some() && decoder.next_frame_info()?.is_some())
}

pub(super) fn open<'a>(reader: Reader<'a>, _limits: &Limits) -> DecodeResult<OpenedImage<'a>> {
    let mut decoder = Decoder::new(reader)?;
    let screen = Size::new(decoder.width().into(), decoder.height().into());
    let frame = decoder.next_frame_info()?.ok_or_else(|| corrupt!("no frame"))?;
    let [left, top, width, height] =
        [frame.left, frame.top, frame.width, frame.height].map(usize::from);
    let (transparent, is_interlaced) = (frame.transparent, frame.interlaced);
    if width * height == 0 {
        return Err(corrupt!("the first frame is empty"));
    }
    let mut palette = Palette::new(decoder.palette()?.as_chunks().0.iter().copied());
    transparent.inspect(|&index| palette.make_transparent(index));

    // Viewers enlarge a screen that is too small. Pixels outside the frame are transparent.
    let size = Size::new(screen.width.max(left + width), screen.height.max(top + height));
    let is_opaque = transparent.is_none() && size == Size::new(width, height);
    let channels = if is_opaque { Channels::Rgb } else { Channels::Rgba };
    let decoder_bytes = if is_interlaced { width * height } else { width };
    let (columns, rows) = (left..left + width, top..top + height);
    let (indices, orientation) = (Vec::new(), Orientation::UPRIGHT);
    let row_decoder =
        Box::new(GifDecoder { decoder, palette, channels, is_interlaced, columns, rows, indices });
    Ok(OpenedImage { size, orientation, channels, decoder_bytes, row_decoder })
}

struct GifDecoder<'a> {
    decoder: Decoder<Reader<'a>>,
    palette: Palette,
    channels: Channels,
    is_interlaced: bool,
    /// The part of the screen that the frame covers.
    columns: Range<usize>,
    rows: Range<usize>,
    /// The palette indices of one row, or of the entire frame if it is interlaced.
    indices: Vec<u8>,
}

impl GifDecoder<'_> {
    /// Decodes `row` of the frame, and returns its range in `indices`.
    fn decode_row(&mut self, row: usize) -> DecodeResult<Range<usize>> {
        let width = self.columns.len();
        if self.is_interlaced {
            if row == 0 {
                self.indices = allocate_zeroed(width * self.rows.len())?;
                self.decoder.read_into_buffer(&mut self.indices)?;
            }
            return Ok(row * width..(row + 1) * width);
        }
        self.indices.resize(width, 0);
        match self.decoder.fill_buffer(&mut self.indices)? {
            true => Ok(0..width),
            false => Err(corrupt!("the first frame is incomplete")),
        }
    }
}

impl RowDecoder for GifDecoder<'_> {
    fn decode_strip(&mut self, strip: Strip<'_>) -> DecodeResult<()> {
        // An RGB image is covered by its frame.
        if self.channels == Channels::Rgba {
            strip.pixels.fill(0);
        }
        for (y, row) in strip.into_rows() {
            if self.rows.contains(&y) {
                let range = self.decode_row(y - self.rows.start)?;
                let output = &mut row[self.columns.start * self.channels.count()..];
                self.palette.expand(self.indices[range].iter().copied(), output, self.channels);
            }
        }
        Ok(())
    }
}

impl From<DecodingError> for DecodeError {
    fn from(error: DecodingError) -> Self {
        match error {
            DecodingError::Io(error) => error.into(),
            DecodingError::UnexpectedEof => Self::Truncated,
            // The size is not reported. It is that of a palette or a metadata block.
            DecodingError::OutOfMemory => out_of_memory_error(0).into(),
            error => corrupt!("{error}"),
        }
    }
}
