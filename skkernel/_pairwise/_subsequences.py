"""The statistic that counts the common subsequences of two strings."""

from collections.abc import Hashable
from typing import ClassVar

import numpy as np

from skkernel._data import Array, Data
from skkernel._pairwise._formula import Rows
from skkernel._pairwise._statistics import Statistic
from skkernel._pairwise._words import Strings


class CommonSubsequences(Statistic):
    """By dynamic programming, or for a small alphabet as a product of explicit features.

    Rows are embedded beside their diagonal values. Loops count only the gaps of a subsequence.
    """

    # Rough nanoseconds for one pair and one feature, and for one step of the dynamic programme.
    FEATURE_COST, STEP_COST = 0.01, 0.15
    # More features, for one string and for all, would be faster still but take too much memory.
    MAX_FEATURES, MAX_ENTRIES = 5000, 2**26
    TINY: ClassVar = {4: 1e-30, 8: 1e-290}  # by item size: negligible, but not subnormal

    def __init__(self, k: int, decay: float, lowercase: bool) -> None:
        self.k, self.decay, self.lowercase = k, decay, lowercase
        self.scale = decay ** (2 * k)
        if self.scale < self.TINY[8]:
            raise ValueError(f"decay ** (2 k) underflows for decay={decay} and k={k}.")

    @property
    def key(self) -> Hashable:
        return type(self), self.k, self.decay, self.lowercase

    def fit(self, X: Data) -> Rows:
        strings = Strings.of(X, self.lowercase)
        self.alphabet = strings.alphabet()
        width = len(self.alphabet) ** self.k
        stepping = self.STEP_COST * self.k * (len(strings.letters) / len(strings)) ** 2
        room = min(self.MAX_FEATURES, self.MAX_ENTRIES / len(strings))
        self.explicit = 0 < width <= room and self.FEATURE_COST * width < stepping
        self.cost = 0.1 + (self.FEATURE_COST * width if self.explicit else stepping)
        rows = self._embed(strings)
        largest = rows.parts[1].max()
        if self.scale > self.TINY[4] and largest / self.scale < 1 / self.TINY[4]:
            self.worst = largest, 4 * self.k * largest
        return rows

    def embed(self, X: Data) -> Rows:
        return self._embed(Strings.of(X, self.lowercase))

    def _embed(self, strings: Strings) -> Rows:
        from skkernel._pairwise import _subsequence_loops as _loops

        order, (letters, start, stop) = _by_length(strings)
        diagonal = np.empty(len(strings))
        for first in range(0, len(strings), _loops.LANES):  # Ctrl-C gets in between the calls
            part = slice(first, first + _loops.LANES)
            arrays = letters, start[part], stop[part]
            _loops.subsequence_diagonal(arrays, self.k, self.decay, self.TINY[8], diagonal[part])
        diagonal = self.scale * diagonal[order.argsort()]
        if not self.explicit:
            return Rows([strings, diagonal])
        size = len(self.alphabet)
        ranks = self.alphabet.searchsorted(strings.letters)
        ranks[self.alphabet.take(ranks, mode="clip") != strings.letters] = size
        features = np.zeros((len(strings), size**self.k))
        arrays = ranks, strings.start, strings.stop
        _loops.subsequence_features(arrays, size, self.k, self.decay, features)
        features[features < self.TINY[4] ** 0.5] = 0  # their products would be subnormal
        features *= self.decay**self.k
        return Rows([features, diagonal])

    def pairs(self, rows: Rows, packed: Rows) -> Array:
        from skkernel._pairwise import _subsequence_loops as _loops

        if self.explicit:
            return rows.parts[0] @ packed.parts[0].T
        if len(rows) > len(packed):  # the loop runs across the second operand
            return np.ascontiguousarray(self.pairs(packed, rows).T)
        strings, real = rows.parts[0], rows.parts[1].dtype.type
        order, columns = _by_length(packed.parts[0])
        out = np.empty((len(rows), len(packed)), real)
        constants = self.k, real(self.decay), real(self.TINY[out.itemsize])
        arrays = strings.letters, strings.start.copy(), strings.stop.copy()
        _loops.subsequence_pairs(arrays, columns, *constants, out)
        out *= self.scale
        return out.take(order.argsort(), axis=1)

    def diagonal(self, rows: Rows) -> Array:
        return rows.parts[1].copy()


def _by_length(strings: Strings) -> tuple[Array, tuple[Array, Array, Array]]:
    """Strings that are advanced together are padded to one length, so they should be alike."""
    order = (strings.stop - strings.start).argsort()
    return order, (strings.letters, strings.start[order], strings.stop[order])
