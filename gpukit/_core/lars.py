"""The records of a LARS step."""

from dataclasses import dataclass
from typing import NamedTuple

from gpukit._core.memory import Region
from gpukit._core.types import Array, DType, Shape


class Tensor(NamedTuple):
    """A parameter and its state, as arrays."""

    param: Array
    velocity: Array
    master: Array | None


class TensorRegions(NamedTuple):
    """A parameter and its state, as places in memory."""

    param: Region
    velocity: Region
    master: Region | None


@dataclass(frozen=True)
class LarsProblem:
    """Everything about a step but the values and the addresses of the gradients."""

    tensors: tuple[TensorRegions, ...]
    grad_strides: tuple[Shape, ...]
    grad_dtypes: tuple[DType, ...]


class Settings(NamedTuple):
    """The numbers of the update rule.

    Each is a float or a float64 array with a value per tensor. `learning_rate` and `rescale_grad`
    may also be device arrays of any real dtype, 0-d for one value.
    """

    learning_rate: Array
    momentum: float
    lars_coeff: float
    weight_decay: Array
    epsilon: float
    rescale_grad: Array
    adapt: Array
    skip_nonfinite: bool
