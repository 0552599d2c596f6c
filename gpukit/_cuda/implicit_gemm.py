"""The "implicit_gemm" strategy: windows gathered straight into the tensor cores' tiles."""

import functools
import math

from gpukit._core.conv import ConvProblem
from gpukit._core.memory import element_strides
from gpukit._core.strategy import DEFAULT_WORKSPACE
from gpukit._core.types import Array, Shape, Step
from gpukit._cuda import arrays, folds, long_sums, repack
from gpukit._cuda import implicit_gemm_routes as routes
from gpukit._cuda.conv_method import Method
from gpukit._cuda.gemm_operands import Placed
from gpukit._cuda.gemm_shapes import Card
from gpukit._cuda.patch_view import Pass
from gpukit._cuda.repack import Repack


class ImplicitGemm(Method):
    """One problem's passes, each by its route."""

    def __init__(self, problem: ConvProblem, card: Card) -> None:
        self._problem = p = problem
        self.obstacle = routes.obstacle(p, card)
        if self.obstacle:
            return
        self._routes = routes.plan(p, card)
        self._passes = {n: Pass(r.patches, card, r.parts) for n, r in self._routes.items()}
        self._buffers = routes.workspace_of(self._routes)
        self.workspace_bytes = sum(buffer.nbytes for buffer in self._buffers.values())
        room = max(routes.room_of(p), DEFAULT_WORKSPACE)
        if p.preferences.workspace_limit is None and self.workspace_bytes > room:
            self.obstacle = "the extended images are too large for the default workspace"

    def forward(self, x: Array, w: Array, bias: Array, y: Array) -> None:
        """Convolve, from and to the views of `ConvProblem`."""
        bias = None if bias is None else arrays.contiguous(bias)
        for step in self._correlate("y", x, w, bias, y, self._claim()):
            step()

    def gradients(self, dy: Array, x: Array, w: Array, dx: Array, dw: Array) -> list[Step]:
        """The input gradient is a forward pass, from the outputs to the images."""
        p, buffers, steps = self._problem, self._claim(), []
        if dx is not None:
            steps += self._correlate("x", dy, w.swapaxes(3, 6), None, p.image_view(dx), buffers)
        if dw is not None:
            copied = dx is not None and "dy" in self._routes["x"].buffers
            steps += self._weight_gradient(x, dy, p.filter_view(dw), buffers, copied)
        return steps

    def _claim(self) -> dict[str, Array]:
        return {name: _new(placed) for name, placed in self._buffers.items()}

    def _correlate(
        self, name: str, x: Array, w: Array, bias: Array, y: Array, buffers: dict[str, Array]
    ) -> list[Step]:
        p, own = self._problem, {key: buffers[key] for key in self._routes[name].buffers}
        x, copies = self._images("dy" if name == "x" else "x", x, own)
        widened = y.dtype != p.dtype
        before: list[Step] = []
        after: list[Step] = []
        if "dx" in own:
            after.append(functools.partial(folds.fold_edges, p, own["dx"], y))
            y = own["dx"]
        if "shares" in own:
            columns = routes.inner_problem(p).columns
            after.append(functools.partial(folds.fold_columns, columns, own["shares"], y))
            before.append(functools.partial(arrays.copy, w, _by_tap(own["w"], w.shape)))
            y = own["shares"]
        elif "w" in own:
            copies.append(_filter_copy(arrays.within_reach(w), own["w"]))
        if "turned" in own and not widened:
            after.append(functools.partial(repack.to_planes, own["turned"], y))
            y = own["turned"]
        w = own["w"] if "w" in own else arrays.within_reach(w)
        launch, written, sides = self._passes[name].prepare(x, y, w, widened)
        multiply = functools.partial(launch, written, sides, bias)
        return [functools.partial(repack.run, *copies), *before, multiply, *after[::-1]]

    def _weight_gradient(
        self, x: Array, dy: Array, dw: Array, buffers: dict[str, Array], dy_is_copied: bool
    ) -> list[Step]:
        own = {key: buffers[key] for key in self._routes["w"].buffers}
        (x, of_x), (dy, of_dy) = self._images("x", x, own), self._images("dy", dy, own)
        parts = own.get("parts")
        launch, written, sides = self._passes["w"].prepare(
            x, dy, dw if parts is None else parts[0], dw.dtype != x.dtype
        )
        steps: list[Step] = [
            functools.partial(repack.run, *of_x, *([] if dy_is_copied else of_dy)),
            functools.partial(launch, written, sides),
        ]
        if parts is not None:  # without the channels that were added
            used = parts[tuple(map(slice, (launch.parts, *dw.shape)))]
            steps.append(functools.partial(long_sums.add_parts, used, dw))
        return steps

    def _images(self, key: str, x: Array, own: dict[str, Array]) -> tuple[Array, list[Repack]]:
        """The array that the core reads, and the copy that makes it."""
        p, x = self._problem, arrays.within_reach(x)
        if key not in own:
            return x, []
        margins = ((p.rows.before, p.columns.before), p.mode) if key == "x" and p.extends else ()
        return own[key], [Repack(x, own[key], *margins)]


def _new(placed: Placed) -> Array:
    return arrays.strided(arrays.empty((math.prod(placed.shape),), placed.dtype), *placed[1:3])


def _by_tap(w: Array, shape: Shape) -> Array:
    """Filters whose results are channels by taps along a row, as filters of `shape` with rows."""
    *steps, _, result = element_strides(w)
    return arrays.strided(w, shape, (*steps, result, result * shape[5]))


def _filter_copy(w: Array, packed: Array) -> Repack:
    """To `repack`, the axis of channels that is not last in `packed` is the images."""
    sources_last = packed.strides[3] == packed.itemsize
    order = (4, 0, 1, 2, 3) if sources_last else (1, 0, 4, 2, 3)
    return Repack(w[:, 0, 0].transpose(order), packed[:, 0, 0].transpose(order))
