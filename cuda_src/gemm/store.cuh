// Writes a tile's sums from the multiplying warps' registers, RUN neighbouring columns at a time.
#pragma once
#include "common/reduce.cuh"
#include "gemm/multiply.cuh"

namespace gk {

constexpr i32 NO_RESULT = -0x7fffffff - 1;

// All that the multiplying warps are told of a tile. Its rows come first in each table, then its columns.
template <class A, class S>
struct alignas(16) Ticket {
  A biases[S::ROWS + S::COLUMNS];
  i32 offsets[S::ROWS + S::COLUMNS];
  i64 origin;
  int stages;
};

// Four lanes hold a pair from each of four blocks. Afterwards lane t holds the four pairs of block t.
template <class Pair>
__device__ inline void transpose_in_quads(Pair (&pairs)[4]) {
#pragma unroll
  for (int bit = 1; bit <= 2; bit *= 2) {
    const bool upper = threadIdx.x & bit;
#pragma unroll
    for (int j = 0; j < 4; ++j) {
      if (j & bit) continue;
      const Pair received = shuffle_xor(upper ? pairs[j] : pairs[j + bit], bit);
      if (upper) pairs[j] = received;
      else pairs[j + bit] = received;
    }
  }
}

template <int RUN, class Out, class A, class S>
__device__ inline void store(Out* results, const Sums<A, S>& sums, A scale, const Ticket<A, S>& ticket) {
  constexpr int BLOCKS = RUN == 8 ? 4 : 1;
  static_assert(RUN <= 2 || (RUN == 8 && sizeof(Out) == 2 && S::ACROSS % 4 == 0));
  const i32* columns = ticket.offsets + S::ROWS;
#pragma unroll
  for (int half = 0; half < 2 * S::DOWN; ++half) {
    const u32 row = S::row() + half / 2 * S::ROW_STEP + half % 2 * 8;
    const bool has_row = ticket.offsets[row] != NO_RESULT;
    Out* line = results + ticket.origin + ticket.offsets[row];
#pragma unroll
    for (int first = 0; first < S::ACROSS; first += BLOCKS) {
      const u32 column = S::column() + 8 * first;
      Pack<Out, 2> pairs[BLOCKS];
#pragma unroll
      for (int e = 0; e < 2 * BLOCKS; ++e) {
        const A bias = ticket.biases[row] + ticket.biases[S::ROWS + column + e / 2 * 8 + e % 2];
        pairs[e / 2].at[e % 2] = convert<Out>(sums.at[half / 2][first + e / 2][half % 2 * 2 + e % 2] * scale + bias);
      }
      if constexpr (RUN == 8) transpose_in_quads(pairs);
      Pack<Out, RUN> runs[2 * BLOCKS / RUN];
      memcpy(runs, pairs, sizeof(pairs));
#pragma unroll
      for (int r = 0; r < 2 * BLOCKS / RUN; ++r) {
        const i32 offset = columns[column + (RUN == 8 ? S::lane() % 4 * 6 : r)];
        if (has_row && offset != NO_RESULT) store_pack(line + offset, runs[r]);
      }
    }
  }
}

}  // namespace gk
