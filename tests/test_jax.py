"""`gpukit.jax` under `jit`, `grad` and `vmap`."""

import subprocess
import sys

import numpy as np
import pytest
from adapter_cases import (
    CASES,
    COMPLEX_CASES,
    assert_mirrors_the_plain_functions,
    name_of,
    record_wrt,
)
from helpers import ROOT, assert_equal, assert_same_bits, random

import gpukit as gk
from gpukit._core import memory
from gpukit._ops.adapters import Call

jax = pytest.importorskip("jax")

import jax.numpy as jnp  # noqa: E402
from jax.test_util import check_grads  # noqa: E402

import gpukit.jax as gkj  # noqa: E402


@pytest.fixture(autouse=True, params=["cpu", pytest.param("gpu", marks=pytest.mark.gpu)])
def device(request):
    if request.param == "gpu" and jax.default_backend() != "gpu":
        pytest.skip("this JAX has no CUDA")
    device = jax.devices(request.param)[0]
    with jax.default_device(device):
        yield device


@pytest.fixture
def x64():
    before = jax.config.jax_enable_x64
    jax.config.update("jax_enable_x64", True)
    yield
    jax.config.update("jax_enable_x64", before)


def assert_trees_close(ours, theirs):
    for a, b in zip(jax.tree.leaves(ours), jax.tree.leaves(theirs), strict=True):
        np.testing.assert_allclose(a, b, rtol=1e-12, atol=1e-12, strict=True)


def with_vjp(f):
    """From the arrays, the result and the cotangents that the result itself pulls back to."""

    def both(*arrays):
        result, pull_back = jax.vjp(f, *arrays)
        return result, pull_back(result)

    return both


def test_the_functions_mirror_the_plain_ones():
    assert_mirrors_the_plain_functions(gkj)


@pytest.mark.parametrize(
    ("case", "dtype"),
    [(case, "float64") for case in CASES] + [(case, "complex128") for case in COMPLEX_CASES],
    ids=name_of,
)
def test_check_grads(case, dtype, x64, rng):
    check_grads(case.of(gkj), tuple(case.arrays(rng, dtype)), order=1, modes=["rev"])


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32"])
@pytest.mark.parametrize("case", CASES, ids=name_of)
def test_jitted_results_are_those_of_the_plain_functions(case, dtype, device, rng):
    arrays = list(map(jnp.asarray, case.arrays(rng, dtype)))
    result, cotangents = jax.jit(with_vjp(case.of(gkj)))(*arrays)
    assert result.devices() == {device}
    assert_same_bits(result, case.of(gk)(*arrays))
    for cotangent, expected in zip(cotangents, case.gradients(result, arrays), strict=True):
        assert_same_bits(cotangent, expected)


# JAX 0.7 warns in its own product of a real and a complex array.
@pytest.mark.filterwarnings("ignore::numpy.exceptions.ComplexWarning:jax")
def test_complex_gradients_follow_jaxs_convention(x64, rng):
    y = random(rng, (3, 2), "complex128")
    for x in (random(rng, (2, 3), "complex128"), random(rng, (2, 3))):
        ours = with_vjp(lambda x, y: gkj.matmul(x, y, alpha=1 + 2j))
        assert_trees_close(ours(x, y), with_vjp(lambda x, y: (1 + 2j) * x @ y)(x, y))
    slope = jax.grad(lambda z: gkj.matmul(z, [1j]), holomorphic=True)(jnp.ones(1, complex))
    assert slope[0] == 1j


@pytest.mark.parametrize("case", CASES, ids=name_of)
def test_vmap_of_each_function(case, x64, rng):
    f, (*shared, last) = with_vjp(case.of(gkj)), case.arrays(rng)
    mapped = jax.jit(jax.vmap(f, (*[None] * len(shared), -1)))
    results = mapped(*shared, np.stack([last, 2 * last], -1))
    assert_trees_close(jax.tree.map(lambda a: a[1], results), jax.jit(f)(*shared, 2 * last))


