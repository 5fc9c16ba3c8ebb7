"""The one problem that every machine solves.

    minimise ½ βᵀKβ + pᵀβ   subject to   lower ≤ β ≤ upper,   Σ β = total within each group.

A variable's *score* is its negative gradient, −(Kβ + p). β is optimal exactly when each group has
an *offset* that no score of a variable that can rise exceeds, and none of one that can fall is
below. The *violation* is the largest amount by which the former exceed the latter.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from skkernel._data import Array
from skkernel._gram import Gram

# The relative duality gap that counts as converged, in units of tol. A small violation alone
# does not bound the gap when C is large.
GAP_PER_TOL = 10


class UnboundedError(ValueError):
    """The objective has no minimum, or none that float64 can hold."""


@dataclass(slots=True)
class Problem:
    p: Array
    lower: Array
    upper: Array
    group: Array
    """The group of each variable, as int8 from 0."""
    totals: tuple[float, ...] = (0.0,)
    unit: float | None = 1.0
    """What violations are measured in. None for half the distance between two groups' offsets."""
    floor: float = 0.0
    """An objective smaller than this is as good as zero, and no measure for the gap."""

    @classmethod
    def between(
        cls,
        p: Array,
        reach: Array,
        group: Array | None = None,
        totals: tuple[float, ...] = (0.0,),
        unit: float | None = 1.0,
    ) -> "Problem":
        """The problem in which each variable lies between 0 and its `reach`, of either sign."""
        group = np.zeros(len(p), np.int8) if group is None else group.astype(np.int8)
        return cls(p, np.minimum(reach, 0), np.maximum(reach, 0), group, totals, unit)

    def point(self, gram: Gram, beta: Array, near: "Solution | None" = None) -> "Point":
        neg_gradient = (
            -self.p - gram.times(beta)
            if near is None
            else near.neg_gradient - gram.times(beta - near.beta)
        )
        return Point(beta, neg_gradient, self.lower, self.upper, self.group, len(self.totals))


@dataclass(slots=True)
class Settings:
    solver: str = "auto"
    tol: float = 1e-3
    max_iter: float = math.inf
    memory: float = 2**30
    """Bytes for kernel values."""
    shrinking: bool = True
    prefer_qp: bool = False
    """Under "auto", try cvxopt first."""
    skip_certificate: bool = False
    """The solution is only scored, never reported: it needs no proof and no small gap."""
    limit: float = math.inf
    """A multiplier above this shows that the problem is unbounded."""
    report: Callable[[float], None] = lambda violation: None


@dataclass(slots=True)
class Point:
    """A feasible β and its scores, over all variables of a problem or some of them."""

    beta: Array
    neg_gradient: Array
    lower: Array
    upper: Array
    group: Array
    groups: int

    def __getitem__(self, index: Array) -> "Point":
        lower, upper, group = self.lower[index], self.upper[index], self.group[index]
        return Point(self.beta[index], self.neg_gradient[index], lower, upper, group, self.groups)

    def move(self, gram: Gram, index: Array, beta: Array) -> int:
        """Give some variables new values, update all scores, and return how many changed."""
        step = beta - self.beta[index]
        moved = step.nonzero()[0]
        if len(moved):
            self.neg_gradient -= gram.dot(index[moved], step[moved])
            self.beta[index] = beta
        return len(moved)

    def free(self) -> Array:
        return (self.lower < self.beta) & (self.beta < self.upper)


class Violations:
    """How far each variable of a point is from optimal.

    Attributes
    ----------
    rise, fall : by how much the objective wants each variable to rise (fall), relative to the
        given offset or the middle of its group; −inf if it cannot.
    middle : for each group, the point halfway between the two extreme scores.
    """

    __slots__ = ("fall", "middle", "rise", "violation")

    def __init__(self, point: Point, offsets: Array | None = None) -> None:
        self.rise = rise = np.where(point.beta < point.upper, point.neg_gradient, -np.inf)
        self.fall = fall = np.where(point.beta > point.lower, -point.neg_gradient, -np.inf)
        self.middle, self.violation = np.zeros(point.groups), 0.0
        for g in range(point.groups):
            members = slice(None) if point.groups == 1 else point.group == g
            top, bottom = rise[members].max(initial=-np.inf), -fall[members].max(initial=-np.inf)
            ends = [end for end in (top, bottom) if math.isfinite(end)]
            self.middle[g] = sum(ends) / max(1, len(ends))
            self.violation = max(top - bottom, self.violation)
        offsets = self.middle if offsets is None else offsets
        shift = offsets[0] if point.groups == 1 else offsets[point.group]
        rise -= shift
        fall += shift

    def worst(self, count: int, margin: float = math.inf) -> Array:
        """The `count` most urgent variables on each side, of those within a margin of violating."""
        chosen, margin = [], min(margin, 0.501 * self.violation)
        for side in self.rise, self.fall:
            index = (side > -margin).nonzero()[0]
            if len(index) > count:
                index = index[np.argpartition(side[index], -count)[-count:]]
            chosen.append(index)
        return np.concatenate(chosen)

    def spread(self, count: int, turn: int) -> Array:
        """Up to `count` violators on each side, evenly spaced; other ones at another turn."""
        sides = [(side > 0).nonzero()[0] for side in (self.rise, self.fall)]
        strides = [len(side) // count + 1 for side in sides]
        return np.concatenate([side[turn % k :: k] for side, k in zip(sides, strides, strict=True)])


@dataclass(slots=True)
class Solution:
    beta: Array
    neg_gradient: Array
    offsets: Array
    objective: float
    """Q, the negated objective, which the machines maximise."""
    squared_norm: float
    """βᵀKβ."""
    violation: float
    gap: float
    """The duality gap, relative to the larger of the primal and the dual objective."""
    unit: float
    solver: str = ""
    iterations: int = 0

    def shortfall(self, settings: Settings) -> float:
        """At most 1 if the solution has converged."""
        gap = 0.0 if settings.skip_certificate else self.gap / GAP_PER_TOL
        return math.inf if math.isnan(self.violation) else max(self.violation, gap) / settings.tol


def make_feasible(problem: Problem, guess: Array) -> Array:
    """A feasible β near the guess. Few variables move, and those inside the box move first."""
    beta = np.minimum(np.maximum(guess, problem.lower), problem.upper)
    noise = 1e-15 * abs(beta).sum()
    for g, total in enumerate(problem.totals):
        members = problem.group == g
        missing = total - beta[members].sum()
        if abs(missing) <= noise:
            continue
        ends = problem.upper if missing > 0 else problem.lower
        index = (members & (beta != ends)).nonzero()[0]
        on_bound = (beta == problem.lower) | (beta == problem.upper)
        index = index[np.argsort(on_bound[index] * (1 + (beta[index] == 0)), kind="stable")]
        moved = abs(ends - beta)[index].cumsum()
        full = np.searchsorted(moved, abs(missing) + noise, side="right")
        beta[index[:full]] = ends[index[:full]]
        missing = total - beta[members].sum()
        if full < len(index) and abs(missing) > max(noise, 1e-14 * abs(total)):
            beta[index[full]] += missing
    return beta
