"""What all of our kernels share: scikit-learn's kernel API, derived from one term."""

from abc import abstractmethod
from collections.abc import Iterator
from typing import Any, ClassVar

import numpy as np
from sklearn.gaussian_process import kernels as sk

from skkernel._checks import NON_NEGATIVE, POSITIVE, Allowed, check
from skkernel._data import Array, Data
from skkernel.kernels._formula import Formula, Scope, Term
from skkernel.kernels._statistics import Dot, SquaredDistance, Statistic


class BaseKernel(sk.Kernel):
    """A kernel that is defined by `_term`."""

    _allowed: ClassVar[dict[str, Allowed]] = {}

    @abstractmethod
    def _term(self, scope: Scope) -> Term: ...

    def __setattr__(self, name: str, value: Any) -> None:
        if name in self._allowed:
            check(f"{type(self).__name__}'s {name}", value, self._allowed[name])
        super().__setattr__(name, value)

    def __call__(self, X: Data, Y: Data = None, eval_gradient: bool = False) -> Any:
        formula = Formula(self, X)
        return formula.tile(formula.rows, formula.pack(formula.rows if Y is None else formula.embed(Y)))

    def diag(self, X: Data) -> Array:
        formula = Formula(self, X)
        return formula.diagonal(formula.rows)

    def is_stationary(self) -> bool:
        return False


class ProfileKernel(BaseKernel):
    """A kernel that is an elementwise function of one pairwise statistic."""

    statistic: ClassVar[str]

    @abstractmethod
    def profile(self, values: Array) -> Array: ...

    def _statistic(self) -> Statistic:
        return {"dot": Dot, "sqeuclidean": SquaredDistance}[self.statistic]()

    def _term(self, scope: Scope) -> Term:
        return scope.profile(self._statistic(), self.profile)
