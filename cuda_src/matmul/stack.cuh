// A stack of small matrices in shared memory, laid out as in global memory, and patches of them in registers.
#pragma once
#include "common/pack.cuh"
#include "matmul/conjugate.cuh"

namespace gk {

// An array of T whose matrices are stored by rows or, if transposed, by columns.
template <class T, bool BY_COLUMNS>
struct Stored {
  using Element = T;
  static constexpr bool PRESENT = true, TRANSPOSED = BY_COLUMNS;
};

struct Absent : Stored<f32, false> {
  static constexpr bool PRESENT = false;
};

template <class A, int ROWS, int COLUMNS>
struct Patch {
  A at[ROWS][COLUMNS];

  template <class F>
  __device__ static void each(F f) {
#pragma unroll
    for (int e = 0; e < ROWS * COLUMNS; ++e) f(e / COLUMNS, e % COLUMNS);
  }
};

template <class A, int H, int W>
__device__ inline Patch<A, W, H> turned(const Patch<A, H, W>& patch) {
  Patch<A, W, H> result;
  patch.each([&](int i, int j) { result.at[j][i] = patch.at[i][j]; });
  return result;
}

// The rows or the columns of a patch. Those from END on, if it is not 0, are missing: they read the first.
template <int COUNT, int STEP = 1, int END = 0>
struct Indices {
  static constexpr int SIZE = COUNT, APART = STEP;
  int first;

  __device__ bool has(int i) const { return END == 0 || (i + 1) * STEP <= END || first + i * STEP < END; }
  __device__ int offset(int i) const { return has(i) ? i * STEP : 0; }
};

template <class S, int ROWS, int COLUMNS, int COUNT>
struct alignas(16) Stack {
  using T = typename S::Element;
  using A = decltype(widen(T{}));
  static constexpr bool TRANSPOSED = S::TRANSPOSED;
  static constexpr int SIZE = ROWS * COLUMNS, WORD = 16 / sizeof(T), LINE = S::TRANSPOSED ? ROWS : COLUMNS;
  // A gap of one word after each PIECE, of four lines or of a matrix, puts neighbouring patches in different banks.
  static constexpr int PIECE = ROWS % 4 == 0 && COLUMNS % 4 == 0 ? 4 * LINE : SIZE;
  static constexpr int GAP = PIECE % (2 * WORD) == 0 ? WORD : 0;

  T at[S::PRESENT ? COUNT * SIZE / PIECE * (PIECE + GAP) : 1];

  __device__ T* flat(u32 index) { return at + index + index / PIECE * GAP; }
  __device__ T* line(int matrix, int row, int column) {
    const u32 number = S::TRANSPOSED ? column : row, piece = matrix * (SIZE / PIECE) + (PIECE < SIZE ? number / 4 : 0);
    return at + matrix * SIZE + piece * GAP + number * LINE + (S::TRANSPOSED ? row : column);
  }

  // Starts copying the first `count` elements, and makes the others zeros.
  template <bool ALIGNED>
  __device__ void load(const T* from, int count) {
    const int in_words = ALIGNED ? count / WORD * WORD : 0;
    for (int e = threadIdx.x * WORD; e < in_words; e += blockDim.x * WORD) {
      ptx::copy_async((uint4*)flat(e), (const uint4*)(from + e));
    }
#pragma unroll 4
    for (int e = in_words + threadIdx.x; e < COUNT * SIZE; e += blockDim.x) *flat(e) = e < count ? from[e] : T{};
  }

  template <bool ALIGNED>
  __device__ void store(T* to, int count) {
    const int in_words = ALIGNED ? count / WORD * WORD : 0;
    for (int e = threadIdx.x * WORD; e < in_words; e += blockDim.x * WORD) *(uint4*)(to + e) = *(uint4*)flat(e);
    for (int e = in_words + threadIdx.x; e < count; e += blockDim.x) to[e] = *flat(e);
  }

  // Neighbours begin at a multiple of their count if that divides the matrix's side, so they are aligned.
  template <class Along>
  static constexpr bool PACKS = Along::APART == 1 && (Along::SIZE == 2 || Along::SIZE == 4) && LINE % Along::SIZE == 0;

  template <class Rows, class Columns>
  __device__ Patch<A, Rows::SIZE, Columns::SIZE> read(int matrix, Rows rows, Columns columns) {
    if constexpr (S::TRANSPOSED) return turned(read_lines(line(matrix, rows.first, columns.first), columns, rows));
    else return read_lines(line(matrix, rows.first, columns.first), rows, columns);
  }

  template <class Rows, class Columns, class P>
  __device__ void write(int matrix, Rows rows, Columns columns, const P& patch) {
    if constexpr (S::TRANSPOSED) write_lines(line(matrix, rows.first, columns.first), columns, rows, turned(patch));
    else write_lines(line(matrix, rows.first, columns.first), rows, columns, patch);
  }

 private:
  template <class Lines, class Along>
  __device__ static auto read_lines(const T* corner, Lines lines, Along along) {
    Patch<A, Lines::SIZE, Along::SIZE> patch;
#pragma unroll
    for (int l = 0; l < Lines::SIZE; ++l) {
      const T* first = corner + lines.offset(l) * LINE;
      Pack<T, PACKS<Along> ? Along::SIZE : 4> pack;
      if constexpr (PACKS<Along>) pack = load_pack<Along::SIZE, true>(first);
#pragma unroll
      for (int e = 0; e < Along::SIZE; ++e) patch.at[l][e] = widen(PACKS<Along> ? pack.at[e] : first[along.offset(e)]);
    }
    return patch;
  }

  template <class Lines, class Along, class P>
  __device__ static void write_lines(T* corner, Lines lines, Along along, const P& patch) {
#pragma unroll
    for (int l = 0; l < Lines::SIZE; ++l) {
      if (!lines.has(l)) continue;
      T* first = corner + l * Lines::APART * LINE;
      Pack<T, PACKS<Along> ? Along::SIZE : 4> pack;
#pragma unroll
      for (int e = 0; e < Along::SIZE; ++e) {
        pack.at[e] = convert<T>(patch.at[l][e]);
        if (!PACKS<Along> && along.has(e)) first[e * Along::APART] = pack.at[e];
      }
      if constexpr (PACKS<Along>) store_pack(first, pack);
    }
  }
};

}  // namespace gk
