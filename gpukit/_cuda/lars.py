"""A LARS step on a GPU: three launches for any number of tensors, and no synchronisation.

Tensors that differ in dtypes take a further launch of the first and last kernel for each mixture.
"""

import itertools
import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from gpukit._core import dtypes, memory
from gpukit._core.boxes import ceil_div
from gpukit._core.lars import LarsProblem, Settings
from gpukit._core.types import Array
from gpukit._cuda import arrays, compiler, kernels

_SOURCE = "optim/lars.cu"
_THREADS, _CHUNK = 256, 4096
_BLOCK = (_THREADS,)


class _Group(NamedTuple):
    """Consecutive chunks whose tensors have the same dtypes."""

    squares: kernels.Kernel
    update: kernels.Kernel
    first: int
    chunks: int


def lars(problem: LarsProblem) -> Callable[..., Array]:
    """The runner, `(tensors, grads, addresses of the grads, settings) -> applied`."""
    step = arrays.per_stream(lambda: _Step(problem))
    return lambda tensors, grads, addresses, settings: step()(addresses, settings)


class _Step:
    """The tables of cuda_src/optim/lars.cu, which stay on the device from step to step."""

    def __init__(self, problem: LarsProblem) -> None:
        def variant(i: int) -> tuple[str, str, bool]:
            param, _, master = problem.tensors[i]
            names = map(compiler.spelling, (param.dtype, problem.grad_dtypes[i]))
            return next(names), next(names), master is not None

        count = len(problem.tensors)
        records = np.zeros((count, 8), np.int64)
        order = sorted(range(count), key=variant)
        axes: list[tuple[int, ...]] = []
        self._groups, chunks = [], 0
        for parameters, members in itertools.groupby(order, variant):
            first = chunks
            for i in members:
                size, own_axes = _walk(problem, i)
                places = [0 if region is None else region.address for region in problem.tensors[i]]
                records[i] = (
                    *places,
                    size,
                    chunks,
                    ceil_div(size, _CHUNK),
                    len(axes),
                    len(own_axes),
                )
                axes += own_axes
                chunks += ceil_div(size, _CHUNK)
            if chunks > first:
                pair = (
                    kernels.load(_SOURCE, n, *parameters) for n in ("lars_squares", "lars_update")
                )
                self._groups.append(_Group(next(pair), next(pair), first, chunks - first))
        owners = np.repeat(np.array(order, np.int32), records[order, 5])
        hosts = (records, np.array(kernels.axis_fields(axes), np.int64), owners)
        self._held = [arrays.upload(table) for table in hosts]
        self._tables = kernels.by_value(table.data.ptr for table in self._held)
        self._squares = arrays.empty((chunks, 4), dtypes.FLOAT64)
        self._rates = arrays.empty((count, 4), dtypes.FLOAT64)
        self._rates_kernel = kernels.load(_SOURCE, "lars_rates", _THREADS)
        #: By name, a host array and its copy on the device.
        self._mirrors: dict[str, tuple[np.ndarray, Array]] = {}

    def __call__(self, addresses: np.ndarray, settings: Settings) -> Array:
        applied = arrays.empty((), np.bool_)
        if not self._groups:
            applied.fill(True)
            return applied
        tables, grads = self._tables, self._mirror("grads", addresses)
        fields: list[int | float] = []
        held = []
        for name in ("learning_rate", "weight_decay", "rescale_grad", "adapt"):
            value = getattr(settings, name)
            if type(value) is float:
                fields += (value, 0, 0)
                continue
            if isinstance(value, np.ndarray):
                value = self._mirror(name, value)
            held.append(arrays.contiguous(arrays.convert(value, dtypes.FLOAT64)))
            fields += (0.0, held[-1].data.ptr, value.ndim)
        for squares, _, first, count in self._groups:
            squares((count,), _BLOCK, (first, tables, grads, self._squares, applied))
        fields += (settings.lars_coeff, settings.epsilon, int(settings.skip_nonfinite))
        arguments = (tables, self._squares, kernels.by_value(fields), self._rates, applied)
        self._rates_kernel((len(addresses),), _BLOCK, arguments)
        for _, update, first, count in reversed(self._groups):
            last = first + count - 1
            update((count,), _BLOCK, (last, tables, grads, self._rates, settings.momentum, applied))
        return applied

    def _mirror(self, name: str, values: np.ndarray) -> Array:
        """`values`, which nobody changes, on the device. They are sent only if they are new."""
        host, device = self._mirrors.get(name, (None, None))
        if host is not values:
            if host is None or not np.array_equal(host, values):
                device = arrays.upload(values)
            self._mirrors[name] = values, device
        return device


def _walk(problem: LarsProblem, i: int) -> tuple[int, list[tuple[int, ...]]]:
    """The size of tensor `i` and the axes that walk its four arrays; none if all are contiguous."""
    param, velocity, master = problem.tensors[i]
    master = master or velocity
    strides = (param.strides, velocity.strides, master.strides, problem.grad_strides[i])
    itemsizes = [
        d.itemsize for d in (param.dtype, velocity.dtype, master.dtype, problem.grad_dtypes[i])
    ]
    axes = memory.merge_axes(param.shape, *strides)
    size = math.prod(param.shape)
    flat = size <= 1 or (len(axes) == 1 and list(axes[0][1:]) == itemsizes)
    return size, [] if flat else axes
