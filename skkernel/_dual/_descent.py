"""The working-set method: solve the part of the problem that matters, update the rest, repeat."""

import math

import numpy as np

from skkernel._data import Array
from skkernel._dual._certificate import half_distance, require_margin
from skkernel._dual._newton import newton, newton_cost
from skkernel._dual._problem import Point, Settings, UnboundedError, Violations
from skkernel._gram import Gram, Stored

# A part of up to this many variables is stored, and solved by the compiled loop, whose keys have no
# room for more. Large parts need fewer updates of the rest, but each step on them is slower.
STORABLE = 4096
# Bounded variables that join the free ones in a part: as many again, and at least this share of all
# variables, or twice it within these limits. More make fewer rounds, but more come to nothing.
FRESH_SHARE, FRESH = 1 / 20, (192, 1600)
# The same where a new row is costly and then cached, so that rounds are cheap and waste is not.
COSTLY_SHARE = 1 / 40
# The share of those that is spread over all violators. The worst ones alone are mostly outliers.
SPREAD = 0.7
# A part must be at most this share of the whole to be worth taking out.
SHARE = 0.4
# A part is solved until its violation is this share of the whole's; closer if rows are costly.
INNER, COSTLY_INNER = 0.1, 0.01
# Rounds without a new lowest violation, close to the rounding noise, after which to give up.
PATIENCE = 20
# Steps of SMO between looks at whether to shrink or to take a Newton step, at least.
STEPS = 1000


