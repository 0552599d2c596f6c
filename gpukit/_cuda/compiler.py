"""Compiling kernels with NVRTC, through a cache on disk. This needs neither CuPy nor a GPU.

A cache entry is named by a hash of everything that goes into it, headers included, so it is never
stale. It is a cubin followed by the kernel's symbol and a checksum. It appears by an atomic rename
and is checked when read, so racing or killed writers and damaged files cost only a recompile.
"""

import atexit
import contextlib
import functools
import hashlib
import os
import re
import shutil
import tempfile
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from gpukit._core import dtypes

_PACKAGE = Path(__file__).resolve().parents[1]
#: Inside the package in a wheel, and beside it in a checkout.
SOURCES = next(
    (path for path in (_PACKAGE / "cuda_src", _PACKAGE.parent / "cuda_src") if path.is_dir()),
    _PACKAGE / "cuda_src",
)

_OPTIONS = ("--std=c++17", "--generate-line-info", "--ptxas-options=-v")
_INCLUDE = re.compile(r'#include "(.+)"')
_DIGEST_BYTES = hashlib.sha256().digest_size


class CompileError(RuntimeError):
    """A kernel did not compile. The message holds the compiler's log."""


class Compiled(NamedTuple):
    """What NVRTC gives for one kernel. The log has its registers and spills."""

    cubin: bytes
    symbol: str
    log: str


def source_text(name: str) -> str:
    """A file of `cuda_src` with each header that it includes written out once."""
    seen = {name}

    def expand(file: str) -> list[str]:
        lines = [f'#line 1 "{file}"']
        text = (SOURCES / file).read_text(encoding="utf-8")
        for number, line in enumerate(text.splitlines(), start=1):
            include = _INCLUDE.match(line)
            if include and include[1] not in seen:
                seen.add(include[1])
                lines += [*expand(include[1]), f'#line {number + 1} "{file}"']
            else:
                lines.append("" if include or line == "#pragma once" else line)
        return lines

    return "\n".join(expand(name)) + "\n"


def spelling(parameter: Any) -> str:
    """A dtype, bool, number or name as a template argument."""
    if not isinstance(parameter, np.dtype):
        return str(parameter).lower() if isinstance(parameter, bool) else str(parameter)
    if parameter == dtypes.BFLOAT16:
        return "bf16"
    return "bool" if parameter.kind == "b" else f"{parameter.kind}{8 * parameter.itemsize}"


def template(name: str, *parameters: Any) -> str:
    """An instance of a template, such as `copy<f32, f16>`."""
    return f"{name}<{', '.join(map(spelling, parameters))}>"


def architecture(capability: int) -> str:
    """The target for a compute capability such as 90. Hopper's own instructions need sm_90a."""
    return "sm_90a" if capability == 90 else f"sm_{capability}"


def nvrtc_version() -> tuple[int, ...]:
    """The compiler's major and minor version."""
    return tuple(_nvrtc("nvrtcVersion"))


def supported_capabilities() -> list[int]:
    """The compute capabilities that the compiler knows."""
    return list(_nvrtc("nvrtcGetSupportedArchs")[0])


def compile_kernel(text: str, kernel: str, target: str) -> Compiled:
    """Compile one instance of a kernel in namespace `gk`, such as `copy<f32, f16>`."""
    text += "using namespace gk;\n"
    expression = f"gk::{kernel}".encode()
    options = [o.encode() for o in (f"--gpu-architecture={target}", *_OPTIONS)]
    (program,) = _nvrtc("nvrtcCreateProgram", text.encode(), b"gpukit.cu", 0, [], [])
    try:
        _nvrtc("nvrtcAddNameExpression", program, expression)
        try:
            _nvrtc("nvrtcCompileProgram", program, len(options), options)
        except CompileError:
            message = f"{kernel} did not compile for {target}:\n{_log(program)}"
            raise CompileError(message) from None
        (symbol,) = _nvrtc("nvrtcGetLoweredName", program, expression)
        return Compiled(_fetch("CUBIN", program), symbol.decode(), _log(program))
    finally:
        _nvrtc("nvrtcDestroyProgram", program)


def cached_kernel(source: str, kernel: str, target: str) -> tuple[Path, str]:
    """The path of a cubin that holds `kernel` from the file `source`, and its symbol there."""
    text = source_text(source)
    key = repr((text, kernel, target, _OPTIONS, nvrtc_version()))
    name = f"{kernel.partition('<')[0]}-{hashlib.sha256(key.encode()).hexdigest()[:32]}.cubin"
    path = cache_directory() / name
    symbol = _stored_symbol(path)
    if symbol is not None:
        return path, symbol
    cubin, symbol, _ = compile_kernel(text, kernel, target)
    entry = cubin + b"\0" + symbol.encode()
    entry += hashlib.sha256(entry).digest()
    try:
        _store(path, entry)
    except OSError:  # a read-only or full disk
        path = scratch_directory() / name
        _store(path, entry)
    return path, symbol


def cache_directory() -> Path:
    """Where compiled kernels are kept: `GPUKIT_CACHE_DIR`, or a folder in the user's cache."""
    if chosen := os.environ.get("GPUKIT_CACHE_DIR"):
        return Path(chosen)
    return Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "gpukit")


@functools.cache
def scratch_directory() -> Path:
    """A private folder that lasts as long as this process."""
    path, owner = tempfile.mkdtemp(prefix="gpukit-"), os.getpid()

    @atexit.register
    def remove() -> None:
        if os.getpid() == owner:  # and not a forked child
            shutil.rmtree(path, ignore_errors=True)

    return Path(path)


def _stored_symbol(path: Path) -> str | None:
    """The symbol in a cache entry, if the entry is there and whole."""
    try:
        entry = path.read_bytes()
    except OSError:
        return None
    body, digest = entry[:-_DIGEST_BYTES], entry[-_DIGEST_BYTES:]
    return body.rpartition(b"\0")[2].decode() if hashlib.sha256(body).digest() == digest else None


def _store(path: Path, entry: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_suffix(f".{os.urandom(8).hex()}.partial")
    try:
        partial.write_bytes(entry)
        partial.replace(path)
    finally:
        with contextlib.suppress(OSError):
            partial.unlink()


def _nvrtc(function: str, *args: Any) -> list[Any]:
    from cuda.bindings import nvrtc

    status, *results = getattr(nvrtc, function)(*args)
    if status != nvrtc.nvrtcResult.NVRTC_SUCCESS:
        raise CompileError(f"{function} failed with {status.name}")
    return results


def _fetch(what: str, program: Any) -> bytes:
    (size,) = _nvrtc(f"nvrtcGet{what}Size", program)
    buffer = bytearray(size)
    _nvrtc(f"nvrtcGet{what}", program, buffer)
    return bytes(buffer)


def _log(program: Any) -> str:
    return _fetch("ProgramLog", program).rstrip(b"\0").decode(errors="replace")
