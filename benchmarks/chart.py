"""Draw every speed-up in docs/performance.md, for the README."""

import hashlib
import re

import numpy as np
from matplotlib.figure import Figure

from benchmarks.publish import PAGE

CHART = PAGE.parent / "figures" / "speed.png"
_LABELS = {
    "conv2d": "conv2d, dense layers",
    "conv2d_images": "conv2d, few channels",
    "conv2d_fft": 'conv2d, "fft"',
    "conv2d_cpu": "conv2d on the CPU",
    "interpolation": "RBFInterpolator",
    "interpolation_cpu": "RBFInterpolator on the CPU",
    "lars": "LARS",
    "matmul_odd": "matmul of odd sizes",
    "local_share": "local_share_conv2d",
}
#: A table with more rows than this gets a line for each dtype.
_CROWDED = 20
_WIN, _LOSS = "#0072b2", "#d55e00"


def speedups(page: str) -> dict[str, list[float]]:
    """By the label of a line of the chart, the speed-up of each measurement that has a peer."""
    lines: dict[str, list[float]] = {}
    for name, table in re.findall(r"<!-- (\w+) -->\n(.*?)<!-- end -->", page, re.DOTALL):
        cells = [line[2:-2].split(" | ") for line in table.splitlines() if line.startswith("|")]
        rows = [dict(zip(cells[0], row, strict=True)) for row in cells[2:]]
        found = [
            (row, float(match[1].replace(",", "")))
            for row in rows
            for cell in row.values()
            if (match := re.search(r"(?:^| )(\d[\d.,]*)x$", cell))
        ]
        for row, ratio in found:
            label = _LABELS.get(name, name)
            if len(found) > _CROWDED and "dtype" in row:
                label += f", {row['dtype'].split()[0]}"
            lines.setdefault(label, []).append(ratio)
    return lines


def digest(lines: dict[str, list[float]]) -> str:
    """Stored in the chart, so that a test can tell when it is out of date."""
    return hashlib.sha256(repr(lines).encode()).hexdigest()


def draw(lines: dict[str, list[float]]) -> Figure:
    """A dot for each measurement, on a line for each operator."""
    figure = Figure(figsize=(8, 1 + 0.28 * len(lines)), layout="constrained")
    ax, places = figure.subplots(), range(len(lines))
    for place, ratios in enumerate(map(np.array, lines.values())):
        ax.scatter(ratios, [place] * len(ratios), 22, np.where(ratios < 1, _LOSS, _WIN), alpha=0.6)
    ax.axvline(1, color="black", linewidth=0.8)
    ax.set(xscale="log", ylim=(len(lines) - 0.4, -0.6))
    ax.set_xlabel("The best peer's time over gpukit's; a dot for each measurement")
    ax.set_title("gpukit is slower", loc="left", color=_LOSS, fontsize=10)
    ax.set_title("gpukit is faster", loc="right", color=_WIN, fontsize=10)
    ax.xaxis.set_major_formatter("{x:g}x")
    ax.set_yticks(places, list(lines))
    ax.grid(color="0.9")
    ax.set_axisbelow(True)
    losses = [f"loses {sum(r < 1 for r in ratios)} of {len(ratios)}" for ratios in lines.values()]
    ax.secondary_yaxis("right").set_yticks(places, losses)
    return figure


def main() -> None:
    """Write the chart."""
    lines = speedups(PAGE.read_text())
    draw(lines).savefig(CHART, dpi=100, metadata={"Comment": digest(lines)})


if __name__ == "__main__":
    main()