class Descent:
    """Improves points in place, and counts the work, in estimated nanoseconds.

    Decisions rest on that count and never on the clock, so that fits are repeatable.
    """

    def __init__(self, settings: Settings, gram: Gram, budget: float) -> None:
        self.settings, self.budget = settings, budget
        self.typical, self.largest = gram.sizes
        self.stored: Gram | None = None  # the whole matrix, if it came to that
        self.steps = 0
        self.work = 0.0
        self.slow_work = 0.0  # the part of it in long runs of SMO and in Newton steps
        self.newton_credit = 0.0  # the work of SMO that Newton steps have not yet matched
        self.allowance = 3e6  # the work that one Newton step may take

    @property
    def exhausted(self) -> bool:
        """Whether to stop: the budget is for work that crawls, and a tenth of all other work."""
        spent = self.slow_work + self.work / 10
        return self.steps >= self.settings.max_iter or spent > self.budget

    def run(
        self,
        gram: Gram,
        point: Point,
        wanted: float,
        outermost: bool = False,
        relative: bool = False,
    ) -> bool:
        """Bring the violation within `wanted`, or as near as precision and the limits allow.

        If `relative`, that is in units of half the distance between the two offsets.
        """
        n, epsilon = len(gram), float(np.finfo(gram.dtype).eps)
        room = math.isqrt(int(self.settings.memory / 4 / gram.dtype.itemsize))
        storable = max(256, min(room, STORABLE))
        whole = gram.matrix is not None and n <= storable
        index, lowest, idle = np.empty(0, int), math.inf, 0
        direct, tol = whole and not relative, wanted
        while True:
            gram.workers.check()
            if direct:
                before = self.steps
                if self._smo(gram, point, tol) and not relative:
                    return True
                if self.steps == before:
                    return False

            violations = Violations(point)
            violation, size = violations.violation, math.sqrt(point.beta @ point.beta)
            if size > self.settings.limit:
                raise UnboundedError
            if outermost:
                self.settings.report(violation)
            tol, noise = (
                wanted * half_distance(violations.middle) if relative else wanted,
                epsilon * size,
            )
            idle = 0 if violation < lowest else idle + (violation < 100 * noise * self.largest)
            lowest = min(lowest, 0.9 * violation)
            if not violation > max(tol, noise * self.typical) or idle > PATIENCE or self.exhausted:
                return violation <= tol
            if relative:
                require_margin(gram, point.beta, half_distance(violations.middle), violation)
            self.work += 40_000 + 5 * n

            free = point.free()
            if relative:  # the offsets are not yet where they will end
                tol = max(tol, COSTLY_INNER * violation)
            if self._newton(gram, point, free):
                direct = whole
            elif len(index := self._select(gram, violations, free, index, storable, whole)) == n:
                gram = gram if whole else self._store(gram, index)
                direct = whole = True
                self.stored = gram if outermost else self.stored
            else:
                part, direct = point[index], False
                inner = self._store(gram, index) if len(index) <= storable else gram.subset(index)
                target = (COSTLY_INNER if gram.first_cost else INNER) * violation
                self.run(inner, part, tol if target < 3 * tol else target)
                del inner  # before the next part is stored
                if not self._move(gram, point, index, part.beta):
                    return False

    def _select(
        self,
        gram: Gram,
        violations: Violations,
        free: Array,
        last: Array,
        storable: int,
        whole: bool,
    ) -> Array:
        """The variables to work on next."""
        n, count = len(free), int(np.count_nonzero(free))
        if whole:
            fresh = count + 32
        elif gram.first_cost:
            fresh = max(FRESH[0], min(int(COSTLY_SHARE * n), FRESH[1]), count // 4)
        else:
            fresh = max(
                FRESH[0], min(int(2 * FRESH_SHARE * n), FRESH[1]), int(FRESH_SHARE * n), count
            )
        shrink = self.settings.shrinking or (not whole and count + fresh <= storable)
        if shrink and count + fresh < SHARE * n:
            violations.rise[free] = violations.fall[free] = -np.inf
            spread = 0 if gram.first_cost else int(fresh * SPREAD / 2)
            chosen = np.zeros(n, bool)
            chosen[violations.worst(fresh // 2 - spread)] = True
            if spread:
                chosen[violations.spread(spread, self.steps)] = True
            # The free ones come first, since a cache holds their rows.
            return np.concatenate([free.nonzero()[0], chosen.nonzero()[0]])
        if n <= storable:
            return np.arange(n)
        # Too many are free. Keeping some from the last round stops the blocks from zigzagging.
        size = min(storable, FRESH[1])
        kept = last[free[last]][: size // 2]
        index = np.concatenate([violations.worst((size - len(kept)) // 2), kept])
        return index[np.sort(np.unique(index, return_index=True)[1])]

    def _store(self, gram: Gram, index: Array) -> Gram:
        self.work += len(index) ** 2 * gram.cost / 100
        return Stored(gram.block(index), gram.workers, gram.rounding)

    def _smo(self, gram: Gram, point: Point, tol: float) -> bool:
        """A bounded run of the compiled loop. Returns whether it converged."""
        from skkernel._dual import _loops

        n = len(gram)
        limit = int(min(max(STEPS, 2 * n), self.settings.max_iter - self.steps))
        scratch = np.empty((3 + 2 * point.groups, max(n, point.groups)), gram.dtype)
        state = point.neg_gradient, point.beta, point.lower, point.upper, point.group
        steps = _loops.smo(gram.matrix, *state, scratch, 0.98 * tol, limit)
        work = steps * (50 + n * gram.dtype.itemsize / 12)
        self.steps += steps
        self.work += work
        if steps == limit:
            self.slow_work, self.newton_credit = self.slow_work + work, self.newton_credit + work
        return bool(steps < limit)

    def _newton(self, gram: Gram, point: Point, free: Array) -> bool:
        """Take a Newton step on the free variables if SMO has crawled for as long as one takes."""
        if self.newton_credit <= 0:
            return False
        count = int(np.count_nonzero(free))
        start, each = newton_cost(count)
        start += count * len(gram) * gram.cost / 100
        if (
            count < 2
            or self.newton_credit < start
            or 64 * count**2 > max(self.settings.memory, 2**22)
        ):
            return False
        index = free.nonzero()[0]
        most = int(max(self.allowance, self.newton_credit) / each) + 8
        beta, fixed = newton(gram.block(index), point[index], most, gram.workers)
        self.allowance *= 2 if fixed >= most else 1  # most of its gain comes at its end
        work = start + fixed * each
        self.work, self.slow_work = self.work + work, self.slow_work + work
        self.newton_credit = min(0, self.newton_credit - work)
        return self._move(gram, point, index, beta)

    def _move(self, gram: Gram, point: Point, index: Array, beta: Array) -> bool:
        moved = point.move(gram, index, beta)
        self.work += len(gram) * moved * gram.cost / 100
        return moved > 0
