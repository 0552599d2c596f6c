// A stack of outer products:
//
//   out[b][r][c] = alpha * u[b][r] * v[b][c]
//
// A warp writes a contiguous share in aligned packs, OUTER_PACKS for each lane, wherever the rows begin and
// end. So every store fills its sectors. Limited by memory.
#include "common/index.cuh"
#include "common/pack.cuh"
#include "matmul/alpha.cuh"
#include "matmul/conjugate.cuh"

namespace gk {

constexpr int OUTER_THREADS = 256, OUTER_PACKS = 4;

struct Outer {
  i64 size;
  Divisor rows, columns;
  i64 u_step;  // 0 if one u serves them all
};

// The factors of one result.
template <class U, class V>
struct Factors {
  const U* u;
  const V* v;
  i64 row, column;

  __device__ Factors(const U* all_u, const V* all_v, const Outer& plan, i64 index) : column(plan.columns.pop(index)) {
    row = plan.rows.pop(index);
    u = all_u + index * plan.u_step + row, v = all_v + index * plan.columns.value;
  }

  __device__ void advance(const Outer& plan) {
    if (++column < plan.columns.value) return;
    column = 0, ++u;
    if (++row == plan.rows.value) row = 0, u += plan.u_step - plan.rows.value, v += plan.columns.value;
  }
};

// In pairs from element FIRST on, and singly at the ends.
template <int N, int FIRST, class T>
__device__ inline Pack<T, N> load_in_pairs(const T* from) {
  Pack<T, N> pack;
  if constexpr (FIRST) pack.at[0] = from[0], pack.at[N - 1] = from[N - 1];
#pragma unroll
  for (int e = FIRST; e + 1 < N; e += 2) {
    const Pack<T, 2> pair = load_pack_or_zeros<2>(from + e, true);
    pack.at[e] = pair.at[0], pack.at[e + 1] = pair.at[1];
  }
  return pack;
}

// The L1 cache could not keep up with single 16-bit loads.
template <int N, class T>
__device__ inline Pack<T, N> load_anywhere(const T* from) {
  if (is_aligned<N>(from)) return load_pack_or_zeros<N>(from, true);
  if constexpr (sizeof(T) == 2) return is_aligned<2>(from) ? load_in_pairs<N, 0>(from) : load_in_pairs<N, 1>(from);
  else return load_pack<N, false>(from);
}

template <class U, class V, class Out>
__global__ void __launch_bounds__(OUTER_THREADS)
outer(Out* __restrict__ out, const U* __restrict__ u, const V* __restrict__ v, Alpha<Acc<Out>> scale,
      const __grid_constant__ Outer plan) {
  constexpr int N = 16 / sizeof(Out), STEP = 32 * N;
  const Acc<Out> alpha = scale.get();
  const auto product = [&](U a, V b) { return convert<Out>(widen(a) * widen(b) * alpha); };
  const auto within_a_row = [&](U weight, const V* from) {
    const Pack<V, N> run = load_anywhere<N>(from);
    Pack<Out, N> pack;
#pragma unroll
    for (int e = 0; e < N; ++e) pack.at[e] = product(weight, run.at[e]);
    return pack;
  };
  // As one instruction, which the compiler would otherwise split.
  const auto store = [&](i64 first, Pack<Out, N> pack) { store_pack_if(out + first, pack, true); };
  const int lane = threadIdx.x % 32, early = reinterpret_cast<u64>(out) / sizeof(Out) % N;
  const i64 corner = global_thread() / 32 * OUTER_PACKS * STEP - early;

  if (0 <= corner && corner < plan.size) {
    const Factors<U, V> at(u, v, plan, corner);
    if (at.column + OUTER_PACKS * STEP <= plan.columns.value) {  // all of the warp's share
      const U weight = *at.u;
#pragma unroll
      for (int i = 0; i < OUTER_PACKS; ++i) {
        store(corner + lane * N + i * STEP, within_a_row(weight, at.v + at.column + lane * N + i * STEP));
      }
      return;
    }
  }
#pragma unroll 1
  for (i64 first = corner + lane * N; first < smaller(corner + OUTER_PACKS * STEP, plan.size); first += STEP) {
    Factors<U, V> at(u, v, plan, larger<i64>(first, 0));
    if (first < 0 || first + N > plan.size) {
      for (i64 e = larger<i64>(first, 0); e < smaller(first + N, plan.size); ++e, at.advance(plan)) {
        out[e] = product(*at.u, at.v[at.column]);
      }
    } else if (at.column + N <= plan.columns.value) {
      store(first, within_a_row(*at.u, at.v + at.column));
    } else {
      Pack<Out, N> pack;
#pragma unroll
      for (int e = 0; e < N; ++e, at.advance(plan)) pack.at[e] = product(*at.u, at.v[at.column]);
      store(first, pack);
    }
  }
}

}  // namespace gk
