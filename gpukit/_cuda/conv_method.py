"""What every strategy for convolution offers. Arrays are the views of `ConvProblem`."""

import abc
from typing import Any

from gpukit._core.types import Array


class Method(abc.ABC):
    """One problem's passes. Only `forward`, `readable` and `prepare` may run out of memory."""

    #: Why it cannot run the problem, if it cannot.
    obstacle = ""
    workspace_bytes = 0

    def readable(self, images: Array) -> Array:
        """`images` or, if the kernels cannot read them where they lie, a copy."""
        return images

    @abc.abstractmethod
    def forward(self, x: Array, w: Array, bias: Array, y: Array) -> None:
        """Convolve."""

    @abc.abstractmethod
    def prepare(self, w: Array) -> tuple[Array, Any]:
        """Claim the memory for the gradients: the filters as they take them, and the workspace."""

    @abc.abstractmethod
    def input_gradient(self, dy: Array, w: Array, gradient: Array, workspace: Any) -> None:
        """The adjoint in the images, into the caller's array."""

    @abc.abstractmethod
    def weight_gradient(self, dy: Array, x: Array, gradient: Array, workspace: Any) -> None:
        """The adjoint in the filters, into the caller's array."""
