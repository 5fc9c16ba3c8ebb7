"""Scoring a path of C for each kernel and fold of a search, on shared kernel values."""

import functools
import itertools
import math
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from sklearn.base import clone

from skkernel._data import Array, Data, take
from skkernel._dual._machines import Formulation
from skkernel._gram import Matrices, View, is_explicit
from skkernel._model import _kernel
from skkernel._model._classes import ballot, winners
from skkernel._model._input import as_input, is_precomputed, training_input
from skkernel._model._saving import refitting
from skkernel._model._solving import Machines, share_cache, solve_machines, succeeded
from skkernel._runtime._progress import silent
from skkernel._runtime._threads import Workers
from skkernel._search._results import Outcome
from skkernel._search._scoring import Scoring
from skkernel._svm import _fitting

# Shares of cache_size: the kernel's matrix with the statistics behind it, and the folds' own copies
# of their samples. Solvers get the rest.
MATRIX_SHARE, FOLDS_SHARE = 0.6, 0.1
# About how many copies a fold holds of each variable besides its solutions, and of each entry of X
# if it has a Gram matrix of its own. Otherwise it holds one of those.
VARIABLE_COPIES, ENTRY_COPIES = 12, 4
THIN = 0.3  # folds that train on a smaller share of the rows read little of the matrix
MOST_FOLDS = 16  # that are solved side by side


@dataclass
class Search:
    """All that a worker needs."""

    template: Any
    """An unfitted estimator with the arguments that all candidates share."""
    formulate: Callable[[Any], Formulation]
    X: Data
    """Validated, unless it is a frame: scorers may read its columns."""
    y: Array
    weight: Array | None
    footprint: int
    """About how many numbers a fold holds for its machines' variables and solutions."""
    scoring: Scoring
    raises: bool
    deadline: float = math.inf
    """The `time.time()` at which to stop."""

    def samples(self, rows: Array, train: Array) -> Data:
        precomputed = is_precomputed(self.template.kernel)
        return self.X[np.ix_(rows, train)] if precomputed else take(self.X, rows)

    def is_late(self) -> bool:
        return time.time() >= self.deadline


@dataclass(frozen=True, eq=False)
class Split:
    train: Array
    test: Array
    scores_train: bool = False


class Task(NamedTuple):
    """One split, for the candidates that differ only in C."""

    params: dict[str, Any]
    Cs: Sequence[float]
    split: Split
    guess: Array | None = None


class Fold:
    """One split, validated once for all candidates."""

    def __init__(self, search: Search, split: Split) -> None:
        self.train, self.test = split.train.astype(np.intp), split.test.astype(np.intp)
        self.rows = {"test": self.test} | ({"train": self.train} if split.scores_train else {})
        self.X = search.samples(self.train, self.train)
        model, y = twin(search.template), search.y[self.train]
        weight = None if search.weight is None else search.weight[self.train]
        self.data, self.classes = _fitting.read_training_set(model, model.kernel, self.X, y, weight)


