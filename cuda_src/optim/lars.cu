// One LARS step for any number of tensors:
//
//   r = coeff |p| / (|g| + decay |p| + epsilon),   v = momentum v + rate r (g + decay p),   p -= v
//
// A table on the device lists the tensors, and a block takes one chunk of one of them.
//   lars_squares   reads p and g, and writes each chunk's sums of squares
//   lars_rates     adds them in a fixed order, a block to a tensor, and vetoes a non-finite step
//   lars_update    reads p, g and v and writes p and v; it goes backwards, to find the end in L2
// That is 28 bytes for a float32 parameter, and memory is the limit.
#include "common/index.cuh"
#include "common/pack.cuh"
#include "common/reduce.cuh"
#include "optim/norm.cuh"

namespace gk {

constexpr int LARS_THREADS = 256, LARS_PACKS = 4, LARS_PACK = 4;
constexpr int LARS_CHUNK = LARS_THREADS * LARS_PACKS * LARS_PACK;

enum Role { PARAM, VELOCITY, MASTER, GRAD };

struct Tensor {
  void* data[3];  // by Role; the gradients have a table of their own, as they move between steps
  i64 size, first_chunk, chunks;
  i64 first_axis, rank;  // in the table of axes; rank 0 if all four arrays are contiguous
};

struct Tables {
  const Tensor* tensors;
  const Axis<4>* axes;
  const int* tensor_of_chunk;
};

// One value from the host, or one or many on the device.
struct Setting {
  f64 value;
  const f64* values;
  i64 stride;

  __device__ f64 operator[](i64 tensor) const { return values ? values[tensor * stride] : value; }
};

struct ChunkSquares {
  Squares weights, grads;

  __device__ ChunkSquares& operator+=(ChunkSquares other) {
    weights += other.weights, grads += other.grads;
    return *this;
  }
};

// What the update needs for one tensor. Its rate is `rate * boost`, which may exceed a float.
struct Rates {
  f64 rate, boost, decay, rescale;
};

// The elements of one chunk. Thread t has pack p at (p * LARS_THREADS + t) * LARS_PACK, whatever
// the layout or alignment, so that neither changes the order of a sum.
struct Chunk {
  Tensor tensor;
  const Axis<4>* axes;
  void* grad;
  i64 index, start;
  bool whole;  // full, contiguous and aligned

  __device__ Chunk(i64 chunk, Tables tables, void* const* grads) {
    index = tables.tensor_of_chunk[chunk];
    tensor = tables.tensors[index];
    axes = tables.axes + tensor.first_axis;
    grad = grads[index];
    start = (chunk - tensor.first_chunk) * LARS_CHUNK;
    const u64 addresses =
        u64(tensor.data[0]) | u64(tensor.data[1]) | u64(tensor.data[2]) | u64(grad);
    whole = tensor.rank == 0 && start + LARS_CHUNK <= tensor.size && addresses % 16 == 0;
  }

  template <Role ROLE, class T>
  __device__ T* base() const {
    if constexpr (ROLE == GRAD) return static_cast<T*>(grad);
    else return static_cast<T*>(tensor.data[ROLE]);
  }

  __device__ i64 first(int p) const { return start + (p * LARS_THREADS + threadIdx.x) * LARS_PACK; }

  template <Role ROLE, class T>
  __device__ T& element(i64 i) const {
    if (tensor.rank == 0) return base<ROLE, T>()[i];
    return at_byte(base<ROLE, T>(), locate(i, axes, tensor.rank).of[ROLE]);
  }

  // Zeros past the tensor's end.
  template <bool WHOLE, Role ROLE, class T>
  __device__ Pack<T, LARS_PACK> load(int p) const {
    Pack<T, LARS_PACK> pack;
    if constexpr (WHOLE) {
      pack = load_pack<LARS_PACK, true>(base<ROLE, T>() + first(p));
    } else {
#pragma unroll
      for (int i = 0; i < LARS_PACK; ++i) {
        pack.at[i] = first(p) + i < tensor.size ? element<ROLE, T>(first(p) + i) : T{};
      }
    }
    return pack;
  }

