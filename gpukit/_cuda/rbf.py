"""Element-wise radial kernels on a GPU."""

from collections.abc import Callable

from gpukit._core.elementwise import ElementwiseProblem
from gpukit._cuda import compiler
from gpukit._cuda.elementwise import gradient_runner, runner

_SOURCE = "rbf/elementwise.cu"


def struct_name(kernel: str) -> str:
    """A kernel's name in cuda_src/rbf/radial.cuh."""
    return kernel.title().replace("_", "")


def rbf(problem: ElementwiseProblem) -> Callable[..., None]:
    """The runner, `(r, epsilon, out)`."""
    return runner(_SOURCE, compiler.template("Rbf", struct_name(problem.kernel)), problem)


def rbf_grad(problem: ElementwiseProblem) -> Callable[..., None]:
    """The runner, `(dout, r, epsilon, *gradients)`."""
    kernel = struct_name(problem.kernel)
    formulas = [compiler.template("RbfGrad", kernel, name == "epsilon") for name in problem.wrt]
    return gradient_runner(_SOURCE, formulas, problem)
