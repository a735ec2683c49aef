//! Truncation checks for containers whose headers declare the size of the media data.

use std::io;

use crate::decode::Reader;
use crate::decode::peek::{parse_big_endian, parse_little_endian};

/// The layout of a file that is a sequence of chunks, each an identifier, a size and a payload.
pub(super) struct ChunkLayout {
    first_chunk_offset: u64,
    id_length: usize,
    size_length: usize,
    parse_size: fn(&[u8]) -> u64,
    size_includes_header: bool,
    alignment: u64,
    /// The first four bytes of the identifier of the chunks that hold the media data.
    data_id: [u8; 4],
}

const WAVE: ChunkLayout = ChunkLayout {
    first_chunk_offset: 12,
    id_length: 4,
    size_length: 4,
    parse_size: parse_little_endian,
    size_includes_header: false,
    alignment: 2,
    data_id: *b"data",
};
const RIFX: ChunkLayout = ChunkLayout { parse_size: parse_big_endian, ..WAVE };
pub(super) const AIFF: ChunkLayout = ChunkLayout { data_id: *b"SSND", ..RIFX };
pub(super) const AVI: ChunkLayout =
    ChunkLayout { first_chunk_offset: 0, data_id: *b"RIFF", ..WAVE };
pub(super) const CAF: ChunkLayout =
    ChunkLayout { first_chunk_offset: 8, size_length: 8, alignment: 1, ..RIFX };
pub(super) const WAVE64: ChunkLayout = ChunkLayout {
    first_chunk_offset: 40,
    id_length: 16,
    size_length: 8,
    size_includes_header: true,
    alignment: 8,
    ..WAVE
};
pub(super) const ASF: ChunkLayout = ChunkLayout {
    first_chunk_offset: 0,
    alignment: 1,
    data_id: 0x75b2_2636_u32.to_le_bytes(),
    ..WAVE64
};

impl ChunkLayout {
    /// Whether a data chunk extends past the end of the file.
    pub fn is_truncated(&self, reader: &Reader<'_>) -> io::Result<bool> {
        let header_length = self.id_length + self.size_length;
        let mut offset = self.first_chunk_offset;
        while offset.saturating_add(header_length as u64) <= reader.len() {
            let header: [u8; 24] = reader.peek(offset)?;
            let size = (self.parse_size)(&header[self.id_length..header_length]);
            let is_data = header.starts_with(&self.data_id);
            // What follows a data chunk without a size, or a zero-filled range, is not a chunk.
            if size == 0 && (is_data || header.starts_with(&[0; 4])) {
                break;
            }
            let end = offset.saturating_add(match self.size_includes_header {
                true => size.max(header_length as u64),
                false => size.saturating_add(header_length as u64),
            });
            if end > reader.len() {
                return Ok(is_data && is_data_missing(reader, size, end));
            }
            // Only AVI has several data chunks, and it has no others at this level.
            if is_data && self.data_id != AVI.data_id {
                break;
            }
            offset = end.next_multiple_of(self.alignment);
        }
        Ok(false)
    }
}

/// Whether data of `size` bytes, which is declared to stop at offset `end`, is incomplete.
fn is_data_missing(reader: &Reader<'_>, size: u64, end: u64) -> bool {
    // A writer that cannot seek declares a size near the maximum of a signed or unsigned integer.
    let is_placeholder = matches!(
        size,
        0x7eff_0000..=0x7f00_00ff
            | 0x7fff_0000..=0x8000_00ff
            | 0xffff_0000..=0xffff_ffff
            | 0x4000_0000_0000_0000..
    );
    // Some writers declare the size of the file or of its outermost chunk, or count a padding byte
    // that they omit.
    let is_miscounted = size == reader.len() || size.saturating_add(8) == reader.len();
    end > reader.len() + 1 && !is_placeholder && !is_miscounted
}

pub(super) fn is_wave_truncated(reader: &Reader<'_>) -> io::Result<bool> {
    let header: [u8; 28] = reader.peek(0)?;
    match &header[..4] {
        b"RIFF" => WAVE.is_truncated(reader),
        b"RIFX" => RIFX.is_truncated(reader),
        // The first chunk, `ds64`, begins with the size of the outermost chunk.
        b"RF64" | b"BW64" => {
            let size = parse_little_endian(&header[20..]);
            Ok(is_data_missing(reader, size, size.saturating_add(8)))
        }
        _ => Ok(false),
    }
}

