"""Any convolution as plain "valid" correlations of patches, for NumPy or CuPy arrays.

Each filter bank has patches of the extended image that cover its outputs. Tiles, blended filters,
edge modes and the cutting of large images are handled here, and a `Method` does the arithmetic.
"""

import itertools
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple, Protocol

import numpy as np

from gpukit._core import dtypes, progress
from gpukit._core.boxes import boxes, count_boxes, halved_to_fit, largest_box
from gpukit._core.conv import Axis, ConvProblem, bank_weights, fold
from gpukit._core.types import Array, Box, Shape


class Method(Protocol):
    """For patches `(N, G, C, h, w)`, a bank `(G, C, R, S, K)` and outputs `(N, G, K, i, j)`."""

    def forward(self, patch: Array, bank: Array) -> Array: ...
    def input_gradient(self, dy: Array, bank: Array, patch_size: Shape) -> Array: ...
    def weight_gradient(self, dy: Array, patch: Array) -> Array: ...


class Span(NamedTuple):
    """Along one axis, some outputs of one bank and the patch that they read."""

    bank: int
    outputs: slice
    length: int
    #: Pairs of a part of the patch and its pixels, which may be reversed, or one pixel repeated.
    runs: list[tuple[slice, slice]]
    #: The bank's weights on the patch or on the outputs, if it has any.
    weights: Array


def patch_box(problem: ConvProblem, cost: Callable[[Shape], int], limit: int) -> Shape:
    """The most `(images, groups, output rows, output columns)` of a patch within `limit`."""
    widest = tuple(max(_widest(a, problem.scatter), 1) for a in (problem.rows, problem.columns))
    # Square patches have the least halo.
    sides = halved_to_fit(widest, lambda box: cost((1, 1, *box)), limit)
    planes = largest_box((problem.images, problem.groups), lambda box: cost((*box, *sides)), limit)
    return (*planes, *sides)


class Patches:
    """One problem's passes. `arrays` is the backend's module of that name."""

    def __init__(self, problem: ConvProblem, arrays: Any, method: Method, box: Shape) -> None:
        self._problem, self._arrays, self._method, self._box = problem, arrays, method, box
        self._wide = dtypes.accumulator(problem.dtype)
        self._spans = [
            list(_spans(problem, a, n))
            for a, n in zip((problem.rows, problem.columns), box[2:], strict=True)
        ]

    def forward(self, x: Array, w: Array, bias: Array, y: Array) -> None:
        """Convolve, from and to the views of `ConvProblem`."""
        p, arrays = self._problem, self._arrays
        w, total = arrays.convert(w, self._wide), self._zeros_like(y) if p.varying else y
        for planes, row, column in self._patches():
            patch = self._gather(x[planes], row, column)
            outputs = self._method.forward(patch, w[planes[1], row.bank, column.bank])
            if bias is not None:
                outputs += arrays.convert(bias, self._wide).reshape(p.groups, -1, 1, 1)[planes[1]]
            place = total[planes][..., row.outputs, column.outputs]
            if p.varying:
                place += self._weigh(outputs, row, column, not p.scatter)
            else:
                arrays.copy(outputs, place)
            del patch, outputs  # before the next are made
        self._finish(total, y)

    def input_gradient(self, dy: Array, w: Array, dx: Array) -> None:
        """The adjoint in the images."""
        w, total = self._arrays.convert(w, self._wide), self._zeros_like(dx)
        for planes, row, column in self._patches():
            outputs, bank = (
                self._outputs(dy[planes], row, column),
                w[planes[1], row.bank, column.bank],
            )
            patch = self._method.input_gradient(outputs, bank, (row.length, column.length))
            patch = self._weigh(patch, row, column, self._problem.scatter)
            for (i, h), (j, k) in itertools.product(row.runs, column.runs):
                place, part = total[planes][..., h, k], patch[..., i, j]
                repeated = tuple(axis for axis in (3, 4) if part.shape[axis] != place.shape[axis])
                place += part.sum(repeated, keepdims=True) if repeated else part
            outputs = patch = part = None  # before the next are made
        self._finish(total, dx)

    def weight_gradient(self, dy: Array, x: Array, dw: Array) -> None:
        """The adjoint in the filters."""
        total = self._zeros_like(dw)
        for planes, row, column in self._patches():
            outputs, patch = (
                self._outputs(dy[planes], row, column),
                self._gather(x[planes], row, column),
            )
            total[planes[1], row.bank, column.bank] += self._method.weight_gradient(outputs, patch)
        self._finish(total, dw)

    def _patches(self) -> Iterable[tuple[Box, Span, Span]]:
        extents, (rows, columns) = (self._problem.images, self._problem.groups), self._spans
        patches = (
            (planes, r, c) for planes in boxes(extents, self._box) for r in rows for c in columns
        )
        return progress.tracked(patches, count_boxes(extents, self._box) * len(rows) * len(columns))

    def _gather(self, planes: Array, row: Span, column: Span) -> Array:
        xp = self._arrays.xp
        patch = xp.zeros((*planes.shape[:3], row.length, column.length), self._wide)
        for (i, h), (j, k) in itertools.product(row.runs, column.runs):
            place = patch[..., i, j]
            self._arrays.copy(xp.broadcast_to(planes[..., h, k], place.shape), place)
        return self._weigh(patch, row, column, self._problem.scatter)

    def _outputs(self, planes: Array, row: Span, column: Span) -> Array:
        outputs = self._arrays.convert(planes[..., row.outputs, column.outputs], self._wide)
        return self._weigh(outputs, row, column, not self._problem.scatter)

    def _weigh(self, array: Array, row: Span, column: Span, applies: bool) -> Array:
        if not (applies and self._problem.varying):
            return array
        xp, real = self._arrays.xp, dtypes.real(self._wide)
        weights = xp.asarray(row.weights, real)[:, None] * xp.asarray(column.weights, real)
        return xp.where(weights > 0, array * weights, 0)

    def _zeros_like(self, result: Array) -> Array:
        if result.dtype != self._wide:
            return self._arrays.xp.zeros(result.shape, self._wide)
        result[...] = 0
        return result

    def _finish(self, total: Array, result: Array) -> None:
        if total is not result:
            self._arrays.copy(total, result)


