"""How the "padded" strategy rounds a product up and cuts it to fit: pure functions of sizes."""

import dataclasses
import functools
import math
from typing import NamedTuple

from gpukit._core import dtypes
from gpukit._core.boxes import ceil_div
from gpukit._core.matmul import MatmulProblem
from gpukit._core.types import Shape
from gpukit._cuda import cublas_shapes, long_sums, strided_shapes

#: By default, the workspace may pass the size of the results by this much.
_SPARE_BYTES = 60 * 2**20
#: Of the workspace, the most that each contraction may take for the parts of its sums or copies.
_PART_BYTES = 12 * 2**20
_MOST_SLABS, _MOST_ELEMENTS = 6, 2**30
#: A side is rounded to whole cache lines or sectors if that adds at most this share of it.
_WASTE = 1 / 16


class Padding(NamedTuple):
    """A product as slabs, which are cut along one of its batch axes or its rows."""

    #: A slab with its sides rounded up.
    slab: MatmulProblem
    slabs: int
    #: The caller's arrays that are cut, of "x", "y" and "out"; along which axis; and how long.
    cut: tuple[str, ...]
    axis: int
    length: int

    def repeats(self, name: str) -> int:
        """How many slabs have all of this array. Its gradient is a sum of so many parts."""
        return 1 if name in self.cut else self.slabs

    def workspace_bytes(self, p: MatmulProblem) -> int:
        """The most that it takes."""
        padded, given = shapes(self.slab), shapes(p)
        limit = self.slab.preferences.workspace_limit or 0
        total = sum(map(math.prod, padded.values())) * p.dtype.itemsize
        for name in p.wrt or ("out",):
            size = math.prod(padded[name])
            own_parts = long_sums.part_bytes(
                long_sums.most_parts(size, p.dtype, limit), size, p.dtype
            )
            _, copied = cublas_shapes.layout_and_copies(strided_shapes.places(self.slab, name))
            total += max(own_parts, min(copied, limit))
            if (parts := self.repeats(name)) > 1:
                total += long_sums.part_bytes(parts, math.prod(given[name]), p.dtype)
                total += size * dtypes.accumulator(p.dtype).itemsize
        return total


def shapes(p: MatmulProblem) -> dict[str, Shape]:
    """The caller's arrays as stacks of matrices."""
    return {"x": p.x_shape, "y": p.y_shape, "out": (*p.batch, p.m, p.n)}


def obstacle(p: MatmulProblem) -> str:
    """Why `p` cannot be padded, if it cannot."""
    if p.dtype.itemsize > 4:
        return "it takes 16-bit and float32 data"
    if 1 in (p.m, p.n, p.k):
        return "it does not take vectors"
    if not any(shape[-1] * p.dtype.itemsize % 16 for shape in shapes(p).values()):
        return "every line is already a multiple of 16 bytes"
    return "" if padding(p) else "its copies do not fit the workspace"


@functools.lru_cache(maxsize=256)
def padding(p: MatmulProblem) -> Padding | None:
    """The fewest slabs that fit the workspace."""
    room = p.preferences.workspace_limit
    if room is None:
        results = sum(math.prod(shapes(p)[name]) for name in p.wrt or ("out",))
        room = results * p.dtype.itemsize + _SPARE_BYTES
    for count in range(1, _MOST_SLABS + 1):
        found = _cut(p, count, min(_PART_BYTES, room // 4))
        indexable = max(map(math.prod, shapes(found.slab).values())) <= _MOST_ELEMENTS
        if indexable and found.workspace_bytes(p) <= room:
            return found
    return None


def _cut(p: MatmulProblem, count: int, part_bytes: int) -> Padding:
    """Along the slowest axis of the product, so that every piece is contiguous."""
    axis = next((i for i, length in enumerate(p.batch) if length > 1), len(p.batch))
    batches, m = {"x": list(p.x_batch), "y": list(p.y_batch)}, p.m
    whole = (*p.batch, p.m)[axis]
    if axis < len(p.batch):
        length = ceil_div(whole, count)
        cut = [name for name, batch in batches.items() if batch[axis] > 1]
        for name in cut:
            batches[name][axis] = length
    else:
        m = length = whole if p.transpose_x else ceil_div(whole, count)
        cut = ["x"] * (not p.transpose_x)
    size = p.dtype.itemsize
    slab = dataclasses.replace(
        p,
        x_batch=tuple(batches["x"]),
        y_batch=tuple(batches["y"]),
        m=_rounded(m, size),
        n=_rounded(p.n, size),
        k=_rounded(p.k, size),
        preferences=dataclasses.replace(p.preferences, workspace_limit=part_bytes),
    )
    return Padding(slab, ceil_div(whole, length), ("out", *cut), axis, length)


def _rounded(side: int, size: int) -> int:
    added = (-side % (unit // size) for unit in (128, 32))
    return side + next((more for more in added if more <= _WASTE * side), -side % (16 // size))
