"""The "padded" strategy: products of copies whose lines are aligned, a slab at a time.

There is one copy for each of `x`, `y` and `out`. A gradient is computed in its operand's copy, and
then cropped from it.
"""

import math
from collections.abc import Callable, Mapping

from gpukit._core.boxes import ceil_div
from gpukit._core.matmul import MatmulProblem, factors_and_result
from gpukit._core.types import Array, Step
from gpukit._cuda import arrays, kernels, long_sums, padded_shapes

_THREADS = 256

#: From a result's name, its two factors, the result and alpha, the steps that compute it.
Contract = Callable[[str, Array, Array, Array, Array], list[Step]]


class Padded:
    """One problem. `contractions` gives the way to multiply a padded slab."""

    def __init__(
        self, problem: MatmulProblem, contractions: Callable[[MatmulProblem], Contract]
    ) -> None:
        self._shapes = padded_shapes.shapes(problem)
        self.obstacle, self.workspace_bytes = padded_shapes.obstacle(problem), 0
        if padding := not self.obstacle and padded_shapes.padding(problem):
            self._padding, self._contract = padding, contractions(padding.slab)
            self.workspace_bytes = padding.workspace_bytes(problem)

    def product(self, x: Array, y: Array, alpha: Array, out: Array) -> None:
        """Multiply."""
        self._run({"x": x, "y": y}, {"out": out}, alpha)

    def gradients(
        self, dout: Array, x: Array, y: Array, alpha: Array, dx: Array, dy: Array
    ) -> None:
        """Those of `dx` and `dy` that are not None."""
        results = {name: d for name, d in (("x", dx), ("y", dy)) if d is not None}
        operands = {"out": dout, "x": None if dy is None else x, "y": None if dx is None else y}
        self._run(operands, results, alpha)

    def _run(self, given: Mapping[str, Array], results: Mapping[str, Array], alpha: Array) -> None:
        padding, dtype = self._padding, self._padding.slab.dtype
        operands = {name: arrays.contiguous(a) for name, a in given.items() if a is not None}
        shapes = padded_shapes.shapes(padding.slab)
        copies = {name: arrays.empty(shape, dtype) for name, shape in shapes.items()}
        passes, sums = [], []
        for name, result in results.items():
            written, add_parts = long_sums.in_parts(result, padding.repeats(name))
            same = written.dtype == dtype
            product = copies[name] if same else arrays.empty(shapes[name], written.dtype)
            a, b, _ = factors_and_result(name, "x", "y", "out")
            steps = self._contract(name, copies[a], copies[b], product, alpha)
            passes.append((name, {a, b}, steps, product, written))
            sums.append(add_parts)

        filled: set[str] = set()
        for slab in range(padding.slabs):
            filled -= set(padding.cut)
            for name, factors, steps, product, written in passes:
                for factor in sorted(factors - filled):
                    _resize(self._piece(factor, operands[factor], slab), copies[factor])
                filled |= factors
                for step in steps:
                    step()
                if product is copies[name]:
                    filled.discard(name)
                part = written[slab] if padding.repeats(name) > 1 else written
                _resize(product, self._piece(name, part, slab))
        for add_parts in sums:
            add_parts()

    def _piece(self, name: str, array: Array, slab: int) -> Array:
        """What a slab has of a contiguous array, as a stack of matrices."""
        padding, stack = self._padding, array.reshape(self._shapes[name])
        if name not in padding.cut:
            return stack
        own = slice(slab * padding.length, (slab + 1) * padding.length)
        return stack[(slice(None),) * padding.axis + (own,)]


def _resize(source: Array, target: Array) -> None:
    """See cuda_src/matmul/resize.cu."""
    fields = [target.size, *kernels.divisors(*target.shape[-2:])]
    fields += [math.prod(source.shape[:-2]), *source.shape[-2:]]
    kernel = kernels.load("matmul/resize.cu", "resize", f"u{8 * target.itemsize}")
    blocks = ceil_div(ceil_div(target.nbytes, 16) + 1, _THREADS)
    kernel((blocks,), (_THREADS,), (target, source, kernels.by_value(fields)))
