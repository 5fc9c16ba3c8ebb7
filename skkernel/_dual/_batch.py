"""Many small C-SVC machines on one Gram matrix, solved without Python between them."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from skkernel._data import Array
from skkernel._dual._cholesky import EPSILON
from skkernel._dual._problem import Settings
from skkernel._gram import Gram, precision_for
from skkernel._runtime._costs import CALL, HAND_OFF, MIRROR, SMO_STEP, UNINTERRUPTED

# About how many rows of its Gram matrix a solver reads: all of a small one, part of a large one.
ROWS_READ = 512
# So many machines keep all threads busy. Of fewer, only those too small to share are solved here.
PLENTY = 16
STRIP = 128  # rows of K that are computed at a time
OVERHEAD = 400  # a step of SMO costs as much as this many more variables


@dataclass
class Subproblems:
    """The variables of all machines, end to end. Machine m has those in starts[m]:starts[m + 1]."""

    samples: Array
    """For each variable, its row of the Gram matrix."""
    starts: Array
    y: Array
    """For each variable, its sign or its target."""
    weight: Array
    """For each sample, as are the next two."""
    factor: Array
    folds: Array | None = None
    """For calibration, a row of weights for each fold, which are 0 where it leaves out."""

    def __len__(self) -> int:
        return len(self.starts) - 1

    def variables(self, first: int, end: int) -> slice:
        return slice(self.starts[first], self.starts[end])

    def entries_read(self) -> Array:
        """About how many entries of the Gram matrix each machine's solver reads."""
        return (sizes := self.starts[1:] - self.starts[:-1]) * np.minimum(sizes, ROWS_READ)


class Batch:
    """The results for each step of a path of C. The last axis is by variable or by machine.

    Attributes
    ----------
    solved : for each machine, how many steps are solved. The next step's β is a start, or NaN.
    figures : the offset, objective, squared norm, violation, gap and iterations.
    """

    def __init__(self, problems: Subproblems, Cs: Array) -> None:
        self.problems, self.Cs, variables = problems, Cs, len(problems.y)
        self.betas = np.full((len(Cs), variables), np.nan)
        self.held_out = np.empty((len(Cs), 0 if problems.folds is None else variables))
        self.figures = np.zeros((len(Cs), 6, len(problems)))
        self.solved = np.zeros(len(problems), np.int64)

    def solve(
        self, gram: Gram, numbers: range, settings: Settings, fold_tol: float,
        guess: Array | None, report: Callable[[], None],
    ) -> None:  # fmt: skip
        """Solve those of these machines that are small and easy."""
        problems, exact = self.problems, gram.entries()
        weights = [problems.weight, *(() if problems.folds is None else problems.folds)]
        # The largest multiplier of each sample, for each step: in the whole, then in each fold.
        bounds = (self.Cs[:, None, None] * problems.factor * weights).reshape(-1, len(gram))
        entries, sizes = problems.entries_read(), np.diff(problems.starts)
        quick = precision_for(exact, entries.sum() * len(self.Cs), settings.tol < 1e-5)
        work = entries * (quick.cost + SMO_STEP) + 5 * CALL
        # Each machine in progress has room for one block of K, and for as many entries of its rows.
        room = int(settings.memory / 2 / min(len(sizes), PLENTY) / quick.dtype.itemsize)
        small = (
            (work < (UNINTERRUPTED if len(sizes) >= PLENTY else 8 * HAND_OFF))
            & (sizes * np.minimum(sizes, STRIP) <= room)
            # float64 must hold the gradient well within tol, whatever the multipliers.
            & (EPSILON * exact.sizes[1] * bounds.max() * np.sqrt(sizes) < 1e-4 * settings.tol)
        )
        chosen = numbers.start + small[numbers.start : numbers.stop].nonzero()[0]
        if not (len(chosen) and (loop := quick.loop(0)) and (exact_loop := exact.loop(1))):
            return
        from skkernel._dual._batch_rounds import solve_machines

        chosen = chosen[np.argsort(-sizes[chosen], kind="stable")]
        samples, sizes = problems.samples, sizes[chosen]
        if loop.index is not None:
            samples, by_source = loop.index[samples], np.empty((len(bounds), loop.index.max() + 1))
            by_source[:, loop.index], bounds = bounds, by_source
        # After so many variable-steps of SMO, a solve is left to the general solver.
        budgets = np.minimum((sizes + OVERHEAD) * (20 * sizes + 2000), UNINTERRUPTED // SMO_STEP)
        room = min(room, int(sizes[0]) ** 2)
        most = min(len(chosen), settings.memory / 2 / room / quick.dtype.itemsize)
        cost = min(work[chosen].sum() * len(bounds), (most - 1) * HAND_OFF)
        worst = (work[chosen].sum() + budgets.sum() * SMO_STEP / 10) * len(bounds)
        threads = gram.workers.threads_for(cost)
        jobs, _memory = loop.launch.jobs(threads)
        exact_jobs, _exact_memory = exact_loop.launch.jobs(threads)
        solve_machines.share(
            gram.workers, len(chosen), (cost, worst), report,
            np.arange(sizes[0] + 64), chosen, problems.starts, samples, problems.y,
            np.empty(0) if guess is None else guess, bounds, len(self.Cs), len(weights),
            float(settings.tol), float(fold_tol), not settings.skip_certificate,
            float(quick.rounding * exact.sizes[1]), budgets, jobs, exact_jobs,
            np.empty((threads, 2 * room), quick.dtype), int(quick.cost > MIRROR),
            self.betas, self.held_out, self.figures.reshape(-1, len(problems)), self.solved,
            transposed=loop.launch.transposes,
        )  # fmt: skip
