"""The rule by which "auto" orders the strategies: a pure function of the problem."""

import math

from gpukit._core import dtypes
from gpukit._core.conv import ConvProblem

#: Rough rates on an H100, of which only the ratios matter. "direct" issues instructions, while
#: "im2col" moves the elements of its matrices and multiplies them.
_INSTRUCTIONS, _ELEMENTS = 20e12, 150e9
_PRODUCTS = {2: 200e12, 4: 20e12, 8: 20e12, 16: 5e12}
#: What the further launches of "im2col" cost the host.
_LAUNCH_SECONDS = 30e-6
#: "direct" stages one channel at a time, so it is for groups with few on one side or the other.
_FEW_CHANNELS = 8


def prefers_direct(p: ConvProblem, instructions: int) -> bool:
    """Whether "direct", at so many instructions, should be quicker than "im2col"."""
    if min(p.channels, p.kernels) > _FEW_CHANNELS:
        return False
    positions = math.prod((*p.banks, *p.positions))
    moving = (
        positions
        * (p.window + p.kernels)
        / _ELEMENTS
        * max(dtypes.accumulator(p.dtype).itemsize / 6, 1)
    )
    multiplying = positions * p.window * p.kernels / _PRODUCTS[p.dtype.itemsize]
    return instructions / _INSTRUCTIONS < len(p.passes) * (moving + multiplying + _LAUNCH_SECONDS)
