import tracemalloc

import numpy as np
import pytest
from helpers import BF16, REALS, assert_close, assert_equal, assert_same_bits, on, random, wide

import gpukit as gk

SETTINGS = {
    "momentum": 0.75,
    "lars_coeff": 0.5,
    "weight_decay": 0.25,
    "epsilon": 0.125,
    "rescale_grad": 0.5,
}


def rule(p, g, v, rate, momentum, lars_coeff, weight_decay, epsilon, rescale_grad, adapt=True):
    """The new parameter and velocity, and the sum of the absolute terms of each."""
    p, g, v = wide(p), rescale_grad * wide(g), wide(v)
    p_norm, g_norm = np.linalg.norm(p.ravel()), np.linalg.norm(g.ravel())
    if adapt and p_norm > 0 and g_norm > 0:
        rate *= lars_coeff * p_norm / (g_norm + weight_decay * p_norm + epsilon)
    terms = momentum * abs(v) + rate * (abs(g) + weight_decay * abs(p))
    v = momentum * v + rate * (g + weight_decay * p)
    return p - v, v, abs(p) + terms, terms


def assert_stepped(params, velocities, expected):
    for p, v, (new_p, new_v, p_terms, v_terms) in zip(params, velocities, expected, strict=True):
        assert_close(p, new_p, p_terms)
        assert_close(v, new_v, v_terms)


def test_every_mixture_of_dtypes_in_one_call(xp, rng):
    kinds = [(p, g, False) for p in REALS for g in REALS] + [
        ("float16", "float16", True),
        (BF16, "float32", True),
    ]
    sizes = [4096 + 37 * i for i in range(len(kinds))]
    params, grads, velocities, masters = [], [], [], []
    for size, (p, g, has_master) in zip(sizes, kinds, strict=True):
        master = random(rng, size, "float32")
        params.append(on(xp, master.astype(p)))
        grads.append(on(xp, random(rng, size, g)))
        velocities.append(on(xp, random(rng, size, "float64" if p == "float64" else "float32")))
        masters.append(on(xp, master) if has_master else None)
    weights = [p if m is None else m for p, m in zip(params, masters, strict=True)]
    expected = [
        rule(*arrays, 0.5, **SETTINGS) for arrays in zip(weights, grads, velocities, strict=True)
    ]
    assert (
        gk.lars_momentum(params, grads, velocities, 0.5, **SETTINGS, master_params=masters) is None
    )
    assert_stepped(weights, velocities, expected)
    for param, master in zip(params[-2:], masters[-2:], strict=True):
        assert_same_bits(param, gk.asnumpy(master).astype(param.dtype))


def test_values_for_each_tensor_on_the_host_or_the_device(xp, rng):
    hosts = [random(rng, (3, 3, 5), "float32") for _ in range(3)]
    rates, decays, adapts = [0.5, 0.25, 1.0], [0.0, 0.5, 0.25], [True, False, True]
    expected = [
        rule(*arrays, rate, **{**SETTINGS, "weight_decay": decay}, adapt=adapt)
        for *arrays, rate, decay, adapt in zip(*hosts, rates, decays, adapts, strict=True)
    ]
    for rate in (rates, on(xp, np.float32(rates)), [*on(xp, *rates[:2]), 1]):
        params, grads, velocities = (on(xp, *host) for host in hosts)
        options = {**SETTINGS, "weight_decay": decays, "rescale_grad": on(xp, np.float16(0.5))}
        gk.lars_momentum(params, grads, velocities, rate, **options, adapt=adapts)
        assert_stepped(params, velocities, expected)


def test_layouts_are_matched_by_index(xp, rng):
    room, g, v = random(rng, (90, 200)), random(rng, (90, 100)), random(rng, (2, 90, 100))
    whole = on(xp, room)
    params = [whole[:, ::2], whole[::-1, 1::2]]  # interleaved, not overlapping
    grads = [on(xp, g.T.copy()).T, xp.broadcast_to(on(xp, g[0]), g.shape)]
    velocities = [on(xp, v[0]), on(xp, v[1].T.copy()).T]
    expected = [
        rule(*arrays, 0.5, **SETTINGS) for arrays in zip(params, grads, velocities, strict=True)
    ]
    gk.lars_momentum(params, grads, velocities, 0.5, **SETTINGS)
    assert_stepped([whole[:, ::2], whole[::-1, 1::2]], velocities, expected)


