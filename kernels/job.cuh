// The kernels' parameters. src/backend/cuda/abi.rs has the same structures, field for field. A
// "block" is a PixelBlock4x4, unless it is called a thread block.
#pragma once
#include "prelude.cuh"

// Sample (x, y) lies at address + y * pitch + x * step.
struct alignas(16) Channel {
  u64 address;
  s32 pitch, step;

  DEVICE u64 row_address(s32 y) const { return address + s64(y) * pitch; }
};

// The layouts that are read a word at a time. OTHER is read a sample at a time.
enum PixelLayout : u32 { OTHER, PACKED3, PACKED4, PLANAR, NV12, I420 };

enum SampleFormat : u32 { RGB, RGB_ALPHA, YUV8, YUV16 };

struct YuvToRgb {
  s32 luma_zero, chroma_zero, luma, v_to_red, u_to_green, v_to_green, u_to_blue;
  u32 shift;  // zero if each product is truncated separately
  s32 max;
};

struct alignas(16) Source {
  Channel channels[4];  // the fourth is alpha
  s32 last_x, first_y, last_y;
  u32 word_block_count;  // columns of blocks that can be read by words
  PixelLayout layout;
  u32 unaligned;  // whether a row can start at an address that is not a multiple of 4
  u32 blue_first;
  SampleFormat sample_format;
  YuvToRgb colour;
  u32 chroma_shift_x, chroma_shift_y;
  u32 unused[3];
  u64 tone_map;  // the address of the tables, or zero for SDR
};

// The blocks that one output reads.
struct Window {
  u32 first, count;
};

// The filter along one axis. Output indices are upright, so a mirrored axis has descending windows.
struct alignas(16) Pass {
  u64 windows;  // Window [output]; zero if the axis is not resized
  u64 weights;  // [block of the window][output], as in Accumulators::add
  u32 step_bytes;  // the stride from the weights of one block to those of the next
  u32 shift;
  u32 along_y;  // whether the axis is the stored frame's y
  u32 unused;
};

// The offset, in elements, that an upright coordinate i contributes to an address:
// i * pixel + (i / patch) * per_patch + (i / patch / merge) * per_block, modulo 2^32.
struct AxisStrides {
  u32 pixel, per_patch, per_block;
};

struct alignas(16) Destination {
  u64 address;
  u64 table;  // [channel][byte]
  Divisor patch, merge;
  AxisStrides x, y;
  u32 channel_bytes, copy_bytes;
  u32 copy_count;
  u32 element_bytes;  // the size of one output value
  u32 store_vector_width;  // values along x that one thread stores at once
  u32 store_vector_count;  // store vectors in a full tile
  Divisor contiguous_vectors;  // store vectors that are contiguous in the output
  Divisor row_count;  // the rows of a tile
};

// Shared memory holds the lookup table, then the intermediate tile, then the input tile.
struct alignas(16) Tiling {
  u32 chunk_rows;  // rows of blocks that the input tile holds
  u32 intermediate_pitch;
  u32 intermediate_tile, input_tile;  // byte offsets
  Divisor first_inner, second_inner;  // the inner loop length of each pass
  u32 result_pitch, result_plane_bytes;
  u32 transposed;  // whether the first pass runs along the upright y
  u32 unused;
};

struct alignas(16) FusedJob {
  Source source;
  Pass first, second;
  Tiling tiling;
  Destination destination;
};

// A tile's range along one axis: its outputs, and the blocks that they read.
struct alignas(16) TileRange {
  u32 first, count;
  u32 first_block, block_count;
};

// The tile of one thread block. The host computes it, which saves every thread a chain of loads.
struct TileDescriptor {
  TileRange first, second;
  alignas(16) u32 job;
};

// The bytes to add to all source and output addresses of the jobs, so that jobs can be reused.
struct AddressOffsets {
  u64 source, output;
};

// A single pass with planar RGB output.
struct alignas(16) DownscaleJob {
  Source source;
  Pass pass;
  u64 address;
  u32 first_thread_block;
  u32 first, count;  // the outputs to compute
  u32 first_block, block_count;  // the blocks along the other axis
  u32 output_bytes, line_bytes, channel_bytes;
};

static_assert(sizeof(FusedJob) == 368 && sizeof(TileDescriptor) == 48 && sizeof(DownscaleJob) == 240);

// Loads a part of a job with 16-byte vector loads.
template <class T> DEVICE T load_struct(const T& part) {
  using Vector = u32 __attribute__((ext_vector_type(4)));
  struct Vectors { Vector data[sizeof(T) / 16]; } vectors;
  UNROLLED for (u32 i = 0; i < sizeof(T) / 16; i++) vectors.data[i] = reinterpret_cast<const Vector*>(&part)[i];
  return __builtin_bit_cast(T, vectors);
}

// Returns `part` at an address that is opaque to the compiler, which would otherwise hoist the
// address of every field out of a loop and keep them all in registers.
template <class T> DEVICE const T& launder_address(const T& part) {
  using Global = __attribute__((address_space(1))) const T*;
  u64 address = u64(Global(&part));
  asm volatile("" : "+l"(address));
  return *(const T*)Global(address);
}
