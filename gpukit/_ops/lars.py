"""Layer-wise adaptive rate scaling (You, Gitman and Ginsburg, arXiv:1708.03888)."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from gpukit._core import dtypes, memory
from gpukit._core.types import Array, DType
from gpukit._ops import lars_settings, lars_state, operands
from gpukit._ops.lars_tensors import Tensors, adopt_all, require_floating


def lars_momentum(
    params: Sequence[Array],
    grads: Sequence[Array],
    velocities: Sequence[Array],
    learning_rate: Array,
    *,
    momentum: float = 0.9,
    lars_coeff: float = 0.001,
    weight_decay: float | Sequence[float] = 0.0005,
    epsilon: float = 0.0,
    rescale_grad: Array = 1.0,
    adapt: bool | Sequence[bool] = True,
    master_params: Sequence[Array] | None = None,
) -> None:
    """Take one LARS step, updating `params`, `velocities` and `master_params` in place.

    For each tensor, with ``|.|`` its Euclidean norm::

        g = rescale_grad * grad
        r = lars_coeff * |p| / (|g| + weight_decay * |p| + epsilon)
        v = momentum * v + learning_rate * r * (g + weight_decay * p)
        p = p - v

    `r` is 1 if either norm is 0 or `adapt` is false. `LARS` keeps the state for you, and spends
    less host time on each step.

    Parameters
    ----------
    params : list of arrays
        Real floating arrays on one device. Strided views work; they must not overlap.
    grads : list of arrays
        Of the parameters' shapes, in any real floating dtype.
    velocities : list of arrays
        Of the parameters' shapes and dtypes, but float32 for 16-bit parameters.
    learning_rate : float or array_like
        One value, or one for each tensor. It may be on the GPU.
    momentum, lars_coeff, epsilon : float
        As in the rule above.
    weight_decay : float or list of float
        One value, or one for each tensor.
    rescale_grad : float or 0-d array
        Multiplies the gradients, as to undo loss scaling. It may be on the GPU.
    adapt : bool or list of bool
        False gives a tensor, such as a bias, plain momentum.
    master_params : list of arrays, optional
        float32 copies that are updated instead, with each parameter becoming its master's
        rounding. None stands for a tensor that has no master.

    Examples
    --------
    >>> p, v = np.array([3.0, 4.0]), np.zeros(2)
    >>> gk.lars_momentum([p], [np.array([0.0, 1.0])], [v], 1.0, lars_coeff=0.1, weight_decay=0.0)
    >>> p
    array([3. , 3.5])
    """
    params = _as_list("params", params)
    count = len(params)
    masters = [None] * count if master_params is None else master_params
    tensors = Tensors(
        [f"[{i}]" for i in range(count)],
        params,
        _as_list("velocities", velocities, count),
        _as_list("master_params", masters, count),
    )
    settings = lars_settings.settings(
        tensors,
        None,
        learning_rate=learning_rate,
        momentum=momentum,
        lars_coeff=lars_coeff,
        weight_decay=weight_decay,
        epsilon=epsilon,
        rescale_grad=rescale_grad,
        adapt=adapt,
        skip_nonfinite=False,
    )
    tensors.step(_as_list("grads", grads, count), settings)


class LARS:
    """The LARS optimizer, which updates its parameters in place by the rule of `lars_momentum`.

    It makes the velocities, and a float32 master for each 16-bit parameter. Such a parameter is
    overwritten from its master on each step, so set its values before making the optimizer.

    Parameters
    ----------
    params : list or dict of arrays
        Real floating arrays on one device.
    learning_rate, momentum, lars_coeff, weight_decay, epsilon, rescale_grad, adapt
        As for `lars_momentum`. With a dict of parameters, values for each tensor may be a dict.
    skip_nonfinite : bool
        Leave everything unchanged on a step in which any gradient holds a NaN or an infinity.

    Examples
    --------
    >>> params = {"weight": np.array([3.0, 4.0]), "bias": np.zeros(1)}
    >>> optimizer = gk.LARS(params, 0.5, adapt={"weight": True, "bias": False})
    >>> optimizer.step({"weight": np.ones(2), "bias": np.ones(1)})
    array(True)
    >>> params["bias"]
    array([-0.5])
    """

    def __init__(
        self,
        params: Iterable[Array] | Mapping[Any, Array],
        learning_rate: Array,
        *,
        momentum: float = 0.9,
        lars_coeff: float = 0.001,
        weight_decay: float | Sequence[float] | Mapping[Any, float] = 0.0005,
        epsilon: float = 0.0,
        rescale_grad: Array = 1.0,
        adapt: bool | Sequence[bool] | Mapping[Any, bool] = True,
        skip_nonfinite: bool = True,
    ) -> None:
        self._names = list(params) if isinstance(params, Mapping) else None
        values = _as_list("params", params.values() if isinstance(params, Mapping) else params)
        labels = [f"[{name!r}]" for name in self._names or range(len(values))]
        adopted = adopt_all("params", labels, values)
        for _, param in adopted:
            require_floating(param)
        velocities = [_state_like(p, o.device, dtypes.accumulator(o.dtype)) for p, o in adopted]
        masters = [
            _state_like(p, o.device, dtypes.FLOAT32, p) if o.dtype in dtypes.HALVES else None
            for p, o in adopted
        ]
        self._tensors = Tensors(labels, values, velocities, masters)
        self._settings = lars_settings.settings(
            self._tensors,
            self._names,
            learning_rate=learning_rate,
            momentum=momentum,
            lars_coeff=lars_coeff,
            weight_decay=weight_decay,
            epsilon=epsilon,
            rescale_grad=rescale_grad,
            adapt=adapt,
            skip_nonfinite=skip_nonfinite,
        )

    @property
    def learning_rate(self) -> Any:
        """One rate, or an array with one for each tensor. Assign to it to follow a schedule.

        A device array is kept, not copied, so each step reads its current values.
        """
        rate = self._settings.learning_rate
        return rate.copy() if isinstance(rate, np.ndarray) else rate

    @learning_rate.setter
    def learning_rate(self, value: Any) -> None:
        checked = lars_settings.setting(self._tensors, self._names, "learning_rate", value)
        self._settings = self._settings._replace(learning_rate=checked)

    def step(
        self, grads: Iterable[Array] | Mapping[Any, Array], *, rescale_grad: Array = None
    ) -> Any:
        """Update the parameters, without waiting for the GPU.

        Parameters
        ----------
        grads : list or dict of arrays
            In the form in which the parameters were given.
        rescale_grad : float or 0-d array, optional
            Replaces the optimizer's own for this step.

        Returns
        -------
        0-d bool array
            On the parameters' device: whether the step was applied rather than skipped.
        """
        if isinstance(grads, Mapping):
            grads = lars_settings.in_order("grads", grads, self._names)
        elif self._names is not None:
            raise TypeError(
                f"grads must be a dict, as the parameters are; got {type(grads).__name__}"
            )
        tensors, settings = self._tensors, self._settings
        if rescale_grad is not None:
            checked = lars_settings.setting(tensors, None, "rescale_grad", rescale_grad)
            settings = settings._replace(rescale_grad=checked)
        return tensors.step(_as_list("grads", grads, len(tensors.tensors)), settings)

    def state_dict(self) -> dict[str, np.ndarray]:
        """Copy out the velocities, masters and settings, but not the parameters.

        Returns
        -------
        dict of numpy.ndarray
            Flat, with a format version, and ready for ``np.savez(path, **state)``.
        """
        return lars_state.save(self._tensors, self._names, self._settings)

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Resume from a saved state. With the same parameters, the run continues bit for bit.

        Parameters
        ----------
        state : dict or numpy.lib.npyio.NpzFile
            From `state_dict`, on any device. If it does not fit, nothing changes.
        """
        self._settings = lars_state.load(self._tensors, self._names, state)

    def __getstate__(self) -> None:
        # A copy would hold the addresses of the original's arrays.
        raise TypeError(
            "a LARS optimizer cannot be pickled or copied; save its state_dict() instead"
        )

    def __repr__(self) -> str:
        tensors = self._tensors
        size = sum(tensor.param.size for tensor in tensors.tensors)
        where = operands.place(tensors.device)
        return f"<LARS: {size:,} values in {len(tensors.tensors)} tensors on {where}>"


def _as_list(name: str, values: Any, count: int | None = None) -> Sequence[Any]:
    if not isinstance(values, list | tuple):
        if (
            hasattr(values, "shape")
            or isinstance(values, str | Mapping)
            or not isinstance(values, Iterable)
        ):
            raise TypeError(f"{name} must be a list of arrays, got {type(values).__name__}")
        values = list(values)
    if count is not None and len(values) != count:
        raise ValueError(
            f"{name} must have one entry for each of the {count} parameters, got {len(values)}"
        )
    return values


def _state_like(param: Array, device: int, dtype: DType, values: Array = None) -> Array:
    """Zeros, or a copy of `values`, with axes in the memory order of `param`'s."""
    arrays = operands.arrays_on(device)
    order = memory.axis_order(param)
    with arrays.using(device):
        state = arrays.xp.zeros([param.shape[axis] for axis in order], dtype)
        state = state.transpose(np.argsort(order).tolist())
        return state if values is None else arrays.copy(values, state)
