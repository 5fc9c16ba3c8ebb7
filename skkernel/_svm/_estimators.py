"""The five machines as estimators. Each names its formulation in `_dual/_machines.py`."""

from decimal import ROUND_DOWN, Context
from functools import partial
from typing import Any, Self

import numpy as np
from sklearn.base import OutlierMixin, RegressorMixin

from skkernel._checks import NON_NEGATIVE, PENALTY, POSITIVE, SHARE, check
from skkernel._data import Array
from skkernel._dual._machines import Formulation, c_svc, epsilon_svr, nu_svc, nu_svr, one_class
from skkernel._model._classes import pairs
from skkernel._svm._arguments import KernelArguments, arguments
from skkernel._svm._base import DualClassifier, DualModel
from skkernel._svm._fitting import Training


def soft_margin(model: Any) -> Formulation:
    check("C", model.C, PENALTY)
    return partial(c_svc, C=model.C)


def epsilon_tube(model: Any) -> Formulation:
    check("C", model.C, PENALTY)
    check("epsilon", model.epsilon, NON_NEGATIVE)
    return partial(epsilon_svr, C=model.C, epsilon=model.epsilon)


@arguments
class DualSVC(KernelArguments, DualClassifier):
    """Support vector classification, a drop-in for :class:`sklearn.svm.SVC`.

    For labels y = ±1, maximises Σ αᵢ − ½ ΣΣ αᵢ αⱼ yᵢ yⱼ K(xᵢ, xⱼ) subject to Σ αᵢ yᵢ = 0 and
    0 ≤ αᵢ ≤ C. More classes are handled one against one.

    Parameters
    ----------
    C : float, default=1.0
        The penalty for violating the margin. ``np.inf`` asks for a hard margin, and makes
        inseparable data a ``ValueError``.
    {kernel}
    {named}
    {solver}
    {classifier}
    {n_jobs}
    {warm_start}

    Attributes
    ----------
    {classes}
    {attributes}

    Examples
    --------
    >>> from skkernel import DualSVC
    >>> from skkernel.kernels import Polynomial
    >>> X, y = [[-1, -1], [-1, 1], [1, -1], [1, 1]], [-1, 1, 1, -1]
    >>> model = DualSVC(C=float("inf"), kernel=Polynomial(degree=2)).fit(X, y)
    >>> model.alpha_
    array([0.125, 0.125, 0.125, 0.125])
    >>> model.predict([[0.5, -0.5]])
    array([1])
    """

    C: float = 1.0
    warm_start: bool = False
    n_jobs: int | None = None

    def _formulation(self, training: Training) -> Formulation:
        return soft_margin(self)


@arguments
class DualNuSVC(KernelArguments, DualClassifier):
    """Classification that fixes the share of support vectors, like :class:`sklearn.svm.NuSVC`.

    Parameters
    ----------
    nu : float in (0, 1], default=0.5
        At least this share of the samples are support vectors, and at most this share violate the
        margin. It cannot exceed twice the smaller class's share of any pair of classes. Shares
        count the weights of samples and of classes.
    {kernel}
    {named}
    {solver}
    {classifier}
    {n_jobs}
    {warm_start}

    Attributes
    ----------
    {classes}
    {attributes}

    Examples
    --------
    >>> from skkernel import DualNuSVC
    >>> DualNuSVC(nu=0.5).fit([[0], [1], [3], [4]], ["a", "a", "b", "b"]).predict([[0.5]])
    array(['a'], dtype='<U1')
    """

    nu: float = 0.5
    warm_start: bool = False
    n_jobs: int | None = None
    # A thin margin has huge coefficients. A larger value would rule out float32 on ordinary data.
    _implied_C = 1e6

    def _formulation(self, training: Training) -> Formulation:
        check("nu", self.nu, SHARE)
        data, classes = training.data, training.classes
        assert classes is not None
        both = pairs(len(classes.labels))
        totals, factors = np.bincount(data.y, data.weight)[both], classes.factors[both]
        room = (totals * factors).min(axis=0) / factors.min(axis=0)
        largest = (2 * room / totals.sum(axis=0)).min()
        if self.nu > largest * (1 + 1e-12):
            # Six digits, rounded down so that the value shown is feasible.
            shown = Context(6, ROUND_DOWN).create_decimal(f"{largest:.13g}")
            raise ValueError(
                f"nu={self.nu} is infeasible for classes of these sizes: the largest feasible nu is"
                f" {float(shown):g}. Lower nu, or use class_weight='balanced'."
            )
        return partial(nu_svc, nu=self.nu)


class DualRegressor(RegressorMixin, KernelArguments, DualModel):
    def predict(self, X: Any) -> Array:
        """The predicted target of each sample in X."""
        return self._function().values(self._read(X))


@arguments
class DualSVR(DualRegressor):
    """Support vector regression, a drop-in for :class:`sklearn.svm.SVR`.

    Parameters
    ----------
    C : float, default=1.0
        The penalty for each unit of error beyond `epsilon`. ``np.inf`` allows none, and makes
        targets that the kernel cannot meet a ``ValueError``.
    epsilon : float, default=0.1
        Errors up to this size cost nothing.
    {kernel}
    {named}
    {solver}
    {warm_start}

    Attributes
    ----------
    {attributes}

    Examples
    --------
    >>> from skkernel import DualSVR
    >>> DualSVR(kernel="linear", epsilon=0.5).fit([[0], [1], [2]], [0, 1, 2]).coef_
    array([[0.5]])
    """

    C: float = 1.0
    epsilon: float = 0.1
    warm_start: bool = False

    def _formulation(self, training: Training) -> Formulation:
        return epsilon_tube(self)


@arguments
class DualNuSVR(DualRegressor):
    """Regression that chooses its own `epsilon`, a drop-in for :class:`sklearn.svm.NuSVR`.

    Parameters
    ----------
    nu : float in (0, 1], default=0.5
        At least this share of the samples are support vectors, and at most this share lie outside
        the tube.
    C : float, default=1.0
        The penalty for each unit of error outside the tube.
    {kernel}
    {named}
    {solver}
    {warm_start}

    Attributes
    ----------
    {attributes}

    Examples
    --------
    >>> from skkernel import DualNuSVR
    >>> DualNuSVR(kernel="linear", C=10).fit([[0], [1], [2]], [0, 1, 2]).predict([[4]]).round(6)
    array([4.])
    """

    nu: float = 0.5
    C: float = 1.0
    warm_start: bool = False

    def _formulation(self, training: Training) -> Formulation:
        check("C", self.C, POSITIVE)
        check("nu", self.nu, SHARE)
        return partial(nu_svr, C=self.C, nu=self.nu)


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
    {warm_start}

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
    warm_start: bool = False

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
