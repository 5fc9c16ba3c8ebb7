"""Spreading a list of tasks over joblib's workers: processes, or a Dask cluster."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
from joblib import effective_n_jobs
from sklearn.utils.parallel import Parallel, delayed

from skkernel._checks import Interval, check

# More batches balance better, but each one sets up its own Gram matrix.
BATCHES_PER_WORKER = 2
# Dask reruns the tasks of a lost worker, but not if the only copy of the data went with it.
ATTEMPTS = 3


class Shared:
    """Data that all batches need. joblib sends a large object to each Dask worker only once."""

    def __init__(self, value: Any) -> None:
        self.value = value

    def __sizeof__(self) -> int:
        return 2**20


def distribute(
    function: Callable[[Any, Sequence[Any]], Any], value: Any, tasks: Sequence[Any], n_jobs: int
) -> Iterator[Any]:
    """Yield the result of each task, in order. function(value, batch) gives those of a batch."""
    check("n_jobs", n_jobs, Interval(integer=True))
    count = min(len(tasks), BATCHES_PER_WORKER * effective_n_jobs(n_jobs))
    batches = [tasks[part[0] : part[-1] + 1] for part in np.array_split(range(len(tasks)), count)]
    done = 0
    for attempt in range(1, ATTEMPTS + 1):
        shared, failure = Shared(value), None
        calls = (delayed(_run)(function, shared, batch) for batch in batches[done:])
        try:
            for results, failure in Parallel(n_jobs, return_as="generator", batch_size=1)(calls):
                if failure is not None:
                    break
                done += 1
                yield from results
        except Exception:
            if attempt == ATTEMPTS:
                raise
            continue
        if failure is not None:
            raise failure
        return


def _run(
    function: Callable[[Any, Sequence[Any]], Any], shared: Shared, batch: Sequence[Any]
) -> tuple[list[Any], Exception | None]:
    """Errors of the work itself are returned, which tells them from those of the cluster."""
    try:
        return list(function(shared.value, batch)), None
    except Exception as error:
        return [], error
