// sums[part][i] = the sum over one part of j of terms[kept(i) + summed(j)], for any strides.
//
// A block takes `width` outputs and gives each SUM_THREADS / width threads, with neighbouring
// threads along whichever is closer in memory. A long sum is cut into gridDim.y parts, which a
// second launch adds. The order is fixed. Limited by memory.
#include "common/index.cuh"

namespace gk {

constexpr int SUM_THREADS = 256;

template <class Out, class In>
__global__ void __launch_bounds__(SUM_THREADS)
sum(Out* __restrict__ sums, const In* __restrict__ terms, i64 width, bool kept_is_closer,
    const __grid_constant__ Layout<1> kept, const __grid_constant__ Layout<1> summed) {
  const int t = threadIdx.x, depth = SUM_THREADS / int(width);
  const int column = kept_is_closer ? t % int(width) : t / depth;
  const int row = kept_is_closer ? t / int(width) : t % depth;
  const i64 output = blockIdx.x * width + column;

  Acc<In> total = {};
  if (output < kept.size) {
    const In* mine = &at_byte(terms, kept(output).of[0]);
#pragma unroll 4
    for (i64 j = i64(blockIdx.y) * depth + row; j < summed.size; j += i64(gridDim.y) * depth) {
      total += widen(at_byte(mine, summed(j).of[0]));
    }
  }

  __shared__ Acc<In> totals[SUM_THREADS];
  const int next_row = kept_is_closer ? width : 1;
  totals[t] = total;
  for (int half = depth / 2; half > 0; half /= 2) {
    __syncthreads();
    if (row < half) totals[t] += totals[t + half * next_row];
  }
  if (row == 0 && output < kept.size)
    sums[blockIdx.y * kept.size + output] = convert<Out>(totals[t]);
}

}  // namespace gk
