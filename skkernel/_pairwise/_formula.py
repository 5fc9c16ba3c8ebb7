"""A kernel's expression, with its statistics fitted to some reference samples."""

import math
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from skkernel._data import Array, Data
from skkernel._pairwise._derivative import Dual, plain
from skkernel._pairwise._expression import CONSTANT, STATISTIC, Expression, evaluate
from skkernel._pairwise._rows import as_rows
from skkernel._pairwise._statistics import Embedded, Statistic
from skkernel._runtime._costs import ELEMENTARY_FUNCTION
from skkernel._runtime._elementary import ELEMENTARY

Fitted = dict[Hashable, tuple[Statistic, Embedded]]

# A larger relative error of float64 kernel values is worth a slower, careful statistic.
MAX_ERROR = 1e-11
# So is a larger error of a kernel value times its coefficient.
MAX_TERM_ERROR = 1e-8
FLOAT64 = np.dtype(np.float64)
EPS64, EPS32 = (float(np.finfo(dtype).eps) for dtype in (np.float64, np.float32))
# float32 is used for magnitudes within this factor of 1, whose products it can still hold.
SINGLE_RANGE = 1e15
TINY, HUGE = 1e-305, 1e305  # norms that keep all their digits, and that can still be added up


@dataclass(slots=True, unsafe_hash=True)  # it never changes, but a frozen one is slow to make
class Source:
    """A statistic of select(X), for some part of the data. Equal keys mean equal values."""

    key: Hashable
    statistic: Any = field(compare=False)
    reference: Data = field(compare=False)
    select: Callable[[Data], Data] = field(compare=False, default=lambda X: X)
    weights: Dual | None = field(compare=False, default=None)
    """The weights of the statistic's features, if they carry derivatives."""

    def weighted(self, weights: Any) -> "Source":
        if self.weights is not None:
            raise TypeError("Features that are weighted twice have no analytic gradient.")
        statistic, dual = self.statistic.weighted(plain(weights)), isinstance(weights, Dual)
        # Two parameters with equal values still have derivatives of their own.
        key = self.key, statistic.key, dual and id(weights)
        return replace(self, key=key, statistic=statistic, weights=weights if dual else None)


@dataclass(slots=True)
class Samples:
    """Samples, embedded for each statistic, with the values that depend on one sample alone."""

    count: int
    parts: list[Embedded]
    own: list[Array]
    dtype: Any = FLOAT64

    def astype(self, dtype: Any) -> "Samples":
        parts, own = ([each.astype(dtype) for each in group] for group in (self.parts, self.own))
        return Samples(self.count, parts, own, np.dtype(dtype))


