"""Solving all the machines of a model: its pairs of classes, their folds, and a path of C."""

from collections.abc import Sequence
from concurrent.futures import CancelledError
from dataclasses import dataclass, fields, replace
from functools import partial
from typing import Any

import numpy as np

from skkernel._data import Array
from skkernel._dual import Settings, Solution, UnboundedError, solve
from skkernel._dual._batch import Batch, Subproblems
from skkernel._dual._machines import Dual, Formulation, Machine, c_svc
from skkernel._dual._problem import GAP_PER_TOL
from skkernel._gram import Gram, store, working_form
from skkernel._model._probability import FOLD_TOL, FOLDS
from skkernel._runtime._costs import HAND_OFF, READ, SMO_STEP
from skkernel._runtime._progress import Report, silent

# This many problems can always run side by side, each with its share of the cache.
SIDE_BY_SIDE = 4
# How often to solve again, more tightly, for a machine whose gap is wider than its problem's.
RETRIES = 3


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

    @classmethod
    def join(cls, parts: Sequence["Machines"]) -> "Machines":
        return cls(*(np.concatenate([getattr(p, f.name) for p in parts]) for f in fields(cls)))


def solve_machines(
    gram: Gram,
    problems: Subproblems,
    path: Sequence[Any],
    settings: Settings,
    guess: Array | None = None,
    report: Report = silent,
    numbers: range | None = None,
) -> list[Machines | Exception]:
    """For each `Formulation` of the path, all machines, or the error that one of them met.

    The path differs only in its bounds, which grow. `guess` is a β for each variable.
    `numbers` restricts the work to some machines, and does not change them.
    """
    numbers, held = range(len(problems)) if numbers is None else numbers, gram.nbytes
    if len(problems) > 1:
        reads = problems.entries_read().sum() / len(gram) ** 2
        gram = store(gram, settings.memory / 2, reads, order=problems.samples)
    settings = replace(settings, memory=settings.memory - (gram.nbytes - held))

    Cs = np.array([step.keywords["C"] if step.func is c_svc else np.inf for step in path], float)
    batch, errors = Batch(problems, Cs), dict[int, Exception]()
    bounds, solvers = (
        Cs[:, None].repeat(len(problems), 1),
        np.full((len(Cs), len(problems)), "smo", "U6"),
    )

    def report_solved() -> None:
        for m in () if report is silent else (batch.solved == len(path)).nonzero()[0].tolist():
            report(m, 0)

    smo = settings.solver == "smo" or (settings.solver == "auto" and not settings.prefer_qp)
    if smo and settings.shrinking and settings.max_iter == np.inf and np.isfinite(Cs).all():
        batch.solve(gram, numbers, settings, max(settings.tol, FOLD_TOL), guess, report_solved)
        report_solved()

    def solve_rest(m: int) -> None:
        """What the batch has left of one machine, by the general solver."""
        span = problems.variables(m, m + 1)
        start = batch.betas[batch.solved[m], span].copy()
        solver = Path(
            gram,
            problems,
            span,
            replace(settings, memory=memory, report=partial(report, m)),
            len(path),
        )
        solver.start = start if not np.isnan(start[0]) else None if guess is None else guess[span]
        for step in (step for step in range(batch.solved[m], len(path)) if step not in errors):
            try:
                machine = solver.solve(path[step])
                if problems.folds is not None:
                    batch.held_out[step, span] = solver.held_out(path[step])
            except CancelledError:
                raise
            except Exception as error:
                errors.setdefault(step, error)
                continue
            s, batch.betas[step, span] = machine.solution, machine.beta
            figures = machine.offset, s.objective, s.squared_norm, s.violation, s.gap, s.iterations
            batch.figures[step, :, m], bounds[step, m], solvers[step, m] = (
                figures,
                machine.bound,
                s.solver,
            )
        report(m, 0)

    own, span = slice(numbers.start, numbers.stop), problems.variables(numbers.start, numbers.stop)
    if rest := (numbers.start + (batch.solved[own] < len(path)).nonzero()[0]).tolist():
        size = int(np.diff(problems.starts).max())
        memory, jobs, cost = share_cache(len(problems), size, gram.cost, settings.memory, settings)
        gram.workers.map(solve_rest, rest, cost * len(rest) / len(problems), jobs=jobs)

    def machines(step: int) -> Machines:
        offsets, objectives, norms, violations, gaps, iterations = batch.figures[step, :, own]
        gap_share = 0 if settings.skip_certificate else gaps / GAP_PER_TOL
        shortfalls = np.where(
            np.isnan(violations), np.inf, np.fmax(violations, gap_share) / settings.tol
        )
        return Machines(
            batch.betas[step, span], batch.held_out[step, span], offsets, bounds[step, own],
            objectives, norms, violations, gaps, shortfalls, iterations.astype(int),
            solvers[step, own],
        )  # fmt: skip

    return [errors.get(step) or machines(step) for step in range(len(path))]


