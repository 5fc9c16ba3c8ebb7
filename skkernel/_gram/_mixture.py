"""Weighted sums of Gram matrices, whose parts outlast any one set of weights."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from skkernel._data import Array
from skkernel._gram._base import Gram
from skkernel._gram._factored import Factored
from skkernel._gram._stored import Stored

# Up to this many samples, the solver gets the weighted sum as one stored matrix.
SUMMED = 900


class Mixture(Gram):
    """A weighted sum of Gram matrices. Those of weight zero are not evaluated."""

    def __init__(self, parts: Sequence[Gram], weights: Array) -> None:
        self.parts, self.weights, self.workers = parts, weights, parts[0].workers
        self.used = [(w, part) for w, part in zip(weights.tolist(), parts, strict=True) if w]
        self.dtype = min(part.dtype for _, part in self.used)
        self.cost = sum(part.cost for _, part in self.used)
        self.first_cost = sum(part.first_cost for _, part in self.used)
        self.rounding = max(part.rounding for _, part in self.used)

    def __len__(self) -> int:
        return len(self.parts[0])

    def _sum(self, new_array: Callable[[Gram], Array], dtype: Any = float) -> Array:
        total: Any = None
        for weight, part in self.used:
            term = new_array(part).astype(dtype, copy=False)
            term *= weight
            total = term if total is None else np.add(total, term, out=total)
        return total

    def _diagonal(self) -> Array:
        return self._sum(lambda part: part.diagonal.copy())

    def block(self, index: Array) -> Array:
        return self._sum(lambda part: part.block(index), self.dtype)

    def dot(self, columns: Array, coef: Array, rows: Array | None = None) -> Array:
        return self._sum(lambda part: part.dot(columns, coef, rows))

    def subset(self, index: Array) -> Gram:
        parts = zip(self.parts, self.weights, strict=True)
        subsets = [part.subset(index) for part, weight in parts if weight]
        return Mixture(subsets, self.weights[self.weights > 0])

    def _working(self, memory: float, exact: bool, index: Array | None = None) -> Gram:
        if index is not None:
            return self.subset(index)._working(memory, exact)
        n = len(self)
        if n <= SUMMED and 16 * n * n <= memory:
            return Stored(self.block(np.arange(n)), self.workers)
        # A part keeps its working form, so its cached rows serve the next weights too.
        parts = [part._working(memory / len(self.parts), exact) for _, part in self.used]
        return Mixture(parts, self.weights[self.weights > 0])


def mix(parts: Sequence[Gram], weights: Array) -> Gram:
    """Σ weights[m] parts[m], as explicit features if all parts have them."""
    mixture = Mixture(parts, weights)
    if any(part.factor is None for _, part in mixture.used):
        return mixture
    factors = [np.multiply(part.factor, math.sqrt(w)) for w, part in mixture.used]  # type: ignore[arg-type]
    return Factored(np.hstack(factors), mixture.workers)
