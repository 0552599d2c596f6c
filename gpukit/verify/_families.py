"""For each family of problems: its inputs, its passes, their error terms and their cost."""

import itertools
import math
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from gpukit._core import dtypes
from gpukit._core.types import Array, DType, Shape
from gpukit._ops.conv import conv2d, conv2d_grad
from gpukit._ops.dispatch import Inspect
from gpukit._ops.inverse_multiquadric import inverse_multiquadric, inverse_multiquadric_grad
from gpukit._ops.lars import LARS, lars_momentum
from gpukit._ops.local_share import local_share_conv2d, local_share_conv2d_grad
from gpukit._ops.matmul import matmul, matmul_grad
from gpukit._ops.strategies import strategies

Arrays = dict[str, Array]
Spec = Mapping[str, Any]


class Cost(NamedTuple):
    """The least that a pass must do: bytes through memory, and floating-point operations."""

    traffic: int
    operations: int


def result_shape(f: Callable[..., Any], shapes: Mapping[str, Shape], options: Spec) -> Shape:
    """The shape of `f`'s result for operands of the given shapes."""
    stand_ins = {name: np.broadcast_to(0.0, shape) for name, shape in shapes.items()}
    return f(**stand_ins, **options, out=Inspect).job.results[0].shape


class Family:
    """An operator `f` with its `f_grad`. The passes are "out", and "d" and each operand's name."""

    f: Callable[..., Any]
    f_grad: Callable[..., Any]
    dtypes: tuple[DType, ...] = dtypes.FLOATING
    has_strategies = True

    def operands(self, spec: Spec) -> tuple[dict[str, Shape], dict[str, Any]]:
        """The shapes of the array arguments, and the options."""
        raise NotImplementedError

    def products(self, spec: Spec) -> int:
        """The number of multiplications in one pass."""
        raise NotImplementedError

    def shapes(self, spec: Spec) -> dict[str, Shape]:
        """The shape of every input."""
        shapes, options = self.operands(spec)
        return {**shapes, "dout": result_shape(self.f, shapes, options)}

    def passes(self, spec: Spec) -> list[str]:
        """The names of the results."""
        return ["out", *(f"d{name}" for name in self.operands(spec)[0])]

    def timed_passes(self, spec: Spec) -> list[str]:
        """The passes that a benchmark times."""
        return self.passes(spec)

    def strategies(self, spec: Spec, inputs: Arrays) -> list[str]:
        """The strategies that can run every pass on these inputs."""
        if not self.has_strategies:
            return ["auto"]
        shapes, options = self.operands(spec)
        listed = strategies(self.f_grad, **inputs, **options, wrt=tuple(shapes))
        return [strategy.name for strategy in listed if strategy.available]

    def bind(self, spec: Spec, inputs: Arrays, name: str, strategy: str) -> Callable[..., Array]:
        """A function of an optional `out` that runs one pass."""
        arguments = {**inputs, **self.operands(spec)[1]}
        if self.has_strategies:
            arguments["strategy"] = strategy
        if name == "out":
            del arguments["dout"]
            return lambda out=None: self.f(**arguments, out=out)
        wrt = tuple(part[1:] for part in name.split("+")) if "+" in name else name[1:]
        return lambda out=None: self.f_grad(**arguments, wrt=wrt, out=out)

    def run(self, spec: Spec, inputs: Arrays, name: str, strategy: str) -> Array:
        """One pass, written over NaNs so that an element left unwritten shows."""
        like = inputs["dout" if name == "out" else name[1:]]
        out = like.copy()
        out[...] = np.nan
        return self.bind(spec, inputs, name, strategy)(out)

    def terms(self, spec: Spec, inputs: Arrays, name: str) -> Array:
        """The sum of the absolute terms of each element of a pass."""
        sizes = {key: abs(array) for key, array in inputs.items()}
        return self.bind(spec, sizes, name, "auto")()

    def cost(self, spec: Spec, dtype: DType, name: str) -> Cost:
        """For a pass, or for several joined by "+"."""
        count = name.count("+") + 1
        sizes = {key: math.prod(shape) for key, shape in self.shapes(spec).items()}
        elements = sizes.pop("dout") + sum(sizes.values()) * count
        per_product = 8 if dtype in dtypes.COMPLEXES else 2
        return Cost(elements * dtype.itemsize, count * per_product * self.products(spec))


