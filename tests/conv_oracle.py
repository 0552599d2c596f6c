"""Convolution written from its definition, with nothing shared with gpukit."""

import numpy as np

_PAD_MODES = {
    "constant": "constant",
    "reflect": "symmetric",
    "mirror": "reflect",
    "nearest": "edge",
    "wrap": "wrap",
}


def _terms(x_shape, w_shape, stride, padding, dilation, mode, flip):
    """Yields (output row, output column, index into w, input row, input column)."""
    _, th, tw, _, r, s, _ = w_shape
    rows, columns = (
        np.pad(np.arange(1, size + 1), pad, _PAD_MODES[mode]) - 1
        for size, pad in zip(x_shape[2:], padding, strict=True)
    )
    oh, ow = output_size(x_shape, w_shape, stride, padding, dilation)
    for i, j, a, b in np.ndindex(oh, ow, r, s):
        h, w = rows[i * stride[0] + a * dilation[0]], columns[j * stride[1] + b * dilation[1]]
        tap = (r - 1 - a, s - 1 - b) if flip else (a, b)
        if h >= 0 and w >= 0:
            yield i, j, (slice(None), i * th // oh, j * tw // ow, slice(None), *tap), h, w


def output_size(x_shape, w_shape, stride, padding, dilation):
    return tuple(
        (size + sum(pad) - (taps - 1) * spread - 1) // step + 1
        for size, taps, step, pad, spread in zip(
            x_shape[2:], w_shape[4:6], stride, padding, dilation, strict=True
        )
    )


def all_passes(x, w, bias, dy, **geometry):
    """(y, dx, dw, dbias) for NCHW images and filters (G, TH, TW, C, R, S, K)."""
    n, g = len(x), len(w)
    planes, douts = x.reshape(n, g, -1, *x.shape[2:]), dy.reshape(n, g, -1, *dy.shape[2:])
    y, dx, dw = np.zeros_like(douts), np.zeros_like(planes), np.zeros_like(w)
    for i, j, tap, row, column in _terms(x.shape, w.shape, **geometry):
        y[..., i, j] += np.einsum("ngc,gck->ngk", planes[..., row, column], w[tap])
        dx[..., row, column] += np.einsum("ngk,gck->ngc", douts[..., i, j], w[tap].conj())
        dw[tap] += np.einsum("ngc,ngk->gck", planes[..., row, column].conj(), douts[..., i, j])
    return y.reshape(dy.shape) + bias[:, None, None], dx.reshape(x.shape), dw, dy.sum((0, 2, 3))
