"""Where a search's work runs, in this process or on joblib's workers, and how far it has come."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any, Self

from joblib import effective_n_jobs

from skkernel._runtime._distribute import distribute
from skkernel._runtime._progress import progress
from skkernel._runtime._threads import Workers
from skkernel._search._folds import Runner, Search, Split, Task
from skkernel._search._journal import Journal, Paths
from skkernel._search._results import Outcome
from skkernel.kernels._scope import is_called


@dataclass(frozen=True)
class Stage:
    """A stretch of the progress bar. Call it with the share of the stage that is done."""

    show: Callable[[float], None] = lambda share: None
    start: float = 0.0
    length: float = 1.0

    def __call__(self, share: float) -> None:
        self.show(self.start + self.length * share)

    def part(self, start: float, end: float) -> "Stage":
        return Stage(self.show, self.start + self.length * start, self.length * (end - start))


@contextmanager
def progress_bar(verbose: int, label: str, max_time: float | None) -> Iterator[Stage]:
    with progress(verbose, 1, 1.0, label, max_time) as report:
        yield (stage := Stage(lambda share: report(0, 0, span=(0, share))))
        stage(1)


Job = Callable[[Runner, Sequence[Any], Stage], list[Any]]
"""Returns the results of some items, in order."""


class Session(ExitStack):
    """Runs a search's jobs. In this process, all of them share one `Runner` and what it keeps."""

    def __init__(self, search: Search, splits: list[Split], n_jobs: int | None) -> None:
        super().__init__()
        self.search, self.splits, self.n_jobs = search, splits, n_jobs
        self.runner: Runner | None = None
        self.outcomes: list[Outcome] = []  # of every fit, also of candidates that were dropped
        self.journal: Journal | None = None
        self.hurried = False  # whether something was cut short, to end before the deadline

    def __enter__(self) -> Self:
        if self.n_jobs == 1 or effective_n_jobs(self.n_jobs) == 1:
            self.runner = self.enter_context(_running(self.search))
        return self

    def map(self, job: Job, items: Sequence[Any], stage: Stage) -> list[Any]:
        if self.runner:
            return job(self.runner, items, stage)
        if not items:
            return []
        work, count = partial(_run_batch, self.search, job, items), len(items)
        batches = distribute(work, count, self.n_jobs, lambda i, _: stage((i + 1) / count))
        return list(itertools.chain.from_iterable(batches))

    def score(self, tasks: list[Task], stage: Stage) -> Paths:
        score = partial(self.map, _score, stage=stage)
        paths = self.journal.complete(tasks, score) if self.journal else score(tasks)
        self.hurried |= not all(map(all, paths))
        self.outcomes += (outcome for path in paths for outcome in path if outcome)
        return paths


@contextmanager
def _running(search: Search) -> Iterator[Runner]:
    with Workers(is_called(search.template.kernel), search.template.device) as workers:
        yield Runner(search, workers)


def _run_batch(search: Search, job: Job, items: Sequence[Any], batch: range, *_: Any) -> list[Any]:
    with _running(search) as runner:
        return job(runner, items[batch.start : batch.stop], Stage())


def _score(runner: Runner, tasks: Sequence[Task], stage: Stage) -> Paths:
    in_time = [] if runner.search.is_late() else tasks
    scored = [path.score() for path in runner.solve(in_time, stage)]
    return scored + [[None] * len(task.Cs) for task in tasks[len(scored) :]]
