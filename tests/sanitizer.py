"""Preparing the tests for a tool of compute-sanitizer."""

from gpukit._cuda import compiler
from gpukit.verify import _check

TOOLS = ("memcheck", "racecheck")
SWITCH = "GK_RACECHECK"
OUT_OF_MEMORY = 2  # cudaErrorMemoryAllocation


def for_racecheck(source_text):
    """The form of the core that racecheck can follow; cuda_src/gemm/ring.cuh says why.

    Other sources keep their text, and so their entries in the kernel cache.
    """

    def text_of(name):
        text = source_text(name)
        return f"#define {SWITCH}\n{text}" if SWITCH in text else text

    return text_of


def without_a_pool(size):
    """In a pool, a stray access would land in memory that memcheck takes for valid."""
    from cupy import cuda

    try:
        return cuda.MemoryPointer(cuda.Memory(size), 0)
    except cuda.runtime.CUDARuntimeError as error:
        if error.status != OUT_OF_MEMORY:
            raise
        raise MemoryError(str(error)) from error  # as a pool would


def prepare(tool):
    _check._MOST_THREADS = 1
    if tool == "racecheck":
        compiler.source_text = for_racecheck(compiler.source_text)
    else:
        __import__("cupy").cuda.set_allocator(without_a_pool)
