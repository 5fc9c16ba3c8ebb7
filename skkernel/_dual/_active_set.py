"""The finish of an interior-point solution: active-set steps that put β exactly on its bounds."""

import math

import numpy as np

from skkernel._data import Array
from skkernel._dual._certificate import certificate, decision_span, widened
from skkernel._dual._margin import require_margin
from skkernel._dual._newton import newton
from skkernel._dual._passes import pulls
from skkernel._dual._point import Point
from skkernel._dual._problem import Problem, Settings, Solution
from skkernel._gram import Gram

# It stops at this violation, relative to the span of the decision values, unless tol is tighter.
EXACT = 1e-10
# Its most rounds; each moves up to MOST_FREE free variables, and NEWCOMERS violators a side.
ROUNDS, MOST_FREE, NEWCOMERS = 60, 2000, 16


def finish(
    gram: Gram, problem: Problem, settings: Settings, beta: Array, stopped: bool
) -> Solution:
    """Newton's method on the free variables and the worst violators, unless max_iter `stopped`."""
    point = Point.at(gram, problem, beta)
    best = plain = certificate(problem, point)
    # Few more variables than the rank are free at the optimum, unless it is degenerate.
    most = int(max(256, min(MOST_FREE, 2 * gram.rank, math.sqrt(settings.memory / 64))))
    idle, stalled = 0, False
    for done in range(0 if stopped else ROUNDS):
        gram.workers.check()
        if settings.expired:
            break
        violation, offsets, _, pair, *_ = point.violations()
        settings.report(violation)
        if problem.unit is None and plain.violation > 1:
            require_margin(gram, point)
        exact = done and violation <= EXACT * decision_span(gram, problem, plain)
        if (exact and best.converged(settings)) or not violation or idle > 3:
            break
        if stalled:  # rounding can spoil a step on many variables, but not one on the worst pair
            index = np.array(pair)
        else:
            sides = np.array(pulls(point.arrays, offsets))
            free = np.isfinite(sides).all(axis=0)
            newcomers = [_largest(side, ~free & (side > 0), NEWCOMERS) for side in sides if done]
            index = np.concatenate([_largest(sides.max(axis=0), free, most), *newcomers])
        beta = beta.copy()  # the last solution keeps its own
        if len(index) > 1:
            beta[index], _ = newton(gram.block(index), point[index], len(index), gram.workers)
        point = Point.at(gram, problem, beta)
        previous, plain = plain, certificate(problem, point)
        solution = widened(problem, plain, settings)
        if solution.shortfall(settings) <= max(best.shortfall(settings), not done):
            best = solution
        gained = plain.objective - previous.objective > 1e-14 * abs(plain.objective)
        progress = gained or settings.tol < plain.violation < 0.9 * previous.violation
        idle, stalled = idle + (not progress), bool(done) and not (progress or stalled)
    return best


def _largest(values: Array, among: Array, count: int) -> Array:
    index = among.nonzero()[0]
    return index if len(index) <= count else index[np.argpartition(values[index], -count)[-count:]]
