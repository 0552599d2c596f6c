// The eleven radial kernels phi(r), with r = epsilon * distance.
//
// `slope` is phi'(r) / r, so that the gradient for a point is slope * epsilon^2 * difference.
// phi is `value` times `factor`, a constant that a sum can apply once. Constants are passed into
// the radius, where the compiler folds them with epsilon outside any loop.
#pragma once
#include "rbf/math.cuh"

namespace gk {

// A radius, from the squared distance.
template <class A, class Math>
struct Radius {
  using Real = A;
  const Math& math;
  A distance2, epsilon2;

  __device__ A squared(A times = 1) const { return distance2 * (epsilon2 * times); }
  __device__ A squared_plus(A offset) const { return distance2 * epsilon2 + offset; }
  __device__ A length(A times = 1) const { return math.root(squared(times * times)); }
};

// For a kernel that is a power of 1 + r^2, a radius from (1 + r^2) / epsilon^2. A sum of squares can
// start at 1 / epsilon^2, which saves an instruction. The constant left over is the kernel's
// magnitude at epsilon^2 itself.
template <class A, class Math>
struct ShiftedRadius {
  const Math& math;
  A shifted;

  __device__ A squared_plus(int) const { return shifted; }
};

constexpr f64 LOG2E = 1.4426950408889634, SQRT3 = 1.7320508075688772, SQRT5 = 2.23606797749979;

struct RadialKernel {
  static constexpr Table TABLE = NO_TABLE;
  template <class A> __device__ static A factor(A) { return 1; }
};

struct Linear : RadialKernel {
  template <class R> __device__ static auto value(R r) { return -r.length(); }
  template <class R> __device__ static auto slope(R r) { return -r.math.inverse(r.length()); }
};

struct ThinPlateSpline {
  static constexpr Table TABLE = LOG_TABLE;

  // The smallest normal number keeps the logarithm finite, and so the value 0, at r = 0.
  template <class R>
  __device__ static auto log2_squared(R r) {
    return r.math.log2(r.squared_plus(same<typename R::Real, f32> ? 0x1p-126 : 0x1p-1022));
  }
  template <class A> __device__ static A factor(A epsilon2) { return epsilon2 * A(0.5 / LOG2E); }
  template <class R> __device__ static auto value(R r) { return r.distance2 * log2_squared(r); }
  template <class R>
  __device__ static auto slope(R r) {
    const auto slope = log2_squared(r) * typename R::Real(1 / LOG2E) + 1;
    return r.squared() - r.squared() == 0 ? slope : r.squared();  // carries an infinity or NaN
  }
};

struct Cubic : RadialKernel {
  template <class R> __device__ static auto value(R r) { return r.squared() * r.length(); }
  template <class R> __device__ static auto slope(R r) { return r.length(3); }
};

struct Quintic : RadialKernel {
  template <class R> __device__ static auto value(R r) { return -r.squared() * Cubic::value(r); }
  template <class R> __device__ static auto slope(R r) { return -5 * Cubic::value(r); }
};

struct InverseMultiquadric : RadialKernel {
  template <class R>
  __device__ static auto value(R r) {
    return r.math.inverse_root(r.squared_plus(1));
  }
  template <class R> __device__ static auto slope(R r) { return -value(r) * value(r) * value(r); }
};

struct Multiquadric : RadialKernel {
  template <class R> __device__ static auto value(R r) { return -r.math.root(r.squared_plus(1)); }
  template <class R> __device__ static auto slope(R r) { return -InverseMultiquadric::value(r); }
};

struct InverseQuadratic : RadialKernel {
  template <class R> __device__ static auto value(R r) { return r.math.inverse(r.squared_plus(1)); }
  template <class R> __device__ static auto slope(R r) { return -2 * value(r) * value(r); }
};

struct Decaying : RadialKernel {
  static constexpr Table TABLE = DECAY_TABLE;

  // a = c r, capped so that infinity gives no NaN, and e^-a as the square of its root, so that a
  // polynomial times it is flushed only if the product is subnormal.
  template <class A>
  struct Terms {
    A a, root;
    __device__ A decayed(A polynomial) const { return polynomial * root * root; }
  };

  template <class R, class A = typename R::Real>
  __device__ static Terms<A> terms(R r, f64 c) {
    const A t = r.length(c * LOG2E / 2);
    return {smaller<A>(t, 2000) * A(2 / LOG2E), r.math.decay(t)};
  }
};

struct Gaussian : Decaying {
  template <class R> __device__ static auto value(R r) { return r.math.decay(r.squared(LOG2E)); }
  template <class R> __device__ static auto slope(R r) { return -2 * value(r); }
};

struct Matern12 : Decaying {
  template <class R> __device__ static auto value(R r) { return r.math.decay(r.length(LOG2E)); }
  template <class R> __device__ static auto slope(R r) { return value(r) * Linear::slope(r); }
};

struct Matern32 : Decaying {
  template <class R>
  __device__ static auto value(R r) {
    const auto t = terms(r, SQRT3);
    return t.decayed(1 + t.a);
  }
  template <class R> __device__ static auto slope(R r) { return terms(r, SQRT3).decayed(-3); }
};

struct Matern52 : Decaying {
  template <class R>
  __device__ static auto value(R r) {
    const auto t = terms(r, SQRT5);
    return t.decayed(1 + t.a * (1 + t.a * typename R::Real(1.0 / 3)));
  }
  template <class R>
  __device__ static auto slope(R r) {
    const auto t = terms(r, SQRT5);
    return t.decayed(typename R::Real(-5.0 / 3) * (1 + t.a));
  }
};

// phi itself or, for SLOPE, its slope, which is 0 at distance 0.
template <class Kernel, bool SLOPE = false, class R>
__device__ inline typename R::Real radial(R r) {
  if constexpr (SLOPE) return r.distance2 == 0 ? 0 : Kernel::slope(r);
  else return Kernel::factor(r.epsilon2) * Kernel::value(r);
}

}  // namespace gk
