//! The RIFF container of a WebP file: its canvas, its animation frames and their bitstreams.

use std::io;
use std::ops::Range;

use super::Reader;
use super::peek::parse_little_endian;
use crate::types::Size;

/// `RIFF`, the length, and `WEBP`.
pub(super) const FILE_HEADER_BYTES: u64 = 12;
const CHUNK_HEADER_BYTES: u64 = 8;

// The flags of a `VP8X` chunk.
const ANIMATION_FLAG: u8 = 0x02;
const ALPHA_FLAG: u8 = 0x10;
// The flags of an `ANMF` chunk.
const DISPOSE_FLAG: u8 = 0x01;
const NO_BLEND_FLAG: u8 = 0x02;

/// The properties of the file that its first chunk declares.
#[derive(Clone)]
pub(super) struct Header {
    /// The size of the canvas.
    pub size: Size,
    pub has_alpha: bool,
    pub is_animated: bool,
    /// Whether the first chunk is `VP8X`, without which there is no metadata.
    pub is_extended: bool,
    /// The byte range of the chunks, by the declared length. It can exceed the file.
    pub chunks: Range<u64>,
}

impl Header {
    /// Returns `None` if the type of the first chunk is unknown.
    pub fn read(reader: &Reader<'_>) -> io::Result<Option<Self>> {
        let end = Chunk::read(reader, 0)?.content().end;
        let first_chunk = Chunk::read(reader, FILE_HEADER_BYTES)?;
        let (is_extended, flags) = (first_chunk.has_name(b"VP8X"), first_chunk.head[8]);
        let canvas = match is_extended {
            true => Some((first_chunk.get_size(12), flags & ALPHA_FLAG != 0)),
            false => {
                first_chunk.parse_bitstream().map(|bitstream| (bitstream.size, bitstream.has_alpha))
            }
        };
        let (is_animated, chunks) =
            (is_extended && flags & ANIMATION_FLAG != 0, FILE_HEADER_BYTES..end);
        Ok(canvas.map(|(size, has_alpha)| Self {
            size,
            has_alpha,
            is_animated,
            is_extended,
            chunks,
        }))
    }
}

/// One coded picture.
#[derive(Clone)]
pub(super) struct Bitstream {
    /// The size in the bitstream's header. libwebp allocates for it before comparing it to the
    /// canvas.
    pub size: Size,
    pub is_lossless: bool,
    pub has_alpha: bool,
    /// The byte range of its chunks: `VP8L`, or `VP8 ` after an optional `ALPH`.
    pub chunks: Range<u64>,
}

impl Bitstream {
    /// Returns the first bitstream among the chunks in `range`.
    pub fn find(reader: &Reader<'_>, range: Range<u64>) -> io::Result<Option<Self>> {
        let mut alpha_start = None;
        for chunk in read_chunks(reader, range) {
            let chunk = chunk?;
            if let Some(mut bitstream) = chunk.parse_bitstream() {
                if let Some(start) = alpha_start.filter(|_| !bitstream.is_lossless) {
                    (bitstream.chunks.start, bitstream.has_alpha) = (start, true);
                }
                return Ok(Some(bitstream));
            }
            alpha_start = alpha_start.or(chunk.has_name(b"ALPH").then_some(chunk.start));
        }
        Ok(None)
    }
}

/// The header of an `ANMF` chunk.
#[derive(Clone)]
pub(super) struct FrameHeader {
    pub columns: Range<usize>,
    pub rows: Range<usize>,
    pub duration_millis: u64,
    /// Whether the frame is alpha-blended over the canvas, and not copied.
    pub is_blended: bool,
    /// Whether its rectangle is cleared before the next frame.
    pub is_disposed: bool,
    /// The byte range of its own chunks.
    pub chunks: Range<u64>,
}

impl FrameHeader {
    pub fn size(&self) -> Size {
        Size::new(self.columns.len(), self.rows.len())
    }

