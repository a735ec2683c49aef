//! Writes the planes of patches without stalling on memory: non-temporal stores, or prefetching.

#![allow(unsafe_code)]

#[cfg(target_arch = "x86_64")]
use std::arch::x86_64 as x86;

use super::lines::VECTOR_BYTES;

/// An output of this size is evicted from the cache before it is read.
const MIN_STREAMED_BYTES: usize = 8 << 20;

/// The size of one non-temporal store.
const STORE_BYTES: usize = 16;

pub(super) enum Writer {
    /// Whole cache lines bypass the cache, so they are not read first and evict nothing.
    Streaming,
    /// Cache lines are prefetched, and written in the cache.
    Cached,
}

impl Writer {
    /// For planes of `row_count` rows of `row_bytes`, in an output of `output_bytes` at `address`.
    pub fn new(row_count: usize, row_bytes: usize, address: usize, output_bytes: usize) -> Self {
        let is_aligned = row_bytes.is_multiple_of(STORE_BYTES)
            && (address | (row_count * row_bytes)).is_multiple_of(VECTOR_BYTES);
        match cfg!(target_arch = "x86_64") && is_aligned && output_bytes >= MIN_STREAMED_BYTES {
            true => Self::Streaming,
            false => Self::Cached,
        }
    }

    /// Prefetches the cache lines at `addresses`, which are written next.
    #[inline(always)]
    pub fn prefetch_lines(&self, addresses: impl Iterator<Item = usize>) {
        if let Self::Cached = self {
            for _address in addresses {
                // SAFETY: a prefetch is a hint, and is valid for any address.
                #[cfg(target_arch = "x86_64")]
                unsafe {
                    x86::_mm_prefetch::<{ x86::_MM_HINT_T0 }>(std::ptr::without_provenance(
                        _address,
                    ));
                }
            }
        }
    }

    /// Copies `row_count` rows of `row_bytes`, `pitch` apart in `src`, contiguously to `dst`.
    ///
    /// # Safety
    ///
    /// `dst` must be the address of rows of a plane in the output that [`Self::new`] was given,
    /// which nothing else uses until the writer is dropped.
    #[inline(always)]
    pub unsafe fn write_rows(
        &self,
        src: &[u8],
        pitch: usize,
        row_count: usize,
        row_bytes: usize,
        dst: usize,
    ) {
        assert!((row_count - 1) * pitch + row_bytes <= src.len());
        let dst = std::ptr::with_exposed_provenance_mut::<u8>(dst);
        let rows = (0..row_count)
            .map(|row| (src.as_ptr().wrapping_add(row * pitch), dst.wrapping_add(row * row_bytes)));
        // SAFETY: the source is checked above, and the caller guarantees the destination.
        unsafe {
            match (self, row_bytes) {
                (Self::Streaming, 32) => stream_rows(rows, 32),
                (Self::Streaming, _) => stream_rows(rows, row_bytes),
                (_, 8..16) => copy_rows::<8>(rows, row_bytes),
                (_, 16..32) => copy_rows::<16>(rows, row_bytes),
                (_, 32..=64) => copy_rows::<32>(rows, row_bytes),
                _ => rows.for_each(|(src, dst)| dst.copy_from_nonoverlapping(src, row_bytes)),
            }
        }
    }
}

impl Drop for Writer {
    /// Only a fence orders non-temporal stores before other threads' later reads.
    fn drop(&mut self) {
        #[cfg(target_arch = "x86_64")]
        if let Self::Streaming = self {
            // SAFETY: every x86-64 CPU supports SSE.
            unsafe { x86::_mm_sfence() }
        }
    }
}

/// Copies each row of `N` to `2 * N` bytes with two fixed-size moves, which may overlap.
#[inline(always)]
unsafe fn copy_rows<const N: usize>(
    rows: impl Iterator<Item = (*const u8, *mut u8)>,
    row_bytes: usize,
) {
    for (src, dst) in rows {
        // SAFETY: the caller has checked source and destination, and `N <= row_bytes`.
        unsafe {
            dst.copy_from_nonoverlapping(src, N);
            if row_bytes > N {
                dst.add(row_bytes - N).copy_from_nonoverlapping(src.add(row_bytes - N), N);
            }
        }
    }
}

#[inline(always)]
unsafe fn stream_rows(_rows: impl Iterator<Item = (*const u8, *mut u8)>, _row_bytes: usize) {
    #[cfg(target_arch = "x86_64")]
    for (src, dst) in _rows {
        for offset in (0.._row_bytes).step_by(STORE_BYTES) {
            // SAFETY: the caller has checked both ranges, and `Writer::new` the alignment.
            unsafe {
                let vector = x86::_mm_loadu_si128(src.add(offset).cast());
                x86::_mm_stream_si128(dst.add(offset).cast(), vector);
            }
        }
    }
}