  template <bool WHOLE, Role ROLE, class T>
  __device__ void store(int p, Pack<T, LARS_PACK> pack) const {
    if constexpr (WHOLE) {
      store_pack(base<ROLE, T>() + first(p), pack);
    } else {
#pragma unroll
      for (int i = 0; i < LARS_PACK; ++i) {
        if (first(p) + i < tensor.size) element<ROLE, T>(first(p) + i) = pack.at[i];
      }
    }
  }
};

// The type of a step's arithmetic, for a parameter of type P and a gradient of type G.
template <class P, class G> using Wider = select<same<G, f64>, f64, Acc<P>>;

// This thread's share of the sum of (scale * element)^2.
template <bool WHOLE, Role ROLE, class T, class A>
__device__ inline A thread_squares(const Chunk& chunk, A scale) {
  A sum = 0;
#pragma unroll (WHOLE ? LARS_PACKS : 1)
  for (int p = 0; p < LARS_PACKS; ++p) {
    const Pack<T, LARS_PACK> pack = chunk.load<WHOLE, ROLE, T>(p);
#pragma unroll
    for (const T element : pack.at) {
      const A scaled = convert<A>(element) * scale;
      sum = fma(scaled, scaled, sum);
    }
  }
  return sum;
}

// The block's sum of squares, given the plain one. Zeros and extreme values take a second look.
template <Role ROLE, class T, class A>
__device__ inline Squares safe_squares(const Chunk& chunk, A plain) {
  const int exponent = safe_exponent(plain);
  if (exponent == 0) return {plain, 0};
  const A scale = ldexp(1.0, -exponent);
  const A share = chunk.whole ? thread_squares<true, ROLE, T>(chunk, scale)
                              : thread_squares<false, ROLE, T>(chunk, scale);
  return {block_sum<LARS_THREADS>(share), exponent};
}

template <class A>
struct Both {
  A first, second;

