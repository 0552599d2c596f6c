"""The driver's tensor maps, with the limits that its manual states; see `tensor_cores.h`."""

import ctypes
import struct

_SIZES = {1: 2, 2: 4}


def cuTensorMapEncodeTiled(out, dtype, rank, address, lengths, strides, box, steps, *style):
    assert (rank, box[2:], steps[:]) == (3, [1], [1, 1, 1])
    return _encode(out, dtype, address, [*lengths, 1], [*strides, 16], box[:2], [0] * 6, style)


def cuTensorMapEncodeIm2col(
    out, dtype, rank, address, lengths, strides, first, last, channels, pixels, steps, *style
):
    assert rank == len(steps) == 4
    assert all(-128 <= bound <= 127 for bound in (*first, *last))
    assert all(1 <= step <= 8 for step in steps)
    assert all(first[i] < lengths[1 + i] + last[i] for i in (0, 1))
    grid = [*first, *last, *steps[1:3]]
    return _encode(out, dtype, address, lengths, strides, [channels, pixels], grid, style)


def _encode(out, dtype, address, lengths, strides, box, grid, style):
    assert ctypes.addressof(out) % 64 == address.value % 16 == 0
    assert all(0 < length <= 2**32 for length in lengths)
    assert all(0 < stride < 2**40 and stride % 16 == 0 for stride in strides)
    assert (box[0] * _SIZES[dtype], *style[:2], style[3]) == (128, 0, 3, 0), "it has no other style"
    assert 0 < box[1] <= 256
    fields = (address.value, *lengths, *strides, _SIZES[dtype], box[1], *grid)
    struct.pack_into("8q8i", out, 0, *fields)
    return 0
