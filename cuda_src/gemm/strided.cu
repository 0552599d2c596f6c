// The view of a contraction of strided arrays: each of the batch, the rows, the columns and the terms
// is any number of axes. So a broadcast axis of a matrix product is simply one more axis of terms.
// core.cuh has the threads, and what limits them.
#include "gemm/core.cuh"

namespace gk {

// Axes from the fastest, with strides in elements.
template <int ARRAYS>
struct Axes {
  Field32 size, rank;
  struct {
    Divisor32 length;
    Field32 stride[ARRAYS];
  } axes[6];

  struct Offsets {
    u32 of[ARRAYS];
  };

  __device__ Offsets operator()(u32 index) const {
    Offsets offsets = {};
#pragma unroll 1
    for (u32 a = 0; a < rank; ++a) {
      const u32 coordinate = axes[a].length.pop(index);
#pragma unroll
      for (int i = 0; i < ARRAYS; ++i) offsets.of[i] += coordinate * axes[a].stride[i];
    }
    return offsets;
  }
};

struct Strided {
  Axes<3> batch;     // of A, B and C
  Axes<2> sides[2];  // the rows of A and C, then the rows of B and columns of C
  Axes<2> terms;     // of A and B
  Divisor32 row_tiles, column_tiles;
  Field32 tile_rows, tile_columns;
  Fence fence;

  struct Product {
    const Strided& view;
    Extent extent;

    __device__ Line line(bool is_column, u32 index) const {
      const auto offsets = view.sides[is_column](index);
      return {{offsets.of[0]}, offsets.of[1]};
    }

    __device__ Term term(u32 k) const {
      const auto offsets = view.terms(k);
      return {{offsets.of[0]}, {offsets.of[1]}};
    }
  };

  // Tiles go along the shorter side first, so that the larger operand is read from memory once.
  __device__ Product tile(u32 index) const {
    u32 row, column;
    if (sides[0].size < sides[1].size) row = row_tiles.pop(index), column = column_tiles.pop(index);
    else column = column_tiles.pop(index), row = row_tiles.pop(index);
    const auto [origin] = batch(index);
    return {*this, {origin[0], origin[1], origin[2], row * tile_rows, column * tile_columns, sides[0].size,
                    sides[1].size, terms.size}};
  }
};

}  // namespace gk
