"""Strings as arrays of letters, and the statistic that counts their common words."""

import itertools
from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from skkernel._data import Array, Data, Index
from skkernel.kernels._arrays import SparseRows
from skkernel.kernels._formula import Rows
from skkernel.kernels._statistics import Dot
from skkernel.kernels._tables import Table


@dataclass(slots=True)
class Strings:
    """String i is letters[start[i]:stop[i]]. A letter is its code point plus 1: 0 is a blank."""

    letters: Array
    start: Array
    stop: Array

    @classmethod
    def of(cls, X: Data, lowercase: bool) -> Self:
        table = Table(X)
        if len(table.names) != 1:
            raise ValueError(
                f"A string kernel takes one string for each sample, but X has {len(table.names)} "
                f"columns. Choose one with Columns."
            )
        strings = table.column(0).tolist()
        try:
            strings = list(map(str.lower, strings)) if lowercase else strings
            text = "".join(strings)
        except TypeError:
            wrong = next(value for value in strings if not isinstance(value, str))
            raise ValueError(f"A string kernel takes strings, but X has {wrong!r}.") from None
        letters = np.frombuffer(text.encode("utf-32-le", "surrogatepass"), "<u4") + np.uint32(1)
        bounds = np.cumsum([0, *map(len, strings)])
        return cls(letters, bounds[:-1], bounds[1:])

    def __len__(self) -> int:
        return len(self.start)

    def __getitem__(self, rows: Index) -> "Strings":
        return Strings(self.letters, self.start[rows], self.stop[rows])

    def astype(self, dtype: Any) -> Self:
        return self

    def alphabet(self) -> Array:
        return np.flatnonzero(np.bincount(self.letters))

    def words(self, k: int) -> tuple[Array, Array]:
        """Every run of k letters, in a row of its own, and the string that it comes from."""
        counts = np.maximum(self.stop - self.start - k + 1, 0)
        owner = np.arange(len(self)).repeat(counts)
        if not len(owner):
            return np.empty((0, k), np.uint32), owner
        first = np.arange(len(owner)) + (self.start + counts - counts.cumsum())[owner]
        return sliding_window_view(self.letters, k)[first], owner


class CommonWords(Dot):
    """Σⱼ weights[j] × the number of ways to match a word of each string, with j letters blanked.

    This is a product of counts, one for each word of k letters with blanks. Rows are embedded
    beside their diagonal values, which also count the words that the reference samples lack.
    """

    def __init__(
        self, k: int, weights: tuple[int, ...], lowercase: bool, max_letters: int | None = None
    ) -> None:
        self.k, self.weights, self.lowercase, self.max_letters = k, weights, lowercase, max_letters
        blanks = [
            positions
            for count, weight in enumerate(weights)
            for positions in (itertools.combinations(range(k), count) if weight else ())
        ]
        self.masks = np.array([[j not in blank for j in range(k)] for blank in blanks], np.uint32)

    @property
    def key(self) -> Hashable:
        return type(self), self.k, self.weights, self.lowercase, self.max_letters

    def fit(self, X: Data) -> Rows:
        strings = Strings.of(X, self.lowercase)
        if self.max_letters and (used := len(strings.alphabet())) > self.max_letters:
            raise ValueError(
                f"X uses {used} letters, but the kernel's alphabet has {self.max_letters}. Its "
                f"values depend on that number, so state it: alphabet_size={used} or more."
            )
        n = len(strings)
        words, owner, feature, count = self._count(strings)
        # Looking a word up never passes the last entry, and there is always a feature.
        self.vocabulary = _keys(np.vstack([words, np.full(self.k, 2**32 - 1, np.uint32)]))
        self.width = len(self.vocabulary)
        self.weight = np.append(self._weight(words), 0)
        self.sparse, self.cost = False, 0.1 + self.DENSE * self.width
        if n * self.width > self.TINY:
            self._consider_sparse(np.bincount(feature, minlength=self.width) / n)
        terms = self.weight[feature] * count**2
        diagonal = np.bincount(owner, terms, n).astype(float)
        self.worst = max(1, diagonal.max()), max(1, np.bincount(owner, abs(terms), n).max())
        return Rows([self._vectors(n, owner, feature, count), diagonal])

    def embed(self, X: Data) -> Rows:
        strings = Strings.of(X, self.lowercase)
        words, owner, word, count = self._count(strings)
        diagonal = np.bincount(owner, self._weight(words)[word] * count**2, len(strings))
        feature = self.vocabulary.searchsorted(keys := _keys(words))
        seen = (self.vocabulary[feature] == keys)[word]
        vectors = self._vectors(len(strings), owner[seen], feature[word[seen]], count[seen])
        return Rows([vectors, diagonal.astype(float)])

    def _count(self, strings: Strings) -> tuple[Array, Array, Array, Array]:
        """The distinct words with blanks, sorted; and each count, with its string and word."""
        runs, owner = strings.words(self.k)
        words, word = _distinct(runs)
        if not self.masks.all():
            words, blanked = _distinct((words[:, None] * self.masks).reshape(-1, self.k))
            word = blanked.reshape(-1, len(self.masks))[word]
        pairs, count = np.unique(owner * len(words) + word.T, return_counts=True)
        owner, word = np.divmod(pairs, max(1, len(words)))
        return words, owner, word, count.astype(float)

    def _weight(self, words: Array) -> Array:
        return np.array(self.weights, float)[(words == 0).sum(axis=1)]

    def _vectors(self, n: int, owner: Array, feature: Array, count: Array) -> Data:
        if self.sparse:
            bounds = owner.searchsorted(np.arange(n + 1))
            return SparseRows(bounds[:-1], bounds[1:], feature.astype(np.int32), count, self.width)
        vectors = np.zeros((n, self.width))
        vectors[owner, feature] = count
        return vectors

    def pack(self, columns: Rows) -> Any:
        vectors, diagonal = columns.parts
        if not self.sparse:
            return super().pack(np.multiply(vectors, self.weight, dtype=diagonal.dtype))
        owner, feature, count = vectors.entries()
        count *= self.weight[feature]
        return self._pack_sparse(owner, feature, count, len(vectors))

    def pairs(self, rows: Rows, packed: Any) -> Array:
        return super().pairs(rows.parts[0], packed)

    def diagonal(self, rows: Rows) -> Array:
        return rows.parts[1].copy()


def _distinct(words: Array) -> tuple[Array, Array]:
    """The distinct rows in order, and the position of each row among them.

    Rows are read as integers, which sort many times as fast as text. No two can collide.
    """
    base = int(words.max(initial=0)) + 1
    number, limit = np.zeros(len(words), np.int64), 1
    for letter in words.T:
        if limit * base >= 2**63:
            number, limit = np.unique(number, return_inverse=True)[1], len(words)
        number *= base
        number += letter
        limit *= base
    found, position = np.unique(number, return_inverse=True)
    example = np.empty(len(found), int)
    example[position] = np.arange(len(words))
    return words[example], position


def _keys(words: Array) -> Array:
    """Each row as one value. Big-endian bytes sort in the order of the letters."""
    return words.astype(">u4", order="C").view(f"S{4 * words.shape[1]}").ravel()
