"""Builds the kernels in the form that racecheck can follow; cuda_src/gemm/ring.cuh says why."""

from gpukit._cuda import compiler

SWITCH = "GK_RACECHECK"


def switched_on(source_text):
    """Other sources keep their text, and so their entries in the kernel cache."""

    def text_of(name):
        text = source_text(name)
        return f"#define {SWITCH}\n{text}" if SWITCH in text else text

    return text_of


def install():
    compiler.source_text = switched_on(compiler.source_text)
