"""The families of convolutions, products and LARS, and the list of all families."""

import itertools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from gpukit._core import dtypes
from gpukit._core.types import Array, DType, Shape
from gpukit._ops.conv import conv2d
from gpukit._ops.gradients import GRADIENTS
from gpukit._ops.lars import LARS, lars_momentum
from gpukit._ops.local_share import local_share_conv2d
from gpukit._ops.matmul import matmul
from gpukit._ops.strategies import strategies
from gpukit._ops.varying import varying_convolve
from gpukit.verify._family import Arrays, Cost, Family, Spec
from gpukit.verify._radial import InverseMultiquadric, RbfSum


class Conv2d(Family):
    """`x` and `w` are NCHW shapes in either layout; `bias` is a flag; the rest are options."""

    f = staticmethod(conv2d)

    def operands(self, spec: Spec) -> tuple[dict[str, Shape], dict[str, Any]]:
        options = dict(spec)
        shapes = {name: in_layout(options.pop(name), spec) for name in ("x", "w")}
        return shapes | ({"bias": (spec["w"][0],)} if options.pop("bias", False) else {}), options

    def products(self, spec: Spec) -> int:
        return math.prod(self.shapes(spec)["dout"]) * math.prod(spec["w"][1:])


class LocalShare(Family):
    """`k` output channels and `r` x `r` filters on a grid of `tiles`, padded by `r // 2`."""

    f = staticmethod(local_share_conv2d)

    def operands(self, spec: Spec) -> tuple[dict[str, Shape], dict[str, Any]]:
        options = {"padding": spec["r"] // 2, **spec}
        x, k, r, tiles = (options.pop(key) for key in ("x", "k", "r", "tiles"))
        g = options.pop("groups", 1)
        shapes = {"x": in_layout(x, spec), "w": (g, *tiles, x[1] // g, r, r, k // g)}
        return shapes | ({"bias": (k,)} if options.pop("bias", False) else {}), options

    def products(self, spec: Spec) -> int:
        shapes = self.shapes(spec)
        return math.prod(shapes["dout"]) * math.prod(shapes["w"][3:6])


class Varying(Family):
    """`x` is a shape, with `r` x `r` filters on a `grid`; the rest are options."""

    f = staticmethod(varying_convolve)

    def operands(self, spec: Spec) -> tuple[dict[str, Shape], dict[str, Any]]:
        options = dict(spec)
        x, grid, r = (options.pop(key) for key in ("x", "grid", "r"))
        return {"x": tuple(x), "filters": (*grid, r, r)}, options

    def products(self, spec: Spec) -> int:
        # Blending the filter along the rows first would leave two sums for each pixel.
        return math.prod(spec["x"]) * spec["r"] ** 2 * (1 if spec.get("blend") == "nearest" else 2)


def in_layout(shape: Shape, spec: Spec) -> Shape:
    """An NCHW shape in the problem's layout."""
    return (shape[0], *shape[2:], shape[1]) if spec.get("layout") == "NHWC" else tuple(shape)


class Matmul(Family):
    """`x` and `y` are shapes; the rest are options."""

    f = staticmethod(matmul)

    def operands(self, spec: Spec) -> tuple[dict[str, Shape], dict[str, Any]]:
        options = dict(spec)
        return {name: tuple(options.pop(name)) for name in ("x", "y")}, options

    def timed_passes(self, spec: Spec) -> list[str]:
        return ["out", "dx+dy"]

    def strategies(self, spec: Spec, inputs: Arrays) -> list[str]:
        """A single result has less workspace than both gradients, so "padded" may not fit it."""
        names, options = super().strategies(spec, inputs), self.operands(spec)[1]
        if "padded" not in names:
            return names
        f_grad, x, y = GRADIENTS[self.f].f_grad, inputs["x"], inputs["y"]
        singles = [strategies(f_grad, **inputs, **options, wrt=name) for name in "xy"]
        listed = [*singles, strategies(self.f, x, y, **options)]
        refused = {each.name for found in listed for each in found if not each.available}
        return [name for name in names if name not in refused]

    def products(self, spec: Spec) -> int:
        summed = spec["x"][-2 if spec.get("transpose_x") and len(spec["x"]) > 1 else -1]
        return math.prod(self.shapes(spec)["dout"]) * summed


class Lars(Family):
    """`tensors` is `[[count, elements], ...]` or "resnet50"; the rest are options.

    The inputs are flat arrays that the tensors are cut from. The results are the parameters and
    velocities after one step.
    """

    dtypes = dtypes.REALS
    has_strategies = False

    def sizes(self, spec: Spec) -> list[int]:
        """The number of elements in each tensor."""
        if spec["tensors"] == "resnet50":
            return _resnet50()
        return [elements for count, elements in spec["tensors"] for _ in range(count)]

    def options(self, spec: Spec) -> dict[str, Any]:
        """The settings of the step."""
        return {"learning_rate": 0.1} | {k: v for k, v in spec.items() if k != "tensors"}

    def split(self, spec: Spec, flat: Array) -> list[Array]:
        """The tensors, as views."""
        ends = np.cumsum([0, *self.sizes(spec)]).tolist()
        return [flat[start:end] for start, end in itertools.pairwise(ends)]

    def shapes(self, spec: Spec) -> dict[str, Shape]:
        return dict.fromkeys(("params", "grads", "velocities"), (sum(self.sizes(spec)),))

    def passes(self, spec: Spec) -> list[str]:
        return ["params", "velocities"]

    def timed_passes(self, spec: Spec) -> list[str]:
        return ["step"]

    def bind(self, spec: Spec, inputs: Arrays, name: str, strategy: str) -> Callable[..., Array]:
        params, grads = (
            [t.copy() for t in self.split(spec, inputs[k])] for k in ("params", "grads")
        )
        optimizer = LARS(params, **self.options(spec))
        return lambda: optimizer.step(grads)

    def run(self, spec: Spec, inputs: Arrays, name: str, strategy: str) -> Array:
        params = inputs["params"].copy()
        velocities = inputs["velocities"].astype(dtypes.accumulator(params.dtype))
        tensors = (self.split(spec, flat) for flat in (params, inputs["grads"], velocities))
        lars_momentum(next(tensors), next(tensors), next(tensors), **self.options(spec))
        return params if name == "params" else velocities

    def terms(self, spec: Spec, inputs: Arrays, name: str) -> Array:
        sizes = {key: abs(array) for key, array in inputs.items()}
        positive = {**spec, "rescale_grad": abs(spec.get("rescale_grad", 1.0))}
        velocities = self.run(positive, sizes, "velocities", "auto")
        return velocities + sizes["params"] * (name == "params")

    def cost(self, spec: Spec, dtype: DType, name: str) -> Cost:
        # Two reads of the gradient and of the weights, and the update's read and writes.
        wide = dtypes.accumulator(dtype).itemsize
        per_element = (2 + (dtype in dtypes.HALVES)) * dtype.itemsize + 5 * wide
        return Cost(per_element * sum(self.sizes(spec)), 0)


def _resnet50() -> list[int]:
    """The sizes of ResNet-50's 161 parameter tensors."""
    layers, channels = [(64, 3 * 7 * 7)], 64
    for width, blocks in ((64, 3), (128, 4), (256, 6), (512, 3)):
        for block in range(blocks):
            layers += [(width, channels), (width, 9 * width), (4 * width, width)]
            layers += [(4 * width, channels)] * (block == 0)
            channels = 4 * width
    return [size for k, window in layers for size in (k * window, k, k)] + [1000 * 2048, 1000]


FAMILIES: dict[str, Family] = {
    "rbf": InverseMultiquadric(),
    "rbf_sum": RbfSum(),
    "conv2d": Conv2d(),
    "local_share": LocalShare(),
    "varying_convolve": Varying(),
    "matmul_grad": Matmul(),
    "lars": Lars(),
}
