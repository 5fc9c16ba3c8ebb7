"""Solving all the machines of a model: its pairs of classes, their folds, and a path of C."""

from collections.abc import Sequence
from concurrent.futures import CancelledError
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np

from skkernel._data import Array
from skkernel._dual import Problem, Settings, Solution, UnboundedError, solve
from skkernel._dual._batch import FIGURES, FOLD_TOL, Batch, Results, Subproblems, suits_batch
from skkernel._dual._certificate import certify
from skkernel._dual._machines import Dual, Formulation, Machine, as_point
from skkernel._dual._problem import GAP_PER_TOL
from skkernel._gram import Gram, store, working_form
from skkernel._model._probability import FOLDS
from skkernel._runtime._costs import HAND_OFF, READ, SMO_STEP
from skkernel._runtime._progress import Report, silent

# This many problems can always run side by side, each with its share of the cache.
SIDE_BY_SIDE = 4
# How often to solve again, more tightly, for a machine whose gap is wider than its problem's.
RETRIES = 3
# About the share of a calibrated machine's time that passes before its folds.
BEFORE_FOLDS = 0.3

Start = Solution | Array | tuple[Array, Array] | None
"""An earlier solution, a machine's β, or that and Kβ."""


@dataclass
class Machines:
    """Solved `Subproblems`. The first two arrays are by variable, and the others by machine."""

    beta: Array
    held_out: Array
    """f at each sample, from a machine that was trained without it. Empty without folds."""
    offsets: Array
    bounds: Array
    objectives: Array
    squared_norms: Array
    violations: Array
    gaps: Array
    shortfalls: Array
    iterations: Array
    solvers: Array
    out_of_time: Array

    @classmethod
    def join(cls, parts: Sequence["Machines"]) -> "Machines":
        arrays = zip(*(vars(part).values() for part in parts), strict=True)
        return cls(*map(np.concatenate, arrays))


def solve_machines(
    gram: Gram,
    problems: Subproblems,
    path: Sequence[Any],
    settings: Settings,
    guess: Array | None = None,
    report: Report = silent,
    numbers: range | None = None,
    products: Array | None = None,
) -> list[Machines | Exception]:
    """For each `Formulation` of the path, all machines, or the error that one of them met.

    The path differs only in its bounds, which grow. `guess` is a β for each variable.
    `numbers` restricts the work to some machines, and does not change them.
    `products` is K times the guess, which spares a solve without a certificate its first pass.
    """
    numbers = range(len(problems)) if numbers is None else numbers
    if len(problems) > 1:
        held, reads = gram.nbytes, problems.entries_read().sum() / len(gram) ** 2
        gram = store(gram, settings.memory / 2, reads, order=problems.samples)
        settings = replace(settings, memory=settings.memory - (gram.nbytes - held))
    solver = PathSolver(gram, problems, path, settings, guess, report, products)
    solver.solve_batch(numbers)
    solver.solve_rest(numbers)
    return [solver.errors.get(step) or solver.machines(step, numbers) for step in range(len(path))]


