"""Without a GPU, every `device` test runs on the host emulator under AddressSanitizer."""

import os
import shutil
import subprocess
import sys

import pytest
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


def library(name):
    path = subprocess.check_output(["g++", f"-print-file-name={name}"], text=True).strip()
    if not os.path.isabs(path):
        pytest.skip(f"g++ has no {name}")
    return path


@pytest.mark.parametrize("file", FILES)
def test_kernels_on_the_host(file):
    if gk.gpu_available():
        pytest.skip("the kernels run on the GPU instead")
    if not shutil.which("g++"):
        pytest.skip("g++ is missing, so the kernels cannot run on the host")
    environment = os.environ | {
        "LD_PRELOAD": f"{library('libasan.so')} {library('libstdc++.so')}",
        "ASAN_OPTIONS": "detect_leaks=0:malloc_context_size=0",
    }
    command = [
        sys.executable,
        "-m",
        "pytest",
        "-qx",
        "--capture=sys",
        "--emulate",
        "-m",
        "device and not gpu",
        f"tests/{file}",
    ]
    done = subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-6000:] + done.stderr[:6000]
    assert "skipped" not in done.stdout.splitlines()[-1]
