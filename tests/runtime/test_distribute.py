"""`n_jobs` on joblib's own backends."""

import threading

import joblib
import numpy as np
import pytest
from numpy.testing import assert_array_equal

from skkernel import DualSVC, DualSVCCV
from skkernel._runtime._distribute import distribute
from tests.common import clouds

pytestmark = pytest.mark.filterwarnings("ignore:The best .* edge of the grid")


@pytest.mark.filterwarnings("ignore:.*multi-threaded, use of fork:DeprecationWarning")
@pytest.mark.parametrize("backend", ["loky", "threading", "multiprocessing"])
def test_n_jobs_does_not_change_the_result(backend):
    X, y = clouds(300, 4)
    model = DualSVC(probability=True, random_state=0)
    search = DualSVCCV(Cs=[1, 10], kernel_grid={"sigma": [0.5, 1, 2]}, cv=3, scoring="f1_macro")
    wanted = model.fit(X, y).predict_proba(X), search.fit(X, y).cv_results_["mean_test_score"]
    with joblib.parallel_config(backend=backend):
        assert_array_equal(model.set_params(n_jobs=2).fit(X, y).predict_proba(X), wanted[0])
        results = search.set_params(n_jobs=2).fit(X, y).cv_results_
        assert_array_equal(results["mean_test_score"], wanted[1])
        with pytest.raises(ValueError, match="not separable"):
            DualSVC(kernel="linear", C=np.inf, n_jobs=2).fit(X, y)


def test_tasks_are_reported_while_others_still_run():
    reported, first = [], threading.Event()

    def work(batch):
        assert 7 not in batch or first.wait(30)
        return list(batch)

    with joblib.parallel_config(backend="threading"):
        batches = distribute(work, 8, 2, lambda task, _: (reported.append(task), first.set()))
    assert batches == [[0, 1], [2, 3], [4, 5], [6, 7]]
    assert reported == list(range(8))
