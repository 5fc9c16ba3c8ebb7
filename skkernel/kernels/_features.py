"""Explicit feature maps φ, with K(x, z) = φ(x)·φ(z), for the kernels that have a finite one."""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.gaussian_process import kernels as sk

from skkernel._checks import NON_NEGATIVE
from skkernel._data import Array, Data, as_numbers
from skkernel._pairwise._formula import TINY
from skkernel._pairwise._vectors import squared_norms
from skkernel.kernels._composite import Normalized, WeightedSum
from skkernel.kernels._operators import Exponentiation, Product, Sum
from skkernel.kernels._tree import parts
from skkernel.kernels._vector import Gaussian, Linear, Polynomial

Monomial = tuple[int, ...]  # the input features that are multiplied, with repeats


@dataclass(frozen=True)
class Map:
    """A feature map. Nothing of its size is built until one of its functions is called."""

    size: int
    apply: Callable[[Data], Data]
    monomials: Callable[[], list[Monomial]]


def dimension(kernel: Any, n_features: int, order: int | None = None) -> int | None:
    """The number of coordinates of φ, or None if the kernel has no finite map."""
    found = _map(kernel, n_features, order)
    return None if found is None else found.size


def features(kernel: Any, X: Data, order: int | None = None) -> Data:
    """φ of each row, in float64. Sparse rows stay sparse."""
    X = as_numbers(X)
    return feature_map(kernel, X.shape[1], order).apply(X)


def feature_map(kernel: Any, n_features: int, order: int | None = None) -> Map:
    """The map of a kernel, with Gaussians cut after the terms of degree `order`."""
    if found := _map(kernel, n_features, order):
        return found
    if _map(kernel, n_features, 0):
        raise ValueError(f"{kernel!r} has an infinite feature map. Give an order to cut it at.")
    raise ValueError(
        f"{kernel!r} has no explicit feature map. Linear, polynomial and Gaussian kernels have "
        f"one, and so do their sums, products, powers and normalisations."
    )


def _map(kernel: Any, p: int, order: int | None) -> Map | None:
    kind = type(kernel)  # matched exactly: a subclass may be another function
    if kind is Linear:
        return _inputs(p)
    if kind is Polynomial:
        return _power(_affine(p, kernel.gamma, kernel.coef0), kernel.degree)
    if kind is sk.DotProduct:
        return _affine(p, 1, kernel.sigma_0**2)
    if kind is sk.ConstantKernel and kernel.constant_value in NON_NEGATIVE:
        return _constant(kernel.constant_value)
    if kind in (Gaussian, sk.RBF) and order is not None:
        return _taylor(p, kernel.sigma if kind is Gaussian else kernel.length_scale, order)
    if kind is WeightedSum:
        return _map(kernel._expanded(), p, order)
    inner = [found for part in parts(kernel).values() if (found := _map(part, p, order))]
    if len(inner) < len(parts(kernel)):
        return None
    if kind in (sk.Sum, Sum, sk.Product, Product):
        return (_join if isinstance(kernel, sk.Sum) else _product)(*inner)
    if (
        kind in (sk.Exponentiation, Exponentiation)
        and kernel.exponent in NON_NEGATIVE
        and kernel.exponent % 1 == 0
    ):
        return _power(inner[0], int(kernel.exponent))
    return _normalized(*inner) if kind is Normalized else None


def _inputs(p: int, factor: Any = None) -> Map:
    def apply(X: Data) -> Data:
        if np.size(factor) not in (1, p):
            raise ValueError(f"The kernel has {len(factor)} length scales, but X has {p} features.")
        return X if factor is None else _times(X, factor)

    return Map(p, apply, lambda: [(j,) for j in range(p)])


def _constant(value: float) -> Map:
    def apply(X: Data) -> Data:
        column = np.full((X.shape[0], 1), math.sqrt(value))
        return sparse.csr_array(column) if sparse.issparse(X) else column

    return Map(1, apply, lambda: [()])


