"""Locally shared convolution: a filter bank for each tile of the output."""

from typing import Any

from gpukit._core.job import Operand
from gpukit._core.types import Array
from gpukit._ops.conv_checks import Filters, Padding, Pair, operators
from gpukit._ops.dispatch import run


def local_share_conv2d(
    x: Array,
    w: Array,
    bias: Array = None,
    *,
    stride: Pair = 1,
    padding: Padding = 0,
    dilation: Pair = 1,
    mode: str = "constant",
    flip: bool = False,
    layout: str = "NCHW",
    precision: str = "full",
    strategy: str = "auto",
    workspace_limit: int | None = None,
    out: Array = None,
) -> Any:
    """Cross-correlate images with a different filter bank in each tile of the output.

    The output is cut into a ``TH x TW`` grid, in which row `i` belongs to tile ``i * TH // OH``.
    Windows cross the borders of tiles. One tile is `conv2d`, and a tile for each pixel is a locally
    connected layer.

    Parameters
    ----------
    x : array_like
        Real or complex images, ``(N, C, H, W)`` or ``(N, H, W, C)``. `N` may be left out.
    w : array_like
        ``(TH, TW, C, R, S, K)`` or, with `G` groups of channels,
        ``(G, TH, TW, C / G, R, S, K / G)``, in either layout.
    bias, stride, padding, dilation, mode, flip, layout
        As for `conv2d`.
    precision, strategy, workspace_limit, out
        As for `conv2d`.

    Returns
    -------
    array
        ``(N, K, OH, OW)`` or ``(N, OH, OW, K)``, without `N` if `x` has none.

    See Also
    --------
    local_share_conv2d_grad

    Examples
    --------
    >>> gains = np.array([1.0, 10.0]).reshape(1, 2, 1, 1, 1, 1)  # left and right
    >>> gk.local_share_conv2d(np.ones((1, 1, 5)), gains)
    array([[[ 1.,  1.,  1., 10., 10.]]])
    """
    geometry = (stride, padding, dilation, None, mode, flip, layout)
    return run(_FORWARD, (x, w, bias), (*geometry, precision, strategy, workspace_limit), out)


def local_share_conv2d_grad(
    dout: Array,
    x: Array,
    w: Array,
    bias: Array = None,
    *,
    stride: Pair = 1,
    padding: Padding = 0,
    dilation: Pair = 1,
    mode: str = "constant",
    flip: bool = False,
    layout: str = "NCHW",
    precision: str = "full",
    strategy: str = "auto",
    workspace_limit: int | None = None,
    wrt: str | tuple[str, ...] = ("x", "w"),
    out: Array = None,
) -> Any:
    """Compute gradients of ``sum(dout * local_share_conv2d(x, w, bias, ...))``.

    Parameters
    ----------
    dout : array_like
        Of the shape of `local_share_conv2d`'s result.
    x, w, bias, stride, padding, dilation, mode, flip, layout
        As for `local_share_conv2d`.
    precision, strategy, workspace_limit, wrt, out
        As for `conv2d_grad`.

    Returns
    -------
    array or tuple of arrays
        One for each name in `wrt`, of that operand's shape. For complex data they are adjoints.

    Examples
    --------
    >>> x, w = np.ones((1, 1, 5)), np.ones((1, 2, 1, 1, 1, 1))
    >>> gk.local_share_conv2d_grad(np.ones((1, 1, 5)), x, w, wrt="w").ravel()
    array([3., 2.])
    """
    geometry = (stride, padding, dilation, None, mode, flip, layout)
    options = (wrt, *geometry, precision, strategy, workspace_limit)
    return run(_GRAD, (dout, x, w, bias), options, out)


def _read_filters(x: Operand, w: Operand, channels_last: bool, groups: None) -> Filters:
    if len(w.shape) not in (6, 7) or 0 in w.shape[:-4]:
        raise ValueError(
            "w must have shape (TH, TW, C, R, S, K) or (G, TH, TW, C / G, R, S, K / G), with at "
            f"least one group and tile; got {w.shape}"
        )
    g, th, tw, c, r, s, k = (1, *w.shape)[-7:]
    return Filters(g, c, k, (r, s), (th, tw))


_FORWARD, _GRAD = operators(_read_filters)