    /// Whether the frame lies within `canvas`, and holds all of `bitstream` at the frame's size.
    pub fn is_valid(&self, canvas: Size, bitstream: &Bitstream) -> bool {
        self.columns.end <= canvas.width
            && self.rows.end <= canvas.height
            && bitstream.size == self.size()
            && bitstream.chunks.end <= self.chunks.end.next_multiple_of(2)
    }
}

pub(super) struct Chunk {
    /// Its name and length, and the start of its content, with zeros past the end of the file.
    head: [u8; 24],
    start: u64,
}

impl Chunk {
    fn read(reader: &Reader<'_>, start: u64) -> io::Result<Self> {
        reader.peek(start).map(|head| Self { head, start })
    }

    /// Returns the little-endian integer in the `len` bytes at `offset` of `head`.
    fn get_integer(&self, offset: usize, len: usize) -> usize {
        parse_little_endian(&self.head[offset..][..len]) as usize
    }

    /// Returns the size at `offset`, stored as `width - 1` and `height - 1` in 24 bits each.
    fn get_size(&self, offset: usize) -> Size {
        Size::new(self.get_integer(offset, 3) + 1, self.get_integer(offset + 3, 3) + 1)
    }

    pub fn has_name(&self, name: &[u8; 4]) -> bool {
        self.head.starts_with(name)
    }

    /// The byte range of its content, without padding.
    pub fn content(&self) -> Range<u64> {
        let start = self.start + CHUNK_HEADER_BYTES;
        start..start + self.get_integer(4, 4) as u64
    }

    fn padded_end(&self) -> u64 {
        self.content().end.next_multiple_of(2)
    }

    fn parse_bitstream(&self) -> Option<Bitstream> {
        const SIDE_MASK: usize = 0x3fff;
        let is_lossless = self.has_name(b"VP8L");
        let (size, has_alpha) = if is_lossless {
            let bits = self.get_integer(9, 4);
            (Size::new((bits & SIDE_MASK) + 1, (bits >> 14 & SIDE_MASK) + 1), bits >> 28 & 1 == 1)
        } else if self.has_name(b"VP8 ") {
            let [width, height] = [14, 16].map(|offset| self.get_integer(offset, 2) & SIDE_MASK);
            (Size::new(width, height), false)
        } else {
            return None;
        };
        let chunks = self.start..self.padded_end();
        Some(Bitstream { size, is_lossless, has_alpha, chunks })
    }

    fn parse_frame_header(&self) -> Option<FrameHeader> {
        let [left, top] = [8, 11].map(|offset| 2 * self.get_integer(offset, 3));
        let (size, flags) = (self.get_size(14), self.head[23]);
        self.has_name(b"ANMF").then(|| FrameHeader {
            columns: left..left + size.width,
            rows: top..top + size.height,
            duration_millis: self.get_integer(20, 3) as u64,
            is_blended: flags & NO_BLEND_FLAG == 0,
            is_disposed: flags & DISPOSE_FLAG != 0,
            chunks: self.start + self.head.len() as u64..self.content().end,
        })
    }
}

/// Iterates over the chunks that begin within `range`, until the first error.
pub(super) fn read_chunks(
    reader: &Reader<'_>,
    mut range: Range<u64>,
) -> impl Iterator<Item = io::Result<Chunk>> {
    range.end = range.end.min(reader.len());
    std::iter::from_fn(move || {
        if range.start + CHUNK_HEADER_BYTES > range.end {
            return None;
        }
        let chunk = Chunk::read(reader, range.start);
        range.start = chunk.as_ref().map_or(range.end, Chunk::padded_end);
        Some(chunk)
    })
}

/// Iterates over the frames of an animation.
pub(super) fn read_frame_headers(
    reader: &Reader<'_>,
    header: &Header,
) -> impl Iterator<Item = io::Result<FrameHeader>> {
    read_chunks(reader, header.chunks.clone())
        .filter_map(|chunk| chunk.map(|chunk| chunk.parse_frame_header()).transpose())
}
