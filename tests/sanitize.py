"""Launches every kernel on small problems, to be run under compute-sanitizer."""

from unittest import mock

import numpy as np

import gpukit as gk

problems = [p for p in gk.verify.problems() if p.dtype in ("float16", "float64")]
# Enough tiles for the GEMM core to take its largest, and enough terms to go round its rings.
large = {"x": [1500, 520], "y": [520, 1400]}
problems += [gk.verify.Problem("matmul_grad", "large", large, d) for d in ("float16", "float32")]
# Channels enough for the tensor memory accelerator to copy windows.
deep = {"x": [8, 64, 28, 28], "w": [64, 64, 3, 3], "padding": 1, "layout": "NHWC"}
problems.append(gk.verify.Problem("conv2d", "deep", deep, "float16"))
report = gk.verify.check(problems, seeds=0, device="cuda")
print(report)
assert report.ok

rng = np.random.default_rng(0)
y, x = gk.asarray(rng.random((330, 2))), gk.asarray(rng.random((20, 2)))
gk.rbf_matrix_grad(gk.rbf(gk.rbf_matrix(x, y, "cubic"), "gaussian"), x, y, "cubic")
for options in ({}, {"solver": "iterative"}, {"neighbors": 40}):
    gk.RBFInterpolator(y, y[:, 0] ** 2, **options).gradient(x)
with mock.patch("gpukit._cuda.kernels.most_shared", return_value=0):
    print(gk.RBFInterpolator(y, y[:, 0] ** 2, neighbors=40)(x).shape)
