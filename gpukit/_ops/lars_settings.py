"""Checks of the numbers in the LARS rule."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from gpukit._core import checks, dtypes
from gpukit._core.job import require_real
from gpukit._core.lars import Settings
from gpukit._core.types import HOST, Array
from gpukit._ops import operands
from gpukit._ops.lars_tensors import Tensors

_PER_TENSOR = ("learning_rate", "weight_decay", "adapt")
_MAY_BE_ON_DEVICE = ("learning_rate", "rescale_grad")


def settings(tensors: Tensors, names: Sequence[Any] | None, **values: Any) -> Settings:
    """Check every field of `Settings`. `names` are the parameters' keys, if they have any."""
    skip = checks.flag("skip_nonfinite", values.pop("skip_nonfinite"))
    checked = {name: setting(tensors, names, name, value) for name, value in values.items()}
    return Settings(**checked, skip_nonfinite=skip)


def setting(tensors: Tensors, names: Sequence[Any] | None, name: str, value: Any) -> Array:
    """One setting as a float, a private float64 array, or the caller's own device array."""
    if type(value) is float and 0 <= value < math.inf and name != "adapt":
        return value
    if isinstance(value, Mapping) and name in _PER_TENSOR:
        value = in_order(name, value, names)
    if isinstance(value, list | tuple) and name == "learning_rate":
        value = _stacked(tensors, value)
    array, operand = operands.adopt_array(name, value)
    require_real(operand)
    count = len(tensors.tensors)
    if operand.shape != () and not (name in _PER_TENSOR and operand.shape == (count,)):
        allowed = f" or one for each of the {count} tensors" if name in _PER_TENSOR else ""
        raise ValueError(f"{name} must be one value{allowed}, got shape {operand.shape}")
    if operand.device != HOST:
        if name not in _MAY_BE_ON_DEVICE:
            raise TypeError(
                f"{name} must be on the host; only learning_rate and rescale_grad may not"
            )
        tensors.require_here(operand, "pass a Python number instead")
        return array
    values = np.array(array, np.float64)
    if name == "adapt" and not np.isin(values, (0, 1)).all():
        raise TypeError(
            f"adapt must be True or False, or one of them for each tensor; got {value!r}"
        )
    if not np.isfinite(values).all() or (name != "rescale_grad" and (values < 0).any()):
        sign = "" if name == "rescale_grad" else " and not negative"
        raise ValueError(f"{name} must be finite{sign}, got {value!r}")
    values.flags.writeable = False
    return values if values.ndim else float(values)


def in_order(what: str, values: Mapping[Any, Any], names: Sequence[Any] | None) -> list[Any]:
    """The values of a dict in the order of the parameters' keys."""
    if names is None:
        raise TypeError(f"{what} must be a list, as the parameters are; got a dict")
    if len(values) != len(names) or not all(map(values.__contains__, names)):
        missing, extra = (
            [n for n in names if n not in values],
            [n for n in values if n not in names],
        )
        raise ValueError(f"{what} must have the parameters' keys; missing {missing}, extra {extra}")
    return list(map(values.__getitem__, names))


def _stacked(tensors: Tensors, rates: Sequence[Any]) -> Any:
    """A list of rates as one device array, if any of them is on the device."""
    if set(map(type, rates)) <= {float, int}:
        return rates
    adopted = [operands.adopt_array(f"learning_rate[{i}]", rate) for i, rate in enumerate(rates)]
    if all(operand.device == HOST for _, operand in adopted):
        return rates
    for _, operand in adopted:
        require_real(operand)
        if operand.shape != ():
            raise ValueError(f"{operand.name} must be one value, got shape {operand.shape}")
        if operand.device != HOST:
            tensors.require_here(operand, "pass a Python number instead")
    arrays = tensors.arrays
    with arrays.using(tensors.device):
        return arrays.xp.stack([arrays.convert(array, dtypes.FLOAT64) for array, _ in adopted])
