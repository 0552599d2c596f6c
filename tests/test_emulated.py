"""Without a GPU, every `device` test runs on the host emulator under AddressSanitizer."""

import os
import shutil
import subprocess
import sys

import numpy as np
import pytest
from emulator import build, fake_cupy
from helpers import ROOT

import gpukit as gk

#: The emulator has no `cupyx`, which linear operators need.
NOT_EMULATED = ("test_emulated.py", "test_linear_operator.py")
FILES = sorted(
    path.name
    for path in (ROOT / "tests").glob("test_*.py")
    if any(word in path.read_text() for word in ("(xp", "mark.device"))
    and path.name not in NOT_EMULATED
)

#: One thread tells the others a number. Warps that kept in step would need no barrier.
BROADCAST = """namespace gk {
__global__ void broadcast(int* out, long writer, bool barrier) {
  __shared__ int number;
  number = 0;
  __syncthreads();
  if (threadIdx.x == writer) number = 1;
  __syncwarp();
  if (barrier) __syncthreads();
  out[blockIdx.x * blockDim.x + threadIdx.x] = number;
}
}"""

pytestmark = pytest.mark.skipif(not shutil.which("g++"), reason="the emulator needs g++")


def library(name):
    path = subprocess.check_output(["g++", f"-print-file-name={name}"], text=True).strip()
    if not os.path.isabs(path):
        pytest.skip(f"g++ has no {name}")
    return path


def sanitized_python(*arguments, cwd=ROOT):
    environment = os.environ | {
        "LD_PRELOAD": f"{library('libasan.so')} {library('libstdc++.so')}",
        "ASAN_OPTIONS": "detect_leaks=0:malloc_context_size=0",
    }
    command = [sys.executable, *arguments]
    return subprocess.run(command, cwd=cwd, env=environment, capture_output=True, text=True)


@pytest.mark.parametrize("size", [8, 8000])
def test_a_launch_on_a_freed_array_is_caught(size):
    code = f"""
from emulator import build, fake_cupy
module = fake_cupy.RawModule(str(build.shared_library({BROADCAST!r}, "broadcast")))
address = fake_cupy.empty({size}, "int32").data.ptr
module.get_function("launch").kernel((1,), (8,), (address, 0, True))
"""
    assert "heap-use-after-free" in sanitized_python("-c", code, cwd=ROOT / "tests").stderr


@pytest.mark.parametrize("barrier", [True, False])
@pytest.mark.parametrize("writer", [0, 63])
def test_a_missing_barrier_gives_wrong_results(writer, barrier):
    module = fake_cupy.RawModule(str(build.shared_library(BROADCAST, "broadcast")))
    out = np.zeros(4 * 64, "int32")
    module.get_function("launch").kernel((4,), (64,), (out.ctypes.data, writer, barrier))
    assert out.all() == barrier


@pytest.mark.parametrize("file", FILES)
def test_kernels_on_the_host(file):
    if gk.gpu_available():
        pytest.skip("the kernels run on the GPU instead")
    options = "-qx", "--capture=sys", "--emulate", "-m", "device and not gpu"
    done = sanitized_python("-m", "pytest", *options, f"tests/{file}")
    assert done.returncode == 0, done.stdout[-6000:] + done.stderr[:6000]
    assert "skipped" not in done.stdout.splitlines()[-1]
