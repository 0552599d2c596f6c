"""`rbf` and `rbf_matrix` against the bandwidth of a copy."""

import functools
from collections.abc import Iterator
from typing import Any

import cupy

import gpukit as gk
from benchmarks import measure
from benchmarks.publish import Row
from gpukit._core.dtypes import FLOAT32

SIDE = 2**14


def rows() -> Iterator[Row]:
    """In float32, with 2**28 results; the points have three dimensions."""
    r, x, y = (measure.MACHINE.random(s, FLOAT32) for s in ((SIDE, SIDE), (SIDE, 3), (SIDE, 3)))
    jobs: list[Any] = [(gk.rbf, [r], 2 * r.nbytes), (gk.rbf_matrix, [x, y], r.nbytes)]
    for kernel in ("inverse_multiquadric", "gaussian", "thin_plate_spline", "matern52"):
        for f, operands, traffic in jobs:
            call = functools.partial(f, *operands, kernel, 0.7)
            exact = f(
                operands[0][-8:].get().astype(float), *map(cupy.asnumpy, operands[1:]), kernel, 0.7
            )
            measure.check_peer(f.__name__, call()[-8:], cupy.asarray(exact), 1e-6)
            ms = measure.wall_ms(call)
            share = 100 * traffic / measure.MACHINE.bandwidth / (ms / 1e3)
            yield {
                "function": f.__name__,
                "kernel": kernel,
                "gpukit ms": ms,
                "% of a copy's bandwidth": share,
            }
