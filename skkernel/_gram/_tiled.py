"""Gram matrices that the tile loop computes or reads, and a cache of their rows."""

import math
from functools import cached_property
from typing import Any

import numpy as np

from skkernel._data import Array, Data
from skkernel._gram._base import Gram
from skkernel._pairwise._formula import Formula, Samples
from skkernel._pairwise._tiles import SMALL_ROWS, Coefficients, Tiles
from skkernel._runtime._costs import READ
from skkernel._runtime._native import Native
from skkernel._runtime._threads import Workers, spans

# float32 is tried if its relative error is below this; the solver checks the outcome in float64.
MAX_ROUNDING = 3e-4
PIECE = 2048  # entries of a stored row that one thread adds up; fewer share out better


class OnTiles(Gram):
    """A Gram matrix whose entries and products come from the loop over `tiles`."""

    tiles: Tiles

    def between(self, rows: Array, columns: Any, out: Any = None, places: Any = None) -> Array:
        return self.tiles.matrix(self.workers, rows, columns, out, places)

    def dot(self, columns: Array, coef: Data, rows: Array | None = None) -> Array:
        sums = self.tiles.sums(self.workers, Coefficients(coef), columns, rows)
        return sums[0] if coef.ndim == 1 else sums

    def behind(self) -> tuple[Tiles, None]:
        return self.tiles, None


class Tiled(OnTiles):
    """The kernel of a formula's reference samples, computed when it is needed."""

    def __init__(self, formula: Formula, workers: Workers, samples: Samples | None = None) -> None:
        self.formula, self.workers, self.samples = formula, workers, samples or formula.samples
        self.tiles = Tiles.of(formula, self.samples, self.samples)
        self.cost, self.dtype = self.tiles.cost, self.samples.dtype
        self.rounding = formula.rounding if samples else Gram.rounding

    def __len__(self) -> int:
        return self.samples.count

    def _diagonal(self) -> Array:
        return self.formula.diagonal

    def block(self, index: Array, out: Array | None = None) -> Array:
        return self.tiles.symmetric(self.workers, index, out)

    def single(self) -> Gram:
        return self._single or self

    @cached_property
    def _single(self) -> Gram | None:
        if self.dtype == np.float32 or not self.formula.rounding < MAX_ROUNDING:
            return None
        return Tiled(self.formula, self.workers, self.formula.single)


class FromKept(OnTiles):
    """The same matrix as `source`, from tiles that read its statistics from memory."""

    def __init__(self, source: Gram, tiles: Tiles) -> None:
        self.source, self.tiles = source, tiles
        self.workers, self.cost = source.workers, tiles.cost

    def __len__(self) -> int:
        return len(self.source)

    def _diagonal(self) -> Array:
        return self.source.diagonal


class Stored(OnTiles):
    """A symmetric matrix in memory, in C order."""

    cost, in_memory = READ, True
    matrix: Array

    def __init__(self, matrix: Array, workers: Workers, rounding: float = Gram.rounding) -> None:
        self.matrix, self.workers, self.rounding = matrix, workers, rounding
        self.dtype, self.nbytes = matrix.dtype, matrix.nbytes

    @cached_property
    def tiles(self) -> Tiles:  # type: ignore[override]
        return Tiles.of_matrix(self.matrix)

    def __len__(self) -> int:
        return len(self.matrix)

    def _diagonal(self) -> Array:
        return self.matrix.diagonal().astype(float)

    def dot(self, columns: Array, coef: Data, rows: Array | None = None) -> Array:
        width = self.matrix.shape[1]
        if coef.ndim == 1 and len(columns) * width <= SMALL_ROWS**2:
            return (coef @ self.matrix[columns])[slice(None) if rows is None else rows]
        if coef.ndim > 1 or (rows is not None and 8 * len(rows) < width):
            return super().dot(columns, coef, rows)
        # Long pieces of whole rows stream from memory three times as fast as tiles do.
        out, cost = np.zeros(width), len(columns) * width * READ
        columns, coef = np.ascontiguousarray(columns, int), np.ascontiguousarray(coef, float)
        pieces = math.ceil(width / PIECE)
        _add_rows.share(self.workers, pieces, cost, out, self.matrix, columns, coef)
        return out if rows is None else out[rows]


@Native
def _add_rows(out: Any, K: Any, rows: Any, coef: Any, item: Any, thread: Any) -> None:
    piece = slice(item * PIECE, np.minimum((item + 1) * PIECE, out.size))
    with out.code.range(0, rows.size) as r:
        out[piece] = out[piece] + coef[r] * K[rows[r]][piece].astype(float)


class Cached(Gram):
    """The rows of another Gram matrix, kept once computed. The least recently used give way."""

    in_memory = True

    def __init__(self, source: Gram, capacity: int) -> None:
        self.source, self.workers = source, source.workers
        self.dtype, self.rounding = source.dtype, source.rounding
        self.cost, self.first_cost = 2 * READ, source.cost
        # The system provides memory only for the rows that are written.
        self.table = Stored(np.empty((capacity, len(source)), self.dtype), self.workers)
        self.nbytes = self.table.nbytes
        # The table's row for each sample, and the sample in each of its rows; −1 for none.
        self.slot, self.owner = np.full(len(source), -1), np.full(capacity, -1)
        self.last_use, self.clock = np.zeros(capacity, int), 0

    def __len__(self) -> int:
        return len(self.source)

    def _diagonal(self) -> Array:
        return self.source.diagonal

    def block(self, index: Array, out: Array | None = None) -> Array:
        """Reads the rows up to the first one that is missing, and computes the corner after it."""
        slots = np.append(self.slot[index], -1)
        known = (slots < 0).argmax()
        K = np.empty((len(index), len(index)), self.dtype) if out is None else out
        self.table.between(slots[:known], index, K[:known])
        K[known:, :known] = K[:known, known:].T
        self.source.block(index[known:], K[known:, known:])
        return K

    def dot(self, columns: Array, coef: Array, rows: Array | None = None) -> Array:
        total, known = np.zeros(len(self if rows is None else rows)), self.slot[columns] >= 0
        order = np.argsort(~known, kind="stable")  # use rows before evicting them
        if rows is not None and self.owner[-1] >= 0 and not known.all():
            # Once rows are being evicted, computing a whole one for some of its entries is a waste.
            total, order = self.source.dot(columns[~known], coef[~known], rows), known.nonzero()[0]
        for span in spans(len(order), len(self.owner)):
            total += self.table.dot(self._load(columns[order[span]]), coef[order[span]], rows)
        return total

    def _load(self, index: Array) -> Array:
        """The slots of these rows, after computing those that are missing."""
        self.clock += 1
        slots = self.slot[index]
        self.last_use[slots[slots >= 0]] = self.clock
        missing = index[slots < 0]
        if len(missing):
            free = np.argsort(self.last_use, kind="stable")[: len(missing)]
            evicted = self.owner[free]
            self.slot[evicted[evicted >= 0]] = -1
            self.slot[missing], self.owner[free], self.last_use[free] = free, missing, self.clock
            self.source.between(missing, None, self.table.matrix, free)
        return self.slot[index]
