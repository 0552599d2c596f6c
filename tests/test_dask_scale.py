"""`gpukit.dask` on several processes, and on more data than memory holds."""

import numpy as np
import pytest
from helpers import assert_close, assert_same_bits, random

import gpukit as gk
from gpukit._core.conv import MODES

da = pytest.importorskip("dask.array")
gkd = pytest.importorskip("gpukit.dask", exc_type=ModuleNotFoundError)
pytestmark = pytest.mark.filterwarnings("ignore:Increasing number of chunks")  # by `da.outer`

CONVOLUTIONS = pytest.mark.parametrize(
    ("name", "filters", "options"),
    [("conv2d", (3, 3), {"padding": "same"}), ("varying_convolve", (2, 3, 3, 3), {})],
    ids=["conv2d", "varying_convolve"],
)


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    distributed = pytest.importorskip("distributed")
    with (
        distributed.LocalCluster(
            n_workers=2,
            threads_per_worker=1,
            processes=True,
            host="127.0.0.1",
            dashboard_address=None,
            scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},  # its status server's free port
            local_directory=tmp_path_factory.mktemp("workers"),
        ) as cluster,
        distributed.Client(cluster, set_as_default=False) as client,
    ):
        yield client


def spread(client, array, chunks):
    """`array` with its chunks dealt out to the two workers in turn."""
    lazy, workers = da.from_array(array, chunks), sorted(client.nthreads())
    blocks = np.empty(lazy.numblocks, object)
    for turn, index in enumerate(np.ndindex(lazy.numblocks)):
        block = lazy.blocks[index].compute()
        future = client.scatter(block, workers=[workers[turn % 2]], hash=False)
        blocks[index] = da.from_delayed(future, block.shape, block.dtype)
    assert len(workers) == 2
    assert all(client.has_what().values())
    return da.block(blocks.tolist())


@CONVOLUTIONS
@pytest.mark.parametrize("mode", MODES)
def test_convolutions_on_a_cluster(client, rng, name, filters, options, mode):
    x, w, plain = random(rng, (20, 23)), random(rng, filters), getattr(gk, name)
    chunked = spread(client, x, ((7, 1, 12), (11, 2, 10)))
    result = client.compute(getattr(gkd, name)(chunked, w, mode=mode, **options)).result()
    terms = plain(abs(x), abs(w), mode=mode, **options)
    assert_close(result, plain(x, w, mode=mode, **options), terms)


def test_rbf_sum_on_a_cluster_has_the_bits_of_one_process(client, rng):
    x, y, weights = random(rng, (30, 2)), random(rng, (50, 2)), random(rng, (50, 3))
    cuts = [(x, (11, 2)), (y, (9, 2)), (weights, (20, 2))]
    lazy = gkd.rbf_sum(*(spread(client, *cut) for cut in cuts), "gaussian")
    result = client.compute(lazy).result()
    assert_close(result, *(gk.rbf_sum(x, y, w, "gaussian") for w in (weights, abs(weights))))
    local = gkd.rbf_sum(*(da.from_array(*cut) for cut in cuts), "gaussian")
    assert_same_bits(result, local.compute(scheduler="sync"))


@pytest.mark.parametrize("neighbors", [None, 12])
def test_evaluate_on_a_cluster(client, rng, neighbors):
    y, x = rng.random((40, 2)), rng.random((50, 2))
    fit = gk.RBFInterpolator(y, rng.random(40), neighbors)
    result = client.compute(gkd.evaluate(fit, spread(client, x, (13, 2)))).result()
    np.testing.assert_allclose(result, fit(x), rtol=0, atol=1e-10, strict=True)


def assert_streams(xp, side, chunk, name, filters, options):
    """Convolve an image of `side` chunks each way, which is made and checked a chunk at a time.

    It is an outer product, so its convolution with a box of ones is the product of two moving sums.
    """
    lines = (np.arange(side * chunk) % np.array([[7], [5]])).astype("float32")
    sums = sum(np.roll(lines, shift, axis=1) for shift in (-1, 0, 1))
    rows, columns = (da.from_array(line, chunk) for line in lines)
    image = da.outer(rows, columns).map_blocks(xp.asarray, meta=xp.empty((0, 0), "float32"))
    lazy = getattr(gkd, name)(image, np.ones(filters, "float32"), mode="wrap", **options)

    def check(block, block_id):
        assert type(block) is xp.ndarray
        exact = np.outer(*sums.reshape(2, side, chunk)[(0, 1), block_id])
        assert_close(block, exact)
        return np.ones((1, 1))

    checked = lazy.map_blocks(check, chunks=(1, 1), meta=np.empty((0, 0)))
    assert checked.sum().compute(scheduler="sync") == side**2


@CONVOLUTIONS
def test_chunks_that_move_to_the_device_as_they_are_needed(xp, name, filters, options):
    assert_streams(xp, 3, 16, name, filters, options)


@CONVOLUTIONS
def test_only_a_band_of_chunks_is_held_at_once(name, filters, options):
    from dask.callbacks import Callback

    held = []

    def weigh(key, result, graph, state, worker):
        held.append(sum(getattr(value, "nbytes", 0) for value in state["cache"].values()))

    with Callback(posttask=weigh):
        assert_streams(np, 24, 32, name, filters, options)
    assert 0 < max(held) < np.empty((24 * 32,) * 2, "float32").nbytes / 4


@pytest.mark.gpu
@pytest.mark.large
@CONVOLUTIONS
def test_an_image_larger_than_the_memory_pools_limit(cupy, name, filters, options):
    pool = cupy.cuda.MemoryPool()
    pool.set_limit(2**27)  # half of the image
    with cupy.cuda.using_allocator(pool.malloc):  # for this thread, which runs every task
        with pytest.raises(MemoryError):
            cupy.empty((32 * 256,) * 2, "float32")
        assert_streams(cupy, 32, 256, name, filters, options)
    assert pool.total_bytes() > 0
