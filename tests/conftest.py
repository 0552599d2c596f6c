"""Options and fixtures. A test that takes `xp` runs once on NumPy and once on CuPy."""

import os

import numpy as np
import pytest
from hypothesis import HealthCheck, settings

import gpukit as gk

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--gpu", action="store_true", help="fail, rather than skip, without a GPU")
    parser.addoption("--emulate", action="store_true", help="run the kernels on the host")


def pytest_configure(config):
    if config.getoption("--emulate"):
        if config.getoption("--gpu"):
            raise pytest.UsageError("--gpu and --emulate exclude each other")
        import emulator

        emulator.install()


def pytest_runtest_setup(item):
    real = item.get_closest_marker("gpu")
    if not (real or item.get_closest_marker("device")):
        return
    if not gk.gpu_available() or (real and item.config.getoption("--emulate")):
        if item.config.getoption("--gpu"):
            pytest.fail("--gpu was given, but no GPU is usable; see `gpukit info`", pytrace=False)
        pytest.skip("no GPU")


@pytest.fixture(params=["numpy", pytest.param("cupy", marks=pytest.mark.device)])
def xp(request):
    return __import__(request.param)


@pytest.fixture
def cupy():
    return __import__("cupy")


@pytest.fixture
def rng():
    return np.random.default_rng(0)
