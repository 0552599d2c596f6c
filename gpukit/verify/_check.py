"""Every strategy on every problem, against the reference."""

import os
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from gpukit._core.progress import Progress, reporting, tracked
from gpukit._ops import operands
from gpukit._ops.devices import asarray, wants_gpu
from gpukit.verify import _results
from gpukit.verify._families import FAMILIES
from gpukit.verify._problems import Problem, problems
from gpukit.verify._report import Report, Row

_MOST_THREADS = 8


def check(
    family: str | Problem | Iterable[Problem] | None = None,
    *,
    strategy: str | None = None,
    seeds: _results.Seeds = (0, 1),
    device: str = "auto",
    progress: Progress = None,
) -> Report:
    """Check this machine's results against the float64 reference, element by element.

    Parameters
    ----------
    family : str, Problem or list of Problem, optional
        A family's built-in problems, or problems of your own. By default, every family's.
    strategy : str, optional
        One strategy, on the problems that it can run. By default, every available one.
    seeds : int or sequence of int
        Each gives one set of random inputs.
    device : {"auto", "cuda", "cpu"}
        "auto" checks the GPU if one is usable, and otherwise the NumPy path.
    progress : bool or callable, optional
        As for `reference_result`.

    Returns
    -------
    Report
        With `ok` and `rows`. A kernel that raises is a failed row, not an exception.

    Examples
    --------
    >>> gk.verify.check("rbf").ok
    True
    """
    if family is None or isinstance(family, str):
        chosen = problems(family)
    else:
        chosen = [family] if isinstance(family, Problem) else list(map(_results.checked, family))
    on_gpu, seeds = wants_gpu(device), _results.seed_list(seeds)
    arrays = operands.backend("arrays", on_gpu)
    number = arrays.current_device()

    def rows_of(problem: Problem) -> list[Row]:
        with arrays.using(number):
            return list(_rows(problem, strategy, seeds, "cuda" if on_gpu else "cpu"))

    with reporting(progress, "checking"):
        # A first check of a GPU is nearly all compiling, which threads can share.
        pool = ThreadPoolExecutor(min(os.cpu_count() or 1, _MOST_THREADS))
        try:
            each = (pool.map if on_gpu else map)(rows_of, chosen)
            rows = [row for found in tracked(each, len(chosen)) for row in found]
        finally:
            pool.shutdown(cancel_futures=True)
    if strategy is not None and not rows:
        raise ValueError(f"strategy={strategy!r} can run none of these problems; see gk.strategies")
    return Report(rows, operands.backend("probe", True).describe()["name"] if on_gpu else None)


def _rows(problem: Problem, wanted: str | None, seeds: list[int], device: str) -> Iterator[Row]:
    reference = None
    for name in _strategies(problem, wanted, device):
        reference = reference or _results.reference_result(problem, seeds, progress=False)
        error, detail = _attempt(name, problem, seeds, device, reference)
        label = name if device == "cuda" or name == "fft" else "numpy"
        yield Row(problem.family, problem.name, problem.dtype, label, not detail, error, detail)


def _strategies(problem: Problem, wanted: str | None, device: str) -> list[str]:
    family = FAMILIES[problem.family]
    if wanted == "auto":
        return ["auto"]
    zero = asarray(np.zeros((), problem.dtype), device)
    xp = operands.backend("arrays", device == "cuda").xp
    inputs = {k: xp.broadcast_to(zero, shape) for k, shape in family.shapes(problem.spec).items()}
    names = [name for name in family.strategies(problem.spec, inputs) if wanted in (None, name)]
    return (
        names if device == "cuda" else [*names[:1], *{"fft"} & set(names[1:])]
    )  # the rest are one path


def _attempt(
    strategy: str, problem: Problem, seeds: list[int], device: str, reference: _results.Reference
) -> tuple[float, str]:
    """The worst error ratio, and what went wrong, if anything did."""
    try:
        result = _results.kernel_result(strategy, problem, seeds, device=device)
        again = _results.kernel_result(strategy, problem, seeds[:1], device=device)
    except Exception as error:
        return np.inf, f"{type(error).__name__}: {error}"
    ratio, where = _results.compare(result, reference, strategy)
    if ratio > 1:
        return ratio, where
    for name, rerun in again.items():
        if rerun.tobytes() != result[name][:1].tobytes():
            return ratio, f"{name} changed between two runs on the same inputs"
    return ratio, ""
