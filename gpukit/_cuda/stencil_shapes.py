"""The patch of a "stencil" thread: pure functions of the problem; see cuda_src/conv/stencil.cu."""

import math
from typing import NamedTuple

from gpukit._core import dtypes
from gpukit._core.conv import ConvProblem
from gpukit._core.memory import LONGEST_SPAN

THREADS = 128
#: The registers for a thread's taps, and for those and its results together.
_TAP_WORDS, _WORDS = 100, 108
_LONGEST_SIDE = 9


class Patch(NamedTuple):
    """The kernels' `Patch`."""

    tap_rows: int
    tap_columns: int
    channels: int
    rows: int
    run: int
    wide: bool
    lead: int
    blocks: int


def obstacle(p: ConvProblem) -> str:
    """Why "stencil" cannot run `p`, if it cannot."""
    axes = (p.rows, p.columns)
    if p.varying or math.prod(p.banks[1:]) > 1:
        return "it takes one bank of filters for the whole image"
    if p.dtype in dtypes.COMPLEXES:
        return "it does not take complex data"
    if any(axis.stride > 1 or axis.dilation > 1 for axis in axes):
        return "it takes no stride or dilation"
    most = _TAP_WORDS // dtypes.words(p.dtype)
    if p.rows.taps * p.columns.taps > most or max(axis.taps for axis in axes) > _LONGEST_SIDE:
        return f"it takes filters of at most {most} taps and {_LONGEST_SIDE} along a side"
    if p.extends and "x" in p.passes:
        return "its input gradient takes only mode='constant'"
    plane = math.prod(max(axis.size, axis.extended) + 32 for axis in axes)
    if max(plane * p.groups * max(p.channels, p.kernels), math.prod(p.filter_shape)) > LONGEST_SPAN:
        return "it takes images of fewer than 2^31 elements each"
    return ""


def has_near_groups(p: ConvProblem) -> bool:
    """Whether neighbouring threads take neighbouring groups, rather than columns."""
    return p.channels_last and p.groups >= 8


def patch_of(p: ConvProblem, name: str, aligned: bool) -> Patch:
    """The patch for a pass. `aligned` says that both images have aligned runs of four columns."""
    adjoint, taps, words = name == "x", p.rows.taps * p.columns.taps, dtypes.words(p.dtype)
    results, columns = (p.channels, p.columns.size) if adjoint else (p.kernels, p.columns.outputs)
    wide = aligned and not p.extends and p.columns.size % 4 == p.columns.outputs % 4 == 0
    run = math.gcd(columns, 4) if name == "w" else 4
    if p.channels_last and not has_near_groups(p) and p.groups * max(p.channels, p.kernels) > 1:
        wide, run = False, 1  # or a warp's load would touch four times the cache lines
    # More channels share each load of a source, and more rows share its neighbours'.
    channels = max(
        k for k in (1, 2, 3, 4) if results % k == 0 and (k == 1 or k * taps * words <= 76)
    )
    # More blocks hide more of the loads, if registers allow. A weight gradient needs more of those.
    blocks = 3 if wide and words == 1 and (name != "w" or taps <= 9) else 2
    long_lines = p.columns.taps > 5 or (taps > 9 and channels * taps > 25)
    most = 4 if (long_lines if blocks == 3 else taps > 64 and not wide) else 8
    spare = (_WORDS + 4 * (blocks == 3)) // words - channels * taps
    rows = min(spare // (channels * run), 64 // (words * channels * run), most)
    before = p.columns.taps - 1 - p.columns.before if adjoint else p.columns.before
    lead = -before % 4 * wide
    return Patch(p.rows.taps, p.columns.taps, channels, rows, run, wide, lead, blocks)
