"""PyTorch and JAX arrays go in and come back without a copy."""

import numpy as np
import pytest
from helpers import assert_equal

import gpukit as gk


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request):
    return request.param


@pytest.fixture
def torch(device):
    torch = pytest.importorskip("torch")
    if device == "cuda" and not torch.cuda.is_available():
        pytest.skip("this PyTorch has no CUDA")
    return torch


@pytest.fixture
def jax_ones(device):
    jax = pytest.importorskip("jax")
    places = [
        d
        for d in (*jax.devices(), *jax.devices("cpu"))
        if (d.platform == "cpu") == (device == "cpu")
    ]
    if not places:
        pytest.skip("this JAX has no CUDA")
    return lambda shape, dtype: jax.device_put(np.ones(shape, dtype), places[0])


@pytest.mark.parametrize("dtype", ["bfloat16", "float32", "complex64"])
def test_torch_in_torch_out(torch, device, dtype):
    x = torch.ones((3, 2), dtype=getattr(torch, dtype), device=device)
    result = gk.matmul(x.T, x)
    assert (type(result), result.dtype, result.device) == (torch.Tensor, x.dtype, x.device)
    assert (result == 3).all()
    out = torch.zeros((3, 3), dtype=x.dtype, device=device)
    assert gk.matmul(x, x.T, out=out) is out
    assert (out == 2).all()


def test_torch_details(torch, device):
    i = torch.full((1, 1), 1j, device=device)
    assert gk.matmul(i.conj(), i).item() == 1
    mixed = gk.matmul(np.ones((1, 1)), i)
    assert type(mixed) is (torch.Tensor if device == "cuda" else np.ndarray)
    with pytest.raises(TypeError, match=r"y is a tensor that requires grad.*gpukit\.torch"):
        gk.matmul(i, i.clone().requires_grad_())


def test_lars_updates_torch_tensors(torch, device):
    param = torch.zeros(4, dtype=torch.bfloat16, device=device)
    applied = gk.LARS([param], 0.5).step([torch.ones(4, device=device)])
    assert (type(applied), applied.device, applied.item()) == (torch.Tensor, param.device, True)
    assert param.tolist() == [-0.5] * 4


@pytest.mark.gpu
def test_lars_waits_for_a_torch_tensor_among_cupy_arrays(torch, cupy):
    params, grads = [cupy.zeros(4), torch.zeros(4, device="cuda")], [cupy.ones(4), cupy.ones(4)]
    optimizer = gk.LARS(params, 1.0, momentum=0, adapt=False, weight_decay=0)
    optimizer.step(grads)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(10**8)
        params[1].fill_(10)
        optimizer.step(grads)
        assert params[1].tolist() == [9] * 4


@pytest.mark.parametrize("dtype", ["bfloat16", "float32"])
def test_jax_in_jax_out(jax_ones, dtype):
    x = jax_ones((2, 2), dtype)
    result = gk.matmul(x, x)
    assert (type(result), result.dtype, result.devices()) == (type(x), x.dtype, x.devices())
    assert_equal(result, np.full((2, 2), 2))


def test_jax_arrays_are_never_written_or_traced(jax_ones):
    import jax

    x = jax_ones((2, 2), "float32")
    with pytest.raises(TypeError, match="JAX array"):
        gk.matmul(x, x, out=x)
    with pytest.raises(TypeError, match="JAX array"):
        gk.LARS([x], 0.1)
    with pytest.raises(TypeError, match=r"traced by JAX.*gpukit\.jax"):
        jax.jit(gk.inverse_multiquadric)(x)


@pytest.mark.gpu
@pytest.mark.parametrize("device", ["cuda"])
def test_torch_streams_are_ordered_both_ways(torch, cupy):
    x, out = torch.zeros((2, 2048, 2048), device="cuda")
    gk.matmul(x, x, out=out)
    with torch.cuda.stream(torch.cuda.Stream()), cupy.cuda.Stream(non_blocking=True):
        torch.cuda._sleep(10**8)
        x.fill_(1)
        gk.matmul(x, x, out=out)
        assert (out == 2048).all()
