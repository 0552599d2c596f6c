"""The table of forward functions and their gradients."""

from collections.abc import Callable
from typing import Any, NamedTuple

from gpukit._ops.conv import conv2d, conv2d_grad
from gpukit._ops.inverse_multiquadric import inverse_multiquadric, inverse_multiquadric_grad
from gpukit._ops.local_share import local_share_conv2d, local_share_conv2d_grad
from gpukit._ops.matmul import matmul, matmul_grad
from gpukit._ops.matmul_with_flatten import matmul_with_flatten, matmul_with_flatten_grad
from gpukit._ops.rbf import rbf, rbf_grad
from gpukit._ops.rbf_pairs import rbf_matrix, rbf_matrix_grad, rbf_sum, rbf_sum_grad
from gpukit._ops.varying import varying_convolve, varying_convolve_grad


class Gradient(NamedTuple):
    """How to differentiate a function."""

    f_grad: Callable[..., Any]
    #: The arguments that `f_grad` offers.
    wrt: tuple[str, ...]
    #: Those of them in which the function, without a bias, is linear.
    linear: tuple[str, ...] = ()
    #: The array arguments that have no gradient.
    fixed: tuple[str, ...] = ()


GRADIENTS: dict[Callable[..., Any], Gradient] = {
    inverse_multiquadric: Gradient(inverse_multiquadric_grad, ("x", "mu", "beta")),
    rbf: Gradient(rbf_grad, ("r", "epsilon")),
    rbf_matrix: Gradient(rbf_matrix_grad, ("x", "y", "epsilon")),
    rbf_sum: Gradient(rbf_sum_grad, ("x", "y", "weights", "epsilon"), linear=("weights",)),
    conv2d: Gradient(conv2d_grad, ("x", "w", "bias"), linear=("x", "w")),
    local_share_conv2d: Gradient(local_share_conv2d_grad, ("x", "w", "bias"), linear=("x", "w")),
    varying_convolve: Gradient(varying_convolve_grad, ("x", "filters"), linear=("x", "filters")),
    matmul: Gradient(matmul_grad, ("x", "y"), linear=("x", "y"), fixed=("alpha",)),
    matmul_with_flatten: Gradient(matmul_with_flatten_grad, ("x", "y"), linear=("x", "y")),
}
