// The pieces in which products of small matrices are shared out:
//
//   result[i][j] = sum over l of a[i][l] * b[j][l]
//
// A thread takes a patch of up to 4 x 4 or, for 16-bit sides of 8 or more, a warp takes 16 x 16.
#pragma once
#include "common/ptx_tensor.cuh"
#include "matmul/stack.cuh"

namespace gk {

// A side of a matrix, cut into patches. If they do not divide it, their elements are read singly. The patches
// then interleave, so that neighbouring threads use different banks.
template <int N, int STEP>
struct Side {
  static constexpr int LENGTH = N, SIDE = STEP, PATCHES = (N + STEP - 1) / STEP;

  __device__ static auto indices(int patch) {
    if constexpr (N % STEP) return Indices<STEP, PATCHES, N>{patch};
    else return Indices<STEP>{patch * STEP};
  }
};

// One matrix of a stack, or its transpose.
template <class Stack, bool TURNED>
struct Factor {
  static constexpr bool ALONG_TERMS = Stack::TRANSPOSED == TURNED;
  Stack& stack;
  int matrix;

  __device__ auto* address(int i, int l) const { return stack.line(matrix, TURNED ? l : i, TURNED ? i : l); }

  template <class Lines, class Terms>
  __device__ auto read(Lines lines, Terms terms) const {
    if constexpr (TURNED) return turned(stack.read(matrix, terms, lines));
    else return stack.read(matrix, lines, terms);
  }
};

template <bool TURNED, class Stack>
__device__ inline Factor<Stack, TURNED> factor(Stack& stack, int matrix) { return {stack, matrix}; }

// Patch `index` of the matrices of a stack, which have sides I and J.
template <class I, class J>
struct Place {
  static constexpr int EACH = I::PATCHES * J::PATCHES;
  int matrix, i, j;

  __device__ Place(u32 index) : matrix(index / EACH), i(index % EACH / J::PATCHES), j(index % J::PATCHES) {}
};

template <class A, class I, class J>
struct ThreadTask : Place<I, J> {
  static constexpr int LANES = 1;
  using Sums = Patch<A, I::SIDE, J::SIDE>;
  using Place<I, J>::Place;

  template <class L, class Left, class Right>
  __device__ void add(Sums& sums, Left a, Right b) const {
#pragma unroll 2
    for (int patch = 0; patch < L::PATCHES; ++patch) {
      const auto terms = L::indices(patch);
      const auto left = a.read(I::indices(this->i), terms);
      const auto right = b.read(J::indices(this->j), terms);
#pragma unroll
      for (int l = 0; l < L::SIDE; ++l) {
        if (terms.has(l)) sums.each([&](int r, int c) { sums.at[r][c] += left.at[r][l] * right.at[c][l]; });
      }
    }
  }

  template <class Results>
  __device__ void write(Results& results, Sums sums, A alpha) const {
    sums.each([&](int r, int c) { sums.at[r][c] = sums.at[r][c] * alpha; });
    results.write(this->matrix, I::indices(this->i), J::indices(this->j), sums);
  }
};

// Each row of the sums is one of `mma`'s blocks of 16 x 8.
template <class I, class J>
struct WarpTask : Place<I, J> {
  static constexpr int LANES = 32;
  using Sums = Patch<f32, 2, 4>;
  using Place<I, J>::Place;

  // Four squares of 8 x 8. What is past the last line repeats it, and what is past the last term is zero.
  template <class Lines, class L, class F>
  __device__ static void load(u32 (&to)[4], F matrix, int first, int term) {
    const int lane = threadIdx.x % 32;
    if constexpr (Lines::LENGTH % 8 == 0 && L::LENGTH % 8 == 0) {
      const int i = smaller(first + (lane & 8), Lines::LENGTH - 8), l = smaller(term + lane / 16 * 8, L::LENGTH - 8);
      ptx::load_matrices<!F::ALONG_TERMS>(to, F::ALONG_TERMS ? matrix.address(i + lane % 8, l) : matrix.address(i, l + lane % 8));
      if (term + 8 >= L::LENGTH) to[2] = to[3] = 0;
    } else {  // the lines are not aligned, so each lane loads its own elements
#pragma unroll
      for (int square = 0; square < 4; ++square) {
        const int i = smaller(first + square % 2 * 8 + lane / 4, Lines::LENGTH - 1);
        const int l = term + square / 2 * 8 + lane % 4 * 2;
        const auto bits = [&](int at) -> u32 { return at < L::LENGTH ? *(const u16*)matrix.address(i, at) : 0; };
        to[square] = bits(l) | bits(l + 1) << 16;
      }
    }
  }

  template <class L, class Left, class Right>
  __device__ void add(Sums& sums, Left a, Right b) const {
#pragma unroll
    for (int term = 0; term < L::LENGTH; term += 16) {
      u32 left[4], right[4];
      load<I, L>(left, a, 16 * this->i, term);
      load<J, L>(right, b, 16 * this->j, term);
      multiply(a.address(0, 0), sums, left, right);
    }
  }

  template <class E>
  __device__ static void multiply(const E*, Sums& sums, const u32 (&left)[4], const u32 (&right)[4]) {
    ptx::mma<E>(sums.at[0], left, right[0], right[2]);
    if constexpr (J::LENGTH > 8) ptx::mma<E>(sums.at[1], left, right[1], right[3]);
  }

  template <class Results>
  __device__ void write(Results& results, const Sums& sums, f32 alpha) const {
#pragma unroll
    for (int square = 0; square < 4; ++square) {
      const int row = 16 * this->i + square % 2 * 8 + threadIdx.x % 32 / 4;
      const int column = 16 * this->j + square / 2 * 8 + threadIdx.x % 4 * 2;
      const f32* pair = sums.at[square / 2] + square % 2 * 2;
      constexpr int RUN = 2 - J::LENGTH % 2;
#pragma unroll
      for (int e = 0; e < 2; e += RUN) {
        Patch<f32, 1, RUN> run;
        run.each([&](int, int j) { run.at[0][j] = pair[e + j] * alpha; });
        if (row >= I::LENGTH || column + e >= J::LENGTH) continue;
        results.write(this->matrix, Indices<1>{row}, Indices<RUN>{column + e}, run);
      }
    }
  }
};

template <class A, class I, class J>
using Task = select<I::SIDE == 16, WarpTask<I, J>, ThreadTask<A, I, J>>;

}  // namespace gk
