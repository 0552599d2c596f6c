"""gpukit on Dask arrays of NumPy or CuPy chunks, for data larger than one GPU or machine.

Each function checks its arguments at once and returns a lazy Dask array, which equals the result of
the plain function to rounding.
"""

from gpukit._core import frameworks

with frameworks.needing_extra("dask"):
    import dask.array  # noqa: F401

from gpukit.dask._conv import conv2d
from gpukit.dask._rbf import evaluate, rbf_sum
from gpukit.dask._varying import varying_convolve

__all__ = ["conv2d", "evaluate", "rbf_sum", "varying_convolve"]
