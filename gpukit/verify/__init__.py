"""Check any strategy on any problem against the float64 NumPy reference, and time it."""

from gpukit.verify._check import check
from gpukit.verify._problems import Problem, problems
from gpukit.verify._report import Report, Row
from gpukit.verify._results import Reference, compare, kernel_result, reference_result

__all__ = [
    "Problem",
    "Reference",
    "Report",
    "Row",
    "check",
    "compare",
    "kernel_result",
    "problems",
    "reference_result",
]