@dataclass
class PathSolver:
    """Fills `results`: first by the compiled batch, then by the general solver."""

    gram: Gram
    problems: Subproblems
    path: Sequence[Any]
    settings: Settings
    guess: Array | None
    report: Report
    products: Array | None = None

    def __post_init__(self) -> None:
        self.results = Results.empty(self.problems, len(self.path))
        self.solvers = np.full((len(self.path), len(self.problems)), "smo", "U6")
        self.errors: dict[int, Exception] = {}

    def solve_batch(self, numbers: range) -> None:
        if suits_batch(self.path, self.settings):
            batch = Batch(self.gram, self.problems, self.path, self.settings)
            batch.solve(self.results, numbers, self.guess, self._report_solved)
            self._report_solved()

    def _report_solved(self) -> None:
        if self.report is not silent:
            for m in (self.results.solved == len(self.path)).nonzero()[0].tolist():
                self.report(m, 0)

    def solve_rest(self, numbers: range) -> None:
        unsolved = self.results.solved[numbers.start : numbers.stop] < len(self.path)
        if rest := (numbers.start + unsolved.nonzero()[0]).tolist():
            count, size = len(self.problems), int(self.problems.sizes.max())
            settings, jobs, cost = share_cache(count, size, self.gram.cost, self.settings)
            finish = partial(self._finish, settings)
            self.gram.workers.map(finish, rest, cost * len(rest) / count, jobs=jobs)

    def _finish(self, settings: Settings, m: int) -> None:
        """The steps that the batch has left of one machine."""
        results, span = self.results, self.problems.variables(m, m + 1)
        report, first = partial(self.report, m), results.solved[m]
        own = (0, 1 if self.problems.folds is None else BEFORE_FOLDS)
        settings = replace(settings, report=partial(report, span=own))
        solver = WarmSolver(self.gram, self.problems, span, settings, len(self.path))
        if not np.isnan(results.betas[first, span]).any():
            solver.start = results.betas[first, span].copy()
        elif self.guess is not None:
            beta, products = self.guess[span], self.products
            solver.start = beta if products is None else (beta, products[span])
        for step in range(first, len(self.path)):
            if step in self.errors:
                continue
            try:
                self.record(step, m, solver.solve(self.path[step]))
                if self.problems.folds is not None:
                    results.held_out[step, span] = solver.held_out(self.path[step], report)
            except CancelledError:
                raise
            except Exception as error:
                self.errors.setdefault(step, error)
        self.report(m, 0)

    def record(self, step: int, m: int, machine: Machine) -> None:
        s = machine.solution
        figures = s.objective, s.squared_norm, s.violation, s.gap, s.iterations
        self._figures(step)[:, m] = machine.offset, machine.bound, *figures
        self.results.betas[step, self.problems.variables(m, m + 1)] = machine.beta
        self.solvers[step, m] = s.solver

    def _figures(self, step: int) -> Array:
        return self.results.figures[FIGURES * step : FIGURES * (step + 1)]

    def machines(self, step: int, numbers: range) -> Machines:
        own = slice(numbers.start, numbers.stop)
        span = self.problems.variables(numbers.start, numbers.stop)
        figures = self._figures(step)[:, own]
        offsets, bounds, objectives, squared_norms, violations, gaps, iterations = figures
        worst = np.fmax(violations, 0 if self.settings.skip_certificate else gaps / GAP_PER_TOL)
        return Machines(
            beta=self.results.betas[step, span],
            held_out=self.results.held_out[step, span],
            offsets=offsets,
            bounds=bounds,
            objectives=objectives,
            squared_norms=squared_norms,
            violations=violations,
            gaps=gaps,
            shortfalls=np.where(np.isnan(violations), np.inf, worst / self.settings.tol),
            iterations=iterations.astype(int),
            solvers=self.solvers[step, own],
            out_of_time=np.full(len(numbers), self.settings.expired),
        )


class WarmSolver:
    """One machine under the general solver. Each solve starts from the one before."""

    def __init__(
        self, gram: Gram, problems: Subproblems, span: slice, settings: Settings, steps: int
    ) -> None:
        samples, self.y = problems.samples[span], problems.y[span]
        self.gram = gram if len(problems) == 1 else gram.subset(samples)
        self.weight, self.factor = problems.weight[samples], problems.factor[samples]
        self.folds: Any = [] if problems.folds is None else problems.folds[:, samples]
        self.settings, self.steps = settings, steps
        self.start: Start = None
        self.working: Gram | None = None
        self.machine: Any = None

    def solve(self, formulation: Formulation) -> Machine:
        settings, last = self.settings, self.machine
        dual = formulation(self.gram, self.y, self.weight, self.factor)
        several = self.steps > 1 or len(self.folds)
        if several and self.working is None and settings.solver != "cvxopt":
            self.working = self._working(dual.gram, self.steps)
        # Once no multiplier reaches its bound, a wider one changes nothing but the gap.
        reusable = last and settings.skip_certificate
        if not reusable or (abs(last.beta) >= last.bound * self.factor * self.weight).any():
            self.machine = solve_machine(dual, settings, self.start, self.working)
            self.start = self.machine.solution
        return self.machine

    def _working(self, gram: Gram, solves: int) -> Gram:
        return working_form(gram, self.settings.memory / 2, self.settings.needs_float64, solves)

    def held_out(self, formulation: Formulation, report: Report) -> Array:
        """f at each sample, from a machine like the last that was trained without its fold."""
        tol, values = max(self.settings.tol, FOLD_TOL), self.machine.values.copy()
        quick = replace(self.settings, tol=tol, skip_certificate=True)
        # Only now may more be stored: asking for probabilities must not change the machine.
        working = self.working and self._working(self.working, len(self.folds))
        spans = pairwise(np.linspace(BEFORE_FOLDS, 1, len(self.folds) + 1).tolist())
        for weight, span in zip(self.folds, spans, strict=True):
            if not weight.all():
                quick.report = partial(report, span=span)
                dual = formulation(self.gram, self.y, weight, self.factor)
                machine = solve_machine(dual, quick, self.start, working)
                np.copyto(values, np.asarray(machine.values), where=weight == 0)
        return values


