"""`conv2d` and its gradients against PyTorch, with cuDNN or its own kernels, and cupyx."""

import functools
from collections.abc import Iterator
from typing import Any

import cupy
import torch
from cupyx.scipy import ndimage

from benchmarks import measure
from benchmarks.publish import Row
from gpukit.verify import Problem


def rows() -> Iterator[Row]:
    """Each pass of each problem, in each layout."""
    for layout in ("NCHW", "NHWC"):
        for problem in measure.problems("conv2d", measure.DTYPES, layout=layout):
            yield from measure.compare(problem, _peers)
        for problem in measure.problems("conv2d", ("float32",), layout=layout, precision="tf32"):
            if not problem.name.startswith(("sci", "depthwise")):
                yield from measure.compare(problem, _peers)


def _peers(problem: Problem, tensors: dict[str, Any], name: str) -> dict[str, measure.Call]:
    if problem.spec["layout"] == "NCHW":
        return _pytorch(problem, tensors, name) | _ndimage(problem, tensors, name)
    # PyTorch has channels last as the strides of an NCHW tensor.
    views = {key: tensor.permute(0, 3, 1, 2) for key, tensor in tensors.items()}
    calls = _pytorch(problem, views, name)
    return {peer: functools.partial(_channels_last, call) for peer, call in calls.items()}


def _channels_last(call: measure.Call) -> Any:
    return measure.results(call())[0].permute(0, 2, 3, 1)


def _ndimage(problem: Problem, tensors: dict[str, Any], name: str) -> dict[str, measure.Call]:
    """For one filter, with which the input gradient is a true convolution."""
    if tensors["w"].shape[:2] != (1, 1) or name == "dw" or problem.dtype.endswith("float16"):
        return {}
    f, key = (ndimage.correlate, "x") if name == "out" else (ndimage.convolve, "dout")
    operands = (cupy.from_dlpack(tensors[each]) for each in (key, "w"))
    return {"cupyx ndimage": functools.partial(f, *operands, mode="constant")}


def _pytorch(problem: Problem, tensors: dict[str, Any], name: str) -> dict[str, measure.Call]:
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
