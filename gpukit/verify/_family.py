"""A family of problems: its inputs, its passes, their error terms and their cost."""

import math
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from gpukit._core import dtypes
from gpukit._core.types import Array, DType, Shape
from gpukit._ops.dispatch import Inspect
from gpukit._ops.gradients import GRADIENTS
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
        listed = strategies(GRADIENTS[self.f].f_grad, **inputs, **options, wrt=tuple(shapes))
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
        return lambda out=None: GRADIENTS[self.f].f_grad(**arguments, wrt=wrt, out=out)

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
