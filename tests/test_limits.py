"""Sizes past a stated limit are refused at once, and large ones within the limits work."""

import tracemalloc

import numpy as np
import pytest
from helpers import ROOT, assert_close, on, random, wide
from scipy.signal import convolve2d, correlate2d

import gpukit as gk
from gpukit._ops import limits


def fit(ones, points, dims, **options):
    return gk.RBFInterpolator(ones(points, dims), ones(points), **options)


#: By limit, a call just past it. `ones` makes arrays that take no memory.
BEYOND = {
    "AXES": lambda ones: gk.matmul(ones(*[1] * 33), ones(1, 1)),
    "PADDED_SIDE": lambda ones: gk.conv2d(ones(3, 3), ones(1, 1), stride=2**40 + 1),
    "FILTER_SIDE": lambda ones: gk.conv2d(ones(3, 3), ones(1, 2**26 + 1), padding="same"),
    "FILTER_TAPS": lambda ones: gk.varying_convolve(ones(3, 3), ones(1, 1, 2**15, 2**15 + 1)),
    "NODES": lambda ones: gk.varying_convolve(ones(3, 3), ones(2**20 + 1, 1, 3, 3)),
    "VARYING_SIDE": lambda ones: gk.varying_convolve(ones(1, 2**28 + 1), ones(1, 1, 3, 3)),
    "FFT_PADDING": lambda ones: gk.conv2d(
        ones(1, 1), ones(1, 1), padding=2**26, stride=2**26, strategy="fft"
    ),
    "FFT_COPIES": lambda ones: gk.conv2d(
        ones(2, 2), ones(1, 1), padding=2**10, mode="wrap", strategy="fft"
    ),
    "POINTS": lambda ones: fit(ones, 2**30 + 1, 2, neighbors=5),
    "DIMENSIONS": lambda ones: fit(ones, 10, 2**16 + 1, kernel="linear"),
    "DEGREE": lambda ones: fit(ones, 100, 1, degree=28),
    "TERMS": lambda ones: fit(ones, 10**6, 10, degree=7),
    "NEIGHBORS": lambda ones: fit(ones, 10**6, 2, neighbors=20_001),
}
LIMITS = {name: value for name, value in vars(limits).items() if isinstance(value, limits.Limit)}


def refusal(xp, call, error):
    """The message of a call that fails having allocated next to nothing."""
    one = xp.ones((), "float32")
    gk.conv2d(one.reshape(1, 1), one.reshape(1, 1), strategy="fft")  # imports what is needed
    tracemalloc.start()
    try:
        with pytest.raises(error) as caught:
            call(lambda *shape: xp.broadcast_to(one, shape))
        assert tracemalloc.get_traced_memory()[1] < 2**20
    finally:
        tracemalloc.stop()
    return str(caught.value)


@pytest.mark.parametrize("name", LIMITS)
def test_a_size_past_its_limit_is_refused_at_once(xp, name):
    what, most, advice = LIMITS[name]
    message = refusal(xp, BEYOND[name], ValueError)
    assert message.startswith(f"{what} is limited to {limits.spell(most)}, got ")
    assert message.endswith(advice)


def test_a_strategy_past_its_own_limit_is_listed_as_unavailable(xp):
    one = xp.ones((1, 1))
    listed = {s.name: s for s in gk.strategies(gk.conv2d, one, one, padding=2**26, stride=2**26)}
    assert listed["im2col"].available
    assert not listed["fft"].available
    assert listed["fft"].reason.startswith(f"{limits.FFT_PADDING.what} is limited to")


@pytest.mark.parametrize("name", LIMITS)
def test_the_manual_states_each_limit(name):
    what, most, _ = LIMITS[name]
    page = (ROOT / "docs/limits.md").read_text().replace("`", "").lower()
    assert f"| {what} | {limits.spell(most)} |" in page


@pytest.mark.parametrize(
    "call",
    [
        lambda ones: gk.conv2d(ones(2**22, 2**22), ones(3, 3)),
        lambda ones: gk.conv2d(ones(2**22, 2**22), ones(3, 3), strategy="fft"),
        lambda ones: gk.varying_convolve(ones(2**20, 2**12, 2**12), ones(2, 2, 3, 3)),
        lambda ones: gk.rbf_matrix(ones(2**22, 2), ones(2**22, 2), "linear"),
        lambda ones: gk.matmul(ones(2**22, 1), ones(1, 2**22)),
    ],
    ids=["conv2d", "fft", "varying_convolve", "rbf_matrix", "matmul"],
)
def test_a_result_that_cannot_fit_is_refused_at_once(xp, call):
    assert "64 TiB" in refusal(xp, call, MemoryError)


@pytest.mark.parametrize("strategy", ["auto", "fft"])
def test_filters_of_127_by_131(xp, rng, strategy):
    shapes = (160, 162), (127, 131), (34, 32)
    arrays = [random(rng, shape, "float32") for shape in shapes]
    x, w, dy = on(xp, *arrays)
    results = gk.conv2d(x, w, strategy=strategy), *gk.conv2d_grad(dy, x, w, strategy=strategy)

    def passes(x, w, dy):
        return correlate2d(x, w, "valid"), convolve2d(w, dy), correlate2d(x, dy, "valid")

    exact, terms = passes(*map(wide, arrays)), passes(*(abs(wide(a)) for a in arrays))
    for result, value, size in zip(results, exact, terms, strict=True):
        assert_close(result, value, size.max() if strategy == "fft" else size)


def test_varying_filters_of_127_by_127(xp, rng):
    x, psf = rng.random((20, 24), "float32"), rng.random((127, 127), "float32")
    blurred = gk.varying_convolve(*on(xp, x, np.broadcast_to(psf, (2, 2, 127, 127))))
    assert_close(blurred, convolve2d(wide(psf), wide(x))[63:83, 63:87])


def test_the_highest_degree_and_many_dimensions(rng):
    line = np.cos(np.linspace(0, np.pi, 100))[:, None]
    curve = gk.RBFInterpolator(line, line[:, 0] ** 3, degree=limits.DEGREE.most)
    np.testing.assert_allclose(curve([[0.5]]), 0.125, rtol=1e-6)
    cloud, values = rng.random((30, 5000)), rng.random(30)
    np.testing.assert_allclose(gk.RBFInterpolator(cloud, values, kernel="linear")(cloud), values)


def test_an_absurd_degree_in_many_dimensions_is_refused():
    with pytest.raises(ValueError, match="data points are required"):
        gk.RBFInterpolator(np.ones((3, 5000)), np.ones(3), degree=1e300)
