// The elementary functions that radial kernels need, for arguments that are not negative.
// `decay(x)` is 2^-x. Subnormal arguments and results may be flushed to zero.
#pragma once
#include "common/numeric.cuh"

namespace gk {

// One instruction each in float, and the CUDA library's in double.
struct PlainMath {
  __device__ f32 root(f32 a) const { return ptx::sqrt(a); }
  __device__ f32 inverse_root(f32 a) const { return ptx::rsqrt(a); }
  __device__ f32 inverse(f32 a) const { return ptx::reciprocal(a); }
  __device__ f32 decay(f32 a) const { return ptx::exp2(-a); }
  __device__ f32 log2(f32 a) const { return ptx::log2(a); }
  __device__ f64 root(f64 a) const { return ::sqrt(a); }
  __device__ f64 inverse_root(f64 a) const { return ::rsqrt(a); }
  __device__ f64 inverse(f64 a) const { return 1 / a; }
  __device__ f64 decay(f64 a) const { return ::exp2(-a); }
  __device__ f64 log2(f64 a) const { return ::log2(a); }
};

enum Table { NO_TABLE, DECAY_TABLE, LOG_TABLE };

// Doubles to within a few units in the last place, in a third of the library's instructions and
// with no branch. Special cases are tested on the high word, which costs no double instruction.
// Each table entry is repeated across the banks of shared memory, so that lookups never conflict.
template <Table TABLE>
struct TabledMath {
  static constexpr int DECAYS = 64, LOGS = 128;
  static constexpr f64 LN2 = 0.6931471805599453;
  static constexpr f64 ROUNDER = 0x1.8p52;  // adding it leaves the nearest integer in the low word

  struct alignas(16) Log {
    f64 inverse, log2;  // of the middle of one 128th of [1, 2)
  };
  const f64* decays;
  const Log* logs;

  // Every thread of the block must call this.
  __device__ TabledMath() {
    if constexpr (TABLE == DECAY_TABLE) {
      __shared__ f64 table[DECAYS][16];
      for (int i = threadIdx.x; i < DECAYS; i += blockDim.x) {
        const f64 entry = ::exp2(f64(i) / DECAYS);
        for (int copy = 0; copy < 16; ++copy) table[i][(copy + i) % 16] = entry;
      }
      decays = &table[0][threadIdx.x % 16];
    } else if constexpr (TABLE == LOG_TABLE) {
      __shared__ Log table[LOGS][8];
      for (int i = threadIdx.x; i < LOGS; i += blockDim.x) {
        const f64 inverse = 1 / (1 + (i + 0.5) / LOGS);
        const Log entry = {inverse, -::log2(inverse)};
        for (int copy = 0; copy < 8; ++copy) table[i][(copy + i) % 8] = entry;
      }
      logs = &table[0][threadIdx.x % 8];
    }
    __syncthreads();
  }

  // Whether a first guess is 0, infinite or NaN, which refining would spoil.
  __device__ static bool is_final(f64 guess) {
    return u32(__double2hiint(guess)) - 1 >= 0x7fefffffu;
  }

  // With e = 1 - a y^2, the inverse root is y (1 + e/2 + 3 e^2/8 + ...).
  __device__ f64 inverse_root(f64 a) const {
    const f64 y = ptx::rough_rsqrt(a), e = fma(-a, y * y, 1.0);
    return is_final(y) ? y : fma(y * e, fma(e, 0.375, 0.5), y);
  }

  __device__ f64 root(f64 a) const {
    const f64 y = ptx::rough_rsqrt(a), guess = a * y, e = fma(-guess, y, 1.0);
    return is_final(y) ? a : fma(guess * e, fma(e, 0.375, 0.5), guess);
  }

  __device__ f64 inverse(f64 a) const {
    const f64 y = ptx::rough_reciprocal(a), e = fma(-a, y, 1.0);
    return is_final(y) ? y : fma(y, fma(e, e, e), y);
  }

  // 2^-a = 2^(k / 64) e^(f ln 2 / 64), with k an integer and |f| <= 1/2.
  __device__ f64 decay(f64 a) const {
    constexpr f64 C = LN2 / DECAYS;
    const u32 high = __double2hiint(a), cap = 0x40a00000;  // 2048, where the result is already 0
    a = __hiloint2double(high - cap <= 0x7ff00000 - cap ? cap : high, __double2loint(a));
    const f64 rounded = fma(a, -f64(DECAYS), ROUNDER), f = fma(a, -f64(DECAYS), ROUNDER - rounded);
    const int k = __double2loint(rounded);
    f64 series = fma(f, C * C * C * C * C / 120, C * C * C * C / 24);
    series = fma(f, fma(f, fma(f, series, C * C * C / 6), C * C / 2), C);
    const f64 power = __hiloint2double(u32(larger((k >> 6) + 1023, 0)) << 20, 0);
    return fma(f, series, 1.0) * (decays[(k & (DECAYS - 1)) * 16] * power);
  }

  // For a normal number, 2^k m: k + log2(c) + log2(1 + r), with c from the table and r = m / c - 1.
  // An infinity or NaN gives a finite value, so the caller's formula must carry those itself.
  __device__ f64 log2(f64 a) const {
    constexpr f64 C = 1 / LN2;
    const u32 high = __double2hiint(a);
    const Log entry = logs[(high >> 13 & (LOGS - 1)) * 8];
    const f64 m = __hiloint2double((high & 0xfffff) | 0x3ff00000, __double2loint(a));
    const f64 r = fma(m, entry.inverse, -1.0);
    f64 series = fma(r, fma(r, -C / 6, C / 5), -C / 4);
    series = fma(r, fma(r, fma(r, series, C / 3), -C / 2), C);
    return fma(r, series, f64(int(high >> 20) - 1023) + entry.log2);
  }
};

}  // namespace gk
