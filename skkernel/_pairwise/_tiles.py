"""The one loop over tiles, behind kernel calls, fits, prediction and searches.

A tile is computed by the fused loop if the whole formula can be compiled. Otherwise each statistic
fills a tile of its own, and NumPy evaluates the expression. Small jobs compile nothing.
"""

import math
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from skkernel._data import Array, Data, Index
from skkernel._pairwise._derivative import plain
from skkernel._pairwise._expression import CONSTANT, ROW, STATISTIC, Step, evaluate
from skkernel._pairwise._formula import Formula, Samples
from skkernel._pairwise._statistics import Lookup, Statistic
from skkernel._pairwise._vectors import SparseRows
from skkernel._runtime._costs import CALL, DOUBLE, HAND_OFF, IN_CACHE, MIRROR, PASS, UNINTERRUPTED
from skkernel._runtime._threads import Workers, checkpoint, in_blocks, spans

# With at most this many reference samples, a job that costs at most this is left to NumPy.
SMALL_ROWS, SMALL_WORK = 128, 100 * CALL
MOST_STEPS = 150  # a longer expression takes longer to compile than it saves
TILE_ROWS = 512  # of a NumPy tile; more make fewer additions to a sum, but narrower strips
NARROW = 8  # columns that are too few for a wide panel
# A share of the largest entry that rounding in float32 does not reach, even far from the origin.
ASYMMETRY = 1e-3


class Coefficients:
    """Weights on the rows of a tile: a vector, or a sparse matrix with a row for each output."""

    def __init__(self, coef: Data) -> None:
        if sparse.issparse(coef):
            self.coef, (self.outputs, count) = coef.tocsc(), coef.shape
            self.rows = SparseRows.of(self.coef.data, self.coef.indices, self.coef.indptr)
            if self.outputs * count <= IN_CACHE:
                self.coef = self.coef.toarray()
        else:
            self.coef, self.outputs, count = coef[None], 1, len(coef)
            self.rows = SparseRows.of(coef, np.zeros(count, np.int32), np.arange(count + 1))
        self.cost = 2 * len(self.rows.data) / max(count, 1)

    @cached_property
    def single(self) -> SparseRows:
        return self.rows.astype(np.float32)


class Program(NamedTuple):
    """What a tile needs of a formula."""

    steps: tuple[Step, ...]
    constants: Sequence[Any]
    statistics: Sequence[Statistic]
    cost: float