class Runner:
    """Holds what tasks share: validated folds, and the matrix of all rows."""

    def __init__(self, search: Search, workers: Workers) -> None:
        self.search, self.workers = search, workers
        self.X = X = as_input(search.template.kernel, search.X)
        self.memory = search.template.cache_size * 2**20
        self.fold = functools.lru_cache(self._at_once(1))(functools.partial(Fold, search))
        self.matrices = None
        self.last: tuple[Any, View | None] = None, None  # a kernel and its matrix
        if not is_precomputed(search.template.kernel):
            # A pair of classes then reads two strips.
            order = np.argsort(search.y, kind="stable")
            self.positions = np.argsort(order)
            self.matrices = Matrices(take(X, order), MATRIX_SHARE * self.memory, workers)

    def _at_once(self, copies: int) -> int:
        """How many folds there is room for, if each holds so many copies of its samples."""
        entries = self.X.nnz if sparse.issparse(self.X) else math.prod(self.X.shape)
        size = 8 * (copies * entries + self.search.footprint)
        return max(1, min(MOST_FOLDS, int(FOLDS_SHARE * self.memory / size)))

    @property
    def spare(self) -> float:
        """The bytes that are left for solvers."""
        return (1 - FOLDS_SHARE) * self.memory - (self.matrices.nbytes if self.matrices else 0)

    def solve(
        self, tasks: Sequence[Task], show: Callable[[float], None] = silent
    ) -> Iterator["Path"]:
        """Each task's path in turn, until the time is up. Use one before asking for the next."""
        paths, solved = (Path(self, task) for task in tasks), itertools.count(1)
        # Folds share a matrix unless the kernel depends on the fold, as with gamma="scale".
        for kernel, same in itertools.groupby(paths, key=lambda path: path.kernel):
            shares = self.matrices is None or not is_explicit(_kernel.restore(kernel), self.X)
            at_once = self._at_once(1 if shares else ENTRY_COPIES)
            while batch := list(itertools.islice(same, at_once)):
                if self.search.is_late():
                    return
                if kernel is not None:
                    self._solve(batch, shares, lambda: show(next(solved) / len(tasks)))
                while batch:
                    yield batch.pop(0)

    def whole(self, path: "Path") -> View:
        """The Gram matrix of all rows. It overwrites that of the kernel before."""
        key, whole = (path.kernel, len(path.fold.train) < THIN * self.X.shape[0]), self.last[1]
        if whole is None or self.last[0] != key:
            self.last = None, None
            self.last = key, (whole := self._whole(path, thin=key[1]))
        return whole

    def _whole(self, path: "Path", thin: bool) -> View:
        if self.matrices is None:
            return View(_kernel.stored(self.X, self.workers), np.arange(len(self.X)))
        matrix = self.matrices.unstored if thin else self.matrices.of
        gram = matrix(_kernel.restore(path.kernel), path.training.largest(path.largest))
        return View(_kernel.checked(gram), self.positions)

    def _solve(self, paths: list["Path"], shares: bool, done: Callable[[], None]) -> None:
        first, whole = paths[0], None
        # After a ValueError, each fold meets the fault in its own rows, or does not.
        with first.step(), suppress(ValueError):
            whole = self.whole(first) if shares else None
        size = max(len(path.fold.train) for path in paths)
        settings = replace(first.training.settings, memory=self.spare)
        each, jobs, cost = share_cache(len(paths), size, 0, settings)

        def solve(path: Path) -> None:
            path.solve(whole, self.workers, each.memory)
            done()

        self.workers.map(solve, paths, cost, jobs=jobs)


