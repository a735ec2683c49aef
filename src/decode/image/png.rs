//! PNG. For APNG, the default image is decoded.

use std::io::{BufReader, Read};

use flate2::bufread::ZlibDecoder;
use png::{ColorType, DecodingError, Info, InterlaceInfo, Transformations};

use super::error::{DecodeError, DecodeResult, corrupt, unsupported};
use super::orientation::{MAX_METADATA_BYTES, parse_exif, parse_xmp};
use super::range_reader::read_range;
use super::row_decoder::{OpenedImage, RowDecoder, Strip, check_size};
use crate::decode::Reader;
use crate::decode::peek::parse_big_endian;
use crate::error::{Error, Result};
use crate::frame::Channels;
use crate::limits::Limits;
use crate::runtime::{allocate_zeroed, deadline};
use crate::types::{Orientation, Size};

pub(super) const SIGNATURE: &[u8] = b"\x89PNG\r\n\x1a\n";
const BUFFER_BYTES: usize = 32 << 10;
const BUFFERED_ROW_COUNT: usize = 6;
/// Covers an EXIF block, which JPEG limits to 64 KiB, and text chunks after it.
const TAIL_BYTES: u64 = 96 << 10;
/// The chunks that are searched for an orientation, on either side of the image data.
const MAX_CHUNK_COUNT: usize = 256;

pub(super) fn open<'a>(reader: Reader<'a>, limits: &Limits) -> DecodeResult<OpenedImage<'a>> {
    let mut decoder = png::Decoder::new(BufReader::with_capacity(BUFFER_BYTES, reader.clone()));
    decoder.set_transformations(Transformations::EXPAND | Transformations::STRIP_16);
    decoder.set_ignore_text_chunk(true);
    decoder.set_ignore_iccp_chunk(true);
    let (width, height) = decoder.read_header_info()?.size();
    let size = Size::new(width as usize, height as usize);
    check_size(size, limits)?;

    let decoder = decoder.read_info()?;
    check_palette(decoder.info())?;
    let orientation = match decoder.info().exif_metadata.as_deref().and_then(parse_exif) {
        Some(orientation) => orientation,
        None => search_orientation(&reader)?,
    };
    let channels = Channels::from_count(decoder.output_color_type().0.samples())?;
    let row_bytes = size.width * channels.count();
    // The decoder keeps a few rows, and aborts if it cannot allocate them.
    let row_buffer_bytes = BUFFERED_ROW_COUNT * decoder.info().raw_row_length().max(row_bytes);
    let image_bytes = if decoder.info().interlaced { row_bytes * size.height } else { 0 };
    let decoder_bytes = row_buffer_bytes + image_bytes;
    let row_decoder = Box::new(PngDecoder { decoder, row_bytes, deinterlaced: Vec::new() });
    Ok(OpenedImage { size, orientation, channels, decoder_bytes, row_decoder })
}

/// Rejects a palette with an incomplete entry, on which the `png` crate panics.
pub(crate) fn check_palette(info: &Info<'_>) -> Result<()> {
    let palette = info.palette.as_ref().filter(|_| info.color_type == ColorType::Indexed);
    match palette.map(|palette| palette.len()) {
        Some(bytes) if !bytes.is_multiple_of(3) => {
            Err(Error::media(format!("corrupt PNG file: invalid palette size {bytes}")))
        }
        _ => Ok(()),
    }
}

/// Searches the text chunks, and an `eXIf` chunk after the image data, which older versions of the
/// standard allow.
fn search_orientation(reader: &Reader<'_>) -> DecodeResult<Orientation> {
    // Searching the tail takes one read, whereas iterating takes one per chunk, often thousands.
    let tail = reader.peek_tail(TAIL_BYTES)?;
    let mut blocks = memchr::memmem::find_iter(&tail, b"eXIf").map(|offset| &tail[offset + 4..]);
    let (mut exif, mut xmp) = (blocks.find_map(parse_exif), None);
    let (mut offsets, mut offset) = (Vec::new(), SIGNATURE.len() as u64);
    for _ in 0..MAX_CHUNK_COUNT {
        let header: [u8; 8] = reader.peek(offset)?;
        match &header[4..] {
            b"IDAT" => break,
            b"tEXt" | b"zTXt" | b"iTXt" => offsets.push(offset),
            _ => {}
        }
        offset += 12 + parse_big_endian(&header[..4]);
    }
    // The type of each text chunk ends in these letters, 6 bytes after the chunk starts.
    let matches = memchr::memmem::rfind_iter(&tail, b"Xt").take(MAX_CHUNK_COUNT);
    let starts =
        matches.map(|index| (reader.len() + index as u64).saturating_sub(tail.len() as u64 + 6));
    for offset in offsets.into_iter().chain(starts.filter(|&start| start > offset)) {
        let header: [u8; 32] = reader.peek(offset)?;
        let keyword = header[8..].split(|&byte| byte == 0).next().unwrap_or_default();
        let (orientation, parse): (_, fn(&[u8]) -> _) = match keyword {
            b"exif" => (&mut exif, parse_exif),
            b"Raw profile type exif" => (&mut exif, parse_hexadecimal_exif),
            b"XML:com.adobe.xmp" => (&mut xmp, parse_xmp),
            _ => continue,
        };
        let len = parse_big_endian(&header[..4]).min(MAX_METADATA_BYTES);
        let data = read_range(reader, offset + 8, len)?;
        let text = || extract_text(&header[4..8], data.get(keyword.len() + 1..)?);
        *orientation = orientation.or_else(|| parse(&text()?));
    }
    Ok(exif.or(xmp).unwrap_or(Orientation::UPRIGHT))
}

