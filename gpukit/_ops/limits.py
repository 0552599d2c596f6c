"""The sizes that are refused at once, on either path. docs/limits.md lists them.

Beyond each, a call would build tables or loop out of all proportion to its data, or overflow an
index. Work that is merely large is never refused.
"""

from typing import NamedTuple


class Limit(NamedTuple):
    """The most that there may be of something, and what to do instead."""

    what: str
    most: int
    advice: str

    def check(self, got: int, where: str) -> None:
        """Refuse more than the most. `where` names the argument."""
        if got > self.most:
            raise ValueError(
                f"{self.what} is limited to {spell(self.most)}, got {spell(got)} in {where}; "
                f"{self.advice}"
            )


def spell(count: int) -> str:
    """A count for people to read."""
    if count >= 2**20 and count.bit_count() == 1:
        return f"2**{count.bit_length() - 1}"
    return f"{count:,}" if count < 2**64 else "over 2**64"


#: NumPy's own limit on broadcasting.
AXES = Limit("the number of axes", 32, "merge some with reshape")

#: Kernels index the padded image in 64 bits, and multiply an index by a tile count.
PADDED_SIDE = Limit("a padded side, a stride or a dilation", 2**40, "use a smaller one")
#: The host keeps tables with an entry for each tap, node or pixel along an axis.
FILTER_SIDE = Limit("a filter's side", 2**26, "convolve with pieces of it and add the results")
FILTER_TAPS = FILTER_SIDE._replace(what="a filter's area", most=2**30)
NODES = Limit("the number of nodes along an axis", 2**20, "use a coarser grid of filters")
VARYING_SIDE = Limit("the side of an image with varying filters", 2**28, "convolve it in pieces")
#: A transform writes out all the padding, even where stride and dilation skip it.
FFT_PADDING = Limit("the padding of an axis with strategy='fft'", 2**26, "use strategy='auto'")
FFT_COPIES = FFT_PADDING._replace(
    what="the number of copies of an image in its padding with strategy='fft'", most=2**20
)

#: The neighbour search indexes the points in 32 bits.
POINTS = Limit("the number of points", 2**30, "fit each region on its own")
DIMENSIONS = Limit("the number of dimensions", 2**16, "project the points onto fewer")
#: Within the unit cube, x**28 is within 1e-8 of a lower polynomial, which is rank deficiency.
DEGREE = Limit("the polynomial's degree", 27, "no points determine a higher one in float64")
TERMS = Limit("the number of monomials", 10_000, "lower `degree`")
#: One target's system then takes 3 GB.
NEIGHBORS = Limit("the size of a neighbourhood", 20_000, "use None for one global fit")
