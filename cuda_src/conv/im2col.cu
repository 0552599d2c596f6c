// The data movement around the matrix products of the "im2col" strategy.
//
// A chunk is a box of filter banks (group, tile row, tile column) and of output positions within a
// tile (image, row slot, column slot). Each bank has a matrix of taps by positions:
//
//   matrix[bank][c][r][s][position]    or, for CHANNELS_LAST,    matrix[bank][position][r][s][c]
//
// Tiles differ in size by at most one pixel. A smaller tile leaves its last slot unused: im2col
// writes zeros there and nothing reads it back. Neighbouring threads take neighbouring columns, or
// channels for CHANNELS_LAST. All three kernels are limited by memory and index arithmetic.
#include "common/index.cuh"
#include "conv/edges.cuh"

namespace gk {

constexpr int IM2COL_THREADS = 256;

// The rows or the columns of a chunk. Tap r of output o reads o * stride + r * dilation - before.
struct ChunkAxis {
  i64 size, dilation, before;
  Divisor outputs, taps, stride, tiles;
  i64 first_tile, first_slot;
  Divisor tile_count, slot_count;

  __device__ i64 tile_start(i64 tile) const {
    return tiles.quotient(tile * outputs.value + tiles.value - 1);
  }

  // The output in one slot of one of the chunk's tiles; -1 if the slot is unused.
  __device__ i64 output(i64 tile, i64 slot) const {
    const i64 o = tile_start(first_tile + tile) + first_slot + slot;
    return o < tile_start(first_tile + tile + 1) ? o : -1;
  }

  __device__ i64 index(i64 o, i64 tap) const { return o * stride.value + tap * dilation - before; }

  // Calls visit(tap, tile, slot) for each of the chunk's reads of `pixel`, in a fixed order.
  template <class Visit>
  __device__ void for_readers(i64 pixel, Mode mode, Visit visit) const {
    const auto visit_if_in_chunk = [&](i64 o, int tap) {
      const i64 tile = tiles.value == 1 ? 0 : outputs.quotient(o * tiles.value);
      const i64 slot = o - (tile == 0 ? 0 : tile_start(tile)) - first_slot;
      if (u64(tile - first_tile) < tile_count.value && u64(slot) < slot_count.value) {
        visit(tap, tile - first_tile, slot);
      }
    };
    const i64 last = index(outputs.value - 1, taps.value - 1);
    if (mode != CONSTANT && outputs.quotient(last + before) > 2 * size) {
      // Long strides over deep padding: there are fewer reads than aliases of the pixel.
      for (i64 read = 0; read < outputs.value * taps.value; ++read) {
        i64 o = read;
        const int tap = taps.pop(o);
        if (fold(index(o, tap), size, mode) == pixel) visit_if_in_chunk(o, tap);
      }
      return;
    }
    for (i64 alias = next_alias(pixel, -before, size, mode); alias <= last;
         alias = next_alias(pixel, alias + 1, size, mode)) {
      i64 start = alias + before;  // of the window, in the padded image
      for (int tap = 0; tap < taps.value && start >= 0; ++tap, start -= dilation) {
        const i64 o = stride.quotient(start);
        if (o * stride.value == start && o < outputs.value) visit_if_in_chunk(o, tap);
      }
    }
  }
};

struct Chunk {
  ChunkAxis rows, columns;
  Divisor images, channels;
  Mode mode;

  __device__ i64 positions() const {
    return images.value * rows.slot_count.value * columns.slot_count.value;
  }
};

// One row of taps at one position: what a thread of `im2col` or `relayout` works on.
template <bool CHANNELS_LAST>
struct Site {
  i64 group, image, channel, tap_row, row, column;  // row and column of the output; -1 if unused
  i64 first, step;                                  // where its taps lie in the matrix

  __device__ Site(i64 index, const Chunk& chunk) {
    const ChunkAxis &rows = chunk.rows, &columns = chunk.columns;
    const i64 width = columns.taps.value, thread = index;
    if constexpr (CHANNELS_LAST) {
      channel = chunk.channels.pop(index);
      tap_row = rows.taps.pop(index);
      step = chunk.channels.value;
      first = (thread - channel) * width + channel;
    }
    const i64 column_slot = columns.slot_count.pop(index), row_slot = rows.slot_count.pop(index);
    image = chunk.images.pop(index);
    if constexpr (!CHANNELS_LAST) {
      step = chunk.positions();
      first = thread + index * step * (width - 1);
      tap_row = rows.taps.pop(index);
      channel = chunk.channels.pop(index);
    }
    column = columns.output(columns.tile_count.pop(index), column_slot);
    row = rows.output(rows.tile_count.pop(index), row_slot);
    group = index;
  }

