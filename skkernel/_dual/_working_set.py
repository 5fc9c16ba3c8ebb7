"""The working-set method: solve the part of the problem that matters, update the rest, repeat.

A part is solved by the same method, until it is small enough for compiled code: the rounds of
`_rounds.py` if its entries are cheap to compute, or else SMO on its stored matrix.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from skkernel._data import Array
from skkernel._dual._newton import newton, newton_cost
from skkernel._dual._passes import Violations
from skkernel._dual._point import Point
from skkernel._dual._problem import Settings, UnboundedError
from skkernel._gram import Gram, Stored, cheap_tiles
from skkernel._runtime._costs import CALL, PASS
from skkernel._runtime._progress import silent

# The most variables of a block in the compiled rounds. Its matrix should stay in a core's cache.
BLOCK = 768
# The compiled rounds take a whole problem if a block's update of it costs less than this.
ROUND = 2000 * CALL
# The most variables of a stored part. A large part needs fewer updates of the rest, but each step
# on it is slower. The second limit is for a slow problem whose entries are not computed anew.
STORABLE, STORABLE_IF_SLOW = 4096, 2**14
# SMO is slow after this many steps for each variable of a stored matrix, or for each support
# vector in the rounds, whose steps are cheaper.
SLOW_STEPS, SLOW_STEPS_IN_ROUNDS = 10, 60
# The usual range of the number of variables that join the free ones in a stored part. More make
# fewer rounds, but more of them come to nothing.
FEW, MANY = 192, 1600
# With explicit features, a part also takes one in so many of all variables.
SAMPLE = 16
# A part is solved to this share of the whole's violation, or to the second if new rows are costly
# or it holds all that violates.
ROUGHLY, CLOSELY = 0.25, 0.02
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
        # A cache of rows takes half of the memory. A part leaves as much again for parts of itself.
        memory = settings.memory / (4 if gram.first_cost else 2)
        self.room = max(256, math.isqrt(int(memory / gram.dtype.itemsize)))
        self.tiles = cheap_tiles(gram)
        self.first_step = effort.steps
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
        gram, n = self.gram, len(self.gram)
        self.effort.work += 40 * CALL + 5 * PASS * n
        if self._newton(point, found.free):
            return True
        if self._is_stored() and not self.stalled:
            return self._smo(point, found, tol)
        storable = self._storable(found)
        index, share = self._select(point, found, storable)
        if index is None:
            self.gram = gram if self.tiles or self._is_stored() else self._store(np.arange(n))
            return self._smo(point, found, tol)
        part, target = point[index], share * found.largest
        if gram.factor is not None:  # a large part of mostly bounded variables is quicker unstored
            storable = min(storable, max(3 * FEW, 4 * found.free))
        stored = len(index) <= storable and not self.tiles
        smaller = self._store(index) if stored else gram.subset(index)
        # Only a part that is solved closely tells how far the whole has come.
        last = target < 3 * tol
        telling = last or share == CLOSELY
        settings = self.settings if telling else replace(self.settings, report=silent)
        solver = WorkingSet(smaller, settings, self.effort)
        solver.run(part, lambda _: tol if last else target, most_work)
        return self._move(point, index, part.beta)

    def _storable(self, found: Violations) -> int:
        """The most variables that compiled code should take at once."""
        if self.tiles:
            return max(2, int(ROUND / (BLOCK * self.tiles.cost)))
        slow = self.effort.steps > SLOW_STEPS * found.free
        return min(self.room, STORABLE_IF_SLOW if slow and self.gram.in_memory else STORABLE)

    def _select(self, point: Point, found: Violations, most: int) -> tuple[Array | None, float]:
        """The next part, or None for all variables; and the share of the violation to reach."""
        from skkernel._dual._selection import run_neighbours, run_violators

        gram, n, stored = self.gram, len(self.gram), self._is_stored()
        if n <= (most if self.tiles else 0):
            return None, 0
        index, turn = np.empty(n + 1, int), self.effort.steps
        size, complete = run_violators(point.arrays, found, index, self._fresh(found.free), turn)
        if 2 * size < n and (self.settings.shrinking or (not stored and size <= most)):
            index = index[:size]
            if gram.factor is not None and not complete and n > STORABLE:
                # With few features, violators alone throw w far off. A sample of all holds it.
                index = np.union1d(index, np.arange(turn % SAMPLE, n, SAMPLE))
            return index, CLOSELY if gram.first_cost or (complete and not stored) else ROUGHLY
        if stored or n <= most or (self.tiles and not gram.device):
            return None, 0
        seed = np.array(found.pair[:1])
        distance = gram.diagonal + gram.diagonal[seed] - gram.dot(seed, np.full(1, 2.0))
        size = most if self.tiles else min(most, STORABLE // 2)
        (size,) = run_neighbours(point.arrays, found, index, size, turn, distance)
        return index[:size], ROUGHLY / 2

    def _fresh(self, free: int) -> int:
        """How many other variables join the free ones in a part."""
        n = len(self.gram)
        if self.tiles:
            return max(BLOCK, free, n // 8)
        if self._is_stored():
            return free + 32
        if self.gram.first_cost:  # updates are cheap, so take small parts
            return max(FEW, min(n // 40, MANY), free // 2)
        return max(FEW, min(max(n // 10, free), MANY), n // 20)

    def _is_stored(self) -> bool:
        return self.gram.matrix is not None and len(self.gram) <= STORABLE_IF_SLOW

    def _store(self, index: Array) -> Gram:
        self.effort.work += len(index) ** 2 * self.gram.cost
        return Stored(self.gram.block(index), self.gram.workers, self.gram.rounding)

    def _smo(self, point: Point, found: Violations, tol: float) -> bool:
        """One run of compiled code, after which to look again. Returns whether β moved."""
        from skkernel._dual._rounds import run_rounds, run_stored

        n, effort = len(self.gram), self.effort
        if self.tiles:
            long_run = SLOW_STEPS_IN_ROUNDS * min(n, found.support + BLOCK)
            # On an ill-conditioned problem, larger blocks save more steps than they cost.
            run = partial(run_rounds, most=min(BLOCK * (2 if effort.slow_work else 1), self.room))
        else:
            long_run, run = max(1000, SLOW_STEPS * n), partial(run_stored)
        limit = int(min(long_run, self.settings.max_iter - effort.steps))
        steps, work = run(self.gram, point, tol, limit)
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
