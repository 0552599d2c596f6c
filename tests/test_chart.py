"""The README's chart shows the figures in docs/performance.md."""

import pytest

from benchmarks import publish

pytest.importorskip("matplotlib", reason="the examples extra is not installed")
from benchmarks import chart


def test_it_reads_wins_and_losses_as_they_are_published(tmp_path, monkeypatch):
    monkeypatch.setattr(publish, "PAGE", tmp_path / "page.md")
    publish.PAGE.write_text("<!-- lars -->\n<!-- end -->\n")
    ratios = [0.125, None, 1500.0]
    publish.write([{"table": "lars", "card": "a", "job": "b", "speed-up": r} for r in ratios])
    lines = chart.speedups(publish.PAGE.read_text())
    assert lines == {"LARS": [0.125, 1500.0]}
    (dots,) = chart.draw(lines).axes[0].collections
    assert dots.get_offsets()[:, 0].tolist() == [0.125, 1500.0]


def test_it_is_up_to_date():
    digest = chart.digest(chart.speedups(publish.PAGE.read_text()))
    assert digest.encode() in chart.CHART.read_bytes(), "run `python -m benchmarks.chart`"
