// The last steps of an input gradient, in which each pixel adds up its shares from a larger array.
// That array is contiguous, with the axes of the images. Limited by memory.
#include "common/index.cuh"
#include "common/pack.cuh"
#include "conv/edges.cuh"

namespace gk {

constexpr int FOLD_THREADS = 256, FOLD_ROWS = 4;

// For an edge mode, the shares are a pixel's aliases in the extended gradient, which begins
// `before` pixels ahead of the image. A thread takes one pixel.
struct Extension {
  Divisor size;
  i64 before, extended;
};

template <class Out>
__global__ void __launch_bounds__(FOLD_THREADS, 2)
fold_edges(i64 pixels, Out* __restrict__ dx, const Acc<Out>* __restrict__ extended, Planes strides,
           Divisor groups, Divisor channels, Extension rows, Extension columns, Mode mode) {
  i64 index = global_thread();
  if (index >= pixels) return;
  const i64 w = columns.size.pop(index), h = rows.size.pop(index);
  extended += (index * rows.extended + rows.before) * columns.extended + columns.before;
  Acc<Out> total = {};
  for (i64 i = next_alias(h, -rows.before, rows.size.value, mode); i < rows.extended - rows.before;
       i = next_alias(h, i + 1, rows.size.value, mode)) {
    for (i64 j = next_alias(w, -columns.before, columns.size.value, mode);
         j < columns.extended - columns.before; j = next_alias(w, j + 1, columns.size.value, mode)) {
      total += extended[i * columns.extended + j];
    }
  }
  const i64 channel = channels.pop(index), group = groups.pop(index);
  dx[strides(index, group, channel) + h * strides.row + w * strides.column] = convert<Out>(total);
}

// Here each channel has a plane of shares for each tap along a row, by the column of the output:
//
//   dx[channel][i][output * stride + tap * dilation - before] += shares[channel][tap][i][output]
//
// The taps that reach a pixel are `tap_step` apart. A thread takes FOLD_ROWS rows of one column.
struct Columns {
  Divisor32 size, row_blocks, channels, groups, stride;
  Field32 threads, rows, outputs, taps, dilation, before, tap_step, output_step;
  Planes strides;
};

template <class Out>
__global__ void __launch_bounds__(FOLD_THREADS)
fold_columns(Out* __restrict__ dx, const Acc<Out>* __restrict__ shares, const __grid_constant__ Columns plan) {
  u32 index = global_thread();
  if (index >= plan.threads) return;
  const u32 j = plan.size.pop(index), top = plan.row_blocks.pop(index) * FOLD_ROWS, plane = plan.rows * plan.outputs;
  shares += index * plan.taps * plane + top * plan.outputs;
  i32 tap = 0, reach = j + plan.before;
  while (tap < plan.tap_step && reach >= 0 && plan.stride.remainder(reach)) ++tap, reach -= plan.dilation;
  i32 output = tap < plan.tap_step && reach >= 0 ? i32(plan.stride.quotient(reach)) : -1;

  Acc<Out> totals[FOLD_ROWS] = {};
#pragma unroll 4
  for (; tap < plan.taps; tap += plan.tap_step, output -= plan.output_step) {
#pragma unroll
    for (int i = 0; i < FOLD_ROWS; ++i) {
      const auto* share = ptx::element(shares, tap * plane + i * plan.outputs + output);
      totals[i] += load_pack_or_zeros<1>(share, u32(output) < plan.outputs && top + i < plan.rows).at[0];
    }
  }
  const u32 channel = plan.channels.pop(index), group = plan.groups.pop(index);
  dx += plan.strides(index, group, channel) + top * plan.strides.row + j * plan.strides.column;
#pragma unroll
  for (int i = 0; i < FOLD_ROWS; ++i) {
    if (top + i < plan.rows) dx[i * plan.strides.row] = convert<Out>(totals[i]);
  }
}

}  // namespace gk
