//! Computes the chunk sizes of an AIFF or Wave64 file that was written to a pipe. The writer cannot
//! seek back to replace the placeholders in its header, and FFmpeg's demuxers reject them.

use std::io;

use crate::decode::Reader;
use crate::decode::peek::{parse_big_endian, parse_little_endian};

/// The search for the data chunk stops after this many chunks.
const MAX_CHUNK_COUNT: usize = 256;

/// Returns the file offset and the replacement for each byte of the placeholder sizes.
pub(super) fn compute_size_patches(reader: &Reader<'_>) -> io::Result<Vec<(u64, u8)>> {
    match &reader.peek::<11>(0)? {
        b"FORM\0\0\0\0AIF" => compute_aiff_patches(reader),
        [b'r', b'i', b'f', b'f', ..] => compute_wave64_patches(reader),
        _ => Ok(Vec::new()),
    }
}

fn compute_aiff_patches(reader: &Reader<'_>) -> io::Result<Vec<(u64, u8)>> {
    let Ok(form_size) = u32::try_from(reader.len() - 8) else { return Ok(Vec::new()) };
    let mut patches = Vec::from_iter((4..).zip(form_size.to_be_bytes()));
    let (mut offset, mut block_size) = (12, 0);
    for _ in 0..MAX_CHUNK_COUNT {
        // The samples follow the 8-byte chunk header and two 4-byte fields.
        let Some(data_size) = reader.len().checked_sub(offset + 16) else { break };
        let header: [u8; 16] = reader.peek(offset)?;
        let size = parse_big_endian(&header[4..8]);
        if header.starts_with(b"COMM") {
            let sample_bits = parse_big_endian(&header[14..]);
            block_size = parse_big_endian(&header[8..10]) * sample_bits.div_ceil(8);
        } else if header.starts_with(b"SSND") && size == 0 {
            // A chunk of odd size is followed by a padding byte.
            let padding_size = u64::from(data_size.checked_rem(block_size) == Some(1));
            let size = (8 + data_size - padding_size) as u32;
            patches.extend((offset + 4..).zip(size.to_be_bytes()));
            break;
        }
        offset += 8 + size.next_multiple_of(2);
    }
    Ok(patches)
}

fn compute_wave64_patches(reader: &Reader<'_>) -> io::Result<Vec<(u64, u8)>> {
    let mut offset = 40;
    for _ in 0..MAX_CHUNK_COUNT {
        let Some(remaining_size) = reader.len().checked_sub(offset) else { break };
        // A 16-byte identifier, and a size that includes this header.
        let header: [u8; 24] = reader.peek(offset)?;
        match (header.starts_with(b"data"), parse_little_endian(&header[16..])) {
            (true, 0 | 0x7fff_ffff_ffff_ffff..) => {
                return Ok((offset + 16..).zip(remaining_size.to_le_bytes()).collect());
            }
            (false, size) if size < remaining_size => offset += size.next_multiple_of(8),
            _ => break,
        }
    }
    Ok(Vec::new())
}
