// A queue in shared memory, from the loading warps to the multiplying ones.
#pragma once
#include "common/ptx_tensor.cuh"

namespace gk {

// The threads in each role.
constexpr int LOADERS = 256, MULTIPLIERS = 256;

// A thread's place in a ring, and the parity of its lap.
template <int SLOTS>
struct Cursor {
  u32 slot = 0, lap = 0;

  __device__ void advance() {
    if (++slot == SLOTS) slot = 0, lap ^= 1;
  }
};

template <int SLOTS>
struct Ring {
  u64 filled[SLOTS], emptied[SLOTS];

  // A slot is full once every loading warp has called `publish`, and `copiers` threads `publish_copies`.
  __device__ void init(bool published, int copiers) {
    for (int slot = 0; slot < SLOTS; ++slot) {
      ptx::init_barrier(filled + slot, published * LOADERS / 32 + copiers);
      ptx::init_barrier(emptied + slot, MULTIPLIERS / 32);
    }
  }

  __device__ void wait_for_room(Cursor<SLOTS> at) { ptx::wait_out_phase(emptied + at.slot, at.lap ^ 1); }
  __device__ void publish(Cursor<SLOTS> at) { arrive_as_warp(filled + at.slot); }
  __device__ void publish_copies(Cursor<SLOTS> at) { ptx::arrive_after_copies(filled + at.slot); }

  __device__ void wait_for_data(Cursor<SLOTS> at) { ptx::wait_out_phase(filled + at.slot, at.lap); }
  __device__ void release(u32 slot) { arrive_as_warp(emptied + slot); }

  __device__ static void arrive_as_warp(u64* barrier) {
    __syncwarp();
    if (threadIdx.x % 32 == 0) ptx::arrive(barrier);
  }
};

}  // namespace gk
