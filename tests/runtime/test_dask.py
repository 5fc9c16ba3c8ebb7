"""Searches and pairs of classes on a Dask cluster of two processes on this machine."""

import faulthandler
import os
from collections import Counter
from pathlib import Path

import joblib
import numpy as np
import pytest
from numpy.testing import assert_array_equal
from sklearn.base import clone

from skkernel import DualSVC, DualSVCCV
from tests.common import bell, clouds

distributed = pytest.importorskip("distributed")

pytestmark = pytest.mark.filterwarnings("ignore:The best .* edge of the grid")


@pytest.fixture(scope="module")
def client():
    settings = {
        # Left on, these two let a busy scheduler drop or move data, and then send it again.
        "distributed.scheduler.work-stealing": False,
        "distributed.scheduler.active-memory-manager.start": False,
        # This long after a worker dies, LocalCluster closes it for good if it is down, even if it
        # came back and has only just died again.
        "distributed.deploy.lost-worker-timeout": "1 hour",
    }
    with (
        pytest.importorskip("dask").config.set(settings),
        distributed.LocalCluster(
            n_workers=2,
            threads_per_worker=1,
            host="127.0.0.1",
            dashboard_address=None,
            scheduler_kwargs={"dashboard": False},
            silence_logs=50,
        ) as cluster,
        distributed.Client(cluster) as client,
    ):
        yield client


@pytest.fixture
def cluster(client):
    """joblib on the whole cluster. A hang ends the run with a traceback."""
    faulthandler.dump_traceback_later(300, exit=True, file=2)
    client.wait_for_workers(2)
    yield lambda: joblib.parallel_config(backend="dask")
    faulthandler.cancel_dump_traceback_later()


class Spy:
    """Travels with the data, and notes each process that it arrives in or is used in."""

    def __init__(self, folder, kills=False):
        self.folder, self.kills, self.home = Path(folder), kills, os.getpid()

    def __deepcopy__(self, memo):
        return self

    def __setstate__(self, state):
        vars(self).update(state)
        self.note("arrived")

    def note(self, event):
        if os.getpid() != self.home:
            with (self.folder / event).open("a") as file:
                print(os.getpid(), file=file)

    def notes(self, event):
        path = self.folder / event
        return path.read_text().split() if path.exists() else []

    def work(self):
        """If `kills`, the first worker to have received the data dies in its third call."""
        self.note("used")
        me = str(os.getpid())
        if self.kills and self.notes("arrived")[:1] == [me] and self.notes("used").count(me) > 2:
            self.note("died")
            os._exit(1)

    def kernel(self, A, B):
        self.work()
        return bell(A, B)

    def score(self, model, X, y):
        self.work()
        return np.mean((2 * y - 1) * model.decision_function(X))


def search(spy, **arguments):
    grid = {"sigma": [0.5, 1, 2, 4]}
    return DualSVCCV(Cs=[1, 10], kernel_grid=grid, cv=3, scoring=spy.score, **arguments)


def assert_same_search(got, wanted):
    for key in wanted.cv_results_:
        if key.endswith("_score"):
            assert_array_equal(got.cv_results_[key], wanted.cv_results_[key])
    assert got.best_params_ == wanted.best_params_


def assert_sent_once_to_both_workers(spy):
    assert len(set(spy.notes("used"))) == 2
    assert Counter(spy.notes("arrived")) == Counter(set(spy.notes("used")))


@pytest.mark.parametrize("n_jobs", [-1, None])
def test_a_search(cluster, tmp_path, n_jobs):
    (X, y), spy = clouds(400), Spy(tmp_path)
    wanted = search(spy).fit(X, y)
    with cluster():
        assert_same_search(search(spy, n_jobs=n_jobs).fit(X, y), wanted)
    assert_sent_once_to_both_workers(spy)


@pytest.mark.parametrize("how", ["adaptive", "gradient"])
def test_a_search_in_rounds(cluster, tmp_path, how):
    (X, y), spy = clouds(150, width=8), Spy(tmp_path)
    model = DualSVCCV(search=how, cv=3, scoring=spy.score, Cs=[1], verbose=True)
    wanted = clone(model).fit(X, y)
    with cluster():
        got = model.fit(X, y)
    assert_array_equal(got.cv_results_["mean_test_score"], wanted.cv_results_["mean_test_score"])
    assert_array_equal(got.kernel_.sigma, wanted.kernel_.sigma)
    assert len(set(spy.notes("used"))) == 2


def test_pairs_of_classes(cluster, tmp_path):
    (X, y), spy = clouds(400, 5), Spy(tmp_path)
    wanted = DualSVC(kernel=spy.kernel).fit(X, y)
    with cluster():
        model = DualSVC(kernel=spy.kernel, n_jobs=-1).fit(X, y)
        with pytest.raises(ValueError, match="not separable"):
            DualSVC(kernel="linear", C=np.inf, n_jobs=-1).fit(X, y)
    assert_array_equal(model.dual_coef_, wanted.dual_coef_)
    assert_array_equal(model.intercept_, wanted.intercept_)
    assert_sent_once_to_both_workers(spy)


def test_searches_that_are_themselves_tasks(cluster):
    def best(seed):
        return DualSVCCV(kernel="rbf", Cs=[1, 10], cv=2).fit(*clouds(seed=seed)).best_score_

    wanted = [best(seed) for seed in range(3)]
    with cluster():
        assert joblib.Parallel()(joblib.delayed(best)(seed) for seed in range(3)) == wanted


def test_the_worker_that_holds_the_data_is_killed(cluster, tmp_path):
    (X, y), spy = clouds(400), Spy(tmp_path, kills=True)
    wanted = search(spy).fit(X, y)
    with cluster():
        assert_same_search(search(spy, n_jobs=-1).fit(X, y), wanted)
    assert spy.notes("died") == spy.notes("arrived")[:1]


def test_a_task_that_kills_every_worker_fails_only_its_own_fit(client, cluster):
    X, y = clouds()
    model = DualSVCCV(kernel="rbf", Cs=[1], cv=2, n_jobs=-1)
    with cluster():
        with pytest.raises(distributed.KilledWorker):
            clone(model).set_params(scoring=lambda *fold: os._exit(1)).fit(X, y)
        client.wait_for_workers(2)
        model.fit(X, y)
    assert_same_search(model, clone(model).set_params(n_jobs=1).fit(X, y))


def test_a_cluster_that_only_joblib_knows(client, cluster, tmp_path, monkeypatch):
    def no_client():
        raise ValueError("No global client found and no address provided")

    monkeypatch.setattr("dask.distributed.get_client", no_client)
    (X, y), spy = clouds(), Spy(tmp_path)
    wanted = search(spy).fit(X, y)
    with joblib.parallel_config(backend="dask", client=client):
        assert_same_search(search(spy).fit(X, y), wanted)
    assert spy.notes("used")


def test_fitted_models_are_told_apart(client):
    """Dask names a dataclass by its fields, and would take one model's result for another's."""
    X, y = clouds()
    models = DualSVC().fit(X, y), DualSVC().fit(X, 1 - y)
    futures = [client.submit(DualSVC.predict, model, X) for model in models]
    for model, future in zip(models, futures, strict=True):
        assert_array_equal(future.result(), model.predict(X))


def test_one_job_stays_in_this_process(cluster, tmp_path):
    (X, y), spy = clouds(90, 3), Spy(tmp_path)
    with cluster():
        search(spy, n_jobs=1).fit(X, y > 0)
        DualSVC(kernel=spy.kernel, n_jobs=1).fit(X, y)
    assert not spy.notes("arrived")
