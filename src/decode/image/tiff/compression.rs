//! Decompresses one strip or tile of a TIFF page.

use std::io::{ErrorKind, Read};
use std::slice::ChunksMut;

use flate2::bufread::ZlibDecoder;
use hayro_ccitt::{CancelHandle, DecodeSettings};
use lzma_rust2::XzReader;
use ruzstd::decoding::{BlockDecodingStrategy, FrameDecoder};
use weezl::{BitOrder, LzwStatus};

use super::layout::{Compression, Layout};
use crate::decode::Encoded;
use crate::decode::image::error::{DecodeError, DecodeResult, corrupt};
use crate::decode::image::jpeg::{Decompressor, Header};
use crate::decode::image::row_decoder::check_size;
use crate::runtime::{allocate_zeroed, deadline};
use crate::types::Size;

/// A strip can be the entire image, so it is decompressed in steps of this size.
const BYTES_PER_DEADLINE_CHECK: usize = 8 << 20;
/// The highest preset of LZMA has a dictionary of 64 MiB.
const MAX_LZMA_KIBIBYTES: u32 = 80 << 10;

/// Returns a chunk as a complete JPEG file.
pub(super) fn assemble_jpeg(prefix: &[u8], input: &[u8]) -> DecodeResult<Vec<u8>> {
    let segments = input.get(2..).unwrap_or_default();
    let mut stream = allocate_zeroed(prefix.len() + segments.len())?;
    stream[..prefix.len()].copy_from_slice(prefix);
    stream[prefix.len()..].copy_from_slice(segments);
    Ok(stream)
}

/// Decompresses the first `row_count` rows of a chunk.
pub(super) fn decompress(
    mut input: Vec<u8>,
    layout: &Layout,
    row_count: usize,
) -> DecodeResult<Vec<u8>> {
    if layout.is_lsb_first && !matches!(layout.compression, Compression::Jpeg { .. }) {
        input.iter_mut().for_each(|byte| *byte = byte.reverse_bits());
    }
    let bytes = layout.compute_chunk_bytes(row_count);
    if matches!(layout.compression, Compression::None) && input.len() >= bytes {
        return Ok(input);
    }
    let mut output = allocate_zeroed(bytes)?;
    let is_complete = match &layout.compression {
        Compression::None => false,
        Compression::PackBits => decode_packbits(&input, &mut output).is_some(),
        Compression::Lzw => decode_lzw(&input, &mut output)?,
        Compression::Deflate => read_stream(ZlibDecoder::new(&input[..]), &mut output)?,
        Compression::Zstd => decode_zstd(&input, &mut output)?,
        Compression::Lzma => decode_xz(&input, &mut output)?,
        &Compression::Fax { mode, is_byte_aligned } => {
            let settings = DecodeSettings {
                columns: layout.chunk.width as u32,
                rows: row_count as u32,
                end_of_block: true,
                end_of_line: false,
                rows_are_byte_aligned: is_byte_aligned,
                encoding: mode,
                strict: true,
                cancel: Some(CancelHandle::new(|| deadline::check().is_err())),
            };
            let rows = output.chunks_mut(layout.row_bytes());
            let mut writer = FaxRowWriter { rows, columns: settings.columns };
            hayro_ccitt::decode(&input, &mut writer, &settings).map_err(to_corrupt)?;
            writer.rows.len() == 0
        }
        Compression::Jpeg { prefix, limits } => {
            let stream = assemble_jpeg(prefix, &input)?;
            let mut jpeg = Decompressor::open(Encoded::Borrowed(&stream).open()?)?;
            // A progressive tile is decoded entirely, even if the image covers only some of its
            // rows.
            let Size { width, height } = jpeg.size();
            check_size(Size::new(width.max(layout.size.width), height), limits)?;
            let Header { component_count, decoder_bytes, .. } = *jpeg.header();
            limits.check_working_bytes(layout.band_bytes().saturating_add(decoder_bytes))?;
            let has_expected_size = width * component_count == layout.row_bytes()
                && (row_count..=layout.chunk.height).contains(&height);
            let step_bytes = BYTES_PER_DEADLINE_CHECK.next_multiple_of(layout.row_bytes());
            for strip in output.chunks_mut(step_bytes).filter(|_| has_expected_size) {
                deadline::check()?;
                jpeg.read_scanlines(strip)?;
            }
            has_expected_size
        }
    };
    is_complete.then_some(output).ok_or_else(|| corrupt!("a strip or tile has an unexpected size"))
}

fn to_corrupt(cause: impl std::fmt::Display) -> DecodeError {
    corrupt!("{cause}")
}

