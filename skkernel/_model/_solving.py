"""Solving all the machines of a model: its pairs of classes, their folds, and a path of C."""

from collections.abc import Callable, Sequence
from concurrent.futures import CancelledError
from dataclasses import dataclass, fields, replace
from functools import partial
from typing import Any

import numpy as np

from skkernel._data import Array
from skkernel._dual import Settings, Solution, UnboundedError, solve
from skkernel._dual._batch import ROWS_READ, Batch, solve_small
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
    """For calibration, the weights of the samples in each fold. They are 0 where it leaves out."""

    def __len__(self) -> int:
        return len(self.starts) - 1

    def variables(self, machines: range) -> slice:
        return slice(self.starts[machines.start], self.starts[machines.stop])

    def __getitem__(self, machines: range) -> "Subproblems":
        span, starts = self.variables(machines), self.starts[machines.start : machines.stop + 1]
        return replace(self, samples=self.samples[span], starts=starts - starts[0], y=self.y[span])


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

    def put(
        self, m: int, span: slice, machine: Machine, held_out: Array | None, settings: Settings
    ) -> None:
        solution = machine.solution
        if held_out is not None:
            self.held_out[span] = held_out
        self.beta[span], self.offsets[m] = machine.beta, machine.offset
        self.bounds[m], self.shortfalls[m] = machine.bound, solution.shortfall(settings)
        self.objectives[m], self.squared_norms[m] = solution.objective, solution.squared_norm
        self.violations[m], self.gaps[m] = solution.violation, solution.gap
        self.iterations[m], self.solvers[m] = solution.iterations, solution.solver


def solve_machines(
    gram: Gram,
    problems: Subproblems,
    path: Sequence[Formulation],
    settings: Settings,
    guess: Array | None = None,
    report: Report = silent,
    numbers: range | None = None,
) -> list[Machines | Exception]:
    """For each formulation of the path, all machines, or the error that one of them met.

    The path differs only in its bounds, which grow. `guess` is a β for each variable.
    `numbers` restricts the work to some machines, and does not change them.
    """
    sizes, whole = np.diff(problems.starts), gram
    if len(sizes) > 1:
        gram = store(
            gram, settings.memory / 2, sizes @ np.minimum(sizes, ROWS_READ) / len(gram) ** 2
        )
    settings = replace(settings, memory=settings.memory - (gram.nbytes - whole.nbytes))
    if numbers is not None and len(numbers) < len(sizes):
        problems, guess = (
            problems[numbers],
            None if guess is None else guess[problems.variables(numbers)],
        )
    first, errors = numbers.start if numbers else 0, dict[int, Exception]()

    def report_done(done: Array) -> None:
        for m in done.nonzero()[0].tolist() if report is not silent else ():
            report(first + m, 0)

    results, solved = _solve_small(gram, problems, path, settings, guess, len(sizes), report_done)
    report_done(solved == len(path))
    memory, jobs, cost = share_cache(
        len(sizes), int(sizes.max()), gram.cost, settings.memory, settings
    )

    def solve_rest(m: int) -> None:
        span, own = (
            problems.variables(range(m, m + 1)),
            replace(settings, memory=memory, report=partial(report, first + m)),
        )
        start: Any = results[solved[m]].beta[span]
        start = start.copy() if not np.isnan(start[0]) else None if guess is None else guess[span]
        solver = _Path(
            gram if len(sizes) == 1 else gram.subset(problems.samples[span]),
            problems,
            span,
            own,
            start,
            len(path),
        )
        for step in range(solved[m], len(path)):
            try:
                if step not in errors:
                    results[step].put(m, span, *solver.solve(path[step]), settings)
            except CancelledError:
                raise
            except Exception as error:
                errors.setdefault(step, error)
        report(first + m, 0)

    rest = (solved < len(path)).nonzero()[0].tolist()
    gram.workers.map(solve_rest, rest, cost * len(rest) / len(sizes), jobs=jobs)
    return [errors.get(step, machines) for step, machines in enumerate(results)]


