// The view of a convolution. Every pass multiplies over three sets of indices:
//
//   pixels    (image, i, j)     where the window sits
//   window    (r, s, channel)   what it covers; these two address the source image
//   kernels                     the channels that come out
//
// The forward pass sums over the window, with the filters as the other operand. The input gradient
// is the same pass from the outputs' gradient to the image. The weight gradient sums over the pixels.
//
// Along each axis the host cuts the pixels into runs, in which they all use the same taps of the same
// banks: the tiles of a locally shared layer, and the phases of a strided input gradient. A run of rows
// with a run of columns is one product. core.cuh has the threads, and what limits them.
#include "gemm/core.cuh"

namespace gk {

// Pixel i of a run, at tap t, takes `source + i * source_step + t * reach_step` to `result + i * result_step`.
struct Run {
  Field32 result, source, tap, bank;
  Divisor32 pixels, taps;
};

// Where an index lies in the source image and in one other array.
struct Place {
  u32 source, position, other;

  __device__ Place operator+(Place b) const { return {source + b.source, position + b.position, other + b.other}; }
  __device__ Spot in_source() const { return {source, position}; }
  __device__ Spot in_other() const { return {other}; }
};

// The rows or the columns. Strides are in elements.
struct Sweep {
  const Run* runs;
  Field32 result_step, source_step, tap_step, reach_step;
  Field32 source_stride, position_stride, result_stride, bank_stride, tap_stride;
  // In an input gradient, the bank is that of the source, which is an output of the layer.
  i64 source_banks;
  Divisor sources;

  __device__ Place pixel(const Run& run, u32 i) const {
    const u32 source = run.source + i * source_step;
    return {source * source_stride, source * position_stride, (run.result + i * result_step) * result_stride};
  }

  __device__ Place tap(const Run& run, u32 t) const {
    const u32 reach = t * reach_step;
    u32 bank = run.bank;
    if (source_banks > 1) bank = sources.quotient(larger(smaller<i32>(run.source + reach, sources.value - 1), 0) * source_banks);
    return {reach * source_stride, reach * position_stride, bank * bank_stride + (run.tap + t * tap_step) * tap_stride};
  }
};

// A tile's product, and its first pixel or, in a weight gradient, its first index in the window.
struct Cell {
  u32 row_run, column_run, first;
};

struct Strides {
  Field32 source, result, filter;
};

struct Patches {
  Sweep rows, columns;
  const Cell* cells;
  Divisor32 cell_count, kernel_tiles, channels;
  Field32 images, kernels, tile_kernels;
  Strides image, group, channel, kernel;
  Field32 sums_pixels;       // for a weight gradient
  Field32 channels_fastest;  // in the window
  Field32 source_is_b;       // so that the kernels are the rows of C
  Fence fence;

  struct Product {
    const Patches& view;
    const Run &row, &column;
    u32 group;
    Extent extent;

    // The other array is the result.
    __device__ Place pixel(u32 index) const {
      const u32 j = column.pixels.pop(index), i = row.pixels.pop(index);
      return view.rows.pixel(row, i) + view.columns.pixel(column, j) +
             Place{index * view.image.source, 0, index * view.image.result};
    }

    // The other array is the filters.
    __device__ Place window(u32 index) const {
      const u32 fastest = view.channels_fastest ? view.channels.pop(index) : 0;
      const u32 s = column.taps.pop(index), r = row.taps.pop(index), channel = fastest + index;
      return view.rows.tap(row, r) + view.columns.tap(column, s) +
             Place{channel * view.channel.source, 0, channel * view.channel.filter};
    }

    __device__ Line line(bool is_column, u32 index) const {
      if (is_column == bool(view.source_is_b)) {
        const Place place = view.sums_pixels ? window(index) : pixel(index);
        return {place.in_source(), place.other};
      }
      const u32 result = index * view.kernel.result, filter = index * view.kernel.filter;
      return view.sums_pixels ? Line{{result}, filter} : Line{{filter}, result, i32(group * view.kernels + index)};
    }

    __device__ Term term(u32 k) const {
      const Place place = view.sums_pixels ? pixel(k) : window(k);
      return view.source_is_b ? Term{place.in_other(), place.in_source()} : Term{place.in_source(), place.in_other()};
    }

    __device__ Corner pixel_corner(u32 index) const {
      const u32 j = column.pixels.pop(index), i = row.pixels.pop(index);
      return {{0, j, i, index}};
    }

    // The operand is the source, with its channels fastest, or the outputs' gradient.
    __device__ Corner channel_corner(bool is_b, u32 index) const {
      if (is_b != bool(view.source_is_b)) return {{group * view.kernels + index, 0, 0, 0, column.result, row.result}};
      const u32 channel = group * view.channels.value + view.channels.pop(index);
      const u32 right = column.source + column.taps.pop(index) * view.columns.reach_step;
      return {{channel, 0, 0, 0, right, row.source + index * view.rows.reach_step}};
    }
  };

  __device__ Product tile(u32 index) const {
    const u32 first_kernel = kernel_tiles.pop(index) * tile_kernels;
    const Cell cell = cells[cell_count.pop(index)];
    const Run &row = rows.runs[cell.row_run], &column = columns.runs[cell.column_run];
    const u32 pixels = images * row.pixels.value * column.pixels.value;
    const u32 window = channels.value * row.taps.value * column.taps.value;
    const u32 source = index * group.source, result = index * group.result, filter = index * group.filter;
    const u32 other = sums_pixels ? result : filter, c = sums_pixels ? filter : result;
    const u32 lines = sums_pixels ? window : pixels, terms = sums_pixels ? pixels : window;
    return {*this, row, column, index,
            source_is_b ? Extent{other, source, c, first_kernel, cell.first, kernels, lines, terms}
                        : Extent{source, other, c, cell.first, first_kernel, lines, kernels, terms}};
  }
};

}  // namespace gk