/// Returns `None` if `input` ends before `output` is full.
fn decode_packbits(mut input: &[u8], mut output: &mut [u8]) -> Option<()> {
    while !output.is_empty() {
        let code = *input.split_off_first()? as i8;
        if code != i8::MIN {
            let run =
                output.split_off_mut(..output.len().min(usize::from(code.unsigned_abs()) + 1))?;
            match code {
                0.. => run.copy_from_slice(input.split_off(..run.len())?),
                _ => run.fill(*input.split_off_first()?),
            }
        }
    }
    Some(())
}

/// Returns whether `stream` fills `output`.
fn read_stream(mut stream: impl Read, output: &mut [u8]) -> DecodeResult<bool> {
    for output in output.chunks_mut(BYTES_PER_DEADLINE_CHECK) {
        deadline::check()?;
        match stream.read_exact(output) {
            Err(error) if error.kind() == ErrorKind::UnexpectedEof => return Ok(false),
            result => result.map_err(to_corrupt)?,
        }
    }
    Ok(true)
}

/// Returns whether `input` fills `output`.
fn decode_xz(input: &[u8], output: &mut [u8]) -> DecodeResult<bool> {
    let mut stream = XzReader::new_mem_limit(input, false, MAX_LZMA_KIBIBYTES);
    let is_complete = read_stream(&mut stream, output)?;
    if is_complete {
        // Reading past the last byte verifies the checksum.
        read_stream(stream, &mut [0])?;
    }
    Ok(is_complete)
}

/// Returns whether `input` fills `output`. The work is proportional to the length of `output`,
/// regardless of the frame's window size.
fn decode_zstd(mut input: &[u8], output: &mut [u8]) -> DecodeResult<bool> {
    /// An empty raw block with the `Last_Block` flag, and a placeholder for the checksum.
    const FRAME_END: &[u8] = &[1, 0, 0, 0, 0, 0, 0];
    let (mut decoder, mut filled_bytes) = (FrameDecoder::new(), 0);
    decoder.init(&mut input).map_err(to_corrupt)?;
    for _ in 0..output.len().div_ceil(BYTES_PER_DEADLINE_CHECK) {
        deadline::check()?;
        // The extra byte reaches the end of a frame whose last block is empty.
        let step = BlockDecodingStrategy::UptoBytes(output.len().min(BYTES_PER_DEADLINE_CHECK) + 1);
        let is_finished = decoder.decode_blocks(&mut input, step).map_err(to_corrupt)?;
        filled_bytes += decoder.read(&mut output[filled_bytes..])?;
        if is_finished {
            let checksum = decoder.get_checksum_from_data().filter(|_| decoder.can_collect() == 0);
            if checksum.is_some() && checksum != decoder.get_calculated_checksum() {
                return Err(corrupt!("zstd checksum mismatch"));
            }
            return Ok(filled_bytes == output.len());
        }
    }
    // The frame is longer than `output`, and the decoder retains a window until the frame ends.
    decoder.decode_blocks(FRAME_END, BlockDecodingStrategy::All).map_err(to_corrupt)?;
    Ok(filled_bytes + decoder.read(&mut output[filled_bytes..])? == output.len())
}

/// Returns whether `input` fills `output`.
fn decode_lzw(mut input: &[u8], mut output: &mut [u8]) -> DecodeResult<bool> {
    let settings = weezl::decode::Configuration::with_tiff_size_switch(BitOrder::Msb, 8);
    // Some writers omit the end code, so what follows the last pixel must not be decoded.
    let mut decoder = settings.with_yield_on_full_buffer(true).build();
    while !output.is_empty() {
        deadline::check()?;
        let len = output.len().min(BYTES_PER_DEADLINE_CHECK);
        let step = decoder.decode_bytes(input, &mut output[..len]);
        (input, output) = (&input[step.consumed_in..], &mut output[step.consumed_out..]);
        let status = step.status.map_err(to_corrupt)?;
        if matches!(status, LzwStatus::Done) || step.consumed_in + step.consumed_out == 0 {
            break;
        }
    }
    Ok(output.is_empty())
}

/// Packs CCITT runs into rows of bits, with 1 for black runs.
struct FaxRowWriter<'a> {
    rows: ChunksMut<'a, u8>,
    columns: u32,
}

impl hayro_ccitt::Decoder for FaxRowWriter<'_> {
    fn push_row(&mut self, changes: &[u32]) {
        let Some(row) = self.rows.next() else { return };
        for black in changes.chunks(2) {
            let end = black.get(1).map_or(self.columns, |&end| end.min(self.columns));
            (black[0]..end).for_each(|x| row[x as usize / 8] |= 0x80 >> (x % 8));
        }
    }
}
