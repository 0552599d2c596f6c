"""Radial sums and interpolants, a chunk of targets at a time."""

import functools
import uuid

import dask.array as da
import numpy as np

from gpukit._core import dtypes, progress
from gpukit._core.types import Array, DType, Shape
from gpukit._interpolate.interpolator import RBFInterpolator
from gpukit._ops import rbf_pairs
from gpukit._ops.dispatch import Inspect
from gpukit.dask import _graph as graph


def rbf_sum(x: Array, y: Array, weights: Array, kernel: str, epsilon: Array = 1.0) -> da.Array:
    """Compute ``rbf_matrix(x, y, kernel, epsilon) @ weights`` over chunks of both sets of points.

    Each chunk of targets meets each chunk of centres in one task. The partial sums are added in a
    fixed order, in float32 for 16-bit data.

    Parameters
    ----------
    x, y : dask.array.Array or array_like
        Real targets ``(M, D)`` and centres ``(N, D)``. Chunks along `D` are merged.
    weights : dask.array.Array or array_like
        Real or complex, ``(N, ...)``. Its chunks need not match those of `y`.
    kernel, epsilon
        As for `gpukit.rbf_sum`.

    Returns
    -------
    dask.array.Array
        ``(M, ...)``, with the chunks of the rows of `x` and of the other axes of `weights`.

    Examples
    --------
    >>> import dask.array as da
    >>> import gpukit.dask
    >>> x, y = (da.from_array(np.array([[0], [end]]), chunks=1) for end in (1, 2))
    >>> gpukit.dask.rbf_sum(x, y, [10, 5], "inverse_quadratic").compute()
    array([11. ,  7.5])
    """
    x, y, weights, epsilon = map(
        graph.lazy, ("x", "y", "weights", "epsilon"), (x, y, weights, epsilon)
    )
    targets, points, factors, scale = map(graph.stand_in, (x, y, weights, epsilon))
    dtype = rbf_pairs.rbf_sum(targets, points, factors, kernel, scale, out=Inspect).job.dtype
    meta = graph.result_meta(dtype, x=x, y=y, weights=weights, epsilon=epsilon)
    centres = graph.between(graph.borders(y.chunks[0]) + graph.borders(weights.chunks[0]))
    x, y = graph.rechunk(x, {1: -1}), graph.rechunk(y, (centres, -1))
    weights, epsilon = graph.rechunk(weights, {0: centres}), graph.rechunk(epsilon, -1)
    layer = graph.Layer("rbf_sum", x, y, weights, epsilon, kernel)
    run = functools.partial(_term, kernel, dtypes.accumulator(dtype) if centres[1:] else dtype)

    def task(index: Shape) -> graph.Task:
        terms = [
            (
                run,
                graph.chunk_key(x, (index[0], 0)),
                graph.chunk_key(y, (chunk, 0)),
                graph.chunk_key(weights, (chunk, *index[1:])),
                graph.first_key(epsilon),
            )
            for chunk in range(len(centres))
        ]
        return layer.sum(terms, dtype)

    return layer.array(task, (x.chunks[0], *weights.chunks[1:]), meta)


def evaluate(interpolator: RBFInterpolator, x: Array) -> da.Array:
    """Evaluate a fitted interpolator at chunked targets.

    Parameters
    ----------
    interpolator : RBFInterpolator
        It is sent once to each worker, without its factors, and uses that worker's GPU unless it
        was made with ``device="cpu"``. It reports no progress here.
    x : dask.array.Array or array_like
        Targets, ``(Q, D)``. Chunks along `D` are merged.

    Returns
    -------
    dask.array.Array
        ``(Q, ...)``, with the chunks of the rows of `x`, and of the same kind of array.

    Examples
    --------
    >>> import dask.array as da
    >>> import gpukit.dask
    >>> line = gk.RBFInterpolator([[0], [1], [2]], [1.0, 3.0, 5.0])
    >>> gpukit.dask.evaluate(line, da.arange(0, 2, 0.5, chunks=2)[:, None]).compute().round(6)
    array([1., 2., 3., 4.])
    """
    if not isinstance(interpolator, RBFInterpolator):
        kind = type(interpolator)
        raise TypeError(
            "interpolator must be a gpukit.RBFInterpolator, "
            f"got {kind.__module__}.{kind.__qualname__}"
        )
    x = graph.lazy("x", x)
    sample = _evaluate(0, interpolator, np.empty((0, *x.shape[1:]), x.dtype))  # checks the call
    meta, x = graph.result_meta(sample.dtype, x=x), graph.rechunk(x, {1: -1})
    # Dask would name the interpolator by pickling it several times over.
    layer = graph.Layer("evaluate", x, uuid.uuid4().hex)
    shared, starts = layer.add("interpolator", interpolator), graph.borders(x.chunks[0])

    def task(index: Shape) -> graph.Task:
        run = functools.partial(_evaluate, starts[index[0]])
        return run, shared, graph.chunk_key(x, (index[0], 0))

    return layer.array(task, (x.chunks[0], *zip(sample.shape[1:])), meta)


def _term(kernel: str, dtype: DType, x: Array, y: Array, weights: Array, epsilon: Array) -> Array:
    """The sum over some centres. The conversion of their weights makes it `dtype`."""
    return rbf_pairs.rbf_sum(x, y, graph.converted(weights, dtype), kernel, epsilon)


def _evaluate(start: int, interpolator: RBFInterpolator, x: Array) -> Array:
    try:
        with progress.silenced():
            return interpolator(x)
    except ValueError as error:
        if start:
            error.add_note(f"Rows of `x` are counted here from row {start}, where a chunk starts.")
        raise
