//! Validates the boxes and markers of a JPEG 2000 file, and estimates the size of the decoder's
//! tables. The decoder allocates whatever they declare, and aborts if an allocation fails.

use std::io::{BufReader, Read, Seek};
use std::ops::Range;

use super::error::{DecodeError, DecodeResult, corrupt, unsupported};
use crate::decode::Reader;
use crate::decode::peek::parse_big_endian;

const SOC: u64 = 0xff4f;
const SIZ: u64 = 0xff51;
const COD: u64 = 0xff52;
const COC: u64 = 0xff53;
const QCD: u64 = 0xff5c;
const QCC: u64 = 0xff5d;
const RGN: u64 = 0xff5e;
const SOT: u64 = 0xff90;
const SOD: u64 = 0xff93;

const MAX_TILE_COUNT: u64 = 65535;
const MAX_COMPONENT_COUNT: u64 = 4;
/// Two bytes for each subband of 32 decomposition levels.
const MAX_STEP_SIZE_BYTES: usize = 2 * 97;
/// Includes the tile's record, because every tile has a tile-part.
const BYTES_PER_TILE_PART: u64 = 512;
/// Each tile has a copy of every component's coding style and step sizes.
const BYTES_PER_TILE_COMPONENT: u64 = 600;
const BYTES_PER_CODE_BLOCK: u64 = 150;
const BYTES_PER_CODE_BLOCK_LAYER: u64 = 24;

type Input<'a> = BufReader<Reader<'a>>;

#[derive(Default)]
pub(super) struct Layout {
    /// The offset of the end of the first codestream.
    pub end_offset: u64,
    /// The number of components before or after the palette is applied, whichever is larger.
    pub component_count: u64,
    /// The estimated memory for tiles and code-blocks, without samples.
    pub table_bytes: u64,
    /// The offset of the tile-part whose `Psot` is 0, which extends to the end marker.
    unsized_part_offset: Option<u64>,
}

impl Layout {
    pub fn read(reader: &Reader<'_>) -> DecodeResult<Self> {
        let mut input = BufReader::new(reader.clone());
        let mut layout = Self { end_offset: reader.len(), ..Self::default() };
        input.rewind()?;
        if read_uint(&mut input, 2)? != SOC {
            layout.read_boxes(&mut input)?;
        }
        layout.read_codestream(&mut input)?;
        Ok(layout)
    }

    /// Replaces a `Psot` of 0, which the decoder rejects in strict mode, with the actual length.
    pub fn patch_tile_part_length(&self, file: &mut [u8]) -> DecodeResult<()> {
        if let Some(offset) = self.unsized_part_offset {
            let part = &mut file[offset as usize..];
            let len = part.windows(2).rposition(|marker| marker == b"\xff\xd9");
            let len = u32::try_from(len.ok_or(DecodeError::Truncated)?)
                .map_err(|_| unsupported!("a tile-part of over 4 GiB"))?;
            part[6..10].copy_from_slice(&len.to_be_bytes());
        }
        Ok(())
    }

    /// Reads up to and including the SOC marker of the first `jp2c` box.
    fn read_boxes(&mut self, input: &mut Input<'_>) -> DecodeResult<()> {
        input.rewind()?;
        loop {
            let (kind, body) = read_box_header(input, self.end_offset)?;
            if &kind == b"jp2c" {
                self.end_offset = body.end;
                return expect_marker(input, SOC);
            }
            while &kind == b"jp2h" && input.stream_position()? < body.end {
                let (kind, child) = read_box_header(input, body.end)?;
                self.add_components(match &kind {
                    b"cmap" => (child.end - child.start) / 4,
                    // Without a `cmap` box, each column of the palette is a component.
                    b"pclr" => read_uint(input, 3)? & 0xff,
                    _ => 0,
                })?;
                seek_to(input, child.end)?;
            }
            seek_to(input, body.end)?;
        }
    }

    fn add_components(&mut self, count: u64) -> DecodeResult<()> {
        if count > MAX_COMPONENT_COUNT {
            return Err(unsupported!("pixels of {count} components"));
        }
        self.component_count = self.component_count.max(count);
        Ok(())
    }

