"""A fit's machines on random samples of its rows, and their certificate on all rows."""

import math
import time
from dataclasses import replace
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from skkernel._data import Array
from skkernel._dual import Settings
from skkernel._dual._batch import FOLD_TOL, Subproblems
from skkernel._dual._machines import Machine, c_svc, nu_svc, one_class
from skkernel._dual._stopped import BLOCK, certify_padded, certify_short
from skkernel._gram import Gram
from skkernel._model._solving import Machines, PathSolver, solve_machines
from skkernel._runtime._costs import CALL, SMO_STEP
from skkernel._runtime._progress import Report, silent

PER_CLASS = 8  # the rows of each class in the least sample, on average
# More machines than this are certified by the compiled batch, which is quicker but keeps no Kβ.
MANY = 100
# The seconds that a certificate takes besides Kβ: for each variable, and each machine in Python.
PER_VARIABLE, PER_MACHINE = 8e-8, 1e-3
MACHINE_COST = 400 * CALL  # PER_MACHINE in multiply-adds


class Checkpoint(NamedTuple):
    """Where a stopped fit has come to: β of its sample of `size` rows, and perhaps Kβ."""

    size: int
    beta: Array
    products: Array | None = None


class Subsamples:
    """Each sample holds all the smaller ones. With Kβ of a checkpoint, only changes cost time."""

    def __init__(
        self, gram: Gram, problems: Subproblems, formulation: Any, resumed: Checkpoint | None
    ) -> None:
        self.gram, self.problems, self.formulation = gram, problems, formulation
        self.rank, zeros = _ranks(problems), np.zeros(len(problems.y))
        has_products = resumed and resumed.products is not None
        self.known: Any = resumed if has_products else Checkpoint(0, zeros, zeros)
        # Whether a sample's β adds up to too little to be feasible for all rows.
        self.falls_short = formulation.func in (nu_svc, one_class)
        self.batched = formulation.func is c_svc and len(problems) > MANY
        # The seconds of a certificate that do not depend on the sample.
        self.overhead = PER_VARIABLE * len(zeros) + PER_MACHINE * len(problems) * (not self.batched)

    def first_size(self, guess: Array | None) -> int:
        """The least sample; or all rows, if many machines are quicker to solve than to certify."""
        cost = self.problems.entries_read().mean() * (self.gram.cost + SMO_STEP)
        whole = self.falls_short and len(self.problems) > MANY and cost < MACHINE_COST
        return len(self.gram) if whole else self._size_for(guess)

    def _size_for(self, guess: Array | None) -> int:
        """Enough rows for every class, and for all support vectors of the guess."""
        used = () if guess is None else self.rank[self.problems.samples[guess != 0]]
        return int(max(PER_CLASS * (self.rank == 0).sum(), np.max(used, initial=0) + 1))

    def solve(
        self, size: int, settings: Settings, guess: Any, report: Report
    ) -> Machines | Exception:
        """The machines of the first `size` rows. β and held-out values are over all variables."""
        gram, problems, path = self.gram, self.problems, [self.formulation]
        if self.formulation.func is one_class and size > 2 * self._size_for(guess):
            guess = None  # its own guess is better than that of a much smaller sample
        if size == len(gram):
            return solve_machines(gram, problems, path, settings, guess, report)[0]
        rows, inside = (self.rank < size).nonzero()[0], self.rank[problems.samples] < size
        part = Subproblems(
            rows.searchsorted(problems.samples[inside]),
            inside.nonzero()[0].searchsorted(problems.starts),
            problems.y[inside],
            problems.weight[rows],
            problems.factor[rows],
            None if problems.folds is None else problems.folds[:, rows],
        )

        def tick(task: int, *progress: object, **options: object) -> None:
            """A sample's progress is not the fit's: report only that time has passed."""
            report(task, math.inf)

        rough = replace(settings, tol=max(settings.tol, FOLD_TOL), skip_certificate=True)
        start = None if guess is None else guess[inside]
        products = None
        if self.known.size and guess is not None:
            products = self._products(guess, inside)[inside]
        gram = gram.subset(rows)
        (result,) = solve_machines(gram, part, path, rough, start, tick, products=products)
        if isinstance(result, Exception):
            return result
        beta, held_out = np.zeros(len(problems.y)), np.full(len(problems.y), np.nan)
        beta[inside] = result.beta
        if problems.folds is not None:
            held_out[inside] = result.held_out
        return replace(result, beta=beta, held_out=held_out)

    def dual_beta(self, machines: Machines) -> Array:
        """β as the solver had it, before a nu-classifier was scaled to a margin of 1."""
        if self.formulation.func is not nu_svc:
            return machines.beta
        problems = self.problems
        factor, weight = problems.factor[problems.samples], problems.weight[problems.samples]
        lightest = np.minimum.reduceat(factor, problems.starts[:-1]).repeat(problems.sizes)
        # The share of its box that each variable fills. Rounding must not free a full one.
        filled = machines.beta / (machines.bounds.repeat(problems.sizes) * factor * weight)
        filled = np.where(abs(filled) > 1 - 1e-12, np.sign(filled), filled)
        return filled * (weight * (factor / lightest))

    def _products(self, beta: Array, wanted: Array) -> Array:
        """Kβ in float32. Only the variables that are wanted are brought up to date."""
        products, change = self.known.products.copy(), beta - self.known.beta
        gram = self.gram.single()
        for first, end in pairwise(self.problems.starts):
            samples, rows = self.problems.samples[first:end], wanted[first:end].nonzero()[0]
            if len(moved := change[first:end].nonzero()[0]) and len(rows):
                coef = change[first + moved]
                products[first + rows] += gram.dot(samples[moved], coef, samples[rows])
        return products

    def pass_time(self, beta: Array) -> float:
        """The seconds that Kβ takes on all rows, from the time that it takes on a few."""
        if not len(support := beta.nonzero()[0]):
            return 0.0
        gram, counts = self.gram.single(), np.diff(support.searchsorted(self.problems.starts))
        entries = counts @ self.problems.sizes
        columns = np.unique(self.problems.samples[support])
        # About a 200th of the work.
        rows = np.arange(min(len(gram), 32 + entries // (200 * len(columns))))
        marks = [time.time()]
        for _ in range(3):  # the first may compile, and any may be held up
            gram.dot(columns, np.ones(len(columns)), rows)
            marks.append(time.time())
        if self.falls_short:  # for the blocks of `_norm_bound`
            entries += np.minimum(counts / 2, BLOCK) @ self.problems.sizes
        return np.diff(marks).min() * entries / (len(rows) * len(columns))

    def certified(self, machines: Machines, settings: Settings) -> tuple[Machines, Array | None]:
        """A sample's machines with their certificate on all rows, and Kβ if it was kept."""
        problems, beta = replace(self.problems, folds=None), self.dual_beta(machines)
        no_steps = replace(settings, solver="smo", max_iter=0, deadline=math.inf)
        solver = PathSolver(self.gram, problems, [self.formulation], no_steps, beta, silent)
        if self.batched:
            solver.solve_batch(range(len(problems)))
            # Without a free variable, the batch's offset depends on the two worst outliers.
            box = (machines.bounds[0] * problems.factor * problems.weight)[problems.samples]
            free = (beta != 0) & (abs(beta) < box)
            solver.results.solved[~np.logical_or.reduceat(free, problems.starts[:-1])] = 0
        left = solver.results.solved == 0
        products = self._products(beta, left.repeat(problems.sizes))
        for m in left.nonzero()[0]:
            solver.record(0, m, self._certify(machines, m, beta, products))
        whole = solver.machines(0, range(len(problems)))
        whole.held_out, whole.iterations = machines.held_out, machines.iterations
        whole.solvers, whole.out_of_time[:] = machines.solvers, True
        if self.falls_short or self.problems.folds is not None:  # never converged, even by luck
            whole.shortfalls[:] = np.inf
        return whole, products if left.all() else None

    def _certify(self, machines: Machines, m: int, beta: Array, products: Array) -> Machine:
        problems, span = self.problems, self.problems.variables(m, m + 1)
        samples, offset, bound = problems.samples[span], machines.offsets[m], machines.bounds[m]
        gram = self.gram if len(problems) == 1 else self.gram.subset(samples)
        factor = problems.factor[samples]
        dual = self.formulation(gram, problems.y[span], problems.weight[samples], factor)
        if not self.falls_short:
            return certify_padded(dual, beta[span], products[span])
        margins = np.array([1, -1] if self.formulation.func is nu_svc else [0])
        offsets = (offset + margins) / (bound * factor.min())
        solution = certify_short(dual, beta[span], products[span], offsets)
        return Machine(machines.beta[span], offset, bound, solution)


def _ranks(problems: Subproblems) -> Array:
    """Each sample's place in a fixed random order that spreads every class evenly.

    One sample of each class has the rank 0, so that any first few hold all classes.
    """
    n, machine = len(problems.weight), np.arange(len(problems)).repeat(problems.sizes)
    side = np.zeros(n, int)  # the last machine and sign that a sample has, which tells its class
    np.maximum.at(side, problems.samples, 2 * machine + (problems.y > 0))
    order = np.random.default_rng(0).permutation(n)
    order = order[np.argsort(side[order], kind="stable")]
    counts, share = np.bincount(side), np.empty(n)
    share[order] = (np.arange(n) - (counts.cumsum() - counts)[side[order]]) / counts[side[order]]
    return np.sort(share).searchsorted(share)
