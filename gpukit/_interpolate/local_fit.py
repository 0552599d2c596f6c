"""A separate interpolant for each target, through its nearest points."""

from typing import NamedTuple

import numpy as np

from gpukit._core.boxes import tracked_boxes
from gpukit._core.rbf import LocalFits
from gpukit._core.types import HOST, Array
from gpukit._interpolate.model import Model, Values
from gpukit._interpolate.polynomial import Frame, orthonormalize, rank_error
from gpukit._ops.rbf import rbf, rbf_grad

#: About how many numbers are gathered for one batch of targets, on the host and on a GPU.
_HOST_BATCH, _GPU_BATCH = 2**21, 2**26


class _Fits(NamedTuple):
    """For each target of a batch: its neighbours, their frame, and the coefficients there."""

    points: Array
    frame: Frame
    coefficients: Array


class Neighborhoods:
    """The search tree, which fits of any values share."""

    def __init__(self, model: Model, k: int) -> None:
        self.model, self.k = model, k
        self.tree = model.backend("neighbors").Tree(model.in_metric(model.points))
        self.coordinates = model.xp.ascontiguousarray(model.points.T)


class LocalInterpolant:
    """Solves each target's problem when it is asked for."""

    def __init__(self, neighborhoods: Neighborhoods, values: Values) -> None:
        self.neighborhoods, self._values = neighborhoods, values.columns
        xp, columns = neighborhoods.model.xp, values.columns
        # A local misfit is measured against the spread of all the data, or failing that its size.
        spread, size = columns.max(axis=1) - columns.min(axis=1), abs(columns).max(axis=1)
        self._scales = xp.where(spread > 1e-6 * size, spread, xp.where(size > 0, size, 1.0))

    @np.errstate(all="ignore")
    def evaluate(self, x: Array, gradient: bool) -> tuple[Array, float]:
        """Values or gradients, with the columns last, and the worst relative misfit."""
        model, k, tree = self.neighborhoods.model, self.neighborhoods.k, self.neighborhoods.tree
        xp, (count, dims), columns = model.xp, x.shape, len(self._values)
        result, worst = xp.empty((count, dims, columns) if gradient else (count, columns)), 0.0
        per_target = k * (dims + len(model.powers) + columns + 2)
        batch = (max((_HOST_BATCH if model.device == HOST else _GPU_BATCH) // per_target, 1),)
        order, metric = xp.arange(count), model.in_metric(x)
        if count > batch[0]:  # nearby targets often have the same neighbours, so keep them together
            order = xp.argsort(tree.nearest(metric, 1)[:, 0], kind="stable")
        for (part,) in tracked_boxes((count,), batch):
            rows = order[part]
            fits, misfit = self._fit(tree.nearest(metric[rows], k), rows)
            result[rows], worst = self._at(x[rows].T[..., None], fits, gradient), max(worst, misfit)
        return result, worst

    def _fit(self, sets: Array, rows: Array) -> tuple[_Fits, float]:
        model, xp = self.neighborhoods.model, self.neighborhoods.model.xp
        firsts, copies = _distinct_rows(xp, sets)
        sets = sets[firsts]
        points = self.neighborhoods.coordinates.take(sets, axis=1)
        frame = Frame.around(xp, points)
        monomials, terms = frame.monomials(xp, points, model.powers), len(model.powers)
        ranks = orthonormalize(xp, monomials, frame.noise(model.resolution))[1]
        if int(ranks.min()) < terms:
            bad = ranks.argmin()
            where = (
                f"the {sets.shape[1]} data points nearest to row {int(rows[firsts[bad]])} of `x`"
            )
            raise rank_error(
                int(ranks[bad]), terms, where, "Use more `neighbors`, or a global fit. "
            )
        values, scaled = self._values.take(sets, axis=1), model.scaled(points - frame.shift)
        fits = LocalFits(model.kernel, scaled, monomials, model.smoothing[sets], values)
        coefficients, misfits = model.backend("solvers").fit_locally(fits)
        misfits = abs(misfits).max(axis=2) / self._scales[:, None]
        worst = float(misfits.max()) if misfits.size else 0.0
        if not np.isfinite(worst):
            bad = xp.flatnonzero(~xp.isfinite(misfits).all(axis=0))[0]
            raise np.linalg.LinAlgError(
                f"Singular matrix for row {int(rows[firsts[bad]])} of `x`. {model.advice}"
            )
        points, shift, scale, coefficients = (
            a.take(copies, axis=1) for a in (points, *frame, coefficients)
        )
        return _Fits(points, Frame(shift, scale), coefficients), worst

    def _at(self, x: Array, fits: _Fits, gradient: bool) -> Array:
        """Each target's own interpolant at `x`, which is `(dims, targets, 1)`."""
        model, xp = self.neighborhoods.model, self.neighborhoods.model.xp
        differences = model.scaled(x - fits.points)
        radii = xp.sqrt((differences * differences).sum(axis=0))

        def combine(radial: Array, axis: int | None) -> Array:
            monomials = fits.frame.monomials(xp, x, model.powers, axis)[..., 0]
            basis = xp.concatenate([radial, monomials.T], axis=1)
            return (fits.coefficients * basis).sum(axis=2).T

        if not gradient:
            return combine(rbf(radii, model.kernel), None)
        slopes = rbf_grad(1 / xp.where(radii > 0, radii, 1.0), radii, model.kernel)
        along = model.scaled(differences) * slopes
        return xp.stack([combine(radial, axis) for axis, radial in enumerate(along)], axis=1)


def _distinct_rows(xp: Array, sets: Array) -> tuple[Array, Array]:
    """One index for each distinct row, and each row's place among those."""
    multipliers = xp.asarray(np.random.default_rng(0).integers(2**63, size=sets.shape[1]))
    _, firsts, copies = xp.unique(
        (sets * multipliers).sum(axis=1), return_index=True, return_inverse=True
    )
    if (sets[firsts[copies]] == sets).all():
        return firsts, copies
    return xp.arange(len(sets)), xp.arange(len(sets))  # two rows had one hash
