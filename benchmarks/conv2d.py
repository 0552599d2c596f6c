"""`conv2d` and its gradients against PyTorch, which uses cuDNN or its own depthwise kernels."""

import functools
from collections.abc import Iterator
from typing import Any

import torch

from benchmarks import measure
from benchmarks.publish import Row
from gpukit.verify import Problem


def rows() -> Iterator[Row]:
    """Each pass of each problem, in NCHW."""
    for problem in measure.problems("conv2d", ("float32", "float16")):
        yield from measure.compare(problem, _peers)


def _peers(problem: Problem, tensors: dict[str, Any], name: str) -> dict[str, measure.Call]:
    spec, x, w = problem.spec, tensors["x"], tensors["w"]
    steps = [
        [spec.get(key, default)] * 2
        for key, default in (("stride", 1), ("padding", 0), ("dilation", 1))
    ]
    geometry = (*steps, False, [0, 0], spec.get("groups", 1))
    if name == "out":
        return {"PyTorch": functools.partial(torch.convolution, x, w, None, *geometry)}
    # cuDNN does not finish tuning these gradients in minutes, and untuned it is no fair peer.
    slow_weights = problem.name.startswith("sci") and name == "dw" and problem.dtype != "float32"
    if problem.name.startswith("sci_psf") or slow_weights:
        return {}
    wanted = [name == "dx", name == "dw", False]
    backward = torch.ops.aten.convolution_backward
    return {"PyTorch": functools.partial(backward, tensors["dout"], x, w, None, *geometry, wanted)}
