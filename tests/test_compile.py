"""NVRTC builds the kernels for each target, with no GPU."""

import importlib.util
import itertools
import re
from types import SimpleNamespace

import numpy as np
import pytest
import sanitizer
from helpers import ROOT
from tilings import products

import gpukit as gk
from gpukit._core import dtypes
from gpukit._core.rbf import KERNELS
from gpukit._cuda import compiler, gemm_shapes, small_shapes, stencil_shapes
from gpukit._cuda.direct_shapes import shape_of
from gpukit._cuda.gemm_operands import Access
from gpukit._cuda.rbf_shapes import narrow_shape
from gpukit._ops.dispatch import Inspect

if not (importlib.util.find_spec("cuda") and importlib.util.find_spec("cuda.bindings")):
    pytest.skip("NVRTC is not installed: add the nvrtc13 extra", allow_module_level=True)

REALS = ["f16", "bf16", "f32", "f64"]
FLOATING = [*REALS, "c64", "c128"]
INTEGERS = ["bool", "i8", "i16", "i32", "i64", "u8", "u16", "u32", "u64"]
LAYOUTS = ["false", "true"]
#: A result's type and its operand's: its own, or float32 for a 16-bit one.
WIDENED = [*(f"{t}, {t}" for t in FLOATING), "f32, f16", "f32, bf16"]
LARS = [
    f"{p}, {g}, {m}" for p in REALS for g in REALS for m in LAYOUTS if (p, m) != ("f64", "true")
]
VECTORS = [
    f"{types}, Lane<{width if aligned else min(width, 4)}, {LAYOUTS[aligned]}>"
    for types, width in (
        ("f16, f16, f32", 8),
        *((f"{t}, {t}, {t}", 128 // int(t.lstrip("bcf"))) for t in FLOATING[1:]),
        ("Conjugate<c64>, c64, c64", 2),
        ("c128, Conjugate<c128>, c128", 1),
    )
    for aligned in (True, False)
]
RADIAL = [name.title().replace("_", "") for name in KERNELS]


def narrow(kernel, t, dims, columns, power, scaling="UNIFORM"):
    chunk, held = narrow_shape(dims, columns, 1000, int(t[1:]) // 8, power > 0)
    return f"{kernel}, {t}, {dims}, {chunk}, {held}, {scaling}, {power}"


def directs(passes):
    """The variants for each dtype at the widest and narrowest filters and channel counts."""
    variants = {}
    for t, dtype in zip(FLOATING, dtypes.FLOATING, strict=True):
        x = np.ones((8, 64, 64), dtype)
        calls = [
            (gk.conv2d, np.ones((k, 8, r, r), dtype), {}) for k, r in ((1, 16), (8, 3), (8, 9))
        ]
        calls += [
            (gk.varying_convolve, np.ones((2, 2, 16, 16), dtype), {"form": f})
            for f in ("scatter", "gather")
        ]
        for (f, w, options), name in itertools.product(calls, passes):
            shape = shape_of(f(x, w, **options, out=Inspect).job.problem, name, 2**16)
            variants[
                f"{t}, {t}, {shape.columns.width}, {shape.chunk}, {shape.run}, {shape.rows.weigh}"
            ] = None
    return variants


def gemms(view, capability):
    """Every tile in every format, taking turns at the ways to read and to store."""
    card = gemm_shapes.Card(capability, 100, 227 * 2**10)
    formats = [gemm_shapes.Format(dtype, False) for dtype in dtypes.FLOATING[:4]]
    ways = itertools.cycle(
        itertools.product(*[("BY_ROW", "BY_TERM")] * 2, ((1, 0), (0, 1), (0, 0), (1, 1), (0, 0)))
    )
    runs = itertools.cycle((8, 1, 2, 33))
    boxes = itertools.cycle(itertools.product(("Windows", "Matrices"), repeat=2))
    for form in (gemm_shapes.Format(dtypes.FLOAT32, True), *formats):
        size = form.dtype.itemsize
        for turn, tiling in enumerate(gemm_shapes.tiles(form, card)[::2]):
            *directions, wide = next(ways)
            width = 4 if size == 2 and turn % 4 == 0 else 16 // size
            reads = [
                Access(along, width if yes else 1, fenced)
                for along, yes, fenced in zip(
                    directions, wide, (view == "Patches", False), strict=True
                )
            ]
            feeds = [(None, None)]
            if tiling.cores == "WARPGROUP" and not form.split:
                alongs = directions if size == 2 else ["BY_TERM"] * 2
                kinds = next(boxes) if view == "Patches" else ["Matrices"] * 2
                feeds.append(
                    [SimpleNamespace(kind=k) for k in map(compiler.template, kinds, alongs)]
                )
            for feed in feeds:
                largest, run = gemm_shapes.is_largest(tiling, form), next(runs)
                terms, run = (
                    (99, run if tiling.columns == 192 else run + run % 2)
                    if largest
                    else (10 ** (2 + turn % 2 * 4), run)
                )
                found = products((999, 999), terms, reads, size, (1, run), feed)
                if gemm_shapes.can_run(tiling, found, form):
                    kernel = gemm_shapes.kernel(tiling, found, form, form.dtype, card)
                    yield ", ".join((view, *kernel.arguments))


def stencils(name):
    """For each real dtype in turn, the most taps and channels, with and without wide loads."""
    filters = ((1, 3, 3), (4, 3, 3), (3, 5, 5), (1, 7, 7), (2, 1, 9), (1, 9, 9))
    types = itertools.cycle([*dtypes.REALS, dtypes.FLOAT32])
    for (k, r, s), aligned, dtype in zip(
        filters * 2, [True] * 6 + [False] * 6, types, strict=False
    ):
        x, w = np.ones((1, 64, 64), dtype), np.ones((k, 1, r, s), dtype)
        problem = gk.conv2d(x, w, padding="same", out=Inspect).job.problem
        if not stencil_shapes.obstacle(problem):
            patch = compiler.template("Patch", *stencil_shapes.patch_of(problem, name, aligned))
            lanes = [32 if aligned else 1] * (name == "w")
            yield ", ".join(map(compiler.spelling, (dtype, dtype, patch, 1, *lanes)))


def smalls(capability):
    sides = ((4, 4, 4, False), (24, 24, 24, False), (31, 7, 18, False), (4, 32, 13, True))
    sides += ((16, 16, 8, True), (31, 9, 18, False), (16, 15, 31, True))
    for (i, dtype), (*mnk, one_y) in itertools.product(enumerate(dtypes.FLOATING), sides):
        plain = small_shapes.Stored(dtype, i % 2 == 1)
        other = plain._replace(conjugated=dtype.kind == "c")
        stored = (plain, other, other, plain, plain)
        shape = small_shapes.shape_of(*mnk, stored, one_y, i % 3 > 0, capability)
        yield ", ".join(map(compiler.spelling, shape.arguments))


def maps(formula, dense):
    for t, form in itertools.product(REALS, ("HostScalar", "DeviceScalar", "Dense")):
        yield f"{formula}, {t}, " + f"Dense<{t}>, " * dense + f"{form}<{t}>, {form}<{t}>"


#: By file and kernel, the template arguments of its variants.
VARIANTS = {
    ("common/copy.cu", "copy"): [
        *(f"{a}, {b}" for a, b in itertools.permutations(FLOATING, 2)),
        *(f"{a}, {b}" for a, b in zip(itertools.cycle(FLOATING), INTEGERS)),
        *(f"{t}, {t}" for t in ("u8", "u16", "u32", "u64", "u128", "f32", "f64", "c64", "c128")),
    ],
    ("common/add_parts.cu", "add_parts"): [*(f"{t}, 1" for t in FLOATING), "bf16, 4", "f64, 2"],
    ("common/sum.cu", "sum"): [*WIDENED, "f16, f32", "bf16, f32"],
    ("rbf/inverse_multiquadric.cu", "map"): [
        *maps("InverseMultiquadric", 1),
        *(v for wrt in ("X", "MU", "BETA") for v in maps(f"InverseMultiquadricGrad<WRT_{wrt}>", 2)),
    ],
    ("common/sparse.cu", "sparse_product"): ["f64"],
    ("rbf/elementwise.cu", "map"): [
        f"{formula}, {t}, {f'Dense<{t}>, ' * dense}HostScalar<{t}>"
        for kernel, t in zip(RADIAL, itertools.cycle(REALS))
        for formula, dense in ((f"Rbf<{kernel}>", 1), (f"RbfGrad<{kernel}, true>", 2))
    ],
    ("rbf/narrow.cu", "narrow_sum"): [
        *(
            narrow("Multiquadric", t, 2, 3, 0, s)
            for t in ("f32", "f64")
            for s in ("SHIFTED", "BY_AXIS")
        ),
        *(narrow(kernel, t, 3, 1, 0) for kernel in RADIAL for t in ("f32", "f64")),
        *(
            narrow("ThinPlateSpline", t, dims, columns, power)
            for t, (dims, columns), power in itertools.product(
                ("f32", "f64"), ((1, 8), (2, 1), (2, 3), (4, 4), (8, 1), (8, 8)), (0, 1)
            )
        ),
    ],
    ("rbf/wide.cu", "pair_matrix"): [
        f"{kernel}, {t}, {last}, {last}"
        for kernel, t, last in zip(
            RADIAL, itertools.cycle(REALS), itertools.cycle([*LAYOUTS, "false"])
        )
    ],
    ("rbf/wide.cu", "wide_sum"): [
        f"{kernel}, {t}, false" for kernel in RADIAL[1:8:2] for t in ("f32", "f64")
    ],
    ("rbf/moments.cu", "moments"): ["f32, 1", "f32, 2", "f64, 1", "f64, 2"],
    ("rbf/nearest.cu", "nearest"): LAYOUTS,
    ("rbf/local_fit.cu", "local_fit"): [f"{kernel}, true" for kernel in RADIAL] + ["Cubic, false"],
    ("conv/direct.cu", "direct"): list(directs("yx")),
    ("conv/fold.cu", "fold_edges"): FLOATING,
    ("conv/fold.cu", "fold_columns"): REALS,
    ("conv/direct_weights.cu", "direct_weights"): list(directs("w")),
    ("conv/im2col.cu", "im2col"): [f"{last}, {pair}" for last in LAYOUTS for pair in WIDENED],
    ("conv/im2col.cu", "relayout"): [f"{last}, {t}" for last in LAYOUTS for t in FLOATING],
    ("conv/im2col.cu", "col2im"): [f"{last}, {t}" for last in LAYOUTS for t in FLOATING],
    ("conv/spectra.cu", "spectral_products"): ["c64", "c128"],
    ("conv/stencil.cu", "stencil"): list(stencils("y")),
    ("conv/stencil.cu", "stencil_weights"): list(stencils("w")),
    ("conv/repack.cu", "repack"): ["u16, 8, 2, 4", "u16, 1, 16, 4", "u32, 4, 1, 1", "u64, 2, 4, 2"],
    ("gemm/patches.cu", "gemm"): list(gemms("Patches", 90)),
    ("gemm/strided.cu", "gemm"): list(gemms("Strided", 90))[::7],
    ("matmul/resize.cu", "resize"): ["u16", "u32"],
    ("matmul/outer.cu", "outer"): [
        *(f"{t}, {t}, {t}" for t in FLOATING),
        "f16, f16, f32",
        "Conjugate<c64>, c64, c64",
        "c128, Conjugate<c128>, c128",
    ],
    ("matmul/small.cu", "small"): list(smalls(90)),
    ("matmul/vector.cu", "sum_down"): VECTORS,
    ("matmul/vector.cu", "sum_along"): VECTORS,
    ("optim/lars.cu", "lars_squares"): LARS,
    ("optim/lars.cu", "lars_rates"): ["256"],
    ("optim/lars.cu", "lars_update"): LARS,
}


@pytest.mark.parametrize(
    ("source", "kernel", "target"),
    [
        (source, kernel, target)
        for source, kernel in VARIANTS
        for target in ("sm_90a", "sm_75", "sm_80", "sm_120")
        if (kernel, target) != ("gemm", "sm_75")
    ],
)
def test_kernels_compile_cleanly(source, kernel, target):
    variants = VARIANTS[source, kernel]
    if kernel == "gemm" and target != "sm_90a":  # one for each format, from Ampere on
        portable = {v.split(", ")[1]: v for v in gemms(variants[0].split(",")[0], 80)}
        variants = portable.values()
    elif target != "sm_90a":  # bfloat16 has the most code that depends on the target
        variants = list(smalls(int(target[3:])))[1::5] if kernel == "small" else variants
        variants = [next((v for v in variants if "bf16" in v), variants[0])]
    text = compiler.source_text(source)
    for variant in variants:
        cubin, _, log = compiler.compile_kernel(text, f"{kernel}<{variant}>", target)
        assert cubin.startswith(b"\x7fELF")
        assert "warning" not in log, log
        if target == "sm_90a":  # the registers are budgeted for Hopper
            assert not re.search(r"[1-9]\d* bytes spill", log), (variant, log)
            assert "Performance Loss" not in log, (variant, log)
            # The two roles trade registers, and would wait forever for any that the block lacked.
            trades = re.search(r"Shape<[^>]*, 1>", variant)
            assert not trades or "Used 128 registers" in log, (variant, log)


def test_the_manual_has_a_view_that_compiles():
    view = re.search(r"```cpp\n.*?\n(.*?)```", (ROOT / "docs/gemm.md").read_text(), re.DOTALL)[1]
    kernel = f"gemm<{next(gemms('Hankel', 90))}>"
    compiled = compiler.compile_kernel(
        compiler.source_text("gemm/core.cuh") + view, kernel, "sm_90a"
    )
    assert "warning" not in compiled.log


def test_the_build_for_racecheck_changes_the_core_alone():
    texts = compiler.source_text, sanitizer.for_racecheck(compiler.source_text)
    changed = {name for name, _ in VARIANTS if texts[0](name) != texts[1](name)}
    assert changed == {name for name, kernel in VARIANTS if kernel == "gemm"}


def test_no_kernel_is_left_out():
    text = "".join(path.read_text() for path in compiler.SOURCES.rglob("*.cu*"))
    defined = re.findall(r"__global__ void __launch_bounds__\(.*?\)\s+(\w+)\(", text)
    assert len(defined) == text.count("__global__")
    assert set(defined) == {kernel for _, kernel in VARIANTS}
