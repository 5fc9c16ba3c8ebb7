"""Gram matrices that are computed tile by tile, and a cache of their rows."""

from typing import Any

import numpy as np

from skkernel._data import Array
from skkernel._gram._base import Gram, View, spans
from skkernel._gram._stored import Stored, sum_rows
from skkernel._gram._threads import Workers
from skkernel.kernels._arrays import gather
from skkernel.kernels._formula import Formula, Rows

# A tile stays in a core's cache between the passes over it, yet outweighs Python's overhead.
TILE_BYTES = 2**21
TILE_COLUMNS = 512
# float32 is tried if its relative error is below this; the solver checks the outcome in float64.
MAX_ROUNDING = 3e-4
# In nanoseconds for the whole matrix: under the first, float32 saves less than its check costs;
# under the second, computing all of it beats finding out which rows matter.
EXACT_WORK, STORE_WORK = 60_000, 700_000
# Entries that take more nanoseconds than this are cheaper to read from memory than to recompute.
CACHE_COST = 1.2


class Tiled(Gram):
    """The kernel of embedded samples, computed when it is needed."""

    def __init__(self, formula: Formula, rows: Rows, workers: Workers, dtype: Any = float) -> None:
        self.formula, self.rows, self.workers, self.dtype = formula, rows, workers, np.dtype(dtype)
        single = self.dtype == np.float32
        self.cost = formula.cost * (1 if single else 2)
        self.rounding = formula.rounding if single else Gram.rounding

    def __len__(self) -> int:
        return len(self.rows)

    def _diagonal(self) -> Array:
        return self.formula.diagonal(self.rows).astype(float, copy=False)

    def _tiles(self, height: int, width: int) -> list[slice]:
        """Spans of rows for tiles of this width."""
        row = width * self.dtype.itemsize
        size = min(max(height * row // 4, TILE_BYTES // 4), TILE_BYTES)
        count = -(-height // max(32, min(size // row, 4096)))
        return spans(height, -(-height // max(count, 1)) or 1)

    def fill(self, out: Array, rows: Rows, columns: Rows) -> None:
        """Write the kernel of the rows with the columns into `out`, which may be any view."""
        for part in spans(
            len(columns), 4 * TILE_COLUMNS if self.formula.cost < 0.5 else TILE_COLUMNS
        ):
            self._fill(out[:, part], rows, self.formula.pack(columns[part]))

    def _fill(self, out: Array, rows: Rows, packed: Any) -> None:
        def write(span: slice) -> None:
            out[span] = self.formula.tile(rows[span], packed)

        self.workers.map(write, self._tiles(*out.shape), out.size * self.cost / 2)

    def block(self, index: Array) -> Array:
        rows, K = self.rows[index], np.empty((len(index), len(index)), self.dtype)
        self.fill(K, rows, rows)
        if self.formula.opaque:
            check_symmetric(K)
        return K

    def dot(self, columns: Array, coef: Array, rows: Array | None = None) -> Array:
        out = np.zeros(len(self if rows is None else rows))
        coef = coef.astype(self.dtype, copy=False)
        # A batch of packed columns at a time: each is as large as a few tiles at most.
        for batch in spans(len(columns), 8 * TILE_COLUMNS):
            self._add(out, rows, self.rows[columns[batch]], coef[batch])
        return out

    def _add(self, out: Array, rows: Array | None, columns: Rows, coef: Array) -> None:
        parts = spans(len(coef), TILE_COLUMNS)
        packs = [(self.formula.pack(columns[part]), coef[part]) for part in parts]

        def add(span: slice) -> None:
            left = self.rows[span if rows is None else rows[span]]
            for packed, weights in packs:
                out[span] += self.formula.tile(left, packed) @ weights

        tiles = self._tiles(len(out), min(len(coef), TILE_COLUMNS))
        self.workers.map(add, tiles, len(out) * len(coef) * self.cost)

    def subset(self, index: Array) -> Gram:
        return Tiled(self.formula, self.rows[index], self.workers, self.dtype)

    def _working(self, memory: float, exact: bool) -> Gram:
        n, gram = len(self), self
        work = n * n * self.formula.cost
        single = not exact and work > EXACT_WORK and self.formula.rounding < MAX_ROUNDING
        if single and 1e-12 < abs(self.diagonal).max() < 1e12:
            gram = Tiled(self.formula, self.rows.astype(np.float32), self.workers, np.float32)
        capacity = int(min(n, memory // (n * gram.dtype.itemsize)))
        if (work < STORE_WORK and capacity == n) or n <= 256:
            return Stored(gram.block(np.arange(n)), self.workers, gram.rounding)
        if self.formula.cost > CACHE_COST and capacity >= min(n, TILE_COLUMNS):
            return Cached(gram, capacity)
        return gram


class Cached(Gram):
    """Tiles whose rows are kept, the least recently used giving way."""

    cost = 0.3

    def __init__(self, source: Tiled, capacity: int) -> None:
        # A copy of the source, which may refer to this cache: a cycle would delay its release.
        self.source = Tiled(source.formula, source.rows, source.workers, source.dtype)
        self.workers, self.dtype, self.rounding = source.workers, source.dtype, source.rounding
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
        known = self.slot[index] >= 0
        old, new = known.nonzero()[0], (~known).nonzero()[0]
        strip = gather(self.table, self.slot[index[old]], index)
        K = np.empty((len(index), len(index)), self.dtype)
        K[old] = strip
        if len(new):
            rest = np.hstack([strip[:, new].T, self.source.block(index[new])])
            K[new] = gather(rest, np.arange(len(new)), np.argsort(np.concatenate([old, new])))
        return K

    def dot(self, columns: Array, coef: Array, rows: Array | None = None) -> Array:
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
            free = np.sort(np.argsort(self.last_use, kind="stable")[: len(missing)])
            evicted = self.owner[free]
            self.slot[evicted[evicted >= 0]] = -1
            self.slot[missing], self.owner[free], self.last_use[free] = free, missing, self.clock
            self._compute(missing, free)
        return self.slot[index]

    def _compute(self, index: Array, slots: Array) -> None:
        source = self.source
        for part in spans(len(index), TILE_COLUMNS):
            packed, targets = source.formula.pack(source.rows[index[part]]), slots[part]

            def write(span: slice, packed: Any = packed, targets: Array = targets) -> None:
                self.table[targets, span] = source.formula.tile(source.rows[span], packed).T

            tiles = spans(len(self), min(512, 2**18 // len(targets)))
            self.workers.map(write, tiles, len(self) * len(targets) * source.cost)

    def subset(self, index: Array) -> Gram:
        # Once rows are being evicted, computing a whole one for a few of its entries is a waste.
        crowded = (
            self.owner[-1] >= 0 and len(self.table) < len(self) and len(index) > len(self.table)
        )
        return self.source.subset(index) if crowded else View(self, index)


def check_symmetric(K: Array) -> None:
    """Refuse a matrix whose asymmetry is more than rounding, even in float32, could explain."""
    allowed = 1e-5 * max(K.max(), -K.min())
    for span in spans(len(K), 256):
        worst = abs(K[span, span.start :] - K[span.start :, span].T).max()
        if worst > allowed:
            raise ValueError(
                f"The Gram matrix is not symmetric: K[i, j] and K[j, i] differ by up to {worst:.3g}."
                " A kernel must have kernel(x, z) == kernel(z, x)."
            )
