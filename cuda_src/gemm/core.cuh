// The tensor-core GEMM: C[i][j] = scale * sum over k of A[i][k] * B[j][k] + bias, through a view.
//
// One block stays on each multiprocessor and takes every gridDim.x-th tile. Its warps have two roles:
//
//   loaders       ask the view where a tile's lines and terms are, and gather stages of DEPTH terms
//   multipliers   multiply the stages, and store the tile where its ticket says
//
// Stages and tickets pass through rings, so the loaders start on the next tile during the store. A long
// sum is cut into parts, each with a result of its own, which the caller adds. Every order is fixed.
// Limited by the tensor cores or, for 16-bit data and narrow tiles, by the gathering.
#pragma once
#include "gemm/loader.cuh"
#include "gemm/store.cuh"

namespace gk {

// The host allows this much shared memory beside the stages.
constexpr int TABLE_BYTES = 15 * 1024;

struct Schedule {
  Divisor tiles, parts;
  i64 part_stride;  // between the results of parts
};

template <class Format, class S, class AccessA, class AccessB>
struct Block {
  using T = typename Format::Element;
  using A = Acc<T>;
  using LoaderA = Loader<Format, AccessA, S::ROWS, S::DEPTH>;
  using LoaderB = Loader<Format, AccessB, S::COLUMNS, S::DEPTH>;
  static constexpr bool COPIES = LoaderA::COPIES || LoaderB::COPIES, STORES = !LoaderA::COPIES || !LoaderB::COPIES;
  static constexpr bool SPLIT = same<Format, Split>, GROUPS = S::CORES == WARPGROUP;

  struct Stage {
    typename LoaderA::Plane a[Format::PLANES];
    typename LoaderB::Plane b[Format::PLANES];
  } stages[S::STAGES];
  Ticket<A, S> tickets[2];
  Spots<S::ROWS> a_rows;
  Spots<S::COLUMNS> b_rows;
  Spots<LOADERS> a_terms, b_terms;
  Ring<S::STAGES> stage_ring;
  Ring<2> ticket_ring;
  // The number, from 1, of the last stage in each slot that held a value that could not be split.
  u64 escaped[S::STAGES];

  __device__ void init() {
    stage_ring.init(STORES, COPIES * LOADERS);
    ticket_ring.init(true, 0);
    for (u64& number : escaped) number = 0;
  }

  // Lines past the edge repeat the tile's first, and are not stored.
  template <class Product>
  __device__ void locate_lines(const Product& product, const T* bias, Ticket<A, S>& ticket) {
    const Extent& extent = product.extent;
#pragma unroll 1
    for (int i = threadIdx.x; i < S::ROWS + S::COLUMNS; i += LOADERS) {
      const bool is_column = i >= S::ROWS;
      const int own = is_column ? i - S::ROWS : i;
      const i64 first = is_column ? extent.first_column : extent.first_row;
      const bool exists = first + own < (is_column ? extent.columns : extent.rows);
      const Line line = product.line(is_column, exists ? first + own : first);
      if (is_column) b_rows.set(own, line.operand);
      else a_rows.set(own, line.operand);
      ticket.offsets[i] = exists ? line.result : NO_RESULT;
      ticket.biases[i] = bias && line.bias >= 0 ? widen(bias[line.bias]) : A{};
    }
  }

  template <class Product>
  __device__ void locate_terms(const Product& product, i64 first) {
    const i64 k = first + threadIdx.x;
    const Term term = k < product.extent.terms ? product.term(k) : Term{{0, BEYOND}, {0, BEYOND}};
    a_terms.set(threadIdx.x, term.a);
    b_terms.set(threadIdx.x, term.b);
  }

  template <class View>
  __device__ void load(const T* a, const T* b, const T* bias, const View& view, const Schedule& schedule) {
    Cursor<S::STAGES> stage;
    Cursor<2> ticket;
    u64 number = 0;
    for (u32 item = blockIdx.x; item < schedule.tiles.value * schedule.parts.value; item += gridDim.x) {
      int done = 0, count;
      do {  // the stages that one table of terms covers
        ptx::sync_team<LOADERS>();
        i64 part = item;
        const auto product = view.tile(schedule.tiles.pop(part));
        const i64 all = (product.extent.terms + S::DEPTH - 1) / S::DEPTH, first = schedule.parts.quotient(all * part);
        count = schedule.parts.quotient(all * (part + 1)) - first;
        const T *a_origin = a + product.extent.a, *b_origin = b + product.extent.b;
        if (done == 0) {
          ticket_ring.wait_for_room(ticket);
          Ticket<A, S>& mine = tickets[ticket.slot];
          locate_lines(product, bias, mine);
          if (threadIdx.x == 0) mine.origin = product.extent.c + part * schedule.part_stride, mine.stages = count;
          ticket_ring.publish(ticket);
          ticket.advance();
        }
        locate_terms(product, (first + done) * S::DEPTH);
        ptx::sync_team<LOADERS>();
#pragma unroll 1
        for (u32 k = 0; k < LOADERS && done < count; k += S::DEPTH, ++done, stage.advance()) {
          fill(stage, ++number, {a_origin, a_rows, a_terms, k, view.fence}, {b_origin, b_rows, b_terms, k, view.fence});
        }
      } while (done < count);
    }
    ptx::wait_for_copies();
  }

