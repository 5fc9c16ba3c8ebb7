"""Spreading a list of tasks over joblib's workers: processes, or a Dask cluster."""

import itertools
import warnings
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
from joblib import effective_n_jobs
from joblib.parallel import get_active_backend
from sklearn import config_context, get_config
from sklearn.utils.parallel import Parallel, delayed

# More batches balance better, but each one sets up its own Gram matrix.
BATCHES_PER_WORKER = 2


class Job:
    """The work and its data, in an object that Dask does not take apart."""

    def __init__(self, work: Callable[[Sequence[Any]], Iterable[Any]]) -> None:
        self.work, self.config = work, get_config()

    def itself(self) -> "Job":
        return self

    def run(self, batch: Sequence[Any]) -> list[Any]:
        with config_context(**self.config):
            return list(self.work(batch))


def distribute(
    function: Callable[[Any, Sequence[Any]], Iterable[Any]],
    value: Any,
    tasks: Sequence[Any],
    n_jobs: int | None,
) -> Generator[Any, None, None]:
    """Yield the result of each task, in order. function(value, batch) gives those of a batch."""
    backend, _ = get_active_backend()
    on_dask, workers = hasattr(backend, "client"), effective_n_jobs(n_jobs)
    if workers == 1 and not on_dask:
        yield from function(value, tasks)
        return
    job, count = Job(partial(function, value)), min(len(tasks), BATCHES_PER_WORKER * workers)
    batches = [tasks[part[0] : part[-1] + 1] for part in np.array_split(range(len(tasks)), count)]
    if on_dask:
        yield from _on_dask(backend, job, batches)
        return
    parallel = Parallel(n_jobs, return_as="generator", batch_size=1)
    for results in parallel(delayed(job.run)(batch) for batch in batches):
        yield from results


def _on_dask(backend: Any, job: Job, batches: list[Sequence[Any]]) -> Iterator[Any]:
    """Run on the cluster that joblib was given, but not through `Parallel`.

    That scatters the data, which is then lost with its worker, and waits for ever for a task that
    the scheduler has given up. Here the data is the result of a task, which Dask can run again.
    """
    client, options = backend.client, {"pure": False} | backend.submit_kwargs
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Sending large graph")
        shared = client.submit(Job.itself, job, **options)
    with backend.retrieval_context():
        shared.exception()  # wait, or the scheduler may move the task and send the data again
    # Left to itself, the scheduler starts every batch on the one worker that has the data.
    slots = [worker for worker, threads in client.nthreads().items() for _ in range(threads)]
    places = [{"workers": [slot], "allow_other_workers": True} for slot in slots]
    futures = [
        client.submit(Job.run, shared, batch, **options, **({} if "workers" in options else place))
        for batch, place in zip(batches, itertools.cycle(places or [{}]))
    ]
    try:
        for future in futures:
            with backend.retrieval_context():  # on a worker, frees its thread while it waits
                future.exception()
            yield from future.result()
    finally:
        client.cancel([shared, *futures])