class Tiles:
    """The kernel between the reference samples `left`, as rows, and `right`, as columns.

    Rows and columns are chosen by arrays of positions; None stands for all.
    """

    def __init__(self, program: Program, left: Samples, right: Samples) -> None:
        self.program, self.left, self.right, self.dtype = program, left, right, left.dtype
        self.cost = program.cost * (DOUBLE if self.dtype.itemsize == 8 else 1)
        self.opaque = any(statistic.opaque for statistic in program.statistics)
        self.fusable = 0 < len(program.statistics) <= len(program.steps) <= MOST_STEPS and all(
            statistic.layout and not statistic.refine for statistic in program.statistics
        )
        self._launches: dict[Any, Any] = {}

    @classmethod
    def of(cls, formula: Formula, left: Samples, right: Samples) -> "Tiles":
        expression = formula.expression
        statistics = formula.statistics[: len(expression.statistics)]
        program = Program(expression.steps, expression.constants, statistics, formula.cost)
        return cls(program, left, right)

    @classmethod
    def of_statistic(cls, statistic: Statistic, A: Any, B: Any, shape: Any, dtype: Any) -> "Tiles":
        """One statistic between two sets of embedded samples."""
        program = Program(((STATISTIC, (0,)),), (), [statistic], statistic.cost)
        return cls(program, Samples(shape[0], [A], [], dtype), Samples(shape[1], [B], [], dtype))

    @classmethod
    def of_matrix(cls, K: Array) -> "Tiles":
        """The entries of a C-ordered matrix."""
        lookup = Lookup()
        entries = lookup.embed(K)
        return cls.of_statistic(lookup, entries, entries, K.shape, K.dtype)

    @cached_property
    def by_statistic(self) -> list["Tiles"]:
        """The tiles of each statistic alone."""
        each = zip(self.program.statistics, self.left.parts, self.right.parts, strict=False)
        return [Tiles.of_statistic(*parts, self._shape(None, None), self.dtype) for parts in each]

    # ---- The two uses of a tile

    def matrix(
        self,
        workers: Workers,
        rows: Array | None = None,
        columns: Array | None = None,
        out: Array | None = None,
        places: Array | None = None,
    ) -> Array:
        """The kernel's values, in `out` if it is given, and there in the rows `places`."""
        return self._fill(workers, rows, columns, out, places, mirror=False)

    def symmetric(
        self,
        workers: Workers,
        index: Array | None = None,
        out: Array | None = None,
        exactly: bool = False,
    ) -> Array:
        """The Gram matrix of some reference samples. It is symmetric to rounding, or `exactly`."""
        mirror = exactly or self.program.cost > MIRROR
        return self._fill(workers, index, index, out, None, mirror)

    def _fill(
        self, workers: Workers, rows: Any, columns: Any, out: Any, places: Any, mirror: bool
    ) -> Array:
        shape = self._shape(rows, columns)
        out = np.empty(shape, self.dtype) if out is None else out
        if not all(shape):
            return out
        if launch := self._fused(shape):
            launch.store(workers, rows, columns, out, places, mirror)
            return out

        def store(i: slice, j: slice, tile: Array) -> None:
            if mirror and i == j:
                if self.opaque:
                    check_symmetric(tile, lambda: self.tile(_part(rows, i), _part(rows, i)))
                tile = np.where(np.tri(len(tile), dtype=bool), tile, tile.T)
            elif mirror:
                out[j, i] = tile.T
            out[_part(places, i), j] = tile

        self._visit(workers, rows, columns, store, mirror)
        return out

    def sums(
        self,
        workers: Workers,
        coef: Coefficients,
        rows: Array | None = None,
        columns: Array | None = None,
    ) -> Array:
        """coef @ K in float64, with a row for each output."""
        shape = self._shape(rows, columns)
        if launch := self._fused(shape, coef.outputs):
            weights = coef.rows if self.dtype.itemsize == 8 else coef.single
            return launch.sums(workers, rows, columns, weights)[:, 0]
        out = np.zeros((coef.outputs, shape[1]))

        def add(i: slice, j: slice, tile: Array) -> None:
            out[:, j] += (coef.coef if len(tile) == shape[0] else coef.coef[:, i]) @ tile

        self._visit(workers, rows, columns, add, mirror=False)
        return out

    def bounded_sums(self, workers: Workers, coef: Coefficients, columns: Array) -> Array | None:
        """An array of shape (outputs, 2, columns), with each sum and a bound on its rounding error,
        in roundoffs. None if there is no such bound.
        """
        bounded = all(statistic.bounded for statistic in self.program.statistics)
        launch = bounded and self._fused(self._shape(None, columns), coef.outputs, bounded=True)
        return launch.sums(workers, None, columns, coef.single) if launch else None

    def _shape(self, rows: Any, columns: Any) -> tuple[int, int]:
        height = self.left.count if rows is None else len(rows)
        return height, self.right.count if columns is None else len(columns)

    # ---- With the fused loop

    def launch(self, outputs: int = 0, bounded: bool = False, narrow: bool = False) -> Any:
        """The `Launch` that stores tiles, or sums their rows to `outputs`, if it compiles."""
        key = outputs, bounded, narrow
        if key not in self._launches:
            from skkernel._pairwise._launch import Launch

            self._launches[key] = Launch.of(self, *key)
        return self._launches[key]

    def _fused(self, shape: tuple[int, int], outputs: int = 0, bounded: bool = False) -> Any:
        """The `Launch` for a job of this shape, unless it is left to NumPy."""
        if not (self.fusable and all(shape)) or self.is_small(*shape):
            return None
        return self.launch(outputs, bounded, narrow=shape[1] <= NARROW)

    # ---- With NumPy

    def _visit(
        self, workers: Workers, rows: Any, columns: Any, use: Callable[..., None], mirror: bool
    ) -> None:
        """use(i, j, tile) for each tile. One thread has a whole strip of columns, top to bottom."""
        height, width = self._shape(rows, columns)
        entries = min(IN_CACHE, math.ceil(UNINTERRUPTED / self.cost))
        across = 32 * math.ceil(entries / TILE_ROWS / 32)
        if not self.opaque and height * width * self.cost > HAND_OFF:  # a few strips to share
            across = min(across, 32 * math.ceil(width / 8 / 32))
        small = self.is_small(height, width)

        def strip(j: slice) -> None:
            # A mirrored strip starts with its square on the diagonal.
            first, step = j.stop * mirror, math.ceil(entries / (j.stop - j.start))
            below = [slice(i, min(i + step, height)) for i in range(first, height, step)]
            for i in [j, *below] if mirror else below:
                checkpoint()
                use(i, j, self.tile(_part(rows, i), _part(columns, j), small))

        workers.map(strip, spans(width, across), 0 if self.opaque else height * width * self.cost)

    def tile(self, rows: Index, columns: Index, small: bool = False) -> Array:
        def read(kind: str, number: int) -> Any:
            if kind is STATISTIC:
                return self.statistic(number, rows, columns, small)
            if kind is CONSTANT:
                return self.dtype.type(plain(self.program.constants[number]))
            if kind is ROW:
                return self.left.own[number][rows, None]
            return self.right.own[number][columns]

        with np.errstate(all="ignore"):
            (tile,) = evaluate(self.program.steps, [len(self.program.steps) - 1], read)
        shape = _length(rows), _length(columns)
        return tile if tile.shape == shape else np.broadcast_to(tile, shape)

    def statistic(self, number: int, rows: Index, columns: Index, small: bool = False) -> Array:
        """A tile of one statistic."""
        statistic = self.program.statistics[number]
        A, B = self.left.parts[number], self.right.parts[number]
        if small or not statistic.layout:
            return statistic.pairs(A, rows, B, columns)
        tile = np.empty((_length(rows), _length(columns)), self.dtype)
        launch = self.by_statistic[number].launch(narrow=tile.shape[1] <= NARROW)
        launch.store(Workers(), rows, columns, tile, places=None, mirror=False)
        if statistic.refine:
            statistic.refine(tile, A, rows, B, columns)
        return tile

    def is_small(self, height: int, width: int) -> bool:
        """Whether NumPy suits the job: it is tiny, or it is BLAS's product with one long vector."""
        if self.right.count == 1 and height == self.left.count and self._long_products:
            return True
        if self.left.count > SMALL_ROWS or height * width * self.cost > SMALL_WORK:
            return False
        return not any(s.layout and s.layout.left == "sparse" for s in self.program.statistics)

    @property
    def _long_products(self) -> bool:
        """Whether each statistic is a product of dense matrices with many features."""
        return all(
            s.width > PASS and s.layout and s.layout.multiplies and s.layout.left == "dense"
            for s in self.program.statistics
        )


