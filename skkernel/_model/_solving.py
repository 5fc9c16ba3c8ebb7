"""Solving all the machines of a model: its pairs of classes, their folds, and a path of C."""

from collections.abc import Iterable, Sequence
from concurrent.futures import CancelledError
from dataclasses import dataclass, fields, replace
from functools import partial

import numpy as np

from skkernel._data import Array
from skkernel._dual import Settings, Solution, UnboundedError, solve
from skkernel._dual._machines import Dual, Formulation, Machine
from skkernel._dual._problem import GAP_PER_TOL
from skkernel._gram import Gram, store, working_form
from skkernel._model._probability import FOLD_TOL, FOLDS
from skkernel._runtime._costs import HAND_OFF, READ, SMO_STEP
from skkernel._runtime._progress import Report, silent

# This many problems can always run side by side, each with its share of the cache.
SIDE_BY_SIDE = 4
# About how many rows of its Gram matrix a solver reads: all of a small one, part of a large one.
ROWS_READ = 512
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
    """The folds for calibration."""

    def __len__(self) -> int:
        return len(self.starts) - 1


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
    def empty(cls, variables: int, count: int, folds: bool) -> "Machines":
        by_machine = (*np.empty((7, count)), np.empty(count, int), np.empty(count, object))
        return cls(np.empty(variables), np.empty(variables * folds), *by_machine)

    @classmethod
    def join(cls, parts: Sequence["Machines"]) -> "Machines":
        return cls(*(np.concatenate([getattr(p, f.name) for p in parts]) for f in fields(cls)))

    def put(self, m: int, span: slice, machine: Machine, settings: Settings) -> None:
        solution = machine.solution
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
    numbers = range(len(problems)) if numbers is None else numbers
    sizes, starts = np.diff(problems.starts), problems.starts - problems.starts[numbers.start]
    reads = sizes @ np.minimum(sizes, ROWS_READ) / len(gram) ** 2
    shared = store(gram, settings.memory / 2, reads) if len(sizes) > 1 else gram
    spare = settings.memory - (shared.nbytes - gram.nbytes)
    memory, jobs, cost = share_cache(len(sizes), int(sizes.max()), shared.cost, spare, settings)
    calibrate = problems.folds is not None
    solves = len(path) * (1 + FOLDS * calibrate)
    results = [Machines.empty(starts[numbers.stop], len(numbers), calibrate) for _ in path]
    errors: dict[int, Exception] = {}

    def solve_path(m: int) -> None:
        given, span = slice(*problems.starts[m : m + 2]), slice(*starts[m : m + 2])
        samples, y = problems.samples[given], problems.y[given]
        weight, factor = problems.weight[samples], problems.factor[samples]
        own = replace(settings, memory=memory, report=partial(report, m))
        start: Array | Solution | None = None if guess is None else guess[given]
        part, working, machine = shared if len(sizes) == 1 else shared.subset(samples), None, None
        for step, formulation in enumerate(path):
            if step in errors:
                continue
            try:
                dual = formulation(part, y, weight, factor)
                if working is None and solves > 1 and settings.solver != "cvxopt":
                    working = working_form(dual.gram, memory / 2, settings.tol < 1e-5, solves)
                # Once no multiplier reaches its bound, a wider one changes nothing.
                if not machine or (abs(machine.beta) >= machine.bound * factor * weight).any():
                    machine = solve_machine(dual, own, start, working)
                    start = machine.solution
                results[step].put(m - numbers.start, span, machine, settings)
                if problems.folds is not None:
                    results[step].held_out[span] = values = machine.values
                    quick = replace(own, tol=max(own.tol, FOLD_TOL), skip_certificate=True)
                    quick.report = partial(silent, m)
                    for out, kept in _leave_out(problems.folds[samples], y, weight):
                        dual = formulation(part, y, kept, factor)
                        values = solve_machine(dual, quick, start, working).values
                        results[step].held_out[span][out] = values[out]  # type: ignore[index]
            except CancelledError:
                raise
            except Exception as error:
                errors.setdefault(step, error)
        report(m, 0)

    gram.workers.map(solve_path, numbers, cost, jobs=jobs)
    return [errors.get(step, machines) for step, machines in enumerate(results)]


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


def _leave_out(folds: Array, y: Array, weight: Array) -> Iterable[tuple[Array, Array]]:
    """For each fold, which samples it holds, and weights in which those are zero.

    All folds then share one Gram matrix. The only sample of a class is never left out.
    """
    side = (y > 0).astype(int)
    folds = np.where(np.bincount(side)[side] > 1, folds, -1)
    for fold in range(FOLDS):
        if (out := folds == fold).any():
            kept = weight * ~out
            # Each class keeps its total weight, so C and nu mean what they do in the whole.
            yield out, kept * (np.bincount(side, weight) / np.bincount(side, kept))[side]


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
