"""Scoring a path of C for each kernel and fold of a search, on shared kernel values."""

import copy
import functools
import itertools
import math
import time
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.base import clone

from skkernel._data import Array, Data, take
from skkernel._dual._machines import Formulation
from skkernel._gram import Gram, Matrices, View, is_explicit
from skkernel._model import _kernel
from skkernel._model._classes import ballot, winners
from skkernel._model._input import as_input, is_precomputed, training_input
from skkernel._model._saving import refitting
from skkernel._model._solving import Machines, share_cache, solve_machines, succeeded
from skkernel._runtime._progress import Report, silent
from skkernel._runtime._threads import Workers
from skkernel._search._results import Outcome
from skkernel._search._scoring import Scoring
from skkernel._svm import _fitting
from skkernel.kernels._scope import is_called

# Shares of cache_size: the kernel's matrix with the statistics behind it, and the folds' own copies
# of their samples. Solvers get the rest.
MATRIX_SHARE, FOLDS_SHARE = 0.6, 0.1
# About how many copies a fold holds of each entry of X, and of each variable besides its solutions.
ENTRY_COPIES, VARIABLE_COPIES = 4, 12


@dataclass
class Search:
    """All that a worker needs."""

    template: Any
    """An unfitted estimator with the arguments that all candidates share."""
    formulation: Callable[[float], Formulation]
    """Its machine for a value of C."""
    X: Data
    """Validated, unless it is a frame: scorers may read its columns."""
    y: Array
    weight: Array | None
    variables: int
    """How many all machines of a model have together."""
    splits: list[tuple[Array, Array]]
    kernels: list[dict[str, Any]]
    Cs: list[float]
    scoring: Scoring
    train_scores: bool
    raises: bool

    def samples(self, rows: Array, train: Array) -> Data:
        precomputed = is_precomputed(self.template.kernel)
        return self.X[np.ix_(rows, train)] if precomputed else take(self.X, rows)


class Fold:
    """One split, validated once for all candidates."""

    def __init__(self, search: Search, number: int) -> None:
        self.train, test = (rows.astype(np.intp) for rows in search.splits[number])
        self.rows = {"test": test, "train": self.train} if search.train_scores else {"test": test}
        self.X = search.samples(self.train, self.train)
        model, y = copy.copy(search.template), search.y[self.train]
        weight = None if search.weight is None else search.weight[self.train]
        self.data, self.classes = _fitting.read_training_set(model, model.kernel, self.X, y, weight)


