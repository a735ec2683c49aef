//! Selects the tile size, which affects a job's speed and never its result.

use super::abi::{BLOCK_BYTES, BLOCK_SIDE, THREAD_COUNT};

/// The shared memory that a thread block gets on every GPU without opting in. It lets several
/// thread blocks share a multiprocessor.
const MAX_SHARED_BYTES: usize = 48 << 10;
const MAX_TILE_SIDE: usize = 128;
/// Larger tiles save little, and leave a 1080p frame too few thread blocks to fill a GPU.
const MAX_TILE_AREA: usize = 128 * 32;
/// With fewer active threads in the first pass, the downscale kernel is faster.
const MIN_ACTIVE_THREADS: usize = 64;

// Approximate instruction counts of one thread: to read a block, for one filter step, and the
// overheads of a filter and of a tile.
const READ_COST: usize = 150;
const STEP_COST: usize = 32;
const FILTER_COST: usize = 50;
const TILE_COST: usize = 250;

/// The properties of a pass that determine the tile.
#[derive(Clone, Copy)]
pub(super) struct Extent {
    pub outputs: usize,
    /// Input pixels per output pixel.
    pub scale: f64,
    /// Blocks in a window; zero if the axis is not resized.
    pub step_count: usize,
}

impl Extent {
    /// The maximum number of blocks that `tile` adjacent outputs read.
    fn count_blocks(&self, tile: usize) -> usize {
        let tile = tile.min(self.outputs);
        match self.step_count {
            0 => tile.div_ceil(BLOCK_SIDE),
            step_count => {
                (((tile - 1) as f64 * self.scale) as usize + 2).div_ceil(BLOCK_SIDE) + step_count
            }
        }
    }
}

/// A tile's size, and the layout of its shared memory in bytes.
#[derive(Clone, Copy)]
pub(super) struct Tile {
    /// Outputs along the axis of the first pass and of the second.
    pub sides: [usize; 2],
    /// The rows of blocks that the input tile holds.
    pub chunk_rows: usize,
    pub intermediate_pitch: usize,
    pub intermediate_bytes: usize,
    pub result_pitch: usize,
    pub result_plane_bytes: usize,
    pub shared_bytes: usize,
}

impl Tile {
    /// The tile of the lowest estimated cost, or `None` if the windows are too long for any.
    ///
    /// `transposed` is whether the first pass runs along the upright y.
    pub fn choose(
        [first, second]: [Extent; 2],
        patch: usize,
        transposed: bool,
        table_bytes: usize,
    ) -> Option<Self> {
        // Whole patches let a warp store contiguous memory; smaller sides are for large ratios.
        let aligned_side = (patch..).step_by(patch).find(|side| side % BLOCK_SIDE == 0)?;
        let doubled = std::iter::successors(Some(aligned_side), |side| Some(2 * side));
        let sides = [8, 16].into_iter().filter(|&side| side < aligned_side).chain(doubled);
        let sides = sides.skip_while(|&side| side < 8).take_while(|&side| side <= MAX_TILE_SIDE);
        let pairs = sides.clone().flat_map(|a| sides.clone().map(move |b| [a, b]));

        let estimate_cost = |[a, b]: [usize; 2]| {
            let (blocks_a, blocks_b) = (first.count_blocks(a), second.count_blocks(b));
            // Odd pitches avoid bank conflicts between adjacent rows.
            let intermediate_pitch = ((a / BLOCK_SIDE) | 1) * BLOCK_BYTES;
            let input_pitch = if first.step_count == 0 { 0 } else { (blocks_a | 1) * BLOCK_BYTES };
            let (width, height) = if transposed { (b, a) } else { (a, b) };
            let result_pitch = (width.div_ceil(16) | 1) * 16;
            let (intermediate_bytes, result_plane_bytes) =
                (intermediate_pitch * blocks_b, result_pitch * height);
            let free_bytes = MAX_SHARED_BYTES.checked_sub(table_bytes + intermediate_bytes)?;
            let max_rows = if first.step_count == 0 { blocks_b } else { 2 * THREAD_COUNT / a };
            let fitting_rows = (free_bytes / input_pitch.max(1)).min(blocks_b).min(max_rows);
            // A chunk that is no multiple of the thread count would leave most threads idle for one
            // round.
            let chunk_rows = if fitting_rows * a > THREAD_COUNT && fitting_rows < blocks_b {
                fitting_rows / (THREAD_COUNT / a) * (THREAD_COUNT / a)
            } else {
                fitting_rows
            };
            let min_rows = blocks_b.min(MIN_ACTIVE_THREADS / a).max(1);
            if free_bytes < 3 * result_plane_bytes || chunk_rows < min_rows {
                return None;
            }
            let shared_bytes = table_bytes
                + intermediate_bytes
                + (chunk_rows * input_pitch).max(3 * result_plane_bytes);

            let first_pass = match first.step_count {
                0 => 0,
                step_count => {
                    (a * chunk_rows).max(THREAD_COUNT / 2) * blocks_b / chunk_rows
                        * (FILTER_COST + step_count * STEP_COST)
                }
            };
            let second_pass = (a / BLOCK_SIDE * b).max(THREAD_COUNT / 2)
                * (FILTER_COST + second.step_count * STEP_COST);
            let tile_cost = blocks_a * blocks_b * READ_COST
                + first_pass
                + second_pass
                + THREAD_COUNT * TILE_COST;
            let cost = tile_cost * first.outputs.div_ceil(a) * second.outputs.div_ceil(b);
            let tile = Self {
                sides: [a, b],
                chunk_rows,
                intermediate_pitch,
                intermediate_bytes,
                result_pitch,
                result_plane_bytes,
                shared_bytes,
            };
            Some((cost, tile))
        };
        let candidates = pairs.filter(|[a, b]| a * b <= MAX_TILE_AREA).filter_map(estimate_cost);
        candidates.min_by_key(|(cost, _)| *cost).map(|(_, tile)| tile)
    }
}
