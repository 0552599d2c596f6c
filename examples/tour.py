"""A tour of gpukit on real data, on a GPU if there is one.

It filters the Hubble deep field with a different filter in each tile, then trains a small network
on handwritten digits with nothing but gpukit's operators, their gradients and LARS.
"""

import argparse
import math
import time
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from skimage.data import hubble_deep_field
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split
from tqdm.auto import tqdm

import gpukit as gk

Arrays = dict[str, Any]

EPOCHS, BATCH, PEAK_RATE = 15, 64, 2.0


def tile_filters() -> dict[str, np.ndarray]:
    """Six 15 x 15 filters."""
    v, u = np.mgrid[-7:8, -7:8]

    def blur(across: float, along: float) -> np.ndarray:
        weights = np.exp(-(((u - v) / across) ** 2 + ((u + v) / along) ** 2) / 4)
        return weights / weights.sum()

    identity = ((u == 0) & (v == 0)).astype(float)
    ring = np.exp(-((np.hypot(u, v) - 6) ** 2))
    return {
        "unchanged": identity,
        "blurred": blur(3, 3),
        "trailed": blur(0.6, 6),
        "defocused": 2 * ring / ring.sum(),
        "sharpened": 3 * identity - 2 * blur(2, 2),
        "point sources": 6 * (blur(1, 1) - blur(3, 3)),
    }


def filter_the_sky(filters: dict[str, np.ndarray]) -> np.ndarray:
    """Apply a 2 x 3 grid of filters to each colour of the image."""
    colours = gk.asarray(hubble_deep_field().transpose(2, 0, 1)[:, None] / np.float32(255))
    bank = np.array(list(filters.values()), np.float32).reshape(2, 3, 1, 15, 15, 1)
    filtered = gk.local_share_conv2d(colours, bank, padding="same", mode="reflect")
    return gk.asnumpy(filtered)[:, 0].transpose(1, 2, 0)


def initial_parameters(rng: np.random.Generator) -> Arrays:
    """A convolution, a locally shared layer with 2 x 2 tiles, and a dense layer."""
    values = {
        "conv": rng.normal(0, 0.6, (16, 1, 3, 3)),
        "conv_bias": rng.normal(0, 1, 16),
        "local": rng.normal(0, 0.15, (2, 2, 16, 3, 3, 24)),
        "local_bias": rng.normal(0, 1, 24),
        "dense": rng.normal(0, 0.1, (24 * 4 * 4, 10)),
    }
    return {name: gk.asarray(value.astype(np.float32)) for name, value in values.items()}


def forward(p: Arrays, images: Any) -> Arrays:
    """The output of every layer. Activations are centred, which keeps training well conditioned."""
    a = {"images": images}
    a["conv"] = gk.conv2d(images, p["conv"], p["conv_bias"], padding=1)
    a["bumps"] = gk.inverse_multiquadric(a["conv"]) - 0.7
    a["local"] = gk.local_share_conv2d(a["bumps"], p["local"], p["local_bias"], stride=2, padding=1)
    a["features"] = (gk.inverse_multiquadric(a["local"]) - 0.7).reshape(len(images), -1)
    a["scores"] = gk.matmul(a["features"], p["dense"])
    return a


def backward(p: Arrays, a: Arrays, dscores: Any) -> Arrays:
    """The gradient of every parameter: the same layers in reverse, each through its `_grad`."""
    g = {}
    d, g["dense"] = gk.matmul_grad(dscores, a["features"], p["dense"])
    d = gk.inverse_multiquadric_grad(d.reshape(a["local"].shape), a["local"])
    d, g["local"], g["local_bias"] = gk.local_share_conv2d_grad(
        d, a["bumps"], p["local"], stride=2, padding=1, wrt=("x", "w", "bias")
    )
    d = gk.inverse_multiquadric_grad(d, a["conv"])
    g["conv"], g["conv_bias"] = gk.conv2d_grad(
        d, a["images"], p["conv"], padding=1, wrt=("w", "bias")
    )
    return g


def train_on_digits() -> list[float]:
    """Train, and return the held-out accuracy after each epoch."""
    digits = load_digits()
    pixels = (digits.images[:, None] / 8 - 0.6).astype(np.float32)
    parts = train_test_split(
        pixels, digits.target, test_size=0.25, stratify=digits.target, random_state=0
    )
    images, held_out = gk.asarray(parts[0]), gk.asarray(parts[1])
    targets = gk.asarray(np.eye(10, dtype=np.float32)[parts[2]])

    rng = np.random.default_rng(0)
    p = initial_parameters(rng)
    optimizer = gk.LARS(p, PEAK_RATE, lars_coeff=0.005)
    accuracies = []
    epochs = tqdm(range(EPOCHS), "training", unit="epoch", mininterval=0.5, disable=None)
    for epoch in epochs:
        optimizer.learning_rate = PEAK_RATE * (1 + math.cos(math.pi * epoch / EPOCHS)) / 2
        order = gk.asarray(rng.permutation(len(images)))
        for start in range(0, len(order) - BATCH + 1, BATCH):
            batch = order[start : start + BATCH]
            a = forward(p, images[batch])
            odds = np.exp(a["scores"] - a["scores"].max(axis=1, keepdims=True))
            dscores = (odds / odds.sum(axis=1, keepdims=True) - targets[batch]) / BATCH
            optimizer.step(backward(p, a, dscores))
        guesses = gk.asnumpy(forward(p, held_out)["scores"]).argmax(axis=1)
        accuracies.append(float(np.mean(guesses == parts[3])))
        epochs.set_postfix_str(f"held-out accuracy {accuracies[-1]:.1%}", refresh=False)
    return accuracies


def draw(sky: np.ndarray, labels: list[str], accuracies: list[float]) -> Figure:
    """The filtered image beside the learning curve."""
    figure = Figure(figsize=(12, 6), layout="constrained")
    left, right = figure.subplots(1, 2, width_ratios=(3, 2))
    left.imshow(
        np.clip(sky, 0, 1) ** 0.8, extent=(0, 3, 2, 0), aspect=1.5 * sky.shape[0] / sky.shape[1]
    )
    for i, label in enumerate(labels):
        left.text(i % 3 + 0.03, i // 3 + 0.06, label, color="white", backgroundcolor="black")
    left.set(title="Hubble deep field (NASA), a filter for each tile", xticks=(1, 2), yticks=(1,))
    left.tick_params(length=0, labelleft=False, labelbottom=False)
    left.grid(color="white", alpha=0.4)
    right.plot(range(1, len(accuracies) + 1), 100 * np.array(accuracies), marker=".")
    right.set(
        title=f"Handwritten digits: {accuracies[-1]:.1%}",
        xlabel="epoch",
        ylabel="held-out accuracy (%)",
    )
    right.grid(alpha=0.3)
    return figure


def main() -> None:
    """Run the tour."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("figure", nargs="?", default="tour.png", help="where to save the figure")
    path, start = parser.parse_args().figure, time.perf_counter()
    on_gpu = gk.gpu_available()
    print("Device:", "the GPU, through CuPy" if on_gpu else "the CPU (`gpukit info` says why)")
    filters = tile_filters()
    sky = filter_the_sky(filters)
    print(
        f"Filtered the Hubble deep field, {sky.shape[1]} x {sky.shape[0]}, in {len(filters)} tiles"
    )
    accuracies = train_on_digits()
    print(f"Held-out accuracy on the digits: {accuracies[-1]:.1%}")
    draw(sky, list(filters), accuracies).savefig(path, dpi=110)
    print(f"Saved {path} after {time.perf_counter() - start:.0f} s")


if __name__ == "__main__":
    main()
