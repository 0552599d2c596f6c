// The element types, and conversions between any two of them. No CUDA header is needed.
#pragma once
#include "common/ptx.cuh"

namespace gk {

using i8 = signed char;
using i16 = short;
using i32 = int;
using i64 = long long;
using u8 = unsigned char;
using u16 = unsigned short;
using u32 = unsigned;
using u64 = unsigned long long;
using f32 = float;
using f64 = double;

// The 16-bit types are for storage alone: arithmetic is done on what `widen` gives.
struct f16 { u16 bits; };
struct bf16 { u16 bits; };

template <class R>
struct alignas(2 * sizeof(R)) Complex {
  R re, im;
  __device__ Complex& operator+=(Complex other) { return *this = {re + other.re, im + other.im}; }
  __device__ Complex operator*(Complex b) const {
    return {re * b.re - im * b.im, re * b.im + im * b.re};
  }
};
using c64 = Complex<f32>;
using c128 = Complex<f64>;

template <class A, class B> inline constexpr bool same = false;
template <class A> inline constexpr bool same<A, A> = true;
template <class T> inline constexpr bool is_half = same<T, f16> || same<T, bf16>;
template <class T> inline constexpr bool is_complex = same<T, c64> || same<T, c128>;

template <bool FIRST, class A, class B> struct Select { using type = A; };
template <class A, class B> struct Select<false, A, B> { using type = B; };
template <bool FIRST, class A, class B> using select = typename Select<FIRST, A, B>::type;

// The type in which arithmetic on T is done.
template <class T> using Acc = select<is_half<T>, f32, T>;

template <class A> using Real = select<same<A, c64>, f32, select<same<A, c128>, f64, A>>;

template <class A>
__device__ inline bool is_finite(A value) {
  if constexpr (is_complex<A>) return isfinite(value.re) && isfinite(value.im);
  else return isfinite(value);
}

__device__ inline bf16 round_to_bf16(f32 value) {
#if __CUDA_ARCH__ >= 800
  return {ptx::f32_to_bf16(value)};
#else
  const u32 bits = __float_as_uint(value);
  if ((bits & 0x7fffffff) > 0x7f800000) return {0x7fff};  // rounding a NaN could carry it away
  return {u16((bits + 0x7fff + (bits >> 16 & 1)) >> 16)};  // to nearest, ties to even
#endif
}

// Rounds to nearest and keeps subnormals. Complex to real takes the real part.
template <class To, class From>
__device__ inline To convert(From value) {
  if constexpr (same<To, From>) {
    return value;
  } else if constexpr (is_complex<To>) {
    using R = decltype(To::re);
    if constexpr (is_complex<From>) return {convert<R>(value.re), convert<R>(value.im)};
    else return {convert<R>(value), 0};
  } else if constexpr (is_complex<From>) {
    return convert<To>(value.re);
  } else if constexpr (same<From, f16>) {
    return convert<To>(ptx::f16_to_f32(value.bits));
  } else if constexpr (same<From, bf16>) {
    return convert<To>(__uint_as_float(u32(value.bits) << 16));
  } else if constexpr (same<To, f16>) {
    return {ptx::f32_to_f16(convert<f32>(value))};
  } else if constexpr (same<To, bf16>) {
    return round_to_bf16(convert<f32>(value));
  } else if constexpr (same<To, f64> && same<From, f32>) {
    return ptx::f32_to_f64(value);
  } else if constexpr (same<To, f32> && same<From, f64>) {
    return ptx::f64_to_f32(value);
  } else {
    return To(value);
  }
}

template <class T>
__device__ inline Acc<T> widen(T value) { return convert<Acc<T>>(value); }

// Arithmetic that keeps subnormals whatever the compiler's flags, for either accumulator.
using ptx::fma;
using ptx::mul;
using ptx::rsqrt;
using ptx::sub;
__device__ inline f64 sub(f64 a, f64 b) { return __dsub_rn(a, b); }
__device__ inline f64 mul(f64 a, f64 b) { return __dmul_rn(a, b); }
__device__ inline f64 fma(f64 a, f64 b, f64 c) { return ::fma(a, b, c); }
__device__ inline f64 rsqrt(f64 a) { return ::rsqrt(a); }

template <class T> __device__ inline T smaller(T a, T b) { return b < a ? b : a; }
template <class T> __device__ inline T larger(T a, T b) { return a < b ? b : a; }

}  // namespace gk
