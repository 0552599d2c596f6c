"""2,000 random problems, by every available strategy."""

import numpy as np
import pytest
from draws import Draw, problem
from families import EVERY_FAMILY
from helpers import on, random
from scipy.interpolate import RBFInterpolator

import gpukit as gk

pytestmark = pytest.mark.stress

FITS = 100
EACH = (2000 - FITS) // len(EVERY_FAMILY)


@pytest.mark.parametrize("family", EVERY_FAMILY)
def test_against_the_reference(xp, family, scaled):
    problems = [problem(family, number) for number in range(scaled(EACH))]
    report = gk.verify.check(problems, seeds=0, device="cpu" if xp is np else "cuda")
    specs = {p.name: p.spec for p in problems}
    assert report.ok, "\n".join(f"{r} {specs[r.problem]}" for r in report.rows if not r.ok)
    assert {row.problem for row in report.rows} == specs.keys()


def test_fits_against_scipy(xp, scaled):
    for number in range(scaled(FITS)):
        draw = Draw("fit", number)
        n, dims = 30 + draw.size(600), draw.size(4)
        y, x = draw.rng.random((n, dims)), draw.rng.random((draw.size(200), dims))
        d = random(draw.rng, (n, draw.size(3)), draw.pick("float64", "complex128"))
        # Smoothing keeps the condition below about 1e6, so that two solvers can agree.
        options = {
            "kernel": draw.pick("linear", "thin_plate_spline", "cubic", "gaussian", "multiquadric"),
            "epsilon": draw.rng.uniform(1, 3),
            "smoothing": draw.rng.uniform(0.01, 0.1, n),
            "neighbors": (None, None, 15 + draw.size(60))[number % 3],
        }
        how = {"solver": ("dense", "iterative", "auto")[number % 3], "tol": 1e-10}
        fit = gk.RBFInterpolator(
            *on(xp, y, d), **options, **how, device="cpu" if xp is np else "cuda"
        )
        expected = RBFInterpolator(y, d, **options)(x)
        np.testing.assert_allclose(gk.asnumpy(fit(on(xp, x))), expected, 0, 1e-7, err_msg=repr(fit))
