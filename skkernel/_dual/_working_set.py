"""The working-set method: solve the part of the problem that matters, update the rest, repeat.

A part is solved by the same method, until it is small enough for compiled code: the rounds of
`_rounds.py` if its entries are cheap to compute, or else SMO on its stored matrix.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from skkernel._data import Array
from skkernel._dual._newton import newton, newton_cost
from skkernel._dual._parts import CLOSELY, Parts
from skkernel._dual._passes import Violations
from skkernel._dual._point import Point
from skkernel._dual._problem import Settings, UnboundedError
from skkernel._gram import Gram, Stored
from skkernel._runtime._costs import CALL, PASS
from skkernel._runtime._progress import silent

# SMO is slow after this many steps for each variable of a stored matrix, or for each support
# vector in the rounds, whose steps are cheaper.
SLOW_STEPS, SLOW_STEPS_IN_ROUNDS = 10, 60
# Rounds without a new lowest violation, close to the rounding noise, after which to give up.
PATIENCE = 20


@dataclass(slots=True)
class Effort:
    """The work of one solve, in multiply-adds. Without a deadline, fits repeat exactly."""

    affords: Callable[[float], bool]
    """Whether to go on after so much slow work."""
    settings: Settings
    steps: int = 0
    work: float = 0.0
    slow_work: float = 0.0
    """The part of `work` in Newton steps and in runs of SMO that did not converge."""
    newton_credit: float = 0.0
    """The work that Newton steps may do: a third of SMO's slow work, less what they have done."""
    newton_allowance: float = 3000 * CALL
    """The work that one Newton step may take."""

    @property
    def exhausted(self) -> bool:
        """Work that is not slow makes steady progress, and counts a tenth."""
        stopped = self.steps >= self.settings.max_iter or self.settings.expired
        return stopped or not self.affords(self.slow_work + self.work / 10)


class WorkingSet:
    """Improves points on one Gram matrix, in place."""

    def __init__(self, gram: Gram, settings: Settings, effort: Effort) -> None:
        self.gram, self.settings, self.effort = gram, settings, effort
        self.parts, self.first_step = Parts(gram, settings), effort.steps
        self.stalled = False  # whether SMO on all of this matrix has been slow
        self.epsilon = float(np.finfo(gram.dtype).eps)

    def run(
        self, point: Point, tolerance: Callable[[Violations], float], most_work: float = math.inf
    ) -> bool:
        """Bring the violation within each round's tolerance, if precision and the limits allow."""
        lowest, idle = math.inf, 0.0
        while True:
            self.gram.workers.check()
            violations, size = point.violations(), math.sqrt(point.beta @ point.beta)
            violation, tol = violations.largest, tolerance(violations)
            self.settings.report(violation)
            if size > self.settings.limit:
                raise UnboundedError(point.beta)
            if violation <= tol:
                return True
            if violation < lowest:
                lowest, idle = 0.9 * violation, 0
            elif violation < 100 * self.epsilon * size * self.gram.sizes[1]:
                # An outlier's noise alone counts for little, lest it cut short the other rows.
                noisy = violation < 100 * rounding_error(self.gram, point, self.epsilon)
                idle += 1 if noisy else 1 / PATIENCE
            stuck = idle > PATIENCE or not violation > self.epsilon * size * self.gram.sizes[0]
            spent = self.effort.exhausted or self.effort.work > most_work
            if stuck or spent or not self._round(point, violations, tol, most_work):
                return False

    def _round(self, point: Point, found: Violations, tol: float, most_work: float) -> bool:
        """A Newton step if one is due, or else SMO on the next part. Returns whether β moved."""
        effort, parts = self.effort, self.parts
        effort.work += 40 * CALL + 5 * PASS * len(self.gram)
        if self._newton(point, found.free):
            return True
        slow = effort.steps > SLOW_STEPS * found.free
        whole = parts.is_stored and not self.stalled
        if whole or not (part := parts.choose(point, found, effort.steps, slow)):
            return self._smo(point, found, tol)

        index, target = part.variables, part.share * found.largest
        gram = self._store(index) if part.stored else self.gram.subset(index)
        # Only a part that is solved closely tells how far the whole has come.
        last = target < 3 * tol
        telling = last or part.share == CLOSELY
        settings = self.settings if telling else replace(self.settings, report=silent)
        solver, inner = WorkingSet(gram, settings, effort), point[index]
        solver.run(inner, lambda _: tol if last else target, most_work)
        return self._move(point, index, inner.beta)

    def _store(self, index: Array) -> Gram:
        self.effort.work += len(index) ** 2 * self.gram.cost
        return Stored(self.gram.block(index), self.gram.workers, self.gram.rounding)

    def _smo(self, point: Point, found: Violations, tol: float) -> bool:
        """One run of compiled code, after which to look again. Returns whether β moved."""
        from skkernel._dual._rounds import run_rounds, run_stored

        n, effort = len(self.gram), self.effort
        left = self.settings.max_iter - effort.steps
        if self.parts.tiles:
            block = self.parts.block(slow=effort.slow_work > 0)
            long_run = SLOW_STEPS_IN_ROUNDS * min(n, found.support + block)
            steps, work = run_rounds(self.gram, point, tol, int(min(long_run, left)), block)
        else:
            if not self.parts.is_stored:
                self.gram = self._store(np.arange(n))
                self.parts = Parts(self.gram, self.settings)
            long_run = max(1000, SLOW_STEPS * n)
            steps, work = run_stored(self.gram, point, tol, int(min(long_run, left)))
        effort.steps, effort.work = effort.steps + steps, effort.work + work
        if effort.steps - self.first_step >= long_run:
            self.stalled = True
            effort.slow_work += work
            effort.newton_credit += work / 3
        return bool(steps)

    def _newton(self, point: Point, count: int) -> bool:
        """Take a Newton step on the free variables if slow runs of SMO have paid for one."""
        effort, (start, each) = self.effort, newton_cost(count)
        start += count * len(self.gram) * self.gram.cost
        fits = 64 * count**2 <= max(self.settings.memory, 2**22)
        if count < 2 or effort.newton_credit < start or not fits:
            return False
        index = point.free()
        most = int(max(effort.newton_allowance, effort.newton_credit) / each) + 8
        beta, fixed = newton(self.gram.block(index), point[index], most, self.gram.workers)
        effort.newton_allowance *= 2 if fixed >= most else 1  # most of its gain comes at its end
        work = start + fixed * each
        effort.work, effort.slow_work = effort.work + work, effort.slow_work + work
        effort.newton_credit = min(0, effort.newton_credit - work)
        return self._move(point, index, beta)

    def _move(self, point: Point, index: Array, beta: Array) -> bool:
        moved = point.move(self.gram, index, beta)
        self.effort.work += len(self.gram) * moved * self.gram.cost
        return moved > 0


def rounding_error(gram: Gram, point: Point, epsilon: float) -> float:
    """The error of Kβ in the free row of largest norm, from the size of its terms."""
    free = point.free()
    rows = free if len(free) else np.arange(len(gram))
    row = gram.dot(rows[[abs(gram.diagonal[rows]).argmax()]], np.ones(1))
    return epsilon * float(np.linalg.norm(row * point.beta))
