"""Estimators with device="cuda", against certificates from naive Gram matrices, and the CPU."""

import gc
import pickle
import sys

import numpy as np
import pandas as pd
import pytest
from joblib import parallel_config
from scipy import sparse
from scipy.special import owens_t
from sklearn.base import clone
from sklearn.metrics.pairwise import rbf_kernel

from skkernel import DualSVC, DualSVCCV, DualSVR, DualSVRCV, MultipleKernelSVC
from skkernel import kernels as k
from skkernel._dual._point import Point
from tests.common import (
    MACHINES,
    bell,
    clouds,
    dense,
    exact,
    problem,
    table,
    table_kernel,
    values,
    words,
)
from tests.truth import pair_certificates, regression_certificate


@pytest.fixture
def updates(monkeypatch):
    """The number of variables in each update of a gradient that the device has computed."""
    sizes, move = [], Point.move

    def counted(point, gram, *arguments):
        if gram.device:
            sizes.append(len(point.beta))
        return move(point, gram, *arguments)

    monkeypatch.setattr(Point, "move", counted)
    return sizes


def on_cpu(model):
    return clone(model).set_params(device="cpu", cache_size=200)


@pytest.mark.parametrize("machine_class", MACHINES)
def test_each_machine_is_that_of_the_cpu(cupy, resident, updates, machine_class):
    model = exact(machine_class, gamma=0.25, **resident)
    X, y = problem(model, 500)
    np.testing.assert_allclose(
        values(model.fit(X, y), X), values(on_cpu(model).fit(X, y), X), atol=1e-5
    )
    assert updates


@pytest.mark.parametrize("kernel", ["rbf", "linear", "precomputed"])
@pytest.mark.parametrize("classes", [2, 3])
def test_classifiers_meet_tol_in_float64(cupy, resident, updates, kernel, classes):
    X, y = clouds(450 * classes, classes)
    K, weight = X @ X.T if kernel == "linear" else bell(X, X), np.arange(len(y)) % 4
    model = DualSVC(kernel=kernel, gamma=0.25, **resident)
    model.fit(K if kernel == "precomputed" else X, y, weight)
    for found in pair_certificates(model, K, y, weight):
        assert found.violation <= 1e-3
        assert found.gap <= 1e-2
    assert updates


def test_float32_rounds_and_large_parts_stay_on_the_device(cupy, resident, updates):
    X, y = problem(DualSVR(), 1500)
    model = DualSVR(gamma=0.25, C=10, **resident).fit(X, y)
    assert regression_certificate(model, bell(X, X), y).violation <= 1e-3
    assert min(updates) < max(updates) == 3000


@pytest.mark.parametrize("solver", ["auto", "cvxopt"])
def test_small_problems_with_probabilities(cupy, solver):
    X, y = clouds(120, 4, 4)
    model = DualSVC(device="cuda", solver=solver, probability=True, random_state=0).fit(X, y)
    twin = on_cpu(model).fit(X, y)
    np.testing.assert_allclose(model.predict_proba(X), twin.predict_proba(X), atol=0.02)
    assert (model.predict(X) == twin.predict(X)).mean() > 0.98


def test_probabilities_and_warm_starts_of_a_large_problem(cupy, resident):
    X, y = clouds(600)
    model = DualSVC(gamma=0.25, probability=True, random_state=0, warm_start=True, **resident)
    model.fit(X, y).set_params(C=2, verbose=True).fit(X, y)
    assert pair_certificates(model, bell(X, X), y)[0].violation <= 1e-3
    wanted = on_cpu(model).fit(X, y).predict_proba(X)
    np.testing.assert_allclose(model.predict_proba(X), wanted, atol=0.02)


def test_a_table_of_numbers_categories_and_text(cupy):
    columns, y = table()
    X, model = pd.DataFrame(columns), exact(DualSVC, kernel=table_kernel(), device="cuda")
    wanted = on_cpu(model).fit(X, y).decision_function(X)
    np.testing.assert_allclose(model.fit(X, y).decision_function(X), wanted, atol=1e-6)


def test_sparse_input(cupy, resident):
    X = sparse.random_array((400, 3000), density=0.004, format="csr", random_state=0)
    y = np.arange(400) % 2
    model = DualSVC(gamma=0.25, **resident).fit(X, y)
    K = rbf_kernel(X, gamma=0.25)
    assert pair_certificates(model, K, y)[0].violation <= 1e-3
    wanted = K[:, model.support_] @ dense(model.dual_coef_)[0] + model.intercept_
    np.testing.assert_allclose(model.decision_function(X), wanted, atol=1e-10)


