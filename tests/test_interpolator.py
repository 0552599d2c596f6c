import functools
import pickle
import time
import tracemalloc
from unittest import mock

import numpy as np
import pytest
import scipy.interpolate
from helpers import ROOT, assert_same_bits, on, random, wide
from numpy.linalg import LinAlgError
from numpy.testing import assert_allclose
from scipy.linalg import LinAlgWarning

import gpukit as gk
from gpukit._core.rbf import KERNELS
from gpukit._interpolate import global_fit
from gpukit._ops.operands import backend

WAYS = {"dense": {}, "iterative": {"solver": "iterative", "tol": 1e-10}, "local": {"neighbors": 25}}
each_way = pytest.mark.parametrize("way", WAYS.values(), ids=WAYS)


@pytest.fixture
def build(xp):
    return functools.partial(gk.RBFInterpolator, device="cpu" if xp is np else "cuda")


def field(points):
    return np.sin(4 * points[:, 0]) * np.cos(3 * points[:, -1])


def scipys(y, d, **options):
    return scipy.interpolate.RBFInterpolator(
        y, d, **{k: v for k, v in options.items() if k not in ("solver", "tol")}
    )


@pytest.mark.parametrize("kernel", KERNELS[:8])
@pytest.mark.parametrize("neighbors", [None, 15])
def test_every_kernel_gives_scipys_answers(build, rng, kernel, neighbors):
    y, x = rng.random((60, 3)), rng.random((20, 3))
    options = {
        "kernel": kernel,
        "epsilon": 3.0,
        "neighbors": neighbors,
        "smoothing": 1e-3 * rng.random(60),
    }
    assert_allclose(build(y, field(y), **options)(x), scipys(y, field(y), **options)(x), atol=1e-9)


@each_way
def test_complex_columns_gradients_and_refit(build, rng, way):
    y, x = rng.random((400, 2)), rng.random((15, 2))
    d = field(y)[:, None, None] * np.array([[1, 1e-9j], [0, 2 - 1j]]) + y[:, :1, None]
    fit, expected = build(y, d, **way), scipys(y, d, **way)
    assert_allclose(fit(x), expected(x), atol=1e-8, strict=True)
    slopes = np.stack(
        [(expected(x + step) - expected(x - step)) / 2e-7 for step in 1e-7 * np.eye(2)], 1
    )
    assert_allclose(fit.gradient(x), slopes, atol=1e-5, strict=True)
    assert fit.residual is None if "neighbors" in way else 0 < fit.residual < 1e-10
    before = fit(x)
    with mock.patch.multiple(global_fit, Dense=None, Preconditioner=None):  # nothing is made again
        other = fit.refit(y[:, 1] ** 2)
    assert_allclose(other(x), scipys(y, y[:, 1] ** 2, **way)(x), atol=1e-8, strict=True)
    assert_same_bits(fit(x), before)
    assert fit(x[:0]).shape == (0, 2, 2)
    assert fit.refit(np.ones((400, 0))).gradient(x).shape == (15, 2, 0)


@each_way
def test_map_coordinates_work_as_well_as_the_origin(build, rng, way):
    y, x = (rng.integers(0, 2**20, (n, 2)) / 2**10 for n in (400, 20))  # exact when shifted
    d, offset = field(y / 1000), np.array([5e5, 4e6])
    near, far = build(y, d, **way), build(y + offset, d, **way)
    assert_allclose(far(x + offset), near(x), atol=1e-9)


@each_way
def test_an_epsilon_for_each_axis_is_a_change_of_units(build, rng, way):
    y, x, units = rng.random((300, 2)), rng.random((10, 2)), np.array([1000, 0.25])
    plain = build(y, field(y), kernel="matern32", epsilon=8, **way)
    scaled = build(y * units, field(y), kernel="matern32", epsilon=8 / units, **way)
    assert_allclose(scaled(x * units), plain(x), atol=1e-8)
    assert_allclose(scaled.gradient(x * units) * units, plain.gradient(x), atol=1e-6)


def test_results_take_after_the_targets_and_inputs_are_copied(xp, rng):
    y = rng.random((20, 2))
    points, values = on(xp, y, field(y))
    for device in ("auto", "cpu"):
        fit = gk.RBFInterpolator(points, values, device=device)
        assert type(fit(points)) is xp.ndarray
        assert type(fit(y.tolist())) is np.ndarray
    points[...], values[...] = 0, 0
    assert_allclose(fit(y), field(y), atol=1e-12)
    assert_allclose(fit.y, y)


