"""The two classifiers."""

from decimal import ROUND_DOWN, Context
from functools import partial

import numpy as np

from skkernel._checks import PENALTY, SHARE, check
from skkernel._dual._machines import Formulation, c_svc, nu_svc
from skkernel._model._classes import pairs
from skkernel._svm._arguments import (
    KernelArguments,
    arguments,
)
from skkernel._svm._base import DualClassifier
from skkernel._svm._fitting import Training


def soft_margin(C: float) -> Formulation:
    check("C", C, PENALTY)
    return partial(c_svc, C=C)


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

    C: float = 1.0
    warm_start: bool = False
    n_jobs: int | None = None

    def _formulation(self, training: Training) -> Formulation:
        return soft_margin(self.C)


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
    n_jobs: int | None = None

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
