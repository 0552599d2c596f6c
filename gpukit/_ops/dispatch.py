"""The one path that every call takes but those of LARS, which writes lists of arrays in place.

An operator *describes* a call as a `Job`, from shapes, dtypes and options alone. The backend
function that the operator names turns the job's problem into a *runner*. Both steps are memoised.
Each call then converts its inputs, finds room for its results and calls
`runner(*inputs, *results)`. The results are C-contiguous and overlap no input, unless the job may
work in place and they are that very input.
"""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from gpukit._core import dtypes, memory
from gpukit._core.job import Job, Result
from gpukit._core.types import HOST, Array, DType
from gpukit._ops import limits, operands
from gpukit._ops.operands import Signature, adopt


@dataclass(frozen=True, eq=False)
class Operator:
    """What `run` needs to know of a public function."""

    #: The module in each backend, and the function in it that makes the runner.
    module: str
    function: str
    #: The array arguments, in the order in which `describe` and the runner take them.
    operands: tuple[str, ...]
    #: Checks `(*operands, *options)`.
    describe: Callable[..., Job]
    #: The operands that may be None.
    optional: tuple[str, ...] = ()


class Inspect:
    """Passed as `out`, this makes a public function return its `Plan` and compute nothing."""


class _Input(NamedTuple):
    position: int
    dtype: DType
    setting: bool
    conjugate: bool


