"""Where arrays lie in memory, on the host or a GPU. Nothing here reads their values."""

import math
from collections.abc import Iterator, Sequence
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from gpukit._core.types import Array, DType, Shape

#: Deciding overlap is NP-hard. Past this many candidates, two regions count as overlapping.
_OVERLAP_EFFORT: Any = 100_000
#: The most elements that a kernel with 32-bit offsets can span.
LONGEST_SPAN = 2**31 - 1


class Region(NamedTuple):
    """The bytes that an array occupies."""

    address: int
    shape: Shape
    strides: Shape
    dtype: DType

    def bounds(self) -> tuple[int, int]:
        """The first byte, and the one past the last."""
        if 0 in self.shape:
            return self.address, self.address
        steps = [(n - 1) * stride for n, stride in zip(self.shape, self.strides, strict=True)]
        low = self.address + sum(step for step in steps if step < 0)
        return low, low + sum(map(abs, steps)) + self.dtype.itemsize

    def overlaps(self, other: "Region") -> bool:
        """Whether the two share a byte. Views that merely interleave do not."""
        (low, high), (other_low, other_high) = self.bounds(), other.bounds()
        if max(low, other_low) >= min(high, other_high):
            return False
        try:
            return np.shares_memory(self._stand_in(), other._stand_in(), max_work=_OVERLAP_EFFORT)
        except np.exceptions.TooHardError:
            return True

    def repeats(self) -> bool:
        """Whether two indices share an element, as in a broadcast or sliding-window view."""
        # Such a pair first differs on some axis, where one of them can be moved to index 0.
        for axis, (n, stride) in enumerate(zip(self.shape, self.strides, strict=True)):
            if n > 1 and 0 not in self.shape:
                shape, strides = self.shape[axis + 1 :], self.strides[axis + 1 :]
                rest = Region(
                    self.address + stride, (n - 1, *shape), (stride, *strides), self.dtype
                )
                if Region(self.address, shape, strides, self.dtype).overlaps(rest):
                    return True
        return False

    def _stand_in(self) -> Array:
        """A NumPy array at the same addresses, for NumPy's overlap solver. Never read it."""
        interface = {
            "version": 3,
            "data": (self.address, True),
            "shape": self.shape,
            "strides": self.strides,
            "typestr": f"|V{self.dtype.itemsize}",
        }
        return np.asarray(SimpleNamespace(__array_interface__=interface))


def address(array: Array) -> int:
    """The address of a NumPy or CuPy array's first element."""
    return array.ctypes.data if isinstance(array, np.ndarray) else array.data.ptr


def region(array: Array) -> Region:
    """Where a NumPy or CuPy array lies."""
    return Region(address(array), array.shape, array.strides, array.dtype)


def find_overlap(regions: Sequence[Region]) -> tuple[int, int] | None:
    """The indices of two regions that share a byte, if there are any."""
    for i, j in _suspects(dict(enumerate(regions))):
        if regions[i].overlaps(regions[j]):
            return min(i, j), max(i, j)
    return None


def _suspects(regions: dict[int, Region]) -> Iterator[tuple[int, int]]:
    """Pairs of keys that include every overlap, and for slices of one array few other pairs."""
    for cluster in _clusters(regions):
        if folded := _folded(cluster):
            yield from _suspects(folded)
            continue
        open_ends: list[tuple[int, int]] = []
        for i, here in cluster.items():
            low, high = here.bounds()
            open_ends = [(end, j) for end, j in open_ends if end > low]
            yield from ((i, j) for _, j in open_ends)
            open_ends.append((high, i))


def _clusters(regions: dict[int, Region]) -> list[dict[int, Region]]:
    """Each run of several regions whose bounds meet, in order of address."""
    clusters: list[dict[int, Region]] = []
    end = -math.inf
    for (low, high), i in sorted((r.bounds(), i) for i, r in regions.items() if 0 not in r.shape):
        if low >= end:
            clusters.append({})
        clusters[-1][i] = regions[i]
        end = max(end, high)
    return [cluster for cluster in clusters if len(cluster) > 1]


def _folded(cluster: dict[int, Region]) -> dict[int, Region] | None:
    """The regions modulo a row, which divides the longest stride of each, if all lie within one.

    Views that interleave, as the columns of a matrix do, have bounds that all meet. They are told
    apart by where they lie in a row.
    """
    row = math.gcd(*(max(map(abs, r.strides), default=0) for r in cluster.values()))
    if not row:
        return None
    first, folded = next(iter(cluster.values())).bounds()[0], {}
    for i, whole in cluster.items():
        part = whole._replace(strides=tuple(s if s % row else 0 for s in whole.strides))
        low, high = part.bounds()
        start = (low - first) % row
        if start + high - low > row:
            return None
        folded[i] = part._replace(address=part.address - low + start)
    return folded


def without_repeats(array: Array) -> Array:
    """A view of `array` in which every broadcast axis has length 1."""
    if 0 not in array.strides:
        return array
    return array[tuple(slice(0, 1) if stride == 0 else slice(None) for stride in array.strides)]


def c_strides(shape: Shape, itemsize: int) -> Shape:
    """The strides of a C-contiguous array."""
    return tuple(itemsize * math.prod(shape[axis + 1 :]) for axis in range(len(shape)))


def strides_in_order(shape: Shape, order: Sequence[int]) -> Shape:
    """In elements, the strides of a dense array whose axes lie in `order`, from the slowest."""
    steps = c_strides(tuple(shape[axis] for axis in order), 1)
    return tuple(steps[order.index(axis)] for axis in range(len(shape)))


def axis_order(array: Array) -> list[int]:
    """The order in which an array's axes lie in memory, from the slowest."""
    return sorted(range(array.ndim), key=lambda axis: -abs(array.strides[axis]))


def element_strides(array: Array) -> Shape:
    """The strides of an aligned array, in elements."""
    return tuple(stride // array.itemsize for stride in array.strides)


def merge_axes(shape: Shape, *strides: Shape) -> list[Shape]:
    """The fewest axes that walk several arrays of one shape in step.

    Each is `(length, stride of the first array, stride of the second, ...)`. They are ordered by
    the first array's strides, with the one that moves fastest first.
    """
    axes = [axis for axis in zip(shape, *strides, strict=True) if axis[0] != 1]
    merged: list[Shape] = []
    for length, *steps in sorted(axes, key=lambda axis: [abs(step) for step in axis[1:]]):
        if merged and steps == [merged[-1][0] * step for step in merged[-1][1:]]:
            merged[-1] = (merged[-1][0] * length, *merged[-1][1:])
        else:
            merged.append((length, *steps))
    return merged


def format_bytes(count: float) -> str:
    """A size for people to read."""
    for unit in ("bytes", "KiB", "MiB", "GiB"):
        if count < 1024:
            return f"{count:.4g} {unit}"
        count /= 1024
    return f"{count:.4g} TiB"
