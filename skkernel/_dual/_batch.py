"""Many small classifiers on one Gram matrix, solved without Python between them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from skkernel._data import Array
from skkernel._dual._cholesky import EPSILON
from skkernel._dual._machines import c_svc, nu_svc
from skkernel._dual._problem import Settings
from skkernel._gram import Gram, precision_for
from skkernel._pairwise._statistics import PANEL
from skkernel._runtime._costs import CALL, HAND_OFF, MIRROR, SMO_STEP, UNINTERRUPTED

# About how many rows of its Gram matrix a solver reads: all of a small one, part of a large one.
ROWS_READ = 512
# So many machines keep all threads busy. Of fewer, only those too small to share are solved here.
PLENTY = 16
STRIP = 128  # rows of K that are computed at a time; more share the work, but need more room
# Held-out values only shape a sigmoid, so their machines need not be solved more tightly.
FOLD_TOL = 1e-2
FIGURES = 7  # of each machine, in `Results`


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

    @property
    def sizes(self) -> Array:
        return self.starts[1:] - self.starts[:-1]

    def variables(self, first: int, end: int) -> slice:
        return slice(self.starts[first], self.starts[end])

    def entries_read(self) -> Array:
        """About how many entries of the Gram matrix each machine's solver reads."""
        return self.sizes * np.minimum(self.sizes, ROWS_READ)


class Results(NamedTuple):
    """The machines for each step of a path. The last axis is by variable or by machine."""

    betas: Any
    held_out: Any
    """f at each sample, from a machine that was trained without it. Empty without folds."""
    figures: Any
    """For each step: the offset, bound, objective, squared norm, violation, gap and iterations."""
    solved: Any
    """For each machine, how many steps are solved. The next step's β is a start, or NaN."""

    @classmethod
    def empty(cls, problems: Subproblems, steps: int) -> "Results":
        return cls(
            betas=np.full((steps, len(problems.y)), np.nan),
            held_out=np.empty((steps, 0 if problems.folds is None else len(problems.y))),
            figures=np.zeros((FIGURES * steps, len(problems))),
            solved=np.zeros(len(problems), np.int64),
        )


def suits_batch(path: Sequence[Any], settings: Settings) -> bool:
    """The batch knows classifiers with a soft margin, and SMO with shrinking."""
    smo = settings.solver == "smo" or (settings.solver == "auto" and not settings.prefer_qp)
    soft = all(each.func is c_svc and each.keywords["C"] < np.inf for each in path)
    return smo and settings.shrinking and (soft or [each.func for each in path] == [nu_svc])


class Batch:
    """The machines for a path of formulations, and which are small enough to be solved here."""

    def __init__(
        self, gram: Gram, problems: Subproblems, path: Sequence[Any], settings: Settings
    ) -> None:
        self.problems, self.settings, self.nu = problems, settings, path[0].keywords.get("nu", 0)
        self.Cs = Cs = np.array([each.keywords.get("C", 1) for each in path], float)
        weights = [problems.weight, *(() if problems.folds is None else problems.folds)]
        self.bounds = (Cs[:, None, None] * problems.factor * weights).reshape(-1, len(gram))
        entries, self.exact = problems.entries_read(), gram.entries()
        self.quick = precision_for(self.exact, entries.sum() * len(Cs), settings.needs_float64)
        self.work = entries * (self.quick.cost + SMO_STEP) + 5 * CALL  # of one solve of each
        # Each machine in progress holds a block of K, and as many entries in a cache of rows.
        self.all_room = settings.memory / 2 / self.quick.dtype.itemsize
        self.room = int(self.all_room / min(len(problems), PLENTY))

    def _choose(self, numbers: range) -> Array:
        """Those of these machines that are small and well scaled, the largest first."""
        sizes = self.problems.sizes
        brief = self.work < (UNINTERRUPTED if len(sizes) >= PLENTY else 8 * HAND_OFF)
        fits = sizes * np.minimum(sizes, STRIP) <= self.room
        # float64 must hold the gradient well within tol, whatever the multipliers.
        noise = EPSILON * self.exact.sizes[1] * self.bounds.max() * np.sqrt(sizes)
        suits = brief & fits & (noise < 1e-4 * self.settings.tol)
        chosen = numbers.start + suits[numbers.start : numbers.stop].nonzero()[0]
        return chosen[np.argsort(-sizes[chosen], kind="stable")]

    def solve(self, results: Results, numbers: range, guess: Any, report: Any) -> None:
        """Solve the small, easy ones of these machines, and call `report` now and then."""
        problems, quick, workers = self.problems, self.quick, self.quick.workers
        chosen, (tiles, rows) = self._choose(numbers), quick.behind()
        launch = len(chosen) and tiles and not quick.device and tiles.fusable and tiles.launch()
        if not launch:
            return
        exact_launch = self.exact.behind()[0].launch(outputs=1)
        from skkernel._dual._batch_machine import Task, run_c_svc, run_nu_svc

        sizes, solves = problems.sizes[chosen], len(self.bounds)
        budgets = np.minimum((sizes + 400) * (20 * sizes + 2000) * SMO_STEP, UNINTERRUPTED)
        room, work = min(self.room, int(sizes[0]) ** 2), self.work[chosen].sum()
        # The cost sets the number of threads, so it is held to what the memory allows.
        cost = min(work * solves, (min(len(chosen), self.all_room / room) - 1) * HAND_OFF)
        worst = (work + budgets.sum() / 10) * solves
        threads = workers.threads_for(cost)
        jobs, _scratch = launch.jobs(threads)
        exact_jobs, _exact_scratch = exact_launch.jobs(threads)
        task = Task(
            counting=np.arange(sizes[0] + PANEL),
            machines=chosen,
            budgets=budgets,
            max_steps=np.array([min(self.settings.max_iter, 2**62)], np.int64),
            starts=problems.starts,
            samples=problems.samples,
            rows=problems.samples if rows is None else rows[problems.samples],
            signs=problems.y,
            guess=np.ascontiguousarray([] if guess is None else guess, float),
            bounds=self.bounds,
            Cs=self.Cs,
            nu=float(self.nu),
            solves_per_step=solves // len(self.Cs),
            tol=float(self.settings.tol),
            fold_tol=float(max(self.settings.tol, FOLD_TOL)),
            certified=not self.settings.skip_certificate,
            largest=self.exact.sizes[1],
            rounding=float(quick.rounding),
            jobs=jobs,
            exact_jobs=exact_jobs,
            room=np.empty((threads, 2 * room), quick.dtype),
            most=math.isqrt(room),
            costly=int(quick.cost > MIRROR),
            transposes=launch.transposes,
        )

        def meanwhile() -> None:
            report()
            if self.settings.expired:
                task.max_steps[0] = 0

        run = run_nu_svc if self.nu else run_c_svc
        run.share(workers, len(chosen), cost, task, results, worst=worst, report=meanwhile)
