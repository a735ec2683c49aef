//! The kernels' parameters. `kernels/job.cuh` has the same structures and documents the fields.

use bytemuck::{NoUninit, Pod, Zeroable};

use crate::frame::YuvToRgb;

/// Threads in a thread block.
pub(super) const THREAD_COUNT: usize = 256;
/// The side in pixels of a block, the unit in which the kernels read and filter pixels.
pub(super) const BLOCK_SIDE: usize = 4;
/// The shared memory that one block of pixels takes.
pub(super) const BLOCK_BYTES: usize = 3 * BLOCK_SIDE * BLOCK_SIDE;

#[derive(Clone, Copy, Default, NoUninit)]
#[repr(C)]
pub(super) struct Divisor {
    pub value: u32,
    reciprocal: u32,
}

impl Divisor {
    pub fn new(value: usize) -> Self {
        Self { value: value as u32, reciprocal: (1_usize << 31).div_ceil(value) as u32 }
    }
}

#[derive(Clone, Copy, Default, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Channel {
    pub address: u64,
    pub pitch: i32,
    pub step: i32,
}

#[derive(Clone, Copy, PartialEq, Eq, NoUninit)]
#[repr(u32)]
pub(super) enum PixelLayout {
    Other,
    Packed3,
    Packed4,
    Planar,
    Nv12,
    I420,
}

#[derive(Clone, Copy, PartialEq, Eq, NoUninit)]
#[repr(u32)]
pub(super) enum SampleFormat {
    Rgb,
    RgbAlpha,
    Yuv8,
    Yuv16,
}

#[derive(Clone, Copy, NoUninit)]
#[repr(C)]
pub(super) struct Source {
    pub channels: [Channel; 4],
    pub last_x: u32,
    pub first_y: u32,
    pub last_y: u32,
    pub word_block_count: u32,
    pub layout: PixelLayout,
    pub unaligned: u32,
    pub blue_first: u32,
    pub sample_format: SampleFormat,
    pub colour: YuvToRgb,
    pub chroma_shift: [u32; 2],
    pub unused: [u32; 3],
    pub tone_map: u64,
}

#[derive(Clone, Copy, Default, NoUninit)]
#[repr(C)]
pub(super) struct Pass {
    pub windows: u64,
    pub weights: u64,
    pub step_bytes: u32,
    pub shift: u32,
    pub along_y: u32,
    pub unused: u32,
}

#[derive(Clone, Copy, NoUninit)]
#[repr(C)]
pub(super) struct AxisStrides {
    pub pixel: u32,
    pub per_patch: u32,
    pub per_block: u32,
}

#[derive(Clone, Copy, NoUninit)]
#[repr(C)]
pub(super) struct Destination {
    pub address: u64,
    pub table: u64,
    pub patch: Divisor,
    pub merge: Divisor,
    pub x: AxisStrides,
    pub y: AxisStrides,
    pub channel_bytes: u32,
    pub copy_bytes: u32,
    pub copy_count: u32,
    pub element_bytes: u32,
    pub store_vector_width: u32,
    pub store_vector_count: u32,
    pub contiguous_vectors: Divisor,
    pub row_count: Divisor,
}

#[derive(Clone, Copy, NoUninit)]
#[repr(C)]
pub(super) struct Tiling {
    pub chunk_rows: u32,
    pub intermediate_pitch: u32,
    pub intermediate_tile: u32,
    pub input_tile: u32,
    pub first_inner: Divisor,
    pub second_inner: Divisor,
    pub result_pitch: u32,
    pub result_plane_bytes: u32,
    pub transposed: u32,
    pub unused: u32,
}

#[derive(Clone, Copy, NoUninit)]
#[repr(C)]
pub(super) struct FusedJob {
    pub source: Source,
    pub first: Pass,
    pub second: Pass,
    pub tiling: Tiling,
    pub destination: Destination,
}

#[derive(Clone, Copy, NoUninit)]
#[repr(C)]
pub(super) struct TileRange {
    pub first: u32,
    pub count: u32,
    pub first_block: u32,
    pub block_count: u32,
}

#[derive(Clone, Copy, NoUninit)]
#[repr(C)]
pub(super) struct TileDescriptor {
    pub first: TileRange,
    pub second: TileRange,
    pub job: u32,
    pub unused: [u32; 3],
}

#[derive(Clone, Copy, NoUninit)]
#[repr(C)]
pub(super) struct DownscaleJob {
    pub source: Source,
    pub pass: Pass,
    pub address: u64,
    pub first_thread_block: u32,
    pub first: u32,
    pub count: u32,
    pub first_block: u32,
    pub block_count: u32,
    pub output_bytes: u32,
    pub line_bytes: u32,
    pub channel_bytes: u32,
    pub unused: [u32; 2],
}

const _: () = assert!(
    size_of::<FusedJob>() == 368
        && size_of::<TileDescriptor>() == 48
        && size_of::<DownscaleJob>() == 240
);
