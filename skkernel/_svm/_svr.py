"""The two regressors."""

from functools import partial
from typing import Any

from sklearn.base import RegressorMixin

from skkernel._checks import NON_NEGATIVE, PENALTY, POSITIVE, SHARE, check
from skkernel._data import Array
from skkernel._dual._machines import Formulation, epsilon_svr, nu_svr
from skkernel._svm._arguments import (
    KernelArguments,
    arguments,
)
from skkernel._svm._base import DualModel
from skkernel._svm._fitting import Training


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

    def _formulation(self, training: Training) -> Formulation:
        check("C", self.C, PENALTY)
        check("epsilon", self.epsilon, NON_NEGATIVE)
        return partial(epsilon_svr, C=self.C, epsilon=self.epsilon)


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

    def _formulation(self, training: Training) -> Formulation:
        check("C", self.C, POSITIVE)
        check("nu", self.nu, SHARE)
        return partial(nu_svr, C=self.C, nu=self.nu)