def run(search: Search, tasks: range, report: Report = silent) -> list[list[Outcome]]:
    """The outcome of each C for each task. Tasks count through the folds, kernel by kernel."""
    outcomes: list[list[Outcome]] = []
    with Workers(serial=is_called(search.template.kernel)) as workers:
        runner, folds = Runner(search, workers), len(search.splits)
        for kernel, group in itertools.groupby(tasks, key=lambda task: task // folds):
            for path in runner.evaluate(search.kernels[kernel], [task % folds for task in group]):
                for outcome in path if search.raises else ():
                    errors = [outcome.error] if outcome.error else outcome.scoring_errors()
                    if errors:
                        raise errors[0]
                report(tasks[len(outcomes)], 0)
                outcomes.append(path)
    return outcomes


class Runner:
    """Holds what tasks share: validated folds, and the matrix of all rows."""

    def __init__(self, search: Search, workers: Workers) -> None:
        self.search, self.workers = search, workers
        self.X = X = as_input(search.template.kernel, search.X)
        self.memory = search.template.cache_size * 2**20
        entries = X.nnz if sparse.issparse(X) else math.prod(X.shape)
        copies = VARIABLE_COPIES + 2 * len(search.Cs)
        size = 8 * (ENTRY_COPIES * entries + copies * search.variables)
        self.at_once = max(1, min(len(search.splits), int(FOLDS_SHARE * self.memory / size)))
        self.fold = functools.lru_cache(self.at_once)(functools.partial(Fold, search))
        self.matrices = None
        if not is_precomputed(search.template.kernel):
            order = np.argsort(search.y, kind="stable")  # a pair of classes then reads two strips
            self.positions = np.argsort(order)
            self.matrices = Matrices(take(X, order), MATRIX_SHARE * self.memory, workers)

    def evaluate(self, params: dict[str, Any], folds: list[int]) -> Iterator[list[Outcome]]:
        paths = (Path(self.search, params, self.fold, number) for number in folds)
        # Folds share a matrix unless the kernel depends on the fold, as with gamma="scale".
        for kernel, same in itertools.groupby(paths, key=lambda path: path.kernel):
            whole, first = None, True
            while batch := list(itertools.islice(same, self.at_once)):
                if kernel is not None:
                    with batch[0].step():
                        whole = self._whole(batch[0]) if first else whole
                    self._solve(batch, whole)
                first = False
                while batch:
                    yield batch.pop(0).score(whole)

    def _whole(self, path: "Path") -> View | None:
        """The Gram matrix of all rows, unless one is unfit or the features are explicit."""
        kernel, X = _kernel.restore(path.kernel), self.X
        try:
            if is_precomputed(kernel):
                return View(_kernel.stored(X, self.workers), np.arange(len(X)))
            if self.matrices is not None and not is_explicit(kernel, X):
                gram = self.matrices.of(kernel, path.training.largest(path.largest))
                return View(_kernel.checked(gram), self.positions)
        except ValueError:
            pass  # each fold then meets the fault in its own rows, or does not
        return None

    def _solve(self, paths: list["Path"], whole: View | None) -> None:
        spare = (1 - FOLDS_SHARE) * self.memory - (self.matrices.nbytes if self.matrices else 0)
        size = max(len(path.fold.train) for path in paths)
        settings = replace(paths[0].training.settings, memory=spare)
        each, jobs, cost = share_cache(len(paths), size, 0, settings)
        solve = functools.partial(Path.solve, whole=whole, workers=self.workers, memory=each.memory)
        self.workers.map(solve, paths, cost, jobs=jobs)


class Path:
    """The candidates for all values of C, for one kernel and one fold."""

    def __init__(
        self, search: Search, params: dict[str, Any], fold: Callable[[int], Fold], number: int
    ) -> None:
        self.search, self.outcomes = search, [Outcome() for _ in search.Cs]
        self.formulations: dict[int, Formulation] = {}
        self.solved: dict[int, Machines | Exception] = {}
        self.kernel: Any = None
        for c, C in enumerate(search.Cs):
            with self.step(self.outcomes[c]):
                self.formulations[c] = search.formulation(C)
        self.largest = max([1.0, *(search.Cs[c] for c in self.formulations)])
        with self.step():
            self.fold, self.model = fold(number), copy.copy(search.template)
            self.model.kernel = clone(self.model.kernel, safe=False)
            _fitting.check_arguments(self.model.set_params(**clone(params, safe=False)))
            self.training = _fitting.plan(self.model, self.fold.data, self.fold.classes)
            self.kernel = self.training.kernel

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

    def solve(self, whole: View | None, workers: Workers, memory: float) -> None:
        fold, training = self.fold, self.training
        order = sorted(self.formulations, key=self.search.Cs.__getitem__)
        settings = replace(training.settings, memory=memory, prefer_qp=False, skip_certificate=True)
        with self.step():
            if whole is None:
                gram = _fitting.training_gram(training, workers, self.largest)
            else:
                gram = whole.subset(fold.train[training.data.rows])
            path = [self.formulations[c] for c in order]
            results = solve_machines(gram, training.problems, path, settings)
            self.solved = dict(zip(order, results, strict=True))

    def score(self, whole: View | None) -> list[Outcome]:
        solved: dict[int, Machines] = {}
        for c, result in self.solved.items():
            with self.step(self.outcomes[c]):
                _fitting.warn_unless_converged(self.model, succeeded(result))
                solved[c] = succeeded(result)
        search = self.search
        for name, rows in self.fold.rows.items() if solved else ():
            start = time.perf_counter()
            if whole is not None and search.scoring.is_accuracy and not self.model.break_ties:
                labels = self._predict(list(solved.values()), whole, rows)
                scores = [search.scoring.accuracy(each, search.y, rows) for each in labels]
            else:
                X = search.samples(rows, self.fold.train)
                scores = [
                    search.scoring.attempt(self._model(*each), X, search.y, rows)
                    for each in solved.items()
                ]
            seconds = time.perf_counter() - start if name == "test" else 0
            for c, score in zip(solved, scores, strict=True):
                self.outcomes[c].scores[name] = score
                self.outcomes[c].score_time += seconds / len(solved)
        return self.outcomes

    def _predict(self, solved: list[Machines], whole: Gram, rows: Array) -> list[Array]:
        """The labels for each C of some rows of the Gram matrix, from one pass over them."""
        problems, classes = self.training.problems, self.training.classes
        assert classes is not None
        betas = np.array([each.beta for each in solved])
        steps, kept = betas.nonzero()
        support, columns = np.unique(problems.samples[kept], return_inverse=True)
        # `coef` has a row for each machine of each step, and a column for each support vector.
        outputs = steps * len(problems) + problems.starts.searchsorted(kept, "right") - 1
        ends = outputs.searchsorted(np.arange(len(solved) * len(problems) + 1))
        coef = sparse.csr_array((betas[steps, kept], columns, ends), (len(ends) - 1, len(support)))
        sums = whole.dot(self.fold.train[self.training.data.rows[support]], coef, rows)
        table, by_step = ballot(len(classes.labels)), sums.reshape(len(solved), len(problems), -1)
        return [
            classes.labels[winners(table, values + each.offsets[:, None])]
            for each, values in zip(solved, by_step, strict=True)
        ]

    def _model(self, c: int, machines: Machines) -> Any:
        model = copy.copy(self.model)
        model.C = self.search.Cs[c]
        with refitting(model):
            training_input(model, model.kernel, self.fold.X)
            vars(model).update(_fitting.fitted_attributes(self.training, machines))
        return model