class Plan:
    """A checked call, ready for data."""

    def __init__(
        self, operator: Operator, options: tuple[Any, ...], *signatures: Signature | None
    ) -> None:
        described = [
            None if s is None and name in operator.optional else operands.operand(name, s)
            for name, s in zip(operator.operands, signatures, strict=True)
        ]
        for operand in filter(None, described):
            limits.AXES.check(len(operand.shape), operand.name)
        leader = operands.leader(filter(None, described))
        self.job = job = operator.describe(*described, *options)
        self.device, self.kind = leader.device, leader.kind
        self.module = operands.backend(operator.module, self.device != HOST)
        self._function = operator.function
        self._arrays = operands.arrays_on(self.device)
        self._foreign = {o.kind for o in described if o and o.device != HOST} - {"cupy"}
        self._unread = [i for i, name in enumerate(operator.operands) if name not in job.inputs]
        self._inputs = [
            _Input(
                index,
                job.inputs[o.name],
                o.name in job.settings and o.shape == () and o.device == HOST,
                o.name in job.conjugated and o.dtype in dtypes.COMPLEXES,
            )
            for index, o in enumerate(described)
            if o is not None and o.name in job.inputs
        ]
        self._empty = all(0 in result.shape for result in job.results)
        self._written = [job.dtype if r.written is None else r.written for r in job.results]
        self._plain = (
            job.single
            and job.results[0].dtype == self._written[0]
            and not (self._empty or self._foreign or self.kind in ("torch", "jax"))
        )

    @functools.cached_property
    def _runner(self) -> Callable[..., None]:
        if any(
            math.prod(result.shape) >= 2**48 for result in self.job.results
        ):  # CuPy's sizes wrap
            raise self._too_large(MemoryError("no machine has that much"))
        return getattr(self.module, self._function)(self.job.problem)

    def __call__(self, inputs: list[Array], out: Any) -> Any:
        """Run on `inputs`, as `adopt` gave them, and return what the public function returns."""
        arrays = self._arrays
        if arrays.current_device() != self.device:
            with arrays.using(self.device):
                return self(inputs, out)
        targets = None if out is None else self._check_out(out)
        runner = self._runner
        try:
            for index in self._unread:
                inputs[index] = None
            for index, dtype, setting, conjugate in self._inputs:
                if not setting:
                    inputs[index] = arrays.convert(inputs[index], dtype, conjugate)
                elif type(inputs[index]) is not float:
                    inputs[index] = _number(inputs[index], conjugate)
            if self._plain and targets is None:
                result = arrays.empty(self.job.results[0].shape, self._written[0])
                runner(*inputs, result)
                return result
            results = self._run(inputs, targets)
        except MemoryError as error:
            raise self._too_large(error) from error
        for kind in self._foreign | {kind for _, kind in targets or ()}:
            arrays.hand_back(kind)
        if out is not None:
            return out if self.job.single else tuple(out)
        results = [arrays.export(result, self.kind) for result in results]
        return results[0] if self.job.single else tuple(results)

    def _run(self, inputs: list[Array], targets: list[tuple[Array, str]] | None) -> list[Array]:
        """Compute the results, by way of temporaries where the runner cannot write them."""
        arrays, job = self._arrays, self.job
        if targets is None:
            results = [arrays.empty(result.shape, result.dtype) for result in job.results]
        else:
            results = [array for array, _ in targets]
        written = []
        for result, dtype in zip(results, self._written, strict=True):
            if dtype in dtypes.HALVES and dtypes.native(result.dtype) != dtype:
                dtype = dtypes.FLOAT32
            direct = result.dtype == dtype and (targets is None or self._fits(result, inputs))
            written.append(result if direct else arrays.empty(result.shape, dtype))
        if not self._empty:
            self._runner(*inputs, *written)
        for source, result in zip(written, results, strict=True):
            if source is not result:
                arrays.copy(source, result)
        return results

    def _fits(self, out: Array, inputs: list[Array]) -> bool:
        """Whether the runner can write straight into the caller's array."""
        here = memory.region(out)
        if not out.flags.c_contiguous or here.address % out.itemsize:
            return False
        others = [memory.region(array) for array in inputs if hasattr(array, "strides")]
        return not any(here.overlaps(o) and not (self.job.in_place and o == here) for o in others)

    def _check_out(self, out: Any) -> list[tuple[Array, str]]:
        """The arrays of `out`, each with its kind."""
        results = self.job.results
        if self.job.single:
            return [self._check_target("out", out, results[0])]
        if not isinstance(out, tuple | list) or len(out) != len(results):
            got = f"{len(out)}" if isinstance(out, tuple | list) else type(out).__name__
            raise (ValueError if isinstance(out, tuple | list) else TypeError)(
                f"out must be a tuple of {len(results)} arrays, one for each of wrt; got {got}"
            )
        targets = [self._check_target(f"out[{i}]", out[i], r) for i, r in enumerate(results)]
        shared = memory.find_overlap([memory.region(array) for array, _ in targets])
        if shared:
            raise ValueError("out[{}] and out[{}] share memory; pass two arrays".format(*shared))
        return targets

    def _check_target(self, name: str, value: Any, result: Result) -> tuple[Array, str]:
        array, target = operands.adopt_writable(name, value)
        if target.device != self.device:
            raise ValueError(
                f"{name} is on {operands.place(target.device)}, but the result's device is "
                f"{operands.place(self.device)}; an array that is written is never copied over"
            )
        if target.shape != result.shape:
            raise ValueError(f"{name} must have shape {result.shape}, got {target.shape}")
        allowed = [result.dtype, dtypes.FLOAT32] if result.may_widen else [result.dtype]
        if target.dtype not in allowed:
            expected = " or ".join(map(str, allowed))
            raise TypeError(f"{name} must have dtype {expected}, got {target.dtype}")
        return array, target.kind

    def _too_large(self, error: MemoryError) -> MemoryError:
        size = sum(math.prod(result.shape) * result.dtype.itemsize for result in self.job.results)
        advice = "split the input into smaller batches or use a narrower dtype"
        if hasattr(self.module, "strategies"):
            advice += ", or lower workspace_limit"
        return MemoryError(
            f"not enough memory on {operands.place(self.device)} for a result of "
            f"{memory.format_bytes(size)} and its temporaries ({error}); {advice}"
        )


_memoised_plan = functools.lru_cache(maxsize=1024)(Plan)


def run(operator: Operator, values: tuple[Any, ...], options: tuple[Any, ...], out: Any) -> Any:
    """Call `operator` with the array arguments `values`."""
    inputs, signatures = [], []
    for array, signature in map(adopt, operator.operands, values):
        inputs.append(array)
        signatures.append(signature)
    try:
        hash(options)
    except TypeError:
        options = frozen(options)
    plan = _memoised_plan(operator, options, *signatures)
    return plan if out is Inspect else plan(inputs, out)


def frozen(option: Any) -> Any:
    """An option with tuples in place of its lists and arrays."""
    if hasattr(option, "tolist"):
        option = option.tolist()
    if isinstance(option, list | tuple):
        return tuple(map(frozen, option))
    return option if option.__hash__ else _Unhashable(repr(option))


@dataclass(frozen=True, repr=False)
class _Unhashable:
    """Stands in for an option such as a dict, which the operator's checks will refuse by name."""

    text: str

    def __repr__(self) -> str:
        return self.text


def _number(value: Any, conjugate: bool) -> float | complex:
    """A host setting as a Python float or complex."""
    if not np.iscomplexobj(value):
        return float(value)
    return complex(value).conjugate() if conjugate else complex(value)
