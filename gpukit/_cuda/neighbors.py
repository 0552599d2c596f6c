"""Nearest neighbours on a GPU, through a balanced k-d tree built by sorting."""

import cupy
import numpy as np

from gpukit._core.boxes import ceil_div
from gpukit._core.types import Array
from gpukit._cuda import arrays, kernels

_LEAF, _CANDIDATE_BYTES = 32, 16
#: `NOBODY` in cuda_src/rbf/nearest.cu.
_NOBODY = 2**31 - 1
#: The blocks that run at once when their lists of candidates are too long for shared memory.
_SPILLING_BLOCKS = 1024


class Tree:
    """A search tree over finite float64 points `(n, dims)`."""

    def __init__(self, points: Array) -> None:
        n, dims = points.shape
        depth = (ceil_div(n, _LEAF) - 1).bit_length()
        leaves = 2**depth
        leaf_size = ceil_div(n, leaves)
        # Repeating a few points makes all the nodes of a level equally large: rows of one array.
        order = cupy.arange(leaves * leaf_size)
        coordinates = arrays.contiguous(points.T).take(order % n, axis=1)
        boxes = arrays.empty((2 * leaves, 2, dims), np.float64)
        for level in range(depth + 1):
            nodes = 2**level
            by_node = coordinates.reshape(dims, nodes, -1)
            low, high = by_node.min(axis=2), by_node.max(axis=2)
            boxes[nodes : 2 * nodes, 0], boxes[nodes : 2 * nodes, 1] = low.T, high.T
            if level < depth:
                numbers = cupy.arange(nodes)
                keys = by_node[(high - low).argmax(axis=0), numbers]
                moves = (keys.argsort(axis=1) + numbers[:, None] * keys.shape[1]).ravel()
                order, coordinates = order[moves], coordinates.take(moves, axis=1)
        self._held = coordinates, cupy.where(order < n, order, _NOBODY).astype(np.int32), boxes
        self._struct = kernels.by_value(
            [*(a.data.ptr for a in self._held), dims, leaves, leaf_size]
        )

    def nearest(self, targets: Array, k: int, below: Array = None) -> Array:
        """The `k` nearest points to each target, by index. Ties go to the lower index.

        With `below`, a target sees only the points before its entry there: at least half of them.
        """
        count, size = len(targets), k * _CANDIDATE_BYTES
        found = arrays.empty((count, k), np.int32)
        if count:
            fits = size <= kernels.most_shared()
            blocks = min(count, 2**30 if fits else _SPILLING_BLOCKS)
            spill = None if fits else arrays.empty((blocks, size), np.uint8)
            arguments = (found, arrays.contiguous(targets), below, count, k, self._struct, spill)
            kernels.load("rbf/nearest.cu", "nearest", fits)(
                (blocks,), (32,), arguments, size * fits
            )
        return found
