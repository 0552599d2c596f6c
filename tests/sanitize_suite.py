"""Runs the GPU tests under compute-sanitizer in several processes, and names what is not clean.

A process that fails, crashes or hangs is replaced, and the other tests still run.
Arguments after `--` go to pytest.
"""

import argparse
import contextlib
import math
import os
import re
import shlex
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

import psutil

from tests.claims import MARK
from tests.sanitizer import TOOLS

PREFIX = "[sanitizer]"
SUMMARY = re.compile(r"(?:ERROR|RACECHECK) SUMMARY: (\d+) ")
EXCERPT = 30  # lines
GRACE = 60  # seconds for killed helpers to end; one that is stuck in the driver may never
TOOL_OPTIONS = {
    # CuPy raises these itself, and some tests provoke them.
    "memcheck": ("--report-api-errors", "no"),
    # The tool can hang when threads launch at once, and cuBLAS's kernels are very slow under it.
    "racecheck": ("--force-blocking-launches", "--kernel-name", "kns=_ZN2gk"),
}


@dataclass
class Test:
    name: str
    outcome: str = "unfinished"
    lines: list = field(default_factory=list)
    reports: list = field(default_factory=list)


class Log:
    """What one process printed. The tool's exit status is no guide: it can be 0 after a crash."""

    def __init__(self, text):
        self.collected, self.drained, self.summed = 0, False, False
        self.startup = test = Test("before any test")
        self.tests = []
        for line in filter(str.strip, text.splitlines()):
            if line.startswith(MARK):
                word, _, detail = line.removeprefix(MARK).strip().partition(" ")
                if word == "started":
                    self.tests.append(test := Test(detail))
                elif word == "collected":
                    self.collected = int(detail)
                elif word == "drained":
                    self.drained = True
                else:
                    test.outcome = word
                continue
            test.lines.append(line)
            said = line.partition(PREFIX)[2].strip()  # it may follow pytest's dots
            summary = SUMMARY.match(said)
            # A count of what earlier tests reported is no fault of the last one.
            if summary and (summary[1] == "0" or any(each.reports for each in self.tests)):
                self.summed = True
            elif said and said != "COMPUTE-SANITIZER":
                test.reports.append(said)

    def problems(self, ending):
        """Yields (what, test). `ending` says how the process ended, were it too early."""
        if self.drained and not self.tests:  # the tool complains of a process that used no GPU
            return
        last = self.tests[-1] if self.tests else self.startup
        for test in (self.startup, *self.tests):
            cut = test is last and test.outcome != "failed" and not self.drained
            if cut or test.outcome == "failed":
                yield ending if cut else "failed", test
            elif test.reports:
                yield "reported", test
            elif test is last and not self.summed:
                yield "no summary", test


class Process:
    """One pytest under the tool. It writes to a file, as the tool's helpers keep a pipe open."""

    def __init__(self, command, path):
        self.path = path
        with path.open("ab") as log:
            self.child = subprocess.Popen(
                command, stdin=subprocess.DEVNULL, stdout=log, stderr=log, start_new_session=True
            )

    def ending(self, patience, deadline):
        """Why it is over, or None."""
        if self.child.poll() is not None:
            return "crashed"
        if time.monotonic() > deadline:
            return "out of time"
        return "hung" if time.time() - self.path.stat().st_mtime > patience else None

    def kill(self):
        """Returns once its helpers have ended too, so that their GPU memory is free."""
        helpers = []
        if self.child.returncode is None:
            helpers = psutil.Process(self.child.pid).children(recursive=True)
        for helper in helpers:
            with contextlib.suppress(psutil.NoSuchProcess):
                helper.kill()
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self.child.pid, signal.SIGKILL)
        self.child.wait()
        deadline = time.monotonic() + GRACE
        while any(map(is_alive, helpers)) and time.monotonic() < deadline:
            time.sleep(0.01)


def is_alive(process):
    """A zombie has ended, though in a container nothing may ever reap it."""
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def supervise(command, folder, processes, patience, seconds):
    """Yields (path, log, ending) of each process as it ends."""
    deadline = time.monotonic() + seconds
    running = [Process(command, folder / f"{i}.log") for i in range(processes)]
    try:
        while running:
            time.sleep(0.1)
            for process in running.copy():
                if ending := process.ending(patience, deadline):
                    process.kill()
                    running.remove(process)
                    log = Log(process.path.read_text(errors="replace"))
                    if log.tests and not log.drained and time.monotonic() < deadline:
                        running.append(Process(command, folder / f"{processes}.log"))
                        processes += 1
                    yield process.path, log, ending
    finally:
        for process in running:
            process.kill()


def command_line(options, claims):
    return [
        *("compute-sanitizer", "--tool", options.tool, "--prefix", PREFIX),
        *("--max-connections", "64"),  # the default is 10
        *("--launch-timeout", "0"),  # or it gives up on a process that is slow to start CUDA
        *TOOL_OPTIONS[options.tool],
        *shlex.split(options.tool_options),
        *(sys.executable, "-m", "pytest", "-p", "tests.claims", f"--claims={claims}"),
        *("-q", "--tb=short", "--no-summary", "--sanitizer", options.tool),
        *("-m", "device or gpu", *options.pytest),
    ]


def parse(arguments):
    parser = argparse.ArgumentParser("python -m tests.sanitize_suite", description=__doc__)
    parser.add_argument("tool", choices=TOOLS)
    parser.add_argument("--processes", type=int, default=8)
    parser.add_argument("--seconds", type=float, default=math.inf, help="when to stop and report")
    parser.add_argument("--patience", type=float, default=600, help="seconds of silence allowed")
    parser.add_argument("--tool-options", default="", help="further options of compute-sanitizer")
    split = arguments.index("--") if "--" in arguments else len(arguments)
    options = parser.parse_args(
        arguments[:split], argparse.Namespace(pytest=arguments[split + 1 :])
    )
    if not shutil.which("compute-sanitizer"):
        parser.error("compute-sanitizer is not on the PATH; it comes with the CUDA toolkit")
    return options


def main(arguments):
    options = parse(arguments)
    folder = Path(tempfile.mkdtemp(prefix=f"gpukit-{options.tool}-"))
    (claims := folder / "claims").mkdir()
    command = command_line(options, claims)
    collected, outcomes, problems = 0, Counter(), []
    for path, log, ending in supervise(
        command, folder, options.processes, options.patience, options.seconds
    ):
        collected = max(collected, log.collected)
        outcomes.update(test.outcome for test in log.tests)
        for what, test in log.problems(ending):
            problems.append(f"{what}: {test.name} ({path.name})")
            rest = [line for line in test.lines if PREFIX not in line]
            print(problems[-1], *test.reports[:EXCERPT], *rest[-EXCERPT:], sep="\n    ", flush=True)
    outcomes["not reached"] = collected - outcomes.total()
    clean = outcomes["passed"] and not outcomes["not reached"] and not problems
    counts = ", ".join(f"{count} {outcome}" for outcome, count in sorted((+outcomes).items()))
    print("", *problems, f"The logs are in {folder}", sep="\n")
    print(f"{options.tool} is {'clean' if clean else 'NOT clean'}: {counts or 'no tests'}")
    return 0 if clean else 1


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
