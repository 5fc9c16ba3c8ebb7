"""Kernels on vectors of counts: histograms and fingerprints."""

from typing import Any, ClassVar

import numpy as np

from skkernel._checks import POSITIVE
from skkernel._data import Array, Data
from skkernel._pairwise._arrays import decay
from skkernel._pairwise._coordinates import check_non_negative
from skkernel._pairwise._formula import Rows, Scope, Term
from skkernel._pairwise._statistics import Dot, squared_norms
from skkernel.kernels._base import BaseKernel, ProfileKernel, fits_single
from skkernel.kernels._parameters import BOUNDS, Bounds


class Chi2(ProfileKernel):
    """K(x, z) = exp(−gamma Σ (xᵢ − zᵢ)² / (xᵢ + zᵢ)), for non-negative histograms.

    Bins that are empty in both add nothing. This is scikit-learn's `chi2_kernel` with the same
    gamma, and it takes sparse input too.

    Parameters
    ----------
    gamma : float, default=1.0
        The positive rate. The default suits histograms that sum to 1.
    gamma_bounds : pair of floats or "fixed", default=(1e-5, 1e5)
        Limits for tuning through `theta`.

    Examples
    --------
    >>> from skkernel.kernels import Chi2
    >>> Chi2()([[0.75, 0.25, 0]], [[0.25, 0.75, 0]]).round(4)
    array([[0.6065]])
    """

    statistic = "chi2"
    _allowed: ClassVar = {"gamma": POSITIVE}

    def __init__(self, gamma: float = 1.0, gamma_bounds: Bounds = BOUNDS) -> None:
        self.gamma = gamma
        self.gamma_bounds = gamma_bounds

    def profile(self, distance: Array) -> Array:
        return decay(distance, float(self.gamma))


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


class Tanimoto(BaseKernel):
    """K(x, z) = x·z / (x·x + z·z − x·z), for fingerprints of bits or non-negative counts.

    For bits this is the Jaccard similarity. Two rows of zeros are alike, and give 1.

    Examples
    --------
    >>> from skkernel.kernels import Tanimoto
    >>> Tanimoto()([[1, 1, 1, 0], [0, 0, 0, 0]], [[0, 1, 1, 1], [0, 0, 0, 0]])
    array([[0.5, 0. ],
           [0. , 1. ]])
    """

    def __init__(self) -> None:
        pass

    def _term(self, scope: Scope) -> Term:
        return scope.profile(Jaccard())


class Jaccard(Dot):
    """The Tanimoto kernel, from rows that are embedded beside their squared norms."""

    def _fit(self, X: Data) -> Rows:
        rows = self._embed(X)
        if fits_single(rows.parts[1]):
            self.worst = 1.0, 4.0
        self.cost += 0.3
        return rows

    def _embed(self, X: Data) -> Rows:
        check_non_negative(X, "Tanimoto")
        return Rows([super()._embed(X), squared_norms(X)])

    def pack(self, columns: Rows) -> Any:
        return super().pack(columns.parts[0]), columns.parts[1]

    def pairs(self, rows: Rows, packed: Any) -> Array:
        (vectors, squares), (operand, column_squares) = rows.parts, packed
        shared, empty = super().pairs(vectors, operand), column_squares == 0
        union = squares[:, None] + (column_squares + empty)  # any positive number does for 0 / 0
        union -= shared
        shared /= union
        if empty.any():
            shared[np.ix_(squares == 0, empty)] = 1
        return shared

    def diagonal(self, rows: Rows) -> Array:
        return np.ones(len(rows))
