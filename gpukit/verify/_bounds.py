"""How far a result may lie from the float64 reference, element by element."""

import ml_dtypes
import numpy as np

from gpukit._core import dtypes
from gpukit._core.types import Array, DType

#: How many of the accumulator's epsilons are allowed on the sum of the absolute terms.
MULTIPLE = 16
#: Cutting two factors to TF32 can move a term by twice this.
_TF32_EPSILON = 2.0**-10


def error_bound(exact: Array, terms: Array, dtype: DType, tf32: bool = False) -> Array:
    """One rounding to `dtype`, plus what summing terms of total size `terms` can lose.

    The second part is in float32's epsilon for a 16-bit dtype. In the dtype's own epsilon, a long
    sum's bound would exceed its value, and a result of zeros would pass.
    """
    stored = ml_dtypes.finfo(dtype)
    relative = MULTIPLE * float(ml_dtypes.finfo(dtypes.accumulator(dtype)).eps)
    relative += 2 * _TF32_EPSILON * (tf32 and dtypes.real(dtype) == dtypes.FLOAT32)
    rounding = abs(exact) * (float(stored.eps) / 2) + float(stored.smallest_subnormal)
    return rounding + relative * abs(terms)


@np.errstate(all="ignore")
def error_ratios(result: np.ndarray, exact: np.ndarray, bound: np.ndarray) -> np.ndarray:
    """Each element's error over its bound: at most 1 if it is right, and never NaN.

    A NaN or an infinity is right only where the reference, rounded to the result's dtype, has it.
    """
    wide = result.astype(np.complex128 if result.dtype.kind == "c" else np.float64)
    ratios = abs(wide - exact) / bound
    ratios = np.where(np.isfinite(wide) & (ratios >= 0), ratios, np.inf)
    rounded = exact.astype(result.dtype) if exact.dtype == wide.dtype else exact
    right = (wide == exact) | (np.isnan(wide) & np.isnan(exact))
    return np.where(right | (np.isinf(wide) & (wide == rounded.astype(exact.dtype))), 0.0, ratios)
