"""Holding the GEMM core to one way of working."""

import contextlib
from unittest import mock

import pytest

from gpukit._cuda import gemm_costs, gemm_shapes, implicit_gemm_routes
from gpukit._cuda.gemm_operands import Run
from gpukit._cuda.gemm_shapes import Products
from gpukit._ops import dispatch


def products(sides, terms, reads, size, runs=(1, 8), boxes=(None, None), widened=False):
    """One product, with the same `boxes` for any tile."""
    of_sides = tuple(lambda _, each=each: each for each in boxes)
    runs = tuple(Run(length, length) for length in runs)
    return Products(
        ((1, sides[0], terms),), sides[1], tuple(reads), of_sides, runs, False, size, widened, 0
    )


@contextlib.contextmanager
def replanned():
    from gpukit._cuda import strided_view

    caches = (dispatch._memoised_plan, strided_view._launch, implicit_gemm_routes.plan)
    try:
        [cache.cache_clear() for cache in caches]
        yield
    finally:
        [cache.cache_clear() for cache in caches]


@contextlib.contextmanager
def only(allowed, parts=1, boxes=True):
    """Take the first tiling that `allowed` accepts. Yields a list of each instance's feed."""
    feeds, kernel, has_boxes = [], gemm_shapes.kernel, gemm_shapes.has_boxes

    def best(products, form, card, most_parts):
        found = [tiling for tiling in gemm_shapes.tiles(form, card) if allowed(tiling)]
        if not found:
            pytest.skip("this GPU lacks that tiling")
        return found[0]._replace(parts=max(min(parts, most_parts), 1))

    def noted(*arguments):
        instance = kernel(*arguments)
        feeds.append(" ".join(argument.split("<")[0] for argument in instance.arguments[3:6]))
        return instance

    with (
        mock.patch.object(gemm_costs, "best_tiling", best),
        mock.patch.object(gemm_shapes, "kernel", noted),
        mock.patch.object(gemm_shapes, "has_boxes", lambda *a: boxes and has_boxes(*a)),
        replanned(),
    ):
        yield feeds


@contextlib.contextmanager
def route(*wanted):
    """Take the route with the most of these buffers and the fewest others. Yields those taken."""
    taken = set()

    def best(routes):
        found = min(routes, key=lambda route: len(set(route.buffers) ^ set(wanted)))
        taken.update(found.buffers)
        return found

    with (
        mock.patch.object(implicit_gemm_routes, "best_route", best),
        mock.patch.object(implicit_gemm_routes, "_ROOM", 100),
        replanned(),
    ):
        yield taken
