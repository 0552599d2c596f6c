"""The ways to put one pass of a convolution through the GEMM core: pure functions of the problem.

The core pads with zeros and reads any strides, so only an edge mode needs a copy. Others may pay:

- Images with their channels last, padded with zeros to a round number, have wide loads or boxes.
- Filters can be turned to match.
- Results with no runs can be written with their channels last, and turned back.
- An input gradient with few channels would leave most of each tile empty. It can take the taps
  along a row as further channels, whose *shares* are then added up.
"""

import dataclasses
import functools
import itertools
import math
from collections.abc import Iterator
from typing import NamedTuple

from gpukit._core import dtypes
from gpukit._core.conv import Axis, ConvProblem
from gpukit._core.types import Shape
from gpukit._cuda import gemm_costs, gemm_shapes, patch_shapes
from gpukit._cuda.gemm_operands import Placed, dense
from gpukit._cuda.gemm_shapes import Card
from gpukit._cuda.patch_shapes import Patches, has_channels_fastest

#: By default the workspace is at most this many times the operands and the result together.
_ROOM = 3
#: The seconds of a copy: for its launch, each byte that it reads or writes, and each pixel.
_LAUNCH, _BYTE, _PIXEL = 2.5e-6, 1 / 2.9e12, 4e-12
_CACHED_BYTES = 2**25
#: Shares are tried up to this many channels.
_FEW_CHANNELS = 32

_CHANNELS_LAST = (0, 3, 4, 1, 2)
#: Orders of the axes of filters that go from sources to results. `repack` makes the first two.
_SOURCES_LAST, _RESULTS_LAST = (1, 2, 6, 4, 5, 0, 3), (1, 2, 3, 4, 5, 0, 6)
_NCHW, _NHWC = (0, 1, 2, 6, 3, 4, 5), (0, 1, 2, 6, 4, 5, 3)

_patches = functools.lru_cache(maxsize=16)(Patches)


class Route(NamedTuple):
    """One way to run a pass."""

    seconds: float
    patches: Patches
    parts: int
    #: The copies "x", "dy" and "w"; the results "turned", "shares" and "parts"; the extended "dx".
    buffers: dict[str, Placed]


def inner_problem(p: ConvProblem) -> ConvProblem:
    """The same convolution, of images that an edge mode has extended if there is one."""
    if not (p.has_terms and p.extends):
        return p
    rows, columns = (dataclasses.replace(a, size=a.extended, before=0) for a in (p.rows, p.columns))
    return dataclasses.replace(p, rows=rows, columns=columns, mode="constant")


def obstacle(p: ConvProblem, card: Card) -> str:
    """Why the core cannot run `p`, if it cannot."""
    if p.varying:
        return "it does not blend filters"
    # A long stride can make the images that are copied for an edge mode larger than their copy.
    sizes = patch_shapes.obstacle(p) or patch_shapes.obstacle(inner_problem(p))
    return gemm_shapes.obstacle(p.dtype, card) or sizes


def room_of(p: ConvProblem) -> int:
    """The bytes of workspace that routes may choose to take."""
    operands = sum(map(math.prod, (p.image_shape, p.output_shape, p.filter_shape)))
    limit = p.preferences.workspace_limit
    return _ROOM * operands * p.dtype.itemsize if limit is None else limit


def workspace_of(routes: dict[str, Route]) -> dict[str, Placed]:
    """The buffers of all the passes. Both gradients can use one copy of `dy`."""
    return {name: each for route in routes.values() for name, each in route.buffers.items()}


@functools.lru_cache(maxsize=8)
def plan(p: ConvProblem, card: Card) -> dict[str, Route]:
    """The quickest route for each pass that fits the room, or else the smallest."""
    chosen: dict[str, Route] = {}
    for name in sorted(p.passes, reverse=True):
        taken = workspace_of(chosen)
        needed = _needed(p, "w") if name == "x" and "w" in p.passes else {}
        chosen[name] = best_route(list(_routes(p, name, card, needed | taken)))
    return chosen


def best_route(routes: list[Route]) -> Route:
    """The quickest."""
    return min(routes, key=lambda route: route.seconds)


