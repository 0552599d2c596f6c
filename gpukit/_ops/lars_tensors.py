"""The arrays of a LARS step: checked once, then matched with each step's gradients quickly."""

import functools
import operator
import weakref
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from gpukit._core import dtypes, memory
from gpukit._core.job import Operand
from gpukit._core.lars import LarsProblem, Settings, Tensor, TensorRegions
from gpukit._core.memory import Region
from gpukit._core.types import HOST, Array, DType
from gpukit._ops import operands

_SHAPE, _STRIDES, _DTYPE = map(operator.attrgetter, ("shape", "strides", "dtype"))
_ROLES = ("params", "velocities", "master_params")


def adopt_all(role: str, labels: Sequence[str], values: Sequence[Any]) -> list[Any]:
    """For each array of one role that is written in place, the array and its `Operand`."""
    return [
        (None, None)
        if value is None and role == "master_params"
        else operands.adopt_writable(role + label, value)
        for label, value in zip(labels, values, strict=True)
    ]


def require_floating(operand: Operand) -> None:
    """Refuse an array that is not of a real floating dtype."""
    if operand.dtype not in dtypes.REALS:
        raise TypeError(
            f"{operand.name} must be float16, bfloat16, float32 or float64, got {operand.dtype}"
        )


class Tensors:
    """Parameters with their velocities and masters, on one device. `labels` are subscripts."""

    def __init__(
        self,
        labels: Sequence[str],
        params: Sequence[Any],
        velocities: Sequence[Any],
        masters: Sequence[Any],
    ) -> None:
        self.labels = labels
        adopted = [
            adopt_all(role, labels, v)
            for role, v in zip(_ROLES, (params, velocities, masters), strict=True)
        ]
        described = [operand for role in adopted for _, operand in role if operand is not None]
        self.device: int = described[0].device if described else HOST
        self.kind: str = described[0].kind if described else "numpy"
        self._lenders = {operand.kind for operand in described} & {"torch"}
        for operand in described:
            self.require_here(operand, "arrays that are written in place are never copied over")
        for (_, param), (_, velocity), (_, master) in zip(*adopted, strict=True):
            _check_state(param, velocity, master)
        self.arrays = operands.backend("arrays", self.device != HOST)
        self.tensors = [Tensor(p, v, m) for (p, _), (v, _), (m, _) in zip(*adopted, strict=True)]
        self._borrowed = (
            next((p for p in params if self._lenders), None) if self.kind == "torch" else None
        )
        regions = tuple(
            TensorRegions(
                memory.region(p), memory.region(v), None if m is None else memory.region(m)
            )
            for p, v, m in self.tensors
        )
        self._layout = _layout(self.device, tuple(labels), regions)
        self._shapes = [tensor.param.shape for tensor in self.tensors]
        #: The last step's gradients, held weakly, with their addresses and their runner.
        self._last: tuple[list[Any], np.ndarray, Callable[..., Array]] | None = None

    def require_here(self, operand: Operand, why: str) -> None:
        """Refuse an array that is not on the parameters' device."""
        if operand.device != self.device:
            raise ValueError(
                f"{operand.name} is on {operands.place(operand.device)}, but the parameters are on "
                f"{operands.place(self.device)}; {why}"
            )

    def step(self, grads: Sequence[Any], settings: Settings) -> Array:
        """Check `grads`, then update everything. Returns whether the step was applied."""
        arrays = self.arrays
        if arrays.current_device() != self.device:
            with arrays.using(self.device):
                return self.step(grads, settings)
        lenders = self._lenders
        if self.device == HOST:  # where an array can be reshaped or locked, and checks cost little
            self._check_unchanged()
        if self.device == HOST or not self._same_as_last(grads):
            grads, lenders = self._admit(grads)
        assert self._last is not None
        if self._borrowed is not None:
            operands.adopt("params", self._borrowed)  # waits for the lender's stream
        applied = self._last[2](self.tensors, grads, self._last[1], settings)
        for kind in lenders:
            arrays.hand_back(kind)
        return arrays.export(applied, self.kind)

    def _check_unchanged(self) -> None:
        for label, shape, (param, *_) in zip(self.labels, self._shapes, self.tensors, strict=True):
            if param.shape != shape or not param.flags.writeable:
                raise ValueError(f"params{label} must stay writable and of shape {shape}")

    def _same_as_last(self, grads: Sequence[Any]) -> bool:
        try:
            return self._last is not None and all(
                map(operator.is_, map(weakref.ref, grads), self._last[0])
            )
        except TypeError:  # a list or number, which has no weak reference
            return False

    def _admit(self, grads: Sequence[Any]) -> tuple[Sequence[Array], set[str]]:
        """Check new gradients and remember them. This runs on whole lists, for speed."""
        arrays, layout, lenders = self.arrays, self._layout, self._lenders
        ready = (
            set(map(type, grads)) <= {arrays.ndarray}
            and list(map(_SHAPE, grads)) == self._shapes
            and set(types := list(map(_DTYPE, grads))) <= set(dtypes.REALS)
            and arrays.all_on(grads, self.device)
        )
        if not ready:
            checked = list(map(self._check_grad, range(len(grads)), grads))
            lenders = lenders | {operand.kind for _, operand in checked}
            grads = [arrays.convert(array, operand.dtype) for array, operand in checked]
            types = list(map(_DTYPE, grads))
        addresses = arrays.addresses(grads)
        form = layout.form(list(map(_STRIDES, grads)), types)
        if suspects := form.suspects(addresses):
            grads = list(grads)
            for i in suspects:
                grads[i] = arrays.copy(grads[i], arrays.empty(grads[i].shape, types[i]))
            addresses = arrays.addresses(grads)
            form = layout.form(list(map(_STRIDES, grads)), types)
        self._last = list(map(weakref.ref, grads)), addresses, form.runner
        return grads, lenders

    def _check_grad(self, i: int, value: Any) -> tuple[Array, Operand]:
        array, grad = operands.adopt_array(f"grads{self.labels[i]}", value)
        require_floating(grad)
        if grad.device != HOST:
            self.require_here(grad, "move one to the other")
        if grad.shape != self._shapes[i]:
            raise ValueError(
                f"{grad.name} must have its parameter's shape {self._shapes[i]}, got {grad.shape}"
            )
        return array, grad


