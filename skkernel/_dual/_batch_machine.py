"""One small classifier from its start to its proof, all compiled. Importing this loads llvmlite.

It runs the rounds of the general solver, but has none of its remedies. A problem that is slow or
badly scaled is left to that solver, with the β so far.
"""

from functools import partial
from typing import Any, NamedTuple

import numpy as np

from skkernel._dual._batch import FIGURES, STRIP, Results
from skkernel._dual._cholesky import EPSILON
from skkernel._dual._parts import CLOSELY
from skkernel._dual._passes import Variables, Violations, by_group, sums
from skkernel._dual._problem import GAP_PER_TOL
from skkernel._dual._rounds import descend
from skkernel._dual._smo import ATTEMPTS, SAFETY
from skkernel._pairwise._fused import MIRRORED, PLAIN, TRANSPOSED, call_loop, product
from skkernel._runtime._costs import READ
from skkernel._runtime._native import Native
from skkernel._runtime._operand import reduce
from skkernel._runtime._spans import Matrix, assign, empty, full


class Task(NamedTuple):
    counting: Any
    """0, 1, 2 and so on, for the largest machine and one panel more."""
    machines: Any
    budgets: Any
    """For each of `machines`, the work after which a solve gives up."""
    max_steps: Any
    """One number, which the caller lowers when the time is up."""
    starts: Any
    samples: Any
    rows: Any
    """For each variable, its row in the fused loops."""
    signs: Any
    guess: Any
    """A β for each variable, or empty."""
    bounds: Any
    """For each solve, the largest multiplier of each sample."""
    Cs: Any
    nu: Any
    solves_per_step: Any
    """The whole comes first, then its folds."""
    tol: Any
    fold_tol: Any
    certified: Any
    largest: Any
    """The largest K(x, x). The next is the relative error of a stored entry."""
    rounding: Any
    jobs: Any
    """For each thread, the fused loop that stores entries. The next one sums them in float64."""
    exact_jobs: Any
    room: Any
    most: Any
    """The most variables of a block."""
    costly: Any
    """Whether an entry is quicker to copy than to compute."""
    transposes: Any
    """See `Launch.transposes`."""


class SmallGram:
    """One machine's Gram matrix, for `descend`. A thread's room holds a block and a row cache."""

    cost = READ
    diagonal = None  # so no neighbourhoods are compiled; such problems go to the general solver

    def __init__(self, task: Task, samples: Any, thread: Any) -> None:
        self.code, self.samples, self.n, self.most = samples.code, samples, samples.size, task.most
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
        columns = self.samples[rows].copy()
        return product(self.exact_job, beta, self.samples, columns, self.counting)


