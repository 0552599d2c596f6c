"""Calls whose shapes keep changing, as a long-running service makes."""

import numpy as np

import gpukit as gk

_SIDES = 8, 72
#: Each takes a matrix and a 3 x 3 filter.
CALLS = (
    lambda x, w: gk.inverse_multiquadric_grad(x, x, x[0], wrt=("x", "mu")),
    lambda x, w: gk.rbf(x.T, "gaussian"),
    lambda x, w: gk.rbf_sum(x[:, :2], x.T[:, :2], x[0], "cubic"),
    lambda x, w: gk.conv2d(x, w, padding="same", mode="reflect"),
    lambda x, w: gk.conv2d_grad(x, x, w, padding=1, strategy="im2col"),
    lambda x, w: gk.varying_convolve(x, w[None, None]),
    lambda x, w: gk.matmul(x, x, transpose_y=True),
    lambda x, w: gk.LARS([x.copy()], 0.1).step([x]),
)


def changing_calls(xp, count, seed):
    """Make `count` calls, taking each of `CALLS` in turn, on matrices of random shapes."""
    whole, w = xp.ones((_SIDES[1], _SIDES[1]), "float32"), xp.ones((3, 3), "float32")
    shapes = np.random.default_rng(seed).integers(*_SIDES, (count, 2))
    for i, (height, width) in enumerate(shapes):
        CALLS[i % len(CALLS)](whole[:height, :width], w)
