"""Nothing that gpukit memoises grows with the number of calls, or keeps a caller's array alive."""

import functools
import gc
import sys
import weakref

import numpy as np
from workloads import CALLS, changing_calls

import gpukit as gk
from gpukit._ops import dispatch


def unbounded_caches():
    """By name, the size of each memoised function that has no limit of its own."""
    return {
        f"{name}.{key}": value.cache_info().currsize
        for name, module in list(sys.modules.items())
        if name.startswith("gpukit")
        for key, value in vars(module).items()
        if isinstance(value, functools._lru_cache_wrapper) and value.cache_info().maxsize is None
    }


def test_new_shapes_add_nothing_to_a_cache_without_a_limit(xp):
    changing_calls(xp, 400, seed=0)
    before = unbounded_caches()
    changing_calls(xp, 400, seed=1)
    assert before
    assert unbounded_caches() == before


def test_old_plans_are_freed():
    plan = weakref.ref(gk.rbf(np.ones(1), "cubic", out=dispatch.Inspect))
    for size in range(2, 1025):
        gk.rbf(np.ones(size), "cubic")
    assert plan() is not None
    gk.rbf(np.ones(1025), "cubic")
    assert plan() is None


def test_no_cache_keeps_an_operand_alive():
    x, w = np.ones((40, 40)), np.ones((3, 3))
    for call in CALLS:
        call(x, w)
    held = weakref.ref(x), weakref.ref(w)
    del x, w
    gc.collect()
    assert [array() for array in held] == [None, None]