def test_prediction_of_one_row_and_of_many_batches(cupy, monkeypatch):
    monkeypatch.setattr("skkernel._gram._expansion.SHARED", 2)
    monkeypatch.setattr("skkernel._gram._expansion.IN_CACHE", 1000)
    (X, y), (new, _) = clouds(150, 3), clouds(700, seed=1)
    model = DualSVC(kernel=k.Normalized(k.Polynomial(degree=9)) + k.Laplacian()).fit(X, y)
    labels, decisions = model.predict(new), model.decision_function(new)
    model.set_params(device="cuda")
    np.testing.assert_array_equal(model.predict(new), labels)
    np.testing.assert_allclose(model.decision_function(new), decisions, atol=1e-10)
    np.testing.assert_allclose(model.decision_function(new[:1]), decisions[:1], atol=1e-10)
    with pytest.raises(ValueError, match="NaN"):
        model.predict(np.full((1, 3), np.nan))


@pytest.mark.parametrize("cache_size", [0.2, 100])
@pytest.mark.parametrize("classes", [2, 3])
def test_a_search_scores_as_on_the_cpu(cupy, classes, cache_size):
    X, y = clouds(300, classes)
    grid = {"Cs": [0.1, 10], "kernel_grid": {"sigma": [0.5, 2]}, "cv": 3, "tol": 1e-6}
    search = DualSVCCV(kernel=k.Gaussian(), device="cuda", cache_size=cache_size, **grid)
    found, wanted = (
        each.fit(X, y).cv_results_["mean_test_score"] for each in (search, on_cpu(search))
    )
    np.testing.assert_allclose(found, wanted)
    assert search.best_estimator_.device == "cuda"


@pytest.mark.parametrize("method", ["adaptive", "gradient"])
@pytest.mark.parametrize("search_class", [DualSVCCV, DualSVRCV])
def test_the_other_searches(cupy, search_class, method):
    search = search_class(search=method, cv=3, device="cuda", cache_size=0.1)
    X, y = problem(search, 90)
    assert search.fit(X, y).best_score_ == pytest.approx(
        on_cpu(search).fit(X, y).best_score_, abs=0.03
    )


def test_a_stack_of_gram_matrices_on_the_device(cupy):
    X, y = clouds()
    stack = np.dstack([bell(X[:, [c]], X[:, [c]]) for c in range(3)])
    model = MultipleKernelSVC("precomputed", device="cuda").fit(cupy.asarray(stack), y)
    wanted = on_cpu(model).fit(stack, y).decision_function(stack)
    np.testing.assert_allclose(model.decision_function(cupy.asarray(stack)), wanted, atol=0.02)


@pytest.mark.parametrize("cache_size", [0.3, 100])
def test_multiple_kernel_learning(cupy, resident, cache_size):
    X, y = clouds(400)
    kernels = [k.Columns(k.Gaussian(), [0]), k.Columns(k.Laplacian(), [2]), k.Linear()]
    model = MultipleKernelSVC(kernels, **resident | {"cache_size": cache_size}).fit(X, y)
    np.testing.assert_allclose(model.weights_, on_cpu(model).fit(X, y).weights_, atol=0.03)
    assert pair_certificates(model, model.kernel_(X), y)[0].violation <= 1e-3


@pytest.mark.parametrize("device", ["cpu", "cuda"])
@pytest.mark.parametrize("kernel", ["rbf", "precomputed", k.Columns(k.Gaussian(), [0, 1])])
def test_data_may_be_on_the_device(cupy, kernel, device):
    X, y = clouds(80)
    X, weight = bell(X, X) if kernel == "precomputed" else X.astype(np.float32), 1.0 + y
    model = DualSVC(kernel=kernel, device=device).fit(*map(cupy.asarray, (X, y, weight)))
    wanted = clone(model).fit(X, y, weight).decision_function(X)
    np.testing.assert_allclose(model.decision_function(cupy.asarray(X)), wanted)
    assert type(model.support_vectors_) is type(model.classes_) is np.ndarray


def test_sparse_data_on_the_device(cupy):
    from cupyx.scipy.sparse import csr_matrix

    X, y = clouds(80)
    S = sparse.csr_array(X)
    there = csr_matrix(tuple(map(cupy.asarray, (S.data, S.indices, S.indptr))), shape=S.shape)
    model = DualSVC(device="cuda").fit(there, y)
    np.testing.assert_allclose(model.decision_function(there), model.decision_function(X))
    assert sparse.issparse(model.support_vectors_)
    assert DualSVCCV(device="cuda", Cs=[1], kernel="linear").fit(there, y).best_score_ > 0.6


def test_a_model_from_a_gpu_opens_and_predicts_without_one(cupy, monkeypatch):
    X, y = clouds(90, 3)
    model = DualSVC(device="cuda").fit(X, y)
    wanted, saved = model.decision_function(X), pickle.dumps(model)
    monkeypatch.setitem(sys.modules, "cupy", None)
    model = pickle.loads(saved)
    assert model.intercept_.shape == (3,)
    with pytest.raises(ImportError, match="extra 'gpu'"):
        model.predict(X)
    np.testing.assert_allclose(model.set_params(device="cpu").decision_function(X), wanted)