  __device__ Both& operator+=(Both other) {
    return *this = {first + other.first, second + other.second};
  }
};

// P and G are the types of the parameter and the gradient. A master is float32.
template <class P, class G, bool HAS_MASTER>
__global__ void __launch_bounds__(LARS_THREADS, 2)
lars_squares(i64 first_chunk, Tables tables, void* const* grads, ChunkSquares* squares,
             bool* applied) {
  using W = select<HAS_MASTER, f32, P>;
  constexpr Role WEIGHT = HAS_MASTER ? MASTER : PARAM;
  const i64 index = first_chunk + blockIdx.x;
  const Chunk chunk(index, tables, grads);
  const Wider<P, G> one = 1;
  Both<Wider<P, G>> plain;
  if (chunk.whole) {
    plain = {thread_squares<true, WEIGHT, W>(chunk, one),
             thread_squares<true, GRAD, G>(chunk, one)};
  } else {
    plain = {thread_squares<false, WEIGHT, W>(chunk, one),
             thread_squares<false, GRAD, G>(chunk, one)};
  }
  plain = block_sum<LARS_THREADS>(plain);
  const ChunkSquares safe = {safe_squares<WEIGHT, W>(chunk, plain.first),
                             safe_squares<GRAD, G>(chunk, plain.second)};
  if (threadIdx.x == 0) squares[index] = safe;
  if (threadIdx.x == 0 && index == 0) *applied = true;
}

struct Settings {
  Setting learning_rate, decay, rescale, adapt;
  f64 coeff, epsilon;
  i64 skip_nonfinite;
};

template <int THREADS>
__global__ void __launch_bounds__(THREADS)
lars_rates(Tables tables, const ChunkSquares* squares, Settings settings, Rates* rates,
           bool* applied) {
  const i64 t = blockIdx.x, first = tables.tensors[t].first_chunk,
            chunks = tables.tensors[t].chunks;
  ChunkSquares total = {Squares::zero(), Squares::zero()};
#pragma unroll 4
  for (i64 i = threadIdx.x; i < chunks; i += THREADS) total += squares[first + i];
  total = block_sum<THREADS>(total);
  if (threadIdx.x != 0) return;

  const f64 decay = settings.decay[t], rescale = settings.rescale[t];
  const f64 weight_norm = sqrt(total.weights.value),
            grad_norm = sqrt(total.grads.value) * fabs(rescale);
  if (settings.skip_nonfinite && !isfinite(grad_norm)) *applied = false;
  f64 rate = settings.learning_rate[t];
  if (settings.adapt[t] != 0 && weight_norm > 0 && grad_norm > 0) {
    // Dividing through by |p| leaves only ratios, which are finite even if the norms are not.
    const f64 ratio =
        ldexp(grad_norm / weight_norm, int(total.grads.exponent - total.weights.exponent));
    const f64 floor = ldexp(settings.epsilon / weight_norm, int(-total.weights.exponent));
    rate *= settings.coeff / (ratio + decay + floor);
  }
  int exponent = 0;
  if (isfinite(rate)) frexp(rate, &exponent);
  rates[t] = {ldexp(rate, -(exponent / 2)), ldexp(1.0, exponent / 2), decay, rescale};
}

template <bool WHOLE, class P, class G, bool HAS_MASTER>
__device__ inline void update_chunk(const Chunk& chunk, Rates rates, f64 momentum) {
  using V = Acc<P>;
  using W = select<HAS_MASTER, f32, P>;
  using A = Wider<P, G>;
  constexpr int BATCH = WHOLE ? 2 : 1;  // packs in flight for each array
  const A rate = rates.rate, boost = rates.boost, decay = rates.decay, rescale = rates.rescale;
#pragma unroll 1
  for (int first = 0; first < LARS_PACKS; first += BATCH) {
    Pack<W, LARS_PACK> w[BATCH];
    Pack<G, LARS_PACK> g[BATCH];
    Pack<V, LARS_PACK> v[BATCH];
#pragma unroll
    for (int b = 0; b < BATCH; ++b) {
      w[b] = chunk.load<WHOLE, HAS_MASTER ? MASTER : PARAM, W>(first + b);
      g[b] = chunk.load<WHOLE, GRAD, G>(first + b);
      v[b] = chunk.load<WHOLE, VELOCITY, V>(first + b);
    }
#pragma unroll
    for (int b = 0; b < BATCH; ++b) {
      Pack<P, LARS_PACK> p;
#pragma unroll
      for (int i = 0; i < LARS_PACK; ++i) {
        const V weight = widen(w[b].at[i]);
        const A pull = fma(rescale, convert<A>(g[b].at[i]), mul(decay, A(weight)));
        v[b].at[i] = fma(A(momentum), A(v[b].at[i]), mul(mul(rate, pull), boost));
        w[b].at[i] = convert<W>(sub(weight, v[b].at[i]));
        p.at[i] = convert<P>(w[b].at[i]);
      }
      chunk.store<WHOLE, PARAM>(first + b, p);
      chunk.store<WHOLE, VELOCITY>(first + b, v[b]);
      if constexpr (HAS_MASTER) chunk.store<WHOLE, MASTER>(first + b, w[b]);
    }
  }
}

template <class P, class G, bool HAS_MASTER>
__global__ void __launch_bounds__(LARS_THREADS, 2)
lars_update(i64 last_chunk, Tables tables, void* const* grads, const Rates* rates, f64 momentum,
            const bool* applied) {
  const Chunk chunk(last_chunk - blockIdx.x, tables, grads);
  if (!*applied) return;
  if (chunk.whole) update_chunk<true, P, G, HAS_MASTER>(chunk, rates[chunk.index], momentum);
  else update_chunk<false, P, G, HAS_MASTER>(chunk, rates[chunk.index], momentum);
}

}  // namespace gk
