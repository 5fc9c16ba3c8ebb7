"""Kernels on vectors of counts: histograms and fingerprints."""

from functools import partial
from typing import Any, ClassVar

import numpy as np

from skkernel._checks import Interval
from skkernel._data import Array
from skkernel.kernels._base import ProfileKernel
from skkernel.kernels._parameters import BOUNDS, Bounds
from skkernel.kernels._tree import check_each


class Chi2(ProfileKernel):
    """K(x, z) = exp(−gamma Σ (xᵢ − zᵢ)² / (xᵢ + zᵢ)), for non-negative histograms.

    Bins that are empty in both add nothing. This is scikit-learn's `chi2_kernel` with the same
    gamma, and it takes sparse input too.

    Parameters
    ----------
    gamma : float or sequence of floats, default=1.0
        The positive rate, or one for each bin. The default suits histograms that sum to 1.
    gamma_bounds : pair of floats or "fixed", default=(1e-5, 1e5)
        Limits for tuning through `theta`.

    Examples
    --------
    >>> from skkernel.kernels import Chi2
    >>> Chi2()([[0.75, 0.25, 0]], [[0.25, 0.75, 0]]).round(4)
    array([[0.6065]])
    """

    statistic = "chi2"
    # Narrower than other scales, since a term's numerator overflows before the term does.
    _allowed: ClassVar = {"gamma": partial(check_each, allowed=Interval(1e-100, 1e100, "[]"))}

    def __init__(self, gamma: Any = 1.0, gamma_bounds: Bounds = BOUNDS) -> None:
        self.gamma = gamma
        self.gamma_bounds = gamma_bounds

    def profile(self, distance: Array) -> Array:
        return np.exp(distance * -self.gamma)


class Intersection(ProfileKernel):
    """K(x, z) = Σ min(xᵢ, zᵢ), for non-negative histograms.

    Examples
    --------
    >>> from skkernel.kernels import Intersection
    >>> Intersection()([[3, 1, 0]], [[2, 2, 5]])
    array([[3.]])
    """

    statistic = "intersection"

    def profile(self, overlap: Array) -> Array:
        return overlap


class Tanimoto(ProfileKernel):
    """K(x, z) = x·z / (x·x + z·z − x·z), for fingerprints of bits or non-negative counts.

    For bits this is the Jaccard similarity. Two rows of zeros are alike, and give 1. What RDKit
    calls Tanimoto on counts is `MinMax`.

    Examples
    --------
    >>> from skkernel.kernels import Tanimoto
    >>> Tanimoto()([[1, 1, 1, 0], [0, 0, 0, 0]], [[0, 1, 1, 1], [0, 0, 0, 0]])
    array([[0.5, 0. ],
           [0. , 1. ]])
    """

    statistic, non_negative, uses_norms = "dot", True, True

    def profile(self, dot: Array, xx: Array, zz: Array) -> Array:  # type: ignore[override]
        return _share(dot, xx + zz - dot)


class MinMax(ProfileKernel):
    """K(x, z) = Σ min(xᵢ, zᵢ) / Σ max(xᵢ, zᵢ), for fingerprints of non-negative counts.

    This is what RDKit calls Tanimoto on counts. For bits it equals `Tanimoto`. Two rows of zeros
    are alike, and give 1.

    Examples
    --------
    >>> from skkernel.kernels import MinMax
    >>> MinMax()([[3, 1, 0]], [[2, 2, 5], [3, 1, 0]])
    array([[0.3, 1. ]])
    """

    statistic, uses_norms = "intersection", True

    def profile(self, overlap: Array, xx: Array, zz: Array) -> Array:  # type: ignore[override]
        return _share(overlap, xx + zz - overlap)  # max(a, b) = a + b − min(a, b)


def _share(overlap: Array, union: Array) -> Array:
    return np.where(union == 0, 1, overlap / union)