class Path:
    """One machine under the general solver. Each solve starts from the one before."""

    def __init__(
        self, gram: Gram, problems: Subproblems, span: slice, settings: Settings, steps: int
    ) -> None:
        samples, self.y, self.settings = problems.samples[span], problems.y[span], settings
        self.gram = gram if len(problems) == 1 else gram.subset(samples)
        self.weight, self.factor = problems.weight[samples], problems.factor[samples]
        self.folds: Any = [] if problems.folds is None else problems.folds[:, samples]
        self.steps = steps
        self.start: Array | Solution | None = None
        self.working: Gram | None = None
        self.machine: Any = None

    def solve(self, formulation: Formulation) -> Machine:
        settings, last = self.settings, self.machine
        dual = formulation(self.gram, self.y, self.weight, self.factor)
        if (
            self.working is None
            and settings.solver != "cvxopt"
            and (self.steps > 1 or len(self.folds))
        ):
            self.working = self._working(dual.gram, self.steps)
        # Once no multiplier reaches its bound, a wider one changes nothing.
        if not last or (abs(last.beta) >= last.bound * self.factor * self.weight).any():
            self.machine = solve_machine(dual, settings, self.start, self.working)
            self.start = self.machine.solution
        return self.machine

    def _working(self, gram: Gram, solves: int) -> Gram:
        return working_form(gram, self.settings.memory / 2, self.settings.tol < 1e-5, solves)

    def held_out(self, formulation: Formulation) -> Array:
        """f at each sample, from a machine like the last that was trained without its fold."""
        tol, values = max(self.settings.tol, FOLD_TOL), self.machine.values.copy()
        quick = replace(self.settings, tol=tol, skip_certificate=True, report=partial(silent, 0))
        # Only now may more be stored: asking for probabilities must not change the machine.
        working = self.working and self._working(self.working, len(self.folds))
        for weight in self.folds:
            if (out := weight == 0).any():
                dual = formulation(self.gram, self.y, weight, self.factor)
                values[out] = np.asarray(solve_machine(dual, quick, self.start, working).values)[
                    out
                ]
        return values


def succeeded(result: Machines | Exception) -> Machines:
    if isinstance(result, Exception):
        raise result
    return result


def solve_machine(
    dual: Dual, settings: Settings, guess: Array | Solution | None, working: Gram | None
) -> Machine:
    """Solve a dual and decode it, until the machine's own gap is small enough."""
    if dual.part:
        solve_machine(dual.part, settings, None, None)
    problem, *fallbacks = dual.problem, *dual.fallbacks
    guess, own, iterations = dual.guess if guess is None else guess, settings, 0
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
        if fallbacks and machine.solution.violation > tol and iterations < settings.max_iter:
            problem = fallbacks.pop(0)
        elif excess > 1 and not own.skip_certificate and solution.shortfall(own) <= 1:
            # The gap falls in proportion to the violation.
            tol = max(solution.violation / (2 * excess), tol / 1000)
        else:
            break
        own = replace(own, tol=tol, max_iter=settings.max_iter - iterations)
    return machine


def fold_weights(folds: Array, y: Array, weight: Array) -> Array:
    """For each fold, weights in which its samples are zero, so that all share one Gram matrix.

    The only sample of a class is never left out.
    """
    kept = weight * ((folds != np.arange(FOLDS)[:, None]) | (np.bincount(y)[y] == 1))
    # Each class keeps its total weight, so C and nu mean what they do in the whole.
    return kept * np.array([np.bincount(y, weight) / np.bincount(y, each) for each in kept])[:, y]


def share_cache(
    count: int, size: int, cost: float, memory: float, settings: Settings
) -> tuple[float, int, float]:
    """For so many problems of a size: the bytes for each, how many may run at once, their cost.

    None of these depends on the number of threads, so neither does the model.
    """
    each = memory if settings.solver == "cvxopt" else memory / min(count, SIDE_BY_SIDE)
    work = size**2 * max(cost, SMO_STEP + READ)
    # On small problems, threads would only wait for one another's Python code.
    return each, int(memory / min(each, 64 * size**2)), work * count * (work > 2 * HAND_OFF)
