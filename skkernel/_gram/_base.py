"""The Gram matrix as solvers see it: an operator that need not be stored."""

import math
from abc import ABC, abstractmethod
from functools import cached_property
from typing import Any

import numpy as np

from skkernel._data import Array
from skkernel._pairwise._tiles import Tiles
from skkernel._runtime._costs import MIRROR
from skkernel._runtime._device import Device
from skkernel._runtime._threads import Workers


class Gram(ABC):
    """A symmetric n × n matrix K. Rows and columns are given as integer arrays."""

    workers: Workers
    dtype: Any = np.dtype(np.float64)
    cost: float
    """The cost of one entry; see `_runtime/_costs.py`."""
    first_cost: float = 0.0
    """For a cache of rows, the cost of an entry whose row it does not hold yet. Otherwise 0."""
    rounding: float = float(np.finfo(np.float64).eps)
    """The relative error of an entry, at worst."""
    in_memory = False
    """Whether entries are read, rather than computed each time."""
    matrix: Array | None = None
    """All of K, if it is stored."""
    factor: Array | None = None
    """A dense F with K = F Fᵀ, if one is known."""
    nbytes: int = 0
    """The most memory that it holds in kernel values."""
    device: Device | None = None
    """The GPU that computes its products, if any."""

    @abstractmethod
    def __len__(self) -> int: ...

    @cached_property
    def diagonal(self) -> Array:
        return self._diagonal()

    @property
    def rank(self) -> float:
        """The width of `factor`, if there is one."""
        return math.inf if self.factor is None else self.factor.shape[1]

    @cached_property
    def sizes(self) -> tuple[float, float]:
        """The median and the largest magnitude on the diagonal."""
        ordered = np.sort(abs(self.diagonal))
        return float(ordered[len(ordered) // 2]), float(ordered[-1])

    @abstractmethod
    def _diagonal(self) -> Array: ...

    def block(self, index: Array, out: Array | None = None) -> Array:
        """K[index][:, index], in `out` or a new array."""
        return self.between(index, index, out)

    def between(self, rows: Array, columns: Any, out: Any = None, places: Any = None) -> Array:
        """K[rows][:, columns], with all columns for None. It goes into the rows `places` of `out`,
        if those are given. A subclass defines this, `block` or both.
        """
        raise NotImplementedError

    @abstractmethod
    def dot(self, columns: Array, coef: Array, rows: Array | None = None) -> Array:
        """K[rows][:, columns] @ coef in float64, for all rows by default."""

    def times(self, beta: Array, rows: Array | None = None) -> Array:
        """K[rows] @ beta, skipping the zeros of beta."""
        columns = beta.nonzero()[0]
        if not len(columns) or (rows is not None and not len(rows)):
            return np.zeros(len(self if rows is None else rows))
        return self.dot(columns, beta[columns], rows)

    def subset(self, index: Array) -> "Gram":
        """The Gram matrix of some of the samples."""
        return View(self, index)

    def entries(self) -> "Gram":
        """The same matrix, in a form that is quick at blocks of entries rather than at products."""
        return self

    def behind(self) -> tuple[Any, Array | None]:
        """The `Tiles` that compute it, if any; and each sample's row in them, if that differs."""
        return None, None

    def single(self) -> "Gram":
        """The same matrix in float32, if that is quicker and can hold it."""
        return self


class View(Gram):
    """Some samples of another Gram matrix, which does the work."""

    def __init__(self, source: Gram, index: Array) -> None:
        self.source, self.index = source, index
        self.workers, self.dtype, self.device = source.workers, source.dtype, source.device
        self.cost, self.first_cost, self.rounding = source.cost, source.first_cost, source.rounding
        self.in_memory = source.in_memory

    def __len__(self) -> int:
        return len(self.index)

    def _diagonal(self) -> Array:
        return self.source.diagonal[self.index]

    def block(self, index: Array, out: Array | None = None) -> Array:
        return self.source.block(self.index[index], out)

    def between(self, rows: Array, columns: Any, out: Any = None, places: Any = None) -> Array:
        columns = self.index if columns is None else self.index[columns]
        return self.source.between(self.index[rows], columns, out, places)

    def entries(self) -> Gram:
        return type(self)(self.source.entries(), self.index)

    def behind(self) -> tuple[Any, Array | None]:
        tiles, rows = self.source.behind()
        return tiles, self.index if rows is None else rows[self.index]

    def single(self) -> Gram:
        return type(self)(self.source.single(), self.index)

    def dot(self, columns: Array, coef: Array, rows: Array | None = None) -> Array:
        rows = self.index if rows is None else self.index[rows]
        return self.source.dot(self.index[columns], coef, rows)

    def subset(self, index: Array) -> Gram:
        return self.source.subset(self.index[index])


class Repeated(View):
    """Each sample of another Gram matrix one or more times. Costly ones are computed once."""

    def __init__(self, source: Gram, index: Array) -> None:
        super().__init__(source, index)
        self.factor = None if source.factor is None else source.factor[index]

    def _distinct(self, index: Array) -> tuple[Array, Array]:
        """The samples behind some variables, and each variable's position among them."""
        samples = self.index[index]
        used = np.zeros(len(self.source), bool)
        used[samples] = True
        return used.nonzero()[0], (used.cumsum() - 1)[samples]

    def dot(self, columns: Array, coef: Array, rows: Array | None = None) -> Array:
        beta = np.bincount(self.index[columns], coef, len(self.source))
        if rows is None:
            return self.source.times(beta)[self.index]
        wanted, position = self._distinct(rows)
        return self.source.times(beta, wanted)[position]

    def block(self, index: Array, out: Array | None = None) -> Array:
        samples, position = self._distinct(index)
        if len(samples) == len(index) or self.cost <= MIRROR:
            return super().block(index, out)
        distinct = Tiles.of_matrix(self.source.block(samples))
        return distinct.matrix(self.workers, position, position, out)

    def subset(self, index: Array) -> Gram:
        samples, position = self._distinct(index)
        return Repeated(self.source.subset(samples), position)
