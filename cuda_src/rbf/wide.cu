// Radial kernels in any number of dimensions, a tile of pairs at a time, as in a matrix product:
//
//   pair_matrix   out[i][j] = phi(r_ij), or its slope           limited by memory in few dimensions
//   wide_sum      out[i][c] = sum over j of phi(r_ij) w[j][c]   limited by 2 instructions an axis
//
// A block of 16 x 16 threads takes 128 targets, and a run of tiles of 128 centres (64 in double). A
// thread has 8 targets and two 16-byte runs of centres. Coordinates pass through shared memory 8 axes
// at a time, with the next 8, or the next tile's first, already on their way.
#include "common/reduce.cuh"
#include "rbf/pairs.cuh"

namespace gk {

constexpr int WIDE_THREADS = 256, WIDE_TARGETS = 128, WIDE_AXES = 8, WIDE_COLUMNS = 16;

template <class A, bool PER_AXIS>
struct PairTile {
  static constexpr int RUN = 16 / sizeof(A), ROWS = 8, COLUMNS = 2 * RUN, CENTRES = 16 * COLUMNS;
  A at[ROWS][COLUMNS];

  // Where this thread's pairs lie in the tile.
  __device__ static int row(int a) { return threadIdx.x / 16 * ROWS + a; }
  __device__ static int column(int b) { return (b / RUN * 16 + threadIdx.x % 16) * RUN + b % RUN; }

  struct alignas(16) Stage {
    A x[WIDE_AXES][WIDE_TARGETS + RUN], y[WIDE_AXES][CENTRES + RUN];
  };
  const Pairs<A>& pairs;
  const i64 i, end;
  int turn = 0;

  __device__ PairTile(const Pairs<A>& pairs, i64 i, i64 begin, i64 end) : pairs(pairs), i(i), end(end) {
    fetch(begin, 0);
  }

  __device__ Stage& stage() const {
    __shared__ Stage stages[2];
    return stages[turn];
  }

  // Points past the last repeat it.
  template <int POINTS>
  __device__ void fetch_points(A* to, const A* points, i64 count) const {
    const u32 last = smaller<i64>(count, POINTS) - 1;
#pragma unroll
    for (int step = 0; step < POINTS; step += WIDE_THREADS / WIDE_AXES) {
      const u32 p = step + threadIdx.x / WIDE_AXES;
      ptx::copy_async(to + p, points + smaller(p, last) * pairs.dims);
    }
  }

  __device__ void fetch(i64 j, i64 first_axis) const {
    const int d = threadIdx.x % WIDE_AXES;
    const i64 axis = first_axis + d;
    if (j >= end || axis >= pairs.dims) return;
    fetch_points<WIDE_TARGETS>(stage().x[d], pairs.targets + i * pairs.dims + axis, pairs.m - i);
    fetch_points<CENTRES>(stage().y[d], pairs.centres + j * pairs.dims + axis, end - j);
  }