def test_gradients_may_move_change_form_or_come_from_the_host(xp, rng):
    host = random(rng, (70, 70), "float32")
    param, velocity = on(xp, host), np.zeros_like(host)
    optimizer = gk.LARS([param], 0.5, **SETTINGS)
    kept = on(xp, host)
    raw = on(xp, np.concatenate([np.zeros(1, np.uint8), host.view(np.uint8).ravel()]))
    odd = raw[1:].view("float32").reshape(70, 70)
    for grad in (
        kept,
        kept,
        kept * 2,
        kept.T,
        kept.astype("float16"),
        host.astype(">f4"),
        odd,
        param.T,
        param,
        kept,
    ):
        expected = rule(param, grad, velocity, 0.5, **SETTINGS)
        assert optimizer.step([grad])
        velocity = optimizer.state_dict()["velocity.0"]
        assert_stepped([param], [velocity], [expected])
        kept *= -0.5


@pytest.mark.parametrize("empty", [0, 1, 50, 99])
def test_empty_tensors_in_a_list(xp, empty):
    params = [xp.zeros(0 if i == empty else 4, "float32") for i in range(100)]
    gk.LARS(params, 0.125).step([xp.ones_like(p) for p in params])
    assert_equal(xp.concatenate(params), np.full(396, -0.125))


def test_nothing_to_update_and_a_scalar(xp):
    assert gk.LARS([], 0.1).step([])
    assert gk.LARS([xp.zeros((0, 2))], 0.1).step([xp.zeros((0, 2))])
    scalar = xp.zeros(())
    gk.LARS([scalar], 0.1).step([xp.ones(())])
    assert_equal(scalar, -0.1)


@pytest.mark.parametrize(
    ("dtype", "p", "g"),
    [
        ("float16", 100, 100),
        ("float32", 2.0**120, 2.0**100),
        ("float32", 2.0**-100, 2.0**-140),
        ("float32", 2.0**100, 2.0**-100),
        ("float32", 2.0**-60, 2.0**126),
        ("float64", 2.0**1023, 2.0**1023),
        ("float64", 2.0**-900, 2.0**-1070),
    ],
)
def test_norms_neither_overflow_nor_underflow(xp, dtype, p, g):
    """With no decay, a step takes `lars_coeff` of a constant tensor, whatever the sizes."""
    for size in (9, 9000):
        param, grad = on(xp, np.full(size, p, dtype), np.full(size, g, dtype))
        assert gk.LARS([param], 1.0, lars_coeff=0.25, weight_decay=0).step([grad])
        assert_close(param, np.full(size, 0.75 * p))


def test_the_master_accumulates_updates_that_round_away(xp):
    param, grad = xp.ones(1, "float16"), xp.ones(1, "float16")
    optimizer = gk.LARS([param], 1e-4, momentum=0, weight_decay=0, adapt=False)
    for _ in range(100):
        optimizer.step([grad])
    assert optimizer.state_dict()["master.0"] == pytest.approx(0.99, abs=1e-5)
    assert_equal(param, np.float16([0.99]))


@pytest.mark.parametrize("poison", [np.nan, np.inf, -np.inf])
def test_a_non_finite_gradient_skips_the_whole_step(xp, poison):
    params = {"a": xp.ones(5000, "float16"), "b": xp.ones(9000, "float64")}
    grads = {name: xp.ones_like(p) for name, p in params.items()}
    optimizer = gk.LARS(params, 100.0, adapt={"a": True, "b": False})
    before = optimizer.state_dict()
    grads["b"][8191] = poison
    skipped = optimizer.step(grads)
    assert (type(skipped), skipped.shape, skipped.dtype) == (xp.ndarray, (), bool)
    for key, value in optimizer.state_dict().items():
        assert value.tobytes() == before[key].tobytes()
    assert_equal(params["a"], 1)
    assert_equal(params["b"], 1)
    grads["b"][8191] = 1
    assert optimizer.step(grads)
    assert not skipped
    assert (wide(params["a"]) < 1).all()
    grads["b"][0] = poison
    assert gk.LARS(params, 0.1, skip_nonfinite=False).step(grads)
    assert np.isnan(wide(params["b"])).sum() == 1


def test_schedules_and_loss_scaling(xp):
    param, grad, rate = xp.zeros(2), xp.ones(2), xp.ones(())
    optimizer = gk.LARS([param], 1, momentum=0, weight_decay=0, adapt=False, rescale_grad=2)
    optimizer.step([grad], rescale_grad=8)
    optimizer.learning_rate *= 0.5
    optimizer.step([grad])
    optimizer.learning_rate = rate
    optimizer.step([grad], rescale_grad=xp.full((), 16.0))
    assert_equal(param, -(8 + 1 + 16))
    with pytest.raises(ValueError, match="learning_rate must be finite"):
        optimizer.learning_rate = np.nan


