//! The last stage: maps upright lines through the lookup table and stores them in the output.

#![allow(unsafe_code)]

use std::ops::Range;

use fearless_simd::{Level, dispatch, prelude::*};

use super::lines::{PlanarRows, VECTOR_BYTES};
use super::writer::Writer;
use crate::backend::Job;
use crate::plan::{AffineMap, Layout, LookupTable};

/// The patch size in pixels for which [`store_unstaged`] is specialised.
const PATCH_SIZE: usize = 16;

/// Writes the bands of one job.
pub(super) struct Store<'a> {
    level: Level,
    job: &'a Job<'a>,
    /// The final values of a few merge blocks, in the order of the lines.
    staged: &'a mut [u8],
}

/// The number of columns that are staged together: whole merge blocks that fill about one vector.
fn count_staged_columns(layout: Layout) -> usize {
    let block_size = layout.patching().cell();
    (VECTOR_BYTES / block_size).max(1) * block_size
}

impl<'a> Store<'a> {
    /// The bytes that [`Self::new`] needs for staging.
    pub fn compute_scratch_bytes(job: &Job<'_>) -> usize {
        let layout = job.output.layout;
        let values =
            3 * layout.band_height() * count_staged_columns(layout).next_multiple_of(VECTOR_BYTES);
        values * job.output.table.dtype.size()
    }

    pub fn new(level: Level, job: &'a Job<'a>, staged: &'a mut [u8]) -> Self {
        Self { level, job, staged }
    }

    /// Writes `lines` as the upright `rows`, at most one band, starting at column `x`.
    pub fn store_rows(&mut self, lines: &PlanarRows<'_>, x: usize, rows: Range<usize>) {
        match self.job.output.table.dtype.size() {
            1 => self.store_sized::<1>(lines, x, rows),
            2 => self.store_sized::<2>(lines, x, rows),
            _ => self.store_sized::<4>(lines, x, rows),
        }
    }

    fn store_sized<const SIZE: usize>(
        &mut self,
        lines: &PlanarRows<'_>,
        x: usize,
        rows: Range<usize>,
    ) {
        match self.job.output.layout {
            Layout::Pixels => dispatch!(self.level, _ => self.store_pixels(lines, x, rows)),
            Layout::Clip(_) => {
                dispatch!(self.level, simd => self.store_planes::<_, SIZE>(simd, lines, x, rows))
            }
            Layout::Patches(_) => {
                dispatch!(self.level, simd => self.store_patches::<_, SIZE>(simd, lines, x, rows))
            }
        }
    }

    /// Writes whole vectors directly to their output row, and stages the remainder.
    #[inline(always)]
    fn store_planes<S: Simd, const SIZE: usize>(
        &mut self,
        simd: S,
        lines: &PlanarRows<'_>,
        left: usize,
        rows: Range<usize>,
    ) {
        let (job, aligned_width) = (self.job, lines.width / VECTOR_BYTES * VECTOR_BYTES);
        let (strides, address) =
            (job.output.layout.compute_strides(job.resize.target()), job.address());
        for channel in 0..3 {
            let lookup = Lookup::<S, SIZE>::new(simd, job.output.table, channel);
            for (line, y) in rows.clone().enumerate() {
                let src = &lines.data[(3 * line + channel) * lines.pitch()..];
                let dst = std::ptr::with_exposed_provenance_mut(
                    address + SIZE * strides.offset(channel, left, y),
                );
                // SAFETY: this row lies inside the job's slot, and no other task writes it.
                let dst: &mut [u8] =
                    unsafe { std::slice::from_raw_parts_mut(dst, SIZE * lines.width) };
                let (vectors, rest) = dst.split_at_mut(SIZE * aligned_width);
                lookup.map_bytes(simd, src, aligned_width, vectors);
                let tail = &src[aligned_width..];
                lookup.map_bytes(simd, tail, lines.width - aligned_width, self.staged);
                rest.copy_from_slice(&self.staged[..rest.len()]);
            }
        }
    }

    #[inline(always)]
    fn store_pixels(&self, lines: &PlanarRows<'_>, x: usize, rows: Range<usize>) {
        let (width, pitch) = (self.job.resize.target().width, lines.pitch());
        assert_eq!(self.job.output.table.dtype.size(), 1, "plain pixels are bytes");
        for (y, line) in rows.zip(lines.data.chunks_exact(3 * pitch)) {
            let dst =
                std::ptr::with_exposed_provenance_mut(self.job.address() + 3 * (y * width + x));
            // SAFETY: these pixels lie inside the job's slot, and no other task writes them.
            let dst: &mut [[u8; 3]] = unsafe { std::slice::from_raw_parts_mut(dst, lines.width) };
            let channels = line.iter().zip(&line[pitch..]).zip(&line[2 * pitch..]);
            for (pixel, ((&r, &g), &b)) in dst.iter_mut().zip(channels) {
                *pixel = [r, g, b];
            }
        }
    }

