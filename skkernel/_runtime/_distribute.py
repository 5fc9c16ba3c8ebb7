"""Spreading tasks over joblib's workers: threads, processes, or a Dask cluster."""

from collections.abc import Callable
from itertools import pairwise
from typing import TypeVar

from joblib import effective_n_jobs
from sklearn.utils.parallel import Parallel, delayed

from skkernel._runtime._progress import Report

Result = TypeVar("Result")


def distribute(
    work: Callable[..., Result], count: int, n_jobs: int | None, report: Report
) -> list[Result]:
    """work(batch) for consecutive batches of range(count). In this process it also gets `report`.

    Each worker gets one batch, and with it the data that `work` holds. As an argument, Dask would
    scatter that data, and could not repeat the work of a worker that is lost.
    """
    workers = 1 if 1 in (n_jobs, count) else min(count, effective_n_jobs(n_jobs))
    if workers == 1:
        return [work(range(count), report)]
    ends = pairwise(count * worker // workers for worker in range(workers + 1))
    results = Parallel(n_jobs, batch_size=1)(delayed(work)(range(*end)) for end in ends)
    for task in range(count):
        report(task, 0)
    return results