class Machine:
    """A point of the problem for the labels y, and the steps and work that are left for it.

    With one group it is the problem of `c_svc`, and with two that of `nu_svc`.
    """

    def __init__(self, task: Task, gram: SmallGram, y: Any, groups: int) -> None:
        self.code, self.task, self.gram, self.groups, self.n = y.code, task, gram, groups, y.size
        self.neg_gradient, self.beta, self.lower, self.upper = (empty(y.size) for _ in range(4))
        self.group = (y * (groups - 1) > 0).astype(np.int8).copy()
        self.point = Variables(self.neg_gradient, self.beta, self.lower, self.upper, self.group)
        self.neg_p = y if groups == 1 else full(y.size, 0.0)
        self.left = self.code.locals(steps=0, work=0)

    def start(self, reach: Any, filled: Any, totals: list[Any], rescale: Any) -> None:
        """Start with the share `filled` of each box; if `rescale`, at the best multiple of that."""
        code, neg_p, beta, neg_gradient = self.code, self.neg_p, self.beta, self.neg_gradient
        box = (self.lower, np.minimum(reach, 0)), (self.upper, np.maximum(reach, 0))
        assign(*box, (beta, filled * reach), (neg_gradient, neg_p))
        for g, total in enumerate(totals):
            self._balance(self.group == g, total)
        self.gram.subtract(neg_gradient, self.gram.counting, beta)
        products = neg_p - neg_gradient
        linear, curvature = reduce((np.add, beta * neg_p), (np.add, beta * products))
        with code.when(rescale & (0.99 * curvature > linear)):
            factor = linear / curvature
            assign((beta, factor * beta), (neg_gradient, neg_p - factor * products))

    def _balance(self, members: Any, total: Any) -> None:
        """Bring a group's Σ β to `total`. Free variables move first, and those at 0 last."""
        code, beta, lower, upper = self.code, self.beta, self.lower, self.upper
        found, size = reduce((np.add, np.where(members, beta, 0)), (np.add, abs(beta)))
        now, noise = code.locals(missing=total - found), 1e-15 * size
        with code.range(0, 3) as turn:
            count = np.where(abs(now.missing) > noise, self.n, 0)
            with code.range(0, count) as t, code.when(members[t] & (abs(now.missing) > noise)):
                on_bound = (beta[t] == lower[t]) | (beta[t] == upper[t])
                with code.when(on_bound.astype(int) + (beta[t] == 0).astype(int) <= turn):
                    end, old = np.where(now.missing > 0, upper[t], lower[t]), beta[t]
                    reaches = abs(end - old) < abs(now.missing) + noise
                    beta[t] = np.where(reaches, end, old + now.missing)
                    now.missing = np.where(reaches, now.missing - (end - old), 0)

    def _unit(self, offsets: Any) -> Any:
        return self.code.value(1.0, float) if self.groups == 1 else (offsets[0] - offsets[1]) / 2

    def _tolerance(self, relative: Any, found: Violations) -> Any:
        unit = self._unit(found.middles)
        if self.groups == 1:
            return relative * unit
        # The offsets may have yet to part.
        return np.where(unit < found.largest, CLOSELY * found.largest, relative * unit)

    def converge(self, totals: list[Any], tol: Any, proof: Any) -> tuple[Any, ...]:
        """Descend until within `tol` and, for a `proof`, the gap is small and float64 agrees.

        Returns whether that succeeded or the steps ran out, and the unit. Then come the offset,
        objective, squared norm, violation and gap, for a β that is divided by the unit.
        """
        code, task, left = self.code, self.task, self.left
        beta, neg_gradient = self.beta, self.neg_gradient
        # `checked` is the steps that were left when float64 last confirmed the gradient.
        now = code.locals(aim=0.97 * tol, error=0.0, checked=-1, attempts=0, solved=0)
        with code.loop() as stop:
            tolerance = partial(self._tolerance, now.aim)
            reached, found = descend(self.point, self.gram, self.groups, left, tolerance)
            largest, offsets, middles, *_ = found
            gap, loss, linear = sums(self.point, offsets, -1 * self.neg_p)
            unit = self._unit(offsets)
            norm = -1 * (loss + linear + sum(map(np.multiply, offsets, totals)))
            objective, violation = norm / -2 - linear, largest / unit
            gap = gap / np.maximum(abs(objective), abs(objective + gap))
            room = np.minimum(beta - self.lower, self.upper - beta)
            products = self.neg_p - neg_gradient
            squares, size, least_room, low, high = reduce(
                (np.add, beta * beta),
                (np.add, abs(beta)),
                (np.minimum, np.where(room > 0, room, np.inf)),
                (np.minimum, products),
                (np.maximum, products),
            )
            terms = task.largest * np.sqrt(squares)  # the size of what a gradient adds up
            now.error = np.maximum(now.error, task.rounding * terms)
            now.attempts += 1
            stop(~reached & (left.steps > 0))
            stop(~(EPSILON * terms <= 1e-4 * tol * unit) | (now.attempts > 3 * ATTEMPTS))
            stop(least_room < 1e-13 * size)  # a variable is free by rounding alone

            # As in the general solver, tol shrinks with a narrow span of decision values.
            span = np.clip(2 * (high - low) / unit, 1e-3, 1)
            shortfall = np.maximum(violation / span, np.where(proof, gap / GAP_PER_TOL, 0)) / tol
            done = (shortfall <= 1) | (left.steps <= 0)
            allowed = np.where(proof, 1e-7 * tol, tol) * unit
            exact = (now.checked == left.steps) | (now.error < allowed)
            now.solved = (done & exact & (gap < np.inf)).astype(int)
            stop(now.solved > 0)
            now.aim = np.where(done, tol, np.minimum(now.aim, 0.7 * violation / shortfall))
            with code.when(done):
                # Recompute the gradients that may matter, which tests the estimate of their error.
                excess = neg_gradient - by_group(self.group, middles)
                (rows,) = ((abs(excess) < largest + now.error) | (abs(beta) > 0)).nonzero()
                error = SAFETY * self._correct(rows)
                now.checked = np.where(error <= now.error, left.steps, -1)
                now.error = np.where(error <= now.error, now.error, 2 * error)
        offset, square = (offsets[0] + offsets[-1]) / (2 * unit), unit * unit
        return now.solved > 0, unit, offset, objective / square, norm / square, violation, gap

    def _correct(self, rows: Any) -> Any:
        """Recompute these entries of the gradient in float64, and return the largest change."""
        correct = (self.neg_p[rows] - self.gram.exact_product(self.beta, rows)).copy()
        change = abs(correct - self.neg_gradient[rows]).max()
        self.neg_gradient[rows] = correct
        return change


