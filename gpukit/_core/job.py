"""What is known of a call before any data is touched: operands in, a job out."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from gpukit._core import dtypes
from gpukit._core.types import DType, Shape


class Operand(NamedTuple):
    """An argument, less its values."""

    name: str
    shape: Shape
    dtype: DType
    device: int
    #: "numpy", "cupy", "torch", "jax", or "python" for a Python number.
    kind: str


class Result(NamedTuple):
    """One array that a call returns."""

    shape: Shape
    dtype: DType
    #: Whether `out` may be float32 instead, as for the gradient of a 16-bit operand.
    may_widen: bool = False
    #: The dtype in which the backend writes it, if not the job's.
    written: DType | None = None


@dataclass(frozen=True)
class Job:
    """A checked call: the record for the backend, and the arrays that go in and come out."""

    problem: Any
    #: The dtype in which the backend computes, and writes unless a result is wider.
    dtype: DType
    #: The dtype in which the backend takes each operand that it reads. It gets None for the rest.
    inputs: Mapping[str, DType]
    results: tuple[Result, ...]
    #: Whether the caller gets one array rather than a tuple.
    single: bool = True
    #: Operands that reach the backend as a Python number if they are one value on the host.
    settings: Collection[str] = ()
    #: Operands that reach the backend conjugated, which makes a transpose an adjoint.
    conjugated: Collection[str] = ()
    #: Whether the one result may be written over an input that has its very layout.
    in_place: bool = False


def result_dtype(operands: Iterable[Operand | None]) -> DType:
    """The promoted dtype of the operands that are present."""
    present = [operand for operand in operands if operand is not None]
    return dtypes.promote(
        (operand.dtype for operand in present if operand.kind != "python"),
        (operand.dtype for operand in present if operand.kind == "python"),
    )


def require_real(*operands: Operand | None) -> None:
    """Refuse complex operands."""
    for operand in operands:
        if operand is not None and operand.dtype in dtypes.COMPLEXES:
            raise TypeError(f"{operand.name} must be real, got dtype {operand.dtype}")


def require_shape(operand: Operand, shape: Shape, meaning: str) -> None:
    """Refuse an operand that does not have `shape`, which `meaning` explains."""
    if operand.shape != shape:
        raise ValueError(f"{operand.name} must have shape {shape}, {meaning}; got {operand.shape}")


def gradient_of(operand: Operand, promoted: DType, setting: bool = False) -> Result:
    """The gradient for `operand` in a call whose operands promote to `promoted`."""
    scalar = operand.kind == "python" or (setting and operand.shape == ())
    own = operand.dtype in dtypes.FLOATING and not scalar
    dtype = operand.dtype if own else dtypes.real(promoted)
    return Result(operand.shape, dtype, may_widen=dtype in dtypes.HALVES)
