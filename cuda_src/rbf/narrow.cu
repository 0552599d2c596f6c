// Kernel sums in few dimensions, and their moments, with nothing but the centres in memory:
//
//   POWER 0      out[i][c] = sum over j of phi(r_ij) w[j][c]
//   POWER 1, 2   out[i][d] = sum over j of slope(r_ij) (dout[i] . w[j]) (x[i][d] - y[j][d])^POWER
//
// Each lane keeps TARGETS targets in registers. A block's four warps have the same targets and take
// turns at tiles of centres, which they stage in shared memory and read back by broadcast. A tile
// is summed in A and added to a double, which keeps float sums over millions of centres accurate.
// blockIdx.x picks the targets and C of the columns; blockIdx.y picks a part of the centres, and a
// second kernel adds the parts. Limited by instruction issue: 2 D + C + 2 for most kernels in
// float.
#include "rbf/pairs.cuh"

namespace gk {

constexpr int NARROW_WARPS = 4;

// How epsilon comes in: once for a pair, once for each axis, or through a ShiftedRadius.
enum Scaling { UNIFORM, BY_AXIS, SHIFTED };

template <class Kernel, class A, int D, int C, int TARGETS, Scaling SCALING, int POWER>
__global__ void __launch_bounds__(32 * NARROW_WARPS, 2)
narrow_sum(A* __restrict__ out, Pairs<A> pairs, Weights<A> weights, const A* __restrict__ dout) {
  constexpr bool PER_AXIS = SCALING == BY_AXIS;
  constexpr int SUMS = POWER ? D : C, PER_PACK = 16 / sizeof(A);
  using Centre =
      Pack<A, (D + C + PER_PACK - 1) / PER_PACK * PER_PACK>;  // coordinates, then weights
  constexpr int TILE = sizeof(Centre) <= 32 ? 128 : sizeof(Centre) <= 64 ? 64 : 32;
  constexpr int UNROLL = same<A, f64> ? 2 : POWER || C > 4 || D > 4 ? 4 : C > 1 ? 8 : 16;
  using Math = select<same<A, f64>, TabledMath<Kernel::TABLE>, PlainMath>;
  using Shifted = ShiftedRadius<A, Math>;
  __shared__ Centre tiles[NARROW_WARPS][TILE];
  __shared__ f64 combined[TARGETS][SUMS][32];
  const Math math{};

  const int lane = threadIdx.x % 32, warp = threadIdx.x / 32;
  const u32 chunks = (weights.columns + C - 1) / C, chunk = blockIdx.x % chunks;
  const i64 first_target = i64(blockIdx.x / chunks) * 32 * TARGETS + lane;
  const int columns = smaller<i64>(C, weights.columns - chunk * C);
  const A epsilon2 = pairs.template epsilon2<PER_AXIS>(), shift = 1 / epsilon2;

  A x[TARGETS][D], g[TARGETS][C], scale[D];
  f64 totals[TARGETS][SUMS] = {};
#pragma unroll
  for (int t = 0; t < TARGETS; ++t) {
    const i64 i = smaller(first_target + 32 * t, pairs.m - 1);
#pragma unroll
    for (int d = 0; d < D; ++d) x[t][d] = pairs.targets[i * D + d];
#pragma unroll
    for (int c = 0; c < C; ++c) {
      g[t][c] = POWER && c < columns ? dout[i * weights.columns + chunk * C + c] : 0;
    }
  }
#pragma unroll
  for (int d = 0; d < D; ++d) scale[d] = PER_AXIS ? pairs.epsilons[d] : 1;

  const i64 begin = blockIdx.y * weights.centres_per_block;
  const i64 end = smaller(begin + weights.centres_per_block, pairs.n);
  for (i64 first = begin + warp * TILE; first < end; first += NARROW_WARPS * TILE) {
    const int count = smaller<i64>(TILE, end - first);
    __syncwarp();
#pragma unroll
    for (int slot = lane; slot < TILE; slot += 32) {
      const i64 j = first + smaller(slot, count - 1);
      Centre centre = {};
#pragma unroll
      for (int d = 0; d < D; ++d) centre.at[d] = pairs.centres[j * D + d];
#pragma unroll
      for (int c = 0; c < C; ++c) {
        if (c < columns) centre.at[D + c] = weights.values[j * weights.columns + chunk * C + c];
      }
      store_pack(tiles[warp][slot].at, centre);
    }
    __syncwarp();

    A sums[TARGETS][SUMS] = {};
#pragma unroll UNROLL
    for (int slot = 0; slot < count; ++slot) {
      const Centre centre = load_pack<sizeof(Centre) / sizeof(A), true>(tiles[warp][slot].at);
#pragma unroll
      for (int t = 0; t < TARGETS; ++t) {
        A difference[D], distance2 = shift;
#pragma unroll
        for (int d = 0; d < D; ++d) {
          difference[d] = x[t][d] - centre.at[d];
          const A scaled = difference[d] * scale[d];
          distance2 = d == 0 && SCALING != SHIFTED ? scaled * scaled : fma(scaled, scaled, distance2);
        }
        const Radius<A, Math> r = {math, distance2, epsilon2};
        if constexpr (POWER == 0) {
          A value;
          if constexpr (SCALING == SHIFTED) value = Kernel::value(Shifted{math, distance2});
          else value = Kernel::value(r);
#pragma unroll
          for (int c = 0; c < C; ++c) sums[t][c] += value * centre.at[D + c];
        } else {
          A weight = g[t][0] * centre.at[D];
#pragma unroll
          for (int c = 1; c < C; ++c) weight += g[t][c] * centre.at[D + c];
          weight *= radial<Kernel, true>(r);
#pragma unroll
          for (int d = 0; d < D; ++d) {
            sums[t][d] += weight * (POWER == 1 ? difference[d] : difference[d] * difference[d]);
          }
        }
      }
    }
#pragma unroll
    for (int t = 0; t < TARGETS; ++t) {
#pragma unroll
      for (int s = 0; s < SUMS; ++s) totals[t][s] += sums[t][s];
    }
  }

#pragma unroll 1
  for (int turn = 0; turn < NARROW_WARPS; ++turn) {
    if (warp == turn) {
#pragma unroll
      for (int t = 0; t < TARGETS; ++t) {
#pragma unroll
        for (int s = 0; s < SUMS; ++s) {
          combined[t][s][lane] = totals[t][s] + (turn ? combined[t][s][lane] : 0);
        }
      }
    }
    __syncthreads();
  }
  // Chunks of columns are further parts of a moment, but lie side by side in a sum.
  const i64 part = POWER ? i64(blockIdx.y) * chunks + chunk : blockIdx.y;
  const i64 width = POWER ? D : weights.columns, offset = POWER ? 0 : chunk * C;
  f64 factor = POWER ? 1 : Kernel::factor(epsilon2);
  if constexpr (SCALING == SHIFTED) factor = fabs(Kernel::value(Shifted{math, epsilon2}));
  for (int t = warp; t < TARGETS && first_target + 32 * t < pairs.m; t += NARROW_WARPS) {
    A* row = out + (part * pairs.m + first_target + 32 * t) * width + offset;
    for (int s = 0; s < (POWER ? D : columns); ++s) row[s] = factor * combined[t][s][lane];
  }
}

}  // namespace gk
