// The last stage: maps a result tile through the lookup table and stores it in the output.
#pragma once
#include "job.cuh"

// An upright tile of planar RGB in shared memory.
struct ResultTile {
  u32 address, pitch, plane_bytes;
  u32 left, top, width, height;
};

DEVICE void copy_table(const Destination& destination, u32 table) {
  if (destination.element_bytes > 1 && threadIdx.x < 3 * 256 * destination.element_bytes / 16)
    store_shared<16>(table + 16 * threadIdx.x, load_global<16>(destination.table + 16 * threadIdx.x));
}

DEVICE u32 compute_offset(const Destination& destination, AxisStrides strides, u32 i) {
  u32 patch = destination.patch.quotient(i);
  return i * strides.pixel + patch * strides.per_patch + destination.merge.quotient(patch) * strides.per_block;
}

template <u32 ELEMENT, u32 WIDTH>
DEVICE Loaded<ELEMENT * WIDTH> look_up(u32 table, Loaded<WIDTH> bytes) {
  if constexpr (ELEMENT == 1) {
    return bytes;
  } else {
    Loaded<ELEMENT * WIDTH> values;
    UNROLLED for (u32 i = 0; i < WIDTH; i++) {
      // One dot4 selects the byte, scales it and adds the table's address.
      u32 value = load_shared<ELEMENT>(dot4(ELEMENT << i % 4 * 8, bytes[i / 4], table))[0];
      u32& word = values[i * ELEMENT / 4];
      word = ELEMENT == 2 && i % 2 ? permute(word, value, 0x5410) : value;
    }
    return values;
  }
}

// Consecutive threads store a row of a patch and then the next row, in the order of the output: a
// warp writes one whole plane of a 16x16 patch.
template <u32 ELEMENT, u32 WIDTH>
DEVICE void store_vectors(const Destination& destination, u32 table, ResultTile tile) {
  ROLLED for (u32 i = threadIdx.x; i < destination.store_vector_count; i += THREAD_COUNT) {
    u32 run = i, vector = destination.contiguous_vectors.divide(run), y = destination.row_count.divide(run);
    u32 x = (run * destination.contiguous_vectors.value + vector) * WIDTH;
    if (x >= tile.width || y >= tile.height) continue;

    u32 input = tile.address + y * tile.pitch + x;
    Loaded<ELEMENT * WIDTH> values[3];
    UNROLLED for (u32 c = 0; c < 3; c++)
      values[c] = look_up<ELEMENT, WIDTH>(table + c * 256 * ELEMENT, load_shared<WIDTH>(input + c * tile.plane_bytes));

    u32 offset = compute_offset(destination, destination.x, tile.left + x) +
                 compute_offset(destination, destination.y, tile.top + y);
    u64 address = destination.address + u64(offset) * ELEMENT;
    u32 remaining = destination.copy_count;
    ROLLED do {
      UNROLLED for (u32 c = 0; c < 3; c++)
        store_global<ELEMENT * WIDTH>(address + u64(c) * destination.channel_bytes, values[c]);
      address += destination.copy_bytes;
    } while (--remaining);
  }
}

template <u32 ELEMENT> DEVICE void store_elements(const Destination& destination, u32 table, ResultTile tile) {
  if (destination.store_vector_width > 2) store_vectors<ELEMENT, ELEMENT == 4 ? 4 : 8>(destination, table, tile);
  else if (destination.store_vector_width == 2) store_vectors<ELEMENT, 2>(destination, table, tile);
  else store_vectors<ELEMENT, 1>(destination, table, tile);
}

DEVICE void store_tile(const Destination& destination, u32 table, ResultTile tile) {
  if (destination.element_bytes == 2) store_elements<2>(destination, table, tile);
  else if (destination.element_bytes == 4) store_elements<4>(destination, table, tile);
  else store_elements<1>(destination, table, tile);
}
