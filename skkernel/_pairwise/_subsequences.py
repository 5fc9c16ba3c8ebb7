"""The statistic that counts the common subsequences of two strings."""

from collections.abc import Hashable, Iterator
from typing import Any

import numpy as np

from skkernel._data import Array, Data, Index
from skkernel._pairwise._letters import Strings
from skkernel._pairwise._statistics import Layout, Statistic
from skkernel._pairwise._vectors import Vectors
from skkernel._runtime._costs import PASS, READ, UNINTERRUPTED
from skkernel._runtime._threads import checkpoint

LANES = 32  # strings advanced together: more fill wider vectors, fewer pad less
FEW, LONG = 4, 1000  # fewer strings, of more letters, are quicker one by one than padded to LANES
STEPS = UNINTERRUPTED // PASS  # of the dynamic programme, in one compiled call
MAX_STATE = 2 * 10**7  # k times a length: the steps for one letter, which one call must finish
TINY = {4: 1e-30, 8: 1e-290}  # by item size: negligible, but not subnormal


class CommonSubsequences(Statistic):
    """By dynamic programming, or for a small alphabet as a product of explicit features.

    Rows are embedded beside their diagonal values. Loops count only the gaps of a subsequence.
    """

    # More features, for one string and for all, would be faster still but take too much memory.
    MAX_FEATURES, MAX_ENTRIES = 5000, 2**26

    def __init__(self, k: int, decay: float, lowercase: bool) -> None:
        self.k, self.decay, self.lowercase = k, decay, lowercase
        self.scale = decay ** (2 * k)
        if self.scale < TINY[8]:
            raise ValueError(f"decay ** (2 k) underflows for decay={decay} and k={k}.")

    @property
    def key(self) -> Hashable:
        return type(self), self.k, self.decay, self.lowercase

    def fit(self, X: Data) -> Vectors:
        strings = Strings.of(X, self.lowercase)
        self.alphabet = strings.alphabet()
        width = len(self.alphabet) ** self.k
        # A step of the dynamic programme costs about as much as reading its operands.
        stepping = READ * self.k * (len(strings.letters) / len(strings)) ** 2
        room = min(self.MAX_FEATURES, self.MAX_ENTRIES / len(strings))
        self.cost = 1 + stepping
        if 0 < width <= min(room, stepping):
            self.layout, self.width, self.cost = Layout("dense", "dense"), width, width
        rows = self._embed(strings)
        largest = rows.norms.max()
        if self.scale > TINY[4] and largest / self.scale < 1 / TINY[4]:
            self.worst = largest, 4 * self.k * largest
        return rows

    def embed(self, X: Data) -> Vectors:
        return self._embed(Strings.of(X, self.lowercase))

    def _embed(self, strings: Strings) -> Vectors:
        if not self.layout:
            return Vectors(strings, strings, self.scale * _diagonal(strings, self.k, self.decay))
        features, strange = _features(strings, self.alphabet, self.k, self.decay)
        diagonal = np.einsum("ij,ij->i", features, features)
        diagonal[diagonal < TINY[8] ** 0.5] = 0
        diagonal[strange] = _diagonal(strings[strange], self.k, self.decay)
        features[features < TINY[4] ** 0.5] = 0  # their products would be subnormal
        features *= self.decay**self.k
        return Vectors(features, features, self.scale * diagonal)

    def pairs(self, A: Vectors, rows: Index, B: Vectors, columns: Index) -> Array:
        if self.layout:
            return super().pairs(A, rows, B, columns)
        s, t, decay = A.left[rows], B.right[columns], A.norms.dtype.type(self.decay)
        # The loop runs across its second operand.
        out = _pairs(t, s, self.k, decay).T if len(s) > len(t) else _pairs(s, t, self.k, decay)
        return np.multiply(out, self.scale, order="C")


