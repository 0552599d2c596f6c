// out[c][row] = the sum over a row's entries e of values[e] * x[c][columns[e]], in a fixed order.
// A warp takes one row of the compressed matrix for one vector. Limited by the gather from x.
#include "common/index.cuh"
#include "common/reduce.cuh"

namespace gk {

template <class T>
__global__ void __launch_bounds__(256)
sparse_product(T* __restrict__ out, const T* __restrict__ x, i64 size, i64 vectors,
               const i64* __restrict__ starts, const i32* __restrict__ columns,
               const T* __restrict__ values) {
  const i64 output = global_thread() / 32, row = output % size;
  if (output >= size * vectors) return;
  x += output - row;
  T sum = 0;
#pragma unroll 4
  for (i64 e = starts[row] + threadIdx.x % 32; e < starts[row + 1]; e += 32)
    sum += values[e] * x[columns[e]];
  sum = warp_sum(sum);
  if (threadIdx.x % 32 == 0) out[output] = sum;
}

}  // namespace gk
