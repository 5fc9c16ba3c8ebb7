"""The planner: the one place that decides what is stored of a Gram matrix, and how precisely."""

from collections.abc import Hashable
from typing import Any

import numpy as np

from skkernel._data import Array, Data
from skkernel._gram._base import Gram, Repeated, View
from skkernel._gram._factored import Factored
from skkernel._gram._mixture import Mixture
from skkernel._gram._on_device import placed
from skkernel._gram._tiled import Cached, FromKept, Stored, Tiled
from skkernel._pairwise._formula import Fitted, Samples
from skkernel._pairwise._statistics import Lookup
from skkernel._pairwise._tiles import SMALL_ROWS, Tiles
from skkernel._runtime._costs import CALL, MIRROR, READ
from skkernel._runtime._threads import Workers
from skkernel.kernels._scope import formula_of

# The cost of writing an entry of a large matrix, or of reading it from beyond the caches.
MEMORY = 4 * READ
# The cost of the rounds that find out which rows matter. A cheaper matrix is computed whole.
ROUNDS = 700 * CALL
# The cost of checking a float32 solution in float64. A cheaper matrix stays in float64.
CHECK = 80 * CALL
FEWEST_ROWS = 512  # of a cache; a smaller one loses a round's rows before the next


def store(gram: Gram, memory: float, reads: float, order: Array | None = None) -> Gram:
    """The matrix in float64, if that pays when each entry is read so many times; else `gram`.

    Samples are stored as they first come in `order`, so that what is read together lies together.
    """
    if not _pays(gram, memory, reads):
        return gram
    if order is None:
        return _stored(gram)
    order = order[np.sort(np.unique(order, return_index=True)[1])]
    view = View(_stored(gram.subset(order)), np.argsort(order))
    view.nbytes = view.source.nbytes
    return view


def _pays(gram: Gram, memory: float, reads: float) -> bool:
    if 8 * len(gram) ** 2 > memory:
        return False
    if gram.cost <= MEMORY:
        # Computing is as quick as reading. But on a GPU, each small solve would wait for Python.
        return gram.device is not None and gram.factor is None
    # Storing computes half of the entries, writes each once and then reads it.
    return reads * gram.single().cost > gram.cost / 2 + MEMORY * (1 + reads)


def _stored(gram: Gram) -> Stored:
    return Stored(gram.block(np.arange(len(gram))), gram.workers, gram.rounding)


