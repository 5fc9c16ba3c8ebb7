"""A fit that must end in time: machines on ever larger samples, each started from the last.

A solver that is stopped halfway has a poor model, since it starts with the worst violators. The
solution on a random sample is a good one, so there is always such a model to fall back on.
"""

import math
import time
from dataclasses import dataclass, replace

import numpy as np

from skkernel._data import Array
from skkernel._dual import Settings
from skkernel._dual._batch import Subproblems
from skkernel._dual._machines import Formulation
from skkernel._gram import Gram
from skkernel._model._solving import Machines, succeeded
from skkernel._model._subsamples import PER_MACHINE, Checkpoint, Subsamples
from skkernel._runtime._progress import Report, silent

FIRST = 300  # the rows that a fit first adds to its sample
# The range of a step's `Stage.growth`. A longer step is harder to foresee.
LEAST_GROWTH, GROWTH = 1.2, 4
# A solve that was cut short replaces the one before if its relative gap is under this.
USABLE_GAP = 0.2
# The share of the time that is too little for another step. A solve of all rows may add it.
GRACE = 0.1
# Seconds that a first, cold solve may take, compiling included. Without it there is no model.
LEAST_TIME = 1
# About how many times as long as its Kβ a solve takes, at least.
PASSES = 4


@dataclass
class Stage:
    """The machines of the first `size` rows."""

    size: int
    machines: Machines
    seconds: float
    check: float
    """The seconds that their certificate would take to bring Kβ up to date."""
    changed: float
    """The share of the support vectors that differ from the checkpoint's. Only those cost time."""

    def growth(self, size: int) -> float:
        """How many times as many support vectors will have changed, on a sample of this size."""
        return 1 + (size / self.size - 1) / self.changed


def solve_in_time(
    gram: Gram,
    problems: Subproblems,
    formulation: Formulation,
    settings: Settings,
    guess: Array | None = None,
    report: Report = silent,
    resumed: Checkpoint | None = None,
) -> tuple[Machines, Checkpoint]:
    """The best machines that `settings.deadline` allows, with their certificate on all rows.

    From the checkpoint of a fit of the same problem, it gets further, however short the time.
    """
    samples, n = Subsamples(gram, problems, formulation, resumed), len(gram)
    grace, guess = GRACE * (settings.deadline - time.time()), resumed.beta if resumed else guess
    size = min(n, resumed.size + FIRST if resumed else max(FIRST, samples.first_size(guess)))
    check = 0.0 if guess is None else samples.pass_time(guess)
    finish = PASSES * check if resumed else 0.0  # a solve of all rows cannot use the kept Kβ
    best: Stage | None = None
    while size:
        start, end = time.time(), settings.deadline + (grace if size == n else -samples.overhead)
        if best:  # leave time for the certificate
            end -= best.check * best.growth(size)
        elif resumed and size == n and problems.folds is None and settings.solver != "cvxopt":
            end = max(end, start + finish + PASSES * PER_MACHINE * len(problems))
        elif resumed:  # a stop would lose this work, and the next fit would repeat it
            end = math.inf
        elif guess is None:
            end = max(end, start + LEAST_TIME + samples.overhead)
        else:
            end -= check
        own = replace(settings, deadline=end)
        result = samples.solve(size, own, guess, report)
        failed = isinstance(result, Exception)
        if best and own.expired and (failed or not succeeded(result).gaps.max() < USABLE_GAP):
            break
        if failed and size < n:  # such as a nu that this sample cannot meet
            size = min(n, GROWTH * size)
            continue
        machines = succeeded(result)
        guess, seconds = samples.dual_beta(machines), time.time() - start
        if size == n:
            if own.expired and problems.folds is not None:  # the folds may be unfinished
                machines.shortfalls[:] = np.inf
            return machines, Checkpoint(n, guess)
        check = samples.pass_time(change := guess - samples.known.beta)
        changed = min(1, (np.count_nonzero(change) + 1) / (np.count_nonzero(guess) + 1))
        seconds = max(seconds, (PASSES - 1) * check * size / n)  # a good guess makes it too quick
        stage = Stage(size, machines, seconds, check, changed)
        left = settings.deadline - samples.overhead - time.time()
        size, best = _next_size(stage, best, n, left, grace, finish - samples.overhead), stage
    assert best
    machines, products = samples.certified(best.machines, settings)
    return machines, Checkpoint(best.size, samples.dual_beta(machines), products)


def _next_size(
    last: Stage, before: Stage | None, n: int, seconds: float, grace: float, finish: float
) -> int:
    """The sample to solve next, on the way to the largest that these seconds allow; 0 for none.

    All n rows need no certificate afterwards, but take `finish` more seconds.
    """
    power = 2.0  # the time of a cold solve grows with this power of the size
    if before and before.seconds and last.seconds:
        measured = math.log(last.seconds / before.seconds) / math.log(last.size / before.size)
        power = min(max(measured, 2), 3)
    growth = np.geomspace(1, last.growth(n), 200)
    sizes = last.size * (1 + (growth - 1) * last.changed)
    solving = last.seconds * growth * (sizes / last.size) ** (power - 1)
    checking = np.append(last.check * growth[:-1], finish)
    in_time = solving + checking <= seconds
    # The last solve may have been slow for compiling. With time to spare, try a short step anyway.
    in_time |= (growth <= LEAST_GROWTH) & (np.maximum(checking, last.check) + grace <= seconds)
    most = growth[in_time].max(initial=1)
    # The last step should be a long one, or the one before would take as much time.
    step = most if most <= GROWTH else min(GROWTH, most / (GROWTH - 1))
    size = min(n, math.ceil(np.interp(step, growth, sizes)))
    return size if size == n or size > last.size + min(FIRST, last.size / 10) else 0
