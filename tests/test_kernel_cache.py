import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from helpers import ROOT

from gpukit._cuda import compiler

pytest.importorskip("cuda.bindings", reason="NVRTC is not installed: add the nvrtc13 extra")

KERNEL = ("fill.cu", "fill<float>", "sm_80")


@pytest.fixture(autouse=True)
def folders(tmp_path, monkeypatch):
    monkeypatch.setenv("GPUKIT_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setattr(compiler, "SOURCES", tmp_path)
    (tmp_path / "value.cuh").write_text("#pragma once\nconstexpr int VALUE = 1;\n")
    (tmp_path / "fill.cu").write_text(
        '#include "value.cuh"\n#include "value.cuh"\n'
        "namespace gk { template <class T> __global__ void fill(T* p) { *p = VALUE; } }\n"
    )


def test_a_second_call_compiles_nothing(monkeypatch):
    first = compiler.cached_kernel(*KERNEL)
    monkeypatch.setattr(compiler, "compile_kernel", None)
    assert compiler.cached_kernel(*KERNEL) == first
    assert first[1] == "_ZN2gk4fillIfEEvPT_"


def test_an_edited_header_gives_a_new_kernel(tmp_path):
    before, _ = compiler.cached_kernel(*KERNEL)
    (tmp_path / "value.cuh").write_text("#pragma once\nconstexpr int VALUE = 2;\n")
    after, _ = compiler.cached_kernel(*KERNEL)
    assert after != before
    assert after.read_bytes() != before.read_bytes()


@pytest.mark.parametrize(
    "damage", [lambda b: b"", lambda b: b[:900], lambda b: b[:99] + b"?" + b[100:]]
)
def test_a_damaged_entry_is_rebuilt(damage):
    path, symbol = compiler.cached_kernel(*KERNEL)
    whole = path.read_bytes()
    path.write_bytes(damage(whole))
    assert compiler.cached_kernel(*KERNEL) == (path, symbol)
    assert path.read_bytes() == whole


def test_a_cache_that_cannot_be_written(tmp_path, monkeypatch):
    monkeypatch.setenv("GPUKIT_CACHE_DIR", str(tmp_path / "fill.cu" / "below a file"))
    path, _ = compiler.cached_kernel(*KERNEL)
    assert path.read_bytes().startswith(b"\x7fELF")


def test_racing_threads_and_processes_and_a_killed_writer(tmp_path):
    start = (
        "import os, pathlib, sys; from gpukit._cuda import compiler\n"
        "compiler.SOURCES = pathlib.Path(sys.argv[1])\n"
    )
    build = f"print(*compiler.cached_kernel(*{KERNEL}))"
    die = "pathlib.Path.replace = lambda *_: os.kill(os.getpid(), 9)\n"

    def process(code):
        return subprocess.run(
            [sys.executable, "-c", code, tmp_path], cwd=ROOT, capture_output=True, text=True
        )

    assert process(start + die + build).returncode == -9
    assert not list((tmp_path / "cache").glob("*.cubin"))
    with ThreadPoolExecutor(7) as pool:
        others = [pool.submit(process, start + build) for _ in range(3)]
        (ours,) = set(pool.map(lambda _: compiler.cached_kernel(*KERNEL), range(4)))
    assert {other.result().stdout for other in others} == {"{} {}\n".format(*ours)}
    assert compiler._stored_symbol(ours[0]) == ours[1]


def test_the_exception_holds_the_compilers_log(tmp_path):
    (tmp_path / "value.cuh").write_text("\n\nconstexpr int VALUE = nonsense;\n")
    with pytest.raises(compiler.CompileError, match=r'value\.cuh\(3\): error.*"nonsense"'):
        compiler.cached_kernel(*KERNEL)
