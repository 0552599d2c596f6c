// Copies images with any strides to channels last, and extends them by an edge mode as it does so:
//
//   packed[image][i][j][group][channel] = x[image][group][channel][fold(i - top)][fold(j - left)]
//
// A block moves a square of pixels by channels through shared memory, so that its reads run along
// whichever is closer in `x` and its writes along the channels. Limited by memory.
#include "common/index.cuh"
#include "conv/edges.cuh"

namespace gk {

constexpr int REPACK_THREADS = 256, REPACK_SIDE = 64;

struct Margin {
  Divisor extended;
  i64 size, before;
};

struct Repack {
  Planes strides;
  Margin rows, columns;
  Divisor channels, depth_tiles;  // the depth is groups * channels
  i64 pixels, depth;
  Mode mode;
  i64 channels_closer;
};

// W is an unsigned integer of the element's size.
template <class W>
__global__ void __launch_bounds__(REPACK_THREADS)
repack(W* __restrict__ packed, const W* __restrict__ x, const __grid_constant__ Repack plan) {
  constexpr int SIDE = REPACK_SIDE, AT_ONCE = REPACK_THREADS / SIDE;
  __shared__ W square[SIDE][SIDE + (sizeof(W) == 2 ? 2 : 1)];
  __shared__ i64 offsets[2][SIDE];  // of the pixels and of the channels; past the end, of the last
  i64 block = blockIdx.x;
  const i64 first_channel = plan.depth_tiles.pop(block) * SIDE, first_pixel = block * SIDE;
  const int fast = threadIdx.x % SIDE, slow = threadIdx.x / SIDE;
  if (slow == 0) {
    i64 image = smaller(first_pixel + fast, plan.pixels - 1);
    const i64 j = fold(plan.columns.extended.pop(image) - plan.columns.before, plan.columns.size, plan.mode);
    const i64 i = fold(plan.rows.extended.pop(image) - plan.rows.before, plan.rows.size, plan.mode);
    offsets[0][fast] = image * plan.strides.image + i * plan.strides.row + j * plan.strides.column;
  } else if (slow == 1) {
    i64 group = smaller(first_channel + fast, plan.depth - 1);
    const i64 channel = plan.channels.pop(group);
    offsets[1][fast] = plan.strides(0, group, channel);
  }
  __syncthreads();

  const bool turned = !plan.channels_closer;
  const W* mine = x + offsets[!turned][fast];
  W held[SIDE / AT_ONCE];
#pragma unroll
  for (int i = 0; i < SIDE / AT_ONCE; ++i) held[i] = mine[offsets[turned][slow + i * AT_ONCE]];
#pragma unroll
  for (int i = 0; i < SIDE / AT_ONCE; ++i) {
    (turned ? square[fast][slow + i * AT_ONCE] : square[slow + i * AT_ONCE][fast]) = held[i];
  }
  __syncthreads();

  if (first_channel + fast >= plan.depth) return;
  W* corner = packed + first_pixel * plan.depth + first_channel + fast;
#pragma unroll
  for (int pixel = slow; pixel < SIDE; pixel += AT_ONCE) {
    if (first_pixel + pixel < plan.pixels) corner[pixel * plan.depth] = square[pixel][fast];
  }
}

}  // namespace gk
