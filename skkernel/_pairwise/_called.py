"""Kernels that are known only by calling them: functions, and other libraries' kernel objects."""

from collections.abc import Callable, Hashable
from typing import Any

import numpy as np
from scipy import sparse

from skkernel._data import Array, Data, Index, as_numbers, as_passed, as_samples, conformed, take
from skkernel._pairwise._statistics import Statistic


class Samples:
    """Samples of any container, indexed by position."""

    def __init__(self, X: Data) -> None:
        self.X = X

    def __len__(self) -> int:
        return int(self.X.shape[0])

    def __getitem__(self, rows: Index) -> "Samples":
        return Samples(take(self.X, rows))


class Called(Statistic):
    """The values of a function that is known only by calling it: function(A, B)."""

    cost, opaque = 20.0, True

    def __init__(self, function: Callable[[Data, Data], Any], vectors: bool) -> None:
        self.function, self.vectors = function, vectors
        self.reference: Data = None

    @property
    def key(self) -> Hashable:
        return self

    def fit(self, X: Data) -> Samples:
        samples = self.embed(X)
        self.reference = samples.X
        return samples

    def embed(self, X: Data) -> Samples:
        return Samples(as_numbers(X) if self.vectors else conformed(as_samples(X), self.reference))

    def pairs(self, rows: Samples, packed: Samples) -> Array:
        A, B = as_passed(rows.X), as_passed(packed.X)
        if self.vectors and sparse.issparse(A):  # scikit-learn's kernels refuse sparse input
            A = A.toarray()
        if self.vectors and sparse.issparse(B):
            B = B.toarray()
        K = self.function(A, B)
        K = np.array(K.toarray() if sparse.issparse(K) else K, dtype=float, order="C")
        if K.shape != (len(rows), len(packed)):
            raise ValueError(
                f"The kernel returned shape {K.shape} for {len(rows)} and {len(packed)} samples. "
                f"kernel(A, B) must return a matrix of shape (len(A), len(B))."
            )
        if not np.isfinite(K).all():
            raise ValueError("The kernel returned values that are not finite (NaN or infinity).")
        return K

    def diagonal(self, rows: Samples) -> Array:
        parts = (rows[first : first + 32] for first in range(0, len(rows), 32))
        return np.concatenate([self.pairs(part, part).diagonal() for part in parts])
