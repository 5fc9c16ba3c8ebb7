"""The working-set method for one small C-SVC machine, all compiled. Importing this loads llvmlite.

It takes the steps of the general solver, with the same SMO and the same passes, but has none of
its remedies. A problem that is slow or badly scaled is left to that solver, with the β so far.
"""

from typing import Any, NamedTuple

import numpy as np

from skkernel._dual._batch import OVERHEAD, STRIP, Results
from skkernel._dual._pair_steps import smo
from skkernel._dual._passes import Variables, candidates, extremes, sums
from skkernel._dual._problem import GAP_PER_TOL
from skkernel._dual._smo import ATTEMPTS, SAFETY
from skkernel._dual._working_set import ROUGHLY
from skkernel._pairwise._fused import MIRRORED, PLAIN, TRANSPOSED, call_loop
from skkernel._runtime._native import Native
from skkernel._runtime._spans import Matrix, assign, empty, full, reduce

# On each side, FRESH + (free + support vectors) / GROWTH variables join a working set.
# More make fewer rounds, but each step slower.
FRESH, GROWTH = 32, 6
WHOLE = 0.6  # a working set with this share of the variables takes them all


class Task(NamedTuple):
    counting: Any
    """0, 1, 2 and so on, for the largest machine and one panel more."""
    machines: Any
    budgets: Any
    """For each of `machines`, the steps times variables of SMO after which a solve gives up."""
    starts: Any
    samples: Any
    rows: Any
    """For each variable, its row in the fused loops."""
    signs: Any
    guess: Any
    """A β for each variable, or empty."""
    bounds: Any
    """For each solve, the largest multiplier of each sample."""
    steps: Any
    solves_per_step: Any
    """The whole comes first, then its folds."""
    tol: Any
    fold_tol: Any
    certified: Any
    noise: Any
    """The error of the gradient for a β of length 1."""
    jobs: Any
    """For each thread, the fused loop that stores entries. The next one sums them in float64."""
    exact_jobs: Any
    room: Any
    costly: Any
    """Whether an entry is quicker to copy than to compute."""
    transposes: Any
    """See `Launch.transposes`."""


class SmallGram:
    """One machine's Gram matrix. A thread's room holds a block of it, and a cache of its rows."""

    def __init__(self, task: Task, samples: Any, thread: Any) -> None:
        self.code, self.samples, self.n = samples.code, samples, samples.size
        self.counting, self.costly, self.transposes = task.counting, task.costly, task.transposes
        self.job, self.exact_job = task.jobs[thread], task.exact_jobs[thread]
        self.block_memory, self.capacity = task.room[thread].memory, task.room.width // 2
        self.table: Any = Matrix(self.block_memory + self.capacity, self.n)
        self.slots = full(self.n, -1, int)  # each sample's row of the table
        self.now = self.code.locals(rows=0, last_size=0)

    def _store(self, rows: Any, columns: Any, out: Any, stride: Any, mode: Any) -> None:
        call_loop(self.job, rows, columns, out=out, stride=stride, places=self.counting, mode=mode)

    def block(self, index: Any) -> Any:
        """K[index][:, index]. Costly rows are read from the cache, up to the first one missing."""
        code, size = self.code, index.size
        K: Any = Matrix(self.block_memory, size)
        with code.when((size < self.n) | (self.now.last_size < self.n)):  # else it is still there
            now = code.locals(known=0)
            with code.loop() as stop:
                stop((now.known == size) | (self.costly == 0))
                slot = self.slots[index[now.known]]
                stop(slot < 0)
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
        code, now, slots = self.code, self.now, self.slots
        (moved,) = (abs(change) > 0).nonzero()
        with code.range(0, moved.size, STRIP) as first:
            strip = moved[first : np.minimum(first + STRIP, moved.size)]
            with code.when(np.minimum(now.rows + STRIP, self.n) * self.n > self.capacity):
                slots[:], now.rows = -1, 0
            rows = index[strip]
            missing = rows[(slots[rows] < 0).nonzero()[0]]
            new = self.samples[missing].copy()
            with code.when(self.transposes > 0):
                self._store(self.samples, new, self.table[now.rows], self.n, TRANSPOSED)
            with code.when(self.transposes == 0):
                self._store(new, self.samples, self.table[now.rows], self.n, PLAIN)
            slots[missing] = self.counting[now.rows : now.rows + new.size]
            now.rows += new.size
            with code.range(0, strip.size) as k:
                row = self.table[slots[rows[k]]]
                neg_gradient[:] = neg_gradient - change[strip[k]] * row.astype(float)

    def exact_product(self, beta: Any, rows: Any) -> Any:
        """K[rows] @ beta in float64."""
        (support,) = (abs(beta) > 0).nonzero()
        out = full((rows.size + 63) & -64, 0.0)  # the loop writes whole panels
        weights = {
            "coef": beta[support].copy(),
            "indices": full(support.size, 0, np.int32),
            "indptr": self.counting,
        }
        sides = self.samples[support].copy(), self.samples[rows].copy()
        call_loop(self.exact_job, *sides, out=out, stride=out.size, **weights)
        return out[: rows.size]


