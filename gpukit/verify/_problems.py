"""The problems that are checked and timed, and their random inputs."""

import functools
import tomllib
from collections.abc import Mapping
from dataclasses import dataclass
from importlib import resources
from typing import Any

import numpy as np

from gpukit._core import checks, dtypes
from gpukit.verify._families import FAMILIES

SUITES = ("check", "cpu_bench", "gpu_bench")


@dataclass(frozen=True)
class Problem:
    """One operator at one size, in one dtype.

    Attributes
    ----------
    family : {"rbf", "rbf_sum", "conv2d", "local_share", "varying_convolve", "matmul_grad", "lars"}
        The operator.
    name : str
        A label for reports.
    spec : dict
        Shapes and options, in the form that those of `problems` show.
    dtype : str
        The name of the operands' dtype.

    Examples
    --------
    >>> spec = {"x": [2, 3, 9, 9], "w": [4, 3, 3, 3], "stride": 2}
    >>> gk.verify.check(gk.verify.Problem("conv2d", "mine", spec, "bfloat16")).ok
    True
    """

    family: str
    name: str
    spec: Mapping[str, Any]
    dtype: str = "float32"

    def __post_init__(self) -> None:
        family = FAMILIES[checks.choice("family", self.family, tuple(FAMILIES))]
        name = self.dtype if isinstance(self.dtype, str) else np.dtype(self.dtype).name
        object.__setattr__(
            self, "dtype", checks.choice("dtype", name, [d.name for d in family.dtypes])
        )
        try:
            family.shapes(self.spec)
        except KeyError as error:
            raise ValueError(f"the spec of a {self.family} problem needs the key {error}") from None

    def __hash__(self) -> int:
        return hash((self.family, self.name, self.dtype))

    def inputs(self, seed: int) -> dict[str, np.ndarray]:
        """Draw the operands and `dout` from a standard normal distribution."""
        rng, dtype = np.random.default_rng(seed), np.dtype(self.dtype)
        inputs = {}
        for name, shape in FAMILIES[self.family].shapes(self.spec).items():
            parts = rng.standard_normal((1 + (dtype in dtypes.COMPLEXES), *shape))
            inputs[name] = np.asarray(
                parts[0] + 1j * parts[1] if len(parts) == 2 else parts[0]
            ).astype(dtype)
        return inputs


def problems(family: str | None = None, suite: str = "check") -> list[Problem]:
    """List the built-in problems, with an entry for each dtype in which one runs.

    Parameters
    ----------
    family : str, optional
        One family; by default, all.
    suite : {"check", "cpu_bench", "gpu_bench"}
        Small, awkward problems for `check`, or those that ``gpukit bench`` times.

    Returns
    -------
    list of Problem

    Examples
    --------
    >>> sorted({problem.dtype for problem in gk.verify.problems("lars")})
    ['bfloat16', 'float16', 'float32', 'float64']
    """
    names = FAMILIES if family is None else [checks.choice("family", family, tuple(FAMILIES))]
    table = _table(checks.choice("suite", suite, SUITES))
    return [
        Problem(name, label, {key: spec[key] for key in spec if key != "dtypes"}, dtype.name)
        for name in names
        for label, spec in table[name].items()
        for dtype in FAMILIES[name].dtypes
        if dtype.name in spec.get("dtypes", [dtype.name])
    ]


@functools.cache
def _table(suite: str) -> dict[str, Any]:
    return tomllib.loads((resources.files("gpukit.verify") / f"{suite}.toml").read_text("utf-8"))