    /// Looks values up along the lines, where vectors are full for any patch size, and then copies
    /// them in the order of the output, so that memory is written sequentially.
    #[inline(always)]
    fn store_patches<S: Simd, const SIZE: usize>(
        &mut self,
        simd: S,
        lines: &PlanarRows<'_>,
        left: usize,
        rows: Range<usize>,
    ) {
        let (job, layout) = (self.job, self.job.output.layout);
        let (strides, address) = (layout.compute_strides(job.resize.target()), job.address());
        let patch = strides.patching.patch;
        let pitch = count_staged_columns(layout).next_multiple_of(VECTOR_BYTES) * SIZE;
        let writer = Writer::new(patch, patch * SIZE, address, job.output.byte_len());
        if let [Some(red), Some(green), Some(blue)] = job.output.table.affine_maps
            && matches!(writer, Writer::Streaming)
            && (SIZE, patch) == (2, PATCH_SIZE)
            && S::u8s::LEN < VECTOR_BYTES
        {
            return store_unstaged(job, &writer, [red, green, blue], lines, left, rows);
        }
        for first in (0..lines.width).step_by(count_staged_columns(layout)) {
            let column_count = count_staged_columns(layout).min(lines.width - first);
            let start = address + SIZE * strides.offset(0, left + first, rows.start);
            // The bytes of one channel of a patch, and the output bytes of one line and channel.
            let (run_bytes, line_bytes) =
                (patch * patch * SIZE * job.slots.len(), column_count * SIZE * job.slots.len());
            for channel in 0..3 {
                let lookup = Lookup::new(simd, job.output.table, channel);
                let mut addresses = iterate_cache_lines(
                    start + SIZE * channel * strides.channel,
                    run_bytes,
                    SIZE * strides.x.patch,
                );
                for line in 0..rows.len() {
                    // The output is prefetched while the values are looked up.
                    writer
                        .prefetch_lines(addresses.by_ref().take(line_bytes.div_ceil(VECTOR_BYTES)));
                    let src = &lines.data[(3 * line + channel) * lines.pitch() + first..];
                    let dst = &mut self.staged[(channel * rows.len() + line) * pitch..][..pitch];
                    Lookup::<S, SIZE>::map_bytes(&lookup, simd, src, column_count, dst);
                }
            }
            for_each_plane::<SIZE>(
                job,
                left + first,
                column_count,
                rows.clone(),
                #[inline(always)]
                |channel, x, y, dst| {
                    let src = &self.staged[(channel * rows.len() + y) * pitch + x * SIZE..];
                    for copy in 0..job.slots.len() {
                        let dst = dst + SIZE * copy * strides.frame;
                        // SAFETY: this plane lies in the job's slots, and no other task writes it.
                        unsafe { writer.write_rows(src, pitch, patch, patch * SIZE, dst) };
                    }
                },
            );
        }
    }
}

/// An affine map needs no full vector, so each row of a patch is stored while the next is computed.
#[inline(always)]
fn store_unstaged(
    job: &Job<'_>,
    writer: &Writer,
    table: [AffineMap; 3],
    lines: &PlanarRows<'_>,
    left: usize,
    rows: Range<usize>,
) {
    const SIZE: usize = size_of::<u16>();
    let (strides, stride) =
        (job.output.layout.compute_strides(job.resize.target()), lines.stride());
    for_each_plane::<SIZE>(
        job,
        left,
        lines.width,
        rows,
        #[inline(always)]
        |channel, x, y, dst| {
            let src = &lines.data[(3 * y + channel) * lines.pitch() + x..];
            for row in 0..PATCH_SIZE {
                let mut values = [0; PATCH_SIZE];
                for (value, &byte) in values.iter_mut().zip(&src[row * stride..][..PATCH_SIZE]) {
                    *value = table[channel].encode(byte);
                }
                let bytes: &[u8] = bytemuck::cast_slice(&values);
                for copy in 0..job.slots.len() {
                    let dst = dst + SIZE * (copy * strides.frame + row * PATCH_SIZE);
                    // SAFETY: this row lies in the job's slots, and no other task writes it.
                    unsafe { writer.write_rows(bytes, 0, 1, bytes.len(), dst) };
                }
            }
        },
    );
}