    /// Reads the main header and every tile-part header, starting after the SOC marker.
    fn read_codestream(&mut self, input: &mut Input<'_>) -> DecodeResult<()> {
        expect_marker(input, SIZ)?;
        let (tile_count, tile_sides, component_count) = parse_siz(&read_segment(input)?)?;
        self.add_components(component_count)?;
        let mut has_tile_part = vec![false; tile_count as usize];
        let (mut part_count, mut part_end, mut block_count, mut layer_count) = (0, None, 0, 0);
        loop {
            let (offset, marker) = (input.stream_position()?, read_uint(input, 2)?);
            match (marker, part_end) {
                (0xff30..=0xff3f, _) => continue,
                (SOD, Some(_)) if self.unsized_part_offset.is_some() => break,
                (SOD, Some(end)) if offset + 2 <= end => {
                    seek_to(input, end)?;
                    if read_uint(input, 2)? != SOT {
                        break;
                    }
                    input.seek_relative(-2)?;
                    part_end = None;
                    continue;
                }
                (SOD, _) | (SOT, Some(_)) | (..0xff00, _) => {
                    return Err(corrupt!("unexpected marker {marker:#06x} at offset {offset}"));
                }
                _ => {}
            }
            // The decoder ignores the length field of these segments. Unless it matches the
            // content, the decoder would parse markers that this loop skips.
            let invalid_error = || corrupt!("invalid segment {marker:#06x} at offset {offset}");
            let segment = read_segment(input)?;
            match (marker, &segment[..]) {
                (SOT, _) if segment.len() == 8 => {
                    let index = parse_big_endian(&segment[..2]) as usize;
                    *has_tile_part.get_mut(index).ok_or_else(invalid_error)? = true;
                    let len = parse_big_endian(&segment[2..6]);
                    self.unsized_part_offset = (len == 0).then_some(offset);
                    (part_count, part_end) = (part_count + 1, Some(offset + len));
                }
                (COD, [flags, _, _, _, _, style @ ..]) | (COC, [_, flags, style @ ..]) => {
                    let count = count_code_blocks(tile_sides, flags & 1 == 1, style);
                    block_count = block_count.max(count.ok_or_else(invalid_error)?);
                    if marker == COD {
                        layer_count = layer_count.max(parse_big_endian(&segment[2..4]));
                    }
                }
                (QCD, [style, steps @ ..]) | (QCC, [_, style, steps @ ..])
                    if matches!(
                        (style & 0x1f, steps.len(), steps.len() % 2),
                        (0, ..=MAX_STEP_SIZE_BYTES, _) | (1, 2, _) | (2, ..=MAX_STEP_SIZE_BYTES, 0)
                    ) => {}
                (RGN, [_, _, _]) => {}
                (SOT | COD | COC | QCD | QCC | RGN, _) => return Err(invalid_error()),
                _ => {}
            }
        }
        if let Some(index) = has_tile_part.iter().position(|&is_present| !is_present) {
            return Err(corrupt!("tile {index} of {tile_count} has no tile-part"));
        }
        // The decoder holds the code-blocks of one tile at a time.
        let block_bytes = BYTES_PER_CODE_BLOCK + BYTES_PER_CODE_BLOCK_LAYER * layer_count;
        let tile_bytes = part_count * BYTES_PER_TILE_PART
            + tile_count * component_count * BYTES_PER_TILE_COMPONENT;
        self.table_bytes =
            block_count.saturating_mul(component_count * block_bytes).saturating_add(tile_bytes);
        Ok(())
    }
}

