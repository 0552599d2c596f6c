"""Finding arrays that share memory."""

import itertools
from unittest import mock

import numpy as np
import pytest

from gpukit._core import memory


def random_view(rng, whole):
    index = []
    for length in whole.shape:
        start, count = rng.integers(length), rng.choice([0, 1, 2, length], p=[0.02, 0.5, 0.2, 0.28])
        index.append(slice(start, start + count, rng.integers(1, 3)))
    flips = tuple(slice(None, None, rng.choice([1, -1])) for _ in whole.shape)
    return whole[tuple(index)][flips].transpose(rng.permutation(whole.ndim))


def test_random_views_agree_with_numpy(rng):
    buffer, outcomes = np.zeros(360, "float32"), set()
    wholes = [buffer.reshape(4, 9, 10), buffer.reshape(12, 30), buffer.view("f2").reshape(4, 9, 20)]
    for _ in range(1500):
        kinds = rng.integers(rng.integers(1, 4), size=rng.integers(2, 6))
        views = [random_view(rng, wholes[kind]) for kind in kinds]
        pairs = itertools.combinations(range(len(views)), 2)
        shared = [(i, j) for i, j in pairs if np.shares_memory(views[i], views[j])]
        assert memory.find_overlap(list(map(memory.region, views))) in (shared or [None])
        outcomes.add(bool(shared))
    assert outcomes == {True, False}


@pytest.mark.parametrize(
    "cut",
    [
        lambda a: list(a),
        lambda a: list(a.T),
        lambda a: list(a[::-1].T),
        lambda a: [a[i::2, j] for i in range(2) for j in range(1000)],
        lambda a: list(a.reshape(10, 100, 1000)[:, :50].T),
    ],
    ids=["rows", "columns", "reversed", "half columns", "planes"],
)
def test_slices_of_one_array_are_not_compared_in_pairs(cut):
    regions = list(map(memory.region, cut(np.empty((1000, 1000), "float32"))))
    bounds = mock.patch.object(
        memory.Region, "bounds", autospec=True, side_effect=memory.Region.bounds
    )
    with bounds as counted:
        assert memory.find_overlap(regions) is None
    assert counted.call_count < 10 * len(regions)
    assert memory.find_overlap([*regions, regions[7]]) == (7, len(regions))
