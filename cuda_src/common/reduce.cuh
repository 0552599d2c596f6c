// Reductions in a fixed order, so that results repeat bit for bit.
#pragma once
#include "common/numeric.cuh"

namespace gk {

// The value that lane `this lane ^ mask` holds, for any struct of 4-byte words.
template <class T>
__device__ inline T shuffle_xor(T value, int mask) {
  static_assert(sizeof(T) % 4 == 0);
  u32 words[sizeof(T) / 4];
  memcpy(words, &value, sizeof(T));
#pragma unroll
  for (u32& word : words) word = __shfl_xor_sync(~0u, word, mask);
  memcpy(&value, words, sizeof(T));
  return value;
}

// The sum over each group of LANES lanes of a warp, in every lane.
template <int LANES = 32, class T>
__device__ inline T warp_sum(T value) {
#pragma unroll
  for (int mask = LANES / 2; mask > 0; mask /= 2) value += shuffle_xor(value, mask);
  return value;
}

// The sum over a block of THREADS threads, in every thread.
template <int THREADS, class T>
__device__ inline T block_sum(T value) {
  __shared__ T of_warp[THREADS / 32];
  value = warp_sum(value);
  __syncthreads();  // an earlier call may still be reading
  if (threadIdx.x % 32 == 0) of_warp[threadIdx.x / 32] = value;
  __syncthreads();
  T total = of_warp[0];
#pragma unroll
  for (int warp = 1; warp < THREADS / 32; ++warp) total += of_warp[warp];
  return total;
}

}  // namespace gk
