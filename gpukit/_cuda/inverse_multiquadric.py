"""The inverse multiquadric on a GPU."""

from collections.abc import Callable

from gpukit._core.elementwise import ElementwiseProblem
from gpukit._cuda.elementwise import gradient_runner, runner

_SOURCE = "rbf/inverse_multiquadric.cu"


def inverse_multiquadric(problem: ElementwiseProblem) -> Callable[..., None]:
    """The runner, `(x, mu, beta, out)`."""
    return runner(_SOURCE, "InverseMultiquadric", problem)


def inverse_multiquadric_grad(problem: ElementwiseProblem) -> Callable[..., None]:
    """The runner, `(dout, x, mu, beta, *gradients)`."""
    formulas = [f"InverseMultiquadricGrad<WRT_{name.upper()}>" for name in problem.wrt]
    return gradient_runner(_SOURCE, formulas, problem)
