"""Where the arrays of a LARS step lie in memory: the checks on that, and the runners, memoised."""

import functools
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from gpukit._core import memory
from gpukit._core.lars import LarsProblem, TensorRegions
from gpukit._core.memory import Region
from gpukit._core.types import HOST, Array, DType
from gpukit._ops import operands

_STRIDES, _DTYPE = map(operator.attrgetter, ("strides", "dtype"))
ROLES = ("params", "velocities", "master_params")


class Form:
    """Gradients of given strides and dtypes: the runner for them, and where they may not lie."""

    def __init__(self, layout: "Layout", strides: list[Any], types: list[DType]) -> None:
        self.strides, self.types, self._written = strides, types, layout.written
        problem = LarsProblem(layout.regions, tuple(strides), tuple(types))
        self.runner = operands.backend("lars", layout.device != HOST).lars(problem)
        shapes = [tensor.param.shape for tensor in layout.regions]
        contiguous = strides == list(map(memory.c_strides, shapes, (d.itemsize for d in types)))
        #: Each gradient's shape and dtype if all are C-contiguous, which is quickest to recognise.
        self.likes = list(zip(shapes, types, strict=True)) if contiguous else None
        regions = map(functools.partial(Region, 0), shapes, strides, types)
        self._bounds = np.array([region.bounds() for region in regions], np.int64).reshape(-1, 2).T
        self._sizes = np.array([dtype.itemsize for dtype in types], np.int64)
        self._skewed = np.array(
            [any(s % d.itemsize for s in own) for own, d in zip(strides, types, strict=True)], bool
        )

    def describes(self, grads: Sequence[Array]) -> bool:
        """Whether `grads` have these strides and dtypes."""
        same_strides = all(map(operator.eq, map(_STRIDES, grads), self.strides))
        return same_strides and list(map(_DTYPE, grads)) == self.types

    def suspects(self, addresses: np.ndarray) -> list[int]:
        """The gradients to copy first: those misaligned, or within the span of a written array."""
        (low, high), (starts, ends) = self._bounds + addresses, self._written
        inside = ends[starts.searchsorted(high) - 1] > low
        return np.flatnonzero(
            (inside | self._skewed | (addresses % self._sizes > 0)) & (high > low)
        ).tolist()


class Layout:
    """Where the written arrays lie. It keeps none of them alive."""

    def __init__(
        self, device: int, labels: tuple[str, ...], regions: tuple[TensorRegions, ...]
    ) -> None:
        self.device, self.regions = device, regions
        named = {
            role + label: region
            for label, tensor in zip(labels, regions, strict=True)
            for role, region in zip(ROLES, tensor, strict=True)
            if region is not None and 0 not in region.shape
        }
        if shared := memory.find_overlap(list(named.values())):
            first, second = (list(named)[i] for i in shared)
            raise ValueError(f"{first} and {second} share memory; list each array once, not twice")
        for name, (address, _, strides, dtype) in named.items():
            if device != HOST and any(n % dtype.itemsize for n in (address, *strides)):
                raise ValueError(
                    f"{name} is updated in place, so it must be aligned to {dtype.itemsize} bytes"
                )
        starts, ends = np.array(
            sorted([(-1, -1), *(r.bounds() for r in named.values())]), np.int64
        ).T
        #: The sorted first bytes, and the furthest end of any array that starts by there.
        self.written = starts, np.maximum.accumulate(ends)
        #: The last few forms of gradients, the latest first.
        self.forms: list[Form] = []

    def form(self, grads: Sequence[Array]) -> Form:
        """The form of `grads`, from the last few if it is among them."""
        known = (form for form in self.forms if form.describes(grads))
        form = next(known, None) or Form(self, list(map(_STRIDES, grads)), list(map(_DTYPE, grads)))
        self.forms = [form, *(other for other in self.forms[:3] if other is not form)]
        return form


layout_of = functools.lru_cache(maxsize=8)(Layout)
