"""A fit that must end in time: machines on ever larger samples, each started from the last.

A solver that is stopped halfway has a poor model, since it starts with the worst violators. The
solution on a random sample is a good one, so there is always such a model to fall back on.
"""

import math
import time
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from skkernel._data import Array
from skkernel._dual import Settings
from skkernel._dual._batch import FOLD_TOL, Subproblems
from skkernel._dual._machines import Formulation, c_svc, epsilon_svr
from skkernel._gram import Gram
from skkernel._model._solving import Machines, solve_machines, succeeded
from skkernel._runtime._progress import Report, silent

# The size of the first sample, and the range of its growth. A longer step is harder to foresee.
FIRST, LEAST_GROWTH, GROWTH = 300, 1.2, 4
# A solve that was cut short replaces the one before if its relative gap is under this.
USABLE_GAP = 0.2
# The share of the time by which a solve may run late, or the fit end early.
GRACE = 0.1
# Seconds that a first, cold solve may take, compiling included. Without it there is no model.
LEAST_TIME = 1


@dataclass
class Stage:
    """The machines of the first `size` samples. β and held-out values are over all variables."""

    size: int
    machines: Machines
    seconds: float
    check: float
    """The seconds that their certificate on all samples would take."""


def solve_in_time(
    gram: Gram,
    problems: Subproblems,
    formulation: Formulation,
    settings: Settings,
    guess: Array | None = None,
    report: Report = silent,
) -> Machines:
    """The best machines that `settings.deadline` allows, with their certificate on all samples."""
    samples, n = Subsamples(gram, problems, formulation, report), len(gram)
    grace = GRACE * (settings.deadline - time.time())
    size, check = samples.first_size(guess), samples.check_time(guess)
    best: Stage | None = None
    while size:
        start, cold = time.time(), not best and (guess is None or not samples.extend)
        end = settings.deadline + grace - check * (size / best.size if best else 1)
        own = replace(settings, deadline=max(end, start + LEAST_TIME) if cold else end)
        result = samples.solve(size, own, guess)
        failed = isinstance(result, Exception)
        if best and own.expired and (failed or not succeeded(result).gaps.max() < USABLE_GAP):
            break
        if failed and size < n:  # such as a nu that this sample cannot meet
            size = min(n, GROWTH * size)
            continue
        machines = succeeded(result)
        if size == n:
            if own.expired and problems.folds is not None:  # the folds may be unfinished
                machines.shortfalls[:] = np.inf
            return machines
        seconds, check = time.time() - start, samples.check_time(machines.beta)
        # A cold solve takes three passes over its samples and support vectors, at least.
        stage = Stage(size, machines, max(seconds, 3 * check * size / n), check * samples.extend)
        size = _next_size(stage, best, n, settings.deadline - time.time(), grace)
        best, guess = stage, machines.beta if samples.extend else None
    assert best
    return replace(
        samples.certified(best.machines, settings), out_of_time=np.ones(len(problems), bool)
    )


class Subsamples:
    """The problems on random samples of the rows. Each sample holds all the smaller ones."""

    def __init__(self, gram: Gram, problems: Subproblems, formulation: Any, report: Report) -> None:
        self.gram, self.problems, self.path, self.report = gram, problems, [formulation], report
        self.rank = _ranks(problems)
        # With a nu, a sample's β is not feasible for the whole: it is no start, and proves nothing.
        self.extend = formulation.func in (c_svc, epsilon_svr)

    def first_size(self, guess: Array | None) -> int:
        """Enough rows for every class, and for all support vectors of the guess."""
        used = () if guess is None else self.rank[self.problems.samples[guess != 0]]
        return int(
            min(len(self.gram), max(FIRST, 2 * (self.rank == 0).sum(), np.max(used, initial=0) + 1))
        )

    def solve(self, size: int, settings: Settings, guess: Array | None) -> Machines | Exception:
        gram, problems = self.gram, self.problems
        if size == len(gram):
            return solve_machines(gram, problems, self.path, settings, guess, self.report)[0]
        rows = (self.rank < size).nonzero()[0]
        variables = (self.rank[problems.samples] < size).nonzero()[0]
        part = Subproblems(
            rows.searchsorted(problems.samples[variables]),
            variables.searchsorted(problems.starts),
            problems.y[variables],
            problems.weight[rows],
            problems.factor[rows],
            None if problems.folds is None else problems.folds[:, rows],
        )
        rough = replace(settings, tol=max(settings.tol, FOLD_TOL), skip_certificate=True)
        start = None if guess is None else guess[variables]
        (result,) = solve_machines(gram.subset(rows), part, self.path, rough, start, self._tick)
        if isinstance(result, Exception):
            return result
        beta, held_out = np.zeros(len(problems.y)), np.full(len(problems.y), np.nan)
        beta[variables] = result.beta
        if problems.folds is not None:
            held_out[variables] = result.held_out
        return replace(result, beta=beta, held_out=held_out)

    def _tick(self, task: int, *progress: object, **options: object) -> None:
        """A sample's progress is not the fit's: report only that time has passed."""
        self.report(task, math.inf)

    def check_time(self, beta: Array | None) -> float:
        """The seconds for each machine's Kβ, from the time that a small part of it takes."""
        if beta is None or not len(support := beta.nonzero()[0]):
            return 0.0
        entries = np.diff(support.searchsorted(self.problems.starts)) @ self.problems.sizes
        columns = np.unique(self.problems.samples[support])
        rows = np.arange(min(len(self.gram), 32 + entries // (200 * len(columns))))
        gram, marks = self.gram.single(), [time.time()]
        for _ in range(3):  # the first may compile, and any may be held up
            gram.dot(columns, np.ones(len(columns)), rows)
            marks.append(time.time())
        return np.diff(marks).min() * entries / (len(rows) * len(columns))

    def certified(self, machines: Machines, settings: Settings) -> Machines:
        """A sample's machines with their certificate on all rows, from a solve of no steps."""
        unproved = np.full(len(self.problems), np.inf)
        if not self.extend:
            return replace(machines, violations=unproved, gaps=unproved.copy(), shortfalls=unproved)
        no_steps = replace(settings, solver="smo", max_iter=0, deadline=math.inf)
        whole = replace(self.problems, folds=None)
        checked = succeeded(*solve_machines(self.gram, whole, self.path, no_steps, machines.beta))
        if self.problems.folds is not None:  # the folds are the sample's alone
            checked.held_out, checked.shortfalls = machines.held_out, unproved
        return replace(checked, iterations=machines.iterations, solvers=machines.solvers)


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


def _next_size(last: Stage, before: Stage | None, n: int, seconds: float, grace: float) -> int:
    """The sample to solve next, on the way to the largest that these seconds allow; 0 for none."""
    power = 2.0  # the time grows with this power of the size
    if before and before.seconds and last.seconds:
        measured = math.log(last.seconds / before.seconds) / math.log(last.size / before.size)
        power = min(max(measured, 2), 3)
    growth = np.geomspace(1, n / last.size, 200)
    needed = last.seconds * growth**power + last.check * growth * (growth < growth[-1])
    most = growth[needed <= seconds].max(initial=1)
    if most < (least := min(LEAST_GROWTH, growth[-1])):
        # The last solve may have been slow for compiling. With time to spare, try all the same.
        return round(last.size * least) if seconds - least * last.check > grace else 0
    return round(last.size * (most if most <= GROWTH else min(GROWTH, most / (GROWTH - 1))))
