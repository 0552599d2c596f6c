"""What only a real GPU can show: streams, synchronisation, huge arrays and memory."""

import os
import subprocess
import sys

import numpy as np
import pytest
from helpers import ROOT, assert_equal

import gpukit as gk

pytestmark = pytest.mark.gpu

HUGE = 2**31 + 64


def stall(cupy):
    """Keep the current stream busy for about half a second."""
    code = (
        'extern "C" __global__ void stall() { for (int i = 0; i < 500; ++i) __nanosleep(1000000); }'
    )
    cupy.RawKernel(code, "stall")((1,), (1,), ())


def test_everything_follows_the_current_stream_and_never_waits(cupy, pytestconfig):
    x, param = cupy.zeros((2, 1024, 1024), "float32")
    box, scale = cupy.ones((3, 3), "float16"), cupy.ones((), "float32")
    optimizer = gk.LARS([param], scale, momentum=0, weight_decay=[0], adapt=False)

    def everything():
        return [
            gk.inverse_multiquadric(x, scale),
            gk.inverse_multiquadric(x.T, 1.0),
            gk.inverse_multiquadric_grad(x, x, 1.0, wrt="beta"),
            gk.matmul(x, x[::-1], alpha=scale),
            gk.conv2d(x, box, workspace_limit=2**22),
            *gk.conv2d_grad(x, x, scale.reshape(1, 1), wrt=("x", "w", "bias")),
            optimizer.step([x.copy()], rescale_grad=scale),
        ]

    with cupy.cuda.Stream(non_blocking=True) as stream:
        cupy.cuda.Device().synchronize()
        everything()
        x.fill(1)  # compiles CuPy's own kernel
        x.fill(0)
        stream.synchronize()
        stall(cupy)
        x.fill(1)
        results = everything()
        assert not stream.done or pytestconfig.getoption("--sanitizer")  # which waits itself
        stream.synchronize()
    expected = [1, 1, -(2**20), 1024, 9, 1, 2**20, 2**20, True, -1]
    for result, value in zip((*results, param), expected, strict=True):
        assert_equal(result, value)


@pytest.fixture
def huge(cupy):
    """float16 zeros past 32-bit indices, with a marker in the last."""
    cupy.get_default_memory_pool().free_all_blocks()
    if cupy.cuda.Device().mem_info[0] < 10 * HUGE:
        pytest.skip("this needs 20 GiB of free GPU memory")
    x = cupy.zeros(HUGE, "float16")
    x[-1] = 3
    yield x
    del x
    cupy.get_default_memory_pool().free_all_blocks()


@pytest.mark.large
def test_past_32_bit_indices(cupy, huge):
    fifth = np.float16(0.2)
    assert_equal(gk.inverse_multiquadric(huge, beta=4)[-2:], [0.25, fifth])
    assert_equal(gk.inverse_multiquadric(huge[::-1], beta=4)[:2], [fifth, 0.25])
    assert_equal(gk.matmul(huge, huge), 9)
    assert_equal(gk.matmul(huge.reshape(-1, 64), cupy.ones(64, "float16"))[-2:], [0, 3])
    image, two = huge.reshape(-1, 64), cupy.full((1, 1), 2, "float16")
    assert_equal(gk.conv2d(image, two)[-1, -2:], [0, 6])
    assert_equal(gk.conv2d_grad(image, image, two, wrt="w"), [[9]])
    assert_equal(gk.conv2d_grad(image, image, two, wrt="bias"), [3])
    batch = huge.reshape(-1, 1, 8, 8)
    assert_equal(gk.conv2d_grad(batch, batch, two[None, None], wrt="x")[-1, 0, -1, -2:], [0, 6])
    cupy.get_default_memory_pool().free_all_blocks()
    param, velocity = cupy.zeros(HUGE, "float16"), cupy.zeros(HUGE, "float32")
    gk.lars_momentum([param], [huge], [velocity], 1.0)
    assert_equal(param[-2:], [0, -3])


def test_scratch_memory_is_as_promised(cupy):
    x, w = cupy.ones((8, 16, 64, 64), "float16"), cupy.ones((16, 16, 3, 3), "float16")
    out, param = (cupy.empty_like(x), cupy.empty_like(w)), cupy.ones(2**22, "float32")
    optimizer, grad = gk.LARS([param], 0.1), param.copy()
    for call, allowed in [
        (
            lambda: gk.conv2d_grad(
                x, x, w, padding=1, strategy="im2col", workspace_limit=2**20, out=out
            ),
            2**20 + 2 * w.nbytes,
        ),
        (lambda: optimizer.step([grad]), param.nbytes / 100),
    ]:
        pool = cupy.cuda.MemoryPool()
        with cupy.cuda.using_allocator(pool.malloc):
            call()
        assert 0 < pool.total_bytes() <= allowed


def test_running_out_of_memory_writes_nothing(cupy):
    x, w = cupy.ones((8, 16, 64, 64), "float32"), cupy.ones((16, 16, 3, 3), "float32")
    out = cupy.zeros(16, "float32"), cupy.zeros_like(x)
    pool = cupy.cuda.MemoryPool()
    pool.set_limit(2**20)
    with (
        cupy.cuda.using_allocator(pool.malloc),
        pytest.raises(MemoryError, match="workspace_limit"),
    ):
        gk.conv2d_grad(x, x, w, padding=1, strategy="im2col", wrt=("bias", "x"), out=out)
    assert not any(array.any() for array in out)


def test_a_home_that_cannot_be_written(tmp_path):
    (tmp_path / "file").touch()
    environment = {k: v for k, v in os.environ.items() if "CACHE" not in k}
    code = (
        "import gpukit as gk; x = gk.asarray([3.0] * 4, 'cuda')\n"
        "print(gk.inverse_multiquadric(x, 0, 4), gk.inverse_multiquadric(x[::2], 0, 4))"
    )
    environment["HOME"] = str(tmp_path / "file" / "home")
    done = subprocess.run(
        [sys.executable, "-c", code], cwd=ROOT, env=environment, capture_output=True, text=True
    )
    assert done.stdout == "[0.2 0.2 0.2 0.2] [0.2 0.2]\n", done.stderr