class Machine:
    """A point of the problem for the labels y, and the work that has gone into it."""

    def __init__(self, gram: SmallGram, y: Any) -> None:
        self.code, self.gram, self.y, self.n = y.code, gram, y, y.size
        self.neg_gradient, self.beta, self.lower, self.upper = (empty(y.size) for _ in range(4))
        group = full(y.size, 0, np.int8)
        self.point = Variables(self.neg_gradient, self.beta, self.lower, self.upper, group)
        self.now = self.code.locals(steps=0, budget=0)

    def start(self, reach: Any, filled: Any, rescale: Any) -> None:
        """Start with the share `filled` of each box; if `rescale`, at the best multiple of that."""
        code, y, beta, neg_gradient = self.code, self.y, self.beta, self.neg_gradient
        box = (self.lower, np.minimum(reach, 0)), (self.upper, np.maximum(reach, 0))
        assign(*box, (beta, filled * reach), (neg_gradient, y))
        self._balance()
        self.gram.subtract(neg_gradient, self.gram.counting, beta)
        linear, curvature = reduce((np.add, beta * y), (np.add, beta * (y - neg_gradient)))
        with code.when(rescale & (0.99 * curvature > linear)):
            factor = linear / curvature
            assign((beta, factor * beta), (neg_gradient, y - factor * (y - neg_gradient)))

    def _balance(self) -> None:
        """Bring Σ β to 0 by moving variables towards 0: the free ones, then any."""
        code, beta = self.code, self.beta
        total, size = reduce((np.add, beta), (np.add, abs(beta)))
        now, noise = code.locals(excess=total), 1e-15 * size
        with code.range(0, 2) as turn:
            count = np.where(abs(now.excess) > noise, self.n, 0)
            with code.range(0, count) as t:
                movable = (beta[t] * now.excess > 0) & (abs(now.excess) > noise)
                free = abs(beta[t]) < self.upper[t] - self.lower[t]
                with code.when(movable & (free | (turn > 0))):
                    step = np.where(abs(beta[t]) < abs(now.excess) + noise, beta[t], now.excess)
                    beta[t], now.excess = beta[t] - step, now.excess - step

    def descend(self, tol: Any) -> Any:
        """Run rounds until within `tol` or out of budget, and return the last `extremes`."""
        code, now, gram, n = self.code, self.now, self.gram, self.n
        with code.loop() as stop:
            top, bottom, *_ = found = extremes(self.point, member=0)
            stop(~(top - bottom > tol) | (now.budget <= 0))
            index, complete = self._select(top, bottom)
            stop(index.size * index.size > gram.capacity)
            target = ROUGHLY * (top - bottom)
            target = np.where(complete | (target < 3 * tol), tol, target)

            copies = [empty(index.size) for _ in range(4)]
            assign(*((copy, self.point[k][index]) for k, copy in enumerate(copies)))
            part = Variables._make([*copies, self.point.group[: index.size]])
            limit = now.budget // (index.size + OVERHEAD) + 1
            (steps,) = smo(gram.block(index), part, 0.98 * target, limit, groups=1)
            with code.when(index.size < n):
                gram.subtract(self.neg_gradient, index, (part.beta - self.beta[index]).copy())
            with code.when(index.size == n):
                self.neg_gradient[:] = part.neg_gradient
            self.beta[index] = part.beta
            now.steps += steps
            now.budget -= steps * (index.size + OVERHEAD) + 50 * n
            stop(steps == 0)
        return found

    def _select(self, top: Any, bottom: Any) -> tuple[Any, Any]:
        """The next working set, and whether it holds all variables that violate."""
        code, middle = self.code, (top + bottom) / 2
        free, *sides = candidates(self.point, [middle], 0.501 * (top - bottom), groups=1)
        (index,) = free.nonzero()
        wanted = FRESH + (index.size + (abs(self.beta) > 0).sum()) // GROWTH
        now = code.locals(size=index.size, most=0, due=0, low=0.0, high=0.0)
        for side, sign in zip(sides, (1, -1), strict=True):
            urgency = np.where(side, sign * (self.neg_gradient - middle), -np.inf).copy()
            # Bisect for the least urgency to take. Of the close calls, some are taken evenly.
            now.low, now.high, now.due = -0.51 * (top - bottom), 0.51 * (top - bottom), 0
            with code.range(0, 7):
                cut = (now.low + now.high) / 2
                enough = (urgency >= cut).sum() >= wanted
                now.low, now.high = np.where(enough, cut, now.low), np.where(enough, now.high, cut)
            (urgent,) = (urgency >= now.low).nonzero()
            with code.range(0, urgent.size) as k:
                now.due += wanted
                index[now.size] = t = urgent[k]
                now.size += ((urgency[t] >= now.high) | (now.due >= urgent.size)).astype(int)
                now.due -= np.where(now.due >= urgent.size, urgent.size, 0)
            now.most = np.maximum(now.most, urgent.size)
        most_of_them = now.size.astype(float) > WHOLE * self.n.astype(float)
        whole = most_of_them & (self.n * self.n <= self.gram.capacity)
        with code.when(whole):
            index[: self.n] = self.gram.counting[: self.n]
        return index[: np.where(whole, self.n, now.size)], whole | (now.most < wanted)

    def converge(self, tol: Any, proof: Any, noise: Any) -> tuple[Any, ...]:
        """Descend until within `tol` and, for a `proof`, the gap is small and float64 agrees.

        Returns whether that succeeded, then the offset, objective, squared norm, violation and gap.
        """
        code, y, beta, neg_gradient = self.code, self.y, self.beta, self.neg_gradient
        # `checked` is the number of steps at which float64 last confirmed the gradient.
        now = code.locals(aim=0.97 * tol, error=0.0, checked=-1, attempts=0, solved=0)
        with code.loop() as stop:
            top, bottom, free, total = self.descend(now.aim)
            offset = np.where(free > 0, total / free.astype(float), (top + bottom) / 2)
            gap, loss, linear = sums(self.point, [offset], -1 * y, groups=1)
            objective, violation = (loss - linear) / 2, np.maximum(top - bottom, 0)
            gap = gap / np.maximum(abs(objective), abs(objective + gap))
            room, products = np.minimum(beta - self.lower, self.upper - beta), y - neg_gradient
            size, least_room, low, high = reduce(
                (np.add, beta * beta),
                (np.minimum, np.where(room > 0, room, np.inf)),
                (np.minimum, products),
                (np.maximum, products),
            )
            now.error = np.maximum(now.error, noise * np.sqrt(size))
            now.attempts += 1
            stop(~(violation <= now.aim) | (now.attempts > 3 * ATTEMPTS))
            stop(least_room < 1e-13 * abs(linear))  # a variable is free by rounding alone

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
                found = SAFETY * self._correct(rows)
                now.checked = np.where(found <= now.error, self.now.steps, -1)
                now.error = np.where(found <= now.error, now.error, 2 * found)
        return now.solved > 0, offset, objective, -1 * (loss + linear), violation, gap

    def _correct(self, rows: Any) -> Any:
        """Recompute these entries of the gradient in float64, and return the largest change."""
        correct = (self.y[rows] - self.gram.exact_product(self.beta, rows)).copy()
        change = abs(correct - self.neg_gradient[rows]).max()
        self.neg_gradient[rows] = correct
        return change


