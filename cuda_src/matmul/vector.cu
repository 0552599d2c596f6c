// Products of a matrix and a vector:
//
//   sum_down:   sums[c] = alpha * sum over r of u[r] * matrix[r][c]
//   sum_along:  sums[r] = alpha * sum over c of matrix[r][c] * v[c]
//
// Matrices are stored by rows, and a lane takes WIDTH columns at a time. A long sum is cut into parts, each
// with its own `sums`, which a second launch adds. Limited by memory.
#include "common/index.cuh"
#include "common/pack.cuh"
#include "common/reduce.cuh"
#include "matmul/alpha.cuh"
#include "matmul/conjugate.cuh"

namespace gk {

constexpr int VECTOR_THREADS = 256, VECTOR_WARPS = VECTOR_THREADS / 32;
// The loads that a thread has in flight. Their sum is taken apart from the total, which keeps errors small.
constexpr int AT_ONCE = 8;
// Resident blocks. Left to aim for more, the compiler saves registers by waiting for each load before the next.
constexpr int VECTOR_BLOCKS = 4;

struct Matrices {
  i64 count, rows, columns;
  Divisor lines;  // for each part: rows for `sum_along`, strips of columns for `sum_down`
  Divisor parts;
  i64 part_length;
};

// A lane's columns among its warp's 32 WIDTH: neighbours if every row is aligned, or else one in each 32.
// Its loads take the address of the first, and how many columns the row has from there on.
// Those past its end are read as zeros.
template <int COLUMNS, bool ALIGNED>
struct Lane {
  static constexpr int WIDTH = COLUMNS, APART = ALIGNED ? 1 : 32;

  __device__ static int first() { return threadIdx.x % 32 * (ALIGNED ? WIDTH : 1); }

  template <class T>
  __device__ static Pack<T, WIDTH> load(const T* from, int left) {
    if constexpr (ALIGNED) {
      return load_pack_or_zeros<WIDTH>(from, left > 0);
    } else {
      Pack<T, WIDTH> pack;
#pragma unroll
      for (int e = 0; e < WIDTH; ++e) pack.at[e] = load_pack_or_zeros<1>(from + e * APART, e * APART < left).at[0];
      return pack;
    }
  }
};

// A block takes a strip of 32 WIDTH columns, and its warps take the part's rows in turn.
template <class M, class V, class Sum, class Lane>
__global__ void __launch_bounds__(VECTOR_THREADS, VECTOR_BLOCKS)
sum_down(Sum* __restrict__ sums, const M* __restrict__ matrix, const V* __restrict__ u, Alpha<Acc<Sum>> scale,
         const __grid_constant__ Matrices plan) {
  using A = Acc<Sum>;
  constexpr int WIDTH = Lane::WIDTH;
  const int warp = threadIdx.x / 32;
  i64 batch = blockIdx.x;
  const i64 strip = plan.lines.pop(batch) * 32 * WIDTH, column = strip + Lane::first(), part = plan.parts.pop(batch);
  const int left = smaller<i64>(plan.columns - column, 32 * WIDTH);
  const i64 end = left > 0 ? smaller((part + 1) * plan.part_length, plan.rows) : 0;

  A totals[WIDTH] = {};
  for (i64 first = part * plan.part_length + warp; first < end; first += AT_ONCE * VECTOR_WARPS) {
    const i64 corner = (batch * plan.rows + first) * plan.columns + column, step = VECTOR_WARPS * plan.columns;
    const int count = smaller<i64>((end - first + VECTOR_WARPS - 1) / VECTOR_WARPS, AT_ONCE);
    Pack<M, WIDTH> lines[AT_ONCE];
    V weights[AT_ONCE] = {};
#pragma unroll
    for (int i = 0; i < AT_ONCE; ++i) {
      if (i < count) weights[i] = u[batch * plan.rows + first + i * VECTOR_WARPS];
      lines[i] = Lane::load(matrix + corner + i * step, i < count ? left : 0);
    }
    A partial[WIDTH] = {};
#pragma unroll
    for (int i = 0; i < AT_ONCE; ++i) {
#pragma unroll
      for (int e = 0; e < WIDTH; ++e) partial[e] += widen(weights[i]) * widen(lines[i].at[e]);
    }
#pragma unroll
    for (int e = 0; e < WIDTH; ++e) totals[e] += partial[e];
  }

  __shared__ A of_warp[VECTOR_WARPS][32 * WIDTH];
#pragma unroll
  for (int e = 0; e < WIDTH; ++e) of_warp[warp][Lane::first() + e * Lane::APART] = totals[e];
  __syncthreads();
  if (threadIdx.x >= 32 * WIDTH || strip + threadIdx.x >= plan.columns) return;
  A total = {};
  for (int w = 0; w < VECTOR_WARPS; ++w) total += of_warp[w][threadIdx.x];
  sums[(part * plan.count + batch) * plan.columns + strip + threadIdx.x] = convert<Sum>(total * scale.get());
}

// A warp takes one part of one row.
template <class M, class V, class Sum, class Lane>
__global__ void __launch_bounds__(VECTOR_THREADS, VECTOR_BLOCKS)
sum_along(Sum* __restrict__ sums, const M* __restrict__ matrix, const V* __restrict__ v, Alpha<Acc<Sum>> scale,
          const __grid_constant__ Matrices plan) {
  using A = Acc<Sum>;
  constexpr int WIDTH = Lane::WIDTH, STEP = 32 * WIDTH, LOADS = AT_ONCE / 2;  // of each operand
  i64 batch = global_thread() / 32;
  const i64 part = plan.parts.pop(batch), row = batch;
  plan.lines.pop(batch);
  if (batch >= plan.count) return;
  const i64 end = smaller((part + 1) * plan.part_length, plan.columns);
  matrix += row * plan.columns;
  v += batch * plan.columns;
  sums += part * plan.count * plan.rows + row;

  A total = {};
#pragma unroll 1
  for (i64 first = part * plan.part_length + Lane::first(); first < end; first += LOADS * STEP) {
    const int left = smaller<i64>(end - first, LOADS * STEP);
    Pack<M, WIDTH> runs[LOADS];
    Pack<V, WIDTH> weights[LOADS];
#pragma unroll
    for (int i = 0; i < LOADS; ++i) {
      weights[i] = Lane::load(v + first + i * STEP, left - i * STEP);
      runs[i] = Lane::load(matrix + first + i * STEP, left - i * STEP);
    }
    A partial = {};
#pragma unroll
    for (int i = 0; i < LOADS; ++i) {
#pragma unroll
      for (int e = 0; e < WIDTH; ++e) partial += widen(weights[i].at[e]) * widen(runs[i].at[e]);
    }
    total += partial;
  }
  total = warp_sum(total);
  if (threadIdx.x % 32 == 0) *sums = convert<Sum>(total * scale.get());
}

}  // namespace gk
