// The view of a contraction of strided arrays: each of the batch, the rows, the columns and the terms
// is any number of axes. So a broadcast axis of a matrix product is simply one more axis of terms.
#include "gemm/core.cuh"

namespace gk {

// Axes from the fastest, with strides in elements.
template <int ARRAYS>
struct Axes {
  i64 size, rank;
  Axis<ARRAYS> axes[6];

  __device__ Offsets<ARRAYS> operator()(i64 index) const { return locate(index, axes, rank); }
};

struct Strided {
  Axes<3> batch;     // of A, B and C
  Axes<2> sides[2];  // the rows of A and C, then the rows of B and columns of C
  Axes<2> terms;     // of A and B
  Divisor row_tiles, column_tiles;
  i64 tile_rows, tile_columns;
  Fence fence;

  struct Product {
    const Strided& view;
    Extent extent;

    __device__ Line line(bool is_column, i64 index) const {
      const auto offsets = view.sides[is_column](index);
      return {{u32(offsets.of[0])}, offsets.of[1]};
    }

    __device__ Term term(i64 k) const {
      const auto offsets = view.terms(k);
      return {{u32(offsets.of[0])}, {u32(offsets.of[1])}};
    }
  };

  __device__ Product tile(i64 index) const {
    const i64 column = column_tiles.pop(index) * tile_columns, row = row_tiles.pop(index) * tile_rows;
    const auto [origin] = batch(index);
    return {*this, {origin[0], origin[1], origin[2], row, column, sides[0].size, sides[1].size, terms.size}};
  }
};

}  // namespace gk
