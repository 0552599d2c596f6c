// Copies a dense stack of matrices to one of another size, cutting it short or adding zeros:
//
//   target[matrix][row][column] = source[matrix][row][column], or 0 where the source has no such element
//
// A thread writes one aligned pack, wherever the lines begin and end. It loads the elements singly, as
// they have another alignment, and the L1 cache joins those loads. Limited by memory.
#include "common/index.cuh"
#include "common/pack.cuh"

namespace gk {

constexpr int RESIZE_THREADS = 256;

// From some element on: its offset in the source, and how many more the line has there and in the target.
struct Line {
  u32 offset;
  i32 in_source, in_target;
};

struct Resize {
  Field32 size;
  Divisor32 rows, columns;
  Field32 source_matrices, source_rows, source_columns;

  __device__ Line line_from(u32 index) const {
    const u32 column = columns.pop(index), row = rows.pop(index);
    const bool present = index < source_matrices && row < source_rows;
    const u32 offset = (index * source_rows + row) * source_columns + column;
    return {offset, present ? i32(source_columns - column) : 0, i32(columns.value - column)};
  }
};

// W is an unsigned integer of the element's size.
template <class W>
__global__ void __launch_bounds__(RESIZE_THREADS)
resize(W* __restrict__ target, const W* __restrict__ source, const __grid_constant__ Resize plan) {
  constexpr int N = 16 / sizeof(W);
  const auto load = [&](Line line, int e) {
    return ptx::load_or_zero<W>(ptx::element(source, line.offset + e), e < line.in_source);
  };
  const i32 first = i32(global_thread()) * N - i32(reinterpret_cast<u64>(target) / sizeof(W) % N);
  if (first >= 0 && first + N <= i32(plan.size) && plan.columns.value >= N) {  // a whole pack, of two lines at most
    const Line own = plan.line_from(first), next = plan.line_from(first + own.in_target);
    Pack<W> pack;
#pragma unroll
    for (int e = 0; e < N; ++e) {
      const bool later = e >= own.in_target;
      pack.at[e] = load(later ? next : own, later ? e - own.in_target : e);
    }
    store_pack(target + first, pack);
    return;
  }
  for (i32 index = larger(first, 0); index < smaller(first + N, i32(plan.size)); ++index) {
    target[index] = load(plan.line_from(index), 0);
  }
}

}  // namespace gk
