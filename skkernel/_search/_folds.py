"""Scoring every C for each kernel and fold of a search, on shared kernel values."""

import itertools
import time
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import CancelledError
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from sklearn.base import clone

from skkernel._checks import check
from skkernel._data import Array, Data, take
from skkernel._dual import Settings
from skkernel._gram import Gram, Matrices, View, Workers, is_explicit, spans
from skkernel._model import _kernel
from skkernel._model._training import TrainingSet
from skkernel._pairwise._arrays import gather
from skkernel._search._scoring import Score
from skkernel._svm._base import Machine
from skkernel._svm._svc import DualSVC
from skkernel.kernels._tree import is_called

# Shares of cache_size: the kernel's matrix, and the statistics behind it. Solvers get the rest.
MATRIX_SHARE, STATISTICS_SHARE = 0.3, 0.3
FOLDS_AT_ONCE = 8  # enough to keep the threads busy; each holds a copy of its samples

Task = tuple[int, int]  # a setting of the kernel, and a fold


@dataclass
class Search:
    """All that a worker needs."""

    template: DualSVC
    X: Data
    """Validated, unless it is a frame: scorers may read its columns."""
    y: Array
    weight: Array | None
    splits: list[tuple[Array, Array]]
    kernels: list[dict[str, Any]]
    Cs: list[float]
    score: Score
    train_scores: bool


@dataclass
class Outcome:
    """One candidate on one fold. A score is a number, a dict of them, or an exception."""

    error: Exception | None = None
    scores: dict[str, Any] = field(default_factory=dict)
    fit_time: float = 0.0
    score_time: float = 0.0

    def scoring_errors(self) -> list[Exception]:
        parts = (s.values() if isinstance(s, Mapping) else [s] for s in self.scores.values())
        return [score for part in parts for score in part if isinstance(score, Exception)]


class Fold:
    """One split, validated once for all candidates."""

    def __init__(self, search: Search, train: Array, test: Array) -> None:
        self.train = train
        self.rows = {"test": test, "train": train} if search.train_scores else {"test": test}
        self.model, self.search = search.template._copy(), search
        self.data: TrainingSet = self.model._prepare(*self.part(train))

    def part(self, rows: Array) -> tuple[Data, Array, Array | None]:
        search = self.search
        precomputed = _kernel.is_precomputed(search.template.kernel)
        X = search.X[np.ix_(rows, self.train)] if precomputed else take(search.X, rows)
        return X, search.y[rows], None if search.weight is None else search.weight[rows]


def run(search: Search, tasks: Sequence[Task]) -> Iterator[list[Outcome]]:
    """The outcome of each C, for each task."""
    with Workers(serial=is_called(search.template.kernel)) as workers:
        runner = Runner(search, workers)
        for kernel, group in itertools.groupby(tasks, key=lambda task: task[0]):
            yield from runner.evaluate(search.kernels[kernel], [fold for _, fold in group])


class Runner:
    def __init__(self, search: Search, workers: Workers) -> None:
        self.search, self.workers = search, workers
        self.X = _kernel.as_input(search.template.kernel, search.X)
        self.folds: dict[int, Fold] = {}
        self.memory = search.template.cache_size * 2**20
        self.matrices = None
        precomputed = _kernel.is_precomputed(search.template.kernel)
        if not precomputed and 8 * len(search.y) ** 2 <= MATRIX_SHARE * self.memory:
            order = np.argsort(search.y, kind="stable")  # a pair of classes then reads two strips
            self.positions = np.argsort(order)
            self.matrices = Matrices(take(self.X, order), STATISTICS_SHARE * self.memory, workers)

    def evaluate(self, params: dict[str, Any], numbers: list[int]) -> Iterator[list[Outcome]]:
        paths = [Path(self.search.Cs) for _ in numbers]
        for path, number in zip(paths, numbers, strict=True):
            with path.step():
                if number not in self.folds:
                    self.folds[number] = Fold(self.search, *self.search.splits[number])
                path.prepare(self.folds[number], params)
        # Folds share a matrix unless the kernel depends on the fold, as with gamma="scale".
        for kernel, group in itertools.groupby(paths, key=lambda path: path.kernel):
            same, whole = list(group), None
            with same[0].step():
                whole = None if kernel is None else self._whole(same[0])
            for span in spans(len(same), FOLDS_AT_ONCE):
                self._solve(same[span], whole)
                for path in same[span]:
                    yield path.score(whole)

    def _whole(self, path: "Path") -> View | None:
        """The Gram matrix of all rows, if it is worth storing and every row is fit for it."""
        kernel, X = path.model.kernel_, self.X
        try:
            if _kernel.is_precomputed(kernel):
                return View(_kernel.stored(X, self.workers), np.arange(len(X)))
            if self.matrices is not None and not is_explicit(kernel, X):
                matrix = self.matrices.of(kernel, path.model.C)
                return None if matrix is None else View(_kernel.checked(matrix), self.positions)
        except ValueError:
            pass  # each fold then meets the fault in its own rows, or does not
        return None

    def _solve(self, paths: list["Path"], whole: View | None) -> None:
        memory = self.memory - (self.matrices.nbytes if self.matrices else 0)
        for path in paths:
            with path.step():
                path.attach(whole, self.workers, memory, len(paths))
        paths = [path for path in paths if path.gram is not None]
        if paths:
            work = [(path, pair) for path in paths for pair in range(path.model._count_machines())]
            jobs, cost = min(path.jobs for path in paths), sum(path.cost for path in paths)
            self.workers.map(lambda job: job[0].solve(job[1]), work, cost, jobs=jobs)


