// The k nearest points to each target, with ties going to the lower index, listed by index.
// With `below`, a target sees only the points whose index is less than its entry there.
//
// The points are in a balanced k-d tree: node v has children 2v and 2v + 1, and leaves hold at most
// 32 points. A warp takes one target and walks the tree nearest child first, a lane to each point
// of a leaf. It keeps the best k in order in shared memory, or in `spill` if they do not fit there.
// Limited by latency.
#include "common/index.cuh"

namespace gk {

struct Tree {
  const f64* points;  // (dims, leaves * leaf_size), in the tree's order
  const i32* indices;  // of those points; NOBODY for padding
  const f64* boxes;   // (2 * leaves, 2, dims): each node's lowest and highest corner
  i64 dims, leaves, leaf_size;
};

constexpr i32 NOBODY = 0x7fffffff;

struct Candidate {
  f64 distance2;
  i64 index;

  __device__ bool operator<(Candidate other) const {
    return distance2 < other.distance2 || (distance2 == other.distance2 && index < other.index);
  }
};

// Unfused, so that NumPy finds the same ties and no point is nearer than its box.
__device__ inline f64 add_square(f64 sum, f64 a) { return __dadd_rn(sum, __dmul_rn(a, a)); }

__device__ inline f64 distance2_to_box(const Tree& tree, const f64* target, i64 node) {
  const f64 *low = tree.boxes + 2 * node * tree.dims, *high = low + tree.dims;
  f64 sum = 0;
  for (int d = 0; d < tree.dims; ++d) {
    sum = add_square(sum, fmax(fmax(low[d] - target[d], target[d] - high[d]), 0.0));
  }
  return sum;
}

// Drops the worst of the sorted list. Going from the end, each slot takes its own or a better one.
__device__ inline void insert(Candidate* best, int k, Candidate candidate) {
  for (int last = k - 1; last >= 0; last -= 32) {
    const int slot = last - int(threadIdx.x);
    const bool changes = slot >= 0 && candidate < best[slot];
    const Candidate next =
        changes && slot > 0 && candidate < best[slot - 1] ? best[slot - 1] : candidate;
    const u32 changed = __ballot_sync(~0u, changes);
    __syncwarp();
    if (changes) best[slot] = next;
    __syncwarp();
    if (changed != ~0u) break;
  }
}

template <bool IN_SHARED>
__global__ void __launch_bounds__(32)
nearest(i32* __restrict__ out, const f64* __restrict__ targets, const i64* __restrict__ below,
        i64 count, i64 k, Tree tree, Candidate* spill) {
  Candidate* best = IN_SHARED ? ptx::dynamic_shared<Candidate>() : spill + blockIdx.x * k;
  const int lane = threadIdx.x;
  for (i64 q = blockIdx.x; q < count; q += gridDim.x) {
    const f64* target = targets + q * tree.dims;
    const i64 limit = below ? below[q] : NOBODY;
    __syncwarp();
    for (int slot = lane; slot < k; slot += 32)
      best[slot] = {__hiloint2double(0x7ff00000, 0), NOBODY};
    __syncwarp();

    // The stack of nodes still to visit lives in registers: lane h has the entry at height h.
    i32 stacked_node = 1;
    f64 stacked_bound = 0;
    for (int height = 1; height > 0;) {
      --height;
      i64 node = __shfl_sync(~0u, stacked_node, height);
      f64 bound = __shfl_sync(~0u, stacked_bound, height);
      const f64 worst = best[k - 1].distance2;
      for (; node < tree.leaves && bound <= worst; ++height) {
        const f64 own = distance2_to_box(tree, target, 2 * node + lane % 2);
        const f64 left = __shfl_sync(~0u, own, 0), right = __shfl_sync(~0u, own, 1);
        node = 2 * node + (right < left);
        bound = smaller(left, right);
        if (lane == height) stacked_node = node ^ 1, stacked_bound = larger(left, right);
      }
      if (bound > worst) continue;

      const i64 point =
          (node - tree.leaves) * tree.leaf_size + smaller<i64>(lane, tree.leaf_size - 1);
      Candidate mine = {0, lane < tree.leaf_size ? tree.indices[point] : NOBODY};
      for (int d = 0; d < tree.dims; ++d) {
        const f64 coordinate = tree.points[d * tree.leaves * tree.leaf_size + point];
        mine.distance2 = add_square(mine.distance2, target[d] - coordinate);
      }
      while (const u32 better = __ballot_sync(~0u, mine.index < limit && mine < best[k - 1])) {
        const int from = __ffs(better) - 1;
        insert(best, k,
               {__shfl_sync(~0u, mine.distance2, from), __shfl_sync(~0u, mine.index, from)});
        if (lane == from) mine.index = NOBODY;
      }
    }

    for (int slot = lane; slot < k; slot += 32) {
      const i32 index = best[slot].index;
      int rank = 0;
      for (int other = 0; other < k; ++other) rank += i32(best[other].index) < index;
      out[q * k + rank] = index;
    }
  }
}

}  // namespace gk
