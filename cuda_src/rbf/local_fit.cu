// Many small interpolation problems, each assembled, solved and checked by one block:
//
//   [ phi(r_ij) + smoothing_i [i = j]   P ] [ coefficients ]   [ values ]
//   [ P^T                               0 ] [              ] = [   0    ]
//
// by Gaussian elimination with row pivoting on the matrix with its right-hand sides appended. That
// lives in shared memory, or in `spill` if it does not fit there. A warp takes a row at a time.
// A singular system gives infinities or NaNs. Limited by shared memory and barriers.
#include "common/reduce.cuh"
#include "rbf/radial.cuh"

namespace gk {

constexpr int FIT_THREADS = 128, FIT_WARPS = FIT_THREADS / 32;

struct LocalFits {
  const f64* points;     // (dims, count, k), already scaled by epsilon
  const f64* monomials;  // (terms, count, k)
  const f64* smoothing;  // (count, k)
  const f64* values;     // (columns, count, k)
  f64* coefficients;     // (columns, count, k + terms)
  f64* misfits;          // (columns, count, k)
  i64 count, k, dims, terms, columns;

  __device__ i64 at(i64 plane, i64 fit, i64 i) const { return (plane * count + fit) * k + i; }
};

// Adding two keeps the better.
struct Pivot {
  f64 size;
  i64 row;

  __device__ Pivot& operator+=(Pivot other) {
    if (other.size > size || (other.size == size && other.row < row)) *this = other;
    return *this;
  }
};

template <class Kernel>
__device__ inline void assemble(f64* a, int stride, const LocalFits& fits, i64 fit) {
  const int k = fits.k, n = k + fits.terms;
  const PlainMath math;
  // Rows i and n - 1 - i together have n + 1 entries on or below the diagonal.
  for (i64 e = threadIdx.x; e < i64(n + 1) / 2 * (n + 1); e += FIT_THREADS) {
    int i = u32(e) / (n + 1), j = u32(e) % (n + 1);
    if (j > i) {
      if (i == n - 1 - i) continue;
      j -= i + 1, i = n - 1 - i;
    }
    f64 entry = 0;
    if (i < k) {
      f64 distance2 = 0;
      for (int d = 0; d < fits.dims; ++d) {
        const f64 difference = fits.points[fits.at(d, fit, i)] - fits.points[fits.at(d, fit, j)];
        distance2 += difference * difference;
      }
      entry = radial<Kernel>(Radius<f64, PlainMath>{math, distance2, 1});
      if (i == j) entry += fits.smoothing[fits.at(0, fit, i)];
    } else if (j < k) {
      entry = fits.monomials[fits.at(i - k, fit, j)];
    }
    a[i * stride + j] = a[j * stride + i] = entry;
  }
  __syncthreads();
}

__device__ inline void eliminate(f64* a, int stride, int n, int width) {
  const int lane = threadIdx.x % 32, warp = threadIdx.x / 32;
  for (int p = 0; p < n; ++p) {
    Pivot pivot = {-1, p};
    for (int i = p + lane; i < n; i += 32) pivot += {fabs(a[i * stride + p]), i};
    pivot = warp_sum(pivot);  // every warp finds the same one
    f64 *top = a + p * stride, *chosen = a + pivot.row * stride;
    const f64 inverse = 1 / chosen[p];
    __syncthreads();
    if (chosen != top) {
      for (int j = p + threadIdx.x; j < width; j += FIT_THREADS) {
        const f64 held = top[j];
        top[j] = chosen[j], chosen[j] = held;
      }
      __syncthreads();
    }
    for (int j = p + 1 + lane; j < width; j += 32) {
      const f64 scaled = top[j] * inverse;
#pragma unroll 4
      for (int i = p + 1 + warp; i < n; i += FIT_WARPS)
        a[i * stride + j] -= a[i * stride + p] * scaled;
    }
    __syncthreads();
  }
}

// A warp to each right-hand side, which becomes the solution.
__device__ inline void substitute(f64* a, int stride, int n, int width) {
  const int lane = threadIdx.x % 32;
  for (int j = n + threadIdx.x / 32; j < width; j += FIT_WARPS) {
    for (int p = n - 1; p >= 0; --p) {
      const f64 x = a[p * stride + j] / a[p * stride + p];
      __syncwarp();
      for (int i = lane; i <= p; i += 32) {
        a[i * stride + j] = i == p ? x : a[i * stride + j] - a[i * stride + p] * x;
      }
      __syncwarp();
    }
  }
  __syncthreads();
}

template <class Kernel, bool IN_SHARED>
__global__ void __launch_bounds__(FIT_THREADS, 4) local_fit(LocalFits fits, f64* spill) {
  const int k = fits.k, n = k + fits.terms, width = n + fits.columns;
  const int stride = width | 1;  // odd, so that a column spreads over the banks
  f64* a = IN_SHARED ? ptx::dynamic_shared<f64>() : spill + i64(blockIdx.x) * n * stride;
  for (i64 fit = blockIdx.x; fit < fits.count; fit += gridDim.x) {
    for (int e = threadIdx.x; e < n * fits.columns; e += FIT_THREADS) {
      a[e % n * stride + n + e / n] = e % n < k ? fits.values[fits.at(e / n, fit, e % n)] : 0;
    }
    assemble<Kernel>(a, stride, fits, fit);
    eliminate(a, stride, n, width);
    substitute(a, stride, n, width);
    assemble<Kernel>(a, stride, fits, fit);
    for (int e = threadIdx.x; e < n * fits.columns; e += FIT_THREADS) {
      const int i = e % n, c = e / n;
      fits.coefficients[(c * fits.count + fit) * n + i] = a[i * stride + n + c];
      if (i >= k) continue;
      f64 misfit = fits.values[fits.at(c, fit, i)];
      for (int j = 0; j < n; ++j) misfit -= a[i * stride + j] * a[j * stride + n + c];
      fits.misfits[fits.at(c, fit, i)] = misfit;
    }
    __syncthreads();
  }
}

}  // namespace gk
