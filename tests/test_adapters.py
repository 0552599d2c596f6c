"""What the PyTorch and JAX adapters share, tested without either framework."""

import importlib
import sys

import numpy as np
import pytest
from adapter_cases import CASES, name_of
from helpers import assert_same_bits, on

import gpukit as gk
from gpukit._ops import adapters


@pytest.mark.parametrize("case", CASES, ids=name_of)
def test_a_call_and_its_gradient_fill_the_arrays_that_they_describe(xp, case, rng):
    def filled(call, arrays):
        out = [xp.full(shape, np.nan, dtype) for shape, dtype in call.results(arrays)]
        call.run(arrays, out)
        return out

    f, arrays = getattr(gk, case.name), on(xp, *case.arrays(rng, "float32"))
    call = adapters.Call(f, tuple(case.shapes), tuple(case.options.items()))
    (result,) = filled(call, arrays)
    assert_same_bits(result, case.of(gk)(*arrays))
    gradients = filled(call.gradient(case.shapes), [result, *arrays])
    for gradient, expected in zip(gradients, case.gradients(result, arrays), strict=True):
        assert_same_bits(gradient, expected)


@pytest.mark.device
def test_another_librarys_gpu_array_is_refused(cupy):
    with pytest.raises(TypeError, match=r"pass torch\.from_dlpack\(mu\)"):
        adapters.host_operand("mu", cupy.zeros(1), "torch")


@pytest.mark.parametrize("name", ["torch", "jax"])
def test_a_missing_framework_names_its_extra(name, monkeypatch):
    monkeypatch.setitem(sys.modules, name, None)
    monkeypatch.delitem(sys.modules, f"gpukit.{name}", raising=False)
    with pytest.raises(ModuleNotFoundError, match=rf'pip install "\.\[{name}\]"'):
        importlib.import_module(f"gpukit.{name}")
