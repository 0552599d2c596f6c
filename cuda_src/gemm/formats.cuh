// How an operand's elements are held for the tensor cores: as they are, or split into planes.
#pragma once
#include "common/pack.cuh"
#include "common/ptx_tensor.cuh"

namespace gk {

// Tensor cores read a `Plain<f32>` as TF32, dropping its last 13 bits.
template <class T>
struct Plain {
  using Element = T;
  using Stored = T;
  static constexpr int PLANES = 1, PRODUCTS = 1;
  // Tensor cores round float32 sums toward zero, so the core adds up sums of this many terms itself.
  static constexpr int TRUNCATED_TERMS = same<T, f64> ? 0 : 256;

  __device__ static constexpr int plane_of_a(int) { return 0; }
  __device__ static constexpr int plane_of_b(int) { return 0; }

  __device__ static bool encode(Pack<T> values, Pack<T> (&planes)[1]) {
    planes[0] = values;
    return true;
  }
};

// A float32 as the exact sum of three bfloat16s. Of the nine products of two such sums, the three
// smallest are together under one rounding of the result, and are left out.
//
// Infinities, NaNs and numbers with bits under 2^-133 have no such sum. They are stored as an escape
// and two halves, and a stage that holds one is multiplied without the tensor cores.
struct Split {
  using Element = f32;
  using Stored = bf16;
  static constexpr int PLANES = 3, PRODUCTS = 6, TRUNCATED_TERMS = 32;
  static constexpr u16 ESCAPE = 0x7fff;

  // The smallest products come first, while the sum that truncates them is small too.
  __device__ static constexpr int plane_of_a(int product) { return 0x001120 >> 4 * product & 3; }
  __device__ static constexpr int plane_of_b(int product) { return 0x010102 >> 4 * product & 3; }

  // Whether the values could be split.
  __device__ static bool encode(Pack<f32, 8> values, Pack<bf16> (&planes)[3]) {
    u32 pairs[3][4], left_over = 0;
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      f32 first = values.at[2 * i], second = values.at[2 * i + 1];
#pragma unroll
      for (int plane = 0; plane < 2; ++plane) {
        const u32 pair = pairs[plane][i] = ptx::round_to_bf16_pair(first, second);
        first = sub(first, __uint_as_float(pair << 16)), second = sub(second, __uint_as_float(pair & 0xffff0000));
      }
      pairs[2][i] = high_halves(first, second);
      left_over |= __float_as_uint(first) | __float_as_uint(second);  // a GPU's own NaN ends in ones
    }
    const bool exact = u16(left_over) == 0;
    if (!exact) {
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        const f32 first = values.at[2 * i], second = values.at[2 * i + 1];
        pairs[0][i] = ESCAPE * 0x10001u;
        pairs[1][i] = high_halves(first, second);
        pairs[2][i] = __byte_perm(__float_as_uint(first), __float_as_uint(second), 0x5410);
      }
    }
    memcpy(planes, pairs, sizeof(pairs));
    return exact;
  }

  __device__ static f32 decode(bf16 high, bf16 middle, bf16 low) {
    if (high.bits == ESCAPE) return __uint_as_float(u32(middle.bits) << 16 | low.bits);
    return widen(high) + (widen(middle) + widen(low));
  }

  __device__ static u32 high_halves(f32 first, f32 second) {
    return __byte_perm(__float_as_uint(first), __float_as_uint(second), 0x7632);
  }
};

}  // namespace gk
