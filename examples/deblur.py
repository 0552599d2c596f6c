"""Blur the Hubble deep field with PSFs that worsen toward the corners, and undo it.

Richardson-Lucy restores the image, with the whole grid of PSFs and with the central one alone.
Least squares then recovers the grid from the sharp and blurred pair.
"""

import argparse
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from scipy.sparse.linalg import LinearOperator, lsqr
from skimage.color import rgb2gray
from skimage.data import hubble_deep_field
from skimage.metrics import peak_signal_noise_ratio
from tqdm.auto import trange

import gpukit as gk

GRID, SIDE, NOISE, ITERATIONS, MODE = 5, 15, 0.002, 40, "reflect"


def aberrated_psfs() -> np.ndarray:
    """Gaussians that widen, and stretch away from the centre, with distance from it."""
    v, u = np.indices((SIDE, SIDE)) - SIDE // 2
    psfs = np.empty((GRID, GRID, SIDE, SIDE), np.float32)
    for i, j in np.ndindex(GRID, GRID):
        offset = complex(j - GRID // 2, i - GRID // 2) / (GRID // 2)
        turned = (u + 1j * v) * np.exp(-1j * np.angle(offset))
        along, across = 1 + 1.2 * abs(offset), 1 + 0.2 * abs(offset)
        psfs[i, j] = np.exp(-((turned.real / along) ** 2 + (turned.imag / across) ** 2) / 2)
    return psfs / psfs.sum(axis=(2, 3), keepdims=True)


def richardson_lucy(observed: Any, psfs: np.ndarray, label: str) -> np.ndarray:
    """Multiply the estimate by the back-projected ratio of the data to its own blur."""
    filters = gk.asarray(psfs)

    def back_project(image: Any) -> Any:
        return gk.varying_convolve_grad(image, image, filters, mode=MODE, wrt="x")

    estimate, sensitivity = observed, back_project(np.ones_like(observed))
    for _ in trange(ITERATIONS, desc=label, mininterval=0.5, disable=None):
        ratio = observed / gk.varying_convolve(estimate, filters, mode=MODE)
        estimate = estimate * back_project(ratio) / sensitivity
    return gk.asnumpy(estimate)


def recover_psfs(sharp: Any, observed: Any, shape: tuple[int, ...]) -> np.ndarray:
    """Solve for the filters. The products run on the arrays' device, and SciPy steers them."""
    blur = gk.linear_operator(gk.varying_convolve, sharp, np.empty(shape), mode=MODE, wrt="filters")

    def on_host(product: Any) -> Any:
        return lambda vector: gk.asnumpy(product(gk.asarray(vector.astype(np.float32))))

    operator = LinearOperator(blur.shape, on_host(blur.matvec), on_host(blur.rmatvec), dtype=float)
    return lsqr(operator, gk.asnumpy(observed).ravel(), atol=0, btol=0, iter_lim=60)[0].reshape(
        shape
    )


def draw(images: dict[str, np.ndarray], grids: dict[str, np.ndarray]) -> Figure:
    """A corner of each image, and each grid of PSFs as a mosaic."""
    figure = Figure(figsize=(12, 8.4), layout="constrained")
    axes = figure.subplots(2, 3).T.ravel()
    for ax, (title, image) in zip(axes, images.items(), strict=False):
        ax.imshow(np.sqrt(image[:200, :200]), cmap="gray", vmin=0.15, vmax=1)
        ax.set(title=title, xticks=(), yticks=())
    for ax, (title, psfs) in zip(axes[len(images) :], grids.items(), strict=True):
        ax.imshow(psfs.swapaxes(1, 2).reshape(GRID * SIDE, -1), cmap="magma", vmin=0, vmax=0.1)
        ax.set(title=title, xticks=(), yticks=())
    return figure


def main() -> None:
    """Blur, restore and recover."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("figure", nargs="?", default="deblur.png", help="where to save the figure")
    path, on_gpu = parser.parse_args().figure, gk.gpu_available()
    print("Device:", "the GPU, through CuPy" if on_gpu else "the CPU (`gpukit info` says why)")
    sharp, psfs = rgb2gray(hubble_deep_field()).astype(np.float32), aberrated_psfs()
    sharp = sharp if on_gpu else sharp[:512, :512]
    noise = np.random.default_rng(0).normal(0, NOISE, sharp.shape).astype(np.float32)
    blurred = gk.asnumpy(gk.varying_convolve(gk.asarray(sharp), psfs, mode=MODE))
    observed = gk.asarray(np.maximum(blurred + noise, np.float32(1e-4)))

    central, images = psfs[GRID // 2, GRID // 2][None, None], {"Hubble deep field (NASA)": sharp}
    for label, image in {
        "Blurred": gk.asnumpy(observed),
        "Restored with one PSF": richardson_lucy(observed, central, "one PSF"),
        "Restored with the grid": richardson_lucy(observed, psfs, "the grid"),
    }.items():
        title = f"{label}: PSNR {peak_signal_noise_ratio(sharp, image, data_range=1):.2f} dB"
        print(title)
        images[title] = image

    recovered = recover_psfs(gk.asarray(sharp), observed, psfs.shape)
    error = np.linalg.norm(recovered - psfs) / np.linalg.norm(psfs)
    print(f"Recovered the PSFs to within {error:.1%}")
    draw(images, {"The PSFs": psfs, f"Recovered, to within {error:.1%}": recovered}).savefig(
        path, dpi=100
    )
    print(f"Saved {path}")


if __name__ == "__main__":
    main()
