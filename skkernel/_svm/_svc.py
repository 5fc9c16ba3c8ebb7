"""The two classifiers."""

import math
from functools import partial
from typing import Any

import numpy as np

from skkernel._checks import PENALTY, SHARE, check
from skkernel._dual._machines import Formulation, c_svc, nu_svc
from skkernel._model._classes import pairs
from skkernel._svm._base import DualClassifier
from skkernel._svm._docs import document
from skkernel._svm._fitting import Training


def soft_margin(C: float) -> Formulation:
    check("C", C, PENALTY)
    return partial(c_svc, C=C)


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

    def _formulation(self, training: Training) -> Formulation:
        return soft_margin(self.C)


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

    def _formulation(self, training: Training) -> Formulation:
        check("nu", self.nu, SHARE)
        data, classes = training.data, training.classes
        assert classes is not None
        both = pairs(len(classes.labels))
        totals, factors = np.bincount(data.y, data.weight)[both], classes.factors[both]
        room = (totals * factors).min(axis=0) / factors.min(axis=0)
        largest = (2 * room / totals.sum(axis=0)).min()
        if self.nu > largest * (1 + 1e-12):
            shown = largest - largest % 10.0 ** (math.floor(math.log10(largest)) - 5)
            shown = round(largest, 12) if round(largest, 12) == round(largest, 6) else shown
            raise ValueError(
                f"nu={self.nu} is infeasible for classes of these sizes: the largest feasible nu is"
                f" {shown:.6g}. Lower nu, or use class_weight='balanced'."
            )
        return partial(nu_svc, nu=self.nu)
