"""Options and fixtures. A test that takes `xp` runs once on NumPy and once on CuPy."""

import math
import os
from unittest import mock

import numpy as np
import pytest
import sanitizer
from hypothesis import HealthCheck, settings

import gpukit as gk
from gpukit.verify._families import FAMILIES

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
    parser.addoption("--sanitizer", choices=sanitizer.TOOLS, help="the tool that this runs under")
    parser.addoption("--stress", action="store_true", help="run tests/stress too")
    parser.addoption(
        "--stress-share", type=float, default=1.0, help="scale the stress tests' counts and sizes"
    )


def pytest_configure(config):
    if tool := config.getoption("--sanitizer"):
        sanitizer.prepare(tool)
    if config.getoption("--emulate"):
        if config.getoption("--gpu"):
            raise pytest.UsageError("--gpu and --emulate exclude each other")
        import emulator

        emulator.install()


def pytest_runtest_setup(item):
    if item.get_closest_marker("stress") and not item.config.getoption("--stress"):
        pytest.skip("needs --stress")
    if item.get_closest_marker("large") and item.config.getoption("--sanitizer") == "racecheck":
        pytest.skip("too large for racecheck, which sends each shared access to the host")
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


@pytest.fixture
def scaled(request):
    """A function that applies `--stress-share` to a count."""
    return lambda count: math.ceil(count * request.config.getoption("--stress-share"))


@pytest.fixture(autouse=True)
def every_family_under_stress(request):
    """Lets the harness take the further families of the stress tests, in those tests alone."""
    stress = request.node.get_closest_marker("stress")
    with mock.patch.dict(FAMILIES, __import__("families").EVERY_FAMILY if stress else {}):
        yield
