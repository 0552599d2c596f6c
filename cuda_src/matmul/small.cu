// Both gradients of many small matrix products, in one pass over their operands:
//
//   dx[b][m][k] = alpha * sum over n of dout[b][m][n] * y[b][k][n]
//   dy[b][k][n] = alpha * sum over m of x[b][m][k] * dout[b][m][n]
//
// The product itself has the form of dx. With one y for all b, a tall x is a stack of slices of a few rows,
// and dy sums over b as well: each block gives one part of it.
//
// A block copies a stack of each operand to shared memory as it lies, each thread multiplies patches of
// up to 4 x 4 in registers, and the results go back the same way. Limited by memory or, for 16-bit
// matrices of sides past 16, by multiply-adds.
#include "matmul/alpha.cuh"
#include "matmul/stack.cuh"

namespace gk {

// A side of a matrix, cut into patches. If they do not divide it, the last overlaps the one before.
template <int N, int STEP>
struct Side {
  static constexpr int LENGTH = N, SIDE = STEP, PATCHES = (N + STEP - 1) / STEP;

  __device__ static int start(int patch) { return N % STEP ? smaller(patch * STEP, N - STEP) : patch * STEP; }
};

// sums[i][j] += a(i, l) * b(j, l) over side L. `a` and `b` read a patch of terms, from a first l.
template <class L, class A, int H, int W, class ReadA, class ReadB>
__device__ inline void contract(Patch<A, H, W>& sums, ReadA a, ReadB b) {
#pragma unroll 2
  for (int patch = 0; patch < L::PATCHES; ++patch) {
    const int first = L::start(patch), repeated = patch * L::SIDE - first;
    const Patch<A, H, L::SIDE> left = a(first);
    const Patch<A, W, L::SIDE> right = b(first);
#pragma unroll
    for (int l = 0; l < L::SIDE; ++l) {
      if (l >= repeated) sums.each([&](int i, int j) { sums.at[i][j] += left.at[i][l] * right.at[j][l]; });
    }
  }
}

template <class A, int H, int W>
__device__ inline Patch<A, W, H> turned(const Patch<A, H, W>& patch) {
  Patch<A, W, H> result;
  patch.each([&](int i, int j) { result.at[j][i] = patch.at[i][j]; });
  return result;
}

// Patch `index` of the matrices of a stack, which have sides I and J.
template <class I, class J>
struct Task {
  static constexpr int EACH = I::PATCHES * J::PATCHES;
  int matrix, i, j;

  __device__ Task(u32 index) : matrix(index / EACH), i(index % EACH / J::PATCHES), j(index % J::PATCHES) {}
  __device__ int row() const { return I::start(i); }
  __device__ int column() const { return J::start(j); }

  template <class Results, class A>
  __device__ void write(Results& results, Patch<A, I::SIDE, J::SIDE> sums, A alpha) const {
    sums.each([&](int r, int c) { sums.at[r][c] = sums.at[r][c] * alpha; });
    results.write(matrix, row(), column(), sums, i * I::SIDE, j * J::SIDE);
  }
};

template <class M, class N, class K, int COUNT, int THREADS, bool ONE_Y, bool ALIGNED, class G, class X, class Y,
          class DX, class DY>
__global__ void __launch_bounds__(THREADS, 1)
small(typename DX::Element* dx, typename DY::Element* dy, const typename G::Element* dout,
      const typename X::Element* x, const typename Y::Element* y, i64 rows, Alpha<Acc<typename G::Element>> scale) {
  using A = Acc<typename G::Element>;
  using OfX = Task<M, K>;
  using OfY = Task<K, N>;
  constexpr int m = M::LENGTH, n = N::LENGTH, k = K::LENGTH, SHARES = THREADS / OfY::EACH;
  struct Stacks {
    Stack<G, m, n, COUNT> dout;
    Stack<X, m, k, COUNT> x;
    Stack<Y, k, n, ONE_Y ? 1 : COUNT> y;
    Stack<DX, m, k, COUNT> dx;
    Stack<select<ONE_Y, Absent, DY>, k, n, COUNT> dy;
  };
  Stacks& stacks = *ptx::dynamic_shared<Stacks>();
  const A alpha = scale.get();
  Patch<A, K::SIDE, N::SIDE> totals = {};  // of this thread's share of the one dy

  if constexpr (ONE_Y && Y::PRESENT) stacks.y.template load<false>(y, k * n);
  for (i64 first = i64(blockIdx.x) * COUNT; first * m < rows; first += i64(gridDim.x) * COUNT) {
    const int lines = smaller<i64>(rows - first * m, COUNT * m), matrices = lines / m;
    stacks.dout.template load<ALIGNED>(dout + first * m * n, lines * n);
    if constexpr (X::PRESENT) stacks.x.template load<ALIGNED>(x + first * m * k, lines * k);
    if constexpr (Y::PRESENT && !ONE_Y) stacks.y.template load<ALIGNED>(y + first * k * n, matrices * k * n);
    ptx::wait_for_copies();
    __syncthreads();

    if constexpr (DX::PRESENT) {
      for (int index = threadIdx.x; index < COUNT * OfX::EACH; index += THREADS) {
        const OfX task(index);
        Patch<A, M::SIDE, K::SIDE> sums = {};
        contract<N>(
            sums, [&](int l) { return stacks.dout.template read<M::SIDE, N::SIDE>(task.matrix, task.row(), l); },
            [&](int l) { return stacks.y.template read<K::SIDE, N::SIDE>(ONE_Y ? 0 : task.matrix, task.column(), l); });
        task.write(stacks.dx, sums, alpha);
      }
    }
    if constexpr (DY::PRESENT) {
      // A thread's tasks are a whole number of matrices apart, so they are the same patch of each.
      Patch<A, K::SIDE, N::SIDE> sums = {};
      for (int index = threadIdx.x; threadIdx.x < SHARES * OfY::EACH && index < COUNT * OfY::EACH;
           index += SHARES * OfY::EACH) {
        const OfY task(index);
        contract<M>(
            sums, [&](int l) { return turned(stacks.x.template read<M::SIDE, K::SIDE>(task.matrix, l, task.row())); },
            [&](int l) { return turned(stacks.dout.template read<M::SIDE, N::SIDE>(task.matrix, l, task.column())); });
        if constexpr (!ONE_Y) task.write(stacks.dy, sums, alpha), sums = {};
      }
      if constexpr (ONE_Y) totals.each([&](int i, int j) { totals.at[i][j] += sums.at[i][j]; });
    }
    __syncthreads();

    if constexpr (DX::PRESENT) stacks.dx.template store<ALIGNED>(dx + first * m * k, lines * k);
    if constexpr (DY::PRESENT && !ONE_Y) stacks.dy.template store<ALIGNED>(dy + first * k * n, matrices * k * n);
  }

  if constexpr (DY::PRESENT && ONE_Y) {
    auto& shares = *ptx::dynamic_shared<Stack<Stored<A, DY::TRANSPOSED>, k, n, SHARES>>();
    __syncthreads();
    if (threadIdx.x < SHARES * OfY::EACH) OfY(threadIdx.x).write(shares, totals, alpha);
    __syncthreads();
    for (int e = threadIdx.x; e < k * n; e += THREADS) {
      A total = {};
      for (int share = 0; share < SHARES; ++share) total += *shares.flat(share * k * n + e);
      dy[i64(blockIdx.x) * k * n + e] = convert<typename DY::Element>(total);
    }
  }
}

}  // namespace gk
