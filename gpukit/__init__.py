"""The GPU operators that CuPy lacks, each with exact gradients and a NumPy fallback."""

from gpukit import verify
from gpukit._core.strategy import Strategy
from gpukit._interpolate.interpolator import RBFInterpolator
from gpukit._ops.conv import conv2d, conv2d_grad
from gpukit._ops.devices import asarray, asnumpy, gpu_available
from gpukit._ops.inverse_multiquadric import inverse_multiquadric, inverse_multiquadric_grad
from gpukit._ops.lars import LARS, lars_momentum
from gpukit._ops.linear_operator import linear_operator
from gpukit._ops.local_share import local_share_conv2d, local_share_conv2d_grad
from gpukit._ops.matmul import matmul, matmul_grad
from gpukit._ops.matmul_with_flatten import matmul_with_flatten, matmul_with_flatten_grad
from gpukit._ops.rbf import rbf, rbf_grad
from gpukit._ops.rbf_pairs import rbf_matrix, rbf_matrix_grad, rbf_sum, rbf_sum_grad
from gpukit._ops.strategies import strategies
from gpukit._ops.varying import varying_convolve, varying_convolve_grad

__version__ = "0.1.0"

__all__ = [
    "LARS",
    "RBFInterpolator",
    "Strategy",
    "asarray",
    "asnumpy",
    "conv2d",
    "conv2d_grad",
    "gpu_available",
    "inverse_multiquadric",
    "inverse_multiquadric_grad",
    "lars_momentum",
    "linear_operator",
    "local_share_conv2d",
    "local_share_conv2d_grad",
    "matmul",
    "matmul_grad",
    "matmul_with_flatten",
    "matmul_with_flatten_grad",
    "rbf",
    "rbf_grad",
    "rbf_matrix",
    "rbf_matrix_grad",
    "rbf_sum",
    "rbf_sum_grad",
    "strategies",
    "varying_convolve",
    "varying_convolve_grad",
    "verify",
]
