// Writes a tile's sums from the multiplying warps' registers, RUN neighbouring columns at a time.
// A run is one lane's or, if it is WARP_RUN long, the whole warp's.
#pragma once
#include "common/reduce.cuh"
#include "gemm/multiply.cuh"

namespace gk {

constexpr i32 NO_RESULT = -0x7fffffff - 1;
constexpr int WARP_RUN = 32;

// All that the multiplying warps are told of a tile. Its rows come first in each table, then its columns.
template <class A, class S>
struct alignas(16) Ticket {
  A biases[S::ROWS + S::COLUMNS];
  i32 offsets[S::ROWS + S::COLUMNS];
  i64 origin;
  int stages;
};

// Among COUNT lanes that are APART from each other, value j of the i-th lane becomes value i of the j-th.
template <int APART, class T, int COUNT>
__device__ inline void transpose_among_lanes(T (&values)[COUNT]) {
#pragma unroll
  for (int bit = 1; bit < COUNT; bit *= 2) {
    const bool upper = threadIdx.x & bit * APART;
#pragma unroll
    for (int j = 0; j < COUNT; ++j) {
      if (j & bit) continue;
      const T received = shuffle_xor(upper ? values[j] : values[j + bit], bit * APART);
      if (upper) values[j] = received;
      else values[j + bit] = received;
    }
  }
}

template <class A, class S>
__device__ inline void scale_and_add_biases(Sums<A, S>& sums, A scale, const Ticket<A, S>& ticket) {
  const A *of_rows = ticket.biases + S::row(), *of_columns = ticket.biases + S::ROWS + S::column();
  sums.each([&](int i, int j, int e) {
    sums.at[i][j][e] = sums.at[i][j][e] * scale + (of_rows[i * S::ROW_STEP + e / 2 * 8] + of_columns[8 * j + e % 2]);
  });
}

// Where pairs are not aligned, lanes that stored their own sums would fill no sector. So the warp trades
// them, eight rows of 32 at a time, until each lane has a column.
template <class Out, class A, class S>
__device__ inline void store_by_warp(Out* results, const Sums<A, S>& sums, const Ticket<A, S>& ticket) {
  static_assert(S::ACROSS % 4 == 0);
  const i32* rows = ticket.offsets + S::first_row(S::warp());
  const i32* columns = ticket.offsets + S::ROWS + S::column() + S::lane() / 8 * 8 + S::lane() / 4 % 2;
#pragma unroll
  for (int half = 0; half < 2 * S::DOWN; ++half) {
#pragma unroll
    for (int first = 0; first < S::ACROSS; first += 4) {
      A values[8];
#pragma unroll
      for (int e = 0; e < 8; ++e) values[e] = sums.at[half / 2][first + e / 2][half % 2 * 2 + e % 2];
      transpose_among_lanes<4>(values);
      const i32 column = columns[8 * first];
      const Out* line = results + ticket.origin + column;
#pragma unroll
      for (int r = 0; r < 8; ++r) {
        const i32 row = rows[half / 2 * S::ROW_STEP + half % 2 * 8 + r];
        const Pack<Out, 1> value = {convert<Out>(values[r])};
        store_pack_if(const_cast<Out*>(ptx::element(line, row)), value, smaller(row, column) != NO_RESULT);
      }
    }
  }
}

template <int RUN, class Out, class A, class S>
__device__ inline void store_by_lane(Out* results, const Sums<A, S>& sums, const Ticket<A, S>& ticket) {
  constexpr int BLOCKS = RUN == 8 ? 4 : 1, RUNS = 2 * BLOCKS / RUN;
  static_assert(RUN <= 2 || (RUN == 8 && sizeof(Out) == 2 && S::ACROSS % 4 == 0));
  const i32* columns = ticket.offsets + S::ROWS + S::column() + (RUN == 8 ? S::lane() % 4 * 6 : 0);
#pragma unroll
  for (int half = 0; half < 2 * S::DOWN; ++half) {
    const i32 row = ticket.offsets[S::row() + half / 2 * S::ROW_STEP + half % 2 * 8];
    const Out* line = results + ticket.origin + row;
#pragma unroll
    for (int first = 0; first < S::ACROSS; first += BLOCKS) {
      auto pair = [&](int block) { return sums.at[half / 2][first + block] + half % 2 * 2; };
      Pack<Out, RUN> runs[RUNS];
      if constexpr (RUN == 8) {
        u32 pairs[4];
#pragma unroll
        for (int block = 0; block < 4; ++block) pairs[block] = ptx::round_to_pair<Out>(pair(block)[0], pair(block)[1]);
        transpose_among_lanes<1>(pairs);
        memcpy(runs, pairs, sizeof(pairs));
      } else {
#pragma unroll
        for (int e = 0; e < 2; ++e) runs[e / RUN].at[e % RUN] = convert<Out>(pair(0)[e]);
      }
#pragma unroll
      for (int r = 0; r < RUNS; ++r) {
        const i32 column = columns[8 * first + r];
        store_pack_if(const_cast<Out*>(ptx::element(line, column)), runs[r], smaller(row, column) != NO_RESULT);
      }
    }
  }
}

}  // namespace gk
