"""Holding the GEMM core to one way of working."""

import contextlib
from unittest import mock

import pytest

from gpukit._cuda import gemm_boxes, gemm_shapes
from gpukit._ops import dispatch


@contextlib.contextmanager
def only(allowed, parts=1, boxes=True):
    """Take the first tiling that `allowed` accepts. Yields a list of each instance's feed."""
    from gpukit._cuda import strided_view

    feeds, kernel, usable = [], gemm_shapes.kernel, gemm_boxes.usable

    def best(products, form, card, most_parts):
        found = [t for t in gemm_shapes.tilings(products, form, card, most_parts) if allowed(t)]
        if not found:
            pytest.skip("this GPU lacks that tiling")
        return found[0]._replace(parts=max(min(parts, most_parts), 1))

    def noted(tiling, form, out, feed, *rest):
        feeds.append(" ".join(argument.split("<")[0] for argument in feed.arguments))
        return kernel(tiling, form, out, feed, *rest)

    caches = (dispatch._memoised_plan, strided_view._launch)
    try:
        with (
            mock.patch.multiple(gemm_shapes, best_tiling=best, kernel=noted),
            mock.patch.object(gemm_boxes, "usable", lambda *a: boxes and usable(*a)),
        ):
            [cache.cache_clear() for cache in caches]
            yield feeds
    finally:
        [cache.cache_clear() for cache in caches]
