// r = 1 / sqrt(d^2 + beta^2) with d = x - mu, and its derivatives -d r^3, d r^3 and -beta r^3,
// as formulas for common/map.cuh. Limited by memory.
//
// Where the sum of squares is nowhere near overflow or underflow, this is four instructions.
// Elsewhere it is redone out of line, in double and scaled by a power of two.
#include "common/map.cuh"

namespace gk {

// The terms, with d and beta multiplied by `scale` and so r divided by it.
struct Rescaled {
  f64 d, beta, r, scale;

  __device__ Rescaled(f64 x, f64 mu, f64 width) {
    const f64 size = fmax(fabs(x - mu), fabs(width));
    scale = size > 0x1p300 ? 0x1p-600 : size < 0x1p-300 ? 0x1p600 : 1.0;
    d = scale < 1 ? sub(mul(x, scale), mul(mu, scale)) : mul(x - mu, scale);  // x - mu can overflow
    beta = mul(width, scale);
    r = rsqrt(fma(d, d, mul(beta, beta)));
  }
};

__device__ __noinline__ f64 rescaled_value(f64 x, f64 mu, f64 beta) {
  const Rescaled terms(x, mu, beta);
  return terms.r * terms.scale;
}

__device__ __noinline__ f64 rescaled_slope(f64 dout, f64 x, f64 mu, f64 beta, bool along_beta) {
  const Rescaled terms(x, mu, beta);
  const f64 cosine = terms.r == 0 ? 0 : (along_beta ? terms.beta : terms.d) * terms.r;
  return cosine * terms.r * terms.r * terms.scale * dout * terms.scale;
}

__device__ inline bool is_moderate(f32 squares) { return squares > 0x1p-80f && squares < 0x1p80f; }
__device__ inline bool is_moderate(f64 squares) { return squares > 0x1p-600 && squares < 0x1p600; }

template <class A>
__device__ inline A squares(A x, A mu, A beta) {
  return fma(sub(x, mu), sub(x, mu), mul(beta, beta));
}

struct InverseMultiquadric {
  template <class A>
  __device__ static bool is_quick(A x, A mu, A beta) { return is_moderate(squares(x, mu, beta)); }

  template <class A>
  __device__ static A quick(A x, A mu, A beta) { return rsqrt(squares(x, mu, beta)); }

  template <class A>
  __device__ static A careful(A x, A mu, A beta) {
    return convert<A>(rescaled_value(convert<f64>(x), convert<f64>(mu), convert<f64>(beta)));
  }
};

enum Wrt { WRT_X, WRT_MU, WRT_BETA };

template <Wrt WRT>
struct InverseMultiquadricGrad {
  static constexpr int SIGN = WRT == WRT_MU ? 1 : -1;

  template <class A>
  __device__ static bool is_quick(A, A x, A mu, A beta) {
    return is_moderate(squares(x, mu, beta));
  }

  template <class A>
  __device__ static A quick(A dout, A x, A mu, A beta) {
    const A r = rsqrt(squares(x, mu, beta)), cosine = mul(WRT == WRT_BETA ? beta : sub(x, mu), r);
    return mul(mul(mul(cosine, r), SIGN * r), dout);
  }

  template <class A>
  __device__ static A careful(A dout, A x, A mu, A beta) {
    return convert<A>(rescaled_slope(SIGN * convert<f64>(dout), convert<f64>(x), convert<f64>(mu),
                                     convert<f64>(beta), WRT == WRT_BETA));
  }
};

}  // namespace gk
