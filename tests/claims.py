"""A pytest plugin by which several processes share the tests, through files alone.

A process runs each test that it is the first to claim, and prints marks that say how far it came.
It stops at its first failure, since a fault in a kernel spoils every later call.
"""

import hashlib
from pathlib import Path

MARK = "[claims]"


def pytest_addoption(parser):
    parser.addoption("--claims", type=Path, help="the folder that the processes share")


def say(word, detail=""):
    print(f"\n{MARK} {word} {detail}", flush=True)


def claim(folder, name):
    try:
        (folder / hashlib.sha256(name.encode()).hexdigest()).touch(exist_ok=False)
    except FileExistsError:
        return False
    return True


def pytest_runtestloop(session):
    if session.testsfailed:  # in collection, which pytest's own loop reports
        return None
    say("collected", len(session.items))
    for item in session.items:
        if claim(session.config.getoption("--claims"), item.nodeid):
            say("started", item.nodeid)
            item.ihook.pytest_runtest_protocol(item=item, nextitem=None)
            if session.testsfailed:
                return True
    say("drained")
    return True


def pytest_runtest_logreport(report):
    if report.failed:
        say("failed", f"\n{report.longreprtext}")
    elif report.skipped or report.when == "call":
        say(report.outcome)