def run_machine(groups: int, task: Task, results: Results, item: Any, thread: Any) -> None:
    """All steps and folds of one machine, up to the first that fails."""
    code, m = item.code, task.machines[item]
    span = slice(task.starts[m], task.starts[m + 1])
    samples, y = task.samples[span], task.signs[span]
    machine = Machine(task, SmallGram(task, task.rows[span], thread), y, groups)
    filled = full(y.size, 0.0)  # the share of its box that each variable had in the last step
    with code.when(task.guess.size > 0):
        guess, box = task.guess[span] * y, task.bounds[0][samples].copy()
        if groups > 1:  # undo the scaling to the margin; rounding must not free a variable
            guess = guess / (abs(guess).sum() + 1e-300) * ((1 + 1e-13) * task.nu * box.sum())
        filled[:] = np.clip(guess / box, 0, 1)

    now = code.locals(solve=-1)
    with code.loop() as stop:
        now.solve += 1
        results.solved[m] = step = now.solve // task.solves_per_step
        stop(step == task.Cs.size)
        whole = now.solve == step * task.solves_per_step
        reach = (y * task.bounds[now.solve][samples]).copy()
        totals = [code.value(0.0, float)]
        if groups > 1:
            size, excess = reduce((np.add, abs(reach)), (np.add, reach))
            totals = [task.nu * size / -2, task.nu * size / 2]
            stop(task.nu * size >= size - abs(excess))  # the lighter class has too little
        with code.when(whole | (abs(reach).min() == 0)):  # a fold may leave out none of these
            machine.start(reach, filled, totals, rescale=whole & (step > 0))
            max_steps = task.max_steps[0]
            machine.left.steps, machine.left.work = max_steps, task.budgets[item]
            tol, proof = np.where(whole, task.tol, task.fold_tol), whole & (task.certified > 0)
            done, unit, offset, *figures = machine.converge(totals, tol, proof)
            with code.when(whole):
                beta = machine.beta / np.where(done, unit, 1)
                assign((results.betas[step][span], beta), (filled, machine.beta / reach))
                steps = (max_steps - machine.left.steps).astype(float)
                figures = [offset, task.Cs[step] / unit, *figures, steps]
                for k, value in enumerate(figures):
                    results.figures[FIGURES * step + k][m] = value
            stop(~done)
            with code.when(task.solves_per_step > 1):
                values = (machine.neg_p - machine.neg_gradient) / unit + offset
                kept = results.held_out[step][span]
                kept[:] = np.where((reach == 0) | whole, values, kept)


run_c_svc, run_nu_svc = (Native(partial(run_machine, groups)) for groups in (1, 2))
