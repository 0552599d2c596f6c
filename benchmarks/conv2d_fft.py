"""The "fft" strategy against `cupyx.scipy.signal.fftconvolve`, and beside "direct"."""

import functools
from collections.abc import Iterator

from cupyx.scipy.signal import fftconvolve

import gpukit as gk
from benchmarks import measure
from benchmarks.publish import Row


def rows() -> Iterator[Row]:
    """The forward pass of the problems with one large filter."""
    for problem in measure.problems("conv2d", ("float32", "float64")):
        if problem.name.startswith("sci_psf"):
            inputs = measure.MACHINE.inputs(problem)
            x, w = inputs["x"], inputs["w"]
            ours = functools.partial(gk.conv2d, x, w, padding="same", flip=True)
            fft, direct = (functools.partial(ours, strategy=name) for name in ("fft", "direct"))
            peer = functools.partial(fftconvolve, x, w, "same", axes=(2, 3))
            for name, call in (("fft", fft), ("fftconvolve", peer)):
                measure.check_peer(name, call(), direct(), 1e-4 if x.itemsize == 4 else 1e-12)
            ms = measure.wall_ms(fft)
            row = {"problem": problem.name, "dtype": problem.dtype, "fft ms": ms}
            row["direct ms"] = measure.wall_ms(direct)
            yield row | measure.versus(ms, {"fftconvolve": measure.wall_ms(peer)})
