// A single pass, for ratios at which a tile's windows would not fit in shared memory.
//
// A window is then dozens of blocks long, so a whole warp computes one output of one row of blocks
// and reads directly from the frame. The fused kernel processes the small result afterwards.
#pragma once
#include "filter.cuh"

template <bool WIDE> DEVICE void downscale_axis(const DownscaleJob& job) {
  Pass pass = load_struct(job.pass);
  u32 lane = threadIdx.x % 32;
  u32 warp = (blockIdx.x - job.first_thread_block) * (THREAD_COUNT / 32) + threadIdx.x / 32;
  u32 row = warp / job.count, index = warp - row * job.count;
  if (row >= job.block_count) return;

  u32 output = job.first + index, other = job.first_block + row;
  Window window = load_window(pass, output);
  u32 start = window.first, step_count = window.count;
  Accumulators<WIDE> sums(lane == 0 ? 1 << (pass.shift - 1) : 0);
  u32 left = pass.along_y ? other : start, right = left + (pass.along_y ? 1 : step_count);
  with_readers(job.source, 0, left, right, [&](const auto& reader, u32 first, u32 end) INLINED {
    u32 first_step = pass.along_y ? 0 : first - start, end_step = pass.along_y ? step_count : end - start;
    ROLLED for (u32 step = first_step + lane; step < end_step; step += 32) {
      u32 along = start + step;
      auto block = reader.read(pass.along_y ? other : along, pass.along_y ? along : other, pass.along_y);
      sums.add(block, pass.weights + u64(step) * pass.step_bytes + u64(output) * Accumulators<WIDE>::WEIGHT_BYTES);
    }
  });

  // Each of twelve lanes stores one of the twelve sums.
  s32 lane_sum = 0;
  UNROLLED for (u32 i = 0; i < 12; i++) {
    s32 sum = reduce_warp(sums.total(i / 4, i % 4));
    if (lane == i) lane_sum = sum;
  }
  u64 address = job.address + u64(index) * job.output_bytes + u64(4 * row + lane % 4) * job.line_bytes;
  if (lane < 12)
    store_global<1>(address + u64(lane / 4) * job.channel_bytes, {u32(min(max(lane_sum >> pass.shift, 0), 255))});
}
