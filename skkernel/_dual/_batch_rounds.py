"""The working-set method for one small C-SVC machine, all compiled. Importing this loads llvmlite.

It takes the steps of the general solver, with the same SMO and the same passes, but has none of
its remedies. A problem that is slow or badly scaled is left to that solver, with the β so far.
"""

from typing import Any

import numpy as np

from skkernel._dual._batch import OVERHEAD, STRIP
from skkernel._dual._pair_steps import smo
from skkernel._dual._passes import candidates, extremes, sums
from skkernel._dual._problem import GAP_PER_TOL
from skkernel._dual._smo import ATTEMPTS, SAFETY
from skkernel._dual._working_set import ROUGHLY
from skkernel._pairwise._fused import MIRRORED, PLAIN, TRANSPOSED, call_loop
from skkernel._runtime._native import Native
from skkernel._runtime._spans import Matrix, assign, empty, reduce

# On each side, FRESH + (free + support vectors) / GROWTH variables join a working set.
FRESH, GROWTH = 32, 6
WHOLE = 0.6  # a working set with this share of the variables takes them all


class SmallGram:
    """The Gram matrix of some samples. `room` holds one block of it, and a cache of its rows."""

    def __init__(
        self, samples: Any, order: Any, jobs: Any, room: Any, costly: Any, transposed: bool
    ) -> None:
        self.transposed = transposed
        self.code, self.samples, self.order, self.n = samples.code, samples, order, samples.size
        (self.job, self.exact_job), self.costly, self.capacity = jobs, costly, room.size // 2
        self.block_memory = room.memory
        self.table: Any = Matrix(room.memory + self.capacity, self.n)
        (slots := empty(self.n, int))[:] = -1
        self.slots, self.now = slots, self.code.locals(rows=0, last_size=0)

    def _store(self, rows: Any, columns: Any, out: Any, stride: Any, mode: Any) -> None:
        call_loop(
            self.job, rows=rows, height=rows.size, columns=columns, width=columns.size,
            out=out, stride=stride, places=self.order, mode=mode,
        )  # fmt: skip

    def block(self, index: Any) -> Any:
        """K[index][:, index]. Costly rows are read from the cache, up to the first one missing."""
        code, size = self.code, index.size
        K: Any = Matrix(self.block_memory, size)
        with code.when((size < self.n) | (self.now.last_size < self.n)):
            now = code.locals(known=0)
            with code.loop() as stop:
                stop((now.known == size) | (self.costly == 0))
                stop((slot := self.slots[index[now.known]]) < 0)
                K[now.known][:] = self.table[slot][index]
                now.known += 1
            with code.range(now.known, size) as i, code.range(0, now.known) as j:
                K[i][j] = K[j][i]
            rest = self.samples[index[now.known : size]].copy()
            self._store(rest, rest, K[now.known][now.known : size], size, self.costly * MIRRORED)
        self.now.last_size = size
        return K

    def subtract(self, neg_gradient: Any, index: Any, change: Any) -> None:
        """neg_gradient −= K[:, index] @ change."""
        code, now, slots, (moved,) = self.code, self.now, self.slots, (abs(change) > 0).nonzero()
        with code.range(0, moved.size, STRIP) as first:
            strip = moved[first : np.minimum(first + STRIP, moved.size)]
            with code.when(np.minimum(now.rows + STRIP, self.n) * self.n > self.capacity):
                slots[:], now.rows = -1, 0
            rows = index[strip]
            missing = rows[(slots[rows] < 0).nonzero()[0]]
            new = self.samples[missing].copy()
            sides = (self.samples, new) if self.transposed else (new, self.samples)
            self._store(
                *sides, self.table[now.rows], self.n, TRANSPOSED if self.transposed else PLAIN
            )
            slots[missing] = self.order[now.rows : now.rows + new.size]
            now.rows += new.size
            with code.range(0, strip.size) as k:
                row = self.table[slots[rows[k]]]
                neg_gradient[:] = neg_gradient - change[strip[k]] * row.astype(float)

    def exact_product(self, beta: Any, rows: Any) -> Any:
        """K[rows] @ beta in float64."""
        (support,), padded = (abs(beta) > 0).nonzero(), (rows.size + 63) & -64
        out, outputs = empty(padded), empty(support.size, np.int32)
        out[:], outputs[:] = 0.0, 0
        call_loop(
            self.exact_job, rows=self.samples[support].copy(), height=support.size,
            columns=self.samples[rows].copy(), width=rows.size, out=out, stride=padded,
            coef=beta[support].copy(), indices=outputs, indptr=self.order, outputs=1,
        )  # fmt: skip
        return out[: rows.size]


