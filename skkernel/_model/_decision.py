"""A fitted decision function as plain data, and the values, labels and probabilities it gives."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from skkernel._data import Array, Data
from skkernel._gram import Expansion
from skkernel._model import _classes, _probability


@dataclass
class DecisionFunction:
    """f(x) = coef @ [kernel(s, x) for s in support] + offsets, with an entry for each machine."""

    kernel: Any
    """None if samples are given as their kernel values."""
    support: Data
    """The support vectors or, without a kernel, their positions among those values."""
    coef: Data
    """A CSR matrix of shape (machines, support vectors)."""
    offsets: Array
    n_classes: int
    """For a classifier, whose machines are those of `pairs(n_classes)`."""
    origin: Array | None = None
    """The sample from which explicit features are measured."""
    sigmoids: Array | None = None

    @cached_property
    def expansion(self) -> Expansion:
        return Expansion(self.kernel, self.support, self.coef, self.origin)

    @cached_property
    def pairs(self) -> Array:
        return _classes.pairs(self.n_classes)

    @cached_property
    def ballot(self) -> Data:
        return _classes.ballot(self.n_classes)


def evaluate(f: DecisionFunction, X: Data, finish: Callable[[Array], Array]) -> Array:
    """finish(values) for batches of decision values, of shape (machines, samples)."""
    with np.errstate(under="ignore"):
        return f.expansion.apply(X, lambda sums: finish(sums + f.offsets[:, None]))


def decision_values(f: DecisionFunction, X: Data, shape: str = "ovo") -> Array:
    """A value for each sample; with several machines, one for each pair or, if "ovr", class."""
    if len(f.offsets) == 1:
        return evaluate(f, X, lambda values: values[0])
    if shape == "ovo":
        return evaluate(f, X, np.transpose)
    return evaluate(f, X, lambda values: _classes.one_vs_rest(f.ballot, values))


def labels(f: DecisionFunction, X: Data) -> Array:
    """The number of each sample's class, from signs alone. For one machine, 1 is positive.

    As in SVC, a value of exactly zero counts for the later class of a pair.
    """

    def vote(values: Array) -> Array:
        if len(values) == 1:
            return (values[0] >= 0).astype(np.intp)
        return _classes.votes(f.ballot, values > 0).argmax(axis=1)

    return evaluate(f, X, vote)


def probabilities(f: DecisionFunction, X: Data) -> Array:
    """The probability of each class, of shape (samples, classes)."""
    sigmoids = f.sigmoids
    assert sigmoids is not None
    return evaluate(f, X, lambda values: _probability.couple(values, sigmoids, *f.pairs))