class Path:
    """The models for all values of C, for one kernel and one fold."""

    def __init__(self, Cs: list[float]) -> None:
        self.Cs, self.outcomes = Cs, [Outcome() for _ in Cs]
        self.kernel: Any = None
        self.gram: Gram | None = None

    @contextmanager
    def step(self, only: Outcome | None = None) -> Iterator[None]:
        """Charge the time, and any failure, to one outcome or to all."""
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

    def prepare(self, fold: Fold, params: dict[str, Any]) -> None:
        self.fold, self.model = fold, fold.model._copy()
        self.model.kernel = clone(self.model.kernel, safe=False)
        self.model.set_params(**clone(params, safe=False))
        self.model._check_arguments()
        self.model._fix_kernel(fold.data)
        self.kernel, self.models = self.model._kernel_, {}
        for number, C in enumerate(self.Cs):
            with self.step(self.outcomes[number]):
                check("C", C, DualSVC._allowed["C"])
                self.models[number] = self.model._copy(C=C)
                self.model.C = max(self.model.C, C)  # sets the accuracy of the kernel

    def attach(self, whole: View | None, workers: Workers, memory: float, paths: int) -> None:
        if self.kernel is None:
            return
        data, model = self.fold.data, self.model
        gram = (
            model._gram(data, workers)
            if whole is None
            else whole.subset(self.fold.train[data.rows])
        )
        memory, self.jobs, self.cost = model._share(gram, data, memory, paths)
        self.settings: Settings = replace(
            model._settings(data), memory=memory, prefer_qp=False, skip_certificate=True
        )
        self.inner_folds = model._probability_folds(data)
        self.machines: dict[tuple[int, int], Machine] = {}
        self.gram = gram

    def solve(self, pair: int) -> None:
        """Solve one pair of classes for each C, starting from the solution for the next smaller."""
        assert self.gram is not None
        task = self.model._pair(self.gram, self.fold.data, pair)
        last: Machine | None = None
        if self.model._count_machines() == 1:
            self.gram = None  # its cache goes with the task
        for number in sorted(self.models, key=self.Cs.__getitem__):
            with self.step(self.outcomes[number]):
                # Once no multiplier reaches C, a larger C changes nothing.
                if (
                    last is None
                    or self.model.probability
                    or (abs(last.beta) >= last.bound * task.weight).any()
                ):
                    guess = last.solution if last else None
                    last = self.models[number]._train_pair(
                        task, self.settings, guess, self.inner_folds
                    )
                self.machines[number, pair] = last

    def score(self, whole: View | None) -> list[Outcome]:
        self.gram = None
        if all(outcome.error for outcome in self.outcomes):
            return self.outcomes
        fold = self.fold
        parts = {name: fold.part(rows) for name, rows in fold.rows.items()}
        columns = {}
        if whole is not None:
            K, index = whole.source.matrix, whole.index
            assert K is not None
            for name, rows in fold.rows.items():
                columns[name] = gather(K, index[fold.train], index[rows])
        for number, outcome in enumerate(self.outcomes):
            if outcome.error:
                continue
            model = self.models.pop(number)
            with self.step(outcome):
                machines = [
                    self.machines.pop((number, pair)) for pair in range(model._count_machines())
                ]
                model._adopt(fold.data, machines, draft=True)
            for name, (X, y, weight) in () if outcome.error else parts.items():
                start = time.perf_counter()
                if whole is not None:
                    model._know(X, columns[name])
                outcome.scores[name] = fold.search.score(model, X, y, weight)
                outcome.score_time += (time.perf_counter() - start) * (name == "test")
        return self.outcomes