def test_float32_data_is_fitted_in_float64(build):
    y = np.mgrid[:32, :32].reshape(2, -1).T.astype(np.float32)
    fit = build(y, field(y / 8))
    assert fit.residual < 1e-10
    assert_allclose(fit(y[::37]), field(y / 8)[::37], atol=1e-9)


@pytest.mark.parametrize(("n", "dims", "k"), [(700, 2, 50), (300, 3, 1), (33, 1, 33), (200, 6, 9)])
def test_neighbours_are_exact_and_ties_go_to_the_lower_index(xp, rng, n, dims, k):
    points, targets = rng.integers(0, 9, (n, dims)) * 1.0, rng.integers(-4, 22, (40, dims)) / 2
    tree = backend("neighbors", xp is not np).Tree(on(xp, points))
    squares = ((targets[:, None] - points) ** 2).sum(axis=2)
    expected = np.sort(squares.argsort(axis=1, kind="stable")[:, :k], axis=1)
    assert (wide(tree.nearest(on(xp, targets), k)) == expected).all()
    below = rng.integers(max(n // 2, k), n + 1, 40)
    squares[np.arange(n) >= below[:, None]] = np.inf
    expected = np.sort(squares.argsort(axis=1, kind="stable")[:, :k], axis=1)
    assert (wide(tree.nearest(on(xp, targets), k, on(xp, below))) == expected).all()


@pytest.mark.device
def test_neighbourhoods_too_large_for_shared_memory(cupy, rng):
    y, x = rng.random((90, 2)), rng.random((5, 2))
    expected = scipys(y, field(y), neighbors=40, smoothing=1e-3)(x)
    for name, value in (("kernels.most_shared", lambda: 100), ("solvers._MOST_IN_A_BLOCK", 10)):
        with mock.patch(f"gpukit._cuda.{name}", value):
            assert_allclose(gk.RBFInterpolator(y, field(y), 40, 1e-3)(x), expected, atol=1e-11)


def test_targets_in_many_batches(build, rng):
    y, x = rng.random((30, 2)), rng.random((90, 2))
    for module, way in (("local_fit", WAYS["local"]), ("global_fit", {})):
        with mock.patch.multiple(f"gpukit._interpolate.{module}", _HOST_BATCH=500, _GPU_BATCH=500):
            assert_allclose(build(y, field(y), **way)(x), scipys(y, field(y), **way)(x), atol=1e-11)


LINES = np.c_[np.tile(np.arange(150) / 150, 4), np.repeat(np.arange(4) / 3, 150)]


@pytest.mark.parametrize(
    ("points", "options"),
    [
        (LINES, {}),
        (np.random.default_rng(1).random((500, 3)) ** 3, {"kernel": "linear"}),
        (np.repeat(LINES[::3], 2, axis=0), {"smoothing": 1e-3}),
        (LINES[::2], {"kernel": "matern12", "epsilon": 3, "degree": -1}),
    ],
)
def test_the_iterative_solver_on_awkward_points(build, rng, points, options):
    d, calls = field(points) + 1e-3 * random(rng, len(points)), []
    fit = build(
        points,
        d,
        **options,
        solver="iterative",
        progress=lambda done, total: calls.append(done / total),
    )
    assert calls == sorted(calls)
    assert (len(calls) > 5, calls[-1]) == (True, 1)
    assert (fit.solver, fit.residual <= 1e-6) == ("iterative", True)
    assert_allclose(
        fit(points[:30] + 0.01), build(points, d, **options)(points[:30] + 0.01), atol=1e-4
    )


def test_the_residual_is_the_true_misfit(build, rng):
    y = rng.random((500, 2))
    d, design = field(y) + 100 * y[:, 0], np.c_[np.ones(500), y]
    fit = build(y, d, solver="iterative", tol=1e-3)
    detrended = d - design @ np.linalg.lstsq(design, d)[0]
    assert fit.residual == pytest.approx(
        np.linalg.norm(fit(y) - d) / np.linalg.norm(detrended), rel=1e-4
    )
    assert 1e-9 < fit.residual <= 1e-3
    assert fit.refit(design @ [1, 2, 3]).residual < 1e-14
    assert fit.refit(np.zeros(500)).residual == 0
    assert fit.refit(d * 1e200).residual <= 1e-3


def test_ctrl_c_stops_a_fit(build, rng):
    def interrupt(done, total):
        if done > total / 4:
            raise KeyboardInterrupt

    y = rng.random((300, 2))
    with pytest.raises(KeyboardInterrupt):
        build(y, field(y), solver="iterative", progress=interrupt)


def test_auto_iterates_when_dense_is_slow_or_too_large(build, xp, rng):
    y = rng.random((300, 2))
    assert build(y, field(y)).solver == "dense"
    with mock.patch.multiple(global_fit, _HOST_DENSE=200, _GPU_DENSE=200):
        assert build(y, field(y)).solver == "iterative"
        assert build(y, field(y), kernel="matern12", epsilon=9).solver == "dense"
        assert build(y, field(y), degree=-1).solver == "dense"
        assert build(y, field(y), tol=1e-20).solver == "dense"  # after a stall
    with mock.patch.object(backend("arrays", xp is not np), "free_memory", return_value=300**2 * 8):
        assert build(y, field(y), kernel="matern12", epsilon=9).solver == "iterative"


@each_way
def test_repeated_points(build, rng, way):
    y = rng.random((20, 2))
    y[17] = y[4]
    for points, rows in (
        (y, "4 and 17"),
        (np.array([[0, 0], [0, 1], [1, 0], [1, 1], [-0.0, 1]]), "1 and 4"),
    ):
        with pytest.raises(LinAlgError, match=f"rows {rows} of `y`.*`smoothing`"):
            build(points, field(points), **way)
    assert build(y, field(y), smoothing=np.arange(20) == 4, **way)(y[4:5]) == pytest.approx(
        field(y)[4]
    )


@pytest.mark.parametrize("offset", [0, 1e6])
def test_degenerate_geometry(build, offset):
    along = np.linspace(0, 1, 6)
    line = np.c_[along, 0.3 * along + 0.1] + offset
    for solver in ("dense", "iterative"):
        with pytest.raises(LinAlgError, match=r"full column rank \(2/3\).*degenerate"):
            build(line, along**2, solver=solver)
    survey = (
        np.c_[np.tile(np.arange(30), 3), np.repeat([0, 10, 20], 30)] @ [[0.6, 0.8], [-0.8, 0.6]]
        + offset
    )
    with pytest.raises(LinAlgError, match=r"nearest to row 0 of `x`.*more `neighbors`"):
        build(survey, survey[:, 0], neighbors=5)(survey[40:41] + 0.5)


def test_degenerate_geometry_under_coarser_rounding(build):
    along = np.linspace(0, 1, 7)
    line = np.c_[along, 0.3 * along + 0.1]
    for rounded in (line.astype(np.float32), line.round(11), (line + 4e6) - 4e6):
        with pytest.raises(LinAlgError, match="degenerate"):
            build(rounded, along**2)


@pytest.mark.parametrize("neighbors", [None, 10, np.inf])
def test_an_infinite_smoothing_leaves_a_point_out(build, rng, neighbors):
    y, x = rng.random((30, 2)), rng.random((5, 2))
    options = {"neighbors": neighbors, "smoothing": np.where(np.arange(30) % 9, 0, np.inf)}
    assert_allclose(build(y, field(y), **options)(x), scipys(y, field(y), **options)(x), atol=1e-10)


def test_a_small_signal_on_a_large_constant_is_still_fitted(build, rng):
    y = rng.random((300, 2))
    assert_allclose(build(y, field(y) + 1e13, solver="iterative")(y) - 1e13, field(y), atol=0.05)


def test_a_fit_that_misses_its_data_warns(build, rng):
    y = rng.random((50, 2))
    with pytest.warns(
        LinAlgWarning, match="misses its data, with a residual.*larger `epsilon`"
    ) as caught:
        fit = build(y, field(y), kernel="gaussian", epsilon=0.01)
    assert caught[0].filename == __file__
    assert f"{fit.residual:.2g}" in str(caught[0].message)
    with pytest.warns(LinAlgWarning, match="local fit misses its data"):
        build(y, field(y), 40, kernel="gaussian", epsilon=0.01)(y[:3])
    for neighbors in (None, 5):
        with pytest.raises(LinAlgError, match="Singular matrix"):
            build(y, field(y), neighbors, kernel="gaussian", epsilon=0)(y)


def test_a_stalled_iteration(build, rng):
    y = rng.random((300, 2))
    with pytest.raises(LinAlgError, match=r"stalled at a residual of \d"):
        build(y, random(rng, 300), kernel="multiquadric", epsilon=0.5, solver="iterative")


def test_too_large_to_solve_densely(build, rng):
    y, start = rng.random((500_000, 2)), time.perf_counter()
    with pytest.raises(
        MemoryError, match=r"500,000 points needs 1\.819 TiB.*'iterative'.*neighbors"
    ):
        build(y, y[:, 0], solver="dense")
    assert time.perf_counter() - start < 30


def test_refusals(build, rng):
    y = rng.random((10, 2))
    holed = np.where(np.isin(np.arange(10), (6, 8))[:, None], np.nan, y)
    for options, error, message in [
        ({"y": holed}, ValueError, "`y` must be finite, but row 6"),
        ({"d": holed * 1j}, ValueError, "`d` must be finite, but row 6"),
        ({"smoothing": holed[:, 0]}, ValueError, "`smoothing` must be finite, but row 6"),
        ({"y": y * 1j}, TypeError, "y must be real"),
        ({"y": y[:0], "d": y[:0]}, ValueError, "At least 1 data point"),
        ({"kernel": "matern52"}, ValueError, "`epsilon` must be specified"),
        ({"epsilon": np.nan}, ValueError, "`epsilon` must be one finite value"),
        ({"degree": 10**9}, ValueError, "data points are required"),
        ({"degree": -2}, ValueError, "`degree` must be at least -1"),
        ({"neighbors": 0}, ValueError, "`neighbors` must be None or"),
        ({"solver": "lu"}, ValueError, "solver must be one of"),
        ({"solver": "iterative", "degree": -1}, ValueError, "needs a `degree` of at least 1"),
        ({"tol": 0}, ValueError, "tol must be"),
    ]:
        with pytest.raises(error, match=message):
            build(**{"y": y, "d": y, **options})
    with pytest.raises(ValueError, match="`x` must be finite, but row 6"):
        build(y, y, 5)(holed)
    assert np.isnan(build(y, y)(holed)).any(axis=1).nonzero()[0].tolist() == [6, 8]


@each_way
def test_a_pickle_loads_with_or_without_a_gpu(build, rng, way):
    y, x = rng.random((280, 2)), rng.random((5, 2))
    fit = build(y, field(y) * (1 + 2j), **way, progress=lambda done, total: None)
    stored = pickle.dumps(fit)
    assert b"cupy" not in stored
    assert len(stored) < 30_000
    assert_same_bits(pickle.loads(stored)(x), fit(x))
    with mock.patch("gpukit._interpolate.interpolator.gpu_available", return_value=False):
        loaded = pickle.loads(stored)
    assert "on the host" in repr(loaded)
    assert (loaded.residual, loaded.solver) == (fit.residual, fit.solver)
    assert_allclose(loaded(x), fit(x), atol=1e-10)
    assert_allclose(loaded.refit(field(y))(x), fit(x).real, atol=1e-8)


def test_a_pickle_keeps_added_attributes_and_silence(rng):
    y = rng.random((20, 2))
    fit = gk.RBFInterpolator(y, field(y), progress=False)
    fit.units = "metres"
    loaded = pickle.loads(pickle.dumps(fit))
    assert (loaded.units, loaded._progress) == ("metres", False)


def test_format_1_still_opens_and_later_formats_are_refused():
    *fits, x, expected = pickle.loads((ROOT / "tests/data/interpolators_v1.pickle").read_bytes())
    for fit, values in zip(fits, expected, strict=True):
        assert_allclose(fit(x), values, atol=1e-12)
    with pytest.raises(ValueError, match="stored in format 2"):
        fit.__setstate__(fit.__getstate__() | {"format_version": 2})


def test_evaluation_on_the_host_has_bounded_memory(rng):
    y, x = rng.random((200, 2)), rng.random((60_000, 2))
    for way in ({}, {"neighbors": 30}):
        fit = gk.RBFInterpolator(y, field(y), **way, device="cpu")
        tracemalloc.start()
        fit(x)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert peak < 40 * 2**20
