//! The colour or the alpha of a HEIF image: one coded picture, or a grid of them.

use std::iter;
use std::sync::Arc;

use super::boxes::{Body, require_box};
use super::codec::Codec;
use super::items::{Content, Item, Items};
use super::planes::{ColourTags, Planes};
use crate::decode::image::error::{DecodeResult, corrupt, unsupported};
use crate::decode::image::range_reader::RangeReader;
use crate::decode::image::row_decoder::{check_size, run_uninterruptible};
use crate::limits::Limits;
use crate::runtime::Reservation;
use crate::types::Size;

/// Each tile needs its own decoder, so tiny tiles cost far more than their pixels. ISO/IEC 23000-22
/// requires at least 64x64 in a grid.
const MIN_TILE_PIXELS: usize = 64 * 64;
const MAX_TINY_TILE_COUNT: usize = 256;

pub(super) struct Layer {
    pub size: Size,
    pub codec: Codec,
    /// The container's colour tags, which override those in the coded picture.
    pub tags: Option<ColourTags>,
    /// The bytes of four decoded pixels.
    quad_bytes: usize,
    limits: Limits,
    tile: Size,
    /// In row-major order.
    tiles: Vec<Content>,
}

impl Layer {
    pub fn from_item(
        items: &Items<'_>,
        item: &Item<'_>,
        file: &mut RangeReader<'_>,
        limits: &Limits,
    ) -> DecodeResult<Self> {
        let is_grid = &item.kind == b"grid";
        let grid_tiles = item.get_references(b"dimg").map(|id| items.get(id));
        let tiles = if is_grid { grid_tiles.collect::<DecodeResult<_>>()? } else { vec![item] };
        // The standard requires all tiles of a grid to have the same size and codec.
        let first_tile = tiles.first().ok_or_else(|| corrupt!("the grid has no tiles"))?;
        let codec = Codec::from_item(first_tile)?;
        let mut ispe = require_box(&first_tile.properties, b"ispe")?;
        ispe.read_version()?;
        let tile = Size::new(ispe.read_usize(4)?, ispe.read_usize(4)?);
        check_size(tile, limits)?;
        if tile.area() < MIN_TILE_PIXELS && tiles.len() > MAX_TINY_TILE_COUNT {
            return Err(unsupported!("{} tiles of only {tile}", tiles.len()));
        }
        let size = match is_grid {
            true => read_grid_size(Body(&item.content.read(file)?), tile, tiles.len())?,
            false => tile,
        };
        check_size(size, limits)?;
        let tags = find_colour_tags(item).or_else(|| find_colour_tags(first_tile));
        let quad_bytes = codec.get_quad_bytes(first_tile);
        let tiles = tiles.iter().map(|tile| tile.content.clone()).collect();
        Ok(Self { size, codec, tags, quad_bytes, limits: *limits, tile, tiles })
    }

    /// The size of the decoded planes.
    pub fn plane_bytes(&self) -> usize {
        self.size.area().div_ceil(4) * self.quad_bytes
    }

    /// Estimates the memory of one tile's decoder: its picture, and tables of a byte a pixel.
    pub fn estimate_codec_bytes(&self) -> usize {
        self.tile.area().div_ceil(4) * self.quad_bytes + self.tile.area()
    }

    pub fn decode(
        &self,
        file: &mut RangeReader<'_>,
        reservation: &Option<Arc<Reservation>>,
    ) -> DecodeResult<Planes> {
        let mut pictures = self.tiles.iter().map(|tile| {
            let (content, codec, size) = (tile.read(file)?, self.codec.clone(), self.tile);
            codec.check_content(&content, size, &self.limits)?;
            run_uninterruptible(size, reservation, move || codec.decode(&content, size))
        });
        let first_tile = pictures.next().expect("a layer has a tile")?;
        let mut planes = Planes::from_tile_format(&first_tile, self.size, self.tags, &self.limits)?;
        let columns = self.size.width.div_ceil(self.tile.width);
        for (index, picture) in iter::once(Ok(first_tile)).chain(pictures).enumerate() {
            let (x, y) = (index % columns * self.tile.width, index / columns * self.tile.height);
            planes.copy_tile(&picture?, self.tile, x, y)?;
            // Corrupt HEVC data often ends early, which FFmpeg does not report.
            let end = Size::new(x + self.tile.width, y + self.tile.height);
            if matches!(self.codec, Codec::Hevc { .. }) && planes.is_last_pixel_zero(end) {
                return Err(corrupt!("a coded picture is incomplete"));
            }
        }
        Ok(planes)
    }
}

/// Returns the size that `grid` declares, and checks that exactly `tile_count` tiles cover it.
fn read_grid_size(mut grid: Body<'_>, tile: Size, tile_count: usize) -> DecodeResult<Size> {
    let (_version, flags) = (grid.read_uint(1)?, grid.read_uint(1)?);
    let (rows, columns) = (grid.read_usize(1)? + 1, grid.read_usize(1)? + 1);
    let side_bytes = if flags & 1 == 1 { 4 } else { 2 };
    let size = Size::new(grid.read_usize(side_bytes)?, grid.read_usize(side_bytes)?);
    let expected = (size.width.div_ceil(tile.width), size.height.div_ceil(tile.height));
    if expected != (columns, rows) || tile_count != columns * rows {
        return Err(corrupt!("{tile_count} tiles of {tile} do not match {size}"));
    }
    Ok(size)
}

/// An item may have two `colr` properties: these tags, and an ICC profile.
fn find_colour_tags(item: &Item<'_>) -> Option<ColourTags> {
    item.properties.iter().find_map(|(kind, body)| match (kind, body.0) {
        (b"colr", &[b'n', b'c', b'l', b'x', _, _, 0, transfer, 0, matrix, range, ..]) => {
            Some(ColourTags::new(transfer, matrix, range & 0x80 != 0))
        }
        _ => None,
    })
}
