//! Allocates a decoder's frame buffers from the engine's host memory pool.
//!
//! FFmpeg's allocator causes new page faults for each decoder, about 5% of a short video's time.

use std::ffi::{c_int, c_void};
use std::ptr::with_exposed_provenance_mut;
use std::sync::{Arc, Mutex, OnceLock};

use ffmpeg_next::ffi;

use super::raw::{check_pointer, check_status};
use crate::error::Result;
use crate::runtime::{HostBlock, HostPool, Lease, lock};

/// Buffers are carved from blocks of at least this size, so that little of a huge page is wasted.
const MIN_BLOCK_BYTES: usize = 6 << 20;

/// Smaller pictures would leave most of a block unused.
const MIN_BUFFER_BYTES: usize = 512 << 10;

/// The widest SIMD register. Rows are aligned to it, and decoders may read this far past a plane.
const SIMD_BYTES: usize = 64;

/// The frame buffers of one decoder.
pub(super) struct FrameBufferPool {
    pool: HostPool,
    /// Only the first picture size is pooled. Otherwise each size change would retain a block.
    buffer_bytes: OnceLock<usize>,
    state: Mutex<PoolState>,
}

/// The blocks, and the addresses of their free buffers.
#[derive(Default)]
struct PoolState {
    blocks: Vec<Lease<HostBlock>>,
    /// Buffers that may hold another request's data, which a corrupt picture would expose.
    uncleared: Vec<usize>,
    /// Released buffers. The last one is the most likely to be in the CPU cache.
    idle: Vec<usize>,
}

/// A frame buffer in use. The `AVBuffer`s of its planes share the lease.
struct FrameBufferLease {
    frame_pool: Arc<FrameBufferPool>,
    address: usize,
}

impl Drop for FrameBufferLease {
    fn drop(&mut self) {
        lock(&self.frame_pool.state).idle.push(self.address);
    }
}

impl FrameBufferPool {
    pub fn new(pool: &HostPool) -> Arc<Self> {
        Arc::new(Self {
            pool: pool.clone(),
            buffer_bytes: OnceLock::new(),
            state: Mutex::default(),
        })
    }

    /// Implements `get_buffer2` for a `frame` without a palette. Returns false if not pooled.
    ///
    /// # Safety
    ///
    /// The arguments must be those of such a call, from a decoder that allows direct rendering.
    pub unsafe fn allocate_frame_buffers(
        self: &Arc<Self>,
        context: *mut ffi::AVCodecContext,
        frame: &mut ffi::AVFrame,
    ) -> Result<bool> {
        // SAFETY: guaranteed by the caller.
        let (pitches, sizes) = unsafe { compute_plane_layout(context, frame) }?;
        let bytes = sizes.iter().sum();
        if bytes < MIN_BUFFER_BYTES || bytes != *self.buffer_bytes.get_or_init(|| bytes) {
            return Ok(false);
        }
        let lease = Arc::new(FrameBufferLease {
            address: self.acquire_buffer(bytes)?,
            frame_pool: self.clone(),
        });
        let mut start = with_exposed_provenance_mut::<u8>(lease.address);
        // HEVC's decoder swaps the buffer of one plane for another picture's, so each has its own.
        for (index, size) in sizes.into_iter().enumerate() {
            let user_data = Arc::into_raw(lease.clone()).cast_mut().cast();
            // SAFETY: the lease keeps the memory until the single call of `release_lease`.
            frame.buf[index] = unsafe {
                let buffer = ffi::av_buffer_create(start, size, Some(release_lease), user_data, 0);
                check_pointer(buffer).inspect_err(|_| release_lease(user_data, start))?.as_ptr()
            };
            (frame.data[index], frame.linesize[index]) = (start, pitches[index]);
            start = start.wrapping_add(size);
        }
        frame.extended_data = frame.data.as_mut_ptr();
        Ok(true)
    }

    fn acquire_buffer(&self, bytes: usize) -> Result<usize> {
        let mut state = lock(&self.state);
        if let Some(address) = state.idle.pop() {
            return Ok(address);
        }
        if state.uncleared.is_empty() {
            let count = MIN_BLOCK_BYTES.div_ceil(bytes);
            let mut block = self.pool.acquire(count * bytes)?;
            let start = block.as_mut_ptr().expose_provenance();
            state.uncleared.extend((0..count).rev().map(|index| start + index * bytes));
            state.blocks.push(block);
        }
        let address = state.uncleared.pop().expect("a block holds at least one buffer");
        drop(state);
        // SAFETY: these bytes of a block belong to this buffer alone.
        unsafe { with_exposed_provenance_mut::<u8>(address).write_bytes(0, bytes) };
        Ok(address)
    }
}

