"""A fitted decision function as plain data, and the values, labels and probabilities it gives."""

from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np

from skkernel._data import Array, Data
from skkernel._gram import Expansion, Rough, feature_weights
from skkernel._model import _classes, _probability


@dataclass
class DecisionFunction:
    """f(x) = coef @ [kernel(s, x) for s in support] + offsets, with an entry for each machine."""

    kernel: Any
    """None if samples are given as their kernel values."""
    support: Data
    """The support vectors or, without a kernel, their positions among those values."""
    coef: Data
    """A sparse matrix of shape (machines, support vectors)."""
    offsets: Array
    n_classes: int
    """For a classifier, whose machines are those of `pairs(n_classes)`."""
    origin: Data | None = None
    """The sample from which explicit features are measured."""
    device: str = "cpu"
    """Where kernel values are computed. It may be changed at any time."""

    @cached_property
    def expansion(self) -> Expansion:
        return Expansion(self.kernel, self.support, self.coef, self.offsets, self.origin)

    def weights(self) -> Data:
        """w for each machine, in the features of an explicit kernel."""
        if not self.support.shape[0]:
            return self.coef @ self.support
        return feature_weights(self.kernel, self.support, self.coef, self.origin)

    @cached_property
    def ballot(self) -> Data:
        return _classes.ballot(max(2, self.n_classes))

    def values(self, X: Data, shape: str = "ovo") -> Array:
        """f at each sample; with several machines, a column for each pair or, if "ovr", class."""
        if len(self.offsets) == 1:
            return self.expansion.apply(X, lambda values: values[0], None, self.device)
        finish = np.transpose if shape == "ovo" else partial(_classes.one_vs_rest, self.ballot)
        return self.expansion.apply(X, finish, None, self.device)

    def labels(self, X: Data) -> Array:
        """The number of each sample's class, from signs alone. For one machine, 1 is positive."""
        winners = partial(_classes.winners, self.ballot)
        return self.expansion.apply(X, winners, self._proven, self.device)

    def _proven(self, rough: Rough) -> Array:
        from skkernel._model._proof import proven_winners

        return proven_winners(rough, max(2, self.n_classes))

    def probabilities(self, X: Data, sigmoids: Array) -> Array:
        """The probability of each class, of shape (samples, classes)."""
        couple = partial(_probability.couple, self.ballot, sigmoids)
        return self.expansion.apply(X, couple, None, self.device)
