"""The arrays of a LARS step: checked once, then matched with each step's gradients quickly."""

import operator
import weakref
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from gpukit._core import dtypes, frameworks, memory
from gpukit._core.job import Operand
from gpukit._core.lars import Settings, Tensor, TensorRegions
from gpukit._core.types import HOST, Array
from gpukit._ops import operands
from gpukit._ops.lars_layout import ROLES, Form, layout_of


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


class _Gradients(NamedTuple):
    """The last step's gradients, which are not kept alive."""

    seen: list[Any]
    addresses: np.ndarray
    form: Form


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
            for role, v in zip(ROLES, (params, velocities, masters), strict=True)
        ]
        described = [operand for role in adopted for _, operand in role if operand is not None]
        self.device: int = described[0].device if described else HOST
        self.kind: str = described[0].kind if described else "numpy"
        self._lenders = {operand.kind for operand in described} & {"torch"}
        for operand in described:
            self.require_here(operand, "arrays that are written in place are never copied over")
        for (_, param), (_, velocity), (_, master) in zip(*adopted, strict=True):
            _check_state(param, velocity, master)
        self.arrays = operands.arrays_on(self.device)
        self.tensors = [Tensor(p, v, m) for (p, _), (v, _), (m, _) in zip(*adopted, strict=True)]
        given = (*params, *velocities, *masters)
        self._borrowed = next((a for a in given if frameworks.kind_of(a) == "torch"), None)
        regions = tuple(
            TensorRegions(
                memory.region(p), memory.region(v), None if m is None else memory.region(m)
            )
            for p, v, m in self.tensors
        )
        self._layout = layout_of(self.device, tuple(labels), regions)
        self._shapes = [tensor.param.shape for tensor in self.tensors]
        self._last: _Gradients | None = None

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
        applied = self._last.form.runner(self.tensors, grads, self._last.addresses, settings)
        for kind in lenders:
            arrays.hand_back(kind)
        return arrays.export(applied, self.kind)

    def _check_unchanged(self) -> None:
        for label, shape, (param, *_) in zip(self.labels, self._shapes, self.tensors, strict=True):
            if param.shape != shape or not param.flags.writeable:
                raise ValueError(f"params{label} must stay writable and of shape {shape}")

    def _same_as_last(self, grads: Sequence[Any]) -> bool:
        seen = self._last.seen if self._last else ()
        if not len(seen) == len(grads) > 0:
            return False
        try:
            return all(map(operator.is_, map(weakref.ref, grads), seen))
        except TypeError:  # a list or number, which has no weak reference
            return False

    def _admit(self, grads: Sequence[Any]) -> tuple[Sequence[Array], set[str]]:
        """Check new gradients and remember them."""
        arrays, last, lenders = self.arrays, self._last, self._lenders
        form = next(iter(self._layout.forms), None)
        addresses = form and form.likes and arrays.addresses_if_like(grads, form.likes, self.device)
        if form is None or not isinstance(addresses, np.ndarray):
            checked = list(map(self._check_grad, range(len(grads)), grads))
            lenders = lenders | {operand.kind for _, operand in checked}
            grads = [arrays.convert(array, operand.dtype) for array, operand in checked]
            form, addresses = self._layout.form(grads), _addresses(grads)
        if suspects := form.suspects(addresses):
            grads = list(grads)
            for i in suspects:
                grads[i] = arrays.copy(grads[i], arrays.empty(grads[i].shape, grads[i].dtype))
            form, addresses = self._layout.form(grads), _addresses(grads)
        # Weak references to them all are worth making once the first has been seen twice.
        again = last is not None and any(
            map(operator.is_, map(operator.call, last.seen[:1]), grads)
        )
        self._last = _Gradients(
            list(map(weakref.ref, grads if again else grads[:1])), addresses, form
        )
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


def _addresses(arrays: Sequence[Array]) -> np.ndarray:
    return np.array(list(map(memory.address, arrays)), np.int64)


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
