"""`gpukit.torch` under autograd, `torch.func` and `torch.compile`."""

import numpy as np
import pytest
from adapter_cases import (
    CASES,
    COMPLEX_CASES,
    assert_mirrors_the_plain_functions,
    name_of,
    record_wrt,
)
from helpers import assert_equal, assert_same_bits

import gpukit as gk
from gpukit._core import frameworks, memory
from gpukit._ops.adapters import Call

torch = pytest.importorskip("torch")

import gpukit.torch as gkt  # noqa: E402

on_cuda = pytest.mark.parametrize("device", [pytest.param("cuda", marks=pytest.mark.gpu)])


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request):
    return request.param


@pytest.fixture
def leaf(device):
    """Makes tensors that require grad, from NumPy arrays or from shapes."""
    if device == "cuda" and not torch.cuda.is_available():
        pytest.skip("this PyTorch has no CUDA")
    generator = torch.Generator().manual_seed(0)

    def make(source, dtype=torch.float64):
        if isinstance(source, np.ndarray):
            return frameworks.from_numpy(source, "torch").to(device).requires_grad_()
        return torch.randn(source, dtype=dtype, generator=generator).to(device).requires_grad_()

    return make


def assert_same_gradients(ours, theirs, inputs):
    torch.testing.assert_close(ours, theirs)
    found, expected = (torch.autograd.grad(y.abs().square().sum(), inputs) for y in (ours, theirs))
    torch.testing.assert_close(found, expected)


def test_the_functions_mirror_the_plain_ones():
    assert_mirrors_the_plain_functions(gkt)


@pytest.mark.parametrize(
    ("case", "dtype"),
    [(case, "float64") for case in CASES] + [(case, "complex128") for case in COMPLEX_CASES],
    ids=name_of,
)
def test_gradcheck(case, dtype, leaf, rng):
    assert torch.autograd.gradcheck(case.of(gkt), list(map(leaf, case.arrays(rng, dtype))))


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32"])
@pytest.mark.parametrize("case", CASES, ids=name_of)
def test_results_are_those_of_the_plain_functions(case, dtype, leaf, rng):
    inputs = list(map(leaf, case.arrays(rng, dtype)))
    plain = [tensor.detach() for tensor in inputs]
    result = case.of(gkt)(*inputs)
    assert result.device == inputs[0].device
    assert_same_bits(result.detach(), case.of(gk)(*plain))
    result.backward(result.detach())
    for tensor, expected in zip(inputs, case.gradients(result.detach(), plain), strict=True):
        assert_same_bits(tensor.grad, expected)


def test_views_and_lazy_conjugates(leaf):
    x, y = leaf((4, 6), torch.complex128), leaf((2, 2), torch.complex128)

    def of_views(matmul):
        lazy = matmul(x.mH[::2, 1:3], y.conj().expand(5, 2, 2)).conj()
        return lazy * matmul(x.conj().imag[:3, :2], y.real)

    assert_same_gradients(of_views(gkt.matmul), of_views(torch.matmul), (x, y))
    product = gkt.matmul(x, x.T, alpha=2j)
    assert_same_gradients(product, 2j * x @ x.T, x)


def test_agrees_with_torchs_convolution_and_may_be_changed_in_place(leaf):
    inputs = leaf((2, 3, 6, 5)), leaf((4, 3, 3, 3)), leaf((4,))
    theirs = torch.nn.functional.conv2d(*inputs, stride=2, padding=1)
    assert_same_gradients(gkt.conv2d(*inputs, stride=2, padding=1).relu_(), theirs.relu(), inputs)


def test_mixed_dtypes_and_constants(leaf, device):
    x, y = leaf((2, 3), torch.bfloat16), leaf((3,), torch.float64)
    result = gkt.matmul(x, y)
    result.sum().backward()
    assert (result.dtype, x.grad.dtype, y.grad.dtype) == (y.dtype, x.dtype, y.dtype)
    for constant in ([1, 2, 3], np.array([1, 2, 3], ">i2"), torch.tensor([1, 2, 3], device=device)):
        assert torch.autograd.grad(gkt.matmul(x, constant).sum(), x)[0].tolist() == [[1, 2, 3]] * 2
    assert gkt.matmul([1, 2], np.array([3, 4])).equal(torch.tensor(11.0).double())


def test_a_host_setting_gets_a_gradient_that_16_bits_could_not_hold(leaf):
    r, epsilon = leaf(np.ones(100_000, np.float16)), torch.tensor(1.0, requires_grad=True)
    result = gkt.rbf(r, "linear", epsilon)
    result.backward(torch.ones_like(result))
    assert (result.dtype, epsilon.grad.item()) == (torch.float16, -100_000)


