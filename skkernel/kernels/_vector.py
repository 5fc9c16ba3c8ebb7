"""Kernels on vectors of numbers."""

import numpy as np

from skkernel._data import Array
from skkernel.kernels._arrays import decay, power
from skkernel.kernels._base import ProfileKernel


class Linear(ProfileKernel):
    statistic = "dot"

    def __init__(self) -> None:
        pass

    def profile(self, dot: Array) -> Array:
        return dot


class Polynomial(ProfileKernel):
    statistic = "dot"

    def __init__(self, degree: int = 2, gamma: float = 1.0, coef0: float = 1.0) -> None:
        self.degree, self.gamma, self.coef0 = degree, gamma, coef0

    def profile(self, dot: Array) -> Array:
        dot *= float(self.gamma)
        dot += float(self.coef0)
        return power(dot, self.degree)


class Gaussian(ProfileKernel):
    statistic = "sqeuclidean"

    def __init__(self, sigma: float = 1.0) -> None:
        self.sigma = sigma

    def profile(self, squared: Array) -> Array:
        return decay(squared, 0.5 / float(self.sigma) ** 2)


class Sigmoid(ProfileKernel):
    statistic = "dot"

    def __init__(self, gamma: float = 1.0, coef0: float = 0.0) -> None:
        self.gamma, self.coef0 = gamma, coef0

    def profile(self, dot: Array) -> Array:
        dot *= float(self.gamma)
        dot += float(self.coef0)
        return np.tanh(dot, out=dot)
