// totals[i][d] += sum over j of slopes[i][j] weights[i][j] (x[i][d] - y[j][d])^POWER, the gradients
// that have no fused kernel. A warp takes one target and MOMENT_AXES axes, with its lanes along j.
// Limited by the cache.
#include "common/reduce.cuh"
#include "rbf/pairs.cuh"

namespace gk {

constexpr int MOMENT_THREADS = 256, MOMENT_AXES = 4;

template <class A, int POWER>
__global__ void __launch_bounds__(MOMENT_THREADS)
moments(f64* __restrict__ totals, Pairs<A> pairs, const A* __restrict__ slopes,
        const A* __restrict__ weights) {
  const i64 groups = (pairs.dims + MOMENT_AXES - 1) / MOMENT_AXES, warp = global_thread() / 32;
  const i64 i = warp / groups, first = warp % groups * MOMENT_AXES;
  if (i >= pairs.m) return;
  const int axes = smaller<i64>(MOMENT_AXES, pairs.dims - first);
  A x[MOMENT_AXES], sums[MOMENT_AXES] = {};
#pragma unroll
  for (int d = 0; d < MOMENT_AXES; ++d)
    x[d] = d < axes ? pairs.targets[i * pairs.dims + first + d] : 0;
  for (i64 j = threadIdx.x % 32; j < pairs.n; j += 32) {
    const A weight = slopes[i * pairs.n + j] * weights[i * pairs.n + j];
#pragma unroll
    for (int d = 0; d < MOMENT_AXES; ++d) {
      const A difference = d < axes ? x[d] - pairs.centres[j * pairs.dims + first + d] : 0;
      sums[d] += weight * (POWER == 1 ? difference : difference * difference);
    }
  }
#pragma unroll
  for (int d = 0; d < MOMENT_AXES; ++d) {
    const A sum = warp_sum(sums[d]);
    if (d < axes && threadIdx.x % 32 == 0) totals[i * pairs.dims + first + d] += sum;
  }
}

}  // namespace gk
