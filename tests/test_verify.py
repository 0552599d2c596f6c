"""The harness passes right results, fails planted faults, and drives the commands."""

import json
import subprocess
import sys

import numpy as np
import pytest
from helpers import ROOT

import gpukit as gk
from gpukit import verify
from gpukit.__main__ import main
from gpukit.verify import _results
from gpukit.verify._families import FAMILIES

LONG_SUM = verify.Problem("conv2d", "long", {"x": [8, 2, 48, 48], "w": [3, 2, 3, 3]}, "bfloat16")


def device_of(xp):
    return "cpu" if xp is np else "cuda"


@pytest.mark.parametrize("family", FAMILIES)
def test_every_family_passes(xp, family):
    report = verify.check(family, device=device_of(xp))
    assert report.ok, report
    assert {(r.problem, r.dtype) for r in report.rows} == {
        (p.name, p.dtype) for p in verify.problems(family)
    }
    assert ("no GPU was checked" in str(report)) == (xp is np)


def plant(monkeypatch, spoil):
    honest = _results.kernel_result

    def spoiled(*args, **kwargs):
        result = honest(*args, **kwargs)
        spoil(result)
        return result

    monkeypatch.setattr(_results, "kernel_result", spoiled)


FAULTS = {
    "out[0, 5, 1, 20, 30] is": lambda r: r["out"][0, 5, 1, 20, 30:31].__iadd__(0.25),
    "dx[0, 0, 0, 0, 7] is nan": lambda r: r["dx"].put(7, np.nan),
    "dx[0, 0, 0, 0, 7] is inf": lambda r: r["dx"].put(7, np.inf),
    "dw[": lambda r: r["dw"].fill(0),
    "dw is missing": lambda r: r.pop("dw"),
    "ZeroDivisionError": lambda r: 1 / 0,
}


@pytest.mark.parametrize("message", FAULTS)
def test_planted_faults_fail(xp, monkeypatch, message):
    assert verify.check(LONG_SUM, device=device_of(xp)).ok
    plant(monkeypatch, FAULTS[message])
    report = verify.check(LONG_SUM, strategy="im2col", device=device_of(xp))
    assert not report.ok
    assert message in report.rows[0].detail


def test_results_that_do_not_repeat_fail(monkeypatch):
    flips = iter([0, 1])
    plant(monkeypatch, lambda r: r["out"].view(np.uint32).__ixor__(next(flips)))
    report = verify.check(
        verify.Problem("matmul_grad", "p", {"x": [4, 9], "y": [9, 4]}), device="cpu"
    )
    assert "changed between two runs" in report.rows[0].detail


def test_progress_runs_from_nothing_to_everything(capsys):
    calls = []
    verify.reference_result(LONG_SUM, [0], lambda done, total: calls.append(done / total))
    assert calls == sorted(set(calls))
    assert (calls[0], calls[-1]) == (0, 1)
    assert len(calls) > 6
    verify.reference_result(LONG_SUM, [0])
    assert capsys.readouterr().err == ""
    verify.reference_result(LONG_SUM, [0], True)
    assert "reference for long" in capsys.readouterr().err


def test_refusals():
    for call, error, message in [
        (lambda: verify.check("conv3d"), ValueError, "family must be one of"),
        (lambda: verify.check("rbf", seeds=()), ValueError, "at least one seed"),
        (lambda: verify.check("rbf", progress="yes"), TypeError, "progress must be"),
        (lambda: verify.check("rbf", strategy="im2col"), ValueError, "none of these problems"),
        (lambda: verify.Problem("rbf", "p", {"n": 4}, "complex64"), ValueError, "dtype must be"),
        (
            lambda: verify.Problem("conv2d", "p", {"x": [1, 1, 4, 4]}),
            ValueError,
            "needs the key 'w'",
        ),
    ]:
        with pytest.raises(error, match=message):
            call()


def test_the_benchmark_problems_are_well_formed():
    resnet = FAMILIES["lars"].sizes({"tensors": "resnet50"})
    assert (len(resnet), sum(resnet)) == (161, 25_557_032)
    assert {p.family for p in verify.problems(suite="gpu_bench")} == set(FAMILIES)


def test_check_command(monkeypatch, capsys):
    assert main(["check", "lars", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["ok"] is True
    plant(monkeypatch, lambda r: r["params"].put(3, np.nan))
    assert main(["check", "lars"]) == 1
    assert "FAIL lars mixed float32" in capsys.readouterr().out
    assert main(["check", "lars", "--json"]) == 1
    assert json.loads(capsys.readouterr().out)["rows"][0]["error"] is None


def test_bench_command(capsys):
    assert main(["bench", "rbf", "--json"]) == 0
    rows = json.loads(capsys.readouterr().out)["rows"]
    assert [row["problem"] for row in rows] == ["tiny", "tiny", "large", "large"]
    assert all(row["share_of_limit"] == row["floor_seconds"] / row["seconds"] > 0 for row in rows)


def test_info_command_with_and_without_a_gpu(monkeypatch, capsys):
    assert main(["info", "--json"]) == 0
    assert (json.loads(capsys.readouterr().out)["gpu"] is not None) == gk.gpu_available()
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    info, check = (
        subprocess.run(
            [sys.executable, "-m", "gpukit", *words], cwd=ROOT, capture_output=True, text=True
        )
        for words in (["info"], ["check", "--device", "cuda"])
    )
    assert "none is usable" in info.stdout
    assert "pip install" in info.stdout
    assert check.returncode == 2
    assert "cannot use one" in check.stderr
