"""What threads gain, and whether jobs that share the cores suffer."""

from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from functools import partial

from joblib import cpu_count
from sklearn.base import clone, is_classifier
from sklearn.model_selection import GridSearchCV
from threadpoolctl import threadpool_limits

import skkernel
from benchmarks import check
from benchmarks.data import GROUPS, WORKLOADS
from benchmarks.measure import ONEDAL32, Contest, contenders, processes, race
from benchmarks.results import LONG_FIT, OURS, SERIAL, Row
from benchmarks.serial import serial_share
from benchmarks.suites.search import SEARCHES

IN_TURN = "One after the other"


def thread_counts(cores):
    """1, 2, 4, 8 and so on, up to the number of cores, which comes last."""
    return sorted({1, 2, cores, *(2**power for power in range(cores.bit_length()))})


def more_threads(name, source):
    workload = WORKLOADS[name]
    X, y, X_test, _ = workload.load(source)
    model = getattr(skkernel, f"Dual{workload.machine}")(**workload.params)
    contests = {}
    for count in thread_counts(cpu_count()):
        with threadpool_limits(count):
            contests[count] = Contest(name, {OURS: model}, X, y)
    seconds = {count: contest.timings[OURS].best for count, contest in contests.items()}
    contests[2].enter("One thread", contests[1])
    facts = {SERIAL: 100 * serial_share(partial(model.fit, X, y))}
    target = "threads" if seconds[1] > LONG_FIT else None
    yield contests[2].fit_row("Fit on two threads", target, **facts)
    if (cores := max(contests)) > 2:
        facts = {"1 thread": seconds[1]}
        for count in list(seconds)[1:]:
            facts[f"{count} threads"] = f"{seconds[count]:.3g} ({seconds[1] / seconds[count]:.1f}×)"
        yield Row("Seconds to fit, and the speed-up over one thread", name, facts=facts)
        peer = contenders(workload.machine, **workload.params)[ONEDAL32]
        contest = Contest(name, {OURS: model, ONEDAL32: peer}, X, y)
        yield contest.fit_row(f"Fit on {cores} cores", "cores")
        # Regression is in float64, so a peer in float32 does another job.
        target = "cores predict" if is_classifier(model) else None
        yield contest.method_row(f"Batch predict on {cores} cores", "predict", X_test, target)


def _fit(model, X, y):
    return clone(model).fit(X, y)


def two_fits(data, name, source):
    """Each fit may use every core. Both sides go through the same pool, and pay for it alike."""
    X, y, *_ = WORKLOADS[data].load(source)
    model = skkernel.DualSVC(**WORKLOADS[data].params)
    fit, fitted = partial(_fit, model, X, y), []

    def at_once(pool):
        fitted[:] = [future.result() for future in (pool.submit(fit), pool.submit(fit))]

    def in_turn(pool):
        pool.submit(fit).result()
        pool.submit(fit).result()

    pools = {"threads": ThreadPoolExecutor(2), "processes": ProcessPoolExecutor(2, processes())}
    for kind, pool in pools.items():
        with pool:
            at_once(pool)  # starts both workers, and loads their code
            calls = {OURS: partial(at_once, pool), IN_TURN: partial(in_turn, pool)}
            row = race("Two fits at once", f"{data}, in {kind}", calls, "together")
        found = check.violations(fitted, X, y, check.named_kernel(X, **model.get_params()))
        row.violations, row.tol = {OURS: float(max(found))}, model.tol
        yield row


def two_jobs(name, source):
    X, y, *_ = SEARCHES["search-ijcnn"].load(source)
    search = partial(GridSearchCV, skkernel.DualSVC(gamma=0.1), {"C": [1, 10, 100, 1000]}, cv=5)
    contest = Contest("5,000 rows of ijcnn", {OURS: search(n_jobs=2), IN_TURN: search()}, X, y)
    yield contest.fit_row("GridSearchCV(n_jobs=2), 4 candidates", "together")


SUITE = {
    **{name: more_threads for group in ("dense", "medium", "others") for name in GROUPS[group]},
    **{f"two-fits-{data}": partial(two_fits, data) for data in ("ijcnn", "letter")},
    "two-jobs": two_jobs,
}