class Conv2d(Family):
    """`x` and `w` are NCHW shapes in either layout; `bias` is a flag; the rest are options."""

    f, f_grad = staticmethod(conv2d), staticmethod(conv2d_grad)

    def operands(self, spec: Spec) -> tuple[dict[str, Shape], dict[str, Any]]:
        options = dict(spec)
        shapes = {name: in_layout(options.pop(name), spec) for name in ("x", "w")}
        return shapes | ({"bias": (spec["w"][0],)} if options.pop("bias", False) else {}), options

    def products(self, spec: Spec) -> int:
        return math.prod(self.shapes(spec)["dout"]) * math.prod(spec["w"][1:])


class LocalShare(Family):
    """`k` output channels and `r` x `r` filters on a grid of `tiles`, padded by `r // 2`."""

    f, f_grad = staticmethod(local_share_conv2d), staticmethod(local_share_conv2d_grad)

    def operands(self, spec: Spec) -> tuple[dict[str, Shape], dict[str, Any]]:
        options = {"padding": spec["r"] // 2, **spec}
        x, k, r, tiles = (options.pop(key) for key in ("x", "k", "r", "tiles"))
        g = options.pop("groups", 1)
        shapes = {"x": in_layout(x, spec), "w": (g, *tiles, x[1] // g, r, r, k // g)}
        return shapes | ({"bias": (k,)} if options.pop("bias", False) else {}), options

    def products(self, spec: Spec) -> int:
        shapes = self.shapes(spec)
        return math.prod(shapes["dout"]) * math.prod(shapes["w"][3:6])


def in_layout(shape: Shape, spec: Spec) -> Shape:
    """An NCHW shape in the problem's layout."""
    return (shape[0], *shape[2:], shape[1]) if spec.get("layout") == "NHWC" else tuple(shape)


class Matmul(Family):
    """`x` and `y` are shapes; the rest are options."""

    f, f_grad = staticmethod(matmul), staticmethod(matmul_grad)

    def operands(self, spec: Spec) -> tuple[dict[str, Shape], dict[str, Any]]:
        options = dict(spec)
        return {name: tuple(options.pop(name)) for name in ("x", "y")}, options

    def timed_passes(self, spec: Spec) -> list[str]:
        return ["out", "dx+dy"]

    def products(self, spec: Spec) -> int:
        summed = spec["x"][-2 if spec.get("transpose_x") and len(spec["x"]) > 1 else -1]
        return math.prod(self.shapes(spec)["dout"]) * summed


class InverseMultiquadric(Family):
    """`n` is a length or a shape; `mu` and `beta` are numbers, or the shapes of arrays."""

    f, f_grad = staticmethod(inverse_multiquadric), staticmethod(inverse_multiquadric_grad)
    dtypes = dtypes.REALS
    has_strategies = False

    def operands(self, spec: Spec) -> tuple[dict[str, Shape], dict[str, Any]]:
        options = dict(spec)
        shapes = {"x": tuple(np.atleast_1d(options.pop("n")).tolist())}
        arrays = [name for name, value in options.items() if np.ndim(value)]
        return shapes | {name: tuple(options.pop(name)) for name in arrays}, options

    def terms(self, spec: Spec, inputs: Arrays, name: str) -> Array:
        if name == "out":
            return self.bind(spec, inputs, name, "auto")()
        # Giving dout the sign of each slope makes every term of the gradient's sum positive.
        values = {"mu": 0.0, "beta": 1.0, **self.operands(spec)[1], **inputs}
        slope = values["beta"] if name == "dbeta" else values["x"] - values["mu"]
        signed = abs(inputs["dout"]) * ((slope > 0) * 2.0 - 1)
        return abs(self.bind(spec, {**inputs, "dout": signed}, name, "auto")())

    def cost(self, spec: Spec, dtype: DType, name: str) -> Cost:
        return Cost(
            (2 if name == "out" else 3) * math.prod(self.shapes(spec)["dout"]) * dtype.itemsize, 0
        )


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
    "conv2d": Conv2d(),
    "local_share": LocalShare(),
    "matmul_grad": Matmul(),
    "lars": Lars(),
}
