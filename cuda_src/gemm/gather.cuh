// Feeds the core from any view, on any GPU: the loaders gather each stage by tables of the view's spots.
//
// A thread fills whole 16-byte units of the tile. Neighbouring threads take elements that are neighbours
// in global memory. So if loads are wide, units lie along that direction too; if a unit takes several
// single loads, it lies across it, and the tile is the operand's transpose. Tensor cores read either.
#pragma once
#include "gemm/queues.cuh"

namespace gk {

// The operand's elements are closest together ALONG its rows or terms, in aligned runs of WIDTH.
template <Direction CLOSEST, int RUN, bool HAS_FENCE>
struct Access {
  static constexpr Direction ALONG = CLOSEST;
  static constexpr int WIDTH = RUN;
  static constexpr bool FENCED = HAS_FENCE;
};

template <int N>
struct alignas(16) Spots {
  u32 offsets[N], positions[N];

  __device__ void set(int i, Spot spot) { offsets[i] = spot.offset, positions[i] = spot.position; }
};

// One operand's share of a stage.
template <class Format, class Access, int ROWS, int DEPTH>
struct Loader {
  using T = typename Format::Element;
  using E = typename Format::Stored;
  static constexpr int WIDTH = Access::WIDTH, UNIT = 16 / sizeof(E), LOADS = UNIT / WIDTH;
  // `wgmma` cannot transpose TF32.
  static constexpr Direction MAJOR = same<E, f32> ? BY_TERM : WIDTH > 1 ? Access::ALONG : Direction(!Access::ALONG);
  static_assert(WIDTH == 1 || MAJOR == Access::ALONG);
  using Plane = Tile<E, ROWS, DEPTH, MAJOR>;
  // Whether elements go straight to shared memory. The others pass through registers.
  static constexpr bool COPIES = Format::PLANES == 1 && WIDTH * sizeof(T) >= 8;

  static constexpr int ROW_SIDE = MAJOR == BY_ROW ? UNIT : 1, TERM_SIDE = UNIT / ROW_SIDE;  // of a unit
  static constexpr int ALL_UNITS = ROWS * DEPTH / UNIT, UNITS = (ALL_UNITS + LOADERS - 1) / LOADERS;
  static constexpr int ABREAST = Access::ALONG == BY_ROW ? ROWS / ROW_SIDE : DEPTH / TERM_SIDE;
  static_assert(ABREAST <= LOADERS);

  // What `fetch` leaves for `deliver`: the elements or, for copies, where they are.
  Pack<T, UNIT> held[UNITS];
  const T* origin;
  i32 offsets[UNITS][LOADS];
  bool present[UNITS][LOADS];

  // The first row and term of a unit. A thread takes every LOADERS-th.
  __device__ static constexpr u32 row_of(u32 unit) {
    return (Access::ALONG == BY_ROW ? unit % ABREAST : unit / ABREAST) * ROW_SIDE;
  }
  __device__ static constexpr u32 term_of(u32 unit) {
    return (Access::ALONG == BY_ROW ? unit / ABREAST : unit % ABREAST) * TERM_SIDE;
  }
  __device__ static bool is_idle() { return ALL_UNITS < LOADERS && threadIdx.x >= ALL_UNITS; }

  // A stage of the operand.
  struct Source {
    const T* origin;
    const Spots<ROWS>& rows;
    const Spots<LOADERS>& terms;
    u32 first_term;
    Fence fence;
  };

