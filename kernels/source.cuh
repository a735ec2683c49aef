// The first stage: converts any pixel format to 4x4 blocks of 8-bit RGB.
#pragma once
#include "job.cuh"

// 4x4 pixels: for each channel, four words whose bytes run along the axis to be filtered.
struct PixelBlock4x4 {
  Words<4> channels[3];

  static constexpr u32 BYTES = 48;  // three vectors, so that adjacent blocks have no bank conflicts

  DEVICE static PixelBlock4x4 load(u32 address) {
    return {load_shared<16, 0>(address), load_shared<16, 16>(address), load_shared<16, 32>(address)};
  }
  DEVICE void store(u32 address) const {
    store_shared<16, 0>(address, channels[0]);
    store_shared<16, 16>(address, channels[1]);
    store_shared<16, 32>(address, channels[2]);
  }
};

// The layout of ToneMap in src/frame/tone.rs, which documents it.
namespace tone {
constexpr u32 STEP_COUNT = 26 << 8, LIGHT = 64, GAIN = LIGHT + 4 * 1024, ENCODE = GAIN + 4 * STEP_COUNT;

DEVICE float to_float(u32 bits) { return __builtin_bit_cast(float, bits); }

DEVICE u32 to_step(float light) {
  return min(max((__builtin_bit_cast(s32, light) >> 15) - ((127 - 20) << 8), 0), s32(STEP_COUNT - 1));
}

DEVICE void map_pixel(u64 map, s32 (&rgb)[3]) {
  float light[3], mixed[4];
  UNROLLED for (u32 c = 0; c < 3; c++) light[c] = to_float(load_global<4, LIGHT>(map + 4 * rgb[c])[0]);
  UNROLLED for (u32 i = 0; i < 4; i++) {
    Words<4> row = load_global<16>(map + 16 * i);
    mixed[i] = light[0] * to_float(row[0]) + light[1] * to_float(row[1]) + light[2] * to_float(row[2]);
  }
  float gain = to_float(load_global<4, GAIN>(map + 4 * to_step(mixed[0]))[0]);
  UNROLLED for (u32 c = 0; c < 3; c++) rgb[c] = load_global<1, ENCODE>(map + to_step(mixed[c + 1] * gain))[0];
}
}  // namespace tone

// Reads one pixel of any source, as Frame::pixel_reader defines it.
DEVICE void read_pixel(const Source& source, u64 source_offset, s32 x, s32 y, s32 (&rgb)[3]) {
  auto locate = [&](u32 c, s32 x, s32 y) {
    return source_offset + source.channels[c].row_address(y) + s64(x) * source.channels[c].step;
  };
  auto load_byte = [](u64 address) { return s32(load_global<1>(address)[0]); };
  if (source.sample_format < YUV8) {
    s32 alpha = source.sample_format == RGB_ALPHA ? load_byte(locate(3, x, y)) : 255;
    UNROLLED for (u32 c = 0; c < 3; c++)
      rgb[c] = u32(load_byte(locate(c, x, y)) * alpha + 255 * (255 - alpha) + 127) / 255;
    return;
  }
  s32 yuv[3];
  UNROLLED for (u32 c = 0; c < 3; c++) {
    u64 sample = c ? locate(c, x >> source.chroma_shift_x, y >> source.chroma_shift_y) : locate(0, x, y);
    yuv[c] = load_byte(sample) + (source.sample_format == YUV16 ? load_byte(sample + 1) << 8 : 0);
  }
  const YuvToRgb& to_rgb = source.colour;
  u32 term_shift = to_rgb.shift ? 0 : 13;
  s32 luma = ((yuv[0] - to_rgb.luma_zero) * to_rgb.luma >> term_shift) + (1 << to_rgb.shift >> 1);
  s32 u = yuv[1] - to_rgb.chroma_zero, v = yuv[2] - to_rgb.chroma_zero;
  s32 chroma[3] = {v * to_rgb.v_to_red >> term_shift,
                   (u * to_rgb.u_to_green >> term_shift) + (v * to_rgb.v_to_green >> term_shift),
                   u * to_rgb.u_to_blue >> term_shift};
  UNROLLED for (u32 c = 0; c < 3; c++) rgb[c] = min(max((luma + chroma[c]) >> to_rgb.shift, 0), to_rgb.max);
  if (source.tone_map) tone::map_pixel(source.tone_map, rgb);
}

