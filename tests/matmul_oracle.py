"""The definition of a product and its gradients, and operands in odd layouts."""

import numpy as np
from helpers import on


def oracle(x, y, dout, transpose_x, transpose_y, alpha):
    """(out, dx, dy) by broadcasting everything and summing afterwards."""
    a = x[None] if x.ndim == 1 else x.mT if transpose_x else x
    b = y[:, None] if y.ndim == 1 else y.mT if transpose_y else y
    out = alpha * (a @ b)
    full = dout.reshape(out.shape) * np.conj(alpha)

    def summed(gradient, shape):
        gradient = gradient.sum(tuple(range(gradient.ndim - len(shape))))
        return gradient.sum(tuple(i for i, n in enumerate(shape) if n == 1), keepdims=True)

    da, db = summed(full @ b.mT.conj(), a.shape), summed(a.mT.conj() @ full, b.shape)
    dx, dy = da.mT if transpose_x else da, db.mT if transpose_y else db
    return out.reshape(dout.shape), dx.reshape(x.shape), dy.reshape(y.shape)


def in_some_layout(xp, array, rng):
    """The values of `array` on a device, with permuted, spread or reversed axes."""
    order = rng.permutation(array.ndim) if rng.random() < 0.5 else np.arange(array.ndim)
    steps = rng.choice([1, 1, 1, 1, 2, -1], array.ndim).tolist()
    index = (*(slice(None, None, step) for step in steps), ...)
    room = np.zeros(
        [n * abs(step) for n, step in zip(array.transpose(order).shape, steps, strict=True)],
        array.dtype,
    )
    room[index] = array.transpose(order)
    return on(xp, room)[index].transpose(np.argsort(order).tolist())
