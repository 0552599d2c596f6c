"""The families of radial functions."""

import math
from typing import Any

import numpy as np

from gpukit._core import dtypes
from gpukit._core.types import Array, DType, Shape
from gpukit._ops.inverse_multiquadric import inverse_multiquadric
from gpukit._ops.rbf import rbf, rbf_grad
from gpukit._ops.rbf_pairs import rbf_matrix, rbf_sum
from gpukit.verify._family import Arrays, Cost, Family, Spec

#: A kernel's value may be flushed to zero if it is subnormal; this covers that in float32.
_FLUSHED = 2.0**-126 / 2.0**-23


class InverseMultiquadric(Family):
    """`n` is a length or a shape; `mu` and `beta` are numbers, or the shapes of arrays."""

    f = staticmethod(inverse_multiquadric)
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


class RbfSum(Family):
    """`m` targets, `n` centres, `d` dimensions and `c` columns; the rest are options."""

    f = staticmethod(rbf_sum)
    dtypes = dtypes.REALS
    has_strategies = False

    def operands(self, spec: Spec) -> tuple[dict[str, Shape], dict[str, Any]]:
        options = {"kernel": "inverse_multiquadric", **spec}
        m, n, d, c = (options.pop(key) for key in "mndc")
        return {"x": (m, d), "y": (n, d), "weights": (n, c)}, options

    def timed_passes(self, spec: Spec) -> list[str]:
        return ["out"]

    def products(self, spec: Spec) -> int:
        return spec["m"] * spec["n"] * (spec["d"] + spec["c"])

    def terms(self, spec: Spec, inputs: Arrays, name: str) -> Array:
        """A kernel's value counts with what rounding its radius does to it, `r * phi'(r)`."""
        options = {"epsilon": 1.0, **self.operands(spec)[1]}
        kernel, epsilon = options["kernel"], options["epsilon"]
        x, y, weights, dout = (inputs[key] for key in ("x", "y", "weights", "dout"))
        if name in ("dy", "dweights"):
            x, y, weights, dout = y, x, dout, weights
        r = -rbf_matrix(x, y, "linear", epsilon)
        slope = rbf_grad(r * 0 + 1, r, kernel)
        if name in ("out", "dweights"):
            return (abs(rbf(r, kernel)) + abs(r * slope) + _FLUSHED) @ abs(weights)
        bend = abs(rbf_grad(r * 0 + 1, r * (1 + 1e-6), kernel) - slope) / 1e-6
        sizes = (abs(slope) + bend + _FLUSHED) / (r + (r == 0)) * (abs(dout) @ abs(weights).T)
        return (sizes[..., None] * abs(x[:, None] - y)).sum(axis=1) * epsilon**2
