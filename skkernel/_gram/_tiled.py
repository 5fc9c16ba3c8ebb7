"""Gram matrices that are computed tile by tile, and a cache of their rows."""

import math
import threading
from typing import Any

import numpy as np

from skkernel._data import Array
from skkernel._gram._base import Gram, spans
from skkernel._gram._stored import Stored, sum_rows
from skkernel._pairwise._arrays import gather
from skkernel._pairwise._formula import Formula, Rows
from skkernel._runtime._threads import Workers

# A tile stays in the processor's cache between the passes over it, yet is large enough that threads
# seldom wait for the interpreter.
TILE_BYTES = 2**22
TILE_COLUMNS, FEWEST_COLUMNS = 512, 32
# In nanoseconds: a tile that is worth handing to a thread, and one that Ctrl-C can wait for.
TILE_WORK = 3e6, 5e9
# Rows of a tile are padded to a multiple of this, so that each starts on a cache line.
LANES = 16
# float32 is tried if its relative error is below this; the solver checks the outcome in float64.
MAX_ROUNDING = 3e-4
# In nanoseconds for the whole matrix: under the first, float32 saves less than its check costs;
# under the second, computing all of it beats finding out which rows matter.
EXACT_WORK, STORE_WORK = 8e6, 7e7
# Entries that take more nanoseconds than this are cheaper to read from memory than to recompute.
CACHE_COST = 120


