"""Ordering points from coarse to fine: each is nearly the farthest from those before it."""

from typing import Any

from gpukit._core import progress
from gpukit._core.types import Array

#: How many of a round's other candidates each one is compared with.
_RIVALS = 8


def coarse_to_fine(xp: Any, tree: Any, points: Array) -> Array:
    """A permutation of `points`, where `tree` is the backend's search tree.

    Taking the farthest point one at a time is sequential. Each round here takes, for every point
    already placed, the farthest of those that it is nearest to, unless a rival is close by. The
    placed points grow by a steady factor, so a million take some dozens of rounds.
    """
    rest, placed = xp.arange(1, len(points)), [xp.arange(1)]
    owners, gaps = xp.zeros(len(rest), int), _distance2(points[1:], points[0])
    while len(rest) and (widest := float(gaps.max())) > 0:
        far = xp.flatnonzero(gaps >= widest / 4)
        far = far[xp.argsort(-gaps[far], kind="stable")]
        candidates = far[xp.sort(xp.unique(owners[far], return_index=True)[1])]
        here = points[rest[candidates]]
        rivals = tree(here).nearest(here, min(_RIVALS, len(here)))
        crowded = _distance2(here[rivals], here[:, None]) < gaps[candidates][:, None] / 2
        winners = candidates[~(crowded & (rivals < xp.arange(len(here))[:, None])).any(axis=1)]

        new, left = rest[winners], xp.ones(len(rest), bool)
        left[winners] = False
        left = xp.flatnonzero(left)
        rest, owners, gaps = rest[left], owners[left], gaps[left]
        placed.append(new)
        others = points[rest]
        nearest = new[tree(points[new]).nearest(others, 1)[:, 0]]
        to_nearest = _distance2(others, points[nearest])
        owners, gaps = xp.where(to_nearest < gaps, nearest, owners), xp.minimum(to_nearest, gaps)
        progress.advance(1 - len(rest) / len(points))
    return xp.concatenate([*placed, rest])


def _distance2(a: Array, b: Array) -> Array:
    return sum((a[..., axis] - b[..., axis]) ** 2 for axis in range(a.shape[-1]))