def _solve_small(
    gram: Gram,
    problems: Subproblems,
    path: Sequence[Any],
    settings: Settings,
    guess: Array | None,
    siblings: int,
    report: Callable[[Array], None],
) -> tuple[list[Machines], Array]:
    """The machines that one compiled call can solve, and how many steps of the path each took."""
    weights = (
        problems.weight[None]
        if problems.folds is None
        else np.vstack([problems.weight, problems.folds])
    )
    Cs = np.array([step.keywords["C"] if step.func is c_svc else np.inf for step in path], float)
    plain = settings.shrinking and settings.max_iter == np.inf and np.isfinite(Cs).all()
    batch = None
    if plain and (
        settings.solver == "smo" or (settings.solver == "auto" and not settings.prefer_qp)
    ):
        bounds = Cs[:, None, None] * problems.factor * weights
        fold_tol = max(settings.tol, FOLD_TOL)
        batch = solve_small(
            gram,
            problems.samples,
            problems.starts,
            problems.y,
            bounds,
            settings,
            fold_tol,
            guess,
            siblings,
            report,
        )
    batch = batch or Batch.empty(len(path), len(weights), len(problems.y), len(problems))
    results = []
    for C, beta, held_out, figures in zip(Cs, *batch[:3], strict=True):
        offsets, objectives, norms, violations, gaps, iterations = figures
        shortfalls = (
            np.maximum(violations, gaps / GAP_PER_TOL * (not settings.skip_certificate))
            / settings.tol
        )
        by_machine = objectives, norms, violations, gaps, shortfalls, iterations.astype(int)
        solvers = np.full(len(problems), "smo", "U6")
        results.append(
            Machines(beta, held_out, offsets, np.full(len(problems), C), *by_machine, solvers)
        )
    return results, batch.solved


class _Path:
    """One machine under the general solver. Each solve starts from the one before."""

    def __init__(
        self,
        gram: Gram,
        problems: Subproblems,
        span: slice,
        settings: Settings,
        start: Any,
        steps: int,
    ) -> None:
        self.gram, self.settings, self.start, samples = (
            gram,
            settings,
            start,
            problems.samples[span],
        )
        self.y, self.weight, self.factor = (
            problems.y[span],
            problems.weight[samples],
            problems.factor[samples],
        )
        self.folds: Any = [] if problems.folds is None else problems.folds[:, samples]
        self.solves = steps * (1 + len(self.folds))
        self.working: Gram | None = None
        self.machine: Machine | None = None

    def solve(self, formulation: Formulation) -> tuple[Machine, Array | None]:
        """The machine, and its held-out values if there are folds."""
        settings, machine = self.settings, self.machine
        dual = formulation(self.gram, self.y, self.weight, self.factor)
        if self.working is None and self.solves > 1 and settings.solver != "cvxopt":
            self.working = working_form(
                dual.gram, settings.memory / 2, settings.tol < 1e-5, self.solves
            )
        # Once no multiplier reaches its bound, a wider one changes nothing.
        if not machine or (abs(machine.beta) >= machine.bound * self.factor * self.weight).any():
            self.machine = machine = solve_machine(dual, settings, self.start, self.working)
            self.start = machine.solution
        if not len(self.folds):
            return machine, None
        held_out: Any = np.array(machine.values)
        quick = replace(
            settings, tol=max(settings.tol, FOLD_TOL), skip_certificate=True, report=lambda _: None
        )
        for weight in self.folds:
            if (out := weight == 0).any():
                dual = formulation(self.gram, self.y, weight, self.factor)
                held_out[out] = np.asarray(
                    solve_machine(dual, quick, self.start, self.working).values
                )[out]
        return machine, held_out


def succeeded(result: Machines | Exception) -> Machines:
    if isinstance(result, Exception):
        raise result
    return result


def solve_machine(
    dual: Dual, settings: Settings, guess: Array | Solution | None, working: Gram | None
) -> Machine:
    """Solve a dual and decode it, until the machine's own gap is small enough."""
    problem, *fallbacks = dual.problem, *dual.fallbacks
    guess, own, iterations = dual.guess if guess is None else guess, settings, 0
    for _ in range(1 + len(fallbacks) + RETRIES):
        try:
            guess = solution = solve(dual.gram, problem, own, guess, working)
        except UnboundedError:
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
