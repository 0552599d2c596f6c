// A complex element that is read as its conjugate. A gradient's other operand has this type, so that its
// adjoint needs no copy.
#pragma once
#include "common/numeric.cuh"

namespace gk {

template <class C>
struct Conjugate {
  C stored;
};

template <class C>
__device__ inline C widen(Conjugate<C> value) { return {value.stored.re, -value.stored.im}; }

}  // namespace gk
