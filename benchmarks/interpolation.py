"""`RBFInterpolator` against CuPy's port of SciPy's: thin-plate fits of a smooth 2-D field."""

from collections.abc import Iterator
from typing import Any

import cupy
from cupyx.scipy.interpolate import RBFInterpolator as Theirs

import gpukit as gk
from benchmarks import measure
from benchmarks.publish import Row

#: cupyx takes milliseconds for each target with `neighbors`, so it gets only this many.
_FEW = 100


def rows() -> Iterator[Row]:
    """Each job, after a small one that compiles its kernels."""
    rng = cupy.random.default_rng(0)
    y, x = rng.random((10**6, 2)), rng.random((10**6, 2))
    d, truth = (
        cupy.sin(7 * p[:, 0]) * cupy.cos(5 * p[:, 1]) + cupy.exp(-30 * (p**2).sum(1))
        for p in (y, x)
    )
    for options in ({}, {"neighbors": 50}, {"solver": "iterative"}):
        gk.RBFInterpolator(y[:3000], d[:3000], **options)(x[:3000])
    Theirs(y[:3000], d[:3000])(x[:3000])

    def job(
        name: str, ours: measure.Call, theirs: Any = None, repeats: int = 2
    ) -> tuple[Row, Any, Any]:
        cupy.get_default_memory_pool().free_all_blocks()
        pool, times = cupy.cuda.MemoryPool(), []
        with cupy.cuda.using_allocator(pool.malloc):
            for _ in range(repeats):
                result: Any = None
                result, ms = measure.once_ms(ours)
                times.append(ms)
        row: Row = {"job": name, "gpukit ms": min(times), "peak GB": pool.total_bytes() / 1e9}
        pool.free_all_blocks()
        row["residual"] = f"{result.residual:.1e}" if hasattr(result, "residual") else None
        if theirs is None:
            return row, result, None
        runs = [measure.once_ms(theirs) for _ in range(repeats)]
        return (
            row | measure.versus(min(times), {"cupyx": min(ms for _, ms in runs)}),
            result,
            runs[0][0],
        )

    few = y[:20_000], d[:20_000]
    row, fit, peer = job(
        "Dense fit, 20,000 points", lambda: gk.RBFInterpolator(*few), lambda: Theirs(*few)
    )
    yield row
    row, values, expected = job("Its values at 10⁶ targets", lambda: fit(x), lambda: peer(x), 1)
    measure.check_peer("cupyx", expected, values, 1e-8)
    yield row
    fit = peer = None

    row, values, _ = job(
        "`neighbors=50`, 10⁶ points onto 10⁶ targets", lambda: gk.RBFInterpolator(y, d, 50)(x)
    )
    measure.check_peer("the local fits", values, truth, 1e-3)
    yield row
    row, fit, _ = job("Global fit, 10⁶ points", lambda: gk.RBFInterpolator(y, d), repeats=1)
    measure.check_peer("the global fit", fit(x[:10_000]), truth[:10_000], 1e-4)
    yield row

    yield job(
        "Dense fit, 50,000 points (a 20 GB matrix)",
        lambda: gk.RBFInterpolator(y[:50_000], d[:50_000], solver="dense"),
        repeats=1,
    )[0]

    ours, theirs = gk.RBFInterpolator(y, d, 50), Theirs(y, d, 50)
    row, values, expected = job(
        f"`neighbors=50`, at {_FEW} targets only", lambda: ours(x[:_FEW]), lambda: theirs(x[:_FEW])
    )
    measure.check_peer("cupyx", expected, values, 1e-9)
    yield row
