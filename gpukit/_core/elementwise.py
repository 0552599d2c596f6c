"""The record of an element-wise problem."""

from dataclasses import dataclass

from gpukit._core.types import DType, Shape


@dataclass(frozen=True)
class ElementwiseProblem:
    """A formula over operands that broadcast to `shape`, or its gradients."""

    shape: Shape
    dtype: DType
    wrt: tuple[str, ...] = ()
    #: The name of a radial kernel, for `rbf`.
    kernel: str = ""


def broadcast_axes(operand: Shape, shape: Shape) -> Shape:
    """The axes of `shape` along which an operand was broadcast, which its gradient sums."""
    padded = (1,) * (len(shape) - len(operand)) + operand
    return tuple(axis for axis, n in enumerate(shape) if padded[axis] != n)
