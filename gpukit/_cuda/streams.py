"""Working on a stream that another library owns."""

import contextlib
import functools
from collections.abc import Iterator
from types import SimpleNamespace
from typing import Any

import cupy


@contextlib.contextmanager
def borrowed(device: int, pointer: int) -> Iterator[None]:
    """Make `device` current, and the `cudaStream_t` at `pointer` its current stream."""
    with cupy.cuda.Device(device), _wrapped(device, pointer):
        yield


@functools.cache  # Never evicted: collecting a wrapper must not get to destroy the owner's stream.
def _wrapped(device: int, pointer: int) -> Any:
    return cupy.cuda.Stream.from_external(SimpleNamespace(__cuda_stream__=lambda: (0, pointer)))
