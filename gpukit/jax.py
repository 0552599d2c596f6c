"""gpukit's forward functions for JAX, under `jit`, `grad` and `vmap`.

Each takes the arguments of the plain function less `out`, and returns a JAX array. It becomes one
custom call, which reads and writes XLA's own buffers and, on a GPU, runs on XLA's stream.
"""

import contextlib
import functools
from collections.abc import Callable, Sequence
from typing import Any, ParamSpec

import numpy as np

from gpukit._core import dtypes, frameworks
from gpukit._core.job import Job
from gpukit._ops import adapters, gradients, operands
from gpukit._ops.adapters import Call

with frameworks.needing_extra("jax"):
    import jax
    import jax.numpy as jnp
    from jax.custom_derivatives import SymbolicZero
    from jax.experimental.buffer_callback import buffer_callback

__all__ = [
    "conv2d",
    "inverse_multiquadric",
    "local_share_conv2d",
    "matmul",
    "matmul_with_flatten",
    "rbf",
    "rbf_matrix",
    "rbf_sum",
    "varying_convolve",
]

_P = ParamSpec("_P")


def _fill(call: Call, context: Any, out: Sequence[Any], *buffers: Any) -> None:
    """Run a call on XLA's buffers. XLA calls this, so it must not use JAX."""
    stream: Any = contextlib.nullcontext()
    if frameworks.is_on_gpu(out[0], ""):
        operands.require_gpu("JAX is running on a GPU")
        device = out[0].__dlpack_device__()[1]
        stream = operands.backend("streams", True).borrowed(device, context.stream)
    with stream:
        arrays = [array for array, _ in map(operands.adopt, call.names, buffers)]
        call.run(arrays, [operands.adopt("out", buffer)[0] for buffer in out])


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def _run(call: Call, *arrays: jax.Array) -> list[jax.Array]:
    results = [jax.ShapeDtypeStruct(*r) for r in call.results([_stand_in(a) for a in arrays])]
    callback = buffer_callback(functools.partial(_fill, call), results, vmap_method="sequential")
    return _varying_like(arrays, callback(*arrays))


def _varying_like(sources: Sequence[jax.Array], arrays: Sequence[jax.Array]) -> list[jax.Array]:
    """Under `shard_map`, mark `arrays` as differing between shards wherever a source does.

    JAX takes a callback's results to be the same on every shard. Without the mark, it would not
    sum a shared operand's gradient over them.
    """

    def axes(array: jax.Array) -> frozenset[Any]:
        aval = jax.typeof(array)
        return aval.manual_axis_type.varying if hasattr(aval, "manual_axis_type") else aval.vma

    def mark(array: jax.Array) -> jax.Array:
        missing = tuple(frozenset().union(*map(axes, sources)) - axes(array))
        if not missing:
            return array
        if hasattr(jax.lax, "pcast"):  # from JAX 0.8.2
            return jax.lax.pcast(array, missing, to="varying")
        return jax.lax.pvary(array, missing)

    return list(map(mark, arrays))


@_run.defjvp
def _refuse_derivative(call: Call, arrays: Any, tangents: Any) -> Any:
    raise call.unsupported("second derivative" if call.wrt else "forward-mode derivative")


@functools.partial(jax.custom_vjp, nondiff_argnums=(0,))
def _differentiable(call: Call, *arrays: jax.Array) -> jax.Array:
    return _run(call, *arrays)[0]


def _forward(call: Call, *primals: Any) -> Any:
    call.require_gradients(n for n, p in zip(call.names, primals, strict=True) if p.perturbed)
    arrays = [primal.value for primal in primals]
    # The shapes of empty arrays tell `_backward` what is wanted. The structure of what is saved
    # must not: JAX keeps one for all the derivatives of a trace, whichever operands they are for.
    flags = [jnp.zeros((0, int(primal.perturbed))) for primal in primals]
    return _differentiable(call, *arrays), (flags, arrays)


def _backward(call: Call, saved: Any, cotangent: Any) -> tuple[jax.Array, ...]:
    flags, arrays = saved
    wrt = [name for name, flag in zip(call.names, flags, strict=True) if flag.shape[-1]]
    found = dict(zip(call.names, map(jnp.zeros_like, arrays), strict=True))  # XLA drops the unused
    if wrt and not isinstance(cotangent, SymbolicZero):
        # JAX wants the transpose, and `f_grad` is the adjoint.
        adjoints = _run(call.gradient(wrt), jnp.conj(cotangent), *arrays)
        found.update(zip(wrt, map(jnp.conj, adjoints), strict=True))
    return tuple(found.values())


_differentiable.defvjp(_forward, _backward, symbolic_zeros=True)
#: A call outside `jit`, and its gradient, compile only once.
_compiled = jax.jit(_differentiable, static_argnums=0)


def _apply(call: Call, *values: Any) -> jax.Array:
    arrays = list(map(_operand, call.names, values))
    job = call.job([_stand_in(array) for array in arrays])
    arrays = list(map(functools.partial(_floating, job), call.names, arrays))
    return _compiled(call, *_varying_like(arrays, arrays))


def _operand(name: str, value: Any) -> Any:
    if isinstance(value, jax.Array):
        return value
    return adapters.host_operand(name, value, "jax.numpy")


def _floating(job: Job, name: str, value: Any) -> jax.Array:
    """An operand in a floating dtype, so that no result needs one that JAX has disabled.

    Host integers go straight to it, as JAX would wrap them to 32 bits.
    """
    array = np.asarray(_stand_in(value))
    dtype = dtypes.native(array.dtype)
    if name in job.settings and not array.shape:
        dtype = job.inputs[name]
    elif dtype not in dtypes.FLOATING or _is_python_number(value):
        dtype = job.dtype if dtype in dtypes.COMPLEXES else dtypes.real(job.dtype)
    dtype = jax.dtypes.canonicalize_dtype(dtype)
    if isinstance(value, jax.Array):
        return value.astype(dtype)
    with np.errstate(over="ignore"):
        return jnp.asarray(np.asarray(value, dtype))


def _is_python_number(value: Any) -> bool:
    if isinstance(value, jax.Array):
        return value.weak_type and not value.shape
    return not isinstance(value, np.ndarray)


def _stand_in(value: Any) -> Any:
    """A host value that checks and promotes as `value` does, and takes no memory."""
    if not isinstance(value, jax.Array):
        return value
    zero = np.zeros((), value.dtype)
    return zero.item() if _is_python_number(value) else np.broadcast_to(zero, value.shape)


def _adapt(f: Callable[_P, Any]) -> Callable[_P, jax.Array]:
    return adapters.adapt(f, __name__, _apply, lambda value: isinstance(value, jax.core.Tracer))


inverse_multiquadric = _adapt(gradients.inverse_multiquadric)
rbf = _adapt(gradients.rbf)
rbf_matrix = _adapt(gradients.rbf_matrix)
rbf_sum = _adapt(gradients.rbf_sum)
conv2d = _adapt(gradients.conv2d)
local_share_conv2d = _adapt(gradients.local_share_conv2d)
varying_convolve = _adapt(gradients.varying_convolve)
matmul = _adapt(gradients.matmul)
matmul_with_flatten = _adapt(gradients.matmul_with_flatten)
