"""The rule by which "auto" orders the strategies: a pure function of the problem.

The costs are fitted to the float32 and float16 times in docs/performance.md. Only their ratios
matter, and wider types are taken to cost in proportion to their size.
"""

import math

from gpukit._core import dtypes
from gpukit._core.conv import ConvProblem
from gpukit._cuda.direct_shapes import shape_of

#: Seconds in "direct" for a multiply-add, an element staged or stored, and a tile staged.
_DIRECT_COSTS = (0.034e-12, 2e-12, 3.8e-9)
#: Its weight gradient also adds up its threads.
_DIRECT_WEIGHT_GRADIENT = 1.25
#: Seconds in "im2col" for an element of its matrices, by pass. A stride slows the input gradient.
_ELEMENT_COSTS, _STRIDED_INPUT_GRADIENT = {"y": 8.7e-12, "w": 9e-12, "x": 14.5e-12}, 2.6
#: Its multiply-adds in a second, by the dtype's size, and what its further launches cost the host.
_PRODUCTS = {2: 200e12, 4: 25e12, 8: 20e12, 16: 5e12}
_LAUNCH_SECONDS = 30e-6
#: "direct" stages one channel at a time, so it is for groups with few on one side or the other.
_FEW_CHANNELS = 8


def prefers_direct(p: ConvProblem, most_shared: int) -> bool:
    """Whether "direct" should be quicker than "im2col" over all the passes of `p`."""
    if min(p.channels, p.kernels) > _FEW_CHANNELS:
        return False
    direct = sum(direct_seconds(p, name, most_shared) for name in p.passes)
    return direct < sum(im2col_seconds(p, name) for name in p.passes)


def direct_seconds(p: ConvProblem, name: str, most_shared: int) -> float:
    """An estimate for one pass on an H100."""
    work = shape_of(p, name, most_shared).work
    seconds = sum(cost * count for cost, count in zip(_DIRECT_COSTS, work, strict=True))
    return seconds * _words(p) * (_DIRECT_WEIGHT_GRADIENT if name == "w" else 1)


def im2col_seconds(p: ConvProblem, name: str) -> float:
    """An estimate for one pass on an H100."""
    positions = math.prod((*p.banks, *p.positions))
    moving = positions * (p.window + p.kernels) * _ELEMENT_COSTS[name] * max(_words(p) / 1.5, 1)
    if name == "x" and p.rows.stride * p.columns.stride > 1:
        moving *= _STRIDED_INPUT_GRADIENT
    return moving + positions * p.window * p.kernels / _PRODUCTS[p.dtype.itemsize] + _LAUNCH_SECONDS


def _words(p: ConvProblem) -> int:
    return dtypes.accumulator(p.dtype).itemsize // 4
