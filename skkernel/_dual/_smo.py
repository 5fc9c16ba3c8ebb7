"""solver="smo": the working-set method in the quickest precision, with a proof in float64."""

import math

import numpy as np

from skkernel._data import Array
from skkernel._dual._certificate import certify, widened
from skkernel._dual._descent import Descent
from skkernel._dual._problem import Point, Problem, Settings, Solution, Violations, make_feasible
from skkernel._gram import Gram, working_form

# Checks that a solution may fail in float32 before float64 takes over, and then in float64.
ATTEMPTS = 3
# Scores are recomputed if they lie within this many estimated errors of mattering.
SAFETY = 8
# With a tiny C, decision values may span less than tol, and any feasible ranking would pass. So the
# violation is also brought under this many times tol, relative to that span.
RESOLUTION = 2
# Scaling β by more than this, up or down, leaves too few digits in its old scores to update them.
STRETCH = 1000


def solve_smo(
    gram: Gram,
    problem: Problem,
    settings: Settings,
    beta: Array,
    near: Solution | None = None,
    working: Gram | None = None,
    budget: float = math.inf,
) -> Solution:
    """Solve from the feasible `beta`, within a budget of estimated nanoseconds.

    The scores of a solution `near` it, for the same K and p, need only be updated.
    """
    if working is None:
        working = working_form(gram, settings.memory / 2, exact=settings.tol < 1e-5)
    descent = Descent(settings, working, budget)
    point = problem.point(working, beta.copy(), near)
    if not any(problem.totals) and beta.any():
        _stretch(working, problem, point)
    tol, failures, error, best = 0.97 * settings.tol, 0, 0.0, None
    while True:
        reached = _descend(descent, working, problem, point, tol) and tol > 1e-12 * settings.tol
        if descent.stored is not None:
            working = descent.stored
            descent.stored = None
        plain = certify(problem, point.beta, point.neg_gradient)
        solution = widened(problem, plain, settings)
        # The scores are brought up to float64 when the solver has nothing else left to do.
        if solution.shortfall(settings) <= 1 or not reached:
            size = math.sqrt(max(beta @ beta, point.beta @ point.beta))  # the start's errors remain
            noise = working.rounding * descent.largest * size
            allowed = settings.tol * solution.unit * (1 if settings.skip_certificate else 1e-7)
            if noise > allowed or not (settings.skip_certificate or working.dtype == gram.dtype):
                error = _refresh(gram, working, problem, point, plain, error)
                plain = certify(problem, point.beta, point.neg_gradient)
                solution = widened(problem, plain, settings)
            failures += 1
            if best is None or solution.shortfall(settings) < best.shortfall(settings):
                best = solution
            if best.shortfall(settings) <= 1 or descent.exhausted:
                break
            point.beta, point.neg_gradient = point.beta.copy(), point.neg_gradient.copy()
        if working.dtype != gram.dtype and (failures >= ATTEMPTS or not reached):
            del working  # before its successor claims the same memory
            working, failures = working_form(gram, settings.memory / 2, exact=True), 0
            point = problem.point(working, point.beta)
        elif failures >= ATTEMPTS:
            break
        # The gap falls in proportion to the violation.
        needed = plain.violation / solution.shortfall(settings) if solution.unit else 0.0
        tol = max(0.7 * min(tol, needed), tol / 1000)
    assert best is not None
    best.solver, best.iterations = "smo", descent.steps
    return best


def _descend(descent: Descent, gram: Gram, problem: Problem, point: Point, tol: float) -> bool:
    """Run the working-set method to `tol` in the problem's unit. Returns whether it got there."""
    if problem.unit is None:
        reached = descent.run(gram, point, tol, outermost=True, relative=True)
    else:
        reached = descent.run(gram, point, tol * problem.unit, outermost=True)
        products = point.neg_gradient + problem.p
        if (span := RESOLUTION * (products.max() - products.min())) < problem.unit:
            descent.run(gram, point, tol * max(span, problem.unit / 1000))
    if descent.steps > 10 * len(gram) and point.free().any():  # the sums drift over many steps
        point.beta = make_feasible(problem, point.beta)
    return reached


def _stretch(gram: Gram, problem: Problem, point: Point) -> None:
    """Move a warm start to its best feasible multiple: most of the way, after a change of C."""
    beta, products = point.beta, -point.neg_gradient - problem.p
    used = beta.nonzero()[0]
    ends = np.where(beta > 0, problem.upper, problem.lower)[used]
    room, curvature = ends / beta[used], beta @ products
    factor = min(room.min(), max(0, -(beta @ problem.p)) / curvature if curvature > 0 else 1)
    beta[used] = np.where(room <= factor * (1 + 1e-14), ends, factor * beta[used])
    if 1 / STRETCH < factor < STRETCH:
        point.neg_gradient -= (factor - 1) * products
    else:
        point.neg_gradient = -problem.p - gram.times(beta)


def _refresh(
    gram: Gram, working: Gram, problem: Problem, point: Point, solution: Solution, error: float
) -> float:
    """Recompute in float64 every score on which the certificate may depend.

    A variable at a bound whose score is safely on the right side adds nothing to the violation
    or to the gap. "Safely" is judged by an estimate of the rounding error, which the recomputed
    scores then put to the test. Returns that error, per unit of a row's norm in feature space.
    """
    norms = abs(working.diagonal)
    norms = np.sqrt(np.maximum(norms, norms.mean() or 1))
    weighted = point.beta * norms
    size = math.sqrt(weighted @ weighted)
    error = max(error, working.rounding * size / SAFETY)
    violations = Violations(point)
    slack = -np.maximum(violations.rise, violations.fall) - violations.violation
    slack -= (
        100 * np.finfo(working.dtype).eps * abs(point.neg_gradient)
    )  # the compiled loop rounds too
    done = np.zeros(len(slack), bool)
    while True:
        doubtful = slack <= SAFETY * error * norms
        if error * size > 1e-6 * abs(solution.objective):
            doubtful |= point.beta != 0  # these make up the objective
        rows = (doubtful & ~done).nonzero()[0]
        if not len(rows):
            return error
        neg_gradient = -problem.p[rows] - gram.times(point.beta, rows)
        error = max(error, (abs(neg_gradient - point.neg_gradient[rows]) / norms[rows]).max())
        point.neg_gradient[rows], done[rows] = neg_gradient, True
