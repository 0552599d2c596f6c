"""The examples run as a user runs them, on the GPU if there is one."""

import os
import re
import subprocess
import sys

import pytest
from helpers import ROOT

import gpukit as gk


def run_example(name, folder):
    for package in ("matplotlib", "skimage", "sklearn"):
        pytest.importorskip(package, reason="the examples extra is not installed")
    environment = os.environ | {"PYTHONPATH": str(ROOT)}
    command = [sys.executable, ROOT / "examples" / f"{name}.py"]
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "%|" not in done.stderr, "a progress bar was written to a log"
    assert (folder / f"{name}.png").read_bytes().startswith(b"\x89PNG")
    assert f"Device: the {'GPU' if gk.gpu_available() else 'CPU'}" in done.stdout
    return done.stdout


def test_tour(tmp_path):
    assert float(re.search(r"digits: ([\d.]+)%", run_example("tour", tmp_path))[1]) >= 97


def test_terrain(tmp_path):
    output = run_example("terrain", tmp_path)
    ours, scipys = map(float, re.findall(r"error ([\d.]+) m", output))
    assert ours <= 1.02 * scipys
    assert ours < (4 if gk.gpu_available() else 25)


def test_deblur(tmp_path):
    output = run_example("deblur", tmp_path)
    blurred, one_psf, grid = map(float, re.findall(r"PSNR ([\d.]+) dB", output))
    assert blurred < one_psf < grid - 1
    assert float(re.search(r"within ([\d.]+)%", output)[1]) < 10