/// Returns the text of a chunk from the `fields` after its keyword.
fn extract_text(chunk_type: &[u8], fields: &[u8]) -> Option<Vec<u8>> {
    let (is_compressed, data) = match (chunk_type, fields) {
        (b"tEXt", _) => (false, fields),
        (b"zTXt", [_, data @ ..]) => (true, data),
        // A language tag and a translated keyword precede the text.
        (b"iTXt", [flag, _, rest @ ..]) => (*flag != 0, rest.splitn(3, |&byte| byte == 0).nth(2)?),
        _ => return None,
    };
    let mut text = Vec::new();
    if is_compressed {
        ZlibDecoder::new(data).take(MAX_METADATA_BYTES).read_to_end(&mut text).ok()?;
    }
    Some(if is_compressed { text } else { data.to_vec() })
}

/// Parses ImageMagick's form of EXIF: three lines of header, then hexadecimal digits.
fn parse_hexadecimal_exif(text: &[u8]) -> Option<Orientation> {
    let digits = text.splitn(4, |&byte| byte == b'\n').nth(3)?;
    let digits = Vec::from_iter(digits.iter().filter_map(|&digit| char::from(digit).to_digit(16)));
    parse_exif(&Vec::from_iter(
        digits.as_chunks().0.iter().map(|[high, low]| (high << 4 | low) as u8),
    ))
}

struct PngDecoder<'a> {
    decoder: png::Reader<BufReader<Reader<'a>>>,
    row_bytes: usize,
    /// The pixels of an interlaced image, which is decoded entirely on the first read.
    deinterlaced: Vec<u8>,
}

impl RowDecoder for PngDecoder<'_> {
    fn decode_strip(&mut self, strip: Strip<'_>) -> DecodeResult<()> {
        if self.decoder.info().interlaced {
            if strip.rows.start == 0 {
                self.deinterlaced = self.deinterlace()?;
            }
            let source = &self.deinterlaced[strip.rows.start * self.row_bytes..];
            strip.pixels.copy_from_slice(&source[..strip.pixels.len()]);
            return Ok(());
        }
        let is_last = strip.rows.end == self.decoder.info().height as usize;
        for (_, row) in strip.into_rows() {
            self.decoder.read_row(row)?.ok_or(DecodeError::Truncated)?;
        }
        if is_last { self.verify_checksum() } else { Ok(()) }
    }
}

impl PngDecoder<'_> {
    fn deinterlace(&mut self) -> DecodeResult<Vec<u8>> {
        let mut pixels = allocate_zeroed(self.row_bytes * self.decoder.info().height as usize)?;
        let bits = 8 * self.decoder.output_color_type().0.samples() as u8;
        // The byte count detects a file that ends before its last row.
        let mut missing_bytes = pixels.len();
        while missing_bytes > 0 {
            // One read of the file can expand to a gigabyte.
            deadline::check()?;
            let row = self.decoder.next_interlaced_row()?.ok_or(DecodeError::Truncated)?;
            if let InterlaceInfo::Adam7(pass) = row.interlace() {
                png::expand_interlaced_row(&mut pixels, self.row_bytes, row.data(), pass, bits);
            }
            missing_bytes -= row.data().len();
        }
        self.verify_checksum().map(|()| pixels)
    }

    /// Verifies the last checksum by requesting one more row. A missing `IEND` chunk is accepted,
    /// because no pixel is lost.
    fn verify_checksum(&mut self) -> DecodeResult<()> {
        match self.decoder.next_row().map_err(DecodeError::from) {
            Ok(_) | Err(DecodeError::Truncated) => Ok(()),
            Err(error) => Err(error),
        }
    }
}

impl From<DecodingError> for DecodeError {
    fn from(error: DecodingError) -> Self {
        match error {
            DecodingError::IoError(error) => error.into(),
            DecodingError::LimitsExceeded => unsupported!("a row or chunk exceeds 64 MiB"),
            // The crate's messages print chunk types in `Debug` format.
            error if error.to_string().starts_with("CRC") => corrupt!("checksum mismatch"),
            error if error.to_string().contains("ChunkType") => corrupt!("invalid chunk"),
            error => corrupt!("{error}"),
        }
    }
}
