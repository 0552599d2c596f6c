// out[i] = formula(operands[i]...), in two forms that give the same bits.
//
// A formula has `quick`, which is right wherever `is_quick` holds, and `careful` for the rest.
// `map` takes contiguous arrays of any alignment and length. Each thread loads MAP_PACKS packs of
// 16 bytes before it computes; the few elements before the output's first aligned pack and after
// its last go one to a thread. Limited by memory.
// `map_element` is the body of the ElementwiseKernel that takes every other layout.
#pragma once
#include "common/index.cuh"
#include "common/pack.cuh"

namespace gk {

constexpr int MAP_THREADS = 128, MAP_PACKS = 2;

// The three kinds of operand. `pack<N, ALIGNED>(i)` gives elements i to i + N.
template <class T>
struct Dense {
  const T* data;
  template <int N> __device__ bool aligned(i64 i) const { return is_aligned<N>(data + i); }
  template <int N, bool ALIGNED>
  __device__ Pack<T, N> pack(i64 i) const { return load_pack<N, ALIGNED>(data + i); }
};

template <class A, class Holder>
struct Uniform {
  Holder holder;
  template <int N> __device__ bool aligned(i64) const { return true; }
  template <int N, bool>
  __device__ Pack<A, N> pack(i64) const {
    Pack<A, N> pack;
#pragma unroll
    for (A& element : pack.at) {
      if constexpr (same<Holder, f64>) element = convert<A>(holder);
      else element = widen(*holder);
    }
    return pack;
  }
};
template <class T> using HostScalar = Uniform<Acc<T>, f64>;
template <class T> using DeviceScalar = Uniform<Acc<T>, const T*>;

template <class Formula, class... A>
__device__ inline auto evaluate(A... values) {
  return Formula::is_quick(values...) ? Formula::quick(values...) : Formula::careful(values...);
}

// One branch for the whole pack keeps the common case straight-line code.
template <class Formula, class Out, int N, class... T>
__device__ inline Pack<Out, N> map_pack(Pack<T, N>... packs) {
  Pack<Out, N> result;
  bool quick = true;
#pragma unroll
  for (int i = 0; i < N; ++i) {
    quick &= Formula::is_quick(widen(packs.at[i])...);
    result.at[i] = convert<Out>(Formula::quick(widen(packs.at[i])...));
  }
  if (quick) return result;
#pragma unroll
  for (int i = 0; i < N; ++i) result.at[i] = convert<Out>(evaluate<Formula>(widen(packs.at[i])...));
  return result;
}

// The packs that one thread takes, of the `count` that follow the first `head` elements.
template <int N>
struct Share {
  i64 head, count, first;

  __device__ bool has(int p) const { return first + p * MAP_THREADS < count; }
  __device__ i64 start(int p) const { return head + (first + p * MAP_THREADS) * N; }

  template <class P> struct Loaded { P at[MAP_PACKS]; };

  template <bool ALIGNED, class In>
  __device__ auto load(In operand) const {
    Loaded<decltype(operand.template pack<N, ALIGNED>(0))> loaded;
#pragma unroll
    for (int p = 0; p < MAP_PACKS; ++p) {
      loaded.at[p] = operand.template pack<N, ALIGNED>(start(has(p) ? p : 0));
    }
    return loaded;
  }

  template <class Formula, class Out, class... P>
  __device__ void finish(Out* out, Loaded<P>... loaded) const {
#pragma unroll
    for (int p = 0; p < MAP_PACKS; ++p) {
      if (has(p)) store_pack(out + start(p), map_pack<Formula, Out>(loaded.at[p]...));
    }
  }
};

// Left to itself, the compiler spills some double formulas to gain occupancy that they do not need.
template <class Formula, class Out, class... In>
__global__ void __launch_bounds__(MAP_THREADS, same<Out, f64> ? 4 : 0)
map(i64 size, Out* out, In... in) {
  constexpr int N = 16 / sizeof(Out);
  const i64 head = smaller<i64>(size, -reinterpret_cast<u64>(out) % 16 / sizeof(Out));
  const i64 packs = (size - head) / N;
  const Share<N> share = {head, packs, i64(blockIdx.x) * MAP_THREADS * MAP_PACKS + threadIdx.x};
  if (share.has(0) && (in.template aligned<N>(head) && ...)) {
    share.template finish<Formula>(out, share.template load<true>(in)...);
  } else if (share.has(0)) {
    share.template finish<Formula>(out, share.template load<false>(in)...);
  }

  if (blockIdx.x == 0 && threadIdx.x < size - packs * N) {
    const i64 i = threadIdx.x < head ? threadIdx.x : packs * N + threadIdx.x;
    out[i] = map_pack<Formula, Out>(in.template pack<1, false>(i)...).at[0];
  }
}

// CuPy's own 16-bit classes flush subnormals, so arrays of type T reach it as bare u16.
template <class T, class Stored>
__device__ inline auto stored_value(Stored stored) {
  if constexpr (same<Stored, u16>) return widen(T{stored});
  else return stored;
}

template <class Formula, class T, class Out, class... In>
__device__ inline void map_element(Out& out, In... in) {
  const Acc<T> value = evaluate<Formula>(stored_value<T>(in)...);
  if constexpr (same<Out, u16>) out = convert<T>(value).bits;
  else out = value;
}

}  // namespace gk