// Reads the blocks of one layout. It is constructed once, so that its constants stay in registers.
template <PixelLayout LAYOUT, bool UNALIGNED> struct BlockReader {
  const Source& source;
  u64 source_offset;
  Channel planes[3];
  s32 last_x, first_y, last_y;
  bool blue_first;
  // Each product of the YUV conversion is one dot2 of (weight, 0) or (0, weight).
  u32 luma[2], chroma[4];
  s32 luma_offset;

  DEVICE BlockReader(const Source& source, u64 source_offset)
      : source(source), source_offset(source_offset),
        planes{load_struct(source.channels[0]), load_struct(source.channels[1]), load_struct(source.channels[2])},
        last_x(source.last_x), first_y(source.first_y), last_y(source.last_y), blue_first(source.blue_first) {
    UNROLLED for (u32 c = 0; c < 3; c++) planes[c].address += source_offset;
    const YuvToRgb& to_rgb = source.colour;
    luma[0] = to_rgb.luma, luma[1] = to_rgb.luma << 16, luma_offset = -to_rgb.luma_zero * to_rgb.luma;
    s32 weights[4] = {to_rgb.u_to_green, to_rgb.u_to_blue, to_rgb.v_to_red, to_rgb.v_to_green};
    UNROLLED for (u32 i = 0; i < 4; i++) chroma[i] = i < 2 ? u16(weights[i]) : weights[i] << 16;
  }

  // The block at the stored column 4 * block_x and row 4 * block_y. Pixels outside the source have
  // zero weight, so their coordinates are clamped.
  DEVICE PixelBlock4x4 read(s32 block_x, s32 block_y, bool along_y) const {
    PixelBlock4x4 block;
    s32 x = min(4 * block_x, last_x & ~3), y = 4 * block_y;
    if constexpr (LAYOUT == OTHER) read_samples(x, y, block);
    else read_words(x, y, block);
    if (along_y) UNROLLED for (u32 c = 0; c < 3; c++) block.channels[c] = transpose_bytes(block.channels[c]);
    return block;
  }

 private:
  DEVICE s32 clamp_row(s32 y) const { return min(max(y, first_y), last_y); }

  // Shifts each pixel in from the end of the cell, which needs no indexed registers.
  DEVICE void read_samples(s32 x, s32 y, PixelBlock4x4& block) const {
    block = {};
    ROLLED for (s32 i = 0; i < 16; i++) {
      s32 rgb[3];
      read_pixel(source, source_offset, min(x + i % 4, last_x), clamp_row(y + i / 4), rgb);
      UNROLLED for (u32 c = 0; c < 3; c++) UNROLLED for (u32 j = 0; j < 4; j++)
        block.channels[c][j] = permute(block.channels[c][j], j < 3 ? block.channels[c][j + 1] : rgb[c], 0x4321);
    }
  }

  template <u32 N> DEVICE static Words<N> load_words(u64 address) {
    u64 start = UNALIGNED ? address & ~3ull : address;
    u32 w[5] = {load_global<4>(start)[0]};
    if (N + UNALIGNED > 1) w[1] = load_global<4, 4>(start)[0];
    if (N + UNALIGNED > 2) w[2] = load_global<4, 8>(start)[0];
    if (N + UNALIGNED > 3) w[3] = load_global<4, 12>(start)[0];
    if (N + UNALIGNED > 4) w[4] = load_global<4, 16>(start)[0];
    Words<N> result;
    UNROLLED for (u32 i = 0; i < N; i++)
      result[i] = UNALIGNED ? permute(w[i], w[i + 1], 0x3210 + 0x1111 * (u32(address) & 3)) : w[i];
    return result;
  }

  DEVICE void read_words(s32 x, s32 y, PixelBlock4x4& block) const {
    auto& [red, green, blue] = block.channels;
    s32 terms[2][3];
    UNROLLED for (u32 j = 0; j < 4; j++) {
      s32 row = clamp_row(y + j);
      // In RGB and BGR alike, a packed pixel starts one byte before its green.
      if constexpr (LAYOUT == PACKED3) {
        auto w = load_words<3>(planes[1].row_address(row) + (3 * x - 1));
        u32 left = permute(w[0], w[1], 0x5241), right = permute(w[1], w[2], 0x6352);
        red[j] = permute(w[0], right, 0x5430);
        green[j] = permute(left, right, 0x7610);
        blue[j] = permute(left, w[2], 0x7432);
      } else if constexpr (LAYOUT == PACKED4) {
        auto w = transpose_bytes(load_words<4>(planes[1].row_address(row) + (4 * x - 1)));
        red[j] = w[0], green[j] = w[1], blue[j] = w[2];
      } else if constexpr (LAYOUT == PLANAR) {
        UNROLLED for (u32 c = 0; c < 3; c++)
          block.channels[c][j] = load_words<1>(planes[c].row_address(row) + u32(x))[0];
      } else {
        if (j % 2 == 0) compute_chroma_terms(read_chroma(x, row >> 1), terms);
        u32 bytes = load_words<1>(planes[0].row_address(row) + u32(x))[0];
        s32 luma_terms[4];
        UNROLLED for (u32 i = 0; i < 4; i++) luma_terms[i] = dot2(luma[i % 2], bytes, i / 2, luma_offset) >> 13;
        UNROLLED for (u32 c = 0; c < 3; c++)
          block.channels[c][j] = pack_saturated(luma_terms[0] + terms[0][c], luma_terms[1] + terms[0][c],
                                                luma_terms[2] + terms[1][c], luma_terms[3] + terms[1][c]);
      }
    }
    if ((LAYOUT == PACKED3 || LAYOUT == PACKED4) && blue_first) block = {blue, green, red};
  }

  // U and V of two pairs of pixels, in NV12's order.
  DEVICE u32 read_chroma(s32 x, s32 row) const {
    if (LAYOUT == NV12) return load_words<1>(planes[1].row_address(row) + u32(x))[0];
    u32 u = load_global<2>(planes[1].row_address(row) + u32(x) / 2)[0];
    u32 v = load_global<2>(planes[2].row_address(row) + u32(x) / 2)[0];
    return permute(u, v, 0x5140);
  }

  DEVICE void compute_chroma_terms(u32 bytes, s32 (&terms)[2][3]) const {
    UNROLLED for (u32 pair = 0; pair < 2; pair++) {
      s32 products[4];
      UNROLLED for (u32 i = 0; i < 4; i++) products[i] = signed_dot2(chroma[i], bytes ^ 0x80808080, pair) >> 13;
      terms[pair][0] = products[2], terms[pair][1] = products[0] + products[3], terms[pair][2] = products[1];
    }
  }
};

