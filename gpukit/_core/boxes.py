"""Cutting an index space into boxes of bounded cost."""

import bisect
import itertools
import math
from collections.abc import Callable, Iterable, Iterator

from gpukit._core import progress
from gpukit._core.types import Box, Shape


def ceil_div(a: int, b: int) -> int:
    """`a / b`, rounded up."""
    return -(-a // b)


def largest_box(extents: Shape, cost: Callable[[Shape], int], limit: int) -> Shape:
    """The largest box within `limit`, cutting leading axes first; a single cell if none is.

    Every axis before the cut one has length 1 and every axis after it is whole, so a box is a
    contiguous run of cells in C order.
    """
    extents = tuple(max(extent, 1) for extent in extents)
    if cost(extents) <= limit:
        return extents
    for axis, extent in enumerate(extents):

        def cut(length: int, axis: int = axis) -> Shape:
            return (1,) * axis + (length,) + extents[axis + 1 :]

        longest = bisect.bisect_right(range(1, extent), limit, key=lambda n: cost(cut(n)))
        if longest:
            return cut(ceil_div(extent, ceil_div(extent, longest)))  # pieces of even length
    return (1,) * len(extents)


def halved_to_fit(extents: Shape, cost: Callable[[Shape], int], limit: int) -> Shape:
    """A box within `limit`, or a single cell, found by halving its longest side again and again."""
    box = list(extents)
    while cost(tuple(box)) > limit and max(box) > 1:
        longest = box.index(max(box))
        box[longest] -= box[longest] // 2
    return tuple(box)


def boxes(extents: Shape, box: Shape) -> Iterator[Box]:
    """The slices that cover `extents` with boxes of at most `box`, in C order."""
    if not extents:
        yield ()
        return
    for start in range(0, extents[0], box[0]):
        first = (slice(start, min(start + box[0], extents[0])),)
        yield from map(tuple.__add__, itertools.repeat(first), boxes(extents[1:], box[1:]))


def count_boxes(extents: Shape, box: Shape) -> int:
    """How many boxes `boxes` yields."""
    return math.prod(map(ceil_div, extents, box))


def tracked_boxes(extents: Shape, box: Shape) -> Iterable[Box]:
    """`boxes`, each an equal share of the work whose progress is reported."""
    return progress.tracked(boxes(extents, box), count_boxes(extents, box))


def lengths(box: Box) -> Shape:
    """The shape of a box."""
    return tuple(part.stop - part.start for part in box)