def _needed(p: ConvProblem, name: str) -> dict[str, Placed]:
    """The buffers of an edge mode."""
    shape = inner_problem(p).image_shape
    if not p.extends:
        return {}
    if name == "x":
        return {"dx": dense(dtypes.accumulator(p.dtype), shape)}
    return {"x": dense(p.dtype, shape, _CHANNELS_LAST)}


def _routes(p: ConvProblem, name: str, card: Card, taken: dict[str, Placed]) -> Iterator[Route]:
    """Those that fit beside `taken`, and the plainest in any case."""
    needed = _needed(p, name)
    options = _for_filters(p, needed) if name == "w" else _for_images(p, name, needed)
    for i, (q, places, buffers) in enumerate(options):
        left = room_of(p) - sum(each.nbytes for each in (taken | buffers).values())
        if i > 0 and (left < 0 or patch_shapes.obstacle(q)):
            continue
        patches, parts = _patches(q, name), buffers.get("parts")
        products = patches.products(*places, False)
        tiling = gemm_costs.best_tiling(
            products, patches.form, card, 1 + left // parts.nbytes if parts else 1
        )
        seconds = gemm_costs.seconds(tiling, card)
        if name == "x" and buffers.keys().isdisjoint(("turned", "shares")):
            seconds = gemm_costs.overlapped(seconds, _refill_seconds(q))
        for key, each in buffers.items():
            if taken.get(key) != each and (key != "parts" or tiling.parts == 1):
                seconds += _copy_seconds(key, each)
        yield Route(seconds, patches, tiling.parts, buffers | _all_parts(parts, tiling.parts))


def _refill_seconds(p: ConvProblem) -> float:
    """Two phases of a stride each read and write every sector of a `dx` that leaves the cache."""
    size = math.prod(p.image_shape) * p.dtype.itemsize
    refills = p.columns.stride > 1 and not p.channels_last and size > _CACHED_BYTES
    return 4 * size * _BYTE * refills


def _copy_seconds(key: str, buffer: Placed) -> float:
    """Of filling or emptying a buffer. Planes of an odd size are written an element at a time."""
    plane = math.prod(buffer.shape[3:5])
    passes = 1.25 if key == "shares" else 3 if key == "turned" and plane % 2 else 2
    return _LAUNCH + buffer.nbytes * passes * _BYTE + buffer.shape[0] * plane * _PIXEL


def _all_parts(part: Placed | None, count: int) -> dict[str, Placed]:
    if part is None:
        return {}
    strides = (math.prod(part.shape), *part.strides)
    return {"parts": part._replace(shape=(count, *part.shape), strides=strides)}


#: Where the core finds an array, and the buffer that this takes, if any.
_Operand = tuple[Placed, dict[str, Placed]]
#: The problem that the core sees, where its sources, results and filters lie, and the buffers.
_Option = tuple[ConvProblem, tuple[Placed, Placed, Placed], dict[str, Placed]]


def _for_images(p: ConvProblem, name: str, needed: dict[str, Placed]) -> Iterator[_Option]:
    """For "y" and "x", from the plainest."""
    q, adjoint = inner_problem(p), name == "x"
    key, shapes = ("dy" if adjoint else "x"), (q.image_shape, q.output_shape)
    sources, results = shapes[:: -1 if adjoint else 1]
    given = _filters(p, adjoint)
    targets: list[_Operand] = [(needed.get("dx") or _images(p, results), {})]
    scattered = (
        p.columns.tiles > 1 or (adjoint and p.columns.stride > 1) or math.prod(results[3:]) % 2
    )
    if scattered and "dx" not in needed and not p.channels_last:
        turned = dense(p.dtype, results, _CHANNELS_LAST)
        targets.append((turned, {"turned": turned}))
    for source, copies in _sources(p, key, sources, needed):
        depth = source.shape[2]
        channels, kernels = (q.channels, depth) if adjoint else (depth, q.kernels)
        padded = dataclasses.replace(q, channels=channels, kernels=kernels)
        order = _SOURCES_LAST if has_channels_fastest(source) else _RESULTS_LAST
        packed = dense(p.dtype, (*given.shape[:3], depth, *given.shape[4:]), order)
        filters: list[_Operand] = [(given, {})] * (depth == sources[2])
        if not p.tiled and not (filters and _lie_alike(packed, given)):
            filters.append((packed, {"w": packed}))
        for (w, with_w), (result, with_result) in itertools.product(filters, targets):
            yield padded, (source, result, w), needed | copies | with_w | with_result
        if adjoint and depth == sources[2] and p.channels <= _FEW_CHANNELS and p.columns.taps > 1:
            columns = Axis(q.columns.outputs, q.columns.outputs, tiles=q.columns.tiles)
            row = dataclasses.replace(q, channels=q.channels * q.columns.taps, columns=columns)
            shares = dense(dtypes.accumulator(p.dtype), row.image_shape)
            w = dense(p.dtype, (*given.shape[:5], 1, row.channels), order)
            yield row, (source, shares, w), needed | copies | {"w": w, "shares": shares}