def test_transforms_compose(x64, rng):
    x, y = random(rng, (2, 3, 5, 4)), random(rng, (4, 5))

    def transforms(matmul):
        def looped(y):
            return jax.lax.scan(lambda c, row: (matmul(c, row), None), y, x[0].mT[:1] @ x[0, :1])[0]

        nested = jax.vmap(jax.vmap(matmul, (1, 1), -1), (1, None))
        return (
            with_vjp(nested)(x, y),
            jax.jacrev(matmul, (0, 1))(x[0, 0], y),
            with_vjp(jax.checkpoint(looped))(y.T),
            jax.vmap(matmul, (0, None))(x[:0], y),
        )

    assert_trees_close(
        *(jax.jit(transforms, static_argnums=0)(f) for f in (gkj.matmul, jnp.matmul))
    )


@pytest.mark.parametrize(("enabled", "widest"), [(False, "float32"), (True, "float64")])
def test_integers_give_jaxs_widest_float(enabled, widest, request):
    if enabled:
        request.getfixturevalue("x64")
    y = jnp.ones(2, "float32")
    for constant in ([200, 100], np.array([200, 100], ">i4"), jnp.array([200, 100])):
        result, gradient = jax.value_and_grad(gkj.matmul, 1)(constant, y)
        assert (result.dtype, result, gradient.dtype) == (widest, 300, "float32")
        assert_equal(gradient, [200, 100])
    assert gkj.rbf(2, "cubic", 1).dtype == gkj.matmul([True], [True]).dtype == widest


def test_host_integers_are_not_wrapped_to_32_bits():
    for r in (2**40, [2**40], np.array([2**40])):
        assert gkj.rbf(r, "linear").sum() == -(2.0**40)
    assert gkj.rbf(jnp.ones(()), "linear", 2**40) == -(2.0**40)


def test_python_numbers_stay_weak_and_settings_stay_wide():
    halves = jnp.ones(100_000, "float16")
    for f in (gkj.inverse_multiquadric, jax.jit(gkj.inverse_multiquadric)):
        assert f(2.0, halves).dtype == f(halves, 2.0, jnp.float32(1)).dtype == "float16"
    slope = jax.grad(lambda epsilon: gkj.rbf(halves, "linear", epsilon).astype("float32").sum())
    assert slope(1.0) == -100_000


def test_empty_arrays():
    result, (dx, dy) = with_vjp(gkj.matmul)(jnp.ones((0, 3)), jnp.ones((3, 2)))
    assert (result.shape, dx.shape) == ((0, 2), (0, 3))
    assert_equal(dy, np.zeros((3, 2)))


def test_only_needed_gradients_are_computed(monkeypatch):
    asked = record_wrt(monkeypatch, gk.conv2d)
    slope = jax.grad(lambda *arrays: gkj.conv2d(*arrays).sum(), 1)
    for f in (slope, jax.jit(slope)):
        f(jnp.ones((1, 3, 3)), jnp.ones((1, 1, 2, 2)), jnp.ones(1)).block_until_ready()
    assert asked == [("w",)] * 2


def test_one_trace_serves_each_choice_of_gradients_in_any_order():
    f = jax.jit(lambda x, y: gkj.matmul(x, y))
    x, y = jnp.arange(22.0).reshape(2, 11)  # a shape whose gradients JAX has not cached
    pull_backs = jax.vjp(lambda x: f(x, y), x)[1], jax.vjp(lambda y: f(x, y), y)[1]
    assert_equal([pull_back(1.0)[0] for pull_back in pull_backs], [y, x])
    for transformed in (f, lambda x, y: jax.vmap(f)(x[None], y[None])[0], jax.checkpoint(f)):
        for argnums in ((0,), (1,), (0,), (0, 1), (1,)):
            assert_equal(jax.grad(transformed, argnums)(x, y), [(y, x)[i] for i in argnums])


def test_the_call_works_in_xlas_buffers(device, monkeypatch):
    seen, run = [], Call.run

    def watched(call, arrays, out):
        seen.extend((isinstance(a, np.ndarray), memory.address(a)) for a in (arrays[0], out[0]))
        run(call, arrays, out)

    monkeypatch.setattr(Call, "run", watched)
    x = jnp.ones(1000)
    result = gkj.inverse_multiquadric(x).block_until_ready()
    assert seen == [(device.platform == "cpu", a.unsafe_buffer_pointer()) for a in (x, result)]


def test_the_call_is_ordered_with_xlas_own_work():
    @jax.jit
    def chain(x):
        return gkj.matmul(x @ x / 512, x) + 1

    for value in (0, 1, 2):
        assert (chain(jnp.full((512, 512), value, "float32")) == 512 * value**3 + 1).all()


