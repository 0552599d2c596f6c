// The edge modes: how indices beyond an image stand for its pixels, at any depth.
#pragma once
#include "common/numeric.cuh"

namespace gk {

enum Mode : i64 { CONSTANT, REFLECT, MIRROR, NEAREST, WRAP };

constexpr i64 NOWHERE = 1LL << 62;

__device__ inline i64 modulo(i64 a, i64 b) { return (a %= b) < 0 ? a + b : a; }

// The extended image repeats with this period.
__device__ inline i64 period(i64 size, Mode mode) {
  return mode == WRAP ? size : mode == REFLECT ? 2 * size : larger<i64>(2 * size - 2, 1);
}

// The pixel that `index` stands for; -1 for a zero.
__device__ inline i64 fold(i64 index, i64 size, Mode mode) {
  if (u64(index) < u64(size)) return index;
  if (mode == CONSTANT) return -1;
  if (mode == NEAREST) return index < 0 ? 0 : size - 1;
  index = modulo(index, period(size, mode));
  return index < size ? index : period(size, mode) - index - (mode == REFLECT);
}

// The inverse: the first index from `from` on that stands for `pixel`, or NOWHERE.
__device__ inline i64 next_alias(i64 pixel, i64 from, i64 size, Mode mode) {
  if (mode == CONSTANT) return from <= pixel ? pixel : NOWHERE;
  if (mode == NEAREST) {
    if (from <= pixel) return pixel == 0 ? from : pixel;
    return pixel == size - 1 ? from : NOWHERE;
  }
  const i64 upright = modulo(pixel - from, period(size, mode));
  if (mode == WRAP) return from + upright;
  return from + smaller(upright, modulo(-pixel - (mode == REFLECT) - from, period(size, mode)));
}

}  // namespace gk
