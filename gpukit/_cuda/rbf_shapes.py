"""How a kernel sum is shared among threads and blocks: pure functions of the problem."""

from gpukit._core.boxes import ceil_div

#: Up to this many dimensions, targets are held in registers.
NARROW_DIMS = 8
#: The centres are split until there are about this many blocks, which evens out the last wave, but
#: a block keeps enough of them to repay its start.
_BLOCKS = 16384
#: The registers of a lane that may hold its targets and their sums.
_REGISTERS = 96


def narrow_shape(
    dims: int, columns: int, targets: int, itemsize: int, moments: bool
) -> tuple[int, int]:
    """The columns that a block takes, and the targets that a lane holds."""
    chunk = columns if columns <= 4 else 8
    sums = dims if moments else chunk
    per_target = itemsize // 4 * (dims + sums + chunk * moments) + 2 * sums
    held = next(t for t in (8, 4, 2, 1) if t * per_target <= _REGISTERS or t == 1)
    return chunk, held if targets > 64 else 1


def centres_per_block(centres: int, blocks: int, fewest: int = 1024) -> int:
    """For a sum whose targets and columns make `blocks` blocks: whole tiles for every warp."""
    span = max(ceil_div(centres, ceil_div(_BLOCKS, blocks)), fewest)
    return span + -span % 512