def test_a_schedule_of_rates_for_each_tensor(xp):
    optimizer = gk.LARS([xp.ones(1), xp.ones(1)], [0.5, 0.25])
    optimizer.learning_rate *= 0.5
    assert_equal(optimizer.learning_rate, [0.25, 0.125])


def test_host_arrays_that_change_between_steps_are_refused_whole():
    params, grads = list(np.ones((2, 4))), list(np.ones((2, 4)))
    optimizer = gk.LARS(params, 0.0)
    optimizer.step(grads)
    optimizer.learning_rate = 1.0
    params[1].flags.writeable = False
    with pytest.raises(ValueError, match=r"params\[1\] must stay writable"):
        optimizer.step(grads)
    assert_equal(params[0], 1)


def test_refusals_change_nothing(xp):
    p, q, g = xp.ones(4), xp.ones(4), xp.ones(4)
    v = [xp.zeros(4), xp.zeros(4)]
    for arguments, options, error, message in [
        (([p, p], [g, g], v, 0.1), {}, ValueError, r"params\[0\] and params\[1\] share memory"),
        (([p, p[::-1]], [g, g], v, 0.1), {}, ValueError, "share memory"),
        (([p, q], [g, g], [v[0], p], 0.1), {}, ValueError, r"params\[0\] and velocities\[1\]"),
        (([p, xp.broadcast_to(q[:1], (4,))], [g, g], v, 0.1), {}, ValueError, "read-only"),
        (([p, [1.0] * 4], [g, g], v, 0.1), {}, TypeError, r"params\[1\] is written in place"),
        (([p, q.astype("int32")], [g, g], v, 0.1), {}, TypeError, r"params\[1\] must be float16"),
        (
            ([p, q], [g, g[:3]], v, 0.1),
            {},
            ValueError,
            r"grads\[1\] must have its parameter's shape",
        ),
        (([p, q], [g, g * 1j], v, 0.1), {}, TypeError, r"grads\[1\] must be float16"),
        (([p, q], [g, None], v, 0.1), {}, TypeError, r"grads\[1\] must be an array"),
        (([p, q], [g], v, 0.1), {}, ValueError, "grads must have one entry for each of the 2"),
        ((p, g, v[0], 0.1), {}, TypeError, "params must be a list of arrays"),
        (
            ([p], [g], [v[0].astype("float32")], 0.1),
            {},
            TypeError,
            r"velocities\[0\] must be float64",
        ),
        (([p, q], [g, g], v, [0.1] * 3), {}, ValueError, "one for each of the 2 tensors"),
        (([p, q], [g, g], v, -0.1), {}, ValueError, "not negative"),
        (([p, q], [g, g], v, "0.1"), {}, TypeError, "learning_rate holds strings"),
        (
            ([p, q], [g, g], v, 0.1),
            {"momentum": [0.9, 0.9]},
            ValueError,
            "momentum must be one value",
        ),
        (([p, q], [g, g], v, 0.1), {"adapt": 0.5}, TypeError, "adapt must be True or False"),
    ]:
        with pytest.raises(error, match=message):
            gk.lars_momentum(*arguments, **options)
    assert_equal(xp.stack([p, q, 1 - v[0], 1 - v[1]]), 1)
    with pytest.raises(ValueError, match=r"missing \['b'\], extra \['c'\]"):
        gk.LARS({"a": p, "b": q}, 0.1).step({"a": g, "c": g})
    with pytest.raises(TypeError, match="grads must be a dict"):
        gk.LARS({"a": p}, 0.1).step([g])


@pytest.mark.device
def test_arrays_written_in_place_are_never_copied_over(cupy):
    with pytest.raises(ValueError, match=r"params\[1\] is on the host"):
        gk.LARS([cupy.ones(2), np.ones(2)], 0.1)
    with pytest.raises(ValueError, match=r"grads\[0\] is on GPU 0"):
        gk.LARS([np.ones(2)], 0.1).step([cupy.ones(2)])


def test_the_numpy_path_makes_no_temporary_the_size_of_a_tensor():
    param, grad = np.ones((2, 2000, 2000), np.float32)
    optimizer = gk.LARS([param.T], 0.1)
    tracemalloc.start()
    optimizer.step([grad])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < param.nbytes / 10