def _check_state(param: Operand, velocity: Operand, master: Operand | None) -> None:
    require_floating(param)
    if master is not None and param.dtype == dtypes.FLOAT64:
        raise TypeError(
            f"{master.name} must be None, as a float32 master would round a float64 parameter"
        )
    for state, dtype in ((velocity, dtypes.accumulator(param.dtype)), (master, dtypes.FLOAT32)):
        if state is not None and state.shape != param.shape:
            raise ValueError(
                f"{state.name} must have its parameter's shape {param.shape}, got {state.shape}"
            )
        if state is not None and state.dtype != dtype:
            raise TypeError(
                f"{state.name} must be {dtype} for a {param.dtype} parameter, got {state.dtype}"
            )


class _Form:
    """Gradients of given strides and dtypes: the runner for them, and where they may not lie."""

    def __init__(self, layout: "_Layout", strides: list[Any], types: list[DType]) -> None:
        self.strides, self.types, self._written = strides, types, layout.written
        problem = LarsProblem(layout.regions, tuple(strides), tuple(types))
        self.runner = operands.backend("lars", layout.device != HOST).lars(problem)
        shapes = (tensor.param.shape for tensor in layout.regions)
        regions = map(functools.partial(Region, 0), shapes, strides, types)
        self._bounds = np.array([region.bounds() for region in regions], np.int64).reshape(-1, 2).T
        self._sizes = np.array([dtype.itemsize for dtype in types], np.int64)
        self._skewed = np.array(
            [any(s % d.itemsize for s in own) for own, d in zip(strides, types, strict=True)], bool
        )

    def suspects(self, addresses: np.ndarray) -> list[int]:
        """The gradients to copy first: those misaligned, or within the span of a written array."""
        (low, high), (starts, ends) = self._bounds + addresses, self._written
        inside = ends[starts.searchsorted(high) - 1] > low
        return np.flatnonzero(
            (inside | self._skewed | (addresses % self._sizes > 0)) & (high > low)
        ).tolist()


class _Layout:
    """Where the written arrays lie. It keeps none of them alive."""

    def __init__(
        self, device: int, labels: tuple[str, ...], regions: tuple[TensorRegions, ...]
    ) -> None:
        self.device, self.regions = device, regions
        named = {
            role + label: region
            for label, tensor in zip(labels, regions, strict=True)
            for role, region in zip(_ROLES, tensor, strict=True)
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
        self._forms: list[_Form] = []

    def form(self, strides: list[Any], types: list[DType]) -> _Form:
        """The form of such gradients, from the last few if it is among them."""
        for form in self._forms:
            if form.strides == strides and form.types == types:
                return form
        form = _Form(self, strides, types)
        self._forms = [form, *self._forms[:3]]
        return form


_layout = functools.lru_cache(maxsize=8)(_Layout)
