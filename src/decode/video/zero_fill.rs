//! Detects packets in which a download or a disk dropped bytes or replaced them with zeros.
//!
//! H.264 and MPEG decoders usually report zero-filled ranges as errors. Other decoders output a
//! corrupt frame and report no error.

use std::io::{Read, Seek, SeekFrom};

use super::bitstream::{Syntax, skip_gif_image, trim_trailing_zeros};
use crate::decode::Reader;
use crate::error::Result;

/// A valid slice never has three consecutive zeros. This length tolerates nonconforming encoders.
const SLICE_ZERO_RUN: [u8; 32] = [0; 32];
/// A disk sector and a disk block. An arithmetic coder outputs runs of zeros for a flat picture: a
/// dozen in VP9 and AV1, and more in VP8, which may code each empty block.
const ZERO_SECTOR: [u8; 512] = [0; 512];
const ZERO_BLOCK: [u8; 4096] = [0; 4096];
/// A valid packet, or its header in the container, never starts with this many zeros.
const ZERO_PREFIX: [u8; 8] = [0; 8];
const JPEG_EOI_MARKER: [u8; 2] = [0xff, 0xd9];

/// Whether the payload `packet` is truncated or contains a zero-filled range.
pub(super) fn has_missing_data(syntax: Syntax, packet: &[u8]) -> bool {
    let contains_run = |data: &[u8], zeros: &[u8]| {
        let data = trim_trailing_zeros(data);
        // Zeros before a start code are padding too.
        memchr::memmem::rfind(data, zeros).is_some_and(|offset| data[offset + zeros.len()] != 1)
    };
    let has_zero_prefix = packet.starts_with(&ZERO_PREFIX);
    match syntax {
        Syntax::Gif => skip_gif_image(packet).is_none(),
        Syntax::Jpeg | Syntax::Vp8 | Syntax::Vp9 | Syntax::Av1 if has_zero_prefix => true,
        Syntax::Mpeg2 => syntax.has_rows_out_of_order(packet),
        Syntax::Vp8 => contains_run(packet, &ZERO_BLOCK),
        Syntax::Vp9 | Syntax::Av1 => contains_run(packet, &ZERO_SECTOR),
        Syntax::H264 { .. } | Syntax::Hevc { .. } => {
            syntax.iterate_slices(packet).any(|(_, slice)| contains_run(slice, &SLICE_ZERO_RUN))
        }
        _ => false,
    }
}

/// Whether `packet`, stored contiguously at `offset`, ends in zeros that continue after it.
pub(super) fn ends_in_zero_fill(
    syntax: Syntax,
    packet: &[u8],
    offset: u64,
    reader: &Reader<'_>,
) -> Result<bool> {
    let unpadded = trim_trailing_zeros(packet);
    let is_ambiguous = match syntax {
        Syntax::Hevc { .. } | Syntax::Vp8 | Syntax::Vp9 | Syntax::Av1 => true,
        Syntax::Jpeg => !unpadded.ends_with(&JPEG_EOI_MARKER),
        _ => false,
    };
    if !is_ambiguous || unpadded.len() == packet.len() {
        return Ok(false);
    }
    let (mut reader, mut following_bytes) = (reader.clone(), Vec::new());
    reader.seek(SeekFrom::Start(offset.saturating_add(packet.len() as u64)))?;
    reader.take(ZERO_PREFIX.len() as u64).read_to_end(&mut following_bytes)?;
    Ok(following_bytes == ZERO_PREFIX)
}
