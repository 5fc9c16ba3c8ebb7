"""Novelty detection with the one-class machine."""

from functools import partial
from typing import Any, Self

from sklearn.base import OutlierMixin

from skkernel._checks import SHARE, check
from skkernel._data import Array
from skkernel._dual._machines import Formulation, one_class
from skkernel._svm._arguments import (
    KernelArguments,
    arguments,
)
from skkernel._svm._base import DualModel
from skkernel._svm._fitting import Training


@arguments
class DualOneClassSVM(OutlierMixin, KernelArguments, DualModel):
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

    nu: float = 0.5

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Find a region that holds most of the samples in X. `y` is ignored. Returns the model."""
        return super().fit(X, y, sample_weight)

    def _formulation(self, training: Training) -> Formulation:
        check("nu", self.nu, SHARE)
        return partial(one_class, nu=self.nu, tol=self.tol)

    @property
    def offset_(self) -> Array:
        return -self.intercept_

    def decision_function(self, X: Any) -> Array:
        """For each sample in X, a value that is positive for an inlier, negative for an outlier."""
        return self._function().values(self._read(X))

    def score_samples(self, X: Any) -> Array:
        """The decision value of each sample in X, before `offset_` is taken off."""
        return self.decision_function(X) + self.offset_

    def predict(self, X: Any) -> Array:
        """For each sample in X, 1 for an inlier and −1 for an outlier."""
        return 2 * self._function().labels(self._read(X)) - 1
