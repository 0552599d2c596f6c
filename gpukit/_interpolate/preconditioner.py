"""A sparse approximate inverse of a global system (after Faul, Goodsell and Powell, 2005).

With the points ordered from coarse to fine, take for each the interpolant that is 1 there and 0 at
all earlier points. Those functions are orthogonal under the system's matrix, so with their weights,
normalised, as the rows of `Z`, its inverse is `Z.T @ Z`. Asking for 0 only at the nearest earlier
points makes `Z` sparse and changes it little. The first points are solved exactly instead.
"""

from dataclasses import replace

import numpy as np

from gpukit._core import progress
from gpukit._core.boxes import boxes
from gpukit._core.rbf import LocalFits
from gpukit._core.types import HOST, Array
from gpukit._interpolate.model import Model
from gpukit._interpolate.ordering import coarse_to_fine
from gpukit._interpolate.polynomial import Frame
from gpukit._interpolate.system import Dense, System

_EXACT_POINTS = 256
#: The coordinates and monomials gathered for one batch of local fits, on the host and a GPU.
_HOST_BATCH, _GPU_BATCH = 2**20, 2**24


class Preconditioner:
    """Call it on residuals `(columns, n)` for weights that nearly fit them."""

    def __init__(self, system: System) -> None:
        model, xp = system.model, system.model.xp
        (n, dims), terms = model.points.shape, len(model.powers)
        self._xp, self._width = xp, (48 if dims <= 2 else 76) + 2 * terms
        with progress.part(0, 0.4):
            order = coarse_to_fine(
                xp, model.backend("neighbors").Tree, model.in_metric(model.points)
            )
        self._order = order = _anchors_first(xp, order, system.monomials)
        self._exact = exact = min(n, max(_EXACT_POINTS, 2 * self._width))
        ordered = replace(model, points=model.points[order], smoothing=model.smoothing[order])
        first = replace(ordered, points=ordered.points[:exact], smoothing=ordered.smoothing[:exact])
        self._dense = Dense(first, system.monomials[:, order[:exact]])
        with progress.part(0.4, 1):
            self._sparse = (
                model.backend("solvers").Sparse(*self._rows(ordered)) if n > exact else None
            )

    def __call__(self, residuals: Array) -> Array:
        ordered = residuals[:, self._order]
        weights = (
            self._sparse.gram_product(ordered) if self._sparse else self._xp.zeros_like(ordered)
        )
        weights[:, : self._exact] += self._dense.weights(ordered[:, : self._exact])
        result = self._xp.empty_like(residuals)
        result[:, self._order] = weights
        return result

    def _rows(self, model: Model) -> tuple[Array, Array]:
        """The columns and values of `Z`: for each point, the anchors, its neighbours and itself."""
        xp, (n, dims), terms = model.xp, model.points.shape, len(model.powers)
        columns, values = xp.zeros((n, self._width), np.int32), xp.zeros((n, self._width))
        columns[:] = xp.arange(n, dtype=np.int32)[:, None]  # rows that are solved exactly stay 0
        metric, start = model.in_metric(model.points), self._exact
        batch = (_HOST_BATCH if model.device == HOST else _GPU_BATCH) // (
            self._width * (dims + terms + 4)
        )
        while start < n:
            stop = min(2 * start, n)
            tree = model.backend("neighbors").Tree(metric[terms:stop])
            for (part,) in boxes((stop - start,), (max(batch, 1),)):
                rows = slice(start + part.start, start + part.stop)
                earlier = tree.nearest(
                    metric[rows],
                    self._width - terms - 1,
                    below=xp.arange(rows.start, rows.stop) - terms,
                )
                columns[rows, :terms], columns[rows, terms:-1] = xp.arange(terms), earlier + terms
                with progress.part(rows.start / n, rows.stop / n, counted=True):
                    values[rows] = _cardinal_weights(model, columns[rows])
            start = stop
        return columns, values


def _anchors_first(xp: Array, order: Array, monomials: Array) -> Array:
    """Move to the front points that determine the polynomial.

    Every local problem includes them, so none is degenerate, even for points along survey lines.
    """
    rest, anchors = monomials[:, order], []
    for _ in range(len(monomials)):  # Gram-Schmidt with pivoting
        sizes = (rest * rest).sum(axis=0)
        anchors.append(int(xp.flatnonzero(sizes >= sizes.max() / 4)[0]))
        direction = rest[:, anchors[-1], None] / xp.sqrt(sizes[anchors[-1]])
        rest -= direction * (direction * rest).sum(axis=0)
    chosen, others = xp.asarray(np.array(anchors, int)), xp.ones(len(order), bool)
    others[chosen] = False
    return xp.concatenate([order[chosen], order[others]])


def _cardinal_weights(model: Model, sets: Array) -> Array:
    """For each set of points, the normalised weights of the function that is 1 at its last."""
    xp = model.xp
    points = model.points.T[:, sets]
    values = xp.zeros((1, *sets.shape))
    values[..., -1] = 1
    frame = Frame.around(xp, points)._replace(shift=points[..., -1:])
    monomials = frame.monomials(xp, points, model.powers)
    fits = LocalFits(
        model.kernel, model.scaled(points - frame.shift), monomials, model.smoothing[sets], values
    )
    weights = model.backend("solvers").fit_locally(fits)[0][0, :, : sets.shape[1]]
    # The last weight is the function's squared norm. Where rounding has ruined it, leave it out.
    usable = (weights[:, -1:] > 0) & xp.isfinite(weights).all(axis=1, keepdims=True)
    return xp.where(usable, weights, 0.0) / xp.sqrt(xp.where(usable, weights[:, -1:], 1.0))
