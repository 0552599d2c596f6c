"""Finding out whether a GPU is usable and, if not, what would fix that."""

import ctypes
import functools
import os
import sys
from typing import Any, NamedTuple

from gpukit._cuda import compiler

OLDEST_CAPABILITY = 75


class Obstacle(NamedTuple):
    """Why no GPU is usable, and what to do about it."""

    reason: str
    fix: str


def load_driver() -> ctypes.CDLL:
    """The NVIDIA driver's library."""
    return ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")


def driver_version() -> int | None:
    """The newest CUDA that the driver supports, such as 13000, or None if there is no driver."""
    version = ctypes.c_int()
    try:
        failed = load_driver().cuDriverGetVersion(ctypes.byref(version))
    except (OSError, AttributeError):
        return None
    return None if failed else version.value


@functools.cache
def obstacle() -> Obstacle | None:
    """What stands between gpukit and a GPU; None if nothing does."""
    driver = driver_version()
    major = 12 if driver is not None and driver < 13000 else 13
    install = f'pip install -U "cupy-cuda{major}x[ctk]>=14.1" "cuda-bindings=={major}.*"'
    if "cupy" not in sys.modules and (driver is None or driver < 12000):
        what = (
            "no NVIDIA driver was found" if driver is None else "the driver is older than CUDA 12"
        )
        return Obstacle(what, f"Install a current NVIDIA driver, then run: {install}")
    try:
        _protect_cupy_cache()
        import cupy

        if int(cupy.__version__.partition(".")[0]) < 14:
            return Obstacle(f"CuPy {cupy.__version__} is too old", f"Run: {install}")
    except Exception as error:
        return Obstacle(f"CuPy does not import ({_first_line(error)})", f"Run: {install}")
    try:
        capability = int(cupy.cuda.Device().compute_capability)
    except Exception as error:
        return Obstacle(
            f"CUDA finds no usable device ({_first_line(error)})",
            "Check that nvidia-smi lists a GPU and that CUDA_VISIBLE_DEVICES does not hide it; "
            f"if CuPy is newer than the driver, uninstall it and run: {install}",
        )
    if capability < OLDEST_CAPABILITY:
        reason = f"the GPU has compute capability {capability / 10}, and gpukit needs 7.5 or more"
        return Obstacle(
            reason, "Choose a newer GPU with CUDA_VISIBLE_DEVICES, or use NumPy arrays."
        )
    try:
        if capability not in compiler.supported_capabilities():
            return Obstacle(f"NVRTC is too old for sm_{capability}", f"Run: {install}")
    except Exception as error:
        return Obstacle(f"NVRTC does not load ({_first_line(error)})", f"Run: {install}")
    return None


def describe() -> dict[str, Any]:
    """Facts about the current GPU, which must be usable."""
    import cupy

    device = cupy.cuda.Device()
    properties = cupy.cuda.runtime.getDeviceProperties(device.id)
    driver = cupy.cuda.runtime.driverGetVersion()
    return {
        "name": properties["name"].decode(),
        "compute_capability": str(int(device.compute_capability) / 10),
        "multiprocessors": properties["multiProcessorCount"],
        "memory_bytes": properties["totalGlobalMem"],
        "driver_cuda": f"{driver // 1000}.{driver % 1000 // 10}",
        "nvrtc": ".".join(map(str, compiler.nvrtc_version())),
        "cupy": cupy.__version__,
    }


def _protect_cupy_cache() -> None:
    """Keep CuPy, which fails on a read-only home, from writing its own kernel cache there."""
    folder = os.environ.get("CUPY_CACHE_DIR") or os.path.expanduser("~/.cupy/kernel_cache")
    try:
        os.makedirs(folder, exist_ok=True)
    except OSError:
        os.environ["CUPY_CACHE_DIR"] = str(compiler.scratch_directory())
    if not os.access(folder, os.W_OK):
        os.environ["CUPY_CACHE_IN_MEMORY"] = "1"


def _first_line(error: Exception) -> str:
    lines = [line for line in str(error).splitlines() if line.strip("= ")]
    return lines[0].strip() if lines else type(error).__name__
