// Both gradients of many small matrix products, in one pass over their operands:
//
//   dx[b][m][k] = alpha * sum over n of dout[b][m][n] * y[b][k][n]
//   dy[b][k][n] = alpha * sum over m of x[b][m][k] * dout[b][m][n]
//
// The product itself has the form of dx. With one y for all b, dy sums over b as well: each block gives one
// part of it. A tall x is then a stack of slices of a few rows.
//
// A block copies a stack of each operand to shared memory as it lies, its threads or warps multiply
// patches in registers, and the results go back the same way. Limited by memory.
#include "matmul/alpha.cuh"
#include "matmul/tasks.cuh"

namespace gk {

template <class M, class N, class K, int COUNT, int THREADS, bool ONE_Y, bool ALIGNED, class G, class X, class Y,
          class DX, class DY>
__global__ void __launch_bounds__(THREADS, 2)
small(typename DX::Element* dx, typename DY::Element* dy, const typename G::Element* dout,
      const typename X::Element* x, const typename Y::Element* y, i64 rows, Alpha<Acc<typename G::Element>> scale) {
  using A = Acc<typename G::Element>;
  using OfX = Task<A, M, K>;
  using OfY = Task<A, K, N>;
  constexpr int m = M::LENGTH, n = N::LENGTH, k = K::LENGTH;
  constexpr int WORKERS = THREADS / OfX::LANES, SHARES = WORKERS / OfY::EACH;
  const int worker = threadIdx.x / OfX::LANES;
  struct Stacks {
    Stack<G, m, n, COUNT> dout;
    Stack<X, m, k, COUNT> x;
    Stack<Y, k, n, ONE_Y ? 1 : COUNT> y;
    Stack<DX, m, k, COUNT> dx;
    Stack<select<ONE_Y, Absent, DY>, k, n, COUNT> dy;
  };
  Stacks& stacks = *ptx::dynamic_shared<Stacks>();
  const A alpha = scale.get();
  typename OfY::Sums totals = {};  // of this worker's share of the one dy

  if constexpr (ONE_Y && Y::PRESENT) stacks.y.template load<false>(y, k * n);
  for (i64 first = i64(blockIdx.x) * COUNT; first * m < rows; first += i64(gridDim.x) * COUNT) {
    const int lines = smaller<i64>(rows - first * m, COUNT * m), matrices = lines / m;
    stacks.dout.template load<ALIGNED>(dout + first * m * n, lines * n);
    if constexpr (X::PRESENT) stacks.x.template load<ALIGNED>(x + first * m * k, lines * k);
    if constexpr (Y::PRESENT && !ONE_Y) stacks.y.template load<ALIGNED>(y + first * k * n, matrices * k * n);
    ptx::wait_for_copies();
    __syncthreads();

    if constexpr (DX::PRESENT) {
      for (int index = worker; index < COUNT * OfX::EACH; index += WORKERS) {
        const OfX task(index);
        typename OfX::Sums sums = {};
        task.template add<N>(sums, factor<false>(stacks.dout, task.matrix), factor<false>(stacks.y, ONE_Y ? 0 : task.matrix));
        task.write(stacks.dx, sums, alpha);
      }
    }
    if constexpr (DY::PRESENT) {
      // A worker's tasks are a whole number of matrices apart, so they are the same patch of each.
      typename OfY::Sums sums = {};
      for (int index = worker; worker < SHARES * OfY::EACH && index < COUNT * OfY::EACH; index += SHARES * OfY::EACH) {
        const OfY task(index);
        task.template add<M>(sums, factor<true>(stacks.x, task.matrix), factor<true>(stacks.dout, task.matrix));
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
    if (worker < SHARES * OfY::EACH) OfY(worker).write(shares, totals, alpha);
    __syncthreads();
    for (int e = threadIdx.x; e < k * n; e += THREADS) {
      A total = {};
      for (int share = 0; share < SHARES; ++share) total += *shares.flat(share * k * n + e);
      dy[i64(blockIdx.x) * k * n + e] = convert<typename DY::Element>(total);
    }
  }
}

}  // namespace gk
