// The arguments of a kernel over all pairs of targets and centres.
#pragma once
#include "common/index.cuh"
#include "common/pack.cuh"
#include "rbf/radial.cuh"

namespace gk {

// Distances come from differences of the caller's own coordinates, and are scaled only afterwards.
// That makes a point's distance to itself 0, and keeps points far from the origin accurate.
template <class A>
struct Pairs {
  const A *targets, *centres;  // (m, dims) and (n, dims), contiguous
  i64 m, n, dims;
  f64 epsilon;        // unless it is on the device:
  const A* epsilons;  // one value, or one for each axis

  template <bool PER_AXIS>
  __device__ A epsilon2() const {
    const A e = PER_AXIS ? 1 : epsilons ? *epsilons : convert<A>(epsilon);
    return e * e;
  }
};

// The weights of a sum, (n, columns), and the centres that one block takes.
template <class A>
struct Weights {
  const A* values;
  i64 columns, centres_per_block;
};

}  // namespace gk
