"""Moving arrays between the host and a GPU."""

from typing import Any

import numpy as np

from gpukit._core import checks
from gpukit._core.types import HOST, Array
from gpukit._ops import operands


def gpu_available() -> bool:
    """Tell whether gpukit can run kernels on a GPU. This never raises.

    ``gpukit info`` on the command line says why not, and how to fix it.

    Returns
    -------
    bool

    Examples
    --------
    >>> gk.gpu_available() in (True, False)
    True
    """
    return operands.backend("probe", True).obstacle() is None


def wants_gpu(device: Any) -> bool:
    """Whether a `device` argument means the GPU."""
    if checks.choice("device", device, ("auto", "cuda", "cpu")) == "cuda":
        operands.require_gpu("device='cuda' asks for a GPU")
    return device != "cpu" and gpu_available()


def asarray(x: Any, device: str = "auto") -> Array:
    """Convert `x` to a CuPy or NumPy array, copying it only if it has to move.

    Parameters
    ----------
    x : array_like
        Numbers on the host or a GPU, from NumPy, CuPy, PyTorch or JAX.
    device : {"auto", "cuda", "cpu"}
        "cuda" gives a CuPy array and "cpu" a NumPy array. "auto" is "cuda" if a GPU is usable.

    Returns
    -------
    cupy.ndarray or numpy.ndarray
        The values and dtype of `x`. Host data goes to the current GPU; GPU data stays on its own.

    Examples
    --------
    >>> x = gk.asarray([1.0, 2.0])
    >>> gk.asnumpy(x * 2)
    array([2., 4.])
    """
    if not wants_gpu(device):
        return asnumpy(x)
    array, operand = operands.adopt_array("x", x)
    return operands.backend("arrays", True).upload(array) if operand.device == HOST else array


def asnumpy(x: Any) -> np.ndarray:
    """Convert `x` to a NumPy array, waiting for the GPU if it is on one.

    Parameters
    ----------
    x : array_like
        Numbers on the host or a GPU, from NumPy, CuPy, PyTorch or JAX.

    Returns
    -------
    numpy.ndarray
        `x` itself if it is one.

    Examples
    --------
    >>> gk.asnumpy([1, 2])
    array([1, 2])
    """
    array, operand = operands.adopt_array("x", x)
    return array if operand.device == HOST else operands.backend("arrays", True).download(array)
