"""Preconditioned conjugate gradients for a global fit, with no stored matrix."""

import math

import numpy as np

from gpukit._core import progress
from gpukit._core.types import Array
from gpukit._interpolate.preconditioner import Preconditioner
from gpukit._interpolate.system import System

#: A run has stalled if this many iterations do not halve its best residual.
_PATIENCE = 25


def conjugate_gradients(
    system: System, preconditioner: Preconditioner, values: Array, scales: Array, tol: float
) -> tuple[Array, Array]:
    """The weights for detrended `values`, with `system.product` of them.

    Each column's true misfit ends below `tol` times its scale. The recurrence can claim success
    while the true misfit is far larger, so that is recomputed, and the run restarted from it.
    """
    xp = system.model.xp
    weights, product, residuals = xp.zeros_like(values), xp.zeros_like(values), values
    reached, iterations = math.inf, 0
    while (worst := relative_misfit(xp, residuals, scales)) > tol or math.isnan(worst):
        if not worst < reached / 2:
            raise np.linalg.LinAlgError(
                f"The iterative solver stalled at a residual of {min(reached, worst):.2g} after "
                f"{iterations} iterations, short of tol={tol:g}. {system.model.advice} "
                "Otherwise use a larger `tol`, solver='dense' or `neighbors`."
            )
        reached = worst
        step, count = _run(system, preconditioner, residuals, scales, tol)
        weights, iterations = weights + step, iterations + count
        product = system.product(weights)
        residuals = system.detrend(values - product)
    return weights, product


def relative_misfit(xp: Array, residuals: Array, scales: Array) -> float:
    """The largest ratio of a column's norm to its scale."""
    return float((norms(xp, residuals) / scales).max()) if len(residuals) else 0.0


def norms(xp: Array, vectors: Array) -> Array:
    """The Euclidean norm of each row."""
    return xp.sqrt((vectors * vectors).sum(axis=-1))


def _run(
    system: System, preconditioner: Preconditioner, residuals: Array, scales: Array, tol: float
) -> tuple[Array, int]:
    """Iterate on every column until the recurrence converges or stalls; count the iterations."""
    xp = system.model.xp
    weights, directions = xp.zeros_like(residuals), xp.zeros_like(residuals)
    previous, best, best_at, iteration = xp.ones(len(residuals)), math.inf, 0, 0
    while iteration - best_at < _PATIENCE:
        misfits = norms(xp, residuals) / scales
        worst, active = float(misfits.max()), misfits > 0.7 * tol
        if not worst > 0.7 * tol:
            break
        if worst < best / 2:
            best, best_at = worst, iteration
            progress.advance(max(math.log(best) / math.log(tol / 10), 0))
        corrections = system.detrend(preconditioner(residuals))
        current = (corrections * residuals).sum(axis=1)
        directions = corrections + _ratio(xp, active, current, previous) * directions
        products = system.detrend(system.product(directions))
        steps = _ratio(xp, active, current, (directions * products).sum(axis=1))
        weights, residuals = weights + steps * directions, residuals - steps * products
        previous, iteration = current, iteration + 1
    return weights, iteration


def _ratio(xp: Array, active: Array, a: Array, b: Array) -> Array:
    """`a / b` as a column, or 0 where a vector has converged or broken down."""
    return (a / xp.where(active & (b != 0), b, np.inf))[:, None]
