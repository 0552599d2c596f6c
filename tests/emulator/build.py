"""Building one kernel as a shared library for the host."""

import ctypes
import functools
import hashlib
import os
import subprocess
from pathlib import Path

HERE = Path(__file__).parent
CACHE = HERE.parents[1] / ".cache" / "emulator"
FLAGS = ["-std=c++17", "-O1", "-g1", "-w", "-shared", "-fPIC", f"-I{HERE}"]
FLAGS += ["-ffp-contract=off", "-fno-strict-aliasing", "-fcf-protection=none"]
# Stacks are left unchecked, as the sanitizer cannot follow fibers from one to the next.
SANITIZE = [
    "-fsanitize=address,alignment,bounds",
    "-fno-sanitize-recover=all",
    "--param=asan-stack=0",
]

ENTRY = """
using namespace gk;
extern "C" int launch(const unsigned* grid, const unsigned* block, long shared_bytes, int count,
                      const char** values, const long* sizes) {
  return emulator::launch(&gk::%s, grid, block, shared_bytes, count, values, sizes);
}
"""


def shared_library(text, kernel):
    """The path of a library whose `launch` runs `kernel`, from the CUDA source `text`."""
    _load_fibers()
    sanitized = hasattr(ctypes.CDLL(None), "__asan_init")
    flags = [*FLAGS, "-fno-gnu-unique", "-Wl,-Bsymbolic", *(SANITIZE if sanitized else [])]
    # These twins need the element types, so they go where the originals are.
    header = '#line 1 "common/ptx_tensor.cuh"'
    if header in text:
        start = text.index("#ifdef __CUDACC__", text.index(header))
        text = text[:start] + (HERE / "tensor_cores.h").read_text() + text[start:]
    return _build('#include "shim.h"\n' + text + ENTRY % kernel, flags)


@functools.cache
def _load_fibers():
    path = _build((HERE / "fibers.cpp").read_text(), FLAGS)
    return ctypes.CDLL(str(path), ctypes.RTLD_GLOBAL)


def _build(text, flags):
    key = repr((text, flags, (HERE / "shim.h").read_text()))
    path = CACHE / f"{hashlib.sha256(key.encode()).hexdigest()[:24]}.so"
    if not path.exists():
        CACHE.mkdir(parents=True, exist_ok=True)
        partial = path.with_suffix(f".{os.urandom(8).hex()}")
        environment = {k: v for k, v in os.environ.items() if k != "LD_PRELOAD"}
        command = ["g++", *flags, "-x", "c++", "-", "-o", partial]
        done = subprocess.run(command, input=text, text=True, capture_output=True, env=environment)
        assert done.returncode == 0, done.stderr[:4000]
        partial.replace(path)
    return path
