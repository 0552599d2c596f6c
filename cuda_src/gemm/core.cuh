// The tensor-core GEMM: C[i][j] = scale * sum over k of A[i][k] * B[j][k] + bias, through a view.
//
// One or two blocks stay on each multiprocessor, and take every gridDim.x-th tile. Warps have two roles:
//
//   loaders       run a feed, `Gather` or `Boxes`, which asks the view where a tile's lines and terms
//                 are and brings stages of DEPTH terms
//   multipliers   multiply the stages, and store the tile where its ticket says
//
// Stages and tickets pass through rings, so the loaders start on the next tile during the store. A long
// sum is cut into parts, each with a result of its own, which the caller adds. Every order is fixed.
// Limited by the tensor cores or, for 16-bit data and narrow tiles, by the feed.
#pragma once
#include "gemm/boxes.cuh"
#include "gemm/gather.cuh"

namespace gk {

// The host allows this much shared memory beside the stages.
constexpr int TABLE_BYTES = 15 * 1024;

template <class Format, class S, class Feed>
struct Multiplier {
  using A = Acc<typename Format::Element>;
  static constexpr bool SPLIT = same<Format, Split>, GROUPS = S::CORES == WARPGROUP;

  decltype(Feed::queues)& queues;
  u32 warp;
  Cursor<S::STAGES> at = {};

  // Sets `sums` to the products of the next `count` stages, at least one, as the tensor cores add them up.
  __device__ void multiply(Sums<A, S>& sums, int count) {
    u32 last = 0;
    if constexpr (!GROUPS) sums = {};
#pragma unroll 1
    for (int step = 0; step < count; ++step, last = at.slot, at.advance()) {
      queues.stage_ring.wait_for_data(at);
      auto& stage = queues.stages[at.slot];
      if constexpr (GROUPS) {
        if constexpr (Feed::READERS_FENCE) ptx::fence_shared();
        multiply_by_warpgroup<Format>(sums, stage.a, stage.b, warp, step > 0);
        if constexpr (!SPLIT) ptx::wait_for_groups<1>();
        if (step > 0) queues.stage_ring.release(last);
      } else {
        multiply_by_warp<Format>(sums, stage.a, stage.b);
        if constexpr (!SPLIT) queues.stage_ring.release(at.slot);
      }
    }
    if constexpr (GROUPS) {
      ptx::wait_for_groups<0>();
      sums.each([&](int i, int j, int e) { ptx::pin(sums.at[i][j][e]); });
    }
    if constexpr (SPLIT) {
      static_assert(Format::TRUNCATED_TERMS == S::DEPTH, "an escape is mended one stage at a time");
      if (has_met_escape(sums)) multiply_unsplit(sums, queues.stages[last].a, queues.stages[last].b);
    }
    if constexpr (GROUPS || SPLIT) queues.stage_ring.release(last);
  }

  template <int RUN, class Out>
  __device__ void compute(Out* c, A scale, bool has_bias, const Schedule& schedule) {
    constexpr int SPAN = Format::TRUNCATED_TERMS / S::DEPTH;
    Cursor<2> ticket;
    for (u32 index = blockIdx.x; index < schedule.items(); index += gridDim.x) {
      queues.ticket_ring.wait_for_data(ticket);
      int left = queues.tickets[ticket.slot].stages;
      Sums<A, S> totals = {};
      if constexpr (SPAN == 0) {
        if (left > 0) multiply(totals, left);
      } else {
        for (Sums<A, S> sums = {}; left > 0; left -= SPAN) {
          multiply(sums, smaller(left, SPAN));
          totals.each([&](int i, int j, int e) { totals.at[i][j][e] += sums.at[i][j][e]; });
        }
      }
      if (has_bias || scale != 1) scale_and_add_biases(totals, scale, queues.tickets[ticket.slot]);
      if constexpr (RUN == WARP_RUN) store_by_warp(c, totals, queues.tickets[ticket.slot]);
      else store_by_lane<RUN>(c, totals, queues.tickets[ticket.slot]);
      queues.ticket_ring.release(ticket.slot);
      ticket.advance();
    }
  }
};

template <class View, class Format, class Out, class S, template <class...> class FeedOf, class A, class B, int RUN>
__global__ void __launch_bounds__(LOADERS + MULTIPLIERS, S::BLOCKS)
gemm(Out* __restrict__ c, const __grid_constant__ typename FeedOf<Format, S, A, B>::OperandA a,
     const __grid_constant__ typename FeedOf<Format, S, A, B>::OperandB b,
     const typename Format::Element* __restrict__ bias, f64 scale, const __grid_constant__ View view,
     const __grid_constant__ Schedule schedule) {
  using Feed = FeedOf<Format, S, A, B>;
  Feed& feed = ptx::swizzle_aligned_shared<Feed>();
  static_assert(sizeof(feed) <= sizeof(feed.queues.stages) + TABLE_BYTES);
  if (threadIdx.x == 0) feed.queues.init(Feed::ARRIVALS, Feed::CLERKS);
  __syncthreads();
  // In a block that is alone, a loader and a multiplier have 256 registers between them.
  if (threadIdx.x < LOADERS) {
    if constexpr (S::BLOCKS == 1) ptx::set_registers<Feed::LOADER_REGISTERS, false>();
    feed.load(a, b, bias, view, schedule);
  } else {
    if constexpr (S::BLOCKS == 1) ptx::set_registers<256 - Feed::LOADER_REGISTERS, true>();
    Multiplier<Format, S, Feed> multiplier = {feed.queues, __shfl_sync(~0u, S::warp(), 0)};
    multiplier.template compute<RUN>(c, convert<Acc<Out>>(scale), bias != nullptr, schedule);
  }
}

}  // namespace gk