def test_new_values_compile_nothing(caplog):
    x = jnp.ones(7)
    gkj.rbf(x, "cubic", 1.0)
    with jax.log_compiles():
        assert gkj.rbf(x, "cubic", 2.0).tolist() == [8] * 7
    assert "Compiling" not in caplog.text


SHARDED = """
import jax, numpy as np, gpukit.jax as gkj
from jax.sharding import Mesh, NamedSharding, PartitionSpec as P

jax.config.update("jax_num_cpu_devices", 2)
mesh = Mesh(np.array(jax.devices("cpu")), ("rows",))
x = jax.device_put(np.arange(8.0).reshape(4, 2), NamedSharding(mesh, P("rows")))

def loss(x, y):
    return gkj.matmul(x, y).sum()

by_shard = jax.shard_map(
    lambda x, y: jax.lax.psum(loss(x, y), "rows"),
    mesh=mesh, in_specs=(P("rows"), P()), out_specs=P(),
)
for f in (loss, by_shard):
    value, dy = jax.value_and_grad(f, 1)(x, np.ones(2))
    print(value, dy, jax.jit(jax.grad(f))(x, np.ones(2)).sum())
"""


@pytest.mark.parametrize("device", ["cpu"], indirect=True)
def test_a_shared_operands_gradient_is_summed_over_shards():
    # A process of its own, as the number of devices is fixed when JAX starts.
    done = subprocess.run([sys.executable, "-c", SHARDED], cwd=ROOT, capture_output=True, text=True)
    assert done.stdout.splitlines() == ["28.0 [12. 16.] 8.0"] * 2, done.stderr


def test_alpha_may_be_traced_but_not_differentiated():
    def f(x, alpha):
        return gkj.matmul(x, x, alpha=alpha)

    x = jnp.ones(2)
    assert_equal(jax.jit(jax.vmap(jax.grad(f), (None, 0)))(x, jnp.arange(2)), [[0, 0], [2, 2]])
    for g in (f, jax.jit(f)):
        with pytest.raises(TypeError, match="alpha is being differentiated"):
            jax.grad(g, 1)(x, 2.0)


def test_nodes_must_be_constants():
    x, filters, rows = jnp.ones((2, 2)), jnp.ones((1, 1, 1, 1)), jnp.zeros(1)

    def f(x, rows):
        return gkj.varying_convolve(x, filters, (rows, np.zeros(1))).sum()

    assert jax.jit(lambda x: f(x, rows))(x) == 4
    for transformed in (jax.jit(f), jax.grad(f, 1)):
        with pytest.raises(TypeError, match="nodes is being differentiated or traced"):
            transformed(x, rows)


def test_second_derivatives_and_forward_mode_raise():
    f = gkj.inverse_multiquadric
    for g in (f, jax.jit(f)):
        with pytest.raises(NotImplementedError, match="has no second derivative"):
            jax.grad(jax.grad(g))(1.0)
    with pytest.raises((NotImplementedError, TypeError), match=r"second derivative|forward-mode"):
        jax.hessian(f)(1.0)
    with pytest.raises(TypeError, match="forward-mode"):
        jax.jvp(f, (1.0,), (1.0,))


def test_errors_are_gpukits_and_come_while_tracing():
    x = jax.ShapeDtypeStruct((2, 3), "float32")
    assert jax.eval_shape(lambda x: gkj.matmul(x, x.T), x).shape == (2, 2)
    for error, message, f in [
        (ValueError, "must agree on the summed axis", lambda x: gkj.matmul(x, x)),
        (ValueError, "kernel must be one of", lambda x: gkj.rbf(x, "cubical")),
        (TypeError, "r must be real", lambda x: gkj.rbf(x * 1j, "cubic")),
        (TypeError, "stride must be a whole number", lambda x: gkj.conv2d(x, x, stride={})),
        (TypeError, "y holds strings", lambda x: gkj.matmul(x, ["a"] * 3)),
        (TypeError, "epsilon is a sequence", lambda x: gkj.rbf_matrix(x, x, "cubic", list(x[0]))),
        (TypeError, "unexpected keyword argument 'out'", lambda x: gkj.rbf(x, "cubic", out=x)),
    ]:
        with pytest.raises(error, match=message):
            jax.eval_shape(f, x)
