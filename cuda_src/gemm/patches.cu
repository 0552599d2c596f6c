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
// with a run of columns is one product.
#include "gemm/core.cuh"

namespace gk {

// Pixel i of a run, at tap t, takes `source + i * source_step + t * reach_step` to `result + i * result_step`.
struct Run {
  i64 result, source, tap, bank;
  Divisor pixels, taps;
};

// Where an index lies in the source image and in one other array.
struct Place {
  i64 source, position, other;

  __device__ Place operator+(Place b) const { return {source + b.source, position + b.position, other + b.other}; }
  __device__ Spot in_source() const { return {u32(source), u32(position)}; }
  __device__ Spot in_other() const { return {u32(other)}; }
};

// The rows or the columns. Strides are in elements.
struct Sweep {
  const Run* runs;
  i64 result_step, source_step, tap_step, reach_step;
  i64 source_stride, position_stride, result_stride, bank_stride, tap_stride;
  // In an input gradient, the bank is that of the source, which is an output of the layer.
  i64 source_banks;
  Divisor sources;

  __device__ Place pixel(const Run& run, i64 i) const {
    const i64 source = run.source + i * source_step;
    return {source * source_stride, source * position_stride, (run.result + i * result_step) * result_stride};
  }

  __device__ Place tap(const Run& run, i64 t) const {
    const i64 reach = t * reach_step;
    i64 bank = run.bank;
    if (source_banks > 1) bank = sources.quotient(larger<i64>(smaller(run.source + reach, sources.value - 1), 0) * source_banks);
    return {reach * source_stride, reach * position_stride, bank * bank_stride + (run.tap + t * tap_step) * tap_stride};
  }
};

// A tile's product, and its first pixel or, in a weight gradient, its first index in the window.
struct Cell {
  i32 row_run, column_run, first;
};

struct Strides {
  i64 source, result, filter;
};

struct Patches {
  Sweep rows, columns;
  const Cell* cells;
  Divisor cell_count, kernel_tiles, channels;
  i64 images, kernels, tile_kernels;
  Strides image, group, channel, kernel;
  i64 sums_pixels;       // for a weight gradient
  i64 channels_fastest;  // in the window
  i64 source_is_b;       // so that the kernels are the rows of C
  Fence fence;

  struct Product {
    const Patches& view;
    const Run &row, &column;
    i64 group;
    Extent extent;

    // The other array is the result.
    __device__ Place pixel(i64 index) const {
      const i64 j = column.pixels.pop(index), i = row.pixels.pop(index);
      return view.rows.pixel(row, i) + view.columns.pixel(column, j) +
             Place{index * view.image.source, 0, index * view.image.result};
    }

    // The other array is the filters.
    __device__ Place window(i64 index) const {
      const i64 fastest = view.channels_fastest ? view.channels.pop(index) : 0;
      const i64 s = column.taps.pop(index), r = row.taps.pop(index), channel = fastest + index;
      return view.rows.tap(row, r) + view.columns.tap(column, s) +
             Place{channel * view.channel.source, 0, channel * view.channel.filter};
    }

    __device__ Line line(bool is_column, i64 index) const {
      if (is_column == bool(view.source_is_b)) {
        const Place place = view.sums_pixels ? window(index) : pixel(index);
        return {place.in_source(), place.other};
      }
      const i64 result = index * view.kernel.result, filter = index * view.kernel.filter;
      return view.sums_pixels ? Line{{u32(result)}, filter} : Line{{u32(filter)}, result, group * view.kernels + index};
    }

    __device__ Term term(i64 k) const {
      const Place place = view.sums_pixels ? pixel(k) : window(k);
      return view.source_is_b ? Term{place.in_other(), place.in_source()} : Term{place.in_source(), place.in_other()};
    }

    __device__ Corner pixel_corner(i64 index) const {
      const u32 j = column.pixels.pop(index), i = row.pixels.pop(index);
      return {{0, j, i, u32(index)}};
    }

    // The operand is the source, with its channels fastest, or the outputs' gradient.
    __device__ Corner channel_corner(bool is_b, i64 index) const {
      if (is_b != bool(view.source_is_b)) return {{u32(group * view.kernels + index), 0, 0, 0, u32(column.result), u32(row.result)}};
      const u32 channel = group * view.channels.value + view.channels.pop(index);
      const u32 right = column.source + column.taps.pop(index) * view.columns.reach_step;
      return {{channel, 0, 0, 0, right, u32(row.source + index * view.rows.reach_step)}};
    }
  };

  __device__ Product tile(i64 index) const {
    const i64 first_kernel = kernel_tiles.pop(index) * tile_kernels;
    const Cell cell = cells[cell_count.pop(index)];
    const Run &row = rows.runs[cell.row_run], &column = columns.runs[cell.column_run];
    const i64 pixels = images * row.pixels.value * column.pixels.value;
    const i64 window = channels.value * row.taps.value * column.taps.value;
    const i64 source = index * group.source, result = index * group.result, filter = index * group.filter;
    const i64 other = sums_pixels ? result : filter, c = sums_pixels ? filter : result;
    const i64 lines = sums_pixels ? window : pixels, terms = sums_pixels ? pixels : window;
    return {*this, row, column, index,
            source_is_b ? Extent{other, source, c, first_kernel, cell.first, kernels, lines, terms}
                        : Extent{source, other, c, cell.first, first_kernel, lines, kernels, terms}};
  }
};

}  // namespace gk
