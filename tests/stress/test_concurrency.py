"""Threads on their own streams, and processes that share a kernel cache."""

import contextlib
import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from draws import calls, problem
from families import EVERY_FAMILY
from helpers import ROOT, on

import gpukit as gk
from gpukit._cuda import compiler
from gpukit._ops import dispatch

pytestmark = pytest.mark.stress

THREADS, PROCESSES = 8, 4


def everything(xp):
    """The bytes of every pass of a problem of each family, and of a fit by each solver."""
    points, device = (
        on(xp, np.random.default_rng(0).random((400, 2))),
        "cpu" if xp is np else "cuda",
    )
    pending = [call for family in EVERY_FAMILY for call in calls(xp, problem(family, 0, "float32"))]
    results = {repr(call): call() for call in pending}
    for options in ({"solver": "dense"}, {"solver": "iterative"}, {"neighbors": 20}):
        fit = gk.RBFInterpolator(points, points[:, 0] ** 2, **options, device=device)
        results[repr(options)] = fit(points[:50] / 2)
    return {label: gk.asnumpy(result).tobytes() for label, result in results.items()}


@pytest.mark.parametrize(
    "own_streams", [pytest.param(True, marks=pytest.mark.gpu), False], ids=["own", "shared"]
)
def test_eight_threads_on_streams(xp, own_streams, scaled):
    has_streams, start = own_streams and xp is not np, threading.Barrier(THREADS)

    def work(_):
        with xp.cuda.Stream(non_blocking=True) if has_streams else contextlib.nullcontext():
            start.wait(60)
            return [everything(xp) for _ in range(scaled(10))]

    dispatch._memoised_plan.cache_clear()  # so that the threads race to plan, too
    with ThreadPoolExecutor(THREADS) as pool:
        runs = [run for thread in pool.map(work, range(THREADS)) for run in thread]
    alone = everything(xp)
    assert {label for run in runs for label in alone if run[label] != alone[label]} == set()


@pytest.mark.gpu
def test_four_processes_on_an_empty_cache_and_then_a_truncated_one(tmp_path):
    ours = tmp_path / "gpukit"
    environment = os.environ | {"GPUKIT_CACHE_DIR": str(ours), "CUPY_CACHE_DIR": str(tmp_path)}
    command = [sys.executable, "-m", "gpukit", "check", "rbf_sum", "--device", "cuda"]

    def check(_):
        return subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True)

    def race():
        with ThreadPoolExecutor(PROCESSES) as pool:
            runs = list(pool.map(check, range(PROCESSES)))
        assert [run.returncode for run in runs] == [0] * PROCESSES, runs
        assert len({run.stdout for run in runs}) == 1
        return {path: path.read_bytes() for path in ours.iterdir()}

    entries = race()
    assert {path.suffix for path in entries} == {".cubin"}
    for path, whole in entries.items():
        path.write_bytes(whole[: len(whole) // 2])
    # NVRTC puts its process's number in some names, so the bytes may differ.
    assert race().keys() == entries.keys()
    assert all(compiler._stored_symbol(path) for path in entries)