class Machine:
    """A point of the problem for the labels y, and the work that has gone into it."""

    def __init__(self, gram: SmallGram, y: Any) -> None:
        self.code, self.gram, self.y, self.n = y.code, gram, y, y.size
        self.neg_gradient, self.beta, self.lower, self.upper = (empty(y.size) for _ in range(4))
        (group := empty(y.size, np.int8))[:] = 0
        self.point: tuple[Any, Any, Any, Any, Any] = (
            self.neg_gradient,
            self.beta,
            self.lower,
            self.upper,
            group,
        )
        self.now = self.code.locals(steps=0, budget=0)

    def start(self, reach: Any, filled: Any, rescale: Any) -> None:
        """Start with each variable at a share of its box; or, if `rescale`, the best multiple."""
        code, y, beta, neg_gradient = self.code, self.y, self.beta, self.neg_gradient
        box = (self.lower, np.minimum(reach, 0)), (self.upper, np.maximum(reach, 0))
        assign(*box, (beta, filled * reach), (neg_gradient, y))
        # Bring Σ β to 0 by moving variables towards 0, the free ones first.
        total, size = reduce((np.add, beta), (np.add, abs(beta)))
        now, noise = code.locals(excess=total), 1e-15 * size
        with (
            code.range(0, 2) as turn,
            code.range(0, np.where(abs(now.excess) > noise, self.n, 0)) as t,
        ):
            movable = (beta[t] * now.excess > 0) & (abs(now.excess) > noise)
            with code.when(movable & ((turn > 0) | (abs(beta[t]) < self.upper[t] - self.lower[t]))):
                step = np.where(abs(beta[t]) < abs(now.excess) + noise, beta[t], now.excess)
                beta[t], now.excess = beta[t] - step, now.excess - step
        self.gram.subtract(neg_gradient, self.gram.order, beta)
        linear, curvature = reduce((np.add, beta * y), (np.add, beta * (y - neg_gradient)))
        with code.when(rescale & (0.99 * curvature > linear)):
            factor = linear / curvature
            assign((beta, factor * beta), (neg_gradient, y - factor * (y - neg_gradient)))

    def descend(self, tol: Any) -> Any:
        """Run rounds until within `tol` or out of budget, and return the last `extremes`."""
        code, now, gram, n = self.code, self.now, self.gram, self.n
        with code.loop() as stop:
            top, bottom, *_ = found = extremes(*self.point, member=0)
            stop(~(top - bottom > tol) | (now.budget <= 0))
            index, complete = self._select(top, bottom)
            stop(index.size * index.size > gram.capacity)
            target = ROUGHLY * (top - bottom)
            target = np.where(complete | (target < 3 * tol), tol, target)

            part = empty(index.size), empty(index.size), empty(index.size), empty(index.size)
            assign(*((copy, array[index]) for copy, array in zip(part, self.point, strict=False)))
            limit = now.budget // (index.size + OVERHEAD) + 1
            (steps,) = smo(
                gram.block(index),
                *part,
                self.point[4][: index.size],
                0.98 * target,
                limit,
                groups=1,
            )
            with code.when(index.size < n):
                gram.subtract(self.neg_gradient, index, (part[1] - self.beta[index]).copy())
            with code.when(index.size == n):
                self.neg_gradient[:] = part[0]
            self.beta[index] = part[1]
            now.steps, now.budget = (
                now.steps + steps,
                now.budget - steps * (index.size + OVERHEAD) - 50 * n,
            )
            stop(steps == 0)
        return found

    def _select(self, top: Any, bottom: Any) -> tuple[Any, Any]:
        """The next working set, and whether it holds all variables that violate."""
        code, middle = self.code, (top + bottom) / 2
        free, *sides = candidates(*self.point, [middle], 0.501 * (top - bottom), groups=1)
        (index,) = free.nonzero()
        wanted = FRESH + (index.size + (abs(self.beta) > 0).sum()) // GROWTH
        now = code.locals(size=index.size, most=0, due=0, low=0.0, high=0.0)
        for side, sign in zip(sides, (1, -1), strict=True):
            urgency = np.where(side, sign * (self.neg_gradient - middle), -np.inf).copy()
            # Bisect for the least urgency to take. Of the close calls, some are taken evenly.
            now.low, now.high, now.due = -0.51 * (top - bottom), 0.51 * (top - bottom), 0
            with code.range(0, 7):
                enough = (urgency >= (cut := (now.low + now.high) / 2)).sum() >= wanted
                now.low, now.high = np.where(enough, cut, now.low), np.where(enough, now.high, cut)
            (urgent,) = (urgency >= now.low).nonzero()
            with code.range(0, urgent.size) as k:
                now.due += wanted
                index[now.size] = t = urgent[k]
                now.size += ((urgency[t] >= now.high) | (now.due >= urgent.size)).astype(int)
                now.due -= np.where(now.due >= urgent.size, urgent.size, 0)
            now.most = np.maximum(now.most, urgent.size)
        whole = (now.size.astype(float) > WHOLE * self.n.astype(float)) & (
            self.n * self.n <= self.gram.capacity
        )
        with code.when(whole):
            index[: self.n][:] = self.gram.order[: self.n]
        return index[: np.where(whole, self.n, now.size)], whole | (now.most < wanted)

    def converge(self, tol: Any, proof: Any, noise: Any) -> tuple[Any, ...]:
        """Descend until within `tol` and, for a `proof`, the gap is small and float64 agrees.

        Returns whether that succeeded, then the offset, objective, squared norm, violation and gap.
        `noise` is the error of the gradient for a β of length 1.
        """
        code, y, beta, neg_gradient = self.code, self.y, self.beta, self.neg_gradient
        now = code.locals(aim=0.97 * tol, error=0.0, checked=-1, attempts=0, solved=0)
        with code.loop() as stop:
            top, bottom, free, total = self.descend(now.aim)
            offset = np.where(free > 0, total / free.astype(float), (top + bottom) / 2)
            gap, loss, linear = sums(*self.point, [offset], -1 * y, groups=1)
            objective, violation = (loss - linear) / 2, np.maximum(top - bottom, 0)
            gap = gap / np.maximum(abs(objective), abs(objective + gap))
            room, products = np.minimum(beta - self.lower, self.upper - beta), y - neg_gradient
            size, least_room, low, high = reduce(
                (np.add, beta * beta),
                (np.minimum, np.where(room > 0, room, np.inf)),
                (np.minimum, products),
                (np.maximum, products),
            )
            now.error, now.attempts = np.maximum(now.error, noise * np.sqrt(size)), now.attempts + 1
            stop(
                ~(violation <= now.aim)
                | (least_room < 1e-13 * abs(linear))
                | (now.attempts > 3 * ATTEMPTS)
            )

            # As in the general solver, tol shrinks with a narrow span of decision values.
            unit = np.clip(2 * (high - low), 1e-3, 1)
            shortfall = np.maximum(violation / unit, np.where(proof, gap / GAP_PER_TOL, 0)) / tol
            exact = (now.checked == self.now.steps) | (now.error < np.where(proof, 1e-7 * tol, tol))
            now.solved = ((shortfall <= 1) & exact & (gap < np.inf)).astype(int)
            stop(now.solved > 0)
            now.aim = np.where(shortfall > 1, np.minimum(now.aim, 0.7 * violation / shortfall), tol)
            with code.when(shortfall <= 1):
                # Recompute the gradients that may matter, which tests the estimate of their error.
                near = abs(neg_gradient - (top + bottom) / 2) < abs(top - bottom) + now.error
                (rows,) = (near | (abs(beta) > 0)).nonzero()
                correct = (y[rows] - self.gram.exact_product(beta, rows)).copy()
                found = SAFETY * abs(correct - neg_gradient[rows]).max()
                neg_gradient[rows] = correct
                now.checked = np.where(found <= now.error, self.now.steps, -1)
                now.error = np.where(found <= now.error, now.error, 2 * found)
        return now.solved > 0, offset, objective, -1 * (loss + linear), violation, gap


