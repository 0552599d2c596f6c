// target[i] = source[i], converted and perhaps conjugated or scaled, between arrays with any
// strides.
//
// Consecutive threads write consecutive elements of the target. A plain copy is launched on the
// widest words that its layout allows, and is then limited by memory.
#include "common/index.cuh"

namespace gk {

using u128 = uint4;

constexpr int COPY_THREADS = 256, COPY_ITEMS = 4;

template <class To, class From>
__global__ void __launch_bounds__(COPY_THREADS)
copy(To* __restrict__ target, const From* __restrict__ source, bool conjugate,
     const From* __restrict__ scale, const __grid_constant__ Layout<2> layout) {
  const i64 first = i64(blockIdx.x) * COPY_THREADS * COPY_ITEMS + threadIdx.x;
  From values[COPY_ITEMS];
  i64 places[COPY_ITEMS];
#pragma unroll
  for (int item = 0; item < COPY_ITEMS; ++item) {
    const Offsets<2> offsets = layout(smaller(first + item * COPY_THREADS, layout.size - 1));
    places[item] = offsets.of[0];
    values[item] = at_byte(source, offsets.of[1]);
  }
#pragma unroll
  for (int item = 0; item < COPY_ITEMS; ++item) {
    if constexpr (is_complex<From>) {
      if (conjugate) values[item].im = -values[item].im;
    }
    if constexpr (is_complex<From> || same<From, f32> || same<From, f64>) {
      if (scale) values[item] = values[item] * *scale;
    }
    if (first + item * COPY_THREADS < layout.size) {
      at_byte(target, places[item]) = convert<To>(values[item]);
    }
  }
}

}  // namespace gk
