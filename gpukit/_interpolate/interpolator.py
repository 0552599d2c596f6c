"""`RBFInterpolator`: the public face, and the stored form."""

import contextlib
import copy
import warnings
from types import GenericAlias
from typing import Any

import numpy as np

from gpukit._core import checks, dtypes
from gpukit._core import progress as progress_module
from gpukit._core.job import require_real
from gpukit._core.progress import Progress, part, reporting
from gpukit._core.tables import html_table
from gpukit._core.types import HOST, Array
from gpukit._interpolate.fit import Options, from_state, make_fit, prepare, stored_options, to_state
from gpukit._interpolate.local_fit import LocalInterpolant
from gpukit._interpolate.model import (
    Model,
    Values,
    make_model,
    make_values,
    require_distinct,
    require_finite,
    to_device,
)
from gpukit._ops import operands
from gpukit._ops.devices import asnumpy, gpu_available, wants_gpu

#: A direct solve warns if it misses its data by more than this, or than `tol` if that is larger.
_MISSED = 1e-6


class RBFInterpolator:
    """Interpolate scattered data with radial basis functions, on a GPU if one is usable.

    This replaces `scipy.interpolate.RBFInterpolator`, with the same arguments and answers, in
    float64. Unlike SciPy's, it raises or warns rather than return a fit that is wrong.

    Parameters
    ----------
    y : array_like
        The points, ``(N, D)``.
    d : array_like
        The real or complex values there, ``(N, ...)``.
    neighbors : int, optional
        Fit each target's nearest points alone, at most 20,000. Ties go to the lower index.
    smoothing : float or array_like
        One value or ``(N,)``. 0 fits the data exactly; more tends to a polynomial.
    kernel : str
        A name that `rbf` takes.
    epsilon : float or array_like, optional
        The inverse of the length scale: one value, or one for each axis. It defaults to 1 for
        "linear", "thin_plate_spline", "cubic" and "quintic", and the others need it.
    degree : int, optional
        That of the added polynomial; -1 for none. The default is 1 for "thin_plate_spline" and
        "cubic", 2 for "quintic", and 0 for the others.
    device : {"auto", "cuda", "cpu"}
        Where to work. Results are the kind of array passed to the call in any case.
    solver : {"auto", "dense", "iterative"}
        "auto" iterates if the dense matrix would not fit in memory. It also does past 60,000 points
        on a GPU or 12,000 on a CPU, for a linear, thin-plate or cubic kernel with at most 3
        dimensions and 8 real columns, and factors after all if that stalls.
    tol : float
        The `residual` at which an iterative fit stops.
    progress : bool or callable, optional
        By default, a bar on long work in a terminal or notebook. A function gets ``(done, total)``.

    Attributes
    ----------
    residual : float or None
        The worst column's true misfit in the linear system, over the norm of `d` less its
        least-squares polynomial. None with `neighbors`.
    solver : {"dense", "iterative"} or None
        The solver that made the fit. None with `neighbors`.
    y, d, d_shape, d_dtype, neighbors, smoothing, kernel, epsilon, powers
        As in SciPy, on the host and read-only.

    Raises
    ------
    numpy.linalg.LinAlgError
        For repeated points without smoothing, degenerate geometry, or an iteration that stalls.
    MemoryError
        For a dense fit that is too large.

    Warns
    -----
    scipy.linalg.LinAlgWarning
        If a direct solve misses its data by more than 1e-6 and `tol`.

    Examples
    --------
    >>> corners = [[0, 0], [0, 1], [1, 0], [1, 1]]
    >>> surface = gk.RBFInterpolator(corners, [0.0, 1.0, 1.0, 4.0])
    >>> surface([[0.5, 0.5]]).round(6), surface.gradient([[0.5, 0.5]]).round(6)
    (array([1.5]), array([[2., 2.]]))
    """

    __module__ = "gpukit"  # the name that pickles hold, wherever this file moves
    __class_getitem__: Any = classmethod(GenericAlias)

    def __init__(
        self,
        y: Array,
        d: Array,
        neighbors: float | None = None,
        smoothing: Array = 0.0,
        kernel: str = "thin_plate_spline",
        epsilon: Array = None,
        degree: int | None = None,
        *,
        device: str = "auto",
        solver: str = "auto",
        tol: float = 1e-6,
        progress: Progress = None,
    ) -> None:
        progress_module.check(progress)
        checks.choice("solver", solver, ("auto", "dense", "iterative"))
        if not isinstance(tol, float | int | np.floating) or not 0 < tol < 1:
            raise ValueError(f"tol must be a number between 0 and 1, got {tol!r}")
        if neighbors is not None and solver == "iterative":
            raise ValueError("solver='iterative' is for one global fit; leave out `neighbors`")
        given = (
            operands.adopt_array(*pair)[1]
            for pair in (("y", y), ("d", d), ("smoothing", smoothing))
        )
        number = _work_device(wants_gpu(device), operands.leader(given).device)
        self._progress, options = progress, Options(device, solver, float(tol))
        with _using(number):
            model = make_model(number, y, smoothing, kernel, epsilon, degree, neighbors)
            values = make_values(model, d)
            require_distinct(model)
            self._solve(model, options, prepare(model, options, len(values.columns)), values)

    def __call__(self, x: Array) -> Any:
        """Evaluate the interpolant.

        Parameters
        ----------
        x : array_like
            Targets, ``(Q, D)``.

        Returns
        -------
        array
            ``(Q, ...)``, of the kind of array that `x` is.
        """
        return self._evaluate(x, gradient=False)

    def gradient(self, x: Array) -> Any:
        """Evaluate the interpolant's gradient. With `neighbors`, it is that of each target's fit.

        Parameters
        ----------
        x : array_like
            Targets, ``(Q, D)``.

        Returns
        -------
        array
            ``(Q, D, ...)``, of the kind of array that `x` is.
        """
        return self._evaluate(x, gradient=True)

    def refit(self, d: Array) -> "RBFInterpolator":
        """Fit new values at the same points, reusing the factors, preconditioner or search tree.

        Parameters
        ----------
        d : array_like
            ``(N, ...)``.

        Returns
        -------
        RBFInterpolator
            A new one. This one is unchanged.
        """
        fit, other = self._fit, object.__new__(type(self))
        vars(other).update(vars(self))
        with _using(fit.model.device):
            other._solve(fit.model, fit.options, fit.shared, make_values(fit.model, d))
        return other

    residual = property(lambda self: None if self.neighbors else self._fit.residual)
    solver = property(lambda self: None if self.neighbors else self._fit.method)
    y = property(lambda self: _read_only(self._fit.model.points))
    d = property(lambda self: _read_only(self._fit.values.columns).T)
    d_shape = property(lambda self: self._fit.values.shape)
    d_dtype = property(lambda self: self._fit.values.dtype.type)
    neighbors = property(lambda self: self._fit.model.neighbors)
    smoothing = property(lambda self: _read_only(self._fit.model.smoothing))
    kernel = property(lambda self: self._fit.model.kernel)
    epsilon = property(lambda self: copy.copy(self._fit.model.epsilon))
    powers = property(lambda self: _read_only(self._fit.model.powers))

    def __repr__(self) -> str:
        model, how = self._fit.model, f"{self.neighbors} neighbors"
        (n, dims), where = model.points.shape, operands.place(model.device)
        how = how if self.neighbors else f"{self.solver}, residual {self.residual:.1e}"
        return f"<RBFInterpolator: {n:,} points in {dims}-D, {self.kernel}, {how}, on {where}>"

    def _repr_html_(self) -> str:
        model = self._fit.model
        facts = {
            "points": "{:,} in {}-D".format(*model.points.shape),
            "values": f"{self._fit.values.dtype}, shape {(len(model.points), *self.d_shape)}",
            "kernel": self.kernel,
            "epsilon": self.epsilon,
            "degree": model.degree,
            "neighbors": self.neighbors,
            "solver": self.solver,
            "residual": None if self.neighbors else f"{self.residual:.1e}",
            "runs on": operands.place(model.device),
        }
        rows = [(name, str(fact)) for name, fact in facts.items() if fact is not None]
        return html_table((type(self).__name__, ""), rows, labels=2)

    def __getstate__(self) -> dict[str, Any]:
        attributes = {name: value for name, value in vars(self).items() if name != "_fit"}
        attributes["_progress"] = False if self._progress is False else None
        return to_state(self._fit) | {"attributes": attributes}

    def __setstate__(self, state: dict[str, Any]) -> None:
        number = _work_device(stored_options(state).device != "cpu" and gpu_available(), HOST)
        with _using(number):
            self._fit, self._progress = from_state(state, number), None
        vars(self).update(state.get("attributes", ()))

    def _solve(self, model: Model, options: Options, shared: Any, values: Values) -> None:
        with reporting(self._progress, "fitting"), part(0, 1):
            self._fit = make_fit(model, options, shared, values)
        self._warn_if_missed(self._fit.residual or 0, "The fit misses its data, with a residual")

    def _evaluate(self, x: Array, gradient: bool) -> Any:
        model, values, fit = self._fit.model, self._fit.values, self._fit.interpolant
        array, operand = operands.adopt_array("x", x)
        require_real(operand)
        if len(operand.shape) != 2:
            raise ValueError("`x` must be a 2-dimensional array.")
        count, dims = operand.shape
        if dims != model.points.shape[1]:
            raise ValueError(
                f"Expected the second axis of `x` to have length {model.points.shape[1]}."
            )
        shape = (count, dims) if gradient else (count,)
        with (
            _using(model.device),
            reporting(self._progress, "evaluating"),
            np.errstate(all="ignore"),
        ):
            targets = to_device(model.device, array, operand, dtypes.FLOAT64)
            if isinstance(fit, LocalInterpolant):
                require_finite(model.xp, "x", targets)
                result, misfit = fit.evaluate(targets, gradient)
                self._warn_if_missed(misfit, "A local fit misses its data, with a relative misfit")
            else:
                result = fit.evaluate(targets, gradient)
            result = result.reshape(-1).view(values.dtype).reshape(*shape, *values.shape)
            result = result if operand.device == model.device else asnumpy(result)
        arrays = operands.arrays_on(operand.device)
        with arrays.using(operand.device):
            return arrays.export(arrays.convert(result, result.dtype), operand.kind)

    def _warn_if_missed(self, misfit: float, what: str) -> None:
        if misfit > max(self._fit.options.tol, _MISSED):
            from scipy.linalg import LinAlgWarning

            message = f"{what} of {misfit:.2g}. {self._fit.model.advice}"
            warnings.warn(message, LinAlgWarning, stacklevel=4)


def _work_device(on_gpu: bool, data_device: int) -> int:
    if not on_gpu:
        return HOST
    return operands.backend("arrays", True).current_device() if data_device == HOST else data_device


def _using(device: int) -> contextlib.AbstractContextManager[Any]:
    return operands.arrays_on(device).using(device)


def _read_only(array: Array) -> np.ndarray:
    view = asnumpy(array).view()
    view.flags.writeable = False
    return view
