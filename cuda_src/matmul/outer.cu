// A stack of outer products:
//
//   out[b][r][c] = alpha * u[b][r] * v[b][c]
//
// A thread writes one aligned pack, wherever the rows begin and end, so that every store fills its sectors.
// Limited by memory.
#include "common/index.cuh"
#include "common/pack.cuh"
#include "matmul/alpha.cuh"

namespace gk {

constexpr int OUTER_THREADS = 256;

struct Outer {
  i64 size;
  Divisor rows, columns;
};

template <class T, class Out>
__global__ void __launch_bounds__(OUTER_THREADS)
outer(Out* __restrict__ out, const T* __restrict__ u, const T* __restrict__ v, Alpha<Acc<T>> scale,
      const __grid_constant__ Outer plan) {
  constexpr int N = 16 / sizeof(Out);
  const i64 first = global_thread() * N - i64(reinterpret_cast<u64>(out) / sizeof(Out) % N);
  if (first >= plan.size) return;
  i64 index = larger<i64>(first, 0), column = plan.columns.pop(index);
  u += index;
  i64 row = plan.rows.pop(index);
  v += index * plan.columns.value;
  const Acc<T> alpha = scale.get();
  const auto product = [&](T a, T b) { return convert<Out>(widen(a) * widen(b) * alpha); };
  const auto next = [&] {
    const Out value = product(*u, v[column]);
    if (++column == plan.columns.value) {
      column = 0, ++u;
      if (++row == plan.rows.value) row = 0, v += plan.columns.value;
    }
    return value;
  };

  if (first < 0 || first + N > plan.size) {
    for (i64 e = larger<i64>(first, 0); e < smaller(first + N, plan.size); ++e) out[e] = next();
    return;
  }
  Pack<Out, N> pack;
  if (column + N <= plan.columns.value) {
    const T *from = v + column, weight = *u;
    const Pack<T, N> run = is_aligned<N>(from) ? load_pack<N, true>(from) : load_pack<N, false>(from);
#pragma unroll
    for (int e = 0; e < N; ++e) pack.at[e] = product(weight, run.at[e]);
  } else {
#pragma unroll
    for (int e = 0; e < N; ++e) pack.at[e] = next();
  }
  store_pack(out + first, pack);
}

}  // namespace gk
