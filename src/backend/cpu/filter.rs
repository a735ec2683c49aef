//! The two passes of the resize.
//!
//! Both use one operation: each 32-bit lane holds two adjacent pixels along the filtered axis, and
//! is multiplied by one pair of weights that all lanes share. In the vertical pass the lanes are
//! columns. In the horizontal pass a strip is transposed, so that the lanes are its lines. The
//! inner loop needs no shuffle at any ratio.

use std::ops::Range;

use fearless_simd::{Level, dispatch, prelude::*};

use super::lines::{PlanarRows, STRIP_LINES, VECTOR_BYTES, load_transposed, store_rows, transpose};
use crate::plan::{AxisResize, Precision, Weights};

/// The weights of one axis in pairs.
pub(super) struct Taps {
    shift: u32,
    /// The number of weight pairs of each output.
    pair_count: usize,
    /// The first input of each output. The last output is repeated to fill a vector.
    starts: Vec<u32>,
    /// One word for each output and pair; with 22-bit weights, a second one for their low bytes.
    words: Vec<u32>,
    precision: Precision,
}

impl Taps {
    pub fn new(axis: AxisResize, alignment: usize) -> Self {
        let weights = Weights::new(axis, alignment, 2);
        let outputs =
            (0..axis.output.next_multiple_of(VECTOR_BYTES)).map(|i| i.min(axis.output - 1));
        let mut words = Vec::new();
        for &pair in outputs.clone().flat_map(|output| weights.row(output).as_chunks().0) {
            let (halves, [first, second]) = axis.precision.split(pair);
            words.push(halves);
            if axis.precision == Precision::Bits22 {
                words.push(u32::from_le_bytes([first, 0, second, 0]));
            }
        }
        let starts = outputs.map(|output| weights.starts[output]).collect();
        let (shift, pair_count) = (weights.shift, weights.taps / 2);
        Self { shift, pair_count, starts, words, precision: axis.precision }
    }

    /// The inputs that each output reads, padding included.
    pub fn len(&self) -> usize {
        2 * self.pair_count
    }

    pub fn start(&self, output: usize) -> usize {
        self.starts[output] as usize
    }

    #[inline(always)]
    fn pairs<const PARTS: usize>(&self, output: usize) -> &[[u32; PARTS]] {
        &self.words.as_chunks().0[output * self.pair_count..][..self.pair_count]
    }

    /// Resizes the first `count` lines of `src` into `dst`. Both must hold whole strips, and
    /// `src` must be padded by [`Self::len`] bytes and one vector.
    pub fn filter_horizontal(
        &self,
        level: Level,
        src: &PlanarRows<'_>,
        count: usize,
        dst: &mut PlanarRows<'_>,
    ) {
        match self.precision {
            Precision::Bits16 => {
                dispatch!(level, simd => filter_horizontal::<_, 1>(simd, self, src, count, dst))
            }
            Precision::Bits22 => {
                dispatch!(level, simd => filter_horizontal::<_, 2>(simd, self, src, count, dst))
            }
        }
    }

    /// Computes the row `row` from the [`Self::len`] lines that start at `offsets` in `src`.
    pub fn filter_vertical(
        &self,
        level: Level,
        row: usize,
        src: &[u8],
        offsets: &[usize],
        dst: &mut [u8],
    ) {
        let rows = offsets.as_chunks().0;
        match self.precision {
            Precision::Bits16 => {
                dispatch!(level, simd => filter_vertical::<_, 1>(simd, self, row, src, rows, dst))
            }
            Precision::Bits22 => {
                dispatch!(level, simd => filter_vertical::<_, 2>(simd, self, row, src, rows, dst))
            }
        }
    }
}

/// Running sums of `N` vectors, with one accumulator for each part of a weight.
struct Accumulators<S: Simd, const N: usize, const PARTS: usize>([[S::i32s; PARTS]; N]);

impl<S: Simd, const N: usize, const PARTS: usize> Accumulators<S, N, PARTS> {
    #[inline(always)]
    fn new(simd: S, shift: u32) -> Self {
        let mut sum = [S::i32s::splat(simd, 0); PARTS];
        sum[PARTS - 1] = S::i32s::splat(simd, 1 << (shift - 1));
        Self([sum; N])
    }

