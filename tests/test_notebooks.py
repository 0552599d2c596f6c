"""The example notebooks run from top to bottom, and are stored without outputs."""

import re

import pytest
from helpers import ROOT
from kernel import execute, printed, shown

nbformat = pytest.importorskip("nbformat")

EXAMPLES = ROOT / "examples"


def run_notebook(name, scratch):
    for package in ("matplotlib", "skimage"):
        pytest.importorskip(package, reason="the examples extra is not installed")
    pytest.importorskip("ipywidgets")
    cells = execute(nbformat.read(EXAMPLES / f"{name}.ipynb", 4), EXAMPLES, scratch)
    outputs = [output for cell in cells for output in cell]
    assert len(shown(outputs, "image/png")) == 1
    assert "<table>" in shown(outputs, "text/html")[0]
    return printed(outputs, "stdout")


@pytest.mark.parametrize("path", sorted(EXAMPLES.glob("*.ipynb")), ids=lambda path: path.name)
def test_stored_without_outputs(path):
    notebook = nbformat.read(path, 4)
    nbformat.validate(notebook)
    assert "widgets" not in notebook.metadata
    assert not any(cell.get("outputs") or cell.get("execution_count") for cell in notebook.cells)


def test_terrain(tmp_path):
    error, spread, sinking = map(
        float, re.findall(r"([\d.]+) m", run_notebook("terrain", tmp_path))
    )
    assert error < spread / 4
    assert sinking == pytest.approx(3, abs=0.02)


def test_deblur(tmp_path):
    output = run_notebook("deblur", tmp_path)
    blurred, one_psf, grid = map(float, re.findall(r"PSNR ([\d.]+) dB", output))
    assert blurred < one_psf < grid - 1
