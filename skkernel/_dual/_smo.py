"""solver="smo": the working-set method in the quickest precision, with a proof in float64."""

import math
from collections.abc import Callable

import numpy as np

from skkernel._data import Array
from skkernel._dual._certificate import certificate, decision_span, unit_of, widened
from skkernel._dual._margin import require_margin
from skkernel._dual._parts import CLOSELY
from skkernel._dual._passes import Violations, by_group, pulls
from skkernel._dual._point import Point
from skkernel._dual._problem import Problem, Settings, Solution, make_feasible
from skkernel._dual._working_set import Effort, WorkingSet
from skkernel._gram import Gram, precision_for, working_form
from skkernel._runtime._costs import PASS, UNINTERRUPTED

# Checks in float64 that a solution may fail in each precision.
ATTEMPTS = 3
# A gradient is recomputed if it lies within this many estimated errors of mattering.
SAFETY = 8
# Scaling β by more than this, up or down, leaves too few digits in its old gradient to update it.
STRETCH = 1000
# Going beyond tol may take this many times the work so far and a pass over K.
SHARPENING = 10


def solve_smo(
    gram: Gram,
    problem: Problem,
    settings: Settings,
    start: Array | Solution,
    working: Gram | None = None,
    affords: Callable[[float], bool] = lambda work: True,
) -> Solution:
    """Solve from a feasible β, or from a feasible solution whose gradient is taken on trust."""
    effort = Effort(affords, settings)
    if effort.exhausted:  # only the certificate is wanted
        working = precision_for(gram, len(gram) ** 2, settings.needs_float64)
    elif working is None:
        working = working_form(gram, settings.memory / 2, settings.needs_float64)
    single = working.dtype != gram.dtype
    attempt = _Attempt(gram, problem, WorkingSet(working, settings, effort), start)
    del working
    best = attempt.converge()
    if single and not (best.converged(settings) or effort.exhausted):
        beta = attempt.point.beta
        del attempt  # before the float64 form claims the same memory
        solver = WorkingSet(working_form(gram, settings.memory / 2, exact=True), settings, effort)
        second = _Attempt(gram, problem, solver, beta).converge()
        best = min(second, best, key=lambda option: option.shortfall(settings))
    best.solver, best.iterations = "smo", effort.steps
    return best


