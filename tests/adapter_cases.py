"""Calls of every forward function, and the checks that the PyTorch and JAX adapters share."""

import inspect
import pickle
import pydoc
from typing import NamedTuple

from helpers import random

import gpukit as gk
from gpukit._ops.dispatch import Inspect
from gpukit._ops.gradients import GRADIENTS


class Case(NamedTuple):
    name: str
    #: The shape of every differentiable argument.
    shapes: dict
    options: dict
    #: The arguments that may be complex.
    complex: tuple = ()

    def arrays(self, rng, dtype="float64"):
        real = {"complex64": "float32", "complex128": "float64"}.get(dtype, dtype)
        return [
            random(rng, s, dtype if n in self.complex else real) for n, s in self.shapes.items()
        ]

    def of(self, module):
        """The function in `module`, taking just the arrays."""
        f = getattr(module, self.name)
        return lambda *arrays: f(**dict(zip(self.shapes, arrays, strict=True)), **self.options)

    def gradients(self, dout, arrays):
        named = dict(zip(self.shapes, arrays, strict=True))
        return getattr(gk, f"{self.name}_grad")(dout, **named, **self.options, wrt=tuple(named))


CASES = [
    Case("inverse_multiquadric", {"x": (2, 3), "mu": (3,), "beta": ()}, {}),
    Case("rbf", {"r": (4,), "epsilon": ()}, {"kernel": "matern32"}),
    Case("rbf_matrix", {"x": (3, 2), "y": (2, 2), "epsilon": (2,)}, {"kernel": "gaussian"}),
    Case(
        "rbf_sum",
        {"x": (3, 2), "y": (2, 2), "weights": (2, 2), "epsilon": ()},
        {"kernel": "multiquadric"},
        ("weights",),
    ),
    Case(
        "conv2d",
        {"x": (1, 2, 4, 3), "w": (2, 1, 2, 2), "bias": (2,)},
        {"stride": [2, 1], "padding": "same", "groups": 2, "mode": "reflect"},
        ("x", "w", "bias"),
    ),
    Case(
        "local_share_conv2d",
        {"x": (1, 3, 3), "w": (2, 1, 1, 2, 2, 2), "bias": (2,)},
        {"flip": True},
        ("w", "bias"),
    ),
    Case(
        "varying_convolve",
        {"x": (3, 4), "filters": (1, 2, 2, 3)},
        {"nodes": ([1], [0.5, 2.75]), "form": "gather"},
        ("x", "filters"),
    ),
    Case("matmul", {"x": (2, 3, 2), "y": (3, 2)}, {"transpose_x": True, "alpha": 0.5}, ("x", "y")),
    Case("matmul_with_flatten", {"x": (2, 2, 2), "y": (4, 3)}, {}, ("x",)),
]
COMPLEX_CASES = [case for case in CASES if case.complex]


def name_of(value):
    return value.name if isinstance(value, Case) else None


def assert_mirrors_the_plain_functions(module):
    forward = {name.removesuffix("_grad") for name in gk.__all__ if name.endswith("_grad")}
    assert set(module.__all__) == forward == {case.name for case in CASES}
    for name in forward:
        f, plain = getattr(module, name), getattr(gk, name)
        expected = [p for p in inspect.signature(plain).parameters.values() if p.name != "out"]
        assert list(inspect.signature(f).parameters.values()) == expected
        shown = pydoc.render_doc(f, renderer=pydoc.plaintext)
        assert f"function {name} in module {module.__name__}" in shown
        assert plain.__doc__.splitlines()[0] in shown
        assert "Returns" in shown
        assert " out :" not in shown
        assert ", out\n" not in shown
        assert pickle.loads(pickle.dumps(f)) is f


def record_wrt(monkeypatch, f):
    """A list that receives the `wrt` of every gradient of `f` that is computed."""
    asked, gradient = [], GRADIENTS[f]

    def f_grad(*, wrt, out, **arguments):
        if out is not Inspect:
            asked.append(wrt)
        return gradient.f_grad(wrt=wrt, out=out, **arguments)

    monkeypatch.setitem(GRADIENTS, f, gradient._replace(f_grad=f_grad))
    return asked
