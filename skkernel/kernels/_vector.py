"""Kernels on vectors of numbers."""

from typing import Any, ClassVar

import numpy as np

from skkernel._checks import NON_NEGATIVE, REAL, check
from skkernel._data import Array
from skkernel.kernels._base import BaseKernel, ProfileKernel
from skkernel.kernels._parameters import BOUNDS, Bounds
from skkernel.kernels._tree import DEGREE, check_each


class Linear(ProfileKernel):
    """The dot product: K(x, z) = x·z.

    Examples
    --------
    >>> from skkernel.kernels import Linear
    >>> Linear()([[1, 2]], [[3, 1]])
    array([[5.]])
    """

    statistic = "dot"

    def profile(self, dot: Array) -> Array:
        return dot


class Polynomial(ProfileKernel):
    """K(x, z) = (coef0 + gamma x·z) ** degree.

    Parameters
    ----------
    degree : int, default=2
        A natural number up to 1000.
    gamma : float, default=1.0
        The non-negative factor of the dot product.
    coef0 : float, default=1.0
        The non-negative constant. With 0, only monomials of exactly that degree remain.
    gamma_bounds, coef0_bounds : pair of floats or "fixed", default=(1e-5, 1e5)
        Limits for tuning through `theta`. A parameter that is 0 stays fixed.

    Examples
    --------
    >>> from skkernel.kernels import Polynomial
    >>> Polynomial(degree=2)([[1, 2]], [[3, 1]])
    array([[36.]])
    """

    statistic = "dot"
    _allowed: ClassVar = {"degree": DEGREE, "gamma": NON_NEGATIVE, "coef0": NON_NEGATIVE}

    def __init__(
        self,
        degree: int = 2,
        gamma: float = 1.0,
        coef0: float = 1.0,
        gamma_bounds: Bounds = BOUNDS,
        coef0_bounds: Bounds = BOUNDS,
    ) -> None:
        self.degree = degree
        self.gamma = gamma
        self.coef0 = coef0
        self.gamma_bounds = gamma_bounds
        self.coef0_bounds = coef0_bounds

    def profile(self, dot: Array) -> Array:
        return (self.gamma * dot + self.coef0) ** self.degree


class IndefinitePolynomial(Polynomial):
    """A polynomial with a negative coef0: no kernel, but SVC's "poly" allows it."""

    _allowed: ClassVar = {**Polynomial._allowed, "coef0": REAL}


class Sigmoid(ProfileKernel):
    """K(x, z) = tanh(coef0 + gamma x·z).

    Its Gram matrices are often not positive semidefinite; see `check_kernel`.

    Parameters
    ----------
    gamma : float, default=1.0
        The non-negative factor of the dot product.
    coef0 : float, default=0.0
        The constant, of either sign.
    gamma_bounds, coef0_bounds : pair of floats or "fixed", default=(1e-5, 1e5)
        Limits for tuning through `theta`. A parameter that is not positive stays fixed.

    Examples
    --------
    >>> from skkernel.kernels import Sigmoid
    >>> Sigmoid(gamma=0.1)([[1, 2]], [[3, 1]]).round(4)
    array([[0.4621]])
    """

    statistic = "dot"
    _allowed: ClassVar = {"gamma": NON_NEGATIVE, "coef0": REAL}

    def __init__(
        self,
        gamma: float = 1.0,
        coef0: float = 0.0,
        gamma_bounds: Bounds = BOUNDS,
        coef0_bounds: Bounds = BOUNDS,
    ) -> None:
        self.gamma = gamma
        self.coef0 = coef0
        self.gamma_bounds = gamma_bounds
        self.coef0_bounds = coef0_bounds

    def profile(self, dot: Array) -> Array:
        return np.tanh(self.gamma * dot + self.coef0) + 0 * dot  # NaN, if dot has overflowed


class Gaussian(ProfileKernel):
    """K(x, z) = exp(−‖x − z‖² / (2 sigma²)).

    This is SVC's "rbf" with gamma = 1 / (2 sigma²).

    Parameters
    ----------
    sigma : float or sequence of floats, default=1.0
        The positive width, or one width for each feature.
    sigma_bounds : pair of floats or "fixed", default=(1e-5, 1e5)
        Limits for tuning through `theta`.

    Examples
    --------
    >>> from skkernel.kernels import Gaussian
    >>> Gaussian(sigma=5)([[0, 0]], [[3, 4]]).round(4)
    array([[0.6065]])
    >>> Gaussian(sigma=[3, 4])([[0, 0]], [[3, 4]]).round(4)
    array([[0.3679]])
    """

    statistic = "sqeuclidean"
    _allowed: ClassVar = {"sigma": check_each}

    def __init__(self, sigma: Any = 1.0, sigma_bounds: Bounds = BOUNDS) -> None:
        self.sigma = sigma
        self.sigma_bounds = sigma_bounds

    def profile(self, squared: Array) -> Array:
        return np.exp(squared * (-0.5 / self.sigma**2))


class Laplacian(ProfileKernel):
    """K(x, z) = exp(−‖x − z‖₁ / sigma).

    This is scikit-learn's `laplacian_kernel` with gamma = 1 / sigma.

    Parameters
    ----------
    sigma : float or sequence of floats, default=1.0
        The positive width, or one width for each feature.
    sigma_bounds : pair of floats or "fixed", default=(1e-5, 1e5)
        Limits for tuning through `theta`.

    Examples
    --------
    >>> from skkernel.kernels import Laplacian
    >>> Laplacian(sigma=7)([[0, 0]], [[3, 4]]).round(4)
    array([[0.3679]])
    """

    statistic = "cityblock"
    _allowed: ClassVar = {"sigma": check_each}

    def __init__(self, sigma: Any = 1.0, sigma_bounds: Bounds = BOUNDS) -> None:
        self.sigma = sigma
        self.sigma_bounds = sigma_bounds

    def profile(self, distance: Array) -> Array:
        return np.exp(distance * (-1 / self.sigma))


def from_name(name: str, degree: int, gamma: float, coef0: float) -> BaseKernel:
    """The kernel that SVC means by these arguments."""
    check("kernel", name, ("linear", "poly", "rbf", "sigmoid"))
    if name == "linear":
        return Linear()
    check("gamma", gamma, NON_NEGATIVE)
    if name == "rbf":
        return Gaussian(0.5**0.5 / float(gamma) ** 0.5) if gamma else Polynomial(degree=0)
    if name == "sigmoid":
        return Sigmoid(gamma, coef0)
    return (Polynomial if coef0 in NON_NEGATIVE else IndefinitePolynomial)(degree, gamma, coef0)
