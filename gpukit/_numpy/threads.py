"""Spreading blocks of NumPy work over the cores. NumPy releases the GIL in its inner loops."""

import collections
import os
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

import numpy as np

from gpukit._core.boxes import count_boxes, tracked_boxes
from gpukit._core.types import Box, Shape

Value = TypeVar("Value")

#: Beyond this many threads, they mostly wait for the GIL.
_MOST_THREADS = 8


def cores() -> int:
    """How many threads to use: the process's cores, or fewer if `OMP_NUM_THREADS` says so."""
    count = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    asked = os.environ.get("OMP_NUM_THREADS", "")
    return max(
        min(count or 1, int(asked) if asked.isdecimal() else _MOST_THREADS, _MOST_THREADS), 1
    )


def over_boxes(
    work: Callable[[Box], Value], extents: Shape, box: Shape
) -> Iterator[tuple[Box, Value]]:
    """Each box with its result, in order, computing only a few ahead."""
    count, quiet = count_boxes(extents, box), np.errstate(all="ignore")(work)
    parts, threads = tracked_boxes(extents, box), min(cores(), count)
    if threads <= 1:
        yield from ((part, quiet(part)) for part in parts)
        return
    pending: collections.deque[tuple[Box, Future[Value]]] = collections.deque()
    with ThreadPoolExecutor(threads) as pool:
        for part in parts:
            pending.append((part, pool.submit(quiet, part)))
            if len(pending) > 2 * threads:
                done, future = pending.popleft()
                yield done, future.result()
        yield from ((done, future.result()) for done, future in pending)
