"""The two regressors. Each sample has two variables, for errors above and below the tube."""

from typing import Any, ClassVar

import numpy as np
from sklearn.base import RegressorMixin
from sklearn.utils import check_array

from skkernel._checks import NON_NEGATIVE, POSITIVE, Allowed, Interval
from skkernel._data import Array
from skkernel._dual import Problem, Settings, certify, solve
from skkernel._gram import Gram, Repeated
from skkernel._model._training import TrainingSet, as_targets
from skkernel._svm._base import DualModel, Machine
from skkernel._svm._docs import document


class DualRegressor(RegressorMixin, DualModel):
    """A subclass states the problem, for variables whose box is given."""

    _allowed: ClassVar[dict[str, Allowed]] = DualModel._allowed | {"C": POSITIVE}

    C: float

    def _problem(self, y: Array, side: Array, reach: Array, unit: float) -> Problem:
        raise NotImplementedError

    def _targets(self, y: Any, weight: Array) -> tuple[Array, Array]:
        y = as_targets(self, y, len(weight))
        return check_array(y, ensure_2d=False, dtype=float, input_name="y"), weight

    def _machine(self, gram: Gram, data: TrainingSet, settings: Settings) -> Machine:
        n, level = len(gram), np.median(data.y)
        y, side = np.tile(data.y - level, 2), np.repeat([1.0, -1.0], n)
        # tol is in the targets' units, unless they are so small that it would ask for nothing,
        # or so large that it would ask for more digits than there are.
        spread = float(np.cov(y[:n], aweights=data.weight, ddof=0)) ** 0.5
        unit = max(min(1.0, 2 * spread), 1e-7 * spread) or 1.0
        problem = self._problem(y, side, side * self.C * np.tile(data.weight, 2), unit)
        if not spread:  # the optimum is 0, and no measure for the gap
            problem.floor = problem.upper.sum()
        solution = solve(Repeated(gram, np.tile(np.arange(n), 2)), problem, settings)
        beta = solution.beta[:n] + solution.beta[n:]
        if len(problem.totals) == 1:  # the model holds the net coefficients, so certify those
            net = np.concatenate([np.maximum(beta, 0), np.minimum(beta, 0)])
            solution = certify(problem, net, solution.neg_gradient, solution)
        return Machine(beta, self.C, solution.offsets.mean() + level, solution)

    def predict(self, X: Any) -> Array:
        """The predicted target of each sample in X."""
        return self._evaluate(X, lambda values: values[0])


@document
class DualSVR(DualRegressor):
    """Support vector regression, a drop-in for :class:`sklearn.svm.SVR`.

    Parameters
    ----------
    C : float, default=1.0
        The penalty for each unit of error beyond `epsilon`.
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

    _allowed: ClassVar[dict[str, Allowed]] = DualRegressor._allowed | {"epsilon": NON_NEGATIVE}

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

    def _problem(self, y: Array, side: Array, reach: Array, unit: float) -> Problem:
        return Problem.between(side * self.epsilon - y, reach, unit=unit)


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

    _allowed: ClassVar[dict[str, Allowed]] = DualRegressor._allowed | {"nu": Interval(0, 1, "(]")}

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

    def _problem(self, y: Array, side: Array, reach: Array, unit: float) -> Problem:
        half = self.nu * abs(reach).sum() / 4
        return Problem.between(-y, reach, side > 0, (-half, half), unit)
