"""A finished fit of either kind, and its stored form.

Format 1 is a dict of plain Python values and NumPy arrays. It holds `format_version`, the
constructor's arguments (`y`, `d`, `neighbors`, `smoothing`, `kernel`, `epsilon`, `degree`, and
`options` for `device`, `solver` and `tol`), the `resolution` of `y` as it was given, `method` and
`residual`. A global fit adds `shift`, `scale`, `weights` and `polynomial`.
"""

import math
import warnings
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from gpukit._interpolate.global_fit import GlobalSolver, Interpolant, choose_method
from gpukit._interpolate.local_fit import LocalInterpolant, Neighborhoods
from gpukit._interpolate.model import Model, Values, make_model, make_values
from gpukit._interpolate.polynomial import Frame
from gpukit._ops.devices import asnumpy

FORMAT_VERSION = 1
_ARGUMENTS = ("y", "smoothing", "kernel", "epsilon", "degree", "neighbors")
_COEFFICIENTS = ("shift", "scale", "weights", "polynomial")


class Options(NamedTuple):
    """The arguments that say how to fit."""

    device: str
    solver: str
    tol: float


@dataclass(frozen=True)
class Fit:
    """Values at a model's points, with their interpolant."""

    model: Model
    options: Options
    #: What every fit at these points shares.
    shared: Neighborhoods | GlobalSolver
    values: Values
    interpolant: LocalInterpolant | Interpolant
    #: These two are None for local fits.
    residual: float | None = None
    method: str | None = None


def prepare(
    model: Model, options: Options, columns: int, method: str | None = None
) -> Neighborhoods | GlobalSolver:
    """What fits at these points can share. Neighbourhoods of every point are one dense fit."""
    if model.neighbors and model.neighbors < len(model.points):
        return Neighborhoods(model, model.neighbors)
    method = method or choose_method(model, "dense" if model.neighbors else options.solver, columns)
    return GlobalSolver(model, options.solver, options.tol, method)


def make_fit(
    model: Model, options: Options, shared: Neighborhoods | GlobalSolver, values: Values
) -> Fit:
    """Fit `values`."""
    if isinstance(shared, Neighborhoods):
        return Fit(model, options, shared, values, LocalInterpolant(shared, values))
    interpolant, residual = shared.fit(values)
    if not math.isfinite(residual):
        raise np.linalg.LinAlgError(f"Singular matrix, or one that overflows. {model.advice}")
    return Fit(model, options, shared, values, interpolant, residual, shared.method)


def to_state(fit: Fit) -> dict[str, Any]:
    """The stored form, which leaves out the factors, preconditioner and search tree."""
    model, values = fit.model, fit.values
    d = np.ascontiguousarray(asnumpy(values.columns).T).view(values.dtype)
    state = {name: getattr(model, name) for name in (*_ARGUMENTS[2:], "resolution")}
    state |= {"y": asnumpy(model.points), "smoothing": asnumpy(model.smoothing)}
    state |= {"d": d.reshape(len(d), *values.shape), "options": fit.options._asdict()}
    state |= {"format_version": FORMAT_VERSION, "method": fit.method, "residual": fit.residual}
    if isinstance(fit.interpolant, Interpolant):
        arrays = (*fit.interpolant.frame, fit.interpolant.weights, fit.interpolant.polynomial)
        state |= zip(_COEFFICIENTS, map(asnumpy, arrays), strict=True)
    return state


def stored_options(state: dict[str, Any]) -> Options:
    """The options in a stored form, if this release can read it."""
    if state["format_version"] != FORMAT_VERSION:
        raise ValueError(
            f"this RBFInterpolator was stored in format {state['format_version']}, and this "
            f"gpukit reads format {FORMAT_VERSION}; upgrade gpukit"
        )
    return Options(**state["options"])


def from_state(state: dict[str, Any], device: int) -> Fit:
    """The fit in a stored form, on `device`, which is current."""
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # given when it was made
        model = make_model(device, *(state[name] for name in _ARGUMENTS))
    model, options = replace(model, resolution=state["resolution"]), stored_options(state)
    values = make_values(model, state["d"])
    shared = prepare(model, options, len(values.columns), state["method"])
    if isinstance(shared, Neighborhoods):
        return make_fit(model, options, shared, values)
    shift, scale, weights, polynomial = (model.xp.asarray(state[name]) for name in _COEFFICIENTS)
    interpolant = Interpolant(model, Frame(shift, scale), weights, polynomial)
    return Fit(model, options, shared, values, interpolant, state["residual"], state["method"])
