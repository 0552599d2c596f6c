// How the "direct" kernels see a convolution: as unit-stride correlations of small tiles.
//
// Along each axis the host cuts the results into strips, and gives each strip its pieces: runs of
// taps from one filter bank. Result i of a strip and tap t of a piece meet at source
// `piece.source + (i + t) * source_step`. Stepping through sources, results and taps takes care of
// stride, dilation and the input gradient; banks take care of tiles and of blended filters.
#pragma once
#include "common/index.cuh"
#include "common/pack.cuh"
#include "conv/edges.cuh"

namespace gk {

constexpr int DIRECT_THREADS = 256;

// Which pixels are multiplied by the weight of a piece's bank. A weight of 0 leaves a pixel out.
enum Weigh { NEITHER, SOURCES, RESULTS };

struct Strip {
  i64 result, count, first_piece, pieces;
};

struct Piece {
  i64 strip, source, bank, tap, taps;
  i64 reach_begin, reach_end;  // the strip's results to which it adds anything
};

// The pieces that have the same bank and taps, for the weight gradient.
struct TapGroup {
  i64 first_piece, pieces;
};

// A pixel belongs to bank `lower` with weight 1 - fraction, and to the next with the rest.
struct Blend {
  i64 lower;
  f64 fraction;
};

struct AxisPlan {
  const Strip* strips;
  const Piece* pieces;
  const TapGroup* groups;
  const Blend* blends;
  Divisor count;  // of strips or, for the weight gradient, of groups
  i64 sources, source_step, result_step, tap_step;

  template <class R>
  __device__ R weight(i64 pixel, i64 bank) const {
    const Blend blend = blends[pixel];
    return bank == blend.lower ? 1 - blend.fraction : bank == blend.lower + 1 ? blend.fraction : 0;
  }
};

// The strides of filters, in elements. `source` and `result` are the channels that are read and
// written, so the input gradient swaps them.
struct Banks {
  i64 group, row, column, source, tap_row, tap_column, result;
};

struct Direct {
  AxisPlan rows, columns;
  Planes sources, results;
  Banks banks;
  Divisor groups, chunks;  // of result channels
  i64 images, source_channels, result_channels;
  Mode mode;
  // A block has `height` rows of threads, and a tile of sources of `lines` by `pitch` elements.
  Divisor height;
  i64 pitch, lines;
};

// The rows or columns of a tile: each one's offset in its plane, or ABSENT for zeros, and weight.
constexpr i64 ABSENT = -NOWHERE;

template <class R>
struct Line {
  i64 offset;
  R weight;
};

// Lines `begin` to `end` come from pixels `first + line * step`, and the others up to `count` are zeros.
template <bool WEIGHED, class R>
__device__ inline void locate_lines(Line<R>* lines, int count, int begin, int end, i64 first, i64 step,
                                    i64 size, i64 stride, Mode mode, const AxisPlan& axis, i64 bank) {
  for (int line = threadIdx.x; line < count; line += DIRECT_THREADS) {
    const i64 pixel = line >= begin && line < end ? fold(first + line * step, size, mode) : -1;
    const R weight = pixel < 0 ? 0 : WEIGHED ? axis.weight<R>(pixel, bank) : 1;
    lines[line] = {weight == 0 ? ABSENT : pixel * stride, weight};
  }
}

// Copies a tile to shared memory. Several loads are in flight in each thread.
template <bool WEIGHED, class T, class R>
__device__ inline void stage_tile(Acc<T>* tile, const T* plane, const Line<R>* rows, int height,
                                  const Line<R>* columns, int pitch) {
  constexpr int BATCH = sizeof(T) <= 4 ? 8 : 4;
  const u32 magic = 0xffffffffu / pitch + 1;
  const int elements = height * pitch;
  for (int first = threadIdx.x; first < elements; first += BATCH * DIRECT_THREADS) {
    T values[BATCH];
    R weights[BATCH];
#pragma unroll
    for (int b = 0; b < BATCH; ++b) {
      const int e = smaller(first + b * DIRECT_THREADS, elements - 1);
      const int row = __umulhi(e, magic), column = e - row * pitch;
      const i64 offset = rows[row].offset + columns[column].offset;
      values[b] = offset > ABSENT / 2 ? plane[offset] : T{};
      if constexpr (WEIGHED) weights[b] = rows[row].weight * columns[column].weight;
    }
#pragma unroll
    for (int b = 0; b < BATCH; ++b) {
      Acc<T> value = widen(values[b]);
      if constexpr (WEIGHED) value = value * convert<Acc<T>>(weights[b]);
      if (first + b * DIRECT_THREADS < elements) tile[first + b * DIRECT_THREADS] = value;
    }
  }
}

// The sources that one row piece and one column piece read, in shared memory.
template <class T, Weigh WEIGH>
struct SourceTile {
  using A = Acc<T>;
  using R = Real<A>;
  A* at;
  Line<R>*rows, *columns;
  int height;

  __device__ SourceTile(const Direct& plan) {
    at = ptx::dynamic_shared<A>();
    columns = reinterpret_cast<Line<R>*>(at + plan.lines * plan.pitch);
    rows = columns + plan.pitch;
  }

  // Where the block's other shared memory begins.
  __device__ A* end(const Direct& plan) const {
    return reinterpret_cast<A*>(rows + plan.lines);
  }

  // Sources that no result within reach needs are zeros. This ends with a barrier.
  __device__ void locate(const Direct& plan, const Piece& row, const Piece& column) {
    height = row.reach_end + row.taps - 1;
    const AxisPlan &r = plan.rows, &c = plan.columns;
    locate_lines<WEIGH == SOURCES>(rows, height, row.reach_begin, height, row.source, r.source_step,
                                   r.sources, plan.sources.row, plan.mode, r, row.bank);
    locate_lines<WEIGH == SOURCES>(columns, plan.pitch, column.reach_begin,
                                   column.reach_end + column.taps - 1, column.source, c.source_step,
                                   c.sources, plan.sources.column, plan.mode, c, column.bank);
    __syncthreads();
  }

  __device__ void stage(const Direct& plan, const T* plane) const {
    stage_tile<WEIGH == SOURCES>(at, plane, rows, height, columns, plan.pitch);
  }
};

// N elements, rounded up to whole 16-byte accesses.
template <class A>
__device__ constexpr int in_packs(int n) { return (n * sizeof(A) + 15) / 16 * 16 / sizeof(A); }

}  // namespace gk
