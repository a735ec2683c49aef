// The fused kernel. A thread block computes one tile of one job in shared memory, and writes only
// the final values to global memory:
//
//   frame --read--> input tile --first pass--> intermediate tile --second pass--> result tile --table--> output
//
// The input tile holds a few rows of blocks at a time, and the intermediate tile all that the
// second pass reads. The result tile reuses the input tile's memory. The kernel treats its axes
// only as first and second, so vertical-first order and transposition use the same code.
#pragma once
#include "filter.cuh"
#include "store.cuh"

// A range of blocks along one axis, and their stride in shared memory.
struct BlockRange {
  u32 first, count, stride;
};

// Consecutive threads read along the stored rows, so that their loads coalesce in any orientation.
DEVICE void read_blocks(const Source& source, u64 source_offset, BlockRange x, BlockRange y, bool along_y, u32 start) {
  with_readers(source, source_offset, x.first, x.first + x.count, [&](const auto& reader, u32 first, u32 end) INLINED {
    Divisor column_count = Divisor::from_value(end - first);
    u32 origin = start + (first - x.first) * x.stride;
    ROLLED for (u32 i = threadIdx.x; i < column_count.value * y.count; i += THREAD_COUNT) {
      u32 row = i, column = column_count.divide(row);
      reader.read(first + column, y.first + row, along_y).store(origin + column * x.stride + row * y.stride);
    }
  });
}

// Without a first pass, all blocks are read directly into the intermediate tile.
DEVICE bool is_direct(const FusedJob& job) { return job.first.windows == 0; }

// An odd number of blocks avoids bank conflicts between adjacent rows.
DEVICE u32 get_input_pitch(TileRange range) { return (range.block_count | 1) * PixelBlock4x4::BYTES; }

// Reads `count` rows of blocks, starting at the tile's row `first_row`.
DEVICE void read_chunk(const FusedJob& job, const TileDescriptor& tile, u64 source_offset, u32 first_row, u32 count) {
  TileRange range = load_struct(tile.first);
  Tiling tiling = load_struct(job.tiling);
  bool direct = is_direct(job), along_y = job.first.along_y;
  BlockRange along = {range.first_block, range.block_count, PixelBlock4x4::BYTES};
  BlockRange rows = {tile.second.first_block + first_row, count,
                     direct ? tiling.intermediate_pitch : get_input_pitch(range)};
  u32 start = shared_start() + (direct ? tiling.intermediate_tile : tiling.input_tile);
  read_blocks(job.source, source_offset, along_y ? rows : along, along_y ? along : rows, along_y != direct, start);
}

// A thread computes one output for a row of blocks, and stores it as one line of an intermediate
// block.
template <bool WIDE> DEVICE void run_first_pass(const FusedJob& job, TileRange range, u32 first_row, u32 count) {
  Pass pass = load_struct(job.first);
  Tiling tiling = load_struct(job.tiling);
  u32 input = shared_start() + tiling.input_tile - range.first_block * PixelBlock4x4::BYTES;
  u32 start = shared_start() + tiling.intermediate_tile + first_row * tiling.intermediate_pitch;
  ROLLED for (u32 i = threadIdx.x; i < count * tiling.first_inner.value; i += THREAD_COUNT) {
    u32 row = i, index = tiling.first_inner.divide(row);
    // The second pass reads whole blocks, so the last output is repeated to fill its block.
    if ((index & ~3) >= range.count) continue;
    u32 output = range.first + min(index, range.count - 1);
    Words<3> words = filter_window<WIDE>(pass, output, input + row * get_input_pitch(range), PixelBlock4x4::BYTES);
    u32 address = start + row * tiling.intermediate_pitch + index / 4 * (PixelBlock4x4::BYTES - 16) + index * 4;
    store_shared<4, 0>(address, {words[0]});
    store_shared<4, 16>(address, {words[1]});
    store_shared<4, 32>(address, {words[2]});
  }
}

// A thread computes one output for a column of blocks. Consecutive threads run along the upright x.
template <bool WIDE, bool TRANSPOSED>
DEVICE void run_second_pass(const Pass& pass, TileRange range, u32 column_count, const Tiling& tiling) {
  u32 input = shared_start() + tiling.intermediate_tile - range.first_block * tiling.intermediate_pitch;
  u32 count = tiling.second_inner.value * (TRANSPOSED ? column_count : range.count), pitch = tiling.result_pitch;
  ROLLED for (u32 i = threadIdx.x; i < count; i += THREAD_COUNT) {
    u32 outer = i, inner = tiling.second_inner.divide(outer);
    u32 index = TRANSPOSED ? inner : outer, column = TRANSPOSED ? outer : inner;
    if (inner >= (TRANSPOSED ? range.count : column_count)) continue;
    Words<3> words = filter_window<WIDE>(pass, range.first + index, input + column * PixelBlock4x4::BYTES,
                                         tiling.intermediate_pitch);
    UNROLLED for (u32 c = 0; c < 3; c++) {
      u32 plane = shared_start() + tiling.input_tile + c * tiling.result_plane_bytes;
      if (!TRANSPOSED) store_shared<4>(plane + index * pitch + 4 * column, {words[c]});
      else UNROLLED for (u32 j = 0; j < 4; j++)
        store_shared<1>(plane + (4 * column + j) * pitch + index, {words[c] >> 8 * j});
    }
  }
}

// Each stage reloads the job's fields that it needs, so that few registers are live across stages.
template <bool WIDE>
DEVICE void process_tile(const FusedJob* jobs, const TileDescriptor& tile, AddressOffsets offsets) {
  const FusedJob& job = launder_address(jobs[tile.job]);
  copy_table(job.destination, shared_start());

  u32 first_row = 0;
  ROLLED do {
    u32 count = min(job.tiling.chunk_rows, launder_address(tile).second.block_count - first_row);
    read_chunk(launder_address(job), launder_address(tile), offsets.source, first_row, count);
    __syncthreads();
    if (is_direct(job)) break;
    run_first_pass<WIDE>(launder_address(job), load_struct(tile.first), first_row, count);
    __syncthreads();
    first_row += count;
  } while (first_row < launder_address(tile).second.block_count);

  Tiling tiling = load_struct(job.tiling);
  TileRange a = load_struct(tile.first), b = load_struct(tile.second);
  if (tiling.transposed) run_second_pass<WIDE, true>(load_struct(job.second), b, (a.count + 3) / 4, tiling);
  else run_second_pass<WIDE, false>(load_struct(job.second), b, (a.count + 3) / 4, tiling);
  __syncthreads();

  TileRange x = tiling.transposed ? b : a, y = tiling.transposed ? a : b;
  ResultTile result = {shared_start() + tiling.input_tile, tiling.result_pitch, tiling.result_plane_bytes,
                       x.first, y.first, x.count, y.count};
  Destination destination = load_struct(job.destination);
  destination.address += offsets.output;
  store_tile(destination, shared_start(), result);
}