class Path:
    """The candidates for all values of C, for one kernel and one fold."""

    def __init__(self, runner: Runner, task: Task) -> None:
        self.search, self.task = runner.search, task
        self.outcomes = [Outcome() for _ in task.Cs]
        self.formulations: dict[int, Formulation] = {}
        self.solved: dict[int, Machines | Exception] = {}
        self.kernel: Any = None
        self.whole: View | None = None
        with self.step():
            self.fold, self.model = runner.fold(task.split), twin(self.search.template)
            self.model.kernel = clone(self.model.kernel, safe=False)
            _fitting.check_arguments(self.model.set_params(**clone(task.params, safe=False)))
            self.training = _fitting.plan(self.model, self.fold.data, self.fold.classes)
            self.kernel = self.training.kernel
        for c, C in enumerate(task.Cs) if self.kernel is not None else ():
            with self.step(self.outcomes[c]):
                self.model.C = C
                self.formulations[c] = self.search.formulate(self.model)
        self.largest = max([1.0, *(task.Cs[c] for c in self.formulations)])

    @contextmanager
    def step(self, only: Outcome | None = None) -> Iterator[None]:
        """Charge the time, and any failure, to one outcome or in equal shares to all."""
        outcomes, start = [only] if only else self.outcomes, time.perf_counter()
        try:
            yield
        except CancelledError:
            raise
        except Exception as error:
            for outcome in outcomes:
                outcome.error = outcome.error or error
        for outcome in outcomes:
            outcome.fit_time += (time.perf_counter() - start) / len(outcomes)

    @property
    def rows(self) -> Array:
        """The row of X for each distinct training sample."""
        return self.fold.train[self.training.data.rows]

    def solve(self, whole: View | None, workers: Workers, memory: float) -> None:
        training, self.whole = self.training, whole
        order = sorted(self.formulations, key=self.task.Cs.__getitem__)
        settings = replace(training.settings, memory=memory, prefer_qp=False, skip_certificate=True)
        settings.deadline = self.search.deadline
        if self.search.is_late():
            self.solved = dict.fromkeys(order, TimeoutError())
            return
        with self.step():
            if whole is None:
                gram = _fitting.training_gram(training, workers, self.largest)
            else:
                gram = whole.subset(self.rows)
            path = [self.formulations[c] for c in order]
            results = solve_machines(gram, training.problems, path, settings, self.task.guess)
            self.solved = dict(zip(order, results, strict=True))

    def score(self) -> list[Outcome | None]:
        """The outcome of each C, or None if its solver was stopped by the deadline."""
        search, late = self.search, self.search.is_late()
        outcomes: list[Outcome | None] = list(self.outcomes)
        solved: dict[int, Machines] = {}
        for c, result in self.solved.items():
            if late and (isinstance(result, Exception) or result.shortfalls.max() > 1):
                outcomes[c] = None
                continue
            with self.step(self.outcomes[c]):
                _fitting.warn_unless_converged(self.model, succeeded(result))
                solved[c] = succeeded(result)
        for name, rows in self.fold.rows.items() if solved else ():
            start = time.perf_counter()
            scores = self._scores(solved, rows)
            seconds = time.perf_counter() - start if name == "test" else 0
            for c, score in zip(solved, scores, strict=True):
                self.outcomes[c].scores[name] = score
                self.outcomes[c].score_time += seconds / len(solved)
        for outcome in filter(None, outcomes) if search.raises else ():
            for error in [outcome.error] if outcome.error else outcome.scoring_errors():
                raise error
        return outcomes

    def _scores(self, solved: dict[int, Machines], rows: Array) -> list[Any]:
        search, scoring = self.search, self.search.scoring
        if self.whole is None or not scoring.metric or getattr(self.model, "break_ties", False):
            X = search.samples(rows, self.fold.train)
            return [
                scoring.attempt(self._model(*each), X, search.y, rows) for each in solved.items()
            ]
        # One pass over these rows of the Gram matrix gives the values for every C.
        support, coef = self.coefficients(list(solved.values()))
        sums = self.whole.dot(support, coef, rows).reshape(len(solved), -1, len(rows))
        sums += np.array([machines.offsets for machines in solved.values()])[:, :, None]
        return [scoring.of_predictions(self._predict(values), search.y, rows) for values in sums]

    def coefficients(self, solved: list[Machines]) -> tuple[Array, Data]:
        """The support vectors' rows of X, and a row of coefficients for each machine of each."""
        problems, betas = self.training.problems, np.array([each.beta for each in solved])
        steps, kept = betas.nonzero()
        support, columns = np.unique(problems.samples[kept], return_inverse=True)
        outputs = steps * len(problems) + problems.starts.searchsorted(kept, "right") - 1
        ends = outputs.searchsorted(np.arange(len(solved) * len(problems) + 1))
        coef = sparse.csr_array((betas[steps, kept], columns, ends), (len(ends) - 1, len(support)))
        return self.rows[support], coef

    def _predict(self, values: Array) -> Array:
        classes = self.training.classes
        return (
            classes.labels[winners(ballot(len(classes.labels)), values)] if classes else values[0]
        )

    def _model(self, c: int, machines: Machines) -> Any:
        model = twin(self.model)
        model.C = self.task.Cs[c]
        with refitting(model):
            training_input(model, model.kernel, self.fold.X)
            vars(model).update(_fitting.fitted_attributes(self.training, machines))
        return model


def twin(model: Any) -> Any:
    """A shallow copy. `copy.copy` would go through the saved state, and take as long as a fit."""
    copy = object.__new__(type(model))
    vars(copy).update(vars(model))
    return copy
