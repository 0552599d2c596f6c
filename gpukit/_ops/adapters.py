"""What `gpukit.torch` and `gpukit.jax` share.

`adapt` splits a function's arguments into arrays, which the framework follows, and a `Call`, which
holds the rest. A call and its gradient have one form, so an adapter needs one way to run both: ask
for the results' shapes and dtypes, let the framework allocate them, and fill them.
"""

import inspect
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from gpukit._core import dtypes
from gpukit._core.job import Job
from gpukit._core.types import HOST, Array, DType, Shape
from gpukit._ops import operands
from gpukit._ops.dispatch import Inspect, frozen
from gpukit._ops.gradients import GRADIENTS


@dataclass(frozen=True)
class Call:
    """A call of `f`, or of its gradient, less the arrays."""

    f: Callable[..., Any]
    #: The array arguments, in the order in which the methods take them.
    names: tuple[str, ...]
    options: tuple[tuple[str, Any], ...]
    #: The gradients to compute, if this is a call of `f_grad`.
    wrt: tuple[str, ...] = ()

    def gradient(self, wrt: Iterable[str]) -> "Call":
        """The call that takes `dout` and then this one's arrays, and gives these gradients."""
        wrt = tuple(wrt)
        self.require_gradients(wrt)
        return Call(self.f, ("dout", *self.names), self.options, wrt)

    def require_gradients(self, names: Iterable[str]) -> None:
        """Refuse to differentiate an argument that `f_grad` does not offer."""
        for name in names:
            if name in GRADIENTS[self.f].fixed:
                raise TypeError(
                    f"{name} is being differentiated, but {self.f.__name__} has no gradient for "
                    f"it; make it a constant, or multiply the result by {name} instead"
                )

    def unsupported(self, what: str) -> NotImplementedError:
        """The error for a kind of derivative that `f_grad` cannot give."""
        return NotImplementedError(
            f"gpukit's {self.f.__name__} has no {what}, only first derivatives in reverse mode"
        )

    def job(self, arrays: Sequence[Array]) -> Job:
        """Check the arguments and compute nothing."""
        return self._invoke(arrays, Inspect).job

    def results(self, arrays: Sequence[Array]) -> list[tuple[Shape, DType]]:
        """The shape and dtype of each array that `run` fills."""
        results = self.job(arrays).results
        # A wider setting beside 16-bit data gets a float32 gradient, as its sum could overflow.
        wide = [arrays[self.names.index(name)].dtype not in dtypes.HALVES for name in self.wrt]
        return [
            (result.shape, dtypes.FLOAT32 if result.may_widen and wide[i] else result.dtype)
            for i, result in enumerate(results)
        ]

    def run(self, arrays: Sequence[Array], out: Sequence[Array]) -> None:
        """Compute the results into `out`."""
        self._invoke(arrays, out if self.wrt else out[0])

    def _invoke(self, arrays: Sequence[Array], out: Any) -> Any:
        arguments = dict(zip(self.names, arrays, strict=True)) | dict(self.options)
        if self.wrt:
            return GRADIENTS[self.f].f_grad(**arguments, wrt=self.wrt, out=out)
        return self.f(**arguments, out=out)


def adapt(
    f: Callable[..., Any], module: str, apply: Callable[..., Any], is_traced: Callable[[Any], bool]
) -> Any:
    """Make `f`, less `out`, a function of `module` that returns `apply(call, *arrays)`.

    `is_traced` tells whether the framework is following a value, which must then be an array
    argument: anywhere else, its derivative would be lost.
    """
    whole = inspect.signature(f)
    signature = whole.replace(parameters=[p for p in whole.parameters.values() if p.name != "out"])
    array_names = GRADIENTS[f].wrt + GRADIENTS[f].fixed

    def function(*args: Any, **kwargs: Any) -> Any:
        try:
            given = signature.bind(*args, **kwargs).arguments
        except TypeError as error:
            raise TypeError(f"{module}.{f.__name__}(): {error}") from None
        arrays = {name: given.pop(name) for name in array_names if given.get(name) is not None}
        for name, value in arrays.items():
            if isinstance(value, list | tuple) and any(map(is_traced, _leaves(value))):
                raise TypeError(
                    f"{name} is a sequence that holds an array which is being differentiated or "
                    "traced; stack its items into one array"
                )
        for name, value in given.items():
            if any(map(is_traced, _leaves(value))):
                raise TypeError(
                    f"{name} is being differentiated or traced, but it must be a constant; "
                    "give it as Python or NumPy values"
                )
        options = tuple((name, frozen(value)) for name, value in given.items())
        return apply(Call(f, tuple(arrays), options), *arrays.values())

    function.__module__ = module
    function.__name__ = function.__qualname__ = f.__name__
    function.__doc__ = f.__doc__ and _docstring(f, module)
    vars(function)["__signature__"] = signature
    return function


def host_operand(name: str, value: Any, framework: str) -> Any:
    """An argument that is not the framework's own array, as a Python number or NumPy array."""
    array, signature = operands.adopt(name, value)
    if operands.operand(name, signature).device != HOST:
        raise TypeError(
            f"{name} is another library's GPU array, whose stream {framework} does not know; "
            f"pass {framework}.from_dlpack({name})"
        )
    return array


def _leaves(value: Any) -> list[Any]:
    if isinstance(value, list | tuple):
        return [leaf for item in value for leaf in _leaves(item)]
    return [value]


def _docstring(f: Callable[..., Any], module: str) -> str:
    """That of `f`, without `out` and the sections that show the plain functions."""
    text = re.split(r"\n\n(?:See Also|Examples)\n", inspect.cleandoc(f.__doc__ or ""))[0]
    text = re.sub(r"\nout : .*(\n    .*)+|, out(?=\n)", "", text)
    wrt = ", ".join(f"`{name}`" for name in GRADIENTS[f].wrt)
    notes = f"This is `gpukit.{f.__name__}` for `{module}`. It is differentiable in {wrt}."
    return f"{text}\n\nNotes\n-----\n{notes}"