def _widest(axis: Axis, scatter: bool) -> int:
    """About the most outputs that one bank reaches."""
    if axis.nodes is None:
        return axis.slots
    owned = np.bincount(axis.blend()[0], minlength=1).max()
    return min(int(owned) * (1 + axis.linear) + (axis.taps - 1) * scatter, axis.outputs)


def _spans(problem: ConvProblem, axis: Axis, longest: int) -> Iterator[Span]:
    blend = axis.blend() if problem.varying else None
    pixels = fold(np.arange(axis.extended) - axis.before, axis.size, problem.mode)
    for bank in range(axis.tiles):
        if blend is None:
            weights, ranges = None, [[axis.tile_start(bank), axis.tile_start(bank + 1)]]
        else:
            weights = bank_weights(
                blend, pixels if problem.scatter else np.arange(axis.outputs), bank
            )
            reached = windows_with_any(weights > 0, axis.taps if problem.scatter else 1)
            ranges = (
                np.flatnonzero(np.diff(reached, prepend=False, append=False))
                .reshape(-1, 2)
                .tolist()
            )
        for begin, end in ranges:
            for start in range(begin, end, longest):
                outputs = slice(start, min(start + longest, end))
                length = axis.reach(outputs.stop - start)
                patch = slice(start * axis.stride, start * axis.stride + length)
                own = None if weights is None else weights[patch if problem.scatter else outputs]
                yield Span(bank, outputs, length, list(_runs(pixels[patch])), own)


def windows_with_any(flags: Array, length: int) -> Array:
    """For each window of `length` consecutive flags, whether any is set."""
    counts = np.concatenate([[0], np.cumsum(flags)])
    return counts[length:] > counts[:-length]


def _runs(pixels: Array) -> Iterator[tuple[slice, slice]]:
    """Cut a line of a patch into runs of pixels that ascend, descend or repeat, less its zeros."""
    steps = np.where((pixels[1:] < 0) != (pixels[:-1] < 0), 2, np.diff(pixels))
    turns, start = np.flatnonzero(np.diff(steps, append=np.inf)) + 1, 0
    while start < len(pixels):
        step = int(steps[start]) if start < len(steps) else 2
        last = int(turns[np.searchsorted(turns, start, "right")]) if abs(step) <= 1 else start
        first, end = int(pixels[start]), int(pixels[last])
        if first >= 0:
            backwards = slice(first, end - 1 if end else None, -1)
            yield slice(start, last + 1), backwards if step == -1 else slice(first, end + 1)
        start = last + 1