  // Fills the tile with squared distances. Tiles must be asked for in order.
  __device__ void measure(i64 j) {
#pragma unroll
    for (int e = 0; e < ROWS * COLUMNS; ++e) at[e / COLUMNS][e % COLUMNS] = 0;
    for (i64 first = 0; first < pairs.dims; first += WIDE_AXES) {
      const int axes = smaller<i64>(WIDE_AXES, pairs.dims - first);
      const bool more = first + WIDE_AXES < pairs.dims;
      const auto& xs = stage().x;
      const auto& ys = stage().y;
      ptx::wait_for_copies();
      __syncthreads();
      turn ^= 1;
      fetch(more ? j : j + CENTRES, more ? first + WIDE_AXES : 0);
#pragma unroll (same<A, f64> ? 1 : PER_AXIS ? 2 : 4)
      for (int d = 0; d < axes; ++d) {
        const Pack<A, ROWS> x = load_pack<ROWS, true>(&xs[d][row(0)]);
        const Pack<A, RUN> y[] = {load_pack<RUN, true>(&ys[d][column(0)]),
                                  load_pack<RUN, true>(&ys[d][column(RUN)])};
        const A scale = PER_AXIS ? pairs.epsilons[first + d] : 1;
#pragma unroll
        for (int a = 0; a < ROWS; ++a) {
#pragma unroll
          for (int b = 0; b < COLUMNS; ++b) {
            const A difference = (x.at[a] - y[b / RUN].at[b % RUN]) * scale;
            at[a][b] += difference * difference;
          }
        }
      }
    }
  }
};

// Writes the kernel's values for the first `rows` and `columns` of a tile.
template <class Kernel, bool SLOPE, class Tile, class Out>
__device__ inline void store_tile(const Tile& tile, Out* corner, i64 row_stride, int rows, int columns,
                                  Acc<Out> epsilon2) {
  const PlainMath math;
  const bool whole =
      columns == Tile::CENTRES && row_stride % Tile::RUN == 0 && is_aligned<Tile::RUN>(corner);
#pragma unroll
  for (int a = 0; a < Tile::ROWS; ++a) {
    if (Tile::row(a) >= rows) return;
    Out* line = corner + Tile::row(a) * row_stride;
#pragma unroll
    for (int b = 0; b < Tile::COLUMNS; b += Tile::RUN) {
      Pack<Out, Tile::RUN> run;
#pragma unroll
      for (int e = 0; e < Tile::RUN; ++e) {
        const Radius<Acc<Out>, PlainMath> r = {math, tile.at[a][b + e], epsilon2};
        run.at[e] = convert<Out>(radial<Kernel, SLOPE>(r));
      }
      if (whole) {
        store_pack(line + Tile::column(b), run);
      } else {
#pragma unroll
        for (int e = 0; e < Tile::RUN; ++e) {
          if (Tile::column(b + e) < columns) line[Tile::column(b + e)] = run.at[e];
        }
      }
    }
  }
}

template <class Kernel, class Out, bool PER_AXIS, bool SLOPE>
__global__ void __launch_bounds__(WIDE_THREADS, 2)
pair_matrix(Out* __restrict__ out, i64 row_stride, i64 centres_per_block,
            const __grid_constant__ Pairs<Acc<Out>> pairs) {
  using Tile = PairTile<Acc<Out>, PER_AXIS>;
  const u32 across = (pairs.n + centres_per_block - 1) / centres_per_block;
  const i64 i = i64(blockIdx.x / across) * WIDE_TARGETS;
  const i64 begin = blockIdx.x % across * centres_per_block;
  const i64 end = smaller(begin + centres_per_block, pairs.n);
  const Acc<Out> epsilon2 = pairs.template epsilon2<PER_AXIS>();
  const int rows = smaller<i64>(WIDE_TARGETS, pairs.m - i);
  Tile tile(pairs, i, begin, end);
  for (i64 j = begin; j < end; j += Tile::CENTRES) {
    tile.measure(j);
    const int columns = smaller<i64>(Tile::CENTRES, end - j);
    store_tile<Kernel, SLOPE>(tile, out + i * row_stride + j, row_stride, rows, columns, epsilon2);
  }
}

// The grid is that of narrow_sum, with WIDE_COLUMNS columns to a chunk.
template <class Kernel, class A, bool PER_AXIS>
__global__ void __launch_bounds__(WIDE_THREADS, 2)
wide_sum(A* __restrict__ out, const __grid_constant__ Pairs<A> pairs, Weights<A> weights) {
  using Tile = PairTile<A, PER_AXIS>;
  // Of the 16 threads that share 8 targets, thread c keeps their totals for column c.
  __shared__ f64 totals[Tile::ROWS][WIDE_THREADS];
  const u32 chunks = (weights.columns + WIDE_COLUMNS - 1) / WIDE_COLUMNS;
  const i64 i = i64(blockIdx.x / chunks) * WIDE_TARGETS,
            offset = blockIdx.x % chunks * WIDE_COLUMNS;
  const int columns = smaller<i64>(WIDE_COLUMNS, weights.columns - offset), mine = threadIdx.x % 16;
  const A epsilon2 = pairs.template epsilon2<PER_AXIS>();
  const PlainMath math;
  for (int a = 0; a < Tile::ROWS; ++a) totals[a][threadIdx.x] = 0;

  const i64 begin = blockIdx.y * weights.centres_per_block;
  const i64 end = smaller(begin + weights.centres_per_block, pairs.n);
  Tile tile(pairs, i, begin, end);
  for (i64 j = begin; j < end; j += Tile::CENTRES) {
    tile.measure(j);
    const int centres = smaller<i64>(Tile::CENTRES, end - j);
#pragma unroll
    for (int a = 0; a < Tile::ROWS; ++a) {
#pragma unroll
      for (int b = 0; b < Tile::COLUMNS; ++b) {
        const A value = Kernel::value(Radius<A, PlainMath>{math, tile.at[a][b], epsilon2});
        tile.at[a][b] = Tile::column(b) < centres ? value : 0;
      }
    }
#pragma unroll 1
    for (int c = 0; c < columns; ++c) {
      A sums[Tile::ROWS] = {};
#pragma unroll
      for (int b = 0; b < Tile::COLUMNS; ++b) {
        const i64 at = (j + Tile::column(b)) * weights.columns + offset + c;
        const A w = Tile::column(b) < centres ? weights.values[at] : 0;
#pragma unroll
        for (int a = 0; a < Tile::ROWS; ++a) sums[a] += tile.at[a][b] * w;
      }
#pragma unroll
      for (int a = 0; a < Tile::ROWS; ++a) {
        const A sum = warp_sum<16>(sums[a]);
        if (c == mine) totals[a][threadIdx.x] += sum;
      }
    }
  }
  for (int a = 0; a < Tile::ROWS && mine < columns && i + Tile::row(a) < pairs.m; ++a) {
    out[(blockIdx.y * pairs.m + i + Tile::row(a)) * weights.columns + offset + mine] =
        Kernel::factor(epsilon2) * totals[a][threadIdx.x];
  }
}

}  // namespace gk
