"""Random problems of every family, and the calls that make them up."""

import zlib
from typing import NamedTuple

import numpy as np
from families import EVERY_FAMILY
from helpers import on

from gpukit import verify
from gpukit._core.conv import MODES
from gpukit._core.rbf import KERNELS


class Draw:
    """Each method that is named after a family gives a random spec of it."""

    def __init__(self, *seed):
        self.rng = np.random.default_rng(zlib.crc32(repr(seed).encode()))

    def pick(self, *choices):
        return choices[self.rng.integers(len(choices))]

    def size(self, most):
        """Evenly spread in its logarithm, and often at or beside a multiple of a tile's side."""
        size = int((most + 1) ** self.rng.random())
        return self.pick(size, size, max(size // 8 * 8 + self.pick(-1, 0, 0, 1), 1))

    def sizes(self, count, most):
        return [self.size(most) for _ in range(count)]

    def broadcast(self, shape):
        """A shape that broadcasts to `shape`."""
        return [self.pick(n, n, 1) for n in shape[self.rng.integers(len(shape) + 1) :]]

    def how(self):
        return {"precision": self.pick("full", "full", "full", "tf32"), **self.workspace()}

    def workspace(self):
        return {"workspace_limit": self.pick(None, None, None, 2**20)}

    def kernel(self):
        return {"kernel": self.pick(*KERNELS), "epsilon": self.rng.uniform(0.1, 1)}

    def rbf(self):
        shape = self.sizes(self.pick(1, 2, 3), 60)
        settings = {name: self.broadcast(shape) or self.rng.normal() for name in ("mu", "beta")}
        return {"n": shape, **settings}

    def radial(self):
        return {"n": self.sizes(2, 300), **self.kernel()}

    def rbf_matrix(self):
        return {"m": self.size(300), "n": self.size(700), "d": self.size(20), **self.kernel()}

    def rbf_sum(self):
        return {**self.rbf_matrix(), "n": self.size(2500), "c": self.size(18)}

    def geometry(self, channels, taps):
        """An image that is large enough for `taps`, options, and the sides of the result."""
        stride, dilation = ([self.pick(1, 1, 1, 2, 3) for _ in taps] for _ in range(2))
        padding = [[self.pick(0, 1, n // 2, n) for _ in range(2)] for n in taps]
        spare = np.sum(padding, 1) - np.multiply(np.subtract(taps, 1), dilation) - 1
        image = np.maximum(-spare, 1) + self.sizes(2, 48) - 1
        options = {"stride": stride, "dilation": dilation, "padding": padding, **self.how()}
        options |= {"mode": self.pick("constant", *MODES), "layout": self.pick("NCHW", "NHWC")}
        options |= {"flip": self.pick(False, True), "bias": self.pick(False, True)}
        outputs = (image + spare) // stride + 1
        # Windows that meet only zeros have no terms, so the harness allows "fft" no error at all.
        # tests/test_conv_properties.py has those, with a bound that follows the image.
        for axis, (before, _) in enumerate(padding):
            starts = np.arange(outputs[axis])[:, None] * stride[axis] - before
            reads = starts + np.arange(taps[axis]) * dilation[axis]
            if options["mode"] == "constant" and not ((reads >= 0) & (reads < image[axis])).any():
                options["mode"] = "wrap"
        return {"x": [self.size(4), channels, *image.tolist()], **options}, outputs.tolist()

    def channels(self):
        """The groups, and the channels that go into and come out of each."""
        return self.pick([1, *self.sizes(2, 72)], [self.size(6), *self.sizes(2, 9)])

    def conv2d(self):
        (g, c, k), taps = self.channels(), self.sizes(2, 9)
        return {"w": [g * k, c, *taps], "groups": g, **self.geometry(g * c, taps)[0]}

    def local_share(self):
        (g, c, k), r = self.channels(), self.size(5)
        spec, outputs = self.geometry(g * c, [r, r])
        tiles = [min(self.size(6), side) for side in outputs]
        return {"k": g * k, "r": r, "tiles": tiles, "groups": g, **spec}

    def varying_convolve(self):
        image, grid = self.sizes(2, 120), self.sizes(2, 5)
        uneven = [
            sorted(self.rng.uniform(-2, side + 2, n)) for side, n in zip(image, grid, strict=True)
        ]
        return {
            "x": [*self.sizes(self.pick(0, 1), 3), *image],
            "grid": grid,
            "r": self.size(21),
            "nodes": self.pick(None, uneven),
            "form": self.pick("scatter", "gather"),
            "blend": self.pick("linear", "nearest"),
            "mode": self.pick(*MODES),
            **self.workspace(),
        }

    def matmul_grad(self):
        batch, (m, k, n), spec = self.sizes(self.pick(0, 1, 2), 6), self.sizes(3, 300), self.how()
        for name, matrix in (("x", [m, k]), ("y", [k, n])):
            spec[f"transpose_{name}"] = transposed = self.pick(False, True)
            shape = self.broadcast(batch) + matrix[:: -1 if transposed else 1]
            spec[name] = self.pick(*[shape] * 7, [k])
        return {**spec, "alpha": self.pick(1.0, self.rng.uniform(0.1, 2))}

    def flatten(self):
        rows, inner, columns = (self.sizes(self.pick(1, 2), 20) for _ in range(3))
        counts = {"x_num_col_dims": len(rows), "y_num_col_dims": len(inner)}
        return {"x": rows + inner, "y": inner[::-1] + columns, **counts, **self.how()}

    def lars(self):
        names = ("learning_rate", "momentum", "lars_coeff", "weight_decay", "rescale_grad")
        return {
            "tensors": [[self.size(4), self.size(20_000)] for _ in range(self.size(5))],
            "adapt": self.pick(True, True, False),
            **{name: self.rng.random() for name in names},
        }


def problem(family, number, dtype=None):
    """The same problem for the same arguments. By default, numbers take the dtypes in turn."""
    dtypes = EVERY_FAMILY[family].dtypes
    spec = getattr(Draw(family, number), family)()
    return verify.Problem(family, f"#{number}", spec, dtype or dtypes[number % len(dtypes)])


class Call(NamedTuple):
    """One pass of a problem by one strategy."""

    problem: verify.Problem
    inputs: dict
    name: str
    strategy: str

    def __call__(self):
        family = EVERY_FAMILY[self.problem.family]
        run = family.run if self.problem.family == "lars" else lambda *a: family.bind(*a)()
        return run(self.problem.spec, self.inputs, self.name, self.strategy)

    def __repr__(self):
        return f"{self.name} of {self.problem} by {self.strategy}"


def calls(xp, problem):
    """Every pass of `problem` by every available strategy, all on one set of inputs."""
    family = EVERY_FAMILY[problem.family]
    inputs = {name: on(xp, array) for name, array in problem.inputs(0).items()}
    return [
        Call(problem, inputs, name, strategy)
        for strategy in family.strategies(problem.spec, inputs)
        for name in family.passes(problem.spec)
    ]
