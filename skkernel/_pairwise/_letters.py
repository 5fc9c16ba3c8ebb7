"""Strings as arrays of letters, and the counts of their words.

Long strings are worked on in pieces, so that Ctrl-C never waits for one large sort.
"""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from skkernel._data import Array, Data, Index
from skkernel._pairwise._table import Table
from skkernel._runtime._threads import checkpoint

PIECE = 2**21  # words in one sort
MAX_COUNTS = 10**8  # each takes about 60 bytes while they are merged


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
        strings = table.complete(0).tolist()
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

    def runs(self, k: int, most: int) -> Iterator[tuple[Array, Array]]:
        """For `most` runs of k letters at a time: their strings, and where they begin."""
        ends = np.maximum(self.stop - self.start - k + 1, 0).cumsum()
        for first in range(0, ends[-1], most):
            last = min(first + most, ends[-1])
            low, high = ends.searchsorted([first, last - 1], "right")
            counts = np.diff(np.minimum(ends[low : high + 1], last), prepend=first)
            owner = np.arange(low, high + 1).repeat(counts)
            shift = self.stop[low : high + 1] - k + 1 - ends[low : high + 1]
            yield owner, np.arange(first, last) + shift.repeat(counts)


class Counts(NamedTuple):
    """String owner[i] has the word words[word[i]], as often as times[i]. Sorted by both."""

    words: Array  # distinct and sorted, as keys
    owner: Array
    word: Array
    times: Array


def count_words(strings: Strings, masks: Array, most: float = np.inf) -> Counts:
    """Count each run of letters times each mask. Gives up once over `most` words differ."""
    k, pieces = masks.shape[1], []
    total = int(np.maximum(strings.stop - strings.start - k + 1, 0).sum()) * len(masks)
    if len(masks) > 1 and total > MAX_COUNTS:
        raise ValueError(
            f"These strings have {total:,} words with mismatches to count; the limit is "
            f"{MAX_COUNTS:,}. Lower k or m, or use fewer or shorter strings."
        )
    for owner, first in strings.runs(k, PIECE // len(masks) // (1 + k // 32)):
        checkpoint()
        words, word = _distinct(sliding_window_view(strings.letters, k)[first])
        if not masks.all():
            words, blanked = _distinct((words[:, None] * masks).reshape(-1, k))
            word = blanked.reshape(-1, len(masks))[word]
        pairs, count = np.unique(owner * len(words) + word.T, return_counts=True)
        pieces.append(Counts(as_keys(words), *np.divmod(pairs, len(words)), count.astype(float)))
        if len(words) > most:
            return pieces[-1]
    if not pieces:
        return Counts(as_keys(masks[:0]), np.empty(0, int), np.empty(0, int), np.empty(0))
    return pieces[0] if len(pieces) == 1 else _joined(pieces)


def _joined(pieces: list[Counts]) -> Counts:
    """The counts of all pieces. A string may have a part in several."""
    words, places = [], [np.empty(len(piece.words), int) for piece in pieces]
    known = 0
    for spans, keys in _ranges([piece.words for piece in pieces]):
        found, position = _distinct(as_letters(keys))
        for place, span in zip(places, spans, strict=True):
            own, position = np.split(position, [span.stop - span.start])
            place[span] = known + own
        words.append(as_keys(found))
        known += len(found)
    pairs = [p.owner * known + place[p.word] for p, place in zip(pieces, places, strict=True)]
    entries = []
    for spans, keys in _ranges(pairs):
        found, position = np.unique(keys, return_inverse=True)
        count = np.concatenate([p.times[span] for p, span in zip(pieces, spans, strict=True)])
        entries.append((*np.divmod(found, known), np.bincount(position, count)))
    return Counts(*map(_concatenate, [words, *zip(*entries, strict=True)]))


def _ranges(parts: list[Array]) -> Iterator[tuple[list[slice], Array]]:
    """Split sorted arrays by value, about a piece at a time: each one's span, and their values."""
    gap = 2**10
    step = max(1, PIECE // gap // (1 + parts[0].itemsize // 32))
    cuts = np.sort(np.concatenate([part[::gap] for part in parts]))[step::step]
    bounds = np.array([[0, *part.searchsorted(cuts), len(part)] for part in parts])
    for starts, stops in itertools.pairwise(bounds.T):
        checkpoint()
        spans = list(map(slice, starts, stops))
        yield spans, np.concatenate([part[span] for part, span in zip(parts, spans, strict=True)])


def _concatenate(parts: Any) -> Array:
    """np.concatenate, which Ctrl-C can interrupt."""
    whole, first = np.empty(sum(map(len, parts)), parts[0].dtype), 0
    for part in parts:
        whole[first : first + len(part)] = part
        first += len(part)
    return whole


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


def as_keys(words: Array) -> Array:
    """Each row as one value. Big-endian bytes sort in the order of the letters."""
    return words.astype(">u4", order="C").view(f"S{4 * words.shape[1]}").ravel()


def as_letters(keys: Array) -> Array:
    return keys.view(">u4").reshape(-1, keys.itemsize // 4)