@Native
def run_machine(task: Task, results: Results, item: Any, thread: Any) -> None:
    """All steps and folds of one machine, up to the first that fails."""
    code, m = item.code, task.machines[item]
    span = slice(task.starts[m], task.starts[m + 1])
    samples, y = task.samples[span], task.signs[span]
    machine = Machine(SmallGram(task, task.rows[span], thread), y)
    filled = full(y.size, 0.0)  # the share of its box that each variable had in the last step
    with code.when(task.guess.size > 0):
        filled[:] = np.clip(task.guess[span] * y / task.bounds[0][samples], 0, 1)

    now = code.locals(solve=-1)
    with code.loop() as stop:
        now.solve += 1
        results.solved[m] = step = now.solve // task.solves_per_step
        stop(step == task.steps)
        whole = now.solve == step * task.solves_per_step
        reach = (y * task.bounds[now.solve][samples]).copy()
        with code.when(whole | (abs(reach).min() == 0)):  # a fold may leave out none of these
            machine.start(reach, filled, rescale=whole & (step > 0))
            machine.now.steps, machine.now.budget = 0, task.budgets[item]
            tol, proof = np.where(whole, task.tol, task.fold_tol), whole & (task.certified > 0)
            done, offset, *figures = machine.converge(tol, proof, task.noise)
            with code.when(whole):
                assign((results.betas[step][span], machine.beta), (filled, machine.beta / reach))
                for k, value in enumerate([offset, *figures, machine.now.steps.astype(float)]):
                    results.figures[6 * step + k][m] = value
            stop(~done)
            with code.when(task.solves_per_step > 1):
                values, kept = y - machine.neg_gradient + offset, results.held_out[step][span]
                kept[:] = np.where((reach == 0) | whole, values, kept)