/// Calls `visit` for each plane of each patch in whole merge blocks, in the order of the output,
/// with its channel, its relative column and row, and its address in the first slot.
#[inline(always)]
fn for_each_plane<const SIZE: usize>(
    job: &Job<'_>,
    left: usize,
    column_count: usize,
    rows: Range<usize>,
    mut visit: impl FnMut(usize, usize, usize, usize),
) {
    let (strides, address) =
        (job.output.layout.compute_strides(job.resize.target()), job.address());
    let (patch, block_size) = (strides.patching.patch, strides.patching.cell());
    for top in (0..rows.len()).step_by(block_size) {
        for block in (0..column_count).step_by(block_size) {
            let mut dst = address + SIZE * strides.offset(0, left + block, rows.start + top);
            for y in (top..top + block_size).step_by(patch) {
                for x in (block..block + block_size).step_by(patch) {
                    for channel in 0..3 {
                        visit(channel, x, y, dst + SIZE * channel * strides.channel);
                    }
                    dst += SIZE * strides.x.patch;
                }
            }
        }
    }
}

/// The cache line addresses of an endless series of `run_bytes` bytes that start `pitch` apart.
#[inline(always)]
fn iterate_cache_lines(
    mut start: usize,
    run_bytes: usize,
    pitch: usize,
) -> impl Iterator<Item = usize> {
    let mut offset = 0;
    std::iter::repeat_with(move || {
        let address = start + offset;
        offset += VECTOR_BYTES;
        if offset >= run_bytes {
            (start, offset) = (start + pitch, 0);
        }
        address
    })
}

/// The table of one channel, for elements of `SIZE` bytes.
struct Lookup<'a, S: Simd, const SIZE: usize> {
    values: &'a [u32; 256],
    affine_map: Option<AffineMap>,
    /// With 64-byte vectors, each byte of the entries is four registers to shuffle from.
    planes: [[S::u8s; 4]; SIZE],
}

impl<'a, S: Simd, const SIZE: usize> Lookup<'a, S, SIZE> {
    #[inline(always)]
    fn new(simd: S, table: &'a LookupTable, channel: usize) -> Self {
        let mut planes = [[S::u8s::splat(simd, 0); 4]; SIZE];
        for (plane, bytes) in planes.iter_mut().zip(&table.planes[channel]) {
            for (quarter, bytes) in plane.iter_mut().zip(bytes.chunks_exact(S::u8s::LEN)) {
                *quarter = S::u8s::from_slice(simd, bytes);
            }
        }
        Self { values: &table.values[channel], affine_map: table.affine_maps[channel], planes }
    }

    /// Looks up `count` bytes. Both slices must be padded to a whole number of vectors.
    #[inline(always)]
    fn map_bytes(&self, simd: S, src: &[u8], count: usize, dst: &mut [u8]) {
        let vectors =
            src.as_chunks::<VECTOR_BYTES>().0.iter().zip(dst.chunks_exact_mut(VECTOR_BYTES * SIZE));
        for (src, dst) in vectors.take(count.div_ceil(VECTOR_BYTES)) {
            if SIZE == 1 {
                dst.copy_from_slice(src);
            } else if S::u8s::LEN == VECTOR_BYTES {
                self.shuffle(S::u8s::from_slice(simd, src), dst);
            } else if let Some(affine_map) = self.affine_map.filter(|_| SIZE == 2) {
                for (&byte, dst) in src.iter().zip(dst.as_chunks_mut().0) {
                    *dst = affine_map.encode(byte).to_le_bytes();
                }
            } else {
                for (&byte, dst) in src.iter().zip(dst.as_chunks_mut::<SIZE>().0) {
                    dst.copy_from_slice(&self.values[usize::from(byte)].to_le_bytes()[..SIZE]);
                }
            }
        }
    }

    #[inline(always)]
    fn shuffle(&self, bytes: S::u8s, dst: &mut [u8]) {
        let (upper, index) = (bytes.simd_ge(128), bytes & 127);
        let mut parts = [bytes; SIZE];
        for (part, [a, b, c, d]) in parts.iter_mut().zip(self.planes) {
            *part = upper.select(c.concat_swizzle_dyn(d, index), a.concat_swizzle_dyn(b, index));
        }
        for _ in 0..SIZE.ilog2() {
            let previous = parts;
            for i in 0..SIZE / 2 {
                (parts[2 * i], parts[2 * i + 1]) = previous[i].interleave(previous[i + SIZE / 2]);
            }
        }
        for (part, dst) in parts.iter().zip(dst.as_chunks_mut::<VECTOR_BYTES>().0) {
            part.store_slice(dst);
        }
    }
}