class _Attempt:
    """A solve in the precision of one working form of the float64 `gram`."""

    def __init__(
        self, gram: Gram, problem: Problem, solver: WorkingSet, start: Array | Solution
    ) -> None:
        self.gram, self.problem, self.solver, self.settings = gram, problem, solver, solver.settings
        if isinstance(start, Solution):
            self.point = Point.of(problem, start.beta.copy(), start.neg_gradient.copy())
        else:
            self.point = Point.at(solver.gram, problem, start.copy())
        self.first_size = float(np.linalg.norm(self.point.beta))
        if self.first_size and not (any(problem.totals) or solver.effort.exhausted):
            _stretch(solver.gram, problem, self.point)
        self.error = 0.0  # of the gradient, for a row of norm 1 in feature space
        self.known = self.point.beta, np.full(len(gram), np.nan)  # the last check's β and gradient

    def converge(self) -> Solution:
        """Descend to ever smaller violations, until the gap is small too and float64 agrees."""
        settings, single = self.settings, self.solver.gram.dtype != self.gram.dtype
        tol, checked = 0.97 * settings.tol, list[Solution]()
        while len(checked) < ATTEMPTS:
            plain, reached = self._descend(tol)
            solution = widened(self.problem, plain, settings)
            if solution.converged(settings) or not reached:
                if self._recompute(plain):
                    plain = certificate(self.problem, self.point)
                    solution = widened(self.problem, plain, settings)
                checked.append(solution)
                if solution.converged(settings):
                    return solution
                if self.solver.effort.exhausted or (single and not reached):
                    break
                self.point = self.point[np.arange(len(self.gram))]  # a copy
            # The gap falls in proportion to the violation.
            needed = plain.violation / solution.shortfall(settings) if solution.unit else 0.0
            tol = max(0.7 * min(tol, needed), tol / 1000)
        return min(checked, key=lambda option: option.shortfall(settings))

    def _descend(self, tol: float) -> tuple[Solution, bool]:
        """Run the working-set method to `tol`. Also returns whether it got there."""
        problem, solver, point = self.problem, self.solver, self.point

        def tolerance(violations: Violations) -> float:
            self.settings.report(violations.largest, lambda: certificate(problem, point).gap)
            unit = unit_of(problem, violations.middles)
            if problem.unit is None and unit < violations.largest:  # the offsets have yet to part
                require_margin(self.gram, point, solver.effort.work)
                return CLOSELY * violations.largest
            return tol * unit

        reached = solver.run(point, tolerance) and tol > 1e-12 * self.settings.tol
        solution = certificate(problem, point)
        # With a tiny C, decision values may span less than tol, and any ranking of the samples
        # would pass. So the violation is also brought under tol relative to twice that span.
        if (
            problem.unit
            and (span := 2 * decision_span(self.gram, problem, solution)) < problem.unit
        ):
            self._sharpen(point, tol * max(span, problem.unit / 1000))
            solver.run(point, tolerance)  # if that was cut short, it may have ended above tol
            solution = certificate(problem, point)
        if solver.effort.steps > 4 * len(self.gram) and len(point.free()):  # the sums drift
            point.beta[:] = make_feasible(problem, point.beta)
        return solution, reached

    def _sharpen(self, point: Point, tol: float) -> None:
        """Descend beyond the tolerance that was asked for, with a limit on the work.

        If the optimal w is 0, thousands of variables are free and this would hardly ever end.
        """
        work = self.solver.effort.work
        most = SHARPENING * (work + PASS * len(self.gram) ** 2) + UNINTERRUPTED
        self.solver.run(point, lambda _: tol, most)

    def _recompute(self, solution: Solution) -> bool:
        """Recompute in float64 each entry of the gradient that may matter; False if none does.

        A variable at a bound whose gradient is safely on the right side adds nothing to the
        violation or to the gap. "Safely" is judged by an estimate of the rounding error, which the
        recomputed entries then put to the test.
        """
        working, point, rough = self.solver.gram, self.point, self.settings.skip_certificate
        size = max(self.first_size, math.sqrt(point.beta @ point.beta))  # the start's errors remain
        allowed = self.settings.tol * solution.unit * (1 if rough else 1e-7)
        accurate = working.rounding * self.gram.sizes[1] * size <= allowed
        if accurate and (rough or working.dtype == self.gram.dtype):
            return False
        norms = np.sqrt(np.maximum(abs(self.gram.diagonal), self.gram.sizes[0] or 1))
        size = float(np.linalg.norm(point.beta * norms))
        self.error = max(self.error, working.rounding * size / SAFETY)
        violations = point.violations()
        rise, fall = pulls(point.arrays, violations.middles)
        one_way = np.isinf(rise) != np.isinf(fall)
        slack = np.where(one_way, -np.maximum(rise, fall) - violations.largest, 0)
        far = self.solver.effort.exhausted and self._gap_dwarfs(self.error * norms, solution)
        if far:
            excess = point.neg_gradient - by_group(point.group, violations.middles)
            slack = violations.largest / 2 - abs(excess)
        slack -= 100 * self.solver.epsilon * abs(point.neg_gradient)  # compiled SMO rounds too
        done = np.zeros(len(slack), bool)
        while True:
            doubtful = slack <= SAFETY * self.error * norms
            if not far and self.error * size > 1e-6 * abs(solution.objective):
                doubtful |= point.beta != 0  # these make up the objective
            rows = (doubtful & ~done).nonzero()[0]
            if not len(rows):
                self.known = point.beta.copy(), np.where(done, point.neg_gradient, np.nan)
                return True
            exact = self._exact(rows)
            found = abs(exact - point.neg_gradient[rows]) / norms[rows]
            point.neg_gradient[rows], done[rows] = exact, True
            self.error = max(self.error, found.max())

    def _gap_dwarfs(self, errors: Array, solution: Solution) -> bool:
        """Whether these errors leave the gap its first digits, so that only the extremes matter."""
        gap = self.point.sums(solution.offsets, self.problem.p)[0]
        # The errors have either sign, and so add up in squares.
        return bool(np.linalg.norm(errors * (self.problem.upper - self.problem.lower)) < 1e-3 * gap)

    def _exact(self, rows: Array) -> Array:
        """The negative gradient in float64. What the last check found needs only an update."""
        beta, exact = self.point.beta, self.known[1][rows]
        old = ~np.isnan(exact)
        exact[old] -= self.gram.times(beta - self.known[0], rows[old])
        exact[~old] = -self.problem.p[rows[~old]] - self.gram.times(beta, rows[~old])
        return exact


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
