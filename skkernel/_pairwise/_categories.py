"""The statistic that compares columns of categories."""

from collections.abc import Hashable

import numpy as np

from skkernel._data import Array, Data
from skkernel._pairwise._coordinates import DENSE_COST, sum_dense
from skkernel._pairwise._statistics import Statistic
from skkernel._pairwise._table import Table


class Agreement(Statistic):
    """The share of equal codes. Comparing codes costs the same for any number of categories."""

    def fit(self, X: Data) -> Array:
        self.codes: list[dict[Hashable, int]] = [{} for _ in Table(X).names]
        rows = self._encode(X, learn=True)
        self.cost = 0.1 + DENSE_COST * len(self.codes)
        if rows.max() < 2**24:  # float32 holds the codes exactly
            self.worst = 1.0, 1.0
        return rows

    def embed(self, X: Data) -> Array:
        return self._encode(X, learn=False)

    def _encode(self, X: Data, learn: bool) -> Array:
        table = Table(X)
        if len(table.names) != len(self.codes):
            raise ValueError(f"Cannot compare {len(table.names)} columns with {len(self.codes)}.")
        rows = np.empty(table.X.shape)
        for position, codes in enumerate(self.codes):
            rows[:, position] = table.codes(position, codes, learn)
        return rows

    def pack(self, columns: Array) -> Array:
        return np.array(columns.T, order="C")

    def pairs(self, rows: Array, packed: Array) -> Array:
        equal = sum_dense("equal", rows, packed)
        equal /= len(self.codes)
        return equal

    def diagonal(self, rows: Array) -> Array:
        return np.ones(len(rows))
