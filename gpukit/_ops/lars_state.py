"""The stored form of a LARS optimizer: a flat dict of NumPy arrays.

Format 1 has these keys, where `i` counts the parameters from 0:

    format_version              1
    names                       the `str` of each key, only if the parameters are a dict
    velocity.i, master.i        the state; a master only for a 16-bit parameter
    learning_rate, momentum, lars_coeff, weight_decay, epsilon, rescale_grad, adapt, skip_nonfinite
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from gpukit._core import checks
from gpukit._core.lars import Settings
from gpukit._core.types import HOST
from gpukit._ops import lars_settings, operands
from gpukit._ops.devices import asnumpy
from gpukit._ops.lars_tensors import Tensors

FORMAT_VERSION = 1


def save(
    tensors: Tensors, names: Sequence[Any] | None, settings: Settings
) -> dict[str, np.ndarray]:
    """A copy of the state."""
    state = {"format_version": np.array(FORMAT_VERSION)}
    if names is not None:
        state["names"] = np.array([str(name) for name in names], str)
    for name, value in settings._asdict().items():
        state[name] = asnumpy(value).astype(bool if name in ("adapt", "skip_nonfinite") else float)
    for i, tensor in enumerate(tensors.tensors):
        for role, array in (("velocity", tensor.velocity), ("master", tensor.master)):
            if array is not None:
                state[f"{role}.{i}"] = array.copy() if tensors.device == HOST else asnumpy(array)
    return state


def load(tensors: Tensors, names: Sequence[Any] | None, state: Any) -> Settings:
    """Check all of `state`, and only then copy it into `tensors`. Returns its settings."""
    if not isinstance(state, Mapping):
        raise TypeError(f"state must be a dict from LARS.state_dict, got {type(state).__name__}")
    if "format_version" not in state:
        raise ValueError("state has no 'format_version'; expected a dict from LARS.state_dict")
    version = checks.integer("state['format_version']", np.asarray(state["format_version"]), 0)
    if version != FORMAT_VERSION:
        raise ValueError(
            f"state has format version {version}, and this gpukit reads version {FORMAT_VERSION}; "
            "upgrade gpukit"
        )
    order = _stored_order(names, state, len(tensors.tensors))
    targets = {
        f"{role}.{i}": array
        for i, tensor in zip(order, tensors.tensors, strict=True)
        for role, array in (("velocity", tensor.velocity), ("master", tensor.master))
        if array is not None
    }
    missing = [key for key in (*Settings._fields, *targets) if key not in state]
    extra = [k for k in state if str(k).startswith(("velocity.", "master.")) and k not in targets]
    if missing or extra:
        raise ValueError(
            f"state does not fit these parameters: it lacks {missing[:5]} and has extra {extra[:5]}"
        )
    sources = {}
    for key, target in targets.items():
        sources[key], stored = operands.adopt_array(f"state[{key!r}]", state[key])
        if (stored.shape, stored.dtype) != (target.shape, target.dtype):
            raise ValueError(
                f"{stored.name} must have shape {target.shape} and dtype {target.dtype} for its "
                f"parameter, got {stored.shape} and {stored.dtype}"
            )
    values = {name: asnumpy(state[name]) for name in Settings._fields}
    values = {name: v[order] if v.shape == (len(order),) else v for name, v in values.items()}
    settings = lars_settings.settings(tensors, names, **values)
    arrays = tensors.arrays
    with arrays.using(tensors.device):
        staged = [arrays.convert(asnumpy(sources[key]), t.dtype) for key, t in targets.items()]
        for source, target in zip(staged, targets.values(), strict=True):
            arrays.copy(source, target)
    return settings


def _stored_order(names: Sequence[Any] | None, state: Mapping[str, Any], count: int) -> list[int]:
    """Each parameter's number in `state`: by key if both have keys, otherwise by position."""
    if names is None or "names" not in state:
        return list(range(count))
    stored, wanted = np.asarray(state["names"]).tolist(), [str(name) for name in names]
    if stored == wanted:
        return list(range(count))
    numbers = {name: i for i, name in enumerate(stored)}
    if sorted(numbers) != sorted(wanted) or len(stored) != count:
        raise ValueError(f"state is for the parameters {stored}, but these are {wanted}")
    return [numbers[name] for name in wanted]