def test_empty_and_scalar_tensors(leaf):
    x, y, r = leaf((0, 3)), leaf((3, 2)), leaf(np.array(2.0))
    (gkt.matmul(x, y).sum() + gkt.rbf(r, "cubic")).backward()
    assert (x.grad.shape, y.grad.count_nonzero(), r.grad) == ((0, 3), 0, 12)


def test_only_needed_gradients_are_computed(leaf, monkeypatch):
    asked = record_wrt(monkeypatch, gk.conv2d)
    gkt.conv2d(leaf((1, 3, 3)).detach(), leaf((1, 1, 2, 2)), leaf((1,))).sum().backward()
    assert asked == [("w", "bias")]


def test_no_grad_and_inference_mode(leaf):
    x, alpha = leaf((2, 2)), leaf(())
    for mode in (torch.no_grad, torch.inference_mode):
        with mode():
            result = gkt.matmul(x, x, alpha=alpha)
            assert not result.requires_grad
            torch.testing.assert_close(result, alpha * x @ x)


def test_changes_before_backward_are_caught_or_harmless(leaf, rng):
    x, filters = leaf((3, 4)), leaf((1, 2, 2, 2))
    copy = x.clone()
    result = gkt.varying_convolve(copy, filters)
    copy.add_(1)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        result.sum().backward()
    columns = torch.tensor([0.0, 3.0])
    results = [gkt.varying_convolve(x, filters, ([1], c)).sum() for c in (columns, [0, 3])]
    columns[1] = 1
    assert_equal(*(torch.autograd.grad(result, filters)[0] for result in results))


def test_a_numpy_operand_may_be_reused_before_backward(leaf):
    x, batch = leaf((2,)), np.ones(2)
    result = gkt.matmul(x, batch)
    batch[:] = 5
    assert_equal(torch.autograd.grad(result, x)[0], [1, 1])


def test_a_zero_gradient_that_has_no_memory(leaf):
    x = leaf((2, 2))
    gkt.matmul(x, x).sgn().sum().backward()
    assert_equal(x.grad, np.zeros((2, 2)))


def test_both_passes_work_in_torchs_memory(leaf, monkeypatch):
    seen, run = [], Call.run

    def watched(call, arrays, out):
        seen.append([*map(memory.address, arrays), out[0].data_ptr()])
        run(call, arrays, out)

    monkeypatch.setattr(Call, "run", watched)
    x, dout = leaf((4, 6)).T[::2], leaf((3, 4)).detach()
    result = gkt.inverse_multiquadric(x)
    (dx,) = torch.autograd.grad(result, x, dout)
    assert seen == [[t.data_ptr() for t in tensors] for tensors in ((x, result), (dout, x, dx))]


def test_checkpointing_and_autocast(leaf, device):
    from torch.utils.checkpoint import checkpoint

    x = leaf((3, 3), torch.float32)
    with torch.autocast(device):
        result = checkpoint(gkt.matmul, x, x, use_reentrant=False)
    assert_same_gradients(result, x @ x, x)


def test_what_has_no_gradient_is_refused(leaf):
    x, filters, scalar = leaf((2, 2)), leaf((1, 1, 2, 2)), leaf(())
    with pytest.raises(TypeError, match="alpha is being differentiated"):
        gkt.matmul(x, x, alpha=scalar)
    with pytest.raises(TypeError, match="alpha is being differentiated"):
        torch.vmap(lambda alpha: gkt.matmul(x, x, alpha=alpha))(x[0]).sum().backward()
    with pytest.raises(TypeError, match="epsilon is a sequence"):
        gkt.rbf_matrix(x, x, "cubic", [scalar, 1.0])

    def of_node(row):
        return gkt.varying_convolve(x, filters, ([row], [0])).sum()

    for transform in (lambda f: f, torch.func.grad, torch.func.jacfwd):
        with pytest.raises(TypeError, match="nodes is being differentiated"):
            transform(of_node)(scalar.detach() if transform is torch.func.jacfwd else scalar)


@pytest.mark.parametrize("case", CASES, ids=name_of)
def test_second_derivatives_raise(case, leaf, rng):
    first, *others = map(leaf, case.arrays(rng))
    (slope,) = torch.autograd.grad(case.of(gkt)(first, *others).sum(), first, create_graph=True)
    with pytest.raises(NotImplementedError, match=f"{case.name} has no second derivative"):
        torch.autograd.grad((slope + first).sum(), first)


