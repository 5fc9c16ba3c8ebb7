"""Explicit feature maps in ONNX, for the kernels whose features are multiples of monomials."""

import functools
import operator
from typing import Any

import numpy as np
from sklearn.gaussian_process.kernels import RBF

from skkernel._data import Array
from skkernel._gram import mapped
from skkernel.export._tensor import hstack
from skkernel.kernels import Gaussian, Normalized
from skkernel.kernels._features import feature_map
from skkernel.kernels._tree import walk


def non_monomial_part(kernel: Any) -> Any:
    """Of a kernel that has a feature map, the first part whose features are not monomials."""
    return next((p for p in walk(kernel) if isinstance(p, Normalized | Gaussian | RBF)), None)


class Monomials:
    """Some coordinates of φ, for samples of this width: φ(x) = `scales` * self(x)."""

    def __init__(self, kernel: Any, width: int, used: Array) -> None:
        every = feature_map(kernel, width).monomials()
        self.scales = mapped(kernel, np.ones((1, width)), None)[0, used]
        # The columns to multiply for each monomial, where the one after the last stands for 1.
        self.factors = np.full((max(1, *map(len, every)), len(used)), width)
        for column, feature in zip(self.factors.T, used.tolist(), strict=True):
            column[: len(every[feature])] = every[feature]

    def __call__(self, x: Any) -> Any:
        padded = hstack([x, x.take([0]) * 0 + 1])
        return functools.reduce(operator.mul, map(padded.take, self.factors))

    def at(self, sample: Array) -> Array:
        """The same for one sample in an array."""
        return np.append(sample, 1)[self.factors].prod(axis=0)