def test_a_search_from_a_gpu_predicts_without_one(cupy, monkeypatch):
    X, y = clouds(90)
    search = DualSVCCV(device="cuda", Cs=[1], kernel="rbf").fit(X, y)
    wanted = search.decision_function(X)
    monkeypatch.setitem(sys.modules, "cupy", None)
    assert search.set_params(device="cpu").score(X, y) == ((wanted > 0) == y).mean()
    np.testing.assert_allclose(search.decision_function(X), wanted)


def test_a_model_that_was_saved_without_a_device(cupy):
    X, y = clouds()
    model = DualSVC().fit(X, y)
    del model.device
    model = pickle.loads(pickle.dumps(model))
    assert model.get_params()["device"] == "cpu"
    wanted = model.decision_function(X)
    np.testing.assert_allclose(model.set_params(device="cuda").decision_function(X), wanted)


class Sorted(k.ProfileKernel):
    statistic = "sqeuclidean"

    def profile(self, squared):
        return np.exp(-np.asarray(squared))


class Owen(k.ProfileKernel):
    statistic = "sqeuclidean"

    def profile(self, squared):
        return owens_t(squared, 1.0)


@pytest.mark.parametrize(
    ("kernel", "message"),
    [
        (bell, "bell.*Python function"),
        (k.Gaussian() + k.Columns(bell, [0]), "bell.*Python function"),
        (Sorted(), "Sorted.*elementwise"),
        (Owen(), "Owen.*no function owens_t"),
        (k.Subsequence(k=9), "Subsequence.*dot products"),
    ],
)
def test_a_kernel_that_cannot_run_on_a_gpu_is_named(cupy, kernel, message):
    X, y = words() if isinstance(kernel, k.Subsequence) else clouds()
    message += ".*Use device='cpu'"
    with pytest.raises(ValueError, match=message):
        DualSVC(kernel=kernel, device="cuda").fit(X, y)
    with pytest.raises(ValueError, match=message):
        DualSVC(kernel=kernel).fit(X, y).set_params(device="cuda").predict(X)
    with pytest.raises(ValueError, match=message):
        DualSVCCV(kernel=kernel, device="cuda").fit(X, y)


@pytest.mark.parametrize(
    "model", [DualSVC(kernel="linear"), DualSVCCV(), MultipleKernelSVC([k.Gaussian()])]
)
def test_a_missing_gpu_is_an_error(machine, monkeypatch, model):
    X, y = clouds()
    for name in "gpu", "cuda:", "cuda:-1", "CUDA", None, 0:
        with pytest.raises(ValueError, match="device must be 'cpu', 'cuda' or 'cuda:N'"):
            clone(model).set_params(device=name).fit(X, y)
    with pytest.raises(ValueError, match="the last GPU is 'cuda:1'"):
        clone(model).set_params(device="cuda:2").fit(X, y)
    machine.gpus, model = 0, clone(model).set_params(device="cuda")
    with pytest.raises(RuntimeError, match=r"extra 'gpu'.*finds no GPU"):
        model.fit(X, y)
    monkeypatch.setitem(sys.modules, "cupy", None)
    with pytest.raises(ImportError, match=r"extra 'gpu'.*cannot be imported"):
        model.fit(X, y)


@pytest.mark.parametrize("n_jobs", [None, 2])
def test_every_thread_uses_the_gpu_that_is_named(machine, resident, n_jobs):
    X, y = clouds(900, 3)
    with parallel_config("threading"):
        DualSVC(**resident | {"device": "cuda:1"}, n_jobs=n_jobs).fit(X, y).predict(X)
    assert (machine.seen, machine.current) == ({1}, 0)


def test_running_out_of_memory_leaves_the_model_as_it_was(cupy):
    (X, y), (more, labels) = clouds(), clouds(400, width=4000)
    pool = cupy.get_default_memory_pool()
    gc.collect()
    pool.free_all_blocks()  # or the pool could serve the next fit from what earlier tests left
    model = DualSVC(device="cuda").fit(X, y)
    wanted, limit = model.decision_function(X), pool.get_limit()
    pool.set_limit(size=pool.used_bytes() + 100_000)
    try:
        with pytest.raises(MemoryError, match=r"GPU 'cuda:0' ran out of memory.*device='cpu'"):
            model.fit(more, labels)
    finally:
        pool.set_limit(size=limit)
    np.testing.assert_allclose(model.decision_function(X), wanted)


def test_a_fit_leaves_nothing_on_the_device(machine, resident, updates):
    DualSVC(gamma=0.25, **resident).fit(*clouds(2000))
    assert 2000 in updates
    gc.collect()
    assert machine.used == 0
