"""The harness's families, with more for the functions that `gpukit check` leaves out."""

import math

import numpy as np

import gpukit as gk
from gpukit.verify._families import FAMILIES, Matmul
from gpukit.verify._radial import RbfSum


class Flatten(Matmul):
    f = staticmethod(gk.matmul_with_flatten)


class RbfMatrix(RbfSum):
    """Its terms are those of a sum with the identity for weights."""

    f = staticmethod(gk.rbf_matrix)

    def operands(self, spec):
        shapes, options = super().operands({**spec, "c": 1})
        return {"x": shapes["x"], "y": shapes["y"]}, options

    def terms(self, spec, inputs, name):
        return super().terms(spec, {**inputs, "weights": np.eye(spec["n"])}, name)


class Rbf(RbfSum):
    """Its terms are those of a sum over one centre, at the origin of a line."""

    f = staticmethod(gk.rbf)

    def operands(self, spec):
        options = dict(spec)
        return {"r": tuple(options.pop("n"))}, options

    def terms(self, spec, inputs, name):
        shape = (math.prod(spec["n"]), 1)
        line = {"x": inputs["r"].reshape(shape), "dout": inputs["dout"].reshape(shape)}
        line |= {"y": np.zeros((1, 1)), "weights": np.ones((1, 1))}
        return super().terms(spec, line, name.replace("dr", "dx")).reshape(spec["n"])


EVERY_FAMILY = FAMILIES | {"flatten": Flatten(), "rbf_matrix": RbfMatrix(), "radial": Rbf()}
