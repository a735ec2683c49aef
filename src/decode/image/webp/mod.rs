//! WebP, lossy and lossless. For an animation, the first frame is decoded.
//!
//! The container is read by [`riff`], and each bitstream by libwebp.

mod compositor;
mod libwebp;

use std::ops::Range;

pub(in crate::decode) use self::compositor::{AnimationFrame, Compositor};
use self::libwebp::{BitstreamDecoder, estimate_decoder_bytes};
use super::error::{DecodeError, DecodeResult, corrupt};
use super::orientation::{MAX_METADATA_BYTES, parse_exif, parse_xmp};
use super::range_reader::read_range;
use super::row_decoder::{OpenedImage, RowDecoder, Strip};
use crate::decode::Reader;
use crate::decode::riff::{self, Bitstream, Header};
use crate::frame::Channels;
use crate::limits::Limits;
use crate::types::Orientation;

pub(super) fn is_animated(reader: Reader<'_>) -> DecodeResult<bool> {
    let header = read_header(&reader)?;
    Ok(header.is_animated
        && riff::read_frame_headers(&reader, &header).nth(1).transpose()?.is_some())
}

pub(super) fn open<'a>(reader: Reader<'a>, limits: &Limits) -> DecodeResult<OpenedImage<'a>> {
    let header = read_header(&reader)?;
    // The lossy decoder would synthesize the missing rows of a truncated file.
    if reader.len() < header.chunks.end {
        return Err(DecodeError::Truncated);
    }
    let no_bitstream = || corrupt!("no VP8 or VP8L chunk");
    let frame = match header.is_animated {
        true => Some(riff::read_frame_headers(&reader, &header).next().ok_or_else(no_bitstream)??),
        false => None,
    };
    let chunks = frame.as_ref().map_or(&header.chunks, |frame| &frame.chunks).clone();
    let bitstream = Bitstream::find(&reader, chunks)?.ok_or_else(no_bitstream)?;
    limits.check_pixels(bitstream.size.width, bitstream.size.height)?;

    let size = header.size;
    let (input, columns, rows) = match frame {
        None if bitstream.size == size => (0..reader.len(), 0..size.width, 0..size.height),
        Some(frame) if frame.is_valid(size, &bitstream) => {
            (bitstream.chunks.clone(), frame.columns, frame.rows)
        }
        _ => return Err(corrupt!("the bitstream does not match the canvas")),
    };
    let orientation = read_orientation(&reader, &header)?;
    // The canvas around a smaller frame is transparent, although libwebp sets no flag for that.
    let has_alpha = header.has_alpha || bitstream.size != size;
    let channels = if has_alpha { Channels::Rgba } else { Channels::Rgb };
    let decoder = BitstreamDecoder::new(reader, input, bitstream.size, channels);
    let left_bytes = columns.start * channels.count();
    let row_decoder = Box::new(CanvasDecoder { decoder, left_bytes, rows });
    let decoder_bytes = estimate_decoder_bytes(&bitstream, channels);
    Ok(OpenedImage { size, orientation, channels, decoder_bytes, row_decoder })
}

fn read_header(reader: &Reader<'_>) -> DecodeResult<Header> {
    Header::read(reader)?.ok_or_else(|| corrupt!("unknown type of the first chunk"))
}

/// Ignores the EXIF and XMP flags, which tools that strip metadata often leave set.
fn read_orientation(reader: &Reader<'_>, header: &Header) -> DecodeResult<Orientation> {
    let mut xmp = None;
    if header.is_extended {
        for chunk in riff::read_chunks(reader, header.chunks.clone()) {
            let chunk = chunk?;
            let Range { start, end } = chunk.content();
            let read_content = || read_range(reader, start, (end - start).min(MAX_METADATA_BYTES));
            if chunk.has_name(b"XMP ") {
                xmp = parse_xmp(&read_content()?);
            } else if chunk.has_name(b"EXIF")
                && let Some(exif) = parse_exif(&read_content()?)
            {
                return Ok(exif);
            }
        }
    }
    Ok(xmp.unwrap_or(Orientation::UPRIGHT))
}

/// The rows of a canvas that holds one bitstream and is otherwise zero. The canvas is never stored.
struct CanvasDecoder<'a> {
    decoder: BitstreamDecoder<'a>,
    /// The offset of the bitstream within a row, and the rows that it covers.
    left_bytes: usize,
    rows: Range<usize>,
}

impl RowDecoder for CanvasDecoder<'_> {
    fn decode_strip(&mut self, strip: Strip<'_>) -> DecodeResult<()> {
        let reservation = strip.reservation;
        for (y, output) in strip.into_rows() {
            if self.rows.contains(&y) {
                let row = y - self.rows.start;
                let (left, rest) = output.split_at_mut(self.left_bytes);
                let (middle, right) = rest.split_at_mut(self.decoder.pitch());
                middle.copy_from_slice(self.decoder.decode_rows(row..row + 1, reservation)?);
                left.fill(0);
                right.fill(0);
            } else {
                output.fill(0);
            }
        }
        Ok(())
    }
}