def _pairs(rows: Strings, columns: Strings, k: int, decay: Any) -> Array:
    """Σ decay ** gaps for each pair, in the precision of `decay`."""
    out = np.empty((len(rows), len(columns)), decay.dtype)
    lengths = rows.stop - rows.start
    bounds = np.append(0, lengths.cumsum())
    letters = rows.letters[np.arange(bounds[-1]) + (rows.start - bounds[:-1]).repeat(lengths)]
    s = letters.astype(out.dtype)[:, None]
    for group in _groups(columns, k):
        if len(group) < FEW <= len(rows):  # these fill no lanes, but the rows do
            out[:, group] = _pairs(columns[group], rows, k, decay).T
        else:
            t = _interleaved(columns[group], out.dtype)
            out[:, group] = _advance(s, bounds, t, k, decay)[:, : len(group)]
    return out


def _diagonal(strings: Strings, k: int, decay: float) -> Array:
    out = np.empty(len(strings))
    for group in _groups(strings, k):
        t = _interleaved(strings[group], out.dtype)
        out[group] = _advance(t, np.array([0, len(t)]), t, k, decay)[0, : len(group)]
    return out


def _groups(strings: Strings, k: int) -> Iterator[Array]:
    """Strings to advance together. They are padded to one length, so they must be alike."""
    order = (lengths := strings.stop - strings.start).argsort()
    lengths, first = lengths[order], 0
    if k * (longest := lengths.max(initial=0)) > MAX_STATE:
        raise ValueError(
            f"A string has {longest:,} letters, and with k={k} the limit of Subsequence is "
            f"{MAX_STATE // k:,}: its time grows with the square of the length. Use Spectrum."
        )
    while first < len(order):
        longest = min(2 * lengths[first] + LANES, STEPS // (LANES * 4 * k))
        count = max(1, int((lengths[first : first + LANES] <= longest).sum()))
        count = 1 if count < FEW and lengths[first] > LONG else count
        yield order[first : first + count]
        first += count


def _interleaved(strings: Strings, dtype: Any) -> Array:
    """A column of letters for each string. The padding is NaN, which equals nothing."""
    from skkernel._pairwise._subsequence_loops import interleave

    longest = max(1, (strings.stop - strings.start).max())
    out = np.full((longest, 1 if len(strings) == 1 and longest > LONG else LANES), np.nan, dtype)
    interleave(strings.letters, strings.start, strings.stop, out)
    return out


def _advance(s: Array, bounds: Array, t: Array, k: int, decay: float) -> Array:
    from skkernel._pairwise._subsequence_loops import subsequence_pairs

    lanes, tiny = t.shape[1], t.dtype.type(TINY[t.itemsize])
    state = np.zeros((k + 1, t.size + lanes), t.dtype)
    out = np.zeros((len(bounds) - 1, lanes), t.dtype)
    for span in _spans(len(s), state.size):
        subsequence_pairs(s, bounds, *span, state, t.ravel(), (0,) * lanes, decay, tiny, out)
    return out


def _features(strings: Strings, alphabet: Array, k: int, decay: float) -> tuple[Array, Array]:
    """Σ decay ** gaps for each string and word, and the strings that have other letters."""
    from skkernel._pairwise._subsequence_loops import subsequence_features

    size, bounds = len(alphabet), np.append(0, strings.stop)
    ranks = np.full(max(alphabet[-1], strings.letters.max(initial=0)) + 1, size)
    ranks[alphabet] = np.arange(size)
    ranks = ranks[strings.letters]
    state, out = np.empty((k, size ** (k - 1))), np.zeros((len(strings), size**k))
    for span in _spans(len(ranks), state.size):
        subsequence_features(ranks, bounds, *span, state, size, decay, out)
    return out, np.unique(strings.stop.searchsorted((ranks == size).nonzero()[0], "right"))


def _spans(letters: int, steps: int) -> Iterator[tuple[int, int]]:
    """The letters of each compiled call, if one letter takes this many steps."""
    most = max(1, STEPS // steps)
    for first in range(0, letters, most):
        checkpoint()
        yield first, first + most
