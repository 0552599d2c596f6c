"""Dask arrays in, and graphs out.

A task is a tuple of a function and keys. Every other argument is bound by `functools.partial`,
where Dask cannot mistake it for a key.
"""

import functools
import itertools
import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeAlias

import dask.array as da
import numpy as np
from dask.base import tokenize
from dask.highlevelgraph import HighLevelGraph

from gpukit._core import dtypes
from gpukit._core.types import Array, DType, Shape
from gpukit._ops import operands

Key: TypeAlias = tuple[Any, ...]
Task: TypeAlias = tuple[Any, ...]
#: The lengths of the chunks along each axis.
Chunks: TypeAlias = Sequence[Sequence[int]]

#: How many partial sums one task adds.
_FAN_IN = 4


class Layer:
    """The tasks of one new array. `arguments` are all that it depends on, Dask arrays included."""

    def __init__(self, label: str, *arguments: Any) -> None:
        self._label, self._token = label, tokenize(*arguments)
        self._inputs = [value for value in arguments if isinstance(value, da.Array)]
        self._tasks: dict[Key, Any] = {}

    def add(self, role: str, task: Any) -> Key:
        """Add a step on the way to a chunk, or a constant that several tasks share."""
        key = (f"{self._label}-{role}-{self._token}", len(self._tasks))
        self._tasks[key] = task
        return key

    def sum(self, terms: Sequence[Task], dtype: DType) -> Task:
        """The task that adds `terms`, in a tree that only their count decides, and rounds once."""
        if len(terms) == 1:
            return terms[0]
        keys = [self.add("term", term) for term in terms]
        add = functools.partial(_add, dtypes.accumulator(dtype))
        while len(keys) > _FAN_IN:
            starts = range(0, len(keys), _FAN_IN)
            keys = [self.add("sum", (add, *keys[start : start + _FAN_IN])) for start in starts]
        return functools.partial(_add, dtype), *keys

    def array(self, task: Callable[[Shape], Task], chunks: Chunks, meta: Array) -> da.Array:
        """The array whose chunk at each index is computed by `task(index)`."""
        name = f"{self._label}-{self._token}"
        for index in itertools.product(*(range(len(lengths)) for lengths in chunks)):
            self._tasks[name, *index] = task(index)
        graph = HighLevelGraph.from_collections(name, self._tasks, self._inputs)
        return da.Array(graph, name, tuple(map(tuple, chunks)), meta=meta)


def lazy(name: str, value: Any) -> da.Array:
    """Argument `name` as a Dask array of known chunks. Any other array becomes one chunk."""
    if not isinstance(value, da.Array):
        return da.from_array(operands.adopt_array(name, value)[0], chunks=-1, asarray=False)
    if any(map(math.isnan, value.shape)):
        raise ValueError(
            f"{name} has unknown chunk sizes, with shape {value.shape}; call "
            f"{name}.compute_chunk_sizes() first"
        )
    return value


def stand_in(array: da.Array | None) -> Array:
    """An array of the same shape and dtype in no memory, on which to check a call."""
    return None if array is None else np.broadcast_to(np.empty((), array.dtype), array.shape)


def result_meta(dtype: DType, **arrays: da.Array | None) -> Array:
    """An empty array like the chunks of a result: CuPy's, if those of any operand are."""
    device = operands.leader(
        operands.adopt_array(name, array._meta)[1]
        for name, array in arrays.items()
        if array is not None
    ).device
    backend = operands.arrays_on(device)
    with backend.using(device):
        return backend.empty((0,), dtype)


def chunk_key(array: da.Array, index: Iterable[int]) -> Key:
    """The key of one chunk."""
    return array.name, *index


def first_key(array: da.Array) -> Key:
    """The key of the first chunk, which may be the only one."""
    return chunk_key(array, [0] * array.ndim)


def borders(lengths: Iterable[int]) -> list[int]:
    """Where each chunk starts, and the last ends."""
    return list(itertools.accumulate(lengths, initial=0))


def between(cuts: Iterable[int]) -> tuple[int, ...]:
    """The chunks between `cuts`, which may repeat. Only an empty axis has an empty chunk."""
    return tuple(stop - start for start, stop in itertools.pairwise(sorted(set(cuts)))) or (0,)


def rechunk(array: da.Array, chunks: Any) -> da.Array:
    """Merge or split neighbouring chunks, which needs no shuffle across a cluster."""
    result = array.rechunk(chunks, method="tasks") if array.ndim else array
    if array.size:
        return result

    def task(index: Shape) -> Task:  # Dask's own empty chunks are NumPy's, whatever it was given
        shape = tuple(lengths[i] for lengths, i in zip(result.chunks, index, strict=True))
        return functools.partial(_empty_like, shape), first_key(array)

    return Layer("empty", array, result.chunks).array(task, result.chunks, array._meta)


def backend_of(chunk: Array) -> tuple[Any, int]:
    """The `arrays` module of the backend that holds a chunk, and its device."""
    device = operands.adopt_array("a chunk", chunk)[1].device
    return operands.arrays_on(device), device


def converted(chunk: Array, dtype: DType) -> Array:
    """A chunk in another dtype, on its own device."""
    arrays, device = backend_of(chunk)
    with arrays.using(device):
        return arrays.convert(chunk, dtype)


def _empty_like(shape: Shape, chunk: Array) -> Array:
    arrays, device = backend_of(chunk)
    with arrays.using(device):
        return arrays.empty(shape, chunk.dtype)


@np.errstate(all="ignore")
def _add(dtype: DType, *terms: Array) -> Array:
    arrays, device = backend_of(terms[0])
    with arrays.using(device):
        return arrays.convert(sum(terms[1:], terms[0]), dtype)
