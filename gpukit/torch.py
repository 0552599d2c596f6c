"""gpukit's forward functions, recorded by PyTorch's autograd.

Each takes the arguments of the plain function less `out`, and returns a tensor. CUDA tensors run
on their own device and PyTorch's current stream, and results come from PyTorch's allocator.
"""

import contextlib
import copy
from collections.abc import Callable, Iterator, Sequence
from typing import Any, ParamSpec

from gpukit._core import frameworks
from gpukit._ops import adapters, gradients, operands
from gpukit._ops.adapters import Call

with frameworks.needing_extra("torch"):
    import torch
    from torch import Tensor
    from torch.autograd import forward_ad
    from torch.fx.experimental.proxy_tensor import get_proxy_mode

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


class _Gpukit(torch.autograd.Function):
    """A call, or its gradient. Recording the gradient too is what makes a second one raise."""

    @staticmethod
    def forward(call: Call, *values: Any) -> tuple[Tensor, ...]:
        with _on_current_stream(call, values) as device:
            detached = [v.detach() if isinstance(v, Tensor) else v for v in values]
            arrays = [array for array, _ in map(operands.adopt, call.names, detached)]
            out = tuple(
                torch.empty(shape, dtype=getattr(torch, dtype.name), device=device)
                for shape, dtype in call.results(arrays)
            )
            call.run(arrays, out)
        return out

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
        ctx.call, *values = inputs
        if not ctx.call.wrt and any(ctx.needs_input_grad):
            # Autograd notices a change to a saved tensor, but would miss one to a NumPy array.
            ctx.constants = [None if isinstance(v, Tensor) else copy.copy(v) for v in values]
            ctx.save_for_backward(*(v if isinstance(v, Tensor) else None for v in values))

    @staticmethod
    @torch.compiler.disable
    def backward(ctx: Any, *douts: Tensor) -> tuple[Tensor | None, ...]:
        call = ctx.call
        if call.wrt:
            raise call.unsupported("second derivative")
        values = {
            name: constant if tensor is None else tensor
            for name, tensor, constant in zip(
                call.names, ctx.saved_tensors, ctx.constants, strict=True
            )
        }
        wrt = [n for n, needed in zip(values, ctx.needs_input_grad[1:], strict=True) if needed]
        results = _Gpukit.apply(call.gradient(wrt), *douts, *values.values())
        # Each goes to its operand's device and dtype, which a setting's need not have.
        found = {name: result.to(values[name]) for name, result in zip(wrt, results, strict=True)}
        return None, *map(found.get, call.names)

    @staticmethod
    def jvp(ctx: Any, *tangents: Any) -> Any:
        raise ctx.call.unsupported("forward-mode derivative")

    @staticmethod
    def vmap(info: Any, in_dims: Sequence[int | None], call: Call, *values: Any) -> Any:
        if not info.batch_size:
            raise ValueError(f"gpukit's {call.f.__name__} cannot be mapped over an empty axis")
        columns = [
            [value] * info.batch_size if dim is None else value.unbind(dim)
            for value, dim in zip(values, in_dims[1:], strict=True)
        ]
        samples = [_Gpukit.apply(call, *sample) for sample in zip(*columns, strict=True)]
        results = tuple(map(torch.stack, zip(*samples, strict=True)))
        return results, (0,) * len(results)


@contextlib.contextmanager
def _on_current_stream(call: Call, values: Sequence[Any]) -> Iterator[torch.device]:
    """Yield the call's device, with CuPy set to PyTorch's current stream there."""
    for name, value in zip(call.names, values, strict=True):
        if isinstance(value, Tensor) and value.is_cuda:
            operands.require_gpu(f"{name} is on a GPU")
            device, streams = value.device, operands.backend("streams", True)
            stream = torch.cuda.current_stream(device).cuda_stream
            with torch.cuda.device(device), streams.borrowed(device.index, stream):
                yield device
            return
    yield torch.device("cpu")


def _apply(call: Call, *values: Any) -> Tensor:
    if get_proxy_mode() is not None:  # The graph would hold `torch.empty` and nothing to fill it.
        raise NotImplementedError(
            f"gpukit's {call.f.__name__} cannot be recorded by torch.export or make_fx; "
            "run it eagerly, or under torch.compile without fullgraph"
        )
    call.require_gradients(n for n, v in zip(call.names, values, strict=True) if _is_traced(v))
    return _Gpukit.apply(call, *map(_operand, call.names, values))[0]


def _operand(name: str, value: Any) -> Any:
    return value if isinstance(value, Tensor) else adapters.host_operand(name, value, "torch")


def _is_traced(value: Any) -> bool:
    if not isinstance(value, Tensor):
        return False
    in_reverse = value.requires_grad and torch.is_grad_enabled()
    return in_reverse or forward_ad.unpack_dual(value).tangent is not None


def _adapt(f: Callable[_P, Any]) -> Callable[_P, Tensor]:
    # torch.compile would otherwise trace into the NumPy path, and rewrite it as PyTorch code.
    return torch.compiler.disable(adapters.adapt(f, __name__, _apply, _is_traced))


inverse_multiquadric = _adapt(gradients.inverse_multiquadric)
rbf = _adapt(gradients.rbf)
rbf_matrix = _adapt(gradients.rbf_matrix)
rbf_sum = _adapt(gradients.rbf_sum)
conv2d = _adapt(gradients.conv2d)
local_share_conv2d = _adapt(gradients.local_share_conv2d)
varying_convolve = _adapt(gradients.varying_convolve)
matmul = _adapt(gradients.matmul)
matmul_with_flatten = _adapt(gradients.matmul_with_flatten)
