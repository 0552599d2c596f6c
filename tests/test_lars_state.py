import copy

import numpy as np
import pytest
from helpers import BF16, ROOT, assert_equal, assert_same_bits, on, random

import gpukit as gk


def test_a_resumed_run_continues_bit_for_bit(xp, rng, tmp_path):
    def draw():
        return {
            name: on(xp, random(rng, (50, 90), dtype))
            for name, dtype in (("a", BF16), ("b", "float32"))
        }

    params = draw()
    first = gk.LARS(
        params, {"a": 0.3, "b": 0.7}, momentum=0.8, weight_decay=[0.1, 0], adapt=[True, False]
    )
    first.step(draw())
    np.savez(tmp_path / "state.npz", **first.state_dict())
    copies = {name: params[name].copy() for name in ("b", "a")}  # matched by key
    second = gk.LARS(copies, 99.0, skip_nonfinite=False)
    with np.load(tmp_path / "state.npz") as stored:
        second.load_state_dict(stored)
    for _ in range(3):
        grads = draw()
        first.step(grads)
        second.step(grads)
    for name, param in params.items():
        assert_same_bits(param, copies[name])
    assert second.state_dict()["skip_nonfinite"]


def test_a_state_is_a_copy(xp):
    optimizer = gk.LARS([xp.ones(2)], 0.1)
    state = optimizer.state_dict()
    optimizer.step([xp.ones(2)])
    assert_equal(state["velocity.0"], 0)
    with pytest.raises(TypeError, match="state_dict"):
        copy.deepcopy(optimizer)


def test_format_1_still_opens(xp):
    params = {"weight": xp.ones((2, 3), "float16"), "bias": xp.ones(2)}
    optimizer = gk.LARS(params, 0.0)
    with np.load(ROOT / "tests/data/lars_state_v1.npz") as stored:
        optimizer.load_state_dict(stored)
        for key, value in optimizer.state_dict().items():
            np.testing.assert_array_equal(value, stored[key], strict=True)
    optimizer.step({name: xp.zeros_like(p) for name, p in params.items()})
    assert_equal(params["bias"], 1 - 0.5 * 0.25)  # the stored momentum and velocity


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"format_version": np.array(2)}, "format version 2"),
        ({"format_version": None}, "no 'format_version'"),
        ({"velocity.1": None}, r"lacks \['velocity.1'\]"),
        ({"velocity.2": np.ones(2)}, r"extra \['velocity.2'\]"),
        ({"velocity.1": np.ones(3)}, r"must have shape \(2,\)"),
        ({"velocity.1": np.ones(2, np.float32)}, "dtype float64"),
        ({"momentum": np.array(np.nan)}, "momentum must be finite"),
        ({"names": np.array(["a", "c"])}, "state is for the parameters"),
    ],
)
def test_a_state_that_does_not_fit_changes_nothing(xp, change, message):
    optimizer = gk.LARS({"a": xp.ones(2), "b": xp.ones(2)}, 0.1)
    state = (
        optimizer.state_dict() | {"velocity.0": np.ones(2), "learning_rate": np.array(5.0)} | change
    )
    with pytest.raises(ValueError, match=message):
        optimizer.load_state_dict({key: value for key, value in state.items() if value is not None})
    assert_equal(optimizer.state_dict()["velocity.0"], 0)
    assert optimizer.learning_rate == 0.1
