// Inline PTX behind plain functions; that of the GEMM core is in ptx_tensor.cuh. The host emulator supplies its own.
#pragma once
#ifdef __CUDACC__

namespace gk::ptx {

// ElementwiseKernel compiles with -ftz=true, which flushes float subnormals in C++ arithmetic but
// leaves inline PTX alone. A formula written with these gives the same bits under either setting.
__device__ inline float sub(float a, float b) {
  asm("sub.rn.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
  return a;
}

__device__ inline float mul(float a, float b) {
  asm("mul.rn.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
  return a;
}

__device__ inline float fma(float a, float b, float c) {
  asm("fma.rn.f32 %0, %0, %1, %2;" : "+f"(a) : "f"(b), "f"(c));
  return a;
}

__device__ inline double f32_to_f64(float a) {
  double wide;
  asm("cvt.f64.f32 %0, %1;" : "=d"(wide) : "f"(a));
  return wide;
}

__device__ inline float f64_to_f32(double a) {
  float narrow;
  asm("cvt.rn.f32.f64 %0, %1;" : "=f"(narrow) : "d"(a));
  return narrow;
}

// Within 2^-22.9 of the truth, for a normal argument.
__device__ inline float rsqrt(float a) {
  asm("rsqrt.approx.ftz.f32 %0, %0;" : "+f"(a));
  return a;
}

// These are good to about 2^-22, and flush subnormals.
__device__ inline float sqrt(float a) {
  asm("sqrt.approx.ftz.f32 %0, %0;" : "+f"(a));
  return a;
}

__device__ inline float reciprocal(float a) {
  asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(a));
  return a;
}

__device__ inline float exp2(float a) {
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(a));
  return a;
}

__device__ inline float log2(float a) {
  asm("lg2.approx.ftz.f32 %0, %0;" : "+f"(a));
  return a;
}

// First guesses of 20 bits, which read and write only the high word of a double.
__device__ inline double rough_rsqrt(double a) {
  asm("rsqrt.approx.ftz.f64 %0, %0;" : "+d"(a));
  return a;
}

__device__ inline double rough_reciprocal(double a) {
  asm("rcp.approx.ftz.f64 %0, %0;" : "+d"(a));
  return a;
}

template <class T>
__device__ inline T* dynamic_shared() {
  extern __shared__ uint4 words[];
  return reinterpret_cast<T*>(words);
}

// `origin + index`. Given that sum in C++, the compiler adds up the parts of the origin afresh.
template <class T>
__device__ inline const T* element(const T* origin, int index) {
  asm("mad.wide.s32 %0, %1, %2, %0;" : "+l"(origin) : "r"(index), "n"(sizeof(T)));
  return origin;
}

// A word of global memory that no one writes or, with no read, zero. A conditional load in C++ draws
// the whole sum for its address under the condition, where it is not shared with its neighbours'.
template <class W>
__device__ inline W load_or_zero(const void* global, bool load) {
  W word = {};
#define GK_LOAD(FORM, ADDRESS, CONDITION, ...)                                                       \
  asm("{ .reg .pred p; setp.ne.b32 p, " CONDITION ", 0; @p ld.global.nc" FORM ", [" ADDRESS "]; }" \
      : __VA_ARGS__ : "l"(global), "r"(int(load)))
  if constexpr (sizeof(W) == 2) GK_LOAD(".b16 %0", "%1", "%2", "+h"(word));
  else if constexpr (sizeof(W) == 4) GK_LOAD(".b32 %0", "%1", "%2", "+r"(word));
  else if constexpr (sizeof(W) == 8) GK_LOAD(".v2.b32 {%0,%1}", "%2", "%3", "+r"(word.x), "+r"(word.y));
  else GK_LOAD(".v4.b32 {%0,%1,%2,%3}", "%4", "%5", "+r"(word.x), "+r"(word.y), "+r"(word.z), "+r"(word.w));
#undef GK_LOAD
  return word;
}

// A conditional store with no branch around it.
template <class W>
__device__ inline void store_if(void* global, W word, bool store) {
#define GK_STORE(TYPE, VALUE, ...)                                                                 \
  asm volatile("{ .reg .pred p; setp.ne.b32 p, %1, 0; @p st.global" TYPE " [%0], " VALUE "; }" \
               ::"l"(global), "r"(int(store)), __VA_ARGS__)
  if constexpr (sizeof(W) == 2) GK_STORE(".b16", "%2", "h"(word));
  else if constexpr (sizeof(W) == 4) GK_STORE(".b32", "%2", "r"(word));
  else if constexpr (sizeof(W) == 8) GK_STORE(".v2.b32", "{%2,%3}", "r"(word.x), "r"(word.y));
  else GK_STORE(".v4.b32", "{%2,%3,%4,%5}", "r"(word.x), "r"(word.y), "r"(word.z), "r"(word.w));
#undef GK_STORE
}

// Makes the compiler take `value` as changed here, so that no use of it moves up past this point.
__device__ inline void pin(float& value) { asm volatile("" : "+f"(value)::"memory"); }
__device__ inline void pin(int& value) { asm volatile("" : "+r"(value)); }

// Starts a copy from global to shared memory or, with no read, of a zero. `wait_for_copies` ends it.
// Before Ampere it waits.
template <class T>
__device__ inline void copy_async(T* shared, const T* global, bool copy = true) {
#if __CUDA_ARCH__ >= 800
  const unsigned to = __cvta_generic_to_shared(shared), bytes = copy ? sizeof(T) : 0;
  asm volatile("cp.async.ca.shared.global [%0], [%1], %2, %3;" ::"r"(to), "l"(global), "n"(sizeof(T)), "r"(bytes));
#else
  *shared = copy ? *global : T{};
#endif
}

__device__ inline void wait_for_copies() {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.wait_all;" ::: "memory");
#endif
}

__device__ inline float f16_to_f32(unsigned short bits) {
  float wide;
  asm("cvt.f32.f16 %0, %1;" : "=f"(wide) : "h"(bits));
  return wide;
}

__device__ inline unsigned short f32_to_f16(float a) {
  unsigned short bits;
  asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(a));
  return bits;
}

#if __CUDA_ARCH__ >= 800
__device__ inline unsigned short f32_to_bf16(float a) {
  unsigned short bits;
  asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(bits) : "f"(a));
  return bits;
}
#endif

}  // namespace gk::ptx

#endif
