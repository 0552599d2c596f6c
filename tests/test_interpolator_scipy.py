"""SciPy's own tests of RBFInterpolator, run from its installation against gpukit's."""

import functools
import inspect
import itertools
from unittest import mock

import numpy as np
import pytest
from hypothesis import settings

import gpukit as gk

# SciPy's module uses marks of its own, and its import changes the settings of Hypothesis.
with mock.patch.object(pytest.mark, "_config", None):
    theirs = pytest.importorskip("scipy.interpolate.tests.test_rbfinterp")
settings.load_profile("seeded")

#: This one patches a private method of SciPy's class.
PRIVATE = {"test_chunking"}


def cases():
    for class_name, cls in vars(theirs).items():
        if not class_name.startswith("TestRBFInterpolator"):
            continue
        for name, test in inspect.getmembers(cls, inspect.isfunction):
            marks = [
                m
                for m in getattr(test, "pytestmark", ())
                if m.name == "parametrize" and m.args[0] != "xp"
            ]
            if name.startswith("test_") and name not in PRIVATE:
                for values in itertools.product(*(mark.args[1] for mark in marks)):
                    arguments = {m.args[0]: value for m, value in zip(marks, values, strict=True)}
                    label = "-".join(
                        (class_name.removeprefix("TestRBFInterpolator"), name, *map(str, values))
                    )
                    yield pytest.param(cls, name, arguments, id=label)


@pytest.mark.parametrize(("cls", "name", "arguments"), list(cases()))
@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.filterwarnings("error")
def test_scipys_suite(monkeypatch, device, cls, name, arguments):
    monkeypatch.setattr(
        theirs, "RBFInterpolator", functools.partial(gk.RBFInterpolator, device=device)
    )
    test = getattr(cls(), name)
    test(**arguments, **({"xp": np} if "xp" in inspect.signature(test).parameters else {}))
