"""The statistic that compares columns of categories."""

from collections.abc import Hashable

import numpy as np

from skkernel._data import Data
from skkernel._pairwise._statistics import SUMS, Layout, Statistic
from skkernel._pairwise._table import Table
from skkernel._pairwise._vectors import Vectors


class Disagreements(Statistic):
    """The number of columns whose codes differ. It costs the same for any number of categories."""

    layout, is_distance = Layout("dense", "dense", "hamming"), True

    def fit(self, X: Data) -> Vectors:
        self.codes: list[dict[Hashable, int]] = [{} for _ in Table(X).names]
        rows = self._encode(X, learn=True)
        self.width = len(self.codes)
        self.cost = SUMS["hamming"].cost * self.width
        if rows.left.max() < 2**24:  # float32 holds the codes exactly
            self.worst = 0.0, 1.0
        return rows

    def embed(self, X: Data) -> Vectors:
        return self._encode(X, learn=False)

    def _encode(self, X: Data, learn: bool) -> Vectors:
        table = Table(X)
        if len(table.names) != len(self.codes):
            raise ValueError(f"Cannot compare {len(table.names)} columns with {len(self.codes)}.")
        rows = np.empty(table.X.shape)
        for position, codes in enumerate(self.codes):
            rows[:, position] = table.codes(position, codes, learn)
        return Vectors(rows, rows, np.zeros(len(rows)))
