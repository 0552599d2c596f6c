// phi(epsilon * |r|) and its derivatives for r and epsilon, as formulas for common/map.cuh.
// A float whose powers or exponential would leave the normal range is redone in double. Limited by memory.
#include "common/map.cuh"
#include "rbf/radial.cuh"

namespace gk {

// A radius that is known itself, so that it survives where its square does not.
template <class A>
struct GivenRadius {
  using Real = A;
  PlainMath math;
  A r, distance2, epsilon2;

  __device__ GivenRadius(A scaled) : r(fabs(scaled)), distance2(scaled * scaled), epsilon2(1) {}
  __device__ A squared(A times = 1) const { return distance2 * times; }
  __device__ A squared_plus(A offset) const { return distance2 + offset; }
  __device__ A length(A times = 1) const { return r * times; }
};

template <class Kernel, class A>
__device__ inline bool is_moderate(A r, A epsilon) {
  const A size = fabs(r * epsilon);
  return same<A, f64> || (size > 0x1p-20f && size < (Kernel::TABLE == DECAY_TABLE ? 9 : 0x1p20f));
}

template <class Formula, class... A>
__device__ __noinline__ f32 widened(A... values) {
  return convert<f32>(Formula::quick(convert<f64>(values)...));
}

template <class Formula, class... A>
__device__ inline auto in_double(A... values) {
  if constexpr ((same<A, f64> && ...)) return Formula::quick(values...);
  else return widened<Formula>(values...);
}

template <class Kernel>
struct Rbf {
  template <class A>
  __device__ static bool is_quick(A r, A epsilon) { return is_moderate<Kernel>(r, epsilon); }

  template <class A>
  __device__ static A quick(A r, A epsilon) { return radial<Kernel>(GivenRadius<A>(r * epsilon)); }

  template <class A>
  __device__ static A careful(A r, A epsilon) { return in_double<Rbf>(r, epsilon); }
};

// For the product t = epsilon * r, dphi/dt = slope * t. The chain rule brings the other factor.
template <class Kernel, bool WRT_EPSILON>
struct RbfGrad {
  template <class A>
  __device__ static bool is_quick(A, A r, A epsilon) { return is_moderate<Kernel>(r, epsilon); }

  template <class A>
  __device__ static A quick(A dout, A r, A epsilon) {
    const A t = r * epsilon, slope = t == 0 ? 0 : Kernel::slope(GivenRadius<A>(t));
    return slope * t * (WRT_EPSILON ? r : epsilon) * dout;
  }

  template <class A>
  __device__ static A careful(A dout, A r, A epsilon) { return in_double<RbfGrad>(dout, r, epsilon); }
};

}  // namespace gk