def stored_if_random(gram: Gram, memory: float) -> Gram:
    """A kernel that is estimated by sampling is computed once, as solvers need a fixed matrix."""
    if not (isinstance(gram, Tiled) and gram.formula.opaque):
        return gram
    rows, columns = (np.arange(first, len(gram), len(gram) // 16 + 2) for first in (0, 1))
    first, second = (gram.between(rows, columns) for _ in range(2))
    if np.allclose(first, second, rtol=1e-6, atol=0):
        return gram
    if 8 * len(gram) ** 2 > memory:
        raise ValueError(
            "The kernel gives other values each time, so its whole Gram matrix must be kept. That"
            f" needs a cache_size of {8 * len(gram) ** 2 / 2**20:,.0f} MB."
        )
    return _stored(gram)


def precision_for(gram: Gram, entries: float, exact: bool) -> Gram:
    """The matrix in the precision that is quicker for a solver that reads so many entries."""
    return gram if exact or entries * gram.cost < CHECK else gram.single()


def working_form(gram: Gram, memory: float, exact: bool, solves: int = 1) -> Gram:
    """The quickest form for so many solves, in `memory` bytes; float64 if `exact`."""
    n = len(gram)
    if gram.matrix is not None:
        return gram
    if isinstance(gram, Repeated) and (n > 4 * SMALL_ROWS or gram.cost > MIRROR):
        return Repeated(working_form(gram.source, memory, exact, solves), gram.index)
    entries = precision_for(gram.entries(), n * n, exact)
    capacity = int(min(n, memory // (n * entries.dtype.itemsize)))
    if n <= SMALL_ROWS or (capacity == n and n * n * entries.cost < solves * ROUNDS):
        return _stored(entries)
    if isinstance(gram, Mixture):
        share = memory / len(gram.parts)
        parts = [working_form(part, share, exact, solves) for part in gram.parts]
        return Mixture(parts, gram.weights)
    if entries.cost > 2 * MEMORY and capacity >= min(n, FEWEST_ROWS):
        return Cached(entries, capacity)
    return gram if isinstance(gram, Factored) else entries


def cheap_tiles(gram: Gram) -> Any:
    """The tiles behind a matrix, if the fused loop computes them about as quickly as it reads."""
    tiles = None if gram.in_memory else gram.behind()[0]
    cheap = tiles and tiles.fusable and tiles.cost <= 2 * MEMORY and tiles.launch()
    return tiles if cheap else None


class Matrices:
    """The Gram matrices of many kernels on the same samples, with their common work done once.

    Samples are embedded once. A matrix is stored if that pays, and so are costly statistics such
    as distances, all within `memory` bytes. Each stored matrix overwrites the last.
    """

    READS = 20  # about how often a search reads an entry, over its folds and values of C

    def __init__(self, X: Data, memory: float, workers: Workers) -> None:
        self.X, self.memory, self.workers = X, memory, workers
        self.matrix = np.empty((0, 0))
        self.fitted: Fitted = {}
        self.kept: dict[Hashable, Array] = {}

    @property
    def nbytes(self) -> int:
        return self.matrix.nbytes * (1 + len(self.kept))

    def of(self, kernel: Any, largest: float = 1.0) -> Gram:
        formula = formula_of(kernel, self.X, self.fitted, largest)
        self.fitted = {key: self.fitted[key] for key in formula.keys}
        self.kept = {key: self.kept[key] for key in formula.keys if key in self.kept}
        tiled, n = Tiled(formula, self.workers), self.X.shape[0]
        gram = placed(tiled, kernel)
        if not _pays(gram, self.memory / 2, self.READS):
            return stored_if_random(gram, self.memory)
        self.matrix = self.matrix if len(self.matrix) else np.empty((n, n))
        if gram.device:
            return Stored(gram.block(np.arange(n), self.matrix), self.workers)
        tiles = self._with_kept(tiled.tiles, formula.keys)
        return Stored(tiles.symmetric(self.workers, out=self.matrix), self.workers)

    def unstored(self, kernel: Any, largest: float) -> Gram:
        """For readers of few entries: a function of the kept statistics, if it needs no others."""
        if self.kept:
            formula = formula_of(kernel, self.X, dict(self.fitted), largest)
            if self.kept.keys() == set(formula.keys):
                source = Tiled(formula, self.workers)
                return FromKept(source, self._with_kept(source.tiles, formula.keys))
        return self.of(kernel, largest)

    def _with_kept(self, tiles: Tiles, keys: list[Hashable]) -> Tiles:
        """The same tiles, which read costly statistics from stored matrices as far as those fit."""
        program, parts = tiles.program, list(tiles.left.parts)
        statistics, cost = list(program.statistics), program.cost
        for i, (key, statistic) in enumerate(zip(keys, program.statistics, strict=False)):
            worth = statistic.cost > 2 * MEMORY and not statistic.opaque
            if key not in self.kept and worth and self.nbytes + self.matrix.nbytes <= self.memory:
                self.kept[key] = tiles.by_statistic[i].symmetric(self.workers)
            if key in self.kept:
                statistics[i] = Lookup()
                parts[i] = statistics[i].embed(self.kept[key])
                cost += Lookup.cost - statistic.cost
        samples = Samples(tiles.left.count, parts, tiles.left.own)
        return Tiles(program._replace(statistics=statistics, cost=cost), samples, samples)
