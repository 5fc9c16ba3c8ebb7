"""Strings as arrays of letters, and the statistic that counts their common words."""

import itertools
import math
from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from skkernel._data import Array, Data, Index
from skkernel._pairwise._arrays import SparseRows, aligned
from skkernel._pairwise._formula import Rows
from skkernel._pairwise._statistics import Dot
from skkernel._pairwise._table import Table

MAX_COUNTS = 10**8  # each takes about 60 bytes while they are sorted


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

    def __init__(self, k: int, weights: tuple[int, ...], lowercase: bool) -> None:
        self.k, self.weights, self.lowercase = k, weights, lowercase
        blanks = [
            positions
            for count, weight in enumerate(weights)
            for positions in (itertools.combinations(range(k), count) if weight else ())
        ]
        self.masks = np.array([[j not in blank for j in range(k)] for blank in blanks], np.uint32)

    @property
    def key(self) -> Hashable:
        return type(self), self.k, self.weights, self.lowercase

    def fit(self, X: Data) -> Rows:
        strings = Strings.of(X, self.lowercase)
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
        if len(self.masks) > 1 and (counts := len(runs) * len(self.masks)) > MAX_COUNTS:
            raise ValueError(
                f"These strings have {counts:,} words with mismatches to count; the limit is "
                f"{MAX_COUNTS:,}. Lower k or m, or use fewer or shorter strings."
            )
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
        return rows.parts[-1].copy()


class NearWords(CommonWords):
    """The same statistic, about ten times as fast where there are few distinct words, as in DNA.

    It is C M Cᵀ, for the counts C of words without blanks and the matrix M of what each pair of
    words adds. Rows are embedded as C, which is sparse, beside C M and their diagonal values.
    """

    MOST_WORDS = 2048  # M has the square of this

    def __init__(self, k: int, weights: tuple[int, ...], lowercase: bool) -> None:
        super().__init__(k, (1,), lowercase)
        self.weights = weights
        # Words that differ in d letters match in C(k − d, j − d) ways with j blanks.
        ways = [
            [math.comb(k - d, j - d) if j >= d else 0 for j in range(len(weights))]
            for d in range(k + 1)
        ]
        self.by_distance = np.array(ways, float) @ weights

    @classmethod
    def suits(cls, strings: Strings, k: int) -> bool:
        return 0 < len(_distinct(strings.words(k)[0])[0]) <= cls.MOST_WORDS

    def fit(self, X: Data) -> Rows:
        strings = Strings.of(X, self.lowercase)
        counted = self._count(strings)
        self.words = counted[0]
        self.matrix = self._between(self.words, self.words)
        self.vocabulary, self.slot = _keys(self.words), np.arange(len(self.words), dtype=np.int32)
        self.sparse, self.width = True, len(self.words)
        self.cost = 0.25 + 2 * self.TABLE * len(counted[1]) / len(strings)
        rows = self._embed_counts(len(strings), *counted)
        self.worst = (max(1, rows.parts[2].max()),) * 2
        return rows

    def embed(self, X: Data) -> Rows:
        strings = Strings.of(X, self.lowercase)
        return self._embed_counts(len(strings), *self._count(strings))

    def _embed_counts(self, n: int, words: Array, owner: Array, word: Array, count: Array) -> Rows:
        feature = np.minimum(self.vocabulary.searchsorted(keys := _keys(words)), self.width - 1)
        known = self.vocabulary[feature] == keys
        seen = known[word]
        vectors = self._vectors(n, owner[seen], feature[word[seen]], count[seen])
        spread = vectors.times(self.slot, self.matrix)
        diagonal = np.bincount(
            owner[seen], spread[owner[seen], vectors.columns] * vectors.data, n
        ).astype(float)
        for string in np.unique(owner[~seen]):  # it has words that the reference samples lack
            own = slice(*owner.searchsorted([string, string + 1]))
            its, counts, new = words[word[own]], count[own], ~seen[own]
            spread[string] += counts[new] @ self._between(its[new], self.words)
            diagonal[string] = counts @ self._between(its, its) @ counts
        return Rows([vectors, spread, diagonal])

    def _between(self, first: Array, second: Array) -> Array:
        distances = np.zeros((len(first), len(second)), np.min_scalar_type(self.k))
        for a, b in zip(first.T, np.ascontiguousarray(second.T), strict=True):
            distances += a[:, None] != b
        return self.by_distance[distances]

    def pack(self, columns: Rows) -> Any:
        table = aligned(self.width, len(columns), columns.parts[1].dtype)
        table[:] = columns.parts[1].T
        return table, None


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
