"""Timing calls, and the hardware limits to hold them against."""

import functools
import statistics
import time
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from gpukit._core import dtypes
from gpukit._core.progress import Progress, reporting, tracked
from gpukit._core.types import Array, DType, Shape
from gpukit._ops import operands
from gpukit._ops.matmul import matmul
from gpukit.verify._families import FAMILIES
from gpukit.verify._problems import Problem, problems

#: The GEMM core does so many bfloat16 products for one of float32.
_SPLIT_PRODUCTS = 6
_ON_THE_CORE = ("implicit_gemm", "gemm", "padded")


class Timing(NamedTuple):
    """One pass of one problem. `seconds` is None if it did not fit in memory."""

    family: str
    problem: str
    dtype: str
    step: str
    seconds: float | None
    floor_seconds: float


def seconds_per_call(
    call: Callable[[], object], wait: Callable[[], object], budget: float = 0.1
) -> float:
    """The wall time of a call in a run of them that ends with `wait`: the median of five runs."""

    def run(calls: int) -> float:
        start = time.perf_counter()
        for _ in range(calls):
            call()
        wait()
        return (time.perf_counter() - start) / calls

    run(1)  # compiles
    once = run(1)
    if once > budget:
        return once
    calls = max(1, int(budget / 5 / once))
    return statistics.median(run(calls) for _ in range(5))


class Machine:
    """The CPU or the current GPU, with its limits as measured on it."""

    def __init__(self, on_gpu: bool) -> None:
        self.on_gpu = on_gpu
        self._arrays = operands.backend("arrays", on_gpu)
        self._rng = self._arrays.xp.random.default_rng(0)
        self._rates: dict[tuple[DType, str], float] = {}

    def time(self, call: Callable[[], object], budget: float = 0.1) -> float:
        """`seconds_per_call` on this machine."""
        return seconds_per_call(call, self._arrays.synchronize, budget)

    def random(self, shape: Shape, dtype: DType) -> Array:
        """Standard normal real values."""
        values = self._rng.standard_normal(shape, dtype=dtypes.real(dtypes.accumulator(dtype)))
        return values.astype(dtype, copy=False)

    def inputs(self, problem: Problem) -> dict[str, Array]:
        """Random inputs, drawn on the device."""
        shapes = FAMILIES[problem.family].shapes(problem.spec)
        return {name: self.random(shape, np.dtype(problem.dtype)) for name, shape in shapes.items()}

    @functools.cached_property
    def bandwidth(self) -> float:
        """The bytes that a plain copy reads and writes in a second."""
        source = self.random((2**27 if self.on_gpu else 2**25,), dtypes.FLOAT32)
        target = source.copy()
        return 2 * source.nbytes / self.time(lambda: self._arrays.xp.copyto(target, source))

    def rate(self, dtype: DType, precision: str = "full") -> float:
        """The operations that the library's large square product does in a second."""
        if (dtype, precision) not in self._rates:
            side = 4096 if self.on_gpu else 1024
            x, y = (
                self.random((side, side), dtype if self.on_gpu else dtypes.accumulator(dtype))
                for _ in "xy"
            )
            seconds = self.time(lambda: matmul(x, y, precision=precision, strategy="cublas"))
            self._rates[dtype, precision] = 2 * side**3 / seconds
        return self._rates[dtype, precision]

    def floor(self, problem: Problem, name: str, strategy: str = "") -> float:
        """The least time in which this machine could do a pass, by the arithmetic of `strategy`."""
        dtype, precision = np.dtype(problem.dtype), problem.spec.get("precision", "full")
        cost = FAMILIES[problem.family].cost(problem.spec, dtype, name)
        if not cost.operations:
            arithmetic = 0.0
        elif (dtype, precision) == (dtypes.FLOAT32, "full") and strategy in _ON_THE_CORE:
            arithmetic = _SPLIT_PRODUCTS * cost.operations / self.rate(dtypes.BFLOAT16)
        else:
            arithmetic = cost.operations / self.rate(dtype, precision)
        return max(cost.traffic / self.bandwidth, arithmetic)


def bench(
    machine: Machine, family: str | None, dtype: str, progress: Progress = None
) -> list[Timing]:
    """Time every pass of the benchmark problems in one dtype."""
    suite = "gpu_bench" if machine.on_gpu else "cpu_bench"
    chosen = [problem for problem in problems(family, suite) if problem.dtype == dtype]
    with reporting(progress, "timing"):
        return [
            row for problem in tracked(chosen, len(chosen)) for row in _timings(machine, problem)
        ]


def _timings(machine: Machine, problem: Problem) -> Iterator[Timing]:
    family, first = FAMILIES[problem.family], ""
    inputs: dict[str, Any] = {}
    for name in family.timed_passes(problem.spec):
        try:
            inputs = inputs or machine.inputs(problem)
            first = family.strategies(problem.spec, inputs)[0] if machine.on_gpu else ""
            seconds = machine.time(family.bind(problem.spec, inputs, name, "auto"))
        except MemoryError:
            seconds = None
        floor = machine.floor(problem, name, first)
        yield Timing(problem.family, problem.name, problem.dtype, name, seconds, floor)
