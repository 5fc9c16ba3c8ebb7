"""The certificate of a solution: its KKT violation and its duality gap."""

import math

import numpy as np

from skkernel._data import Array
from skkernel._dual._problem import Point, Problem, Settings, Solution, UnboundedError, Violations
from skkernel._gram import Gram

# Relative to the terms of a score. A thinner margin is that of a C over 1e9 / Σ α.
NO_MARGIN = 1e-9


def half_distance(offsets: Array) -> float:
    return max(0.0, (offsets[0] - offsets[1]) / 2)


def require_margin(gram: Gram, beta: Array, unit: float, violation: float) -> None:
    """Give up on offsets that are to set the unit, but have not parted at a tiny violation."""
    if unit < violation < NO_MARGIN * gram.sizes[0] * abs(beta).sum():
        raise UnboundedError


def certify(
    problem: Problem,
    beta: Array,
    neg_gradient: Array,
    source: Solution | None = None,
    offsets: Array | None = None,
) -> Solution:
    """Measure how far a feasible β, perhaps derived from another solution, is from optimal."""
    point = Point(
        beta, neg_gradient, problem.lower, problem.upper, problem.group, len(problem.totals)
    )
    violations = Violations(point)
    if offsets is None:
        offsets, free = violations.middle, point.free()
        for g in range(point.groups):
            scores = neg_gradient[free if point.groups == 1 else free & (point.group == g)]
            if len(scores):
                offsets[g] = scores.sum() / len(scores)
    excess = neg_gradient - offsets[point.group]
    room = np.where(excess > 0, problem.upper, problem.lower) - beta
    if math.isinf(abs(room).max()):  # no multiplier of a hard margin exceeds the sum of all
        room = np.where(np.isinf(room), np.copysign(abs(beta).sum(), room), room)
    gap, linear = float(room @ excess), float(beta @ problem.p)
    squared_norm = -float(beta @ excess) - float(offsets @ problem.totals) - linear
    objective = -squared_norm / 2 - linear
    unit = problem.unit or half_distance(offsets)
    return Solution(
        beta,
        neg_gradient,
        offsets,
        objective,
        squared_norm,
        violations.violation / unit if unit > 0 else math.inf,
        gap and gap / max(abs(objective), abs(objective + gap), problem.floor),
        unit,
        *((source.solver, source.iterations) if source else ("", 0)),
    )


def widened(problem: Problem, solution: Solution, settings: Settings) -> Solution:
    """The solution, or a slight multiple of it if that is nearer to convergence.

    With a large C, margins that fall a little short make a large gap. The multiple lifts them all.
    """
    if (
        solution.violation > settings.tol
        or solution.shortfall(settings) <= 1
        or any(problem.totals)
    ):
        return solution
    extra = 1.1 * solution.violation + 1e-13
    beta = (1 + extra) * solution.beta
    if (beta < problem.lower).any() or (beta > problem.upper).any():
        return solution
    neg_gradient = solution.neg_gradient + extra * (solution.neg_gradient + problem.p)
    wider = certify(problem, beta, neg_gradient, solution, (1 + extra) * solution.offsets)
    return min(solution, wider, key=lambda option: option.shortfall(settings))
