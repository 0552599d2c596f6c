// Products of a matrix and a vector, and in the same pass the outer product that is the matrix's gradient:
//
//   sum_down:   sums[c] = alpha * sum over r of u[r] * matrix[r][c]
//   sum_along:  sums[r] = alpha * sum over c of matrix[r][c] * v[c]
//   both:       outer[r][c] = alpha * u[r] * v[c]
//
// Matrices are stored by rows, and a lane takes WIDTH neighbouring columns. Either result may be null. A long
// sum is cut into parts, each with its own `sums`, which a second launch adds. Limited by memory.
#include "common/index.cuh"
#include "common/pack.cuh"
#include "common/reduce.cuh"
#include "matmul/alpha.cuh"

namespace gk {

constexpr int VECTOR_THREADS = 256, VECTOR_WARPS = VECTOR_THREADS / 32;
// The loads that a thread has in flight. Their sum is taken apart from the total, which keeps errors small.
constexpr int AT_ONCE = 8;

struct Matrices {
  i64 count, rows, columns;
  Divisor lines;  // for each part: rows for `sum_along`, strips of columns for `sum_down`
  Divisor parts;
  i64 part_length;
};

template <int WIDTH, class Outer, class T>
__device__ inline void store_outer(Outer* to, Acc<T> u, Pack<T, WIDTH> v, Acc<T> alpha) {
  Pack<Outer, WIDTH> products;
#pragma unroll
  for (int e = 0; e < WIDTH; ++e) products.at[e] = convert<Outer>(u * widen(v.at[e]) * alpha);
  store_pack(to, products);
}

// A block takes a strip of 32 WIDTH columns, and its warps take the part's rows in turn.
template <class T, class Outer, class Sum, int WIDTH>
__global__ void __launch_bounds__(VECTOR_THREADS)
sum_down(Outer* __restrict__ outer, Sum* __restrict__ sums, const T* __restrict__ matrix, const T* __restrict__ u,
         const T* __restrict__ v, Alpha<Acc<T>> scale, const __grid_constant__ Matrices plan) {
  using A = Acc<T>;
  const int lane = threadIdx.x % 32, warp = threadIdx.x / 32;
  i64 batch = blockIdx.x;
  const i64 strip = plan.lines.pop(batch) * 32 * WIDTH, column = strip + lane * WIDTH, part = plan.parts.pop(batch);
  const i64 end = column < plan.columns ? smaller((part + 1) * plan.part_length, plan.rows) : 0;
  const A alpha = scale.get();
  Pack<T, WIDTH> own = {};
  if (outer && column < plan.columns) own = load_pack<WIDTH, true>(v + batch * plan.columns + column);

  A totals[WIDTH] = {};
  for (i64 first = part * plan.part_length + warp; first < end; first += AT_ONCE * VECTOR_WARPS) {
    const i64 corner = (batch * plan.rows + first) * plan.columns + column, step = VECTOR_WARPS * plan.columns;
    const int count = smaller<i64>((end - first + VECTOR_WARPS - 1) / VECTOR_WARPS, AT_ONCE);
    Pack<T, WIDTH> lines[AT_ONCE] = {};
    T weights[AT_ONCE] = {};
#pragma unroll
    for (int i = 0; i < AT_ONCE; ++i) {
      if (i < count) weights[i] = u[batch * plan.rows + first + i * VECTOR_WARPS];
      if (i < count && sums) lines[i] = load_pack<WIDTH, true>(matrix + corner + i * step);
    }
    A partial[WIDTH] = {};
#pragma unroll
    for (int i = 0; i < AT_ONCE; ++i) {
      if (i < count && outer) store_outer(outer + corner + i * step, widen(weights[i]), own, alpha);
#pragma unroll
      for (int e = 0; e < WIDTH; ++e) partial[e] += widen(weights[i]) * widen(lines[i].at[e]);
    }
#pragma unroll
    for (int e = 0; e < WIDTH; ++e) totals[e] += partial[e];
  }
  if (!sums) return;

  __shared__ A of_warp[VECTOR_WARPS][32 * WIDTH];
#pragma unroll
  for (int e = 0; e < WIDTH; ++e) of_warp[warp][lane * WIDTH + e] = totals[e];
  __syncthreads();
  if (threadIdx.x >= 32 * WIDTH || strip + threadIdx.x >= plan.columns) return;
  A total = {};
  for (int w = 0; w < VECTOR_WARPS; ++w) total += of_warp[w][threadIdx.x];
  sums[(part * plan.count + batch) * plan.columns + strip + threadIdx.x] = convert<Sum>(total * alpha);
}

// A warp takes one part of one row.
template <class T, class Outer, class Sum, int WIDTH>
__global__ void __launch_bounds__(VECTOR_THREADS)
sum_along(Outer* __restrict__ outer, Sum* __restrict__ sums, const T* __restrict__ matrix, const T* __restrict__ u,
          const T* __restrict__ v, Alpha<Acc<T>> scale, const __grid_constant__ Matrices plan) {
  using A = Acc<T>;
  constexpr int STEP = 32 * WIDTH, LOADS = AT_ONCE / 2;  // of each operand
  i64 batch = global_thread() / 32;
  const i64 part = plan.parts.pop(batch), row = batch;
  plan.lines.pop(batch);
  if (batch >= plan.count) return;
  const i64 end = smaller((part + 1) * plan.part_length, plan.columns);
  const A alpha = scale.get(), weight = outer ? widen(u[row]) : A{};

  A total = {};
  for (i64 first = part * plan.part_length + threadIdx.x % 32 * WIDTH; first < end; first += LOADS * STEP) {
    const i64 corner = row * plan.columns + first;
    Pack<T, WIDTH> runs[LOADS] = {}, weights[LOADS] = {};
#pragma unroll
    for (int i = 0; i < LOADS; ++i) {
      if (first + i * STEP >= end) continue;
      weights[i] = load_pack<WIDTH, true>(v + batch * plan.columns + first + i * STEP);
      if (sums) runs[i] = load_pack<WIDTH, true>(matrix + corner + i * STEP);
    }
    A partial = {};
#pragma unroll
    for (int i = 0; i < LOADS; ++i) {
      if (first + i * STEP < end && outer) store_outer(outer + corner + i * STEP, weight, weights[i], alpha);
#pragma unroll
      for (int e = 0; e < WIDTH; ++e) partial += widen(weights[i].at[e]) * widen(runs[i].at[e]);
    }
    total += partial;
  }
  if (!sums) return;
  total = warp_sum(total);
  if (threadIdx.x % 32 == 0) sums[part * plan.count * plan.rows + row] = convert<Sum>(total * alpha);
}

}  // namespace gk