template <bool UNALIGNED, class Use>
DEVICE void with_word_reader(const Source& source, u64 source_offset, u32 first, u32 end, Use use) {
  switch (source.layout) {
    case PACKED3: return use(BlockReader<PACKED3, UNALIGNED>(source, source_offset), first, end);
    case PACKED4: return use(BlockReader<PACKED4, UNALIGNED>(source, source_offset), first, end);
    case PLANAR: return use(BlockReader<PLANAR, UNALIGNED>(source, source_offset), first, end);
    case NV12: return use(BlockReader<NV12, UNALIGNED>(source, source_offset), first, end);
    default: return use(BlockReader<I420, UNALIGNED>(source, source_offset), first, end);
  }
}

// Calls use(reader, first, end) for each reader's part of the block columns first..end. The reader
// is selected outside the loops, so a partial block at the right edge causes no warp divergence.
template <class Use> DEVICE void with_readers(const Source& source, u64 source_offset, u32 first, u32 end, Use use) {
  u32 boundary = min(max(source.word_block_count, first), end);
  if (boundary < end) use(BlockReader<OTHER, false>(source, source_offset), boundary, end);
  if (first < boundary && source.unaligned) with_word_reader<true>(source, source_offset, first, boundary, use);
  else if (first < boundary) with_word_reader<false>(source, source_offset, first, boundary, use);
}
