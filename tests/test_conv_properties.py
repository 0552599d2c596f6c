"""Random convolutions of both kinds against the definition, cut into chunks of every size."""

from unittest import mock

import conv_oracle
import numpy as np
import pytest
from helpers import FLOATING, assert_close, on, random, wide
from hypothesis import assume, given, settings
from hypothesis import strategies as st

import gpukit as gk
from gpukit._core.conv import MODES

WRT = ("x", "w", "bias")


def pairs(low, high):
    return st.tuples(st.integers(low, high), st.integers(low, high))


@pytest.mark.parametrize("strategy", ["im2col", "direct", "implicit_gemm", "fft"])
@settings(max_examples=60)
@given(
    sizes=st.tuples(*[st.integers(1, 3)] * 4),
    image=pairs(1, 9),
    taps=pairs(1, 4),
    tiles=st.none() | pairs(1, 4),
    geometry=st.fixed_dictionaries(
        {
            "stride": pairs(1, 3),
            "dilation": pairs(1, 2),
            "padding": st.tuples(pairs(0, 5), pairs(0, 5)),
            "mode": st.sampled_from(MODES),
            "flip": st.booleans(),
        }
    ),
    layout=st.sampled_from(["NCHW", "NHWC"]),
    dtype=st.sampled_from(FLOATING),
    room=st.sampled_from([1, 4, 30, 200, 10**6]),
)
def test_every_pass(xp, strategy, sizes, image, taps, tiles, geometry, layout, dtype, room):
    rng, (n, g, c, k) = np.random.default_rng(1), sizes
    x_shape, w_shape = (n, g * c, *image), (g, *(tiles or (1, 1)), c, *taps, k)
    assume(strategy != "implicit_gemm" or "complex" not in dtype)
    spacing = [geometry[key] for key in ("stride", "padding", "dilation")]
    outputs = conv_oracle.output_size(x_shape, w_shape, *spacing)
    assume(all(o >= t for o, t in zip(outputs, w_shape[1:3], strict=True)))
    arrays = [random(rng, s, dtype) for s in (x_shape, w_shape, (g * k,), (n, g * k, *outputs))]
    exact = conv_oracle.all_passes(*map(wide, arrays), **geometry)
    terms = conv_oracle.all_passes(*(abs(wide(array)) for array in arrays), **geometry)

    def planes(array):
        return array.transpose(0, 2, 3, 1) if layout == "NHWC" else array

    def filters(array):
        return (
            array
            if tiles
            else planes(array[:, 0, 0].transpose(0, 4, 1, 2, 3).reshape(-1, c, *taps))
        )

    f, f_grad = (
        (gk.local_share_conv2d, gk.local_share_conv2d_grad)
        if tiles
        else (gk.conv2d, gk.conv2d_grad)
    )
    options = {**geometry, "layout": layout, **({} if tiles else {"groups": g})}
    x, w, bias, dy = on(xp, planes(arrays[0]), filters(arrays[1]), arrays[2], planes(arrays[3]))
    if room < 30:  # which keeps the count of chunks modest
        assume(n * g * outputs[0] * outputs[1] <= 60 * room)
    needs = [
        gk.strategies(call, *arguments, **options, workspace_limit=0)
        for call, arguments in ((f, (x, w)), (f_grad, (dy, x, w)))
    ]
    limit = room * max(s.workspace_bytes for listed in needs for s in listed if s.name == strategy)
    options |= {"strategy": strategy, "workspace_limit": limit}
    with (
        mock.patch("gpukit._numpy.conv._BLOCK_BYTES", 100 * room),
        mock.patch("gpukit._numpy.planes._FEWEST_OUTPUTS", 1 if strategy == "direct" else 10**9),
    ):
        y, gradients = f(x, w, bias, **options), f_grad(dy, x, w, bias, **options, wrt=WRT)
    forms = (planes, planes, filters, np.asarray)
    # A transform's errors follow the whole image, even the pixels and taps that no sum contains.
    norms = [np.linalg.norm(wide(array).ravel()) for array in arrays]
    spread = [norms[0] * norms[1], norms[3] * norms[1], norms[3] * norms[0], 0]
    for result, form, value, size, more in zip(
        (y, *gradients), forms, exact, terms, spread, strict=True
    ):
        assert result.dtype == dtype
        assert_close(result, form(value), form(size) + more * (strategy == "fft"))
