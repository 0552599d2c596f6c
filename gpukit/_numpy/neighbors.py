"""Nearest neighbours on the host."""

import numpy as np
from scipy.spatial import KDTree

from gpukit._core.types import Array
from gpukit._numpy.threads import cores

#: The most candidates, over all targets, that one query may return.
_BLOCK = 2**21


class Tree:
    """A search tree over finite float64 points `(n, dims)`."""

    def __init__(self, points: Array) -> None:
        self._points, self._tree = points, KDTree(points)

    def nearest(self, targets: Array, k: int, below: Array = None) -> Array:
        """The `k` nearest points to each target, by index. Ties go to the lower index.

        With `below`, a target sees only the points before its entry there: at least half of them.
        """
        found = np.empty((len(targets), k), np.int32)
        pending, asked = np.arange(len(targets)), k + 1 if below is None else 2 * k
        # More candidates than k show whether there is a tie, and more again where it ends.
        while len(pending):
            asked = min(asked, len(self._points))
            parts = np.array_split(pending, 1 + len(pending) * asked // _BLOCK)
            pending = np.concatenate([self._settle(targets, below, p, asked, found) for p in parts])
            asked = 2 * asked + 4
        found.sort(axis=1)
        return found

    def _settle(self, targets: Array, below: Array, rows: Array, asked: int, found: Array) -> Array:
        """Fill those `rows` of `found` that `asked` candidates settle, and return the rest."""
        k, workers = found.shape[1], cores() if len(rows) * asked > 10_000 else 1
        distances, indices = self._tree.query(targets[rows], range(1, asked + 1), workers=workers)
        farthest = distances[:, -1].copy()
        if below is not None:
            distances[indices >= below[rows, None]] = np.inf
            order = distances.argsort(axis=1, kind="stable")
            distances, indices = (np.take_along_axis(a, order, 1) for a in (distances, indices))
        found[rows] = indices[:, :k]
        close = distances[:, k - 1] * (1 + 1e-14)
        unfinished = (farthest <= close) & (asked < len(self._points))
        tied = (distances[:, k:] <= close[:, None]).any(axis=1) & ~unfinished
        indices, squares = indices[tied], np.where(distances[tied] < np.inf, 0, np.inf)
        for axis in range(targets.shape[1]):
            squares += (targets[rows[tied], axis, None] - self._points[indices, axis]) ** 2
        found[rows[tied]] = np.take_along_axis(indices, np.lexsort((indices, squares))[:, :k], 1)
        return rows[unfinished]
