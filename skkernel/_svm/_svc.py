"""The two classifiers, each a formulation of the dual problem for two classes."""

import math
from dataclasses import replace
from typing import Any, ClassVar, Self

import numpy as np
from scipy import sparse

from skkernel._checks import BOOLEAN, Allowed, Interval
from skkernel._data import Array, Data
from skkernel._dual import Problem, Settings, Solution, UnboundedError, solve
from skkernel._model._training import TrainingSet
from skkernel._svm._base import Machine
from skkernel._svm._classifier import DualClassifier, Pair
from skkernel._svm._docs import document


@document
class DualSVC(DualClassifier):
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
    warm_start : bool, default=False
        Start the working-set solver from the last solution, if the classes and the number of rows
        are the same. The result is optimal whatever else has changed.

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

    _allowed: ClassVar[dict[str, Allowed]] = DualClassifier._allowed | {
        "C": Interval(0, ends="(]"),
        "warm_start": BOOLEAN,
    }

    def __init__(
        self,
        *,
        C: float = 1.0,
        kernel: Any = "rbf",
        degree: int = 3,
        gamma: float | str = "scale",
        coef0: float = 0.0,
        shrinking: bool = True,
        probability: bool = False,
        tol: float = 1e-3,
        cache_size: float = 1024,
        class_weight: Any = None,
        verbose: int = False,
        max_iter: int = -1,
        decision_function_shape: str = "ovr",
        break_ties: bool = False,
        random_state: Any = None,
        solver: str = "auto",
        warm_start: bool = False,
        n_jobs: int | None = None,
    ) -> None:
        self._keep(locals())

    C: float
    warm_start: bool

    def _binary(self, pair: Pair, settings: Settings, guess: Array | Solution | None) -> Machine:
        gram, sign, weight, factor = pair.gram, pair.sign, pair.weight, pair.factor
        bound = self.C * factor
        reach = sign * np.multiply(bound, weight, where=weight > 0, out=np.zeros(len(sign)))
        problem = Problem.between(-sign, reach)
        try:
            solution = solve(gram, problem, settings, guess)
        except UnboundedError:
            raise ValueError(
                "The classes are not separable with this kernel, or only by a margin too thin for"
                " float64, so there is no hard margin. Use a finite C, or a richer kernel."
            ) from None
        offset = solution.offsets[0]
        return Machine(
            solution.beta, bound, offset, solution, sign - solution.neg_gradient + offset
        )

    def _guesses(self, data: TrainingSet, previous: Self) -> Data | None:
        if not (self.warm_start and previous.__sklearn_is_fitted__()):
            return None
        n = self.shape_fit_[0]
        if previous.shape_fit_[0] != n or not np.array_equal(previous.classes_, self.classes_):
            return None
        ownership = np.ones(len(data.members)), data.members, data.starts
        owners = sparse.csc_array(ownership, shape=(n, len(data.rows))).tocsr()
        return previous._coefficients() @ owners[previous.support_]


@document
class DualNuSVC(DualClassifier):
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

    _allowed: ClassVar[dict[str, Allowed]] = DualClassifier._allowed | {"nu": Interval(0, 1, "(]")}

    def __init__(
        self,
        *,
        nu: float = 0.5,
        kernel: Any = "rbf",
        degree: int = 3,
        gamma: float | str = "scale",
        coef0: float = 0.0,
        shrinking: bool = True,
        probability: bool = False,
        tol: float = 1e-3,
        cache_size: float = 1024,
        class_weight: Any = None,
        verbose: int = False,
        max_iter: int = -1,
        decision_function_shape: str = "ovr",
        break_ties: bool = False,
        random_state: Any = None,
        solver: str = "auto",
        n_jobs: int | None = None,
    ) -> None:
        self._keep(locals())

    nu: float

    def _prepare(self, X: Any, y: Any, sample_weight: Any) -> TrainingSet:
        data = super()._prepare(X, y, sample_weight)
        pairs = np.array(self._pairs())
        totals, factors = np.bincount(data.y, data.weight)[pairs], self.class_weight_[pairs]
        room = (totals * factors).min(axis=0) / factors.min(axis=0)
        largest = (2 * room / totals.sum(axis=0)).min()
        if self.nu > largest * (1 + 1e-12):
            shown = largest - largest % 10.0 ** (math.floor(math.log10(largest)) - 5)
            shown = round(largest, 12) if round(largest, 12) == round(largest, 6) else shown
            raise ValueError(
                f"nu={self.nu} is infeasible for classes of these sizes: the largest feasible nu is"
                f" {shown:.6g}. Lower nu, or use class_weight='balanced'."
            )
        return data

    def _binary(self, pair: Pair, settings: Settings, guess: Array | Solution | None) -> Machine:
        gram, sign, weight, factor = pair.gram, pair.sign, pair.weight, pair.factor
        factor = factor / factor.min()  # class weights widen the box of the heavier class
        totals = np.bincount(sign > 0, weight * factor)
        wanted = self.nu * totals.mean()
        reach, half = sign * weight * factor, min(wanted, totals.min())
        problem = Problem.between(np.zeros(len(sign)), reach, sign > 0, (-half, half), unit=None)
        try:
            solution = solve(gram, problem, settings, guess)
        except UnboundedError:
            raise ValueError(
                f"With nu={self.nu}, no margin is left: the classes overlap by more than that share"
                " (or max_iter stopped the solver too soon). Raise nu, or use a richer kernel."
            ) from None
        # The solution is scaled so that the margin lies at ±1.
        # Class weights may ask more of the lighter class than it has. All of it then violates the
        # margin, so any wider margin is optimal too: widen it, away from the heavier class.
        unit, heavy = solution.unit * wanted / half, totals.argmax()
        offset = solution.offsets[heavy] / unit + 2 * heavy - 1
        scaled = replace(
            solution,
            violation=solution.violation * half / wanted,
            objective=solution.objective / unit**2,
            squared_norm=solution.squared_norm / unit**2,
        )
        return Machine(
            solution.beta / unit,
            factor / unit,
            offset,
            scaled,
            offset - solution.neg_gradient / unit,
        )
