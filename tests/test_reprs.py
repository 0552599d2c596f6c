"""Reports, strategy lists and interpolators read well, as text and as HTML."""

import pickle
from xml.etree import ElementTree

import numpy as np
import pytest

import gpukit as gk
from gpukit.verify import Report, Row

CORNERS = [[0, 0], [0, 1], [1, 0], [1, 1], [0.5, 0.25]]


def parsed(value):
    """The rows of the table that a notebook shows, and the paragraphs under it."""
    page = ElementTree.fromstring(f"<div>{value._repr_html_()}</div>")
    rows = [[cell.text or "" for cell in row] for row in page.iter("tr")]
    return rows, [paragraph.text for paragraph in page.iter("p")]


def test_a_report():
    report = Report(
        (
            Row("conv2d", "a<b>", "float16", "direct", True, 0.5, ""),
            Row("conv2d", "a<b>", "float32", "direct", False, 7.0, "dx & dw differ"),
            Row("lars", "small", "float32", "auto", True, 0.125, ""),
        ),
        "a GPU",
    )
    rows, notes = parsed(report)
    assert rows == [
        ["family", "problem", "strategy", "float16", "float32"],
        ["conv2d", "a<b>", "direct", "0.50", "FAIL"],
        ["lars", "small", "auto", "", "0.12"],
    ]
    assert notes[1:] == [
        "FAIL conv2d a<b> float32 direct: dx & dw differ",
        "2 of 3 checks passed on a GPU.",
    ]
    assert repr(report).splitlines() == [
        "family  problem  strategy  float16  float32",
        "conv2d  a<b>     direct       0.50     FAIL",
        "lars    small    auto                  0.12",
        *notes,
    ]


def test_a_strategy_list(xp):
    found = gk.strategies(gk.conv2d, xp.ones((64, 64)), xp.ones((3, 3)), workspace_limit=0)
    (header, *rows), lines = parsed(found)[0], repr(found).splitlines()
    assert header == lines[0].split() == ["name", "available", "workspace", "reason"]
    for strategy, row, line in zip(found, rows, lines[1:], strict=True):
        assert row[:2] == [strategy.name, "yes" if strategy.available else "no"]
        assert row[3] == strategy.reason
        assert line.split() == " ".join(row).split()


def test_a_strategy_list_is_still_a_list():
    found = gk.strategies(gk.matmul, np.ones((2, 3)), np.ones((3, 4)))
    assert isinstance(found, list)
    assert found == list(found) == pickle.loads(pickle.dumps(found))


def test_a_global_interpolator():
    fit = gk.RBFInterpolator(CORNERS, np.arange(10).reshape(5, 2) * 1j, device="cpu")
    residual = f"{fit.residual:.1e}"
    assert repr(fit) == (
        f"<RBFInterpolator: 5 points in 2-D, thin_plate_spline, dense, residual {residual}, "
        "on the host>"
    )
    assert dict(parsed(fit)[0][1:]) == {
        "points": "5 in 2-D",
        "values": "complex128, shape (5, 2)",
        "kernel": "thin_plate_spline",
        "epsilon": "1.0",
        "degree": "1",
        "solver": "dense",
        "residual": residual,
        "runs on": "the host",
    }


@pytest.mark.parametrize("neighbors", [3, 5])
def test_a_local_interpolator(neighbors):
    fit = gk.RBFInterpolator(CORNERS, range(5), neighbors, kernel="gaussian", epsilon=[1, 2])
    facts = dict(parsed(fit)[0])
    assert f"gaussian, {neighbors} neighbors" in repr(fit)
    assert (facts["neighbors"], facts["epsilon"]) == (str(neighbors), "[1. 2.]")
    assert not facts.keys() & {"solver", "residual"}
