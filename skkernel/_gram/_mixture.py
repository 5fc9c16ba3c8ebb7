"""Weighted sums of Gram matrices, whose parts outlast any one set of weights."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from skkernel._data import Array
from skkernel._gram._base import Gram
from skkernel._gram._factored import Factored
from skkernel._runtime._costs import READ


class Mixture(Gram):
    """A weighted sum of Gram matrices. Those of weight zero are not evaluated."""

    def __init__(self, parts: Sequence[Gram], weights: Array) -> None:
        self.parts = parts = [part for part, weight in zip(parts, weights, strict=True) if weight]
        self.weights, self.workers = weights[weights > 0], parts[0].workers
        self.device = next((part.device for part in parts if part.device), None)
        self.dtype = min(part.dtype for part in parts)
        self.cost = sum(part.cost + READ for part in parts)
        self.first_cost = sum(part.first_cost for part in parts)
        self.in_memory = any(part.in_memory for part in parts)
        self.rounding = max(part.rounding for part in parts)

    def __len__(self) -> int:
        return len(self.parts[0])

    def _sum(self, new_array: Callable[[Gram], Array], dtype: Any = float) -> Array:
        """Σ weight × new_array(part). The arrays are overwritten."""
        total: Any = None
        for weight, part in zip(self.weights.tolist(), self.parts, strict=True):
            term = new_array(part).astype(dtype, copy=False)
            term *= weight
            total = term if total is None else np.add(total, term, out=total)
        return total

    def _diagonal(self) -> Array:
        return self._sum(lambda part: part.diagonal.copy())

    def block(self, index: Array, out: Array | None = None) -> Array:
        total = self._sum(lambda part: part.block(index), self.dtype)
        if out is None:
            return total
        out[...] = total
        return out

    def dot(self, columns: Array, coef: Array, rows: Array | None = None) -> Array:
        return self._sum(lambda part: part.dot(columns, coef, rows))

    def subset(self, index: Array) -> Gram:
        return Mixture([part.subset(index) for part in self.parts], self.weights)

    def single(self) -> Gram:
        return Mixture([part.single() for part in self.parts], self.weights)


def mix(parts: Sequence[Gram], weights: Array) -> Gram:
    """Σ weights[m] parts[m], as explicit features if all parts have them."""
    mixture = Mixture(parts, weights)
    factors: list[Any] = [part.factor for part in mixture.parts]
    if any(factor is None for factor in factors):
        return mixture
    scaled = [factor * math.sqrt(w) for w, factor in zip(mixture.weights, factors, strict=True)]
    return Factored(np.hstack(scaled), mixture.workers)
