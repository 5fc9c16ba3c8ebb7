"""Whole Gram matrices of many kernels on the same samples, with their common work done once."""

import math
from collections.abc import Hashable
from typing import Any

import numpy as np

from skkernel._data import Array, Data
from skkernel._gram._base import spans
from skkernel._gram._stored import Stored
from skkernel._gram._tiled import TILE_BYTES, TILE_WORK, check_symmetric, tile_columns
from skkernel._pairwise._formula import Fitted, Formula
from skkernel._runtime._threads import Workers

# A statistic that takes fewer nanoseconds than this is recomputed faster than it is read back.
KEEP_COST = 0.4
# So is a kernel that takes fewer than this, once its matrix outgrows the processor's cache.
READ_COST, CACHED_BYTES = 70, 2**25


class Matrices:
    """Computes one kernel's matrix after another, each overwriting the last.

    Samples are embedded once, and costly statistics such as distances are kept while they fit
    in `memory` bytes.
    """

    def __init__(self, X: Data, memory: float, workers: Workers) -> None:
        n = X.shape[0]
        self.X, self.workers, self.room = X, workers, int(memory // (8 * n * n))
        self.matrix = np.empty((0, 0))
        self.fitted: Fitted = {}
        self.kept: dict[Hashable, Array] = {}

    @property
    def nbytes(self) -> int:
        return self.matrix.nbytes * (1 + len(self.kept))

    def of(self, kernel: Any, largest: float = 1.0) -> Stored | None:
        """The kernel's matrix; None if computing an entry again is quicker than reading it."""
        with np.errstate(over="ignore", invalid="ignore"):
            formula = Formula(kernel, self.X, self.fitted, largest)
        keys, n = list(formula.sources), len(formula.rows)
        self.fitted = {key: self.fitted[key] for key in keys}
        if formula.cost < READ_COST and 8 * n * n > CACHED_BYTES:
            return None
        K = self.matrix = self.matrix if len(self.matrix) else np.empty((n, n))
        known = self.kept = {key: self.kept[key] for key in keys if key in self.kept}
        pairs = zip(keys, formula.statistics, strict=True)
        costly = [
            key for key, s in pairs if key not in known and s.cost > KEEP_COST and s.key is not s
        ]
        new = {key: np.empty_like(K) for key in costly[: max(0, self.room - len(known))]}
        width = tile_columns(2 * formula.cost)
        height = math.ceil(min(TILE_BYTES / 8, TILE_WORK[1] / 2 / formula.cost) / width)

        def write(columns: slice) -> None:
            parts = list(zip(keys, formula.statistics, formula.rows.parts, strict=True))
            packs = {key: s.pack(part[columns]) for key, s, part in parts if key not in known}
            for rows in spans(n, height):
                self.workers.check()
                with np.errstate(over="ignore", invalid="ignore"):
                    values = [
                        known[key][rows, columns].copy()
                        if key in known
                        else s.pairs(part[rows], packs[key])
                        for key, s, part in parts
                    ]
                    for key in new:
                        new[key][rows, columns] = values[keys.index(key)]
                    K[rows, columns] = formula.combine(values)

        self.workers.map(write, spans(n, width), n * n * formula.cost)
        self.kept |= new
        if formula.opaque:
            check_symmetric(K)
        return Stored(K, self.workers)
