"""From a tree of kernels, ours, scikit-learn's or functions, to one flat formula."""

import copy
import functools
import math
import operator
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from types import NoneType
from typing import Any

import numpy as np
from sklearn.gaussian_process import kernels as sk

from skkernel._data import Data
from skkernel._pairwise._called import Called
from skkernel._pairwise._derivative import Dual
from skkernel._pairwise._expression import COLUMN, ROW, STATISTIC, Symbol, is_opaque, trace
from skkernel._pairwise._formula import Fitted, Formula, Source
from skkernel._pairwise._statistics import FeatureSum, Statistic
from skkernel.kernels._tree import operands, walk


def _rbf(kernel: Any, squared: Any) -> Any:
    return np.exp(-0.5 * squared / np.square(kernel.length_scale))


def _matern(kernel: Any, squared: Any) -> Any:
    if kernel.nu == math.inf:
        return _rbf(kernel, squared)
    r = np.sqrt(2 * kernel.nu * squared / np.square(kernel.length_scale))
    return np.exp(-r) * (
        1 if kernel.nu == 0.5 else 1 + r if kernel.nu == 1.5 else 1 + r + r * r / 3
    )


def _rational_quadratic(kernel: Any, squared: Any) -> Any:
    return np.exp(
        -kernel.alpha * np.log1p(squared / (2 * kernel.alpha * np.square(kernel.length_scale)))
    )


# scikit-learn's kernels as a statistic and a profile. A subclass may be another function.
PROFILES: dict[type, tuple[str, Callable[[Any, Any], Any]]] = {
    sk.DotProduct: ("dot", lambda kernel, dot: dot + np.square(kernel.sigma_0)),
    sk.RBF: ("sqeuclidean", _rbf),
    sk.Matern: ("sqeuclidean", _matern),
    sk.RationalQuadratic: ("sqeuclidean", _rational_quadratic),
}


def _is_known(kernel: Any) -> bool:
    """Whether we know the formula of this node, and so need not call it."""
    if type(kernel) is sk.Matern:
        return kernel.nu in (0.5, 1.5, 2.5, math.inf)
    if isinstance(kernel, sk.Kernel) and hasattr(kernel, "_term"):
        return is_ours(kernel.__call__) or kernel._term is None
    plain = (sk.Sum, sk.Product, sk.Exponentiation, sk.ConstantKernel, sk.WhiteKernel, *PROFILES)
    return type(kernel) in plain


def is_ours(function: Any) -> bool:
    """Whether this class or method is our own, and not that of a user's subclass."""
    return str(getattr(function, "__module__", "")).startswith("skkernel.")


def is_called(kernel: Any) -> bool:
    """Whether some part is known only by calling it, which must happen in the caller's thread."""
    return any(callable(node) and not _is_known(node) for node in walk(kernel))


def formula_of(
    kernel: Any, X: Data, fitted: Fitted | None = None, largest: float = 1.0, by_term: bool = False
) -> Formula:
    """The kernel on the reference samples X.

    A subclass that overrides `__call__` is called, unless `by_term` asks for its inherited term.
    """
    with np.errstate(all="ignore"):
        root = kernel._term(Scope(X)) if by_term else Scope(X).term(kernel)
        return Formula(root, X.shape[0], fitted, largest)


def dual_formula_of(kernel: Any, X: Data) -> tuple[Formula, int]:
    """The same with derivatives, and the size of theta. A TypeError if they cannot be traced."""
    theta: list[float] = []
    with np.errstate(all="ignore"):
        root = kernel._term(Scope(X, theta=theta))
        if len(theta) != kernel.n_dims:
            raise TypeError("A parameter is inside a statistic or a function.")
        return Formula(root, X.shape[0]), len(theta)


@dataclass(slots=True)
class Scope:
    """The part of the data that a kernel sees, while its term of the expression is traced."""

    X: Data
    path: tuple[Hashable, ...] = ()
    select: Callable[[Data], Data] = lambda X: X
    theta: list[float] | None = None
    """If derivatives are wanted, the free parameters so far. Kernels come in the order of theta."""

    def narrow(self, key: Hashable, part: Data, select: Callable[[Data], Data]) -> "Scope":
        """The scope of a kernel that sees part = select(X). Equal keys mean equal selections."""
        return Scope(part, (*self.path, key), lambda X: select(self.select(X)), self.theta)

    def term(self, kernel: Any) -> Any:
        """The symbol of any kernel, or a number if it is constant."""
        if not _is_known(kernel):
            return self.statistic(Called(kernel, getattr(kernel, "requires_vector_input", False)))
        if isinstance(kernel, sk.KernelOperator):
            combine = operator.add if isinstance(kernel, sk.Sum) else operator.mul
            return functools.reduce(combine, map(self.term, operands(kernel)))
        if isinstance(kernel, sk.Exponentiation):
            return np.power(self.term(kernel.kernel), float(kernel.exponent))
        if hasattr(kernel, "_term"):
            return kernel._term(self)
        kernel = self.twin(kernel)
        if type(kernel) in PROFILES:
            kind, profile = PROFILES[type(kernel)]
            return profile(kernel, self.statistic(FeatureSum(kind)))
        # White noise is not a function of two samples: kernel(X, Y) leaves it out.
        return getattr(kernel, "constant_value", 0.0)

    def statistic(self, statistic: Statistic) -> Symbol:
        return Symbol(
            STATISTIC, value=Source((self.path, statistic.key), statistic, self.X, self.select)
        )

    def profile(self, statistic: Statistic, kernel: Any) -> Any:
        """The profile of a statistic and, if it `uses_norms`, of that at (x, x) and (z, z)."""
        pair = self.statistic(statistic)
        arguments = pair, *[Symbol(side, pair) for side in (ROW, COLUMN) if kernel.uses_norms]
        truth = None if is_ours(kernel.profile) else kernel.profile
        term = trace(self.twin(kernel).profile, arguments, truth)
        if self.theta is not None and is_opaque(term):
            raise TypeError("An opaque profile has no derivatives.")
        return term

    def twin(self, kernel: Any) -> Any:
        """The kernel, or a copy of it, with tunable parameters in float64 or as dual numbers."""
        state = vars(kernel)
        kept = (str, NoneType, float) if self.theta is None else (str, NoneType)
        names = [n for n in state if n + "_bounds" in state and not isinstance(state[n], kept)]
        twin = copy.copy(kernel) if names else kernel
        for name in sorted(names):
            vars(twin)[name] = self.parameter(state[name], state[f"{name}_bounds"])
        return twin

    def parameter(self, given: Any, bounds: Any) -> Any:
        """A parameter's value. If derivatives are wanted, a free one joins theta as a `Dual`."""
        value = np.array(given, float)[()]
        if self.theta is None or isinstance(bounds, str) or not (free := np.ravel(value > 0)).any():
            return given if isinstance(given, int) and abs(given) < 2**53 else value
        value = value.squeeze()[()]
        positions = np.where(free, len(self.theta) + free.cumsum() - 1, -1)
        self.theta.extend(np.ravel(value)[free])
        return Dual(value, {tuple(positions.tolist()): value})  # theta is the logarithm

    def skip(self, kernel: Any) -> float:
        """The term of a part that is not evaluated."""
        if self.theta is not None and isinstance(kernel, sk.Kernel):
            self.theta.extend(kernel.theta)
        return 0.0