pub(super) fn is_au_truncated(reader: &Reader<'_>) -> io::Result<bool> {
    let header: [u8; 12] = reader.peek(0)?;
    let (offset, size) = (parse_big_endian(&header[4..8]), parse_big_endian(&header[8..]));
    Ok(is_data_missing(reader, size, offset + size))
}

/// Whether the footer partition, whose offset the header partition declares, is missing.
pub(super) fn is_mxf_truncated(reader: &Reader<'_>) -> io::Result<bool> {
    const PARTITION_KEY_PREFIX: &[u8] = b"\x06\x0e\x2b\x34\x02\x05\x01\x01\x0d\x01\x02\x01";
    let header: [u8; 17] = reader.peek(0)?;
    // The key is followed by a length in BER, and then by 24 bytes of other fields.
    let extra_length_bytes = u64::from(header[16].saturating_sub(0x80));
    let footer_offset = u64::from_be_bytes(reader.peek(17 + extra_length_bytes + 24)?);
    Ok(header.starts_with(PARTITION_KEY_PREFIX) && footer_offset >= reader.len())
}

/// Whether a fragment or the media data is incomplete, or a segment index lists missing fragments.
pub(super) fn is_mp4_truncated(reader: &Reader<'_>) -> io::Result<bool> {
    let (mut offset, mut is_data_expected) = (0_u64, false);
    while offset.saturating_add(8) <= reader.len() {
        let header: [u8; 16] = reader.peek(offset)?;
        let size = match parse_big_endian(&header[..4]) {
            1 => parse_big_endian(&header[8..]),
            size => size,
        };
        // Size 0 extends to the end of the file.
        if size < 8 {
            return Ok(false);
        }
        let end = offset.saturating_add(size);
        match &header[4..8] {
            b"moof" | b"mdat" if end > reader.len() => return Ok(true),
            b"moof" => is_data_expected = true,
            b"mdat" => is_data_expected = false,
            b"sidx"
                if end.saturating_add(sum_segment_sizes(reader, offset, end)?) > reader.len() =>
            {
                return Ok(true);
            }
            _ => {}
        }
        offset = end;
    }
    Ok(is_data_expected)
}

/// Returns the total size of the segments that the `sidx` box from `start` to `end` lists.
fn sum_segment_sizes(reader: &Reader<'_>, start: u64, end: u64) -> io::Result<u64> {
    const ENTRY_BYTES: usize = 12;
    let [version] = reader.peek(start + 8)?;
    let first_entry = start + if version == 0 { 32 } else { 40 };
    let entry_count = u16::from_be_bytes(reader.peek(first_entry - 2)?);
    let offsets = (first_entry..end.min(reader.len())).step_by(ENTRY_BYTES);
    let read_size = |offset| Ok(u64::from(u32::from_be_bytes(reader.peek(offset)?) & 0x7fff_ffff));
    offsets.take(entry_count.into()).map(read_size).sum()
}

/// Whether an element extends past the end of the file. A live recording declares no size for its
/// segment, and often none for its clusters, so their children are checked instead.
pub(super) fn is_matroska_truncated(reader: &Reader<'_>) -> io::Result<bool> {
    const SEGMENT_ID: u64 = 0x1853_8067;
    // The leading zeros of an EBML integer's first byte encode its length.
    let get_length = |first_byte: u8| first_byte.leading_zeros() as usize + 1;
    let mut offset = 0;
    while offset < reader.len() {
        let header: [u8; 12] = reader.peek(offset)?;
        let id_length = get_length(header[0]);
        if id_length > 4 {
            return Ok(false);
        }
        if offset + id_length as u64 >= reader.len() {
            return Ok(true);
        }
        let size_length = get_length(header[id_length]);
        if size_length > 8 {
            return Ok(false);
        }
        let unknown_size = (1 << (7 * size_length)) - 1;
        let size = parse_big_endian(&header[id_length..][..size_length]) & unknown_size;
        offset += (id_length + size_length) as u64;
        // A muxer that was stopped can leave 0 as the size of the segment.
        if size != unknown_size && size != 0 {
            offset += size;
            if parse_big_endian(&header[..id_length]) == SEGMENT_ID {
                break;
            }
        }
    }
    Ok(offset > reader.len())
}