def _affine(p: int, gamma: float, coef0: float) -> Map:
    linear = _inputs(p, None if gamma == 1 else math.sqrt(gamma))
    return _join(_constant(coef0), linear) if coef0 else linear


def _join(a: Map, b: Map) -> Map:
    def apply(X: Data) -> Data:
        both = [a.apply(X), b.apply(X)]
        return sparse.hstack(both, format="csr") if sparse.issparse(X) else np.hstack(both)

    return Map(a.size + b.size, apply, lambda: a.monomials() + b.monomials())


def _product(a: Map, b: Map) -> Map:
    def apply(X: Data) -> Data:
        if 1 in (a.size, b.size) and sparse.issparse(X):  # spares a pass over empty columns
            column, other = sorted([a.apply(X), b.apply(X)], key=lambda F: F.shape[1])
            return _times(other, column.toarray())
        i, j = np.divmod(np.arange(a.size * b.size), b.size)
        return _times(_columns(a.apply(X), i), _columns(b.apply(X), j))

    def monomials() -> list[Monomial]:
        right = b.monomials()
        return [first + second for first in a.monomials() for second in right]

    return Map(a.size * b.size, apply, monomials)


def _power(base: Map, degree: int, taylor: bool = False) -> Map:
    """Each product of `degree` coordinates once, times the root of its multinomial coefficient.

    For a Taylor series the first coordinate is 1, and the coefficient is 1 / Π exponent!.
    """

    @functools.cache
    def steps() -> list[tuple[Array, Array, Array]]:
        """For each degree: the shorter product, the coordinate and the factor of each product."""
        found, last, repeats = [], np.zeros(1, int), np.zeros(1, int)
        for length in range(1, degree + 1):
            choices = base.size - last  # coordinates never decrease along a product
            shorter = np.arange(len(last)).repeat(choices)
            coordinate = np.arange(len(shorter)) + (base.size - choices.cumsum())[shorter]
            repeats = np.where(coordinate == last[shorter], repeats[shorter] + 1, 1)
            share = np.where(coordinate, 1 / repeats, 1) if taylor else length / repeats
            found.append((shorter, last := coordinate, np.sqrt(share)))
        return found

    def apply(X: Data) -> Data:
        F, result = base.apply(X), _constant(1).apply(X)
        for shorter, coordinate, factor in steps():
            result = _times(_times(_columns(result, shorter), _columns(F, coordinate)), factor)
        return result

    def monomials() -> list[Monomial]:
        factors, result = base.monomials(), _constant(1).monomials()
        for shorter, coordinate, _ in steps():
            result = [result[i] + factors[j] for i, j in zip(shorter, coordinate, strict=True)]
        return result

    size = math.comb(min(base.size, 10**18) + degree - 1, degree)  # far too many either way
    return base if degree == 1 else Map(size, apply, monomials)


def _taylor(p: int, sigma: Any, order: int) -> Map:
    """exp(−‖u‖²/2) times the series of exp(u·v), for u = x / sigma."""
    scaled = _inputs(p, 1 / np.ravel(sigma).astype(float))
    series = _power(_join(_constant(1), scaled), order, taylor=True)

    def apply(X: Data) -> Data:
        return _times(series.apply(X), np.exp(-squared_norms(scaled.apply(X)) / 2)[:, None])

    return Map(series.size, apply, series.monomials)


def _normalized(inner: Map) -> Map:
    def apply(X: Data) -> Data:
        F = inner.apply(X)
        squares = squared_norms(F)
        if not np.isfinite(squares).all() or (F[squares < TINY] != 0).sum():
            raise ValueError("The norms of the features underflow or are not finite. Scale X.")
        return _times(F, np.where(squares > 0, squares, np.inf)[:, None] ** -0.5)

    return Map(inner.size, apply, inner.monomials)


def _columns(F: Data, index: Array) -> Data:
    return F[:, index] if sparse.issparse(F) else F.take(index, axis=1)


def _times(F: Data, factor: Any) -> Data:
    return sparse.csr_array(F.multiply(factor)) if sparse.issparse(F) else F * factor