def workers_for(cost: float, serial: bool = False) -> AbstractContextManager[Workers]:
    """Threads for a job of this cost. One that is too small to share spares their set-up."""
    return Workers(serial) if cost > HAND_OFF else nullcontext(Workers(serial))


def _part(index: Array | None, span: slice) -> Index:
    return span if index is None else index[span]


def _length(index: Index) -> int:
    return index.stop - index.start if isinstance(index, slice) else len(index)


def check_symmetric(K: Array, again: Callable[[], Array] | None = None) -> float:
    """The largest asymmetry of K. A ValueError if it is more than rounding, or than the noise of a
    kernel that is estimated by sampling, which computing K `again` shows.
    """

    def asymmetry(rows: slice) -> float:
        return max(abs(K[rows, j] - K[j, rows].T).max() for j in spans(rows.stop, 512))

    worst = max(in_blocks(asymmetry, len(K), min(len(K), 2048)))
    rounding = worst <= ASYMMETRY * abs(K.diagonal()).max() or worst <= ASYMMETRY * abs(K).max()
    if not (rounding or (again and worst < 4 * abs(K - again()).max())):
        raise ValueError(
            f"The Gram matrix is not symmetric: K[i, j] and K[j, i] differ by {worst:.3g}."
            " A kernel must have kernel(x, z) == kernel(z, x)."
        )
    return float(worst)