    #[inline(always)]
    fn add(&mut self, simd: S, pairs: &[S::u32s; N], weights: &[u32; PARTS]) {
        for (part, &word) in weights.iter().enumerate() {
            let weights: S::i16s = S::u32s::splat(simd, word).bitcast();
            for (sum, pair) in self.0.iter_mut().zip(pairs) {
                sum[part] += pair.bitcast::<S::i16s>().pairwise_dot_product(weights);
            }
        }
    }

    /// The integer part of sum `index`, which may lie somewhat outside the range of a byte.
    #[inline(always)]
    fn get_integer_part(&self, simd: S, index: usize, shift: u32) -> S::u32s {
        let parts = &self.0[index];
        let sum = if PARTS == 1 { parts[0] } else { (parts[0] << 8) + parts[PARTS - 1] };
        (sum >> S::i32s::splat(simd, shift as i32)).bitcast()
    }
}

/// Clamps two results into bytes 0 and 2 of each lane, with one pair of instructions.
#[inline(always)]
fn clamp_and_pack<S: Simd>(low: S::u32s, high: S::u32s) -> S::u32s {
    ((low & 0xffff) | (high << 16)).bitcast::<S::i16s>().max(0).min(255).bitcast()
}

/// Each lane's bytes 0 and 2, and its bytes 1 and 3, as pairs of 16 bits.
#[inline(always)]
fn split_even_odd<S: Simd>(words: S::u32s) -> (S::u32s, S::u32s) {
    (words & 0x00ff_00ff, (words.bitcast::<S::u16s>() >> 8).bitcast())
}

#[inline(always)]
fn filter_vertical<S: Simd, const PARTS: usize>(
    simd: S,
    taps: &Taps,
    row: usize,
    src: &[u8],
    rows: &[[usize; 2]],
    dst: &mut [u8],
) {
    let pairs = taps.pairs::<PARTS>(row);
    // All windows are padded to the length of the longest.
    let pairs =
        &pairs[..pairs.iter().rposition(|&pair| pair != [0; PARTS]).map_or(0, |last| last + 1)];
    // A bicubic window at a ratio near 1 has four taps, which then stay in registers.
    match (pairs, rows) {
        (&[a, b], &[c, d, ..]) => sum_rows(simd, &[a, b], taps.shift, src, &[c, d], dst),
        _ => sum_rows(simd, pairs, taps.shift, src, rows, dst),
    }
}

#[inline(always)]
fn sum_rows<S: Simd, const PARTS: usize>(
    simd: S,
    pairs: &[[u32; PARTS]],
    shift: u32,
    src: &[u8],
    rows: &[[usize; 2]],
    dst: &mut [u8],
) {
    let bytes = S::u8s::LEN;
    assert!(rows.as_flattened().iter().all(|&row| src[row..].len() >= dst.len()));
    for (index, dst) in dst.chunks_exact_mut(bytes).enumerate() {
        let load = |row: usize| -> S::u32s {
            // SAFETY: each row is as long as `output`, as checked above.
            #[allow(unsafe_code)]
            let src = unsafe { src.get_unchecked(row + index * bytes..).get_unchecked(..bytes) };
            S::u8s::from_slice(simd, src).bitcast()
        };
        let mut sums = Accumulators::<S, 4, PARTS>::new(simd, shift);
        for (&[upper, lower], weights) in rows.iter().zip(pairs) {
            let (upper, lower) = (load(upper), load(lower));
            let (first, second) = split_even_odd::<S>((upper & 0xffff) | (lower << 16));
            let (third, fourth) = split_even_odd::<S>((upper >> 16) | (lower & 0xffff_0000));
            sums.add(simd, &[first, second, third, fourth], weights);
        }
        let sum = |column| sums.get_integer_part(simd, column, shift);
        let words = clamp_and_pack::<S>(sum(0), sum(2)) | clamp_and_pack::<S>(sum(1), sum(3)) << 8;
        words.to_bytes().store_slice(dst);
    }
}