class Tiled(Gram):
    """The kernel of embedded samples, computed when it is needed."""

    def __init__(self, formula: Formula, rows: Rows, workers: Workers, dtype: Any = float) -> None:
        self.formula, self.rows, self.workers, self.dtype = formula, rows, workers, np.dtype(dtype)
        single = self.dtype == np.float32
        self.cost = formula.cost * (1 if single else 2)
        self.rounding = formula.rounding if single else Gram.rounding
        self.columns = tile_columns(self.cost)
        self._lock = threading.Lock()
        self._single: Tiled | None = None

    def __len__(self) -> int:
        return len(self.rows)

    def _diagonal(self) -> Array:
        return self.formula.diagonal(self.rows).astype(float, copy=False)

    def tiles(self, height: int, width: int) -> list[slice]:
        """Spans of rows for tiles of this width: several, even in a small job, for the threads."""
        shortest, longest = (work / self.cost / width for work in TILE_WORK)
        fitting = TILE_BYTES / self.dtype.itemsize / width
        most = min(max(height / 4, shortest, 128), fitting, longest, 4096)
        return spans(height, math.ceil(height / math.ceil(height / most)) if height else 1)

    def block(self, index: Array) -> Array:
        if len(index) ** 2 * self.cost < STORE_WORK and not self.formula.opaque:
            rows = self.rows[index]
            return self.formula.tile(rows, self.formula.pack(rows))
        K = np.empty((len(index), len(index)), self.dtype)
        self.fill(K, index)
        return K

    def fill(self, K: Array, index: Array) -> None:
        """Write the block into K, which may be a view."""
        formula, rows, n = self.formula, self.rows[index], len(index)
        # Costly entries are computed on one side of the diagonal, and copied to the other.
        mirror = formula.cost > CACHE_COST and not formula.opaque

        def write(part: slice) -> None:
            packed, first = formula.pack(rows[part]), part.start if mirror else 0
            below, strip = rows[first:], K[first:, part]
            for span in self.tiles(*strip.shape):
                self.workers.check()
                strip[span] = tile = formula.tile(below[span], packed)
                if mirror:
                    K[part, first:][:, span] = tile.T

        width = TILE_COLUMNS // 2 if mirror and n <= 2 * TILE_COLUMNS else TILE_COLUMNS
        self.workers.map(write, spans(n, min(width, self.columns)), n * n * self.cost / 2)
        if formula.opaque:
            check_symmetric(K)

    def dot(self, columns: Array, coef: Array, rows: Array | None = None) -> Array:
        out = np.zeros(len(self if rows is None else rows))
        coef = coef.astype(self.dtype, copy=False)
        # A batch of packed columns at a time: each is as large as a few tiles at most.
        for batch in spans(len(columns), 8 * TILE_COLUMNS):
            self._add(out, rows, columns[batch], coef[batch])
        return out

    def _add(self, out: Array, rows: Array | None, columns: Array, coef: Array) -> None:
        columns = padded(columns) if len(columns) > LANES else columns
        coef = np.concatenate([coef, np.zeros(len(columns) - len(coef), self.dtype)])
        parts = spans(len(coef), self.columns)
        packs = [(self.formula.pack(self.rows[columns[part]]), coef[part]) for part in parts]

        def add(span: slice) -> None:
            left = self.rows[span if rows is None else rows[span]]
            for packed, weights in packs:
                self.workers.check()
                out[span] += self.formula.tile(left, packed) @ weights

        tiles = self.tiles(len(out), min(len(coef), self.columns))
        self.workers.map(add, tiles, len(out) * len(coef) * self.cost)

    def _working(self, memory: float, exact: bool, index: Array | None = None) -> Gram:
        n = len(self if index is None else index)
        work = n * n * self.formula.cost
        gram = self if exact or work < EXACT_WORK else self._rough()
        capacity = int(min(n, memory // (n * gram.dtype.itemsize)))
        if (work < STORE_WORK and capacity == n) or n <= 256:
            matrix = gram.block(np.arange(n) if index is None else index)
            return Stored(matrix, self.workers, gram.rounding)
        if index is not None:
            gram = Tiled(self.formula, gram.rows[index], self.workers, gram.dtype)
        if self.formula.cost > CACHE_COST and capacity >= min(n, TILE_COLUMNS):
            return Cached(gram, capacity)
        return gram

    def _rough(self) -> "Tiled":
        """The same matrix in float32, if that can hold it. All subsets share it."""
        with self._lock:
            accurate = self.formula.rounding < MAX_ROUNDING
            if self._single is None and accurate and 1e-12 < self.sizes[1] < 1e12:
                rows = self.rows.astype(np.float32)
                self._single = Tiled(self.formula, rows, self.workers, np.float32)
        return self if self._single is None else self._single


class Cached(Gram):
    """Tiles whose rows are kept, the least recently used giving way."""

    def __init__(self, source: Tiled, capacity: int) -> None:
        # A copy of the source, which may refer to this cache: a cycle would delay its release.
        self.source = Tiled(source.formula, source.rows, source.workers, source.dtype)
        self.workers, self.dtype, self.rounding = source.workers, source.dtype, source.rounding
        self.cost, self.first_cost = 2 * Stored.cost, source.cost
        self.table = np.empty((capacity, len(source)), self.dtype)  # untouched pages cost nothing
        self.slot = np.full(len(source), -1)
        self.owner = np.full(capacity, -1)
        self.last_use = np.zeros(capacity, int)
        self.clock = 0

    def __len__(self) -> int:
        return len(self.source)

    def _diagonal(self) -> Array:
        return self.source.diagonal

    def block(self, index: Array) -> Array:
        """Reads the rows up to the first one that is missing, and computes the corner after it."""
        slots = np.append(self.slot[index], -1)
        known = (slots < 0).argmax()
        K = np.empty((len(index), len(index)), self.dtype)
        gather(self.table, slots[:known], index, K[:known])
        if known < len(index):
            K[known:, :known] = K[:known, known:].T
            self.source.fill(K[known:, known:], index[known:])
        return K

    def dot(self, columns: Array, coef: Array, rows: Array | None = None) -> Array:
        if rows is not None and self.owner[-1] >= 0 and len(self.table) < len(self):
            # Once rows are being evicted, computing a whole one for some of its entries is a waste.
            known = self.slot[columns] >= 0
            if not known.all():
                total = self.source.dot(columns[~known], coef[~known], rows)
                return total + self.dot(columns[known], coef[known], rows)
        total = np.zeros(len(self if rows is None else rows))
        order = np.argsort(self.slot[columns] < 0, kind="stable")  # use rows before evicting them
        for span in spans(len(columns), len(self.table)):
            part = order[span]
            total += sum_rows(self.table, self._load(columns[part]), coef[part], rows, self.workers)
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
            for part in spans(len(missing), self.source.columns):
                self._compute(missing[part], free[part])
        return self.slot[index]

    def _compute(self, index: Array, slots: Array) -> None:
        formula, rows = self.source.formula, self.source.rows
        packed = formula.pack(rows[padded(index)])

        def write(span: slice) -> None:
            self.table[slots, span] = formula.tile(rows[span], packed).T[: len(index)]

        tiles = self.source.tiles(len(self), 2 * len(index))
        self.workers.map(write, tiles, len(self) * len(index) * self.source.cost)


def tile_columns(cost: float) -> int:
    """The width of a tile: narrower if a single row of it would keep Ctrl-C waiting."""
    affordable = int(min(TILE_WORK[1] / cost, TILE_COLUMNS))
    return FEWEST_COLUMNS * max(1, affordable // FEWEST_COLUMNS)


def padded(index: Array) -> Array:
    return np.concatenate([index, index[:1].repeat(-len(index) % LANES)])


def check_symmetric(K: Array) -> None:
    """Refuse a matrix whose asymmetry is more than rounding, even in float32, could explain."""
    allowed = 1e-5 * max(K.max(), -K.min())
    for span in spans(len(K), 256):
        worst = abs(K[span, span.start :] - K[span.start :, span].T).max()
        if worst > allowed:
            raise ValueError(
                f"The Gram matrix is not symmetric: K[i, j] and K[j, i] differ by {worst:.3g}."
                " A kernel must have kernel(x, z) == kernel(z, x)."
            )
