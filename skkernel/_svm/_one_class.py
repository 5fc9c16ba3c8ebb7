"""Novelty detection with the one-class machine."""

from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import OutlierMixin

from skkernel._checks import Allowed, Interval
from skkernel._data import Array
from skkernel._dual import Problem, Settings, solve
from skkernel._gram import Gram
from skkernel._model._training import TrainingSet
from skkernel._svm._base import DualModel, Machine
from skkernel._svm._docs import document

# Samples behind the density estimate that picks the first support vectors.
DENSITY_SAMPLES = 256


@document
class DualOneClassSVM(OutlierMixin, DualModel):
    """Unsupervised outlier detection, a drop-in for :class:`sklearn.svm.OneClassSVM`.

    Parameters
    ----------
    nu : float in (0, 1], default=0.5
        At least this share of the samples are support vectors, and at most this share are outliers.
    {kernel}
    {named}
    {solver}

    Attributes
    ----------
    offset_ : ndarray of shape (1,)
        ``decision_function = score_samples - offset_``.
    {attributes}

    Examples
    --------
    >>> from skkernel import DualOneClassSVM
    >>> DualOneClassSVM(gamma=0.1).fit([[0], [1], [2], [3]]).predict([[1.5], [9]])
    array([ 1, -1])
    """

    _allowed: ClassVar[dict[str, Allowed]] = DualModel._allowed | {"nu": Interval(0, 1, "(]")}
    _translates = False

    def __init__(
        self,
        *,
        kernel: Any = "rbf",
        degree: int = 3,
        gamma: float | str = "scale",
        coef0: float = 0.0,
        tol: float = 1e-3,
        nu: float = 0.5,
        shrinking: bool = True,
        cache_size: float = 1024,
        verbose: int = False,
        max_iter: int = -1,
        solver: str = "auto",
    ) -> None:
        self._keep(locals())

    nu: float

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Find a region that holds most of the samples in X. `y` is ignored. Returns the model."""
        return super().fit(X, y, sample_weight)

    def _targets(self, y: Any, weight: Array) -> tuple[Array, Array]:
        return np.zeros(len(weight)), weight

    def _machine(self, gram: Gram, data: TrainingSet, settings: Settings) -> Machine:
        n, weight = len(gram), data.weight
        total = self.nu * weight.sum()
        # The support vectors are the outermost samples, so start with those where data is sparse.
        sample = np.arange(0, n, n // DENSITY_SAMPLES + 1)
        order, guess = np.argsort(gram.dot(sample, weight[sample])), np.zeros(n)
        guess[order] = np.clip(total - (weight[order].cumsum() - weight[order]), 0, weight[order])
        # Scores are in proportion to the weights and to the kernel: tol must not outgrow them.
        scale = total * abs(gram.diagonal).mean()
        problem = Problem.between(np.zeros(n), weight, totals=(total,), unit=min(1.0, scale) or 1.0)
        problem.floor = 1e-7 * total * scale  # the optimum is 0 if the data surrounds the origin
        solution = solve(gram, problem, settings, guess)
        # Free support vectors lie on the boundary: rounding must not make some of them outliers.
        slack = min(1e-12 * scale, 1e-3 * settings.tol)
        return Machine(solution.beta, 1.0, solution.offsets[0] + slack, solution)

    @property
    def offset_(self) -> Array:
        return -self.intercept_

    def decision_function(self, X: Any) -> Array:
        """For each sample in X, a value that is positive for an inlier, negative for an outlier."""
        return self._evaluate(X, lambda values: values[0])

    def score_samples(self, X: Any) -> Array:
        """The decision value of each sample in X, before `offset_` is taken off."""
        return self.decision_function(X) + self.offset_

    def predict(self, X: Any) -> Array:
        """For each sample in X, 1 for an inlier and −1 for an outlier."""
        return np.where(self.decision_function(X) >= 0, 1, -1)
