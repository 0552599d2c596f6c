"""What `gpukit.dask` does at the call: checks, laziness and the names of its results."""

import doctest
import inspect
import subprocess
import sys

import numpy as np
import pytest
import scipy.interpolate
from helpers import ROOT, assert_same_bits, random

import gpukit as gk

da = pytest.importorskip("dask.array")
gkd = pytest.importorskip("gpukit.dask", exc_type=ModuleNotFoundError)

BOX, GRID, LINE = np.ones((3, 3)), np.ones((2, 2, 3, 3)), [[0.0], [1.0], [2.0]]


def unreadable(*shape, dtype=float):
    """An array that fails the test if any chunk of it is computed."""
    ones = da.ones(shape, dtype=dtype, chunks=2)
    return ones.map_blocks(lambda _: pytest.fail("a chunk was computed"), meta=ones._meta)


def test_nothing_is_computed_at_the_call():
    image, points = unreadable(6, 5), unreadable(7, 1)
    assert gkd.conv2d(image, unreadable(3, 3), unreadable(1)).shape == (4, 3)
    assert gkd.varying_convolve(image, unreadable(2, 2, 3, 3)).chunks == image.chunks
    assert gkd.rbf_sum(points, points, unreadable(7, 3), "cubic", unreadable(1)).shape == (7, 3)
    assert gkd.evaluate(gk.RBFInterpolator(LINE, [1, 2, 4]), points).chunks == points.chunks[:1]


@pytest.mark.parametrize(
    ("name", "x", "rest", "options"),
    [
        ("conv2d", (2, 2), [BOX], {}),
        ("conv2d", (2, 5, 5), [np.ones((1, 3, 3, 3))], {}),
        ("conv2d", (5, 5), [BOX, [1, 2]], {}),
        ("conv2d", (5, 5), [None], {}),
        ("conv2d", (5, 5), [np.array([["a"]])], {}),
        ("conv2d", (5, 5), [BOX], {"mode": "edge"}),
        ("conv2d", (5, 5), [BOX], {"strategy": "quick"}),
        ("varying_convolve", (5,), [GRID], {}),
        ("varying_convolve", (5, 5), [GRID, ([3, 1], [1, 3])], {}),
        ("rbf_sum", (5, 2), [LINE, [1, 2, 3], "cubic"], {}),
        ("rbf_sum", (5, 1), [LINE, [1, 2], "cubic"], {}),
        ("rbf_sum", (5, 1), [LINE, [1, 2, 3], "quartic"], {}),
    ],
)
def test_errors_are_those_of_the_plain_call(name, x, rest, options):
    with pytest.raises((TypeError, ValueError)) as plain:
        getattr(gk, name)(np.ones(x), *rest, **options)
    with pytest.raises(plain.type) as chunked:
        getattr(gkd, name)(unreadable(*x), *rest, **options)
    assert str(chunked.value) == str(plain.value)


@pytest.mark.parametrize("name", ["conv2d", "varying_convolve", "rbf_sum"])
def test_arguments_are_those_of_the_plain_call_less_out(name):
    plain, chunked = (
        [(p.name, p.kind, p.default) for p in inspect.signature(f).parameters.values()]
        for f in (getattr(gk, name), getattr(gkd, name))
    )
    assert chunked == [parameter for parameter in plain if parameter[0] != "out"]


def test_evaluate_checks_its_arguments():
    fit = gk.RBFInterpolator(LINE, [1, 2, 4])
    with pytest.raises(TypeError, match=r"must be a gpukit\.RBFInterpolator, got scipy"):
        gkd.evaluate(scipy.interpolate.RBFInterpolator(LINE, [1, 2, 4]), unreadable(4, 1))
    with pytest.raises(ValueError, match="2-dimensional"):
        gkd.evaluate(fit, unreadable(4))
    with pytest.raises(ValueError, match="to have length 1"):
        gkd.evaluate(fit, unreadable(4, 2))
    with pytest.raises(TypeError, match="x must be real"):
        gkd.evaluate(fit, unreadable(4, 1, dtype=complex))


def test_a_bad_target_can_be_found_in_the_whole_array():
    x = np.ones((10, 1))
    x[7] = np.nan
    lazy = gkd.evaluate(gk.RBFInterpolator(LINE, [1, 2, 4], neighbors=2), da.from_array(x, 5))
    with pytest.raises(ValueError, match=r"(?s)row 2 holds a NaN.*from row 5"):
        lazy.compute()


def test_unknown_chunk_sizes_are_refused():
    x = unreadable(6, 6)
    with pytest.raises(ValueError, match=r"x\.compute_chunk_sizes\(\)"):
        gkd.conv2d(x[x[:, 0] > 0], BOX)


@pytest.mark.parametrize("mode", ["constant", "wrap"])
def test_masked_entries_are_refused(mode):
    x = da.ma.masked_equal(da.eye(6, chunks=3), 1)
    with pytest.raises(ValueError, match="masked entries"):
        gkd.conv2d(x, BOX, padding="same", mode=mode).compute()


def test_chunks_report_no_progress():
    calls = []
    fit = gk.RBFInterpolator(LINE, [1, 2, 4], progress=lambda *step: calls.append(step))
    calls.clear()
    gkd.evaluate(fit, da.ones((6, 1), chunks=2)).compute()
    assert not calls
    fit(LINE)
    assert calls


def test_different_calls_in_one_graph_keep_their_own_results(rng):
    x, w, grid = da.from_array(random(rng, (8, 8)), 3), random(rng, (3, 3)), random(rng, GRID.shape)
    fits = [gk.RBFInterpolator(LINE, d) for d in ([1, 2, 4], [4, 2, 2])]
    ways = [{}, {"flip": True}, {"stride": 2}, {"dilation": 2}, {"mode": "wrap"}, {"bias": [1]}]
    blends = [{}, {"form": "gather"}, {"blend": "nearest"}, {"nodes": ([0, 7], [0, 7])}]
    lazies = [
        *(gkd.conv2d(x, w, padding=1, **way) for way in ways),
        *(gkd.varying_convolve(x, grid, **way) for way in blends),
        *(gkd.rbf_sum(x, x, x, *way) for way in (["cubic"], ["linear"], ["linear", 2])),
        *(gkd.evaluate(fit, x[:, :1]) for fit in fits),
    ]
    for together, lazy in zip(da.compute(*lazies), lazies, strict=True):
        assert_same_bits(together, lazy.compute(scheduler="sync"))


def test_a_result_is_the_callers_to_change():
    points = da.ones((4, 1), dtype="float16", chunks=2)
    assert gkd.rbf_sum(points[:2], points, points, "gaussian").compute().flags.writeable


@pytest.mark.parametrize("name", gkd.__all__)
def test_docstring_examples(name):
    [example] = doctest.DocTestFinder().find(getattr(gkd, name), name, globs={"gk": gk, "np": np})
    outcome = doctest.DocTestRunner().run(example)
    assert outcome.attempted > 0
    assert outcome.failed == 0


def test_without_dask_the_import_says_what_to_install():
    code = "import sys; sys.modules['dask'] = None; import gpukit.dask"
    done = subprocess.run([sys.executable, "-c", code], cwd=ROOT, capture_output=True, text=True)
    assert "gpukit.dask needs gpukit's dask extra" in done.stderr.splitlines()[-1]