/// Returns the tile count, the maximum width and height of a tile in samples, and `Csiz`.
fn parse_siz(segment: &[u8]) -> DecodeResult<(u64, [u64; 2], u64)> {
    let invalid_error = || corrupt!("invalid SIZ segment");
    let (fields, components) = segment.split_at_checked(36).ok_or_else(invalid_error)?;
    let component_count = parse_big_endian(&fields[34..]);
    let (mut tile_count, mut tile_sides) = (1, [0; 2]);
    for (axis, side) in tile_sides.iter_mut().enumerate() {
        let [grid_end, image_start, tile_side, tile_start] =
            [2, 10, 18, 26].map(|offset| parse_big_endian(&fields[offset + 4 * axis..][..4]));
        let subsampling = components.iter().skip(1 + axis).step_by(3).min().map_or(0, |&min| min);
        if components.len() as u64 != 3 * component_count
            || image_start.max(tile_start) >= grid_end
            || tile_side == 0
            || subsampling == 0
        {
            return Err(invalid_error());
        }
        tile_count *= (grid_end - tile_start).div_ceil(tile_side);
        *side = tile_side.min(grid_end - image_start).div_ceil(subsampling.into());
    }
    if tile_count > MAX_TILE_COUNT {
        return Err(corrupt!("{tile_count} tiles exceed the maximum of {MAX_TILE_COUNT}"));
    }
    Ok((tile_count, tile_sides, component_count))
}

/// Returns an upper bound on the code-blocks in one component of a tile, or `None` if `style`, the
/// `SPcod` or `SPcoc` field, has an invalid length.
fn count_code_blocks(tile_sides: [u64; 2], has_precincts: bool, style: &[u8]) -> Option<u64> {
    let &[level_count @ ..=32, block_width, block_height, _, _, ref precincts @ ..] = style else {
        return None;
    };
    let counts = (0..=level_count).map(|resolution| {
        let precinct = precincts.get(usize::from(resolution)).map_or(0xff, |&exponents| exponents);
        // Above resolution 0, there are three subbands of half the resolution's width and height.
        let (band_count, shift) = if resolution == 0 { (1u64, 0) } else { (3, 1) };
        let count_along_axis = |side: u64, block_exponent: u8, precinct_exponent: u8| {
            let exponent =
                block_exponent.saturating_add(2).min(precinct_exponent.saturating_sub(shift));
            // A tile that is not aligned to the code-block grid intersects one more code-block.
            side.div_ceil(1 << (level_count - resolution + shift + exponent)) + 1
        };
        (band_count * count_along_axis(tile_sides[0], block_width, precinct & 0xf))
            .saturating_mul(count_along_axis(tile_sides[1], block_height, precinct >> 4))
    });
    let precinct_count = if has_precincts { usize::from(level_count) + 1 } else { 0 };
    (precincts.len() == precinct_count).then(|| counts.fold(0, u64::saturating_add))
}

/// Returns the type of the next box and the offsets of its body.
fn read_box_header(input: &mut Input<'_>, parent_end: u64) -> DecodeResult<([u8; 4], Range<u64>)> {
    let start = input.stream_position()?;
    let (len, kind) = (read_uint(input, 4)?, read_uint(input, 4)? as u32);
    let end = match len {
        0 => parent_end,
        1 => start.saturating_add(read_uint(input, 8)?),
        _ => start + len,
    };
    match input.stream_position()? {
        _ if end > parent_end => Err(DecodeError::Truncated),
        body_start if body_start > end => Err(corrupt!("a box is shorter than its header")),
        body_start => Ok((kind.to_be_bytes(), body_start..end)),
    }
}

/// Returns the content of the marker segment whose length field is next in `input`.
fn read_segment(input: &mut Input<'_>) -> DecodeResult<Vec<u8>> {
    let len = read_uint(input, 2)?.checked_sub(2);
    let mut segment = vec![0; len.ok_or_else(|| corrupt!("a segment length is under 2"))? as usize];
    input.read_exact(&mut segment)?;
    Ok(segment)
}

fn expect_marker(input: &mut Input<'_>, expected: u64) -> DecodeResult<()> {
    match read_uint(input, 2)? {
        marker if marker == expected => Ok(()),
        marker => Err(corrupt!("marker {marker:#06x}, expected {expected:#06x}")),
    }
}

/// Reads a big-endian integer of `len` bytes, up to 8.
fn read_uint(input: &mut Input<'_>, len: usize) -> DecodeResult<u64> {
    let bytes = &mut [0; 8][..len];
    input.read_exact(bytes)?;
    Ok(parse_big_endian(bytes))
}

/// Seeks to `offset` without discarding the buffer if it contains that offset.
fn seek_to(input: &mut Input<'_>, offset: u64) -> DecodeResult<()> {
    let position = input.stream_position()?;
    Ok(input.seek_relative(offset as i64 - position as i64)?)
}
