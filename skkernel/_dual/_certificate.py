"""The certificate of a solution: its KKT violation and its duality gap."""

import math

import numpy as np

from skkernel._data import Array
from skkernel._dual._point import Point
from skkernel._dual._problem import Problem, Settings, Solution
from skkernel._gram import Gram


def certificate(problem: Problem, point: Point, offsets: Array | None = None) -> Solution:
    """Measure how far a point is from optimal. The solution shares the point's arrays."""
    violations = point.violations()
    offsets = np.array(violations.offsets) if offsets is None else offsets
    gap, loss, linear = point.sums(offsets, problem.p)
    squared_norm = -loss - float(offsets @ problem.totals) - linear
    objective, unit = -squared_norm / 2 - linear, unit_of(problem, offsets)
    violation = violations.largest / unit if unit > 0 else math.inf
    if math.isnan(loss):
        violation = math.nan
    gap = gap and gap / max(abs(objective), abs(objective + gap), problem.floor)
    return Solution(
        point.beta, point.neg_gradient, offsets, objective, squared_norm, violation, gap, unit
    )


def certify(
    problem: Problem,
    beta: Array,
    neg_gradient: Array,
    source: Solution | None = None,
    offsets: Array | None = None,
) -> Solution:
    """The certificate of a feasible β that was derived from another solution, if any."""
    solution = certificate(problem, Point.of(problem, beta, neg_gradient), offsets)
    if source:
        solution.solver, solution.iterations = source.solver, source.iterations
    return solution


def unit_of(problem: Problem, offsets: Array) -> float:
    return problem.unit or max(0.0, float(offsets[0] - offsets[1]) / 2)


def decision_span(gram: Gram, problem: Problem, solution: Solution) -> float:
    """The range of Kβ, or its Cauchy-Schwarz bound for typical rows if outliers widen it."""
    products = solution.neg_gradient + problem.p
    typical = 2 * math.sqrt(abs(solution.squared_norm) * gram.sizes[0])
    return min(float(products.max() - products.min()), typical or math.inf)


def widened(problem: Problem, solution: Solution, settings: Settings) -> Solution:
    """The solution, or a slight multiple of it if that is nearer to convergence.

    With a large C, margins that fall a little short make a large gap. The multiple lifts them all.
    """
    if any(problem.totals) or solution.violation > settings.tol or solution.converged(settings):
        return solution
    extra = 1.1 * solution.violation + 1e-13
    beta = (1 + extra) * solution.beta
    if (beta < problem.lower).any() or (beta > problem.upper).any():
        return solution
    neg_gradient = solution.neg_gradient + extra * (solution.neg_gradient + problem.p)
    wider = certify(problem, beta, neg_gradient, solution, (1 + extra) * solution.offsets)
    return min(solution, wider, key=lambda option: option.shortfall(settings))


def snapped(gram: Gram, problem: Problem, solution: Solution, settings: Settings) -> Solution:
    """If only the rounding of Σ β keeps a group's last free variables off their bounds, put them
    there. Otherwise they would set the offset, at one end of the interval that is open to it.
    """
    beta, group = solution.beta, problem.group
    room = np.minimum(beta - problem.lower, problem.upper - beta)
    free = room.nonzero()[0]
    inside = np.bincount(group[free], room[free] > 1e-13 * abs(beta).sum(), len(problem.totals))
    if not len(index := free[inside[group[free]] == 0]):
        return solution
    point = Point.of(problem, beta.copy(), solution.neg_gradient.copy())
    nearest = np.where(beta - problem.lower == room, problem.lower, problem.upper)
    point.move(gram, index, nearest[index])
    clean = certify(problem, point.beta, point.neg_gradient, solution)
    # A row of huge norm may need its tiny multiplier.
    return clean if clean.shortfall(settings) <= max(1, solution.shortfall(settings)) else solution