  __device__ void fill(Cursor<S::STAGES> at, u64 number, const typename LoaderA::Source& a,
                       const typename LoaderB::Source& b) {
    LoaderA left;
    LoaderB right;
    left.fetch(a);
    right.fetch(b);
    stage_ring.wait_for_room(at);
    const bool ordinary = left.deliver(stages[at.slot].a) & right.deliver(stages[at.slot].b);
    if (SPLIT && !ordinary) atomicExch(escaped + at.slot, number);
    if constexpr (COPIES) stage_ring.publish_copies(at);
    if constexpr (STORES && GROUPS) ptx::fence_shared();
    if constexpr (STORES) stage_ring.publish(at);
  }

  // Sets `sums` to the products of the next `count` stages, as the tensor cores add them up.
  __device__ void multiply(Sums<A, S>& sums, int count, Cursor<S::STAGES>& at, u64& number, u32 warp) {
    u32 last = 0;
    if constexpr (!GROUPS) sums = {};
#pragma unroll 1
    for (int step = 0; step < count; ++step, last = at.slot, at.advance()) {
      stage_ring.wait_for_data(at);
      Stage& stage = stages[at.slot];
      if constexpr (GROUPS) {
        if constexpr (COPIES) ptx::fence_shared();
        multiply_by_warpgroup<Format>(sums, stage.a, stage.b, warp, step > 0);
        if constexpr (!SPLIT) ptx::wait_for_groups<1>();
        if (step > 0) stage_ring.release(last);
      } else {
        multiply_by_warp<Format>(sums, stage.a, stage.b);
        if constexpr (!SPLIT) stage_ring.release(at.slot);
      }
    }
    if constexpr (GROUPS) {
      ptx::wait_for_groups<0>();
      sums.each([&](int i, int j, int e) { ptx::pin(sums.at[i][j][e]); });
    }
    if constexpr (SPLIT) {
      static_assert(Format::TRUNCATED_TERMS == S::DEPTH, "an escape is mended one stage at a time");
      if (escaped[last] == ++number) multiply_unsplit(sums, stages[last].a, stages[last].b);
    }
    if constexpr (GROUPS || SPLIT) stage_ring.release(last);
  }

  template <int RUN, class Out>
  __device__ void compute(Out* c, A scale, const Schedule& schedule) {
    constexpr int SPAN = Format::TRUNCATED_TERMS / S::DEPTH;
    const u32 warp = __shfl_sync(~0u, S::warp(), 0);
    Cursor<S::STAGES> stage;
    Cursor<2> ticket;
    u64 number = 0;
    for (u32 item = blockIdx.x; item < schedule.tiles.value * schedule.parts.value; item += gridDim.x) {
      ticket_ring.wait_for_data(ticket);
      int left = tickets[ticket.slot].stages;
      Sums<A, S> totals = {};
      if constexpr (SPAN == 0) {
        multiply(totals, left, stage, number, warp);
      } else {
        for (Sums<A, S> sums = {}; left > 0; left -= SPAN) {
          multiply(sums, smaller(left, SPAN), stage, number, warp);
          totals.each([&](int i, int j, int e) { totals.at[i][j][e] += sums.at[i][j][e]; });
        }
      }
      store<RUN>(c, totals, scale, tickets[ticket.slot]);
      ticket_ring.release(ticket.slot);
      ticket.advance();
    }
  }
};

template <class View, class Format, class Out, class S, class AccessA, class AccessB, int RUN>
__global__ void __launch_bounds__(LOADERS + MULTIPLIERS, 1)
gemm(Out* __restrict__ c, const typename Format::Element* __restrict__ a,
     const typename Format::Element* __restrict__ b, const typename Format::Element* __restrict__ bias, f64 scale,
     const __grid_constant__ View view, const __grid_constant__ Schedule schedule) {
  using Shared = Block<Format, S, AccessA, AccessB>;
  static_assert(sizeof(Shared) <= sizeof(Shared::stages) + TABLE_BYTES);
  Shared& block = ptx::swizzle_aligned_shared<Shared>();
  if (threadIdx.x == 0) block.init();
  __syncthreads();
  // Of the 256 registers of a pair of threads, the multiplier needs more for splits and for float64.
  constexpr int FOR_LOADERS = same<Out, f64> ? 72 : Shared::SPLIT ? 88 : 104;
  if (threadIdx.x < LOADERS) {
    ptx::set_registers<FOR_LOADERS, false>();
    block.load(a, b, bias, view, schedule);
  } else {
    ptx::set_registers<256 - FOR_LOADERS, true>();
    block.template compute<RUN>(c, convert<Acc<Out>>(scale), schedule);
  }
}

}  // namespace gk
