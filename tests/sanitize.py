"""Launches every kernel on small problems, to be run under compute-sanitizer.

Name some of its parts to run only those: `python -m tests.sanitize core routes`.
Pass `--racecheck` under that tool.
"""

import sys
from unittest import mock

import numpy as np

import gpukit as gk
from tests import sanitizer
from tests.tilings import only, route


def check(problems, **options):
    report = gk.verify.check(problems, seeds=0, device="cuda", **options)
    print(report, flush=True)
    assert report.ok


def others():
    families = ("rbf", "rbf_sum", "lars")
    check([p for name in families for p in gk.verify.problems(name) if p.dtype.startswith("f")])


def convolutions():
    specs = [
        {"x": [2, 3, 20, 24], "w": [4, 3, 3, 3], "padding": 1, "bias": True},
        {"x": [1, 8, 13, 11], "w": [8, 1, 5, 5], "groups": 8, "padding": 2, "layout": "NHWC"},
        {"x": [2, 16, 9, 10], "k": 16, "r": 3, "tiles": [2, 3], "stride": 2, "mode": "wrap"},
    ]
    dtypes = ["float16", "float32", "float64", "float32", "float64", "float16"]
    problems = [
        gk.verify.Problem("conv2d" if "w" in spec else "local_share", "own", spec, dtype)
        for spec, dtype in zip(specs * 2, dtypes, strict=True)
    ]
    varying = {"x": [40, 50], "grid": [2, 3], "r": 5}
    check([*problems, gk.verify.Problem("varying_convolve", "own", varying)])


def products():
    shapes = (
        ([9, 7, 12], [9, 12, 4]),
        ([2100, 13], [13, 16]),
        ([70, 300], [300]),
        ([300], [300, 2100]),
    )
    dtypes = ["float32", "float64", "float16", "float32", *["complex64", "complex128"] * 2]
    pairs = zip(shapes * 2, dtypes, strict=True)
    check([gk.verify.Problem("matmul_grad", "own", {"x": x, "y": y}, d) for (x, y), d in pairs])


def core():
    """The largest tiles by either feed, with enough terms to go round the rings."""
    product = {"x": [300, 520], "y": [520, 400]}
    deep = {"x": [2, 64, 14, 14], "w": [64, 64, 3, 3], "padding": 1, "layout": "NHWC"}
    for dtype, tile, boxes, options in (
        ("float16", (128, 192), True, {}),
        ("float16", (128, 256), False, {}),
        ("float32", (128, 128), False, {}),
        ("float32", (128, 128), False, {"precision": "tf32"}),
    ):
        with only(lambda t, tile=tile: t[2:4] == tile, 2, boxes):
            problem = gk.verify.Problem("matmul_grad", "large", product | options, dtype)
            check(problem, strategy="gemm")
    with only(lambda t: t[1:4] == ("WARPGROUP", 128, 64), 2):
        check(gk.verify.Problem("conv2d", "deep", deep, "float16"), strategy="implicit_gemm")


def routes():
    """Every copy of "implicit_gemm", and 16-bit products of aligned and odd sizes."""
    spec = {"x": [2, 3, 19, 21], "w": [16, 3, 5, 5], "stride": 2, "padding": 2}
    for buffers in (("x", "dy", "w", "turned", "parts"), ("dy", "w", "shares")):
        with route(*buffers):
            check(gk.verify.Problem("conv2d", "first", spec, "float16"), strategy="implicit_gemm")
    for name, x, y in (
        ("small", [70, 24, 8], [70, 8, 16]),
        ("small", [70, 23, 9], [70, 9, 17]),
        ("small", [24, 9], [170, 9, 17]),
        ("small", [3, 5], [900, 5, 2]),
        ("skinny", [2100, 16], [16, 24]),
        ("skinny", [2101, 15], [15, 23]),
        ("skinny", [71, 301], [301]),
        ("skinny", [3, 41, 1], [3, 1, 1101]),
        ("gemm", [131, 45], [45, 139]),
        ("padded", [3, 41, 39], [39, 5]),
    ):
        check(gk.verify.Problem("matmul_grad", name, {"x": x, "y": y}, "float16"), strategy=name)


def interpolation():
    rng = np.random.default_rng(0)
    y, x = gk.asarray(rng.random((330, 2))), gk.asarray(rng.random((20, 2)))
    gk.rbf_matrix_grad(gk.rbf(gk.rbf_matrix(x, y, "cubic"), "gaussian"), x, y, "cubic")
    for options in ({}, {"solver": "iterative"}, {"neighbors": 40}):
        gk.RBFInterpolator(y, y[:, 0] ** 2, **options).gradient(x)
    with mock.patch("gpukit._cuda.kernels.most_shared", return_value=0):
        print(gk.RBFInterpolator(y, y[:, 0] ** 2, neighbors=40)(x).shape)


PARTS = (others, interpolation, convolutions, products, core, routes)

sanitizer.prepare("racecheck" if "--racecheck" in sys.argv else "memcheck")
for part in [part for part in PARTS if part.__name__ in sys.argv] or PARTS:
    part()
