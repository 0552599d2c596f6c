import numpy as np
import pytest
import scipy.ndimage
from helpers import FLOATING, assert_close, assert_equal, on, random, wide
from hypothesis import given, settings
from hypothesis import strategies as st

import gpukit as gk
from gpukit._core.conv import MODES

PADS = {"reflect": "symmetric", "mirror": "reflect", "nearest": "edge"}


def weight_maps(nodes, size, blend):
    pixels = np.arange(size)
    if blend == "nearest":
        return np.eye(len(nodes))[:, abs(pixels[:, None] - np.array(nodes)).argmin(axis=1)]
    return np.array([np.interp(pixels, nodes, row) for row in np.eye(len(nodes))])


def by_definition(x, filters, nodes, form, blend, mode):
    """A whole convolution for each node."""
    maps = [weight_maps(*pair, blend) for pair in zip(nodes, x.shape[-2:], strict=True)]
    (h, w), (r, s), total = x.shape[-2:], filters.shape[2:], 0
    pads = [(0, 0)] * (x.ndim - 2) + [(n - 1 - n // 2, n // 2) for n in (r, s)]
    for i, j in np.ndindex(filters.shape[:2]):
        t = np.outer(maps[0][i], maps[1][j])
        padded = np.pad(t * x if form == "scatter" else x, pads, PADS.get(mode, mode))
        blurred = sum(
            filters[i, j, r - 1 - a, s - 1 - b] * padded[..., a : a + h, b : b + w]
            for a, b in np.ndindex(r, s)
        )
        total = total + (blurred if form == "scatter" else t * blurred)
    return total


positions = st.lists(st.integers(-8, 150), min_size=1, max_size=3, unique=True).map(
    lambda v: sorted(p / 4 for p in v)
)


@pytest.mark.parametrize("strategy", ["auto", "fft"])
@settings(max_examples=40)
@given(
    shape=st.tuples(st.integers(1, 2), st.integers(1, 40), st.integers(1, 40)),
    taps=st.sampled_from([(3, 4), (1, 4), (6, 5)]),
    nodes=st.tuples(positions, positions),
    form=st.sampled_from(["scatter", "gather"]),
    blend=st.sampled_from(["linear", "nearest"]),
    mode=st.sampled_from(MODES),
    dtype=st.sampled_from(FLOATING),
)
def test_the_definition_and_its_adjoints(
    xp, strategy, shape, taps, nodes, form, blend, mode, dtype
):
    rng = np.random.default_rng(3)
    x, filters, dout = (random(rng, s, dtype) for s in (shape, (*map(len, nodes), *taps), shape))
    how = {"nodes": nodes, "form": form, "blend": blend, "mode": mode}
    exact = by_definition(wide(x), wide(filters), **how)
    adjoints = gk.varying_convolve_grad(*map(wide, (dout, x, filters)), **how)
    for operand, adjoint in zip((x, filters), adjoints, strict=True):
        assert np.vdot(adjoint, wide(operand)) == pytest.approx(
            np.vdot(wide(dout), exact), abs=1e-9
        )
    sizes = [abs(wide(array)) for array in (dout, x, filters)]
    terms = (by_definition(*sizes[1:], **how), *gk.varying_convolve_grad(*sizes, **how))
    arrays = on(xp, dout, x, filters)
    results = (
        gk.varying_convolve(*arrays[1:], **how, strategy=strategy),
        *gk.varying_convolve_grad(*arrays, **how, strategy=strategy),
    )
    for result, value, size in zip(results, (exact, *adjoints), terms, strict=True):
        assert result.dtype == dtype
        assert_close(result, value, size + size.max() * (strategy == "fft"))


def test_the_two_forms_on_an_impulse(xp):
    impulse, filters = on(xp, [[0, 0, 1.0, 0, 0]], [[[[1, 2, 3]], [[10, 20, 30]]]])
    nodes = on(xp, [0], [1, 3])
    assert_equal(gk.varying_convolve(impulse, filters, nodes), [[0, 5.5, 11, 16.5, 0]])
    assert_equal(gk.varying_convolve(impulse, filters, nodes, form="gather"), [[0, 1, 11, 30, 0]])
    assert_equal(
        gk.varying_convolve_grad(impulse, impulse, filters, nodes, wrt="x"), [[0, 3, 11, 10, 0]]
    )


def test_each_node_returns_its_own_filter(xp, rng):
    x, filters, nodes = np.zeros((13, 17)), random(rng, (2, 3, 3, 5)), ([3, 9], [2, 8, 14])
    x[np.ix_(*nodes)] = 1
    result = wide(gk.varying_convolve(*on(xp, x, filters), nodes))
    for (i, row), (j, column) in ((a, b) for a in enumerate(nodes[0]) for b in enumerate(nodes[1])):
        assert_equal(result[row - 1 : row + 2, column - 2 : column + 3], filters[i, j])


def test_one_filter_everywhere_is_ndimages_convolution(xp, rng):
    x, psf = random(rng, (150, 300)), random(rng, (4, 4))
    result = gk.varying_convolve(on(xp, x), np.broadcast_to(psf, (3, 2, 4, 4)), mode="mirror")
    assert_close(
        result, *(scipy.ndimage.convolve(f(x), f(psf), mode="mirror") for f in (np.asarray, abs))
    )


@pytest.mark.parametrize("form", ["scatter", "gather"])
def test_one_nan_reaches_only_its_window(xp, form):
    x = np.ones((2, 20, 20))
    x[0, 9, 9] = np.nan
    result = gk.varying_convolve(on(xp, x), xp.ones((4, 4, 4, 4))[..., 1:, :], form=form)
    assert np.isnan(wide(result)).sum((1, 2)).tolist() == [12, 0]


def test_agreement_with_pylops(rng, monkeypatch):
    monkeypatch.setenv("CUPY_PYLOPS", "0")
    signal = pytest.importorskip("pylops.signalprocessing")
    x, filters, nodes = random(rng, (21, 26)), random(rng, (3, 2, 5, 3)), ([3, 9, 15], [4, 20])
    theirs = signal.NonStationaryConvolve2D(x.shape, filters, *nodes)
    np.testing.assert_allclose(gk.varying_convolve(x, filters, nodes), theirs @ x, atol=1e-12)
    np.testing.assert_allclose(
        gk.varying_convolve_grad(x, x, filters, nodes, wrt="x"), theirs.H @ x, atol=1e-12
    )


def test_empty_images_and_refusals(xp):
    filters = xp.ones((2, 2, 3, 3))
    assert gk.varying_convolve(xp.ones((0, 5)), filters).shape == (0, 5)
    assert_equal(gk.varying_convolve_grad(*[xp.ones((0, 5, 5))] * 2, filters, wrt="filters"), 0)
    for options, message in [
        ({"x": xp.ones(5)}, r"x must have shape \(..., H, W\)"),
        ({"filters": filters[0]}, "filters must have shape"),
        ({"nodes": [[0, 1]]}, "nodes must be a pair"),
        ({"nodes": np.array(1)}, "nodes must be a pair"),
        ({"nodes": ([0, 1], [0, 1, 2])}, "must give 2 real columns"),
        ({"nodes": ([1, 1], [0, 1])}, "rows of nodes must be finite and increasing"),
        ({"form": "both"}, "form must be one of"),
        ({"blend": "cubic"}, "blend must be one of"),
    ]:
        with pytest.raises(ValueError, match=message):
            gk.varying_convolve(**{"x": xp.ones((5, 5)), "filters": filters, **options})
    for rows in (None, ["a", "b"]):
        with pytest.raises(TypeError, match=r"^nodes\[0\] "):
            gk.varying_convolve(xp.ones((5, 5)), filters, (rows, [0, 1]))
