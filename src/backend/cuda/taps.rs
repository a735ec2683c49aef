//! The weights of an axis, in the format that the kernels read.

use std::ops::Range;

use super::abi::BLOCK_SIDE;
use crate::plan::{AxisResize, Precision, Weights};

pub(super) struct Taps {
    pub shift: u32,
    /// The number of blocks in the longest window.
    pub step_count: usize,
    /// The weights by `[step][output]`, so that a warp's loads coalesce, and then the first block
    /// and the block count of each output's window.
    pub words: Vec<u32>,
    /// The bytes from the weights of one step to those of the next.
    pub step_bytes: usize,
}

impl Taps {
    pub fn new(axis: AxisResize) -> Self {
        let weights = Weights::new(axis, BLOCK_SIDE, BLOCK_SIDE);
        let step_count = weights.taps / BLOCK_SIDE;
        let upright = (0..axis.output).map(|i| if axis.mirrored { axis.output - 1 - i } else { i });
        let mut words = Vec::new();
        for step in 0..step_count {
            for output in upright.clone() {
                let [a, b, c, d] = weights.row(output).as_chunks::<BLOCK_SIDE>().0[step];
                let [(first_pair, [a, b]), (second_pair, [c, d])] =
                    [[a, b], [c, d]].map(|pair| axis.precision.split(pair));
                words.extend([first_pair, second_pair]);
                if axis.precision == Precision::Bits22 {
                    words.extend([u32::from_le_bytes([a, b, c, d]), 0]);
                }
            }
        }
        let step_bytes = size_of_val(&words[..]) / step_count;
        let windows = upright.map(|output| to_block_range(axis.input_range(output..output + 1)));
        words.extend(windows.flat_map(|blocks| [blocks.start as u32, blocks.len() as u32]));
        Self { shift: weights.shift, step_count, words, step_bytes }
    }
}

/// The blocks that contain `pixels`.
pub(super) fn to_block_range(pixels: Range<usize>) -> Range<usize> {
    pixels.start / BLOCK_SIDE..pixels.end.div_ceil(BLOCK_SIDE)
}
