"""The two regressors."""

from functools import partial
from typing import Any

from sklearn.base import RegressorMixin

from skkernel._checks import NON_NEGATIVE, PENALTY, POSITIVE, SHARE, check
from skkernel._data import Array
from skkernel._dual._machines import Formulation, epsilon_svr, nu_svr
from skkernel._model._decision import decision_values
from skkernel._svm._base import DualModel
from skkernel._svm._docs import document
from skkernel._svm._fitting import Training


class DualRegressor(RegressorMixin, DualModel):
    C: float

    def predict(self, X: Any) -> Array:
        """The predicted target of each sample in X."""
        return decision_values(*self._prepare(X))


@document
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

    def __init__(
        self,
        *,
        kernel: Any = "rbf",
        degree: int = 3,
        gamma: float | str = "scale",
        coef0: float = 0.0,
        tol: float = 1e-3,
        C: float = 1.0,
        epsilon: float = 0.1,
        shrinking: bool = True,
        cache_size: float = 1024,
        verbose: int = False,
        max_iter: int = -1,
        solver: str = "auto",
    ) -> None:
        self._keep(locals())

    epsilon: float

    def _formulation(self, training: Training) -> Formulation:
        check("C", self.C, PENALTY)
        check("epsilon", self.epsilon, NON_NEGATIVE)
        return partial(epsilon_svr, C=self.C, epsilon=self.epsilon)


@document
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

    def __init__(
        self,
        *,
        nu: float = 0.5,
        C: float = 1.0,
        kernel: Any = "rbf",
        degree: int = 3,
        gamma: float | str = "scale",
        coef0: float = 0.0,
        shrinking: bool = True,
        tol: float = 1e-3,
        cache_size: float = 1024,
        verbose: int = False,
        max_iter: int = -1,
        solver: str = "auto",
    ) -> None:
        self._keep(locals())

    nu: float

    def _formulation(self, training: Training) -> Formulation:
        check("C", self.C, POSITIVE)
        check("nu", self.nu, SHARE)
        return partial(nu_svr, C=self.C, nu=self.nu)