#[inline(always)]
fn filter_horizontal<S: Simd, const PARTS: usize>(
    simd: S,
    taps: &Taps,
    src: &PlanarRows<'_>,
    count: usize,
    dst: &mut PlanarRows<'_>,
) {
    let (lane_count, zero) = (S::u32s::LEN, S::u32s::splat(simd, 0));
    let (pitch, stride) = (dst.pitch(), dst.stride());
    let mut window = SlidingWindow::new(simd, src, taps.pair_count);
    for line in (0..count).step_by(lane_count) {
        window.restart(line, taps.start(0) / 2);
        for x in (0..dst.width).step_by(4 * lane_count) {
            let mut squares = [[zero; STRIP_LINES]; 3];
            // Outputs past the width are padding, and are skipped.
            for word in 0..lane_count.min((dst.width - x).div_ceil(4)) {
                let mut words = [zero; 3];
                let inputs = taps.start(x + 4 * word) / 2
                    ..taps.start(x + 4 * word + 3) / 2 + taps.pair_count;
                let first = inputs.start;
                let pairs = window.slide(simd, inputs);
                for position in 0..2 {
                    let mut halves = [[zero; 3]; 2];
                    for (half, integers) in halves.iter_mut().enumerate() {
                        let column = x + 4 * word + position + 2 * half;
                        let pairs = &pairs[taps.start(column) / 2 - first..][..taps.pair_count];
                        let mut sums = Accumulators::<S, 3, PARTS>::new(simd, taps.shift);
                        for (pairs, weights) in pairs.iter().zip(taps.pairs(column)) {
                            sums.add(simd, pairs, weights);
                        }
                        for (channel, integer) in integers.iter_mut().enumerate() {
                            *integer = sums.get_integer_part(simd, channel, taps.shift);
                        }
                    }
                    for (channel, word) in words.iter_mut().enumerate() {
                        let bytes = clamp_and_pack::<S>(halves[0][channel], halves[1][channel]);
                        *word |= bytes << (8 * position as u32);
                    }
                }
                for (square, words) in squares.iter_mut().zip(words) {
                    square[word] = words;
                }
            }
            for (channel, square) in squares.iter_mut().enumerate() {
                transpose(square);
                store_rows(square, &mut dst.data[line * stride + channel * pitch + x..], stride);
            }
        }
    }
}

/// A sliding, transposed window over a strip: for each two columns, one vector per channel whose
/// lanes are the lines. It is short enough to stay in the L1 cache.
struct SlidingWindow<'a, S: Simd> {
    source: &'a PlanarRows<'a>,
    line: usize,
    pairs: Vec<[S::u32s; 3]>,
    /// The indices of the column pairs in `pairs`.
    buffered: Range<usize>,
}

impl<'a, S: Simd> SlidingWindow<'a, S> {
    /// The number of column pairs that one transposition produces.
    const BLOCK_PAIRS: usize = 2 * S::u32s::LEN;

    #[inline(always)]
    fn new(simd: S, source: &'a PlanarRows<'a>, pair_count: usize) -> Self {
        // Four outputs span less than twice the length of one filter.
        let pairs = vec![[S::u32s::splat(simd, 0); 3]; 4 * pair_count + 3 * Self::BLOCK_PAIRS];
        Self { source, line: 0, pairs, buffered: 0..0 }
    }

    /// Starts the strip at `line`. Pairs before `first`, which a crop excludes, are not loaded.
    fn restart(&mut self, line: usize, first: usize) {
        let start = first / Self::BLOCK_PAIRS * Self::BLOCK_PAIRS;
        (self.line, self.buffered) = (line, start..start);
    }

    /// Returns the pairs in `requested`, which must not precede those of the previous call.
    #[inline(always)]
    fn slide(&mut self, simd: S, requested: Range<usize>) -> &[[S::u32s; 3]] {
        while self.buffered.end < requested.end {
            if self.buffered.len() + Self::BLOCK_PAIRS > self.pairs.len() {
                self.pairs
                    .copy_within(requested.start - self.buffered.start..self.buffered.len(), 0);
                self.buffered.start = requested.start;
            }
            let block = &mut self.pairs[self.buffered.len()..][..Self::BLOCK_PAIRS];
            for channel in 0..3 {
                let start = (3 * self.line + channel) * self.source.pitch() + 2 * self.buffered.end;
                let columns: [S::u32s; STRIP_LINES] =
                    load_transposed(simd, &self.source.data[start..], self.source.stride());
                for (pairs, words) in block.as_chunks_mut::<2>().0.iter_mut().zip(columns) {
                    let (even, odd) = split_even_odd::<S>(words);
                    pairs[0][channel] = (even & 0xffff) | (odd << 16);
                    pairs[1][channel] = (even >> 16) | (odd & 0xffff_0000);
                }
            }
            self.buffered.end += Self::BLOCK_PAIRS;
        }
        &self.pairs[requested.start - self.buffered.start..requested.end - self.buffered.start]
    }
}