  // Does all that needs no room in shared memory yet.
  __device__ void fetch(const Source& source) {
    if (is_idle()) return;
    origin = source.origin;
#pragma unroll
    for (int unit = 0; unit < UNITS; ++unit) {
#pragma unroll
      for (int load = 0; load < LOADS; ++load) {
        const u32 row = row_of(threadIdx.x) + row_of(unit * LOADERS) + (MAJOR == BY_ROW) * load * WIDTH;
        const u32 k = source.first_term + term_of(threadIdx.x) + term_of(unit * LOADERS) + (MAJOR == BY_TERM) * load * WIDTH;
        const u32 position = source.terms.positions[k];
        present[unit][load] = Access::FENCED ? source.fence.holds(source.rows.positions[row] + position) : position != BEYOND;
        offsets[unit][load] = source.rows.offsets[row] + source.terms.offsets[k];
        if constexpr (!COPIES) {
          const auto run = load_pack_or_zeros<WIDTH>(ptx::element(origin, offsets[unit][load]), present[unit][load]);
          memcpy(held[unit].at + load * WIDTH, &run, sizeof(run));
        }
      }
    }
  }

  // Fills the planes, or starts the copies that will. Returns whether tensor cores can multiply them.
  __device__ bool deliver(Plane (&planes)[Format::PLANES]) {
    if (is_idle()) return true;
    const u32 first = Plane::offset(row_of(threadIdx.x), term_of(threadIdx.x));
    bool ordinary = true;
#pragma unroll
    for (int unit = 0; unit < UNITS; ++unit) {
      const u32 rows = row_of(unit * LOADERS), terms = term_of(unit * LOADERS);
      if constexpr (COPIES) {
#pragma unroll
        for (int load = 0; load < LOADS; ++load) {
          E* target = planes[0].at(first, rows, terms) + load * WIDTH;
          ptx::copy_or_zero<WIDTH * sizeof(T)>(target, ptx::element(origin, offsets[unit][load]), present[unit][load]);
        }
      } else {
        Pack<E> encoded[Format::PLANES];
        ordinary &= Format::encode(held[unit], encoded);
#pragma unroll
        for (int p = 0; p < Format::PLANES; ++p) store_pack(planes[p].at(first, rows, terms), encoded[p]);
      }
    }
    return ordinary;
  }
};

template <class Format, class S, class AccessA, class AccessB>
struct Gather {
  using T = typename Format::Element;
  using LoaderA = Loader<Format, AccessA, S::ROWS, S::DEPTH>;
  using LoaderB = Loader<Format, AccessB, S::COLUMNS, S::DEPTH>;
  using OperandA = const T*;
  using OperandB = const T*;
  static constexpr bool COPIES = LoaderA::COPIES || LoaderB::COPIES, STORES = !LoaderA::COPIES || !LoaderB::COPIES;
  static constexpr int ARRIVALS = STORES * LOADERS / 32 + COPIES * LOADERS;
  // A loader does not see its copies land, so it cannot order them before `wgmma`'s reads.
  static constexpr bool READERS_FENCE = COPIES;

  Queues<Format, S, typename LoaderA::Plane, typename LoaderB::Plane> queues;
  Spots<S::ROWS> a_rows;
  Spots<S::COLUMNS> b_rows;
  Spots<LOADERS> a_terms, b_terms;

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
    for (u32 index = blockIdx.x; index < schedule.items(); index += gridDim.x) {
      int done = 0, count;
      do {  // the stages that one table of terms covers
        ptx::sync_team<LOADERS>();
        const auto item = schedule.item<S::DEPTH>(view, index);
        const T *a_origin = a + item.product.extent.a, *b_origin = b + item.product.extent.b;
        count = item.stages;
        if (done == 0) {
          queues.issue_ticket(ticket, item, bias, [&](bool is_column, int line, Spot spot) {
            if (is_column) b_rows.set(line, spot);
            else a_rows.set(line, spot);
          });
        }
        locate_terms(item.product, (item.first_stage + done) * S::DEPTH);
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
    queues.stage_ring.wait_for_room(at);
    const bool ordinary = left.deliver(queues.stages[at.slot].a) & right.deliver(queues.stages[at.slot].b);
    if (same<Format, Split> && !ordinary) atomicExch(queues.escaped + at.slot, number);
    if constexpr (COPIES) queues.stage_ring.publish_copies(at);
    if constexpr (STORES && S::CORES == WARPGROUP) ptx::fence_shared();
    if constexpr (STORES) queues.stage_ring.publish(at);
  }
};

}  // namespace gk