  __device__ bool used() const { return row >= 0 && column >= 0; }
};

// The matrix of a chunk's windows. With one tap, this gathers an output gradient.
template <bool CHANNELS_LAST, class Out, class In>
__global__ void __launch_bounds__(IM2COL_THREADS)
im2col(i64 sites, Out* __restrict__ matrix, const In* __restrict__ x, Planes strides,
       const __grid_constant__ Chunk chunk) {
  if (global_thread() >= sites) return;
  const Site<CHANNELS_LAST> site(global_thread(), chunk);
  const ChunkAxis &rows = chunk.rows, &columns = chunk.columns;
  const i64 h = site.used() ? fold(rows.index(site.row, site.tap_row), rows.size, chunk.mode) : -1;
  const i64 line = strides(site.image, site.group, site.channel) + h * strides.row;
  for (int s = 0; s < columns.taps.value; ++s) {
    const i64 w = h < 0 ? -1 : fold(columns.index(site.column, s), columns.size, chunk.mode);
    matrix[site.first + s * site.step] = w < 0 ? Out{} : convert<Out>(x[line + w * strides.column]);
  }
}

// Puts a chunk's products in their places in y, adding the bias and rounding once.
template <bool CHANNELS_LAST, class T>
__global__ void __launch_bounds__(IM2COL_THREADS)
relayout(i64 sites, T* __restrict__ y, const Acc<T>* __restrict__ matrix,
         const T* __restrict__ bias, Planes strides, const __grid_constant__ Chunk chunk) {
  if (global_thread() >= sites) return;
  const Site<CHANNELS_LAST> site(global_thread(), chunk);
  if (!site.used()) return;
  Acc<T> value = matrix[site.first];
  if (bias) value += widen(bias[site.group * chunk.channels.value + site.channel]);
  y[strides(site.image, site.group, site.channel) + site.row * strides.row +
    site.column * strides.column] = convert<T>(value);
}

// The box of pixels that a chunk reads.
struct Footprint {
  i64 top, left;
  Divisor height, width;
};

// The adjoint of im2col. Each thread gathers one pixel's terms, so no atomics are needed.
template <bool CHANNELS_LAST, class T>
__global__ void __launch_bounds__(IM2COL_THREADS, 2)
col2im(i64 pixels, T* __restrict__ dx, const Acc<T>* __restrict__ matrix, bool accumulate,
       Planes strides, Footprint box, const __grid_constant__ Chunk chunk) {
  i64 index = global_thread(), channel = 0;
  if (index >= pixels) return;
  const ChunkAxis &rows = chunk.rows, &columns = chunk.columns;
  if constexpr (CHANNELS_LAST) channel = chunk.channels.pop(index);
  const i64 w = box.left + box.width.pop(index), h = box.top + box.height.pop(index);
  if constexpr (!CHANNELS_LAST) channel = chunk.channels.pop(index);
  const i64 image = chunk.images.pop(index), group = index;

  const i64 taps = rows.taps.value * columns.taps.value, window = taps * chunk.channels.value;
  const i64 per_bank = window * chunk.positions();
  const i64 per_position = CHANNELS_LAST ? window : 1;
  const i64 per_tap = CHANNELS_LAST ? chunk.channels.value : chunk.positions();
  const Acc<T>* mine = matrix + channel * (CHANNELS_LAST ? 1 : taps * per_tap);

  Acc<T> total = {};
  rows.for_readers(h, chunk.mode, [&](int r, i64 row_tile, i64 row_slot) {
    const Acc<T>* line =
        mine + (group * rows.tile_count.value + row_tile) * columns.tile_count.value * per_bank +
        (image * rows.slot_count.value + row_slot) * columns.slot_count.value * per_position +
        r * columns.taps.value * per_tap;
    columns.for_readers(w, chunk.mode, [&](int s, i64 tile, i64 slot) {
      total += line[tile * per_bank + slot * per_position + s * per_tap];
    });
  });
  T& result = dx[strides(image, group, channel) + h * strides.row + w * strides.column];
  if (accumulate) total += widen(result);
  result = convert<T>(total);
}

}  // namespace gk
