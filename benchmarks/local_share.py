"""`local_share_conv2d` and its gradients against the two ways to write it in PyTorch."""

import functools
from collections.abc import Iterator
from typing import Any

import torch
from torch.nn import functional

from benchmarks import measure
from benchmarks.publish import Row
from gpukit.verify import Problem

#: Unfolding is left out where the windows would have more elements than this.
_MOST_UNFOLDED = 2**30


def rows() -> Iterator[Row]:
    """Each pass of each problem, in NCHW."""
    for problem in measure.problems("local_share", measure.DTYPES[:3]):
        yield from measure.compare(problem, _peers)


def _peers(problem: Problem, tensors: dict[str, Any], name: str) -> dict[str, measure.Call]:
    x, w, dout = tensors["x"], tensors["w"], tensors["dout"]
    forms = {"tiles as groups": _tiles_as_groups}
    if x.numel() * w.shape[4] ** 2 <= _MOST_UNFOLDED:
        forms["unfold and bmm"] = _unfold_and_bmm
    calls: dict[str, measure.Call] = {}
    for label, form in forms.items():
        operands = {"dx": x.detach(), "dw": w.detach()}
        call = functools.partial(
            form, operands["dx"], operands["dw"], problem.spec.get("stride", 1), dout.shape
        )
        if name != "out":
            leaf = operands[name].requires_grad_()
            call = functools.partial(torch.autograd.grad, call(), leaf, dout, retain_graph=True)
        calls[f"PyTorch, {label}"] = call
    return calls


def _unfold_and_bmm(x: Any, w: Any, stride: int, shape: Any) -> Any:
    g, th, tw, c, r, _, _ = w.shape
    windows = functional.pad(x, [r // 2] * 4).unfold(2, r, stride).unfold(3, r, stride)
    windows = windows.reshape(len(x), g, c, th, shape[2] // th, tw, shape[3] // tw, r, r)
    return torch.einsum("ngcaibjrs,gabcrsk->ngkaibj", windows, w).reshape(shape)


def _tiles_as_groups(x: Any, w: Any, stride: int, shape: Any) -> Any:
    g, th, tw, c, r, _, k = w.shape
    tiles, sides = functional.pad(x, [r // 2] * 4), (shape[2] // th, shape[3] // tw)
    for axis, side in enumerate(sides, start=2):
        tiles = tiles.unfold(axis, (side - 1) * stride + r, side * stride)
    tiles = tiles.permute(0, 2, 3, 1, 4, 5).flatten(1, 3)
    filters = w.permute(1, 2, 0, 6, 3, 4, 5).reshape(-1, c, r, r)
    y = functional.conv2d(tiles, filters, stride=stride, groups=th * tw * g)
    return y.reshape(len(x), th, tw, g * k, *sides).permute(0, 3, 1, 4, 2, 5).reshape(shape)