/// Returns the pitch and the size in bytes of each plane.
///
/// # Safety
///
/// `context` must be valid.
unsafe fn compute_plane_layout(
    context: *mut ffi::AVCodecContext,
    frame: &ffi::AVFrame,
) -> Result<([c_int; 4], Vec<usize>)> {
    const LAYOUT_ERROR: &str = "cannot compute the plane layout";
    let (mut width, mut height) = (frame.width, frame.height);
    let (mut pitches, mut sizes) = ([0; 4], [0; 4]);
    // SAFETY: each array is of the length that FFmpeg expects.
    unsafe {
        let (format, mut alignments) = ((*context).pix_fmt, [0; ffi::AV_NUM_DATA_POINTERS as _]);
        ffi::avcodec_align_dimensions2(context, &mut width, &mut height, alignments.as_mut_ptr());
        // Chroma rows are half as long, and must be aligned too.
        let width = (width as usize).next_multiple_of(2 * SIMD_BYTES) as c_int;
        let status = ffi::av_image_fill_linesizes(pitches.as_mut_ptr(), format, width);
        check_status(status, LAYOUT_ERROR)?;
        let (wide_pitches, sizes) = (pitches.map(|pitch| pitch as isize), sizes.as_mut_ptr());
        let status = ffi::av_image_fill_plane_sizes(sizes, format, height, wide_pitches.as_ptr());
        check_status(status, LAYOUT_ERROR)?;
    }
    let sizes = sizes.into_iter().take_while(|&size| size > 0);
    Ok((pitches, sizes.map(|size| size + 2 * SIMD_BYTES).collect()))
}

unsafe extern "C" fn release_lease(user_data: *mut c_void, _: *mut u8) {
    // SAFETY: `allocate_frame_buffers` passed this reference as `user_data`.
    drop(unsafe { Arc::from_raw(user_data.cast::<FrameBufferLease>()) });
}

#[cfg(test)]
mod tests {
    use ffmpeg_next::{codec, frame};

    use super::*;
    use crate::runtime::Pool;

    fn allocate_picture(frame_pool: &Arc<FrameBufferPool>, side: c_int) -> Option<frame::Video> {
        let (mut context, mut picture) = (codec::Context::new(), frame::Video::empty());
        // SAFETY: the context and the frame are valid and not shared.
        let is_allocated = unsafe {
            let (context, raw) = (context.as_mut_ptr(), &mut *picture.as_mut_ptr());
            (*context).pix_fmt = ffi::AVPixelFormat::AV_PIX_FMT_YUV420P;
            (raw.format, raw.width, raw.height) = ((*context).pix_fmt as c_int, side, side);
            frame_pool.allocate_frame_buffers(context, raw)
        };
        is_allocated.unwrap().then_some(picture)
    }

    #[test]
    fn frame_buffer_is_zeroed_before_reuse() {
        let pool = Pool::new(usize::MAX);
        let mut block = pool.acquire(2 * MIN_BLOCK_BYTES).unwrap();
        block.fill(7);
        let start = block.as_ptr();
        drop(block);
        let picture = allocate_picture(&FrameBufferPool::new(&pool), 1024).unwrap();
        assert_eq!(picture.data(0).as_ptr(), start);
        assert!((0..3).flat_map(|plane| picture.data(plane)).all(|&byte| byte == 0));
    }

    #[test]
    fn frame_buffer_is_reused_only_after_all_planes_are_released() {
        let frame_pool = FrameBufferPool::new(&Pool::new(0));
        let allocate_next = || allocate_picture(&frame_pool, 1024).unwrap();
        let mut first = allocate_next();
        let start = first.data(0).as_ptr();
        // SAFETY: the picture is valid, and that plane is not read again.
        unsafe { ffi::av_buffer_unref(&mut (*first.as_mut_ptr()).buf[0]) };
        assert_ne!(allocate_next().data(0).as_ptr(), start);
        drop(first);
        assert_eq!(allocate_next().data(0).as_ptr(), start);
    }

    #[test]
    fn small_pictures_and_later_sizes_are_not_pooled() {
        let frame_pool = FrameBufferPool::new(&Pool::new(0));
        let is_pooled =
            [64, 1024, 2048, 1024].map(|side| allocate_picture(&frame_pool, side).is_some());
        assert_eq!(is_pooled, [false, true, false, true]);
    }
}
