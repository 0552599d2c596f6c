"""Ordinary convolution."""

from typing import Any

from gpukit._core import checks
from gpukit._core.job import Operand
from gpukit._core.types import Array
from gpukit._ops.conv_checks import Filters, Padding, Pair, operators
from gpukit._ops.dispatch import run


def conv2d(
    x: Array,
    w: Array,
    bias: Array = None,
    *,
    stride: Pair = 1,
    padding: Padding = 0,
    dilation: Pair = 1,
    groups: int = 1,
    mode: str = "constant",
    flip: bool = False,
    layout: str = "NCHW",
    precision: str = "full",
    strategy: str = "auto",
    workspace_limit: int | None = None,
    out: Array = None,
) -> Any:
    """Cross-correlate images with a bank of filters.

    Parameters
    ----------
    x : array_like
        Real or complex images, ``(N, C, H, W)`` or ``(N, H, W, C)``. `N` may be left out.
    w : array_like
        Filters, ``(K, C / groups, R, S)`` for "NCHW" and ``(K, R, S, C / groups)`` for "NHWC".
        A 2-D `x` with a 2-D `w` is one image and one filter.
    bias : array_like, optional
        ``(K,)``, added to each output channel.
    stride, dilation : int or (int, int)
        The steps between windows, and between the taps of a window.
    padding : int, (h, w), ((top, bottom), (left, right)), "valid", "same" or "full"
        "same" gives ``ceil(size / stride)`` outputs, with an odd pixel of padding going after.
    groups : int
        Splits the channels and the filters into this many independent convolutions.
    mode : {"constant", "reflect", "mirror", "nearest", "wrap"}
        What fills the padding, as in `scipy.ndimage`. "constant" is zeros.
    flip : bool
        Reverses the filters, which gives true convolution.
    layout : {"NCHW", "NHWC"}
        The order of the axes of `x`, `w` and the result.
    precision : {"full", "tf32"}
        "tf32" lets a GPU cut float32 operands to 11 significant bits, for speed.
    strategy : str
        "auto", or a name that `strategies` lists.
    workspace_limit : int, optional
        The most bytes of scratch GPU memory to use. The default is 256 MiB, or the strategy's
        smallest step if that needs more.
    out : array, optional
        Receives the result.

    Returns
    -------
    array
        ``(N, K, OH, OW)`` or ``(N, OH, OW, K)``, less the axes that `x` left out.

    See Also
    --------
    conv2d_grad, local_share_conv2d

    Examples
    --------
    >>> gk.conv2d(np.ones((3, 4)), np.ones((3, 3)), padding="same")
    array([[4., 6., 6., 4.],
           [6., 9., 9., 6.],
           [4., 6., 6., 4.]])
    """
    geometry = (stride, padding, dilation, groups, mode, flip, layout)
    return run(_FORWARD, (x, w, bias), (*geometry, precision, strategy, workspace_limit), out)


def conv2d_grad(
    dout: Array,
    x: Array,
    w: Array,
    bias: Array = None,
    *,
    stride: Pair = 1,
    padding: Padding = 0,
    dilation: Pair = 1,
    groups: int = 1,
    mode: str = "constant",
    flip: bool = False,
    layout: str = "NCHW",
    precision: str = "full",
    strategy: str = "auto",
    workspace_limit: int | None = None,
    wrt: str | tuple[str, ...] = ("x", "w"),
    out: Array = None,
) -> Any:
    """Compute gradients of ``sum(dout * conv2d(x, w, bias, ...))``; for complex data, adjoints.

    Parameters
    ----------
    dout : array_like
        Of the shape of `conv2d`'s result.
    x, w, bias, stride, padding, dilation, groups, mode, flip, layout
        As for `conv2d`. An operand's own gradient reads only its shape and dtype.
    precision, strategy, workspace_limit
        As for `conv2d`.
    wrt : {"x", "w", "bias"} or a tuple of them
        The gradients to compute. "bias" works whether or not one is given.
    out : array or tuple of arrays, optional
        Receives them. It may be float32 for a 16-bit operand.

    Returns
    -------
    array or tuple of arrays
        One for each name in `wrt`, of that operand's shape.

    Examples
    --------
    >>> x, w = np.arange(6.0).reshape(2, 3), np.ones((2, 2))
    >>> gk.conv2d_grad(np.ones((1, 2)), x, w, wrt="w")
    array([[1., 3.],
           [7., 9.]])
    """
    geometry = (stride, padding, dilation, groups, mode, flip, layout)
    options = (wrt, *geometry, precision, strategy, workspace_limit)
    return run(_GRAD, (dout, x, w, bias), options, out)


def _read_filters(x: Operand, w: Operand, channels_last: bool, groups: Any) -> Filters:
    groups = checks.integer("groups", groups, 1)
    if len(x.shape) == len(w.shape) == 2:
        kernels, channels, *taps = (1, 1, *w.shape)
    elif len(w.shape) != 4:
        axes = "(K, R, S, C / groups)" if channels_last else "(K, C / groups, R, S)"
        raise ValueError(
            f"w must have shape {axes}, or be 2-D with a 2-D x; got w {w.shape} and x {x.shape}"
        )
    elif channels_last:
        kernels, *taps, channels = w.shape
    else:
        kernels, channels, *taps = w.shape
    if kernels % groups:
        raise ValueError(f"groups must divide the {kernels} filters of w, got {groups}")
    return Filters(groups, channels, kernels // groups, tuple(taps))


_FORWARD, _GRAD = operators(_read_filters)
