"""Any kernel, turned into a few pairwise statistics and one elementwise function of them."""

import math
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from sklearn.gaussian_process import kernels as sk

from skkernel._data import Array, Data, Index
from skkernel._pairwise._arrays import power
from skkernel._pairwise._called import Called
from skkernel._pairwise._sklearn import known_profile
from skkernel._pairwise._statistics import Embedded, Statistic

# From the values of all statistics to an array that the caller may overwrite, or to a constant.
Term = Callable[[Sequence[Array]], Any]
Profile = Callable[[Array], Array]
Fitted = dict[Hashable, tuple[Statistic, Embedded]]

# A larger relative error of float64 kernel values is worth a slower, careful statistic.
MAX_ERROR = 1e-11
# So is a larger error of a kernel value times its coefficient.
MAX_TERM_ERROR = 1e-8
EPSILONS = np.array([0, np.finfo(np.float64).eps, np.finfo(np.float32).eps])


class Rows:
    """Samples, embedded for each statistic of a formula."""

    __slots__ = ("parts",)

    def __init__(self, parts: list[Embedded]) -> None:
        self.parts = parts

    def __len__(self) -> int:
        return len(self.parts[0])

    def __getitem__(self, rows: Index) -> "Rows":
        return Rows([part[rows] for part in self.parts])

    def astype(self, dtype: Any) -> "Rows":
        return Rows([part.astype(dtype) for part in self.parts])


class Formula:
    """A kernel or callable, bound to the reference samples X.

    Attributes
    ----------
    rows : the reference samples, embedded.
    cost : rough nanoseconds for one entry.
    rounding : the relative error of an entry in float32; infinite if float32 cannot be used.
    opaque : whether some part is only called, and so is not known to be symmetric.

    Formulas on the same X that are given the same `fitted` dictionary share their statistics.
    `largest` is the largest coefficient that kernel values will be multiplied by.
    """

    def __init__(
        self, kernel: Any, X: Data, fitted: Fitted | None = None, largest: float = 1.0
    ) -> None:
        self.max_error = min(MAX_ERROR, MAX_TERM_ERROR / largest)
        self.fitted = {} if fitted is None else fitted
        self.sources: dict[Hashable, tuple[Statistic, Callable[[Data], Data]]] = {}
        self.readers: dict[Hashable, int] = {}
        self.rounding = 0.0
        scope = Scope(self, X)
        self.combine = scope.term(kernel)
        if not self.sources:  # a constant: only calling it gives a matrix of the right shape
            self.combine = scope.called(sk.ConstantKernel(self.combine([])))
        self.statistics = [statistic for statistic, _ in self.sources.values()]
        self.rows = Rows([self.fitted[key][1] for key in self.sources])
        self.cost = 100 * sum(statistic.cost + 0.1 for statistic in self.statistics)
        self.opaque = any(statistic.opaque for statistic in self.statistics)

    def embed(self, X: Data) -> Rows:
        return Rows([statistic.embed(select(X)) for statistic, select in self.sources.values()])

    def pack(self, columns: Rows) -> list[Any]:
        return [s.pack(part) for s, part in zip(self.statistics, columns.parts, strict=True)]

    def pairs(self, rows: Rows, packed: list[Any]) -> list[Array]:
        """The matrix of each statistic."""
        return [
            s.pairs(*both) for s, *both in zip(self.statistics, rows.parts, packed, strict=True)
        ]

    def tile(self, rows: Rows, packed: list[Any]) -> Array:
        """The kernel of each row with each packed column."""
        return self.combine(self.pairs(rows, packed))

    def diagonal(self, rows: Rows) -> Array:
        parts = zip(self.statistics, rows.parts, strict=True)
        return self.combine([statistic.diagonal(part) for statistic, part in parts])


@dataclass(frozen=True)
class Scope:
    """What a kernel builds its term with: the formula, and the part of the data that it sees.

    Terms must be evaluated once each, in the order in which they were built.
    """

    formula: Formula
    X: Data
    path: tuple[Hashable, ...] = ()
    select: Callable[[Data], Data] = lambda X: X

    def narrow(self, key: Hashable, select: Callable[[Data], Data]) -> "Scope":
        """The scope of a kernel that sees select(X). Equal keys mean equal selections."""
        return replace(
            self, X=select(self.X), path=(*self.path, key), select=lambda X: select(self.select(X))
        )

    def term(self, kernel: Any) -> Term:
        """The term of any kernel. scikit-learn's are matched exactly: subclasses may differ."""
        kind = type(kernel)
        if hasattr(kernel, "_term"):
            return kernel._term(self)
        if kind is sk.Sum or kind is sk.Product:
            return fold(
                np.add if kind is sk.Sum else np.multiply, *map(self.term, (kernel.k1, kernel.k2))
            )
        if kind is sk.Exponentiation:
            base, exponent = self.term(kernel.kernel), int(kernel.exponent)
            self.formula.rounding *= max(1, exponent)
            return lambda values: (
                b**exponent if isinstance(b := base(values), float) else power(b, exponent)
            )
        if kind is sk.ConstantKernel or kind is sk.WhiteKernel:
            # White noise is not a function of two samples: kernel(X, Y) leaves it out.
            constant = float(kernel.constant_value) if kind is sk.ConstantKernel else 0.0
            return lambda values: constant
        if known := known_profile(kernel):
            return self.profile(*known)
        return self.called(kernel)

    def called(self, kernel: Any) -> Term:
        return self.profile(Called(kernel, getattr(kernel, "requires_vector_input", False)))

    def profile(self, statistic: Statistic, profile: Profile = lambda values: values) -> Term:
        """The term profile(statistic). The profile may overwrite its argument."""
        formula, key = self.formula, (self.path, statistic.key)
        if key not in formula.fitted:
            formula.fitted[key] = statistic, statistic.fit(self.X)
        statistic = formula.fitted[key][0]
        double, single = _rounding(statistic, profile)
        if not double <= formula.max_error and (careful := statistic.careful()):
            return self.profile(careful, profile)
        formula.rounding += single
        formula.sources.setdefault(key, (statistic, self.select))
        position = list(formula.sources).index(key)
        readers = formula.readers
        turn = readers[key] = readers.get(key, 0) + 1
        # The last reader of a statistic may overwrite it.
        return lambda values: profile(
            values[position] if turn == readers[key] else values[position].copy()
        )


def fold(operation: np.ufunc, first: Term, second: Term) -> Term:
    """The sum or the product of two terms, computed in place."""

    def term(values: Sequence[Array]) -> Any:
        a, b = first(values), second(values)
        if isinstance(a, float):
            a, b = b, a
        return float(operation(a, b)) if isinstance(a, float) else operation(a, b, out=a)

    return term


def _rounding(statistic: Statistic, profile: Profile) -> tuple[float, float]:
    """The worst relative error of profile(statistic) in float64 and in float32."""
    if statistic.worst is None:
        return 0.0, math.inf
    value, error = statistic.worst
    with np.errstate(all="ignore"):
        # A profile that saturates, as tanh does, is steepest near 0.
        kernel = profile(np.add.outer([value, 0], error * EPSILONS))
        change = abs(kernel - kernel[:, :1]).max(axis=0)
        _, double, single = change / abs(kernel[:, 0]).max() + 2 * EPSILONS
    in_range = 1e-15 < error < 1e15 and math.isfinite(single)
    return double, single if in_range else math.inf
