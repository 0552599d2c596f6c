// Sums of squares that neither overflow nor underflow.
#pragma once
#include "common/numeric.cuh"

namespace gk {

// The number value * 4^exponent, whose root is sqrt(value) * 2^exponent.
struct Squares {
  f64 value;
  i64 exponent;

  __device__ static Squares zero() { return {0, -2000}; }

  __device__ Squares& operator+=(Squares other) {
    const i64 top = larger(exponent, other.exponent);
    if (exponent == other.exponent) value += other.value;
    else
      value = ldexp(value, int(2 * (exponent - top))) +
              ldexp(other.value, int(2 * (other.exponent - top)));
    exponent = top;
    return *this;
  }
};

// The squares of at most 2^13 elements were summed plainly. This gives 0 if that sum is good, and
// otherwise the power of two to divide the elements by before summing again.
__device__ inline int safe_exponent(f32 sum) {
  return sum < 0x1p-80f ? -90 : sum < 0x1p120f ? 0 : 80;
}
__device__ inline int safe_exponent(f64 sum) {
  return sum < 0x1p-800 ? -600 : sum < 0x1p800 ? 0 : 600;
}

}  // namespace gk
