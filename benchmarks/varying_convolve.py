"""`varying_convolve` and its adjoint against the CUDA engine of PyLops."""

import functools
from collections.abc import Iterator
from typing import Any

import cupy
import numpy as np

import gpukit as gk
from benchmarks import measure
from benchmarks.publish import Row


def rows() -> Iterator[Row]:
    """The scatter form, on whole-pixel nodes, as PyLops needs."""
    vars(np).setdefault("row_stack", np.vstack)  # which its engine still calls
    for problem in measure.problems("varying_convolve", ("float32", "float64")):
        yield from _rows(problem)


def _rows(problem: Any) -> Iterator[Row]:
    from pylops.signalprocessing import NonStationaryConvolve2D

    inputs = measure.MACHINE.inputs(problem)
    x, filters = inputs["x"], inputs["filters"]
    nodes: Any = [
        np.arange(n) * (size // n) + size // n // 2
        for size, n in zip(x.shape, filters.shape, strict=False)
    ]
    theirs = NonStationaryConvolve2D(
        x.shape,
        filters,
        *nodes,
        engine="cuda",
        num_threads_per_blocks=(16, 16),
        dtype=problem.dtype,
    )
    for name, ours, peer in (
        ("out", functools.partial(gk.varying_convolve, x, filters, nodes), theirs.matvec),
        (
            "dx",
            functools.partial(gk.varying_convolve_grad, x, x, filters, nodes, wrt="x"),
            theirs.rmatvec,
        ),
    ):
        call = functools.partial(peer, x.ravel())
        measure.check_peer(
            "PyLops", cupy.asarray(call()), ours(), 1e-4 if x.itemsize == 4 else 1e-12
        )
        ms = measure.wall_ms(ours)
        row = {"problem": problem.name, "dtype": problem.dtype, "pass": name, "gpukit ms": ms}
        yield row | measure.versus(ms, {"PyLops": measure.wall_ms(call)})
