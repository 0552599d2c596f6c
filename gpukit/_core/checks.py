"""Checks of options, each of which names the argument, what it got and what would do.

Plans are memoised on the raw options, so values that compare equal must mean the same here:
`2`, `2.0` and `np.int8(2)` are one stride.
"""

import math
from collections.abc import Sequence
from fractions import Fraction
from typing import Any

import numpy as np


def integer(name: str, value: Any, minimum: int) -> int:
    """`value` as a whole number of at least `minimum`."""
    if isinstance(value, np.ndarray | np.generic) and value.ndim == 0:
        value = value.item()
    if (
        not isinstance(value, int | float | Fraction)
        or not -math.inf < value < math.inf
        or value % 1
    ):
        raise TypeError(f"{name} must be a whole number, got {value!r}")
    if value < minimum:
        raise ValueError(f"{name} must be at least {minimum}, got {value!r}")
    return int(value)


def pair(name: str, value: Any, minimum: int) -> tuple[int, int]:
    """One whole number or two, as two."""
    if not isinstance(value, tuple):
        value = (value, value)
    if len(value) != 2:
        raise ValueError(f"{name} must be one whole number or two, got {value!r}")
    return integer(name, value[0], minimum), integer(name, value[1], minimum)


def flag(name: str, value: Any) -> bool:
    """`value` as a bool."""
    if getattr(value, "ndim", 0) or value not in (False, True):
        raise TypeError(f"{name} must be True or False, got {value!r}")
    return bool(value)


def choice(name: str, value: Any, choices: Sequence[str]) -> str:
    """`value`, if it is one of `choices`."""
    if isinstance(value, str) and value in choices:
        return str(value)
    error = ValueError if isinstance(value, str) else TypeError
    raise error(f"{name} must be one of {', '.join(map(repr, choices))}; got {value!r}")


def gradient_names(wrt: Any, choices: Sequence[str]) -> tuple[str, ...]:
    """The argument names that `wrt` asks for."""
    names = wrt if isinstance(wrt, tuple) else (wrt,)
    names = tuple(choice("wrt", name, choices) for name in names)
    if not names or len(set(names)) != len(names):
        raise ValueError(f"wrt must name at least one argument, and each once; got {wrt!r}")
    return names