def _for_filters(p: ConvProblem, needed: dict[str, Placed]) -> Iterator[_Option]:
    """For "w", from the plainest. Parts lie as the core walks a window, so its stores have runs."""
    q = inner_problem(p)
    images = _sources(p, "x", q.image_shape, needed)
    outputs = _sources(p, "dy", q.output_shape, needed)
    for (x, with_x), (dy, with_dy) in itertools.product(images, outputs):
        padded = dataclasses.replace(q, channels=x.shape[2], kernels=dy.shape[2])
        if padded == q:
            yield q, (x, dy, _filters(p, False)), with_x | with_dy
        order = () if p.tiled else _NHWC if has_channels_fastest(x) else _NCHW
        parts = dense(dtypes.accumulator(p.dtype), padded.filter_shape, order)
        yield padded, (x, dy, parts), with_x | with_dy | {"parts": parts}


def _sources(p: ConvProblem, key: str, shape: Shape, needed: dict[str, Placed]) -> list[_Operand]:
    """Images as they are or must be, and as a copy with its channels last if that could help."""
    plain = needed.get(key) or _images(p, shape)
    found = [(plain, {key: plain} if key in needed else {})]
    packed = dense(p.dtype, (*shape[:2], _round_depth(p, shape[2]), *shape[3:]), _CHANNELS_LAST)
    has_wide_loads = shape[2] > 1 and packed.shape[2] * p.dtype.itemsize % 8 == 0
    if has_wide_loads and not _lie_alike(packed, plain):
        found.append((packed, {key: packed}))
    return found


def _round_depth(p: ConvProblem, channels: int) -> int:
    """Enough channels for loads of 8 or 16 bytes or, if it adds little, for boxes."""
    form = gemm_shapes.format_of(p.dtype, p.preferences.tf32)
    if p.tiled or channels <= 2:
        return channels
    boxed = channels + -channels % form.depth
    if not form.split and p.dtype != dtypes.FLOAT64 and 3 * boxed <= 4 * channels:
        return boxed
    return 4 if channels <= 4 else channels + -channels % (16 // p.dtype.itemsize)


def _images(p: ConvProblem, shape: Shape) -> Placed:
    """The caller's, if they are contiguous."""
    return dense(p.dtype, shape, _CHANNELS_LAST if p.channels_last else ())


def _filters(p: ConvProblem, adjoint: bool) -> Placed:
    """The caller's, if they are contiguous, from the sources to the results."""
    w = dense(p.dtype, p.filter_shape, () if p.tiled else _NHWC if p.channels_last else _NCHW)
    sign = -1 if p.flip else 1
    steps = [sign * step if axis in (4, 5) else step for axis, step in enumerate(w.strides)]
    order = (0, 1, 2, 6, 4, 5, 3) if adjoint else range(7)
    shape, strides = (tuple(each[axis] for axis in order) for each in (w.shape, steps))
    return w._replace(shape=shape, strides=strides)


def _lie_alike(a: Placed, b: Placed) -> bool:
    pairs = zip(a.shape, a.strides, b.strides, strict=True)
    return a.shape == b.shape and all(length == 1 or i == j for length, i, j in pairs)
