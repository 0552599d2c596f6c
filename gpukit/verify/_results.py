"""A strategy's results, the reference's, and their comparison."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from gpukit._core import checks, dtypes
from gpukit._core.progress import Progress, reporting, tracked
from gpukit._core.types import Array
from gpukit._ops.devices import asarray, asnumpy
from gpukit.verify._bounds import error_bound, error_ratios
from gpukit.verify._families import FAMILIES
from gpukit.verify._problems import Problem

Seeds = int | Iterable[int]


class Reference(dict[str, np.ndarray]):
    """The float64 results of a problem, in the form that `kernel_result` gives.

    Attributes
    ----------
    bounds : dict of numpy.ndarray
        The largest error allowed in each element of each result.
    """

    def __init__(self) -> None:
        super().__init__()
        self.bounds: dict[str, np.ndarray] = {}


def kernel_result(
    strategy: str, problem: Problem, seeds: Seeds, *, device: str = "auto"
) -> dict[str, np.ndarray]:
    """Run every pass of `problem` with one strategy, on the inputs that each seed gives.

    Parameters
    ----------
    strategy : str
        A strategy's name, or "auto", which is the only one for an operator that has none.
    problem : Problem
    seeds : int or sequence of int
    device : {"auto", "cuda", "cpu"}
        Where to run.

    Returns
    -------
    dict of numpy.ndarray
        By pass ("out", "dx", ...), the results stacked along a first axis of seeds.

    Examples
    --------
    >>> problem = gk.verify.Problem("matmul_grad", "small", {"x": [2, 3], "y": [3, 4]})
    >>> results = gk.verify.kernel_result("cublas", problem, (0, 1))
    >>> {name: result.shape for name, result in results.items()}
    {'out': (2, 2, 4), 'dx': (2, 2, 3), 'dy': (2, 3, 4)}
    """
    family = FAMILIES[checked(problem).family]
    if not family.has_strategies:
        checks.choice("strategy", strategy, ("auto",))
    results: dict[str, list[np.ndarray]] = {name: [] for name in family.passes(problem.spec)}
    for seed in seed_list(seeds):
        inputs = {name: asarray(array, device) for name, array in problem.inputs(seed).items()}
        for name, runs in results.items():
            runs.append(asnumpy(family.run(problem.spec, inputs, name, strategy)))
    return {name: np.stack(runs) for name, runs in results.items()}


def reference_result(problem: Problem, seeds: Seeds, progress: Progress = None) -> Reference:
    """Compute `problem` in float64 on the CPU, with a bound on each element's error.

    The bound is one rounding of the result, plus 16 epsilons of the accumulator (float32 for 16-bit
    types) times the sum of the absolute values of the element's terms.

    Parameters
    ----------
    problem : Problem
    seeds : int or sequence of int
    progress : bool or callable, optional
        By default, a bar on long work in a terminal or notebook. A function gets ``(done, total)``.

    Returns
    -------
    Reference

    Examples
    --------
    >>> reference = gk.verify.reference_result(gk.verify.problems("rbf")[0], [0])
    >>> reference["out"].dtype
    dtype('float64')
    """
    names, seeds = FAMILIES[checked(problem).family].passes(problem.spec), seed_list(seeds)
    runs: dict[str, list[tuple[Array, Array]]] = {name: [] for name in names}
    with reporting(progress, f"reference for {problem.name}"):
        for seed in tracked(seeds, len(seeds)):
            inputs = problem.inputs(seed)
            for name in tracked(names, len(names)):
                runs[name].append(exact_and_bound(problem, inputs, name))
    reference = Reference()
    for name, pairs in runs.items():
        reference[name], reference.bounds[name] = map(np.stack, zip(*pairs, strict=True))
    return reference


def exact_and_bound(
    problem: Problem, inputs: Mapping[str, Array], name: str
) -> tuple[Array, Array]:
    """One pass in double precision, wherever `inputs` are, and the error bound for it."""
    family, dtype = FAMILIES[problem.family], np.dtype(problem.dtype)
    double = np.complex128 if dtype in dtypes.COMPLEXES else np.float64
    wide = {key: array.astype(double) for key, array in inputs.items()}
    # A scalar setting is held at the problem's precision, so that is its exact value.
    held = dtypes.real(dtypes.accumulator(dtype)).type
    spec = {k: float(held(v)) if isinstance(v, float) else v for k, v in problem.spec.items()}
    spec.pop("workspace_limit", None)
    steps = (lambda: family.run(spec, wide, name, "auto"), lambda: family.terms(spec, wide, name))
    exact, terms = (step() for step in tracked(steps, 2))
    stored = dtypes.accumulator(dtype) if name == "velocities" else dtype
    return exact, error_bound(exact, terms, stored, spec.get("precision") == "tf32")


def compare(
    result: Mapping[str, np.ndarray], reference: Reference, strategy: str = "auto"
) -> tuple[float, str]:
    """Find the element of `result` that is furthest outside its bound, or closest to it.

    Parameters
    ----------
    result : dict of numpy.ndarray
        From `kernel_result`.
    reference : Reference
        From `reference_result`, for the same problem and seeds.
    strategy : str
        That which gave `result`. "fft" spreads its errors over the image, so each of its elements
        may err by the largest bound of any. So it fails a pass whose windows meet only zero
        padding, where that bound is 0.

    Returns
    -------
    ratio : float
        That element's error over its bound. The result is right if this is at most 1.
    where : str
        The element, its value and the reference's.

    Examples
    --------
    >>> problem = gk.verify.problems("conv2d")[0]
    >>> result = gk.verify.kernel_result("im2col", problem, [0])
    >>> result["dx"].flat[7] = np.nan
    >>> gk.verify.compare(result, gk.verify.reference_result(problem, [0]))[0]
    inf
    """
    worst, where = 0.0, ""
    for name, exact in reference.items():
        if name not in result or result[name].shape != exact.shape:
            return np.inf, f"{name} is missing or does not have shape {exact.shape}"
        bounds = reference.bounds[name]
        ratios = error_ratios(
            result[name], exact, bounds.max(initial=0) if strategy == "fft" else bounds
        )
        if ratios.size and ratios.max() > worst:
            index = tuple(map(int, np.unravel_index(ratios.argmax(), ratios.shape)))
            worst = float(ratios[index])
            where = f"{name}{list(index)} is {result[name][index]}, expected {exact[index]:.9g}"
    return worst, where


def seed_list(seeds: Any) -> list[int]:
    """One seed or several, as a list of at least one."""
    listed = list(seeds) if isinstance(seeds, Iterable) else [seeds]
    if not listed:
        raise ValueError("seeds must hold at least one seed, got none")
    return [checks.integer("seeds", seed, 0) for seed in listed]


def checked(problem: Any) -> Problem:
    """`problem`, if it is one."""
    if not isinstance(problem, Problem):
        raise TypeError(f"problem must be a gpukit.verify.Problem, got {problem!r}")
    return problem