class Formula:
    """The kernel that a traced symbol stands for, on `count` reference samples.

    Attributes
    ----------
    expression : the kernel of a pair of samples.
    own : the expression of the values that depend on one sample alone, such as its norm.
    sources, statistics : each statistic; those of `expression` come first, in its order.
    samples : the reference samples, embedded.
    cost : of one entry in float32.
    opaque : whether some part is only called, and so is not known to be symmetric.

    Formulas on the same samples that get the same `fitted` dictionary share their statistics.
    `largest` is the largest coefficient that kernel values will be multiplied by. With 0,
    rounding is not probed, and no statistic is replaced by a careful one.
    """

    def __init__(
        self, root: Any, count: int, fitted: Fitted | None = None, largest: float = 1.0
    ) -> None:
        self.root, self.expression = root, Expression([root])
        self.own = Expression(list(self.expression.own), diagonal=True)
        self.sources: list[Source] = list(self.expression.statistics | self.own.statistics)
        self.positions = {source: i for i, source in enumerate(self.sources)}
        self.fitted = {} if fitted is None else fitted
        self.keys: list[Hashable] = [source.key for source in self.sources]
        self._fit([source.statistic for source in self.sources], count)
        allowed = MAX_TERM_ERROR / max(largest, MAX_TERM_ERROR / MAX_ERROR)
        careful = [statistic.careful() for statistic in self.statistics if largest]
        if any(careful) and not self._distance_error() <= allowed:
            self.keys = [
                (key, "careful") if s else key for key, s in zip(self.keys, careful, strict=True)
            ]
            self._fit(careful, count)
        self.opaque = any(statistic.opaque for statistic in self.statistics)
        self.cost = sum(statistic.cost for statistic in self.statistics) + sum(
            ELEMENTARY_FUNCTION if operation in ELEMENTARY else 1
            for operation, _ in self.expression.steps
        )

    def _fit(self, statistics: Sequence[Any], count: int) -> None:
        for key, statistic, source in zip(self.keys, statistics, self.sources, strict=True):
            if key not in self.fitted:
                self.fitted[key] = statistic, statistic.fit(source.reference)
        self.statistics = [self.fitted[key][0] for key in self.keys]
        parts = [self.fitted[key][1] for key in self.keys]
        self.samples = self._samples(count, parts, [source.reference for source in self.sources])

    def embed(self, X: Data) -> Samples:
        with np.errstate(all="ignore"):
            selected = [source.select(X) for source in self.sources]
            both = zip(self.statistics, selected, strict=True)
            return self._samples(X.shape[0], [each.embed(part) for each, part in both], selected)

    def _samples(self, count: int, parts: list[Embedded], selected: list[Data]) -> Samples:
        samples = Samples(count, parts, [])
        for values in self._on_diagonal(self.own, samples):
            samples.own.append(np.full(count, values, float))
            sizes = abs(samples.own[-1])
            underflows = sizes.min() < TINY and self._underflows(parts, selected, sizes < TINY)
            if underflows or not sizes.max() < HUGE:
                raise ValueError(
                    "The kernel needs a finite, non-negative K(x, x) to normalise by, but that of"
                    " some sample overflows, underflows or is negative. Scale the data, or choose"
                    " other parameters."
                )
        return samples

    def _underflows(self, parts: list[Embedded], selected: list[Data], rows: Array) -> bool:
        """Whether one of these rows has its tiny K(x, x) from underflow, and not from zeros."""

        def norms(i: int) -> Array:
            values = self.statistics[i].diagonal(parts[i])[rows]
            is_dot = getattr(self.statistics[i], "kind", None) == "dot"
            if is_dot and (as_rows(selected[i])[rows][values < TINY] != 0).sum():
                raise FloatingPointError  # in x·x, which was computed before
            return values

        try:
            self._evaluate(self.own, norms, under="raise")
        except FloatingPointError:
            return True
        return False

    @cached_property
    def diagonal(self) -> Array:
        """K(x, x) for each reference sample."""
        expression = self.expression
        if expression.exact_diagonal:
            expression = Expression([self.root], diagonal=True)
        (values,) = self._on_diagonal(expression, self.samples)
        return np.full(self.samples.count, values, float)

    def _on_diagonal(self, expression: Expression, samples: Samples) -> list[Any]:
        return self._evaluate(
            expression, lambda i: self.statistics[i].diagonal(samples.parts[i]), samples.own
        )

    def _evaluate(
        self, expression: Expression, statistic: Callable[[int], Any], own: Any = (), **errors: Any
    ) -> list[Any]:
        """An expression's values, given those of the statistic at each position in `sources`."""
        if not expression.outputs:
            return []
        sources = list(expression.statistics)

        def read(kind: str, number: int) -> Any:
            if kind is STATISTIC:
                return statistic(self.positions[sources[number]])
            return plain(expression.constants[number]) if kind is CONSTANT else own[number]

        with np.errstate(all="ignore", **errors):
            return evaluate(expression.steps, expression.outputs, read)

    # ---- Rounding errors, estimated where they are at their worst

    def _probe(self, errors: list[float], dtype: Any = float) -> list[float]:
        """Four values of the kernel: at the statistics' worst values; at 0, where tanh is steepest;
        and at both again with the errors, in the direction that makes the samples less alike.
        """
        worst = [(statistic.worst or (1.0,))[0] for statistic in self.statistics]
        own = self._evaluate(self.own, lambda i: np.array(worst[i : i + 1], dtype))

        def statistic(i: int) -> Array:
            error = errors[i] if self.statistics[i].is_distance else -errors[i]
            return np.array([worst[i], 0, worst[i] + error, abs(error)], dtype)

        values = np.ravel(self._evaluate(self.expression, statistic, own)[0]).tolist()
        return values * (4 // len(values))  # a constant has only one

    def _distance_error(self) -> float:
        """The relative error of an entry in float64, from distances in their expanded form."""
        errors = [EPS64 * s.worst[1] if s.is_distance and s.worst else 0 for s in self.statistics]
        a, b, rough_a, rough_b = self._probe(errors)
        return max(abs((rough_a - a) / (a or 1)), abs((rough_b - b) / (b or 1))) + 2 * EPS64

    @cached_property
    def rounding(self) -> float:
        """The relative error of an entry in float32; infinite if float32 cannot be used."""
        errors = [each.worst[1] if each.worst else math.inf for each in self.statistics]
        sizes = [abs(own[own != 0]) for own in self.samples.own]
        extremes = [extreme(size) for size in sizes if len(size) for extreme in (np.min, np.max)]
        if not (errors and all(map(_fits_single, errors + extremes))):
            return math.inf
        errors = [EPS32 * error for error in errors]
        a, b, *rough = self._probe(errors) + self._probe(errors, np.float32)
        changes = [abs(value - exact) for value, exact in zip(rough, [a, b] * 3, strict=True)]
        size = max(abs(a), abs(b))
        if math.isnan(sum(changes)) or not _fits_single(size):
            return math.inf
        return max(changes) / size + 2 * EPS32

    @cached_property
    def single(self) -> Samples:
        """The reference samples in float32."""
        return self.samples.astype(np.float32)


def _fits_single(size: float) -> bool:
    return 1 / SINGLE_RANGE < size < SINGLE_RANGE