def solve_machine(
    order: Any, machines: Any, starts: Any, samples: Any, signs: Any, guess: Any,
    bounds: Any, path: Any, folds: Any,
    tol: Any, fold_tol: Any, certified: Any, noise: Any, budgets: Any,
    jobs: Any, exact_jobs: Any, room: Any, costly: Any,
    betas: Any, held_out: Any, figures: Any, solved: Any,
    *, transposed: bool, item: Any, thread: Any,
) -> None:  # fmt: skip
    """All steps and folds of one machine. See `Batch.solve` for the arrays."""
    code, m = order.code, machines[item]
    span = slice(starts[m], starts[m + 1])
    samples, y = samples[span], signs[span]
    gram = SmallGram(
        samples, order, (jobs[thread], exact_jobs[thread]), room[thread], costly, transposed
    )
    machine, filled = Machine(gram, y), empty(y.size)  # the share of its box that each variable had
    filled[:] = 0.0
    with code.when(guess.size > 0):
        filled[:] = np.clip(guess[span] * y / bounds[0][samples], 0, 1)

    now = code.locals(problem=-1)
    with code.loop() as stop:
        now.problem += 1
        solved[m] = step = now.problem // folds
        stop(step == path)
        fold, reach = now.problem - step * folds, (y * bounds[now.problem][samples]).copy()
        with code.when((fold == 0) | (abs(reach).min() == 0)):
            machine.start(reach, filled, rescale=(step > 0) & (fold == 0))
            machine.now.steps, machine.now.budget = 0, budgets[item]
            done, *certificate = machine.converge(
                np.where(fold > 0, fold_tol, tol), (certified > 0) & (fold == 0), noise
            )
            with code.when(fold == 0):
                assign((betas[step][span], machine.beta), (filled, machine.beta / reach))
                for k, value in enumerate([*certificate, machine.now.steps.astype(float)]):
                    figures[6 * step + k][m] = value
            stop(~done)
            with code.when(folds > 1):
                values, kept = y - machine.neg_gradient + certificate[0], held_out[step][span]
                kept[:] = np.where((reach == 0) | (fold == 0), values, kept)


solve_machines = Native(solve_machine)
