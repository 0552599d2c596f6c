"""Running a call again from a record of its launches, with none of the Python that worked them out.

For contiguous, aligned arrays a runner always makes the same launches, but for their addresses. So
the first such call notes each launch on a tape, with every array as a place in one of the call's
arrays or in its scratch memory. A launch on any other array spoils the tape, as do too many,
and the runner is then called every time. It must reach the GPU only through `launch` and `call`.
"""

import itertools
import threading
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import cupy

from gpukit._core.types import Array, Shape

#: No kernel asks more of an address than this. Scratch arrays start where allocations would.
_ALIGNMENT, _SCRATCH_ALIGNMENT = 16, 512
_TAPES_OF_A_RUNNER, _MOST_STEPS = 8, 64


class _Step(NamedTuple):
    run: Callable[[tuple[Any, ...]], object]
    values: list[Any]
    #: For each address among the values: its position, the index of its base, and its offset.
    addresses: list[tuple[int, int, int]]


class _Tape:
    """The launches of one call. Its bases are the call's arrays and then the scratch memory."""

    def __init__(self, arrays: Sequence[Array]) -> None:
        self.steps: list[_Step] = []
        self.scratch_bytes, self.spoilt = 0, False
        #: Tables on the GPU that the steps point into.
        self.kept: list[object] = []
        #: While recording: each array, with the index of its base and its offset from that.
        self.places = [(array, index, 0) for index, array in enumerate(arrays)]
        self._scratch = len(arrays)

    def add_scratch(self, array: Array) -> None:
        self.places.append((array, self._scratch, self.scratch_bytes))
        self.scratch_bytes += array.nbytes + -array.nbytes % _SCRATCH_ALIGNMENT

    def add_step(self, run: Callable[[tuple[Any, ...]], object], arguments: Sequence[Any]) -> None:
        self.spoilt |= len(self.steps) >= _MOST_STEPS
        if self.spoilt:
            return
        step = _Step(run, [], [])
        for position, value in enumerate(arguments):
            is_array = isinstance(value, cupy.ndarray)
            step.values.append(None if is_array else value)
            if is_array and value.size:
                step.addresses.append((position, *self._place(value.data.ptr)))
        self.steps.append(step)

    def _place(self, address: int) -> tuple[int, int]:
        for array, base, offset in self.places:
            if 0 <= address - array.data.ptr < array.nbytes:
                return base, offset + address - array.data.ptr
        self.spoilt = True
        return 0, 0

    def play(self, bases: list[int]) -> None:
        if self.scratch_bytes:
            scratch = cupy.cuda.alloc(self.scratch_bytes)
            bases.append(scratch.ptr)
        for run, fixed, addresses in self.steps:
            values = fixed.copy()
            for position, base, offset in addresses:
                values[position] = bases[base] + offset
            run(tuple(values))


class _State(threading.local):
    tape: _Tape | None = None


_state = _State()


def recorded(runner: Callable[..., None]) -> Callable[..., None]:
    """`runner`, but quicker from its second call. It takes arrays, numbers and None."""
    tapes: dict[tuple[Any, ...], _Tape] = {}

    def run(*values: Any) -> None:
        key, bases = [cupy.cuda.get_current_stream().ptr], []
        for value in values:
            if type(value) is cupy.ndarray:
                bases.append(address := value.data.ptr)
                if address % _ALIGNMENT or not (value._c_contiguous and value.ndim):
                    return runner(*values)  # the address of a scalar may go into a struct
                key.append(value.dtype)
            elif value is None or (type(value) in (float, complex) and value):
                key.append(value)
            else:
                return runner(*values)  # -0.0 is equal to 0.0
        tape = tapes.get(name := tuple(key))
        if tape is not None:
            return runner(*values) if tape.spoilt else tape.play(bases)
        if tape := _record(runner, values):
            if len(tapes) >= _TAPES_OF_A_RUNNER:
                tapes.clear()
            tapes[name] = tape
        return None

    return run


def _record(runner: Callable[..., None], values: Sequence[Any]) -> _Tape | None:
    """Call `runner`. If two arrays overlap, an address would not tell which of them it is in."""
    arrays = [value for value in values if isinstance(value, cupy.ndarray)]
    spans = sorted((array.data.ptr, array.nbytes) for array in arrays)
    apart = all(start + size <= after for (start, size), (after, _) in itertools.pairwise(spans))
    tape = _state.tape = _Tape(arrays) if apart else None
    try:
        runner(*values)
    finally:
        _state.tape = None
    if tape:
        tape.places.clear()
    return tape


def launch(kernel: Any, grid: Shape, block: Shape, arguments: Any, shared_bytes: int = 0) -> None:
    """Launch a kernel."""
    if tape := _state.tape:
        tape.add_step(lambda values: kernel(grid, block, values, shared_bytes), arguments)
    kernel(grid, block, arguments, shared_bytes)


def call(step: Callable[[tuple[Any, ...]], object], *arrays: Array) -> None:
    """Call `step` with the addresses of `arrays`, some of which may be None."""
    if tape := _state.tape:
        tape.add_step(step, arrays)
    _state.tape = None
    try:
        step(tuple(None if array is None else array.data.ptr for array in arrays))
    finally:
        _state.tape = tape


def scratch(array: Array) -> Array:
    """Note a new array whose memory the call may use."""
    if tape := _state.tape:
        tape.add_scratch(array)
    return array


def keep(tables: object) -> None:
    """Hold what launches point into for as long as they may be replayed."""
    if tape := _state.tape:
        tape.kept.append(tables)


def spoil() -> None:
    """Note work that cannot be replayed."""
    if tape := _state.tape:
        tape.spoilt = True
