//! The pixel format between the first stage and the last: lines of planar RGB.

use fearless_simd::{Level, dispatch, prelude::*, u8x16};

/// The size of the widest vector. Channels are padded to it, so that loops need no scalar tail.
pub(super) const VECTOR_BYTES: usize = 64;

/// The lines filtered horizontally together: one for each 32-bit lane of the widest vector.
pub(super) const STRIP_LINES: usize = VECTOR_BYTES / 4;

/// Consecutive lines, each a row of red, a row of green and a row of blue.
///
/// Padding has arbitrary values. They are multiplied only by zero weights, or affect only padding.
pub(super) struct PlanarRows<'a> {
    pub data: &'a mut [u8],
    pub width: usize,
}

impl PlanarRows<'_> {
    /// The bytes from one channel to the next: an odd number of cache lines, since addresses that
    /// are a power of two apart would evict each other.
    pub const fn compute_pitch(width: usize) -> usize {
        (width.div_ceil(VECTOR_BYTES) | 1) * VECTOR_BYTES
    }

    pub fn pitch(&self) -> usize {
        Self::compute_pitch(self.width)
    }

    pub fn stride(&self) -> usize {
        3 * self.pitch()
    }

    /// The lines from `first` on.
    pub fn skip_lines(&mut self, first: usize) -> PlanarRows<'_> {
        let start = first * self.stride();
        PlanarRows { data: &mut self.data[start..], width: self.width }
    }

    /// One line, with its padding.
    pub fn line(&mut self, index: usize) -> &mut [u8] {
        let stride = self.stride();
        &mut self.data[index * stride..][..stride]
    }

    /// Reverses each of the first `count` lines.
    pub fn flip_x(&mut self, level: Level, count: usize) {
        let pitch = self.pitch();
        let rows = self.data.chunks_exact_mut(pitch).take(3 * count);
        dispatch!(level, _ => for row in rows {
            row[..self.width].reverse();
        });
    }

    /// Reverses the order of the first `count` lines.
    pub fn flip_y(&mut self, count: usize) {
        let stride = self.stride();
        let mut lines = self.data[..count * stride].chunks_exact_mut(stride);
        while let (Some(first), Some(last)) = (lines.next(), lines.next_back()) {
            first.swap_with_slice(last);
        }
    }

    /// Writes `count` columns, starting at `first`, as the lines of `dst`.
    pub fn transpose_into(
        &self,
        level: Level,
        first: usize,
        count: usize,
        dst: &mut PlanarRows<'_>,
    ) {
        let (src_pitch, dst_pitch) = (self.pitch(), dst.pitch());
        dispatch!(level, simd => for x in (0..count).step_by(STRIP_LINES) {
            for y in (0..dst.width).step_by(STRIP_LINES) {
                for channel in 0..3 {
                    let src = &self.data[(3 * y + channel) * src_pitch + first + x..];
                    let square: [u8x16<_>; STRIP_LINES] = load_transposed(simd, src, 3 * src_pitch);
                    let dst = &mut dst.data[(3 * x + channel) * dst_pitch + y..];
                    store_rows(&square, dst, 3 * dst_pitch);
                }
            }
        });
    }
}

/// Transposes the square matrix that the first `V::LEN` vectors form.
#[inline(always)]
pub(super) fn transpose<S: Simd, V: SimdBase<S>>(rows: &mut [V; STRIP_LINES]) {
    for _ in 0..V::LEN.ilog2() {
        let previous = *rows;
        for i in 0..V::LEN / 2 {
            (rows[2 * i], rows[2 * i + 1]) = previous[i].interleave(previous[i + V::LEN / 2]);
        }
    }
}

/// Loads and transposes the square whose `V::LEN` rows start every `stride` bytes.
#[inline(always)]
pub(super) fn load_transposed<S: Simd, V: SimdBase<S>>(
    simd: S,
    src: &[u8],
    stride: usize,
) -> [V; STRIP_LINES] {
    let bytes = V::ByteVector::LEN;
    let mut rows = [V::splat(simd, Default::default()); STRIP_LINES];
    for (index, row) in rows.iter_mut().enumerate().take(V::LEN) {
        *row = V::from_bytes(V::ByteVector::from_slice(simd, &src[index * stride..][..bytes]));
    }
    transpose(&mut rows);
    rows
}

/// Stores the first `V::LEN` vectors `stride` bytes apart.
#[inline(always)]
pub(super) fn store_rows<S: Simd, V: SimdBase<S>>(
    rows: &[V; STRIP_LINES],
    dst: &mut [u8],
    stride: usize,
) {
    for (index, row) in rows.iter().enumerate().take(V::LEN) {
        row.to_bytes().store_slice(&mut dst[index * stride..][..V::ByteVector::LEN]);
    }
}
