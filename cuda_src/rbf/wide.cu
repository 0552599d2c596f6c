// Radial kernels in any number of dimensions, a tile of pairs at a time, as in a matrix product:
//
//   pair_matrix   out[i][j] = phi(r_ij), or its slope           limited by memory in few dimensions
//   wide_sum      out[i][c] = sum over j of phi(r_ij) w[j][c]   limited by 2 instructions an axis
//
// A block of 16 x 16 threads takes 128 targets and 128 centres (64 in double). Coordinates pass
// through shared memory 16 axes at a time. A thread has 8 targets and two 16-byte runs of centres.
#include "common/reduce.cuh"
#include "rbf/pairs.cuh"

namespace gk {

constexpr int WIDE_THREADS = 256, WIDE_TARGETS = 128, WIDE_AXES = 16, WIDE_COLUMNS = 16;

template <class A, bool PER_AXIS>
struct PairTile {
  static constexpr int RUN = 16 / sizeof(A), ROWS = 8, COLUMNS = 2 * RUN, CENTRES = 16 * COLUMNS;
  A at[ROWS][COLUMNS];

  // Where this thread's pairs lie in the tile.
  __device__ static int row(int a) { return threadIdx.x / 16 * ROWS + a; }
  __device__ static int column(int b) { return (b / RUN * 16 + threadIdx.x % 16) * RUN + b % RUN; }

  // Points past the last repeat it.
  template <int POINTS>
  __device__ static void stage(A (*to)[POINTS + RUN], const A* points, i64 count, i64 dims,
                               int axes) {
    const int d = threadIdx.x % WIDE_AXES;
    if (d >= axes) return;
#pragma unroll
    for (int p = threadIdx.x / WIDE_AXES; p < POINTS; p += WIDE_THREADS / WIDE_AXES) {
      to[d][p] = points[smaller<i64>(p, count - 1) * dims + d];
    }
  }

  // Fills the tile with squared distances.
  __device__ PairTile(const Pairs<A>& pairs, i64 i, i64 j) : at{} {
    __shared__ Pack<A, WIDE_AXES * (WIDE_TARGETS + RUN)> x_storage;
    __shared__ Pack<A, WIDE_AXES * (CENTRES + RUN)> y_storage;
    const auto xs = reinterpret_cast<A(*)[WIDE_TARGETS + RUN]>(x_storage.at);
    const auto ys = reinterpret_cast<A(*)[CENTRES + RUN]>(y_storage.at);
    for (i64 first = 0; first < pairs.dims; first += WIDE_AXES) {
      const int axes = smaller<i64>(WIDE_AXES, pairs.dims - first);
      __syncthreads();
      stage<WIDE_TARGETS>(xs, pairs.targets + i * pairs.dims + first, pairs.m - i, pairs.dims,
                          axes);
      stage<CENTRES>(ys, pairs.centres + j * pairs.dims + first, pairs.n - j, pairs.dims, axes);
      __syncthreads();
#pragma unroll 2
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

template <class Kernel, class Out, bool PER_AXIS, bool SLOPE>
__global__ void __launch_bounds__(WIDE_THREADS, 2)
pair_matrix(Out* __restrict__ out, i64 row_stride, Pairs<Acc<Out>> pairs) {
  using A = Acc<Out>;
  using Tile = PairTile<A, PER_AXIS>;
  const u32 across = (pairs.n + Tile::CENTRES - 1) / Tile::CENTRES;
  const i64 i = i64(blockIdx.x / across) * WIDE_TARGETS,
            j = i64(blockIdx.x % across) * Tile::CENTRES;
  const Tile tile(pairs, i, j);
  const A epsilon2 = pairs.template epsilon2<PER_AXIS>();
  const PlainMath math;
  const int rows = smaller<i64>(WIDE_TARGETS, pairs.m - i);
  const int columns = smaller<i64>(Tile::CENTRES, pairs.n - j);
  const bool whole =
      columns == Tile::CENTRES && row_stride % Tile::RUN == 0 && is_aligned<Tile::RUN>(out);
#pragma unroll
  for (int a = 0; a < Tile::ROWS; ++a) {
    if (Tile::row(a) >= rows) return;
    Out* line = out + (i + Tile::row(a)) * row_stride + j;
#pragma unroll
    for (int b = 0; b < Tile::COLUMNS; b += Tile::RUN) {
      Pack<Out, Tile::RUN> run;
#pragma unroll
      for (int e = 0; e < Tile::RUN; ++e) {
        const Radius<A, PlainMath> r = {math, tile.at[a][b + e], epsilon2};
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

// The grid is that of narrow_sum, with WIDE_COLUMNS columns to a chunk.
template <class Kernel, class A, bool PER_AXIS>
__global__ void __launch_bounds__(WIDE_THREADS, 2)
wide_sum(A* __restrict__ out, Pairs<A> pairs, Weights<A> weights) {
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
  for (i64 j = begin; j < end; j += Tile::CENTRES) {
    Tile tile(pairs, i, j);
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