def succeeded(result: Machines | Exception) -> Machines:
    if isinstance(result, Exception):
        raise result
    return result


def solve_machine(dual: Dual, settings: Settings, guess: Start, working: Gram | None) -> Machine:
    """Solve a dual and decode it, until the machine's own gap is small enough."""
    if dual.part:
        solve_machine(dual.part, settings, None, None)
    problem, fallbacks = dual.problem, list(dual.fallbacks)
    if isinstance(guess, np.ndarray):
        guess = _as_start(problem, guess)
    elif isinstance(guess, tuple):
        guess = certify(problem, *as_point(problem, *guess))
    guess = dual.guess() if guess is None else guess
    own, iterations = settings, 0  # the settings of the next solve, and the steps so far
    for _ in range(1 + len(fallbacks) + RETRIES):
        try:
            guess = solution = solve(dual.gram, problem, own, guess, working)
        except UnboundedError:
            if easier := dual.retreat():
                return solve_machine(easier, settings, None, working)
            raise ValueError(dual.unbounded) from None
        solution.iterations = iterations = iterations + solution.iterations
        machine, tol = dual.decode(solution), own.tol
        excess = machine.solution.gap * machine.strictness / (GAP_PER_TOL * settings.tol)
        if settings.expired:
            break
        if fallbacks and machine.solution.violation > tol and iterations < settings.max_iter:
            problem = fallbacks.pop(0)
        elif excess > 1 and not own.skip_certificate and solution.shortfall(own) <= 1:
            # The gap falls in proportion to the violation.
            tol = max(solution.violation / (2 * excess), tol / 1000)
        else:
            break
        own = replace(own, tol=tol, max_iter=settings.max_iter - iterations)
    return machine


def _as_start(problem: Problem, beta: Array) -> Array:
    """A machine's β as a guess for its problem, whose solver clips it to the box.

    A sample's two variables of a regression both get its coefficient. A nu fixes the scale.
    """
    wanted, size = np.abs(problem.totals).sum(), abs(beta).sum()
    return np.resize(beta, len(problem.p)) * (wanted / size if wanted and size else 1)


def fold_weights(folds: Array, y: Array, weight: Array) -> Array:
    """For each fold, weights in which its samples are zero, so that all share one Gram matrix.

    The only sample of a class is never left out.
    """
    kept = weight * ((folds != np.arange(FOLDS)[:, None]) | (np.bincount(y)[y] == 1))
    # Each class keeps its total weight, so C and nu mean what they do in the whole.
    return kept * np.array([np.bincount(y, weight) / np.bincount(y, each) for each in kept])[:, y]


def share_cache(
    count: int, size: int, cost: float, settings: Settings
) -> tuple[Settings, int, float]:
    """For so many problems of a size: the settings of each, how many may run at once, their cost.

    None of these depends on the number of threads, so neither does the model.
    """
    memory = settings.memory / (1 if settings.solver == "cvxopt" else min(count, SIDE_BY_SIDE))
    jobs = int(settings.memory / min(memory, 64 * size**2))  # none needs over 8 copies of its K
    work = size**2 * max(cost, SMO_STEP + READ)
    # On small problems, threads would only wait for one another's Python code.
    return replace(settings, memory=memory), jobs, work * count if work > 2 * HAND_OFF else 0
