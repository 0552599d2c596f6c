// One plane of one operand for one stage, in shared memory, in the layout that `wgmma` reads.
//
// Elements run along the MAJOR direction in lines of up to 128 bytes; a longer side makes several
// panels of lines. The 16-byte units of a line are permuted by its number, so that eight units fall
// in different banks whether they lie along a line or across eight.
#pragma once
#include "common/ptx_tensor.cuh"

namespace gk {

enum Direction { BY_ROW, BY_TERM };

template <class E, int ROWS, int DEPTH, Direction DIRECTION>
struct alignas(1024) Tile {
  static constexpr Direction MAJOR = DIRECTION;
  static constexpr int LENGTH = MAJOR == BY_ROW ? ROWS : DEPTH, LINES = ROWS * DEPTH / LENGTH;
  static constexpr int LINE_BYTES = LENGTH * sizeof(E) < 128 ? LENGTH * sizeof(E) : 128;
  static constexpr int PANEL_BYTES = LINES * LINE_BYTES, PANELS = LENGTH * sizeof(E) / LINE_BYTES;
  static constexpr u32 PERMUTED = LINE_BYTES - 16;  // the bits of an offset that the permutation changes

  u8 bytes[ROWS * DEPTH * sizeof(E)];

  __device__ static constexpr u32 unpermuted(u32 row, u32 k) {
    const u32 along = (MAJOR == BY_ROW ? row : k) * sizeof(E), line = MAJOR == BY_ROW ? k : row;
    return along / LINE_BYTES * PANEL_BYTES + line * LINE_BYTES + along % LINE_BYTES;
  }

  __device__ static constexpr u32 offset(u32 row, u32 k) {
    return unpermuted(row, k) ^ (unpermuted(row, k) >> 3 & PERMUTED);
  }

  // The element that is `rows` and `terms` on from the one at offset `from`. The steps must share no bit
  // with that one's row and term. As constants, they then mostly vanish into the instruction.
  __device__ E* at(u32 from, u32 rows = 0, u32 terms = 0) {
    const u32 step = offset(rows, terms);
    return reinterpret_cast<E*>(bytes + (from ^ (step & PERMUTED)) + (step & ~PERMUTED));
  }

  __device__ E* panel(u32 index) { return reinterpret_cast<E*>(bytes + index * PANEL_BYTES); }

  // The `wgmma` matrix descriptor of the whole tile: its address, two strides and the line length.
  __device__ u64 descriptor() const {
    constexpr u64 between_panels = MAJOR == BY_ROW ? PANEL_BYTES / 16 : 1, between_eights = LINE_BYTES / 2;
    constexpr u64 swizzle = LINE_BYTES == 128 ? 1 : LINE_BYTES == 64 ? 2 : 3;
    return (ptx::shared_address(bytes) & 0x3ffff) / 16 | between_panels << 16 | between_eights << 32 | swizzle << 62;
  }
};

}  // namespace gk
