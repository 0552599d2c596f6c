"""The runner of the suite under compute-sanitizer, with a stand-in for the tool."""

import os
import sys
import time
from types import SimpleNamespace

import psutil
import pytest
from helpers import ROOT

from tests import sanitize_suite

pytestmark = pytest.mark.skipif(os.name != "posix", reason="the runner needs process groups")

# Like the tool, it ends with status 0 whatever became of its target.
TOOL = """#!/bin/sh
while [ "$1" != "$PYTHON" ]; do shift; done
echo "[sanitizer] COMPUTE-SANITIZER"
"$@"
echo "$SUMMARY"
"""
CONFTEST = "def pytest_addoption(parser): parser.addoption('--sanitizer')"
HEAD = """
import os, pathlib, subprocess, pytest
pytestmark = pytest.mark.gpu
"""
GOOD = """
@pytest.mark.parametrize("name", ["a b", "c", "d"])
def test_good(name): pathlib.Path(name).touch(exist_ok=False)
"""
# Giving its memory back makes it slow to die.
STUCK = """
import os, pathlib, time
held = b"x" * 2**28
pathlib.Path(f"{os.getpid()}.pid").touch()
time.sleep(100)
"""
HOUR = 3600


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    (tmp_path / "compute-sanitizer").write_text(TOOL)
    (tmp_path / "compute-sanitizer").chmod(0o755)
    (tmp_path / "conftest.py").write_text(CONFTEST)
    (tmp_path / "pytest.ini").write_text("[pytest]\nmarkers = gpu")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    monkeypatch.setenv("PYTHON", sys.executable)
    monkeypatch.setenv("PYTHONPATH", str(ROOT), prepend=os.pathsep)
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    monkeypatch.setenv("SUMMARY", "[sanitizer] ERROR SUMMARY: 0 errors")

    def run(source, *arguments):
        (tmp_path / "test_it.py").write_text(HEAD + source)
        status = sanitize_suite.main(["memcheck", "--processes", "1", *arguments])
        return status, capsys.readouterr().out

    return run


def test_each_test_runs_once(run):
    status, text = run(GOOD + "def test_skips(): pytest.skip()", "--processes", "3")
    assert (status, text.splitlines()[-1]) == (0, "memcheck is clean: 3 passed, 1 skipped")


def test_every_problem_is_named_and_the_rest_still_run(run):
    source = """
@pytest.fixture
def spoiled():
    yield
    raise OSError("in teardown")
def test_fails(): assert 2 + 2 == 5
def test_crashes(): os.kill(os.getpid(), 9)
def test_teardown(spoiled): pass
def test_races(capfd):
    with capfd.disabled(): print(".[sanitizer] Error: Race reported", flush=True)
"""
    status, text = run(source + GOOD)
    assert status == 1
    assert text.splitlines()[-6:-2] == [
        "failed: test_it.py::test_fails (0.log)",
        "crashed: test_it.py::test_crashes (1.log)",
        "failed: test_it.py::test_teardown (2.log)",
        "reported: test_it.py::test_races (3.log)",
    ]
    assert text.endswith("NOT clean: 2 failed, 4 passed, 1 unfinished\n")
    assert all(part in text for part in ("2 + 2 == 5", "in teardown", "Race reported"))


@pytest.mark.parametrize(
    ("option", "what", "counts"),
    [("--patience", "hung", "3 passed"), ("--seconds", "out of time", "3 not reached")],
)
def test_a_stuck_test_is_killed_with_its_children(run, tmp_path, monkeypatch, option, what, counts):
    source = f"""
def test_hangs():
    subprocess.run([os.environ["PYTHON"], "-c", {STUCK!r}], start_new_session=True)
"""

    def is_stuck():
        pids = {int(path.stem) for path in tmp_path.glob("*.pid")}
        found = (each for each in psutil.process_iter(["status"]) if each.pid in pids)
        return any(each.info["status"] != psutil.STATUS_ZOMBIE for each in found)

    # Time leaps once the test is stuck, so the speed of the machine decides nothing.
    clock = SimpleNamespace(
        sleep=time.sleep,
        time=lambda: time.time() + 2 * HOUR * is_stuck(),
        monotonic=lambda: time.monotonic() + 2 * HOUR * any(tmp_path.glob("*.pid")),
    )
    monkeypatch.setattr(sanitize_suite, "time", clock)
    status, text = run(source + GOOD, "--patience", "inf", option, str(HOUR))
    assert not is_stuck()
    assert status == 1
    assert f"{what}: test_it.py::test_hangs" in text
    assert text.endswith(f"{counts}, 1 unfinished\n")


@pytest.mark.parametrize(
    ("summary", "what"),
    [
        ("[sanitizer] RACECHECK SUMMARY: 0 hazards displayed (0 errors, 0 warnings)", "is clean"),
        ("[sanitizer] RACECHECK SUMMARY: 1 hazard displayed (0 errors, 1 warning)", "reported:"),
        ("[sanitizer] ERROR SUMMARY: 10 errors", "reported:"),
        ("", "no summary:"),
    ],
)
def test_the_tool_must_say_that_it_found_nothing(run, monkeypatch, summary, what):
    monkeypatch.setenv("SUMMARY", summary)
    status, text = run(GOOD)
    assert what in text
    assert status == (what != "is clean")


@pytest.mark.parametrize(
    ("source", "arguments", "shown"),
    [
        ("def test_skips(): pytest.skip()", (), "1 skipped"),
        (GOOD + "import missing", (), "crashed: before any test"),
        (GOOD, ("--", "-k", "nothing"), "no tests"),
    ],
)
def test_a_run_that_passes_nothing_is_not_clean(run, source, arguments, shown):
    status, text = run(source, *arguments)
    assert status == 1
    assert shown in text


def test_a_process_that_finds_every_test_taken_is_no_problem():
    said = "[sanitizer] Error: Target application terminated before first instrumented API call"
    log = sanitize_suite.Log(f"[claims] collected 5\n[claims] drained\n{said}")
    assert not list(log.problems("crashed"))


def test_the_summary_of_an_earlier_report_is_not_blamed_on_the_last_test():
    lines = [
        *("[claims] started first", "[sanitizer] Error: Race reported", "[claims] passed"),
        *("[claims] started last", "[claims] passed", "[claims] drained"),
        "[sanitizer] RACECHECK SUMMARY: 1 hazard displayed (1 error, 0 warnings)",
    ]
    problems = sanitize_suite.Log("\n".join(lines)).problems("crashed")
    assert [(what, test.name) for what, test in problems] == [("reported", "first")]
