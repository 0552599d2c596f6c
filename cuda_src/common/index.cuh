// From flat indices to coordinates and addresses, without a division instruction.
// Every field is 8 bytes wide, so that the host packs these structs as arrays of int64.
#pragma once
#include "common/numeric.cuh"

namespace gk {

__device__ inline i64 global_thread() { return i64(blockIdx.x) * blockDim.x + threadIdx.x; }

// Division of a non-negative number by a constant (Granlund and Montgomery, 1994).
struct Divisor {
  i64 value;
  u64 magic;
  i64 shift;

  __device__ i64 quotient(i64 n) const { return (__umul64hi(n, magic) + n) >> shift; }

  // Takes the fastest coordinate off a flat index.
  __device__ i64 pop(i64& index) const {
    const i64 rest = quotient(index), coordinate = index - rest * value;
    index = rest;
    return coordinate;
  }
};

// The low half of a field, for kernels whose indices are below 2^31 and whose offsets wrap around.
struct alignas(8) Field32 {
  u32 low, high;

  __device__ operator u32() const { return low; }
};

// A `Divisor` for such indices, at a third of the instructions.
struct Divisor32 {
  Field32 value, magic, shift;

  __device__ u32 quotient(u32 n) const { return (__umulhi(n, magic.high + 1) + n) >> shift; }
  __device__ u32 remainder(u32 n) const { return n - quotient(n) * value; }

  __device__ u32 pop(u32& index) const {
    const u32 rest = quotient(index), coordinate = index - rest * value;
    index = rest;
    return coordinate;
  }
};

// One axis of N arrays that have the same shape. Strides are in bytes.
template <int N>
struct Axis {
  Divisor length;
  i64 stride[N];
};

template <int N>
struct Offsets {
  i64 of[N];
};

// The byte offsets of element `index`, for axes listed fastest first.
template <int N>
__device__ inline Offsets<N> locate(i64 index, const Axis<N>* axes, int rank) {
  Offsets<N> offsets = {};
#pragma unroll 1
  for (int a = 0; a < rank; ++a) {
    const i64 coordinate = a + 1 < rank ? axes[a].length.pop(index) : index;
#pragma unroll
    for (int i = 0; i < N; ++i) offsets.of[i] += coordinate * axes[a].stride[i];
  }
  return offsets;
}

// Axes of length 1 are left out, so 40 of them hold at least 2^40 elements.
template <int N>
struct Layout {
  i64 size, rank;
  Axis<N> axes[40];

  __device__ Offsets<N> operator()(i64 index) const { return locate(index, axes, rank); }
};

// The strides of an array (N, G, C, H, W), in elements.
struct Planes {
  i64 image, group, channel, row, column;

  __device__ i64 operator()(i64 n, i64 g, i64 c) const {
    return n * image + g * group + c * channel;
  }
};

template <class T>
__device__ inline T& at_byte(T* base, i64 offset) {
  return *(T*)((const char*)base + offset);
}

}  // namespace gk