def test_hessians_and_forward_mode_raise(leaf):
    def f(x):
        return gkt.inverse_multiquadric(x).sum()

    x, func, forward_ad = leaf((2,)), torch.func, torch.autograd.forward_ad
    with pytest.raises(NotImplementedError, match="second derivative"):
        torch.autograd.functional.hessian(f, x)
    with pytest.raises(NotImplementedError, match="second derivative"):
        func.jacrev(func.grad(f))(x)
    with pytest.raises(NotImplementedError, match="forward-mode"):
        func.hessian(f)(x)
    with pytest.raises(NotImplementedError, match="forward-mode"), forward_ad.dual_level():
        f(forward_ad.make_dual(x.detach(), x.detach()))


def test_torch_func(leaf):
    x, y, func = leaf((3, 5, 2, 4)), leaf((4, 5)), torch.func

    def transforms(matmul):
        per_sample = func.vmap(func.grad(lambda y, x: matmul(x, y).square().sum()), (None, 0))
        nested = func.vmap(func.vmap(matmul, (0, 1)), (0, None))
        return per_sample(y, x), nested(x, y), func.jacrev(matmul, (0, 1))(x[0, 0], y)

    ours, theirs = transforms(gkt.matmul), transforms(torch.matmul)
    torch.testing.assert_close(ours, theirs)
    assert_same_gradients(ours[1], theirs[1], (x, y))
    with pytest.raises(ValueError, match="empty axis"):
        func.vmap(gkt.matmul, (0, None))(x[:0], y)


def test_torch_compile_breaks_its_graph_at_the_call(leaf):
    graphs = []

    def backend(graph, inputs):
        graphs.append([node.target for node in graph.graph.nodes if node.op == "call_method"])
        return graph

    def step(x):
        x.grad = None
        gkt.inverse_multiquadric(x.sin(), beta=2.0).cos().backward(dout)
        return x.grad

    x, dout = leaf((3,)), leaf((3,)).detach()
    torch.compiler.reset()
    assert_equal(torch.compile(step, backend=backend)(x), step(x))
    assert graphs == [["sin"], ["cos"]]


def test_a_graph_that_would_miss_the_call_is_refused(leaf):
    from torch.fx.experimental.proxy_tensor import make_fx

    with pytest.raises(
        NotImplementedError, match=r"cannot be recorded by torch\.export or make_fx"
    ):
        make_fx(lambda x: gkt.matmul(x, x))(leaf((2,)))


def test_errors_are_gpukits(leaf):
    x = leaf((2, 3))
    with pytest.raises(ValueError, match="must agree on the summed axis"):
        gkt.matmul(x, x)
    with pytest.raises(TypeError, match="y must be an array, got None"):
        gkt.matmul(x, None)
    with pytest.raises(TypeError, match=r"gpukit\.torch\.matmul.*unexpected keyword.*'out'"):
        gkt.matmul(x, x.T, out=x)
    with pytest.raises(ValueError, match=r"got matmul from gpukit\.torch"):
        gk.linear_operator(gkt.matmul, x, x.T, wrt="x")
    with pytest.raises(TypeError, match="expected a dense one"):
        gkt.rbf(x.to_sparse(), "cubic")


@on_cuda
def test_both_passes_run_on_torchs_stream(leaf, cupy, monkeypatch):
    seen, run = [], Call.run

    def watched(*args):
        seen.append(cupy.cuda.get_current_stream().ptr)
        run(*args)

    x, stream = leaf(np.zeros((512, 512), np.float32)), torch.cuda.Stream()
    gkt.matmul(x, x).sum().backward()
    torch.cuda.synchronize()
    monkeypatch.setattr(Call, "run", watched)
    with torch.cuda.stream(stream):
        torch.cuda._sleep(10**8)
        ones = x + 1
        result = gkt.matmul(ones, ones)
        (gradient,) = torch.autograd.grad(result.sum(), ones)
        assert (result == 512).all()
        assert (gradient == 1024).all()
    assert seen == [stream.cuda_stream] * 2
    assert cupy.cuda.get_current_stream().ptr == 0


@on_cuda
def test_the_result_is_the_only_allocation(leaf, cupy):
    x = leaf((2**20,), torch.float32)
    pool, before = cupy.cuda.MemoryPool(), torch.cuda.memory_allocated()
    with cupy.cuda.using_allocator(pool.malloc):
        result = gkt.inverse_multiquadric(x)
    assert (torch.cuda.memory_allocated() - before, pool.total_bytes()) == (result.nbytes, 0)
    with pytest.raises(TypeError, match=r"torch\.from_dlpack\(mu\)"):
        gkt.inverse_multiquadric(x, cupy.zeros(1))
