"""`RBFInterpolator`: the public face, and the stored form."""

import contextlib
import copy
import math
import warnings
from types import GenericAlias
from typing import Any

import numpy as np

from gpukit._core import checks, dtypes
from gpukit._core import progress as progress_module
from gpukit._core.job import require_real
from gpukit._core.progress import Progress, part, reporting
from gpukit._core.types import HOST, Array
from gpukit._interpolate.global_fit import GlobalSolver, Interpolant, choose_method
from gpukit._interpolate.local_fit import LocalInterpolant, Neighborhoods
from gpukit._interpolate.model import (
    Values,
    make_model,
    make_values,
    require_distinct,
    require_finite,
    to_device,
)
from gpukit._interpolate.polynomial import Frame
from gpukit._ops import operands
from gpukit._ops.devices import asnumpy, gpu_available, wants_gpu

FORMAT_VERSION = 1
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

    residual: float | None
    solver: str | None
    _interpolant: LocalInterpolant | Interpolant
    _shared: Neighborhoods | GlobalSolver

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
        self._options: dict[str, Any] = {"device": device, "solver": solver, "tol": float(tol)}
        self._progress = progress
        with _using(number):
            self._model, self.neighbors = make_model(
                number, y, smoothing, kernel, epsilon, degree, neighbors
            )
            values = make_values(self._model, d)
            require_distinct(self._model)
            self._prepare(
                None if self.neighbors else choose_method(self._model, solver, len(values.columns))
            )
            self._fit(values)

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
        other = object.__new__(type(self))
        vars(other).update(vars(self))
        with _using(self._model.device):
            other._fit(make_values(self._model, d))
        return other

    y = property(lambda self: _read_only(self._model.points))
    d = property(lambda self: _read_only(self._values.columns).T)
    d_shape = property(lambda self: self._values.shape)
    d_dtype = property(lambda self: self._values.dtype.type)
    smoothing = property(lambda self: _read_only(self._model.smoothing))
    kernel = property(lambda self: self._model.kernel)
    epsilon = property(lambda self: copy.copy(self._model.epsilon))
    powers = property(lambda self: _read_only(self._model.powers))

    def __repr__(self) -> str:
        (n, dims), where = self._model.points.shape, operands.place(self._model.device)
        how = (
            f"{self.neighbors} neighbors"
            if self.neighbors
            else f"{self.solver}, residual {self.residual:.1e}"
        )
        return f"<RBFInterpolator: {n:,} points in {dims}-D, {self.kernel}, {how}, on {where}>"

    def __getstate__(self) -> dict[str, Any]:
        """Format 1: plain Python values and NumPy arrays, without the factors or `progress`."""
        d = np.ascontiguousarray(self.d).view(self.d_dtype).reshape(len(self.y), *self.d_shape)
        state = {"format_version": FORMAT_VERSION, "d": d, "degree": self._model.degree}
        state |= {
            name: getattr(self, name)
            for name in ("y", "smoothing", "kernel", "epsilon", "neighbors", "residual")
        }
        state |= {"options": dict(self._options), "method": self.solver}
        if isinstance(fit := self._interpolant, Interpolant):
            arrays = (*fit.frame, fit.weights, fit.polynomial)
            state |= zip(
                ("shift", "scale", "weights", "polynomial"), map(asnumpy, arrays), strict=True
            )
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        if state["format_version"] != FORMAT_VERSION:
            raise ValueError(
                f"this RBFInterpolator was stored in format {state['format_version']}, and this "
                f"gpukit reads format {FORMAT_VERSION}; upgrade gpukit"
            )
        self._options, self._progress = state["options"], None
        number = _work_device(self._options["device"] != "cpu" and gpu_available(), HOST)
        arguments = (
            state[name] for name in ("y", "smoothing", "kernel", "epsilon", "degree", "neighbors")
        )
        with _using(number), warnings.catch_warnings(action="ignore", category=UserWarning):
            self._model, self.neighbors = make_model(number, *arguments)
            values = make_values(self._model, state["d"])
            self._prepare(state["method"])
            if self.neighbors:
                self._fit(values)
                return
            shift, scale, weights, polynomial = (
                self._model.xp.asarray(state[name])
                for name in ("shift", "scale", "weights", "polynomial")
            )
            self._interpolant = Interpolant(self._model, Frame(shift, scale), weights, polynomial)
            self._values, self.residual, self.solver = values, state["residual"], state["method"]

    def _prepare(self, method: str | None) -> None:
        """Make what every fit at these points shares."""
        if self.neighbors:
            self._shared = Neighborhoods(self._model, self.neighbors)
        else:
            self._shared = GlobalSolver(
                self._model, self._options["solver"], self._options["tol"], str(method)
            )

    def _fit(self, values: Values) -> None:
        self._values = values
        self.residual = self.solver = None
        if isinstance(self._shared, Neighborhoods):
            self._interpolant = LocalInterpolant(self._shared, values)
            return
        with reporting(self._progress, "fitting"), part(0, 1):
            self._interpolant, self.residual = self._shared.fit(values)
        self.solver = self._shared.method
        if not math.isfinite(self.residual):
            raise np.linalg.LinAlgError(
                "The fit is not finite: the matrix is singular or overflows. Rescale `y`, or try "
                "another `epsilon` or a positive `smoothing`."
            )
        self._warn_if_missed(self.residual, "The fit misses its data, with a residual")

    def _evaluate(self, x: Array, gradient: bool) -> Any:
        model, fit = self._model, self._interpolant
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
            result = (
                result.reshape(-1).view(self._values.dtype).reshape(*shape, *self._values.shape)
            )
            result = result if operand.device == model.device else asnumpy(result)
        arrays = operands.backend("arrays", operand.device != HOST)
        with arrays.using(operand.device):
            return arrays.export(arrays.convert(result, result.dtype), operand.kind)

    def _warn_if_missed(self, misfit: float, what: str) -> None:
        if misfit > max(self._options["tol"], _MISSED):
            from scipy.linalg import LinAlgWarning

            warnings.warn(
                f"{what} of {misfit:.2g}, as the system is too ill-conditioned. Use a larger "
                "`epsilon`, a positive `smoothing`, or a kernel such as 'thin_plate_spline'.",
                LinAlgWarning,
                stacklevel=4,
            )


def _work_device(on_gpu: bool, data_device: int) -> int:
    if not on_gpu:
        return HOST
    return operands.backend("arrays", True).current_device() if data_device == HOST else data_device


def _using(device: int) -> contextlib.AbstractContextManager[Any]:
    return operands.backend("arrays", device != HOST).using(device)


def _read_only(array: Array) -> np.ndarray:
    view = asnumpy(array).view()
    view.flags.writeable = False
    return view
