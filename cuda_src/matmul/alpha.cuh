// The scale of a matrix product, which may be on the device.
#pragma once
#include "common/numeric.cuh"

namespace gk {

template <class A>
struct Alpha {
  const A* on_device;
  f64 re, im;

  __device__ A get() const { return on_device ? *on_device : convert<A>(c128{re, im}); }
};

}  // namespace gk
