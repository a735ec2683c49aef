// The subset of CUDA that the kernels use, so that clang compiles them without the toolkit.
#pragma once
#include <__clang_cuda_builtin_vars.h>

using u8 = unsigned char;
using u16 = unsigned short;
using u32 = unsigned;
using u64 = unsigned long long;
using s32 = int;
using s64 = long long;

constexpr u32 THREAD_COUNT = 256;

#define DEVICE __attribute__((device, always_inline)) inline
#define KERNEL(min_blocks) extern "C" __attribute__((global, launch_bounds(THREAD_COUNT, min_blocks))) void
#define INLINED __attribute__((always_inline))
#define UNROLLED _Pragma("unroll")
#define ROLLED _Pragma("nounroll")

template <class T> DEVICE T min(T a, T b) { return a < b ? a : b; }
template <class T> DEVICE T max(T a, T b) { return a > b ? a : b; }

template <u32 N> struct Words {
  u32 data[N];
  DEVICE u32& operator[](u32 i) { return data[i]; }
  DEVICE u32 operator[](u32 i) const { return data[i]; }
};

// Division by a constant, through its reciprocal. It is exact while dividend * value < 2^31.
struct Divisor {
  u32 value, reciprocal;

  DEVICE static Divisor from_value(u32 value) { return {value, (0x80000000u + value - 1) / value}; }
  DEVICE u32 quotient(u32 dividend) const { return __nvvm_mulhi_ui(2 * dividend, reciprocal); }
  // Returns the remainder, and replaces `dividend` with the quotient.
  DEVICE u32 divide(u32& dividend) const {
    u32 original = dividend;
    dividend = quotient(original);
    return original - dividend * value;
  }
};

// Byte operations

// The four bytes of {low, high} that the hexadecimal digits of `selector` index, lowest first.
DEVICE u32 permute(u32 low, u32 high, u32 selector) { return __nvvm_prmt(low, high, selector); }

DEVICE Words<4> transpose_bytes(Words<4> rows) {
  u32 a = permute(rows[0], rows[1], 0x5140), b = permute(rows[2], rows[3], 0x5140);
  u32 c = permute(rows[0], rows[1], 0x7362), d = permute(rows[2], rows[3], 0x7362);
  return {permute(a, b, 0x5410), permute(a, b, 0x7632), permute(c, d, 0x5410), permute(c, d, 0x7632)};
}

// Clamps four values to bytes and packs them into a word.
DEVICE u32 pack_saturated(s32 a, s32 b, s32 c, s32 d) {
  u32 high, word;
  asm("cvt.pack.sat.u8.s32.b32 %0, %1, %2, 0;" : "=r"(high) : "r"(d), "r"(c));
  asm("cvt.pack.sat.u8.s32.b32 %0, %1, %2, %3;" : "=r"(word) : "r"(b), "r"(a), "r"(high));
  return word;
}

// sum + the two signed halves of `weights` times bytes 2 * pair and 2 * pair + 1 of `bytes`.
DEVICE s32 dot2(u32 weights, u32 bytes, u32 pair, s32 sum) {
  if (pair == 0) asm("dp2a.lo.s32.u32 %0, %1, %2, %3;" : "=r"(sum) : "r"(weights), "r"(bytes), "r"(sum));
  else asm("dp2a.hi.s32.u32 %0, %1, %2, %3;" : "=r"(sum) : "r"(weights), "r"(bytes), "r"(sum));
  return sum;
}

// Like dot2, for signed bytes and a sum of zero.
DEVICE s32 signed_dot2(u32 weights, u32 bytes, u32 pair) {
  s32 sum;
  if (pair == 0) asm("dp2a.lo.s32.s32 %0, %1, %2, 0;" : "=r"(sum) : "r"(weights), "r"(bytes));
  else asm("dp2a.hi.s32.s32 %0, %1, %2, 0;" : "=r"(sum) : "r"(weights), "r"(bytes));
  return sum;
}

// sum + the four unsigned bytes of `weights` times those of `bytes`.
DEVICE u32 dot4(u32 weights, u32 bytes, u32 sum) {
  asm("dp4a.u32.u32 %0, %1, %2, %3;" : "=r"(sum) : "r"(weights), "r"(bytes), "r"(sum));
  return sum;
}

// Memory access. Addresses are integers, and accesses are inline PTX because clang would otherwise
// split vectors and lose the address space.

template <u32 BYTES> using Loaded = Words<(BYTES + 3) / 4>;

#define DEFINE_LOAD(name, instruction, Address, constraint, ...)                                                      \
  template <u32 BYTES, u32 OFFSET = 0> DEVICE Loaded<BYTES> name(Address address) {                                   \
    Loaded<BYTES> w;                                                                                                  \
    if constexpr (BYTES <= 4)                                                                                         \
      asm __VA_ARGS__(instruction ".u%3 %0, [%1+%2];" : "=r"(w[0]) : constraint(address), "n"(OFFSET),                   \
                      "n"(8 * BYTES));                                                                                \
    else if constexpr (BYTES == 8)                                                                                    \
      asm __VA_ARGS__(instruction ".v2.u32 {%0, %1}, [%2+%3];"                                                        \
                      : "=r"(w[0]), "=r"(w[1]) : constraint(address), "n"(OFFSET));                                   \
    else                                                                                                              \
      asm __VA_ARGS__(instruction ".v4.u32 {%0, %1, %2, %3}, [%4+%5];"                                                \
                      : "=r"(w[0]), "=r"(w[1]), "=r"(w[2]), "=r"(w[3]) : constraint(address), "n"(OFFSET));           \
    return w;                                                                                                         \
  }

#define DEFINE_STORE(name, instruction, Address, constraint)                                                          \
  template <u32 BYTES, u32 OFFSET = 0> DEVICE void name(Address address, Loaded<BYTES> w) {                           \
    if constexpr (BYTES <= 4)                                                                                         \
      asm volatile(instruction ".u%3 [%0+%1], %2;" ::constraint(address), "n"(OFFSET), "r"(w[0]), "n"(8 * BYTES));    \
    else if constexpr (BYTES == 8)                                                                                    \
      asm volatile(instruction ".v2.u32 [%0+%1], {%2, %3};" ::constraint(address), "n"(OFFSET), "r"(w[0]), "r"(w[1]));\
    else                                                                                                              \
      asm volatile(instruction ".v4.u32 [%0+%1], {%2, %3, %4, %5};"                                                   \
                   ::constraint(address), "n"(OFFSET), "r"(w[0]), "r"(w[1]), "r"(w[2]), "r"(w[3]));                   \
  }

// `volatile` keeps a load behind the barrier or the bounds check that guards it.
DEFINE_LOAD(load_global, "ld.global.nc", u64, "l", volatile)
DEFINE_LOAD(load_shared, "ld.shared", u32, "r", volatile)
DEFINE_STORE(store_global, "st.global", u64, "l")
DEFINE_STORE(store_shared, "st.shared", u32, "r")

extern __attribute__((shared, aligned(16))) u8 shared_memory[];

DEVICE u32 shared_start() { return u32(u64((__attribute__((address_space(3))) u8*)shared_memory)); }

DEVICE s32 reduce_warp(s32 value) {
  UNROLLED for (u32 distance = 16; distance; distance /= 2)
    value += __nvvm_shfl_sync_bfly_i32(~0u, value, distance, 31);
  return value;
}
