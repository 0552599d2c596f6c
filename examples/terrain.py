"""Rebuild the Jacksboro fault elevation model from scattered samples, in one global fit.

A GPU fits 90% of its 138,632 points; a CPU fits a smaller sample. The error on a held-out 10% is
set beside that of SciPy, which at this size can only fit each target's neighbours.
"""

import argparse
import time
from typing import Any

import numpy as np
import scipy.interpolate
from matplotlib import cbook
from matplotlib.colors import LightSource
from matplotlib.figure import Figure

import gpukit as gk

CPU_SAMPLES, NEIGHBORS, METRES_PER_DEGREE = 8000, 50, 111_195


def load() -> tuple[np.ndarray, np.ndarray]:
    """The grid's eastings and northings `(rows, columns, 2)`, and its elevations, in metres."""
    dem: Any = cbook.get_sample_data("jacksboro_fault_dem.npz")
    elevation, north = dem["elevation"].astype(float), max(dem["ymin"], dem["ymax"])
    rows, columns = np.indices(elevation.shape)
    east = (dem["xmin"] + columns * dem["dx"]) * np.cos(np.radians(north))
    return METRES_PER_DEGREE * np.stack([east, north - rows * dem["dy"]], axis=-1), elevation


def draw(grid: np.ndarray, terrain: np.ndarray, gradient: np.ndarray, samples: int) -> Figure:
    """The rebuilt terrain beside its slope."""
    figure = Figure(figsize=(12, 5.4), layout="constrained")
    left, right = figure.subplots(1, 2, sharey=True)
    width, height = np.ptp(grid, axis=(0, 1))
    extent = (0, width / 1000, 0, height / 1000)
    shade = LightSource().hillshade(terrain, dx=width / grid.shape[1], dy=height / grid.shape[0])
    figure.colorbar(left.imshow(terrain, cmap="gist_earth", extent=extent), label="elevation (m)")
    left.imshow(shade, cmap="gray", alpha=0.35, extent=extent)
    left.set(title=f"Jacksboro fault (USGS), from {samples:,} points", xlabel="km", ylabel="km")
    slope = np.degrees(np.arctan(np.linalg.norm(gradient, axis=-1)))
    figure.colorbar(right.imshow(slope, cmap="magma", extent=extent), label="slope (degrees)")
    right.set(title="Slope, from the interpolant's exact gradient", xlabel="km")
    return figure


def main() -> None:
    """Fit, compare and plot."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("figure", nargs="?", default="terrain.png", help="where to save the figure")
    path, on_gpu = parser.parse_args().figure, gk.gpu_available()
    print("Device:", "the GPU, through CuPy" if on_gpu else "the CPU (`gpukit info` says why)")
    grid, elevation = load()
    points, heights = grid.reshape(-1, 2), elevation.ravel()
    held_out, known = np.split(
        np.random.default_rng(0).permutation(len(points)), [len(points) // 10]
    )
    known = known if on_gpu else known[:CPU_SAMPLES]
    print(f"Fitting {len(known):,} points, and predicting {len(held_out):,} others")

    def trial(label: str, interpolator: Any, **options: Any) -> Any:
        start = time.perf_counter()
        surface = interpolator(points[known], heights[known], **options)
        error = np.sqrt(np.mean((surface(points[held_out]) - heights[held_out]) ** 2))
        print(f"{label:<24} RMS error {error:.3f} m in {time.perf_counter() - start:.1f} s")
        return surface

    surface = trial("gpukit, one global fit", gk.RBFInterpolator, solver="iterative")
    trial(f"SciPy, neighbors={NEIGHBORS}", scipy.interpolate.RBFInterpolator, neighbors=NEIGHBORS)
    print(surface)

    shown = grid if on_gpu else grid[::2, ::2]
    targets = shown.reshape(-1, 2)
    terrain, gradient = surface(targets).reshape(shown.shape[:2]), surface.gradient(targets)
    draw(shown, terrain, gradient.reshape(shown.shape), len(known)).savefig(path, dpi=110)
    print(f"Saved {path}")


if __name__ == "__main__":
    main()
