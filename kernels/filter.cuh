// The arithmetic of a pass: one output for the four lines and three channels of a row of blocks.
#pragma once
#include "source.cuh"

// A 16-bit weight takes half a dot2. A 22-bit (WIDE) weight is 256 * half + byte, and its byte
// takes an additional quarter of a dot4.
template <bool WIDE> struct Accumulators {
  static constexpr u32 WEIGHT_BYTES = WIDE ? 16 : 8;

  s32 halves[3][4];
  u32 bytes[3][4];

  DEVICE explicit Accumulators(s32 rounding) {
    UNROLLED for (u32 c = 0; c < 3; c++) UNROLLED for (u32 j = 0; j < 4; j++)
      halves[c][j] = WIDE ? 0 : rounding, bytes[c][j] = rounding;
  }

  // `weights` is the address of four 16-bit halves, followed by four bytes if WIDE.
  DEVICE void add(const PixelBlock4x4& block, u64 weights) {
    auto w = load_global<WEIGHT_BYTES>(weights);
    UNROLLED for (u32 c = 0; c < 3; c++) UNROLLED for (u32 j = 0; j < 4; j++) {
      u32 pixels = block.channels[c][j];
      halves[c][j] = dot2(w[1], pixels, 1, dot2(w[0], pixels, 0, halves[c][j]));
      if constexpr (WIDE) bytes[c][j] = dot4(w[2], pixels, bytes[c][j]);
    }
  }

  DEVICE s32 total(u32 c, u32 j) const { return WIDE ? u32(halves[c][j]) * 256 + bytes[c][j] : halves[c][j]; }
};

DEVICE Window load_window(const Pass& pass, u32 output) {
  Words<2> words = load_global<8>(pass.windows + u64(output) * sizeof(Window));
  return {words[0], words[1]};
}

// Filters blocks in shared memory that are `stride` bytes apart, with block 0 at `origin`. Each
// channel's result has a byte for each line, so it runs along the other axis, as the next pass
// needs.
template <bool WIDE> DEVICE Words<3> filter_window(const Pass& pass, u32 output, u32 origin, u32 stride) {
  Window window = load_window(pass, output);
  u64 weights = pass.weights + u64(output) * Accumulators<WIDE>::WEIGHT_BYTES;
  u32 address = origin + window.first * stride;
  Accumulators<WIDE> sums(1 << (pass.shift - 1));
  // The first step is peeled, so that it reads the rounding term instead of twelve copies of it.
  sums.add(PixelBlock4x4::load(address), weights);
  ROLLED while (--window.count) sums.add(PixelBlock4x4::load(address += stride), weights += pass.step_bytes);

  Words<3> result;
  UNROLLED for (u32 c = 0; c < 3; c++) {
    auto value = [&](u32 j) { return sums.total(c, j) >> pass.shift; };
    result[c] = pack_saturated(value(0), value(1), value(2), value(3));
  }
  return result;
}
