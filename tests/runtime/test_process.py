"""A fit as a guest in its process: threads, signals, memory, imports and output."""

import multiprocessing
import os
import pickle
import shutil
import signal
import subprocess
import sys
import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import joblib
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from threadpoolctl import threadpool_info, threadpool_limits

import skkernel
from skkernel import DualSVC, DualSVCCV, DualSVR
from skkernel._runtime import _blas
from skkernel._runtime._threads import Workers
from skkernel.kernels import Gaussian, Laplacian, Linear, Polynomial, ProfileKernel
from tests.common import bell, clouds, values

pytestmark = pytest.mark.filterwarnings("ignore:The best .* edge of the grid")
posix = pytest.mark.skipif(os.name != "posix", reason="needs fork and signals")


def blas_threads():
    return [pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"]


def outcome(seed):
    X, y = clouds(1500, 2 + seed % 2, width=8, seed=seed)
    return DualSVC().fit(X, y).decision_function(X)


class Watched(ProfileKernel):
    """A Gaussian that calls `watch` whenever it is evaluated."""

    statistic = "sqeuclidean"
    watch = None

    def profile(self, squared):
        squared = np.asarray(squared)  # cannot be traced, so it runs for every tile
        type(self).watch()
        return np.exp(-squared)


ESTIMATORS = {
    "two classes": (DualSVC, 2),
    "many classes": (DualSVC, 4),
    "regression": (DualSVR, 2),
    "search": (lambda kernel: DualSVCCV(kernel=kernel, Cs=[1], cv=2, cache_size=8), 2),
}


def test_concurrent_fits_in_threads_give_the_serial_result():
    with threadpool_limits(1):
        wanted = [outcome(seed) for seed in range(4)]
    with threadpool_limits(2):
        limits = blas_threads()
        with ThreadPoolExecutor(4) as pool:
            for got, serial in zip(pool.map(outcome, range(4)), wanted, strict=True):
                assert_array_equal(got, serial)
        assert blas_threads() == limits


def test_a_fit_leaves_other_threads_free_to_set_limits():
    def limited():
        with threadpool_limits(1):
            return set(blas_threads())

    outcome(0)
    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(limited).result() == {1}


@posix
@pytest.mark.filterwarnings("ignore:.*multi-threaded, use of fork:DeprecationWarning")
def test_forked_workers_give_the_serial_result():
    wanted = [outcome(seed) for seed in range(2)]
    with multiprocessing.get_context("fork").Pool(2) as pool:
        for got, serial in zip(pool.map_async(outcome, range(2)).get(60), wanted, strict=True):
            assert_array_equal(got, serial)


def test_loky_workers_give_the_serial_result():
    results = joblib.Parallel(2)(joblib.delayed(outcome)(seed) for seed in range(2))
    for seed, got in enumerate(results):
        assert_array_equal(got, outcome(seed))


@pytest.mark.parametrize("limit", [1, 2])
@pytest.mark.parametrize("case", ESTIMATORS)
def test_the_thread_limit_is_obeyed_and_restored(case, limit, monkeypatch):
    make, classes = ESTIMATORS[case]
    X, y = clouds(1200, classes)
    before, counts, inner = set(threading.enumerate()), [], []

    def watch():
        counts.append(len(set(threading.enumerate()) - before))
        inner.extend([] if inner or len(counts) < 4 else blas_threads())

    monkeypatch.setattr(Watched, "watch", watch)
    with threadpool_limits(limit):
        limits = blas_threads()
        make(kernel=Watched()).fit(X, y).predict(X)
        assert blas_threads() == limits
    assert max(counts) <= (limit if limit > 1 else 0)
    assert set(inner) <= {1}
    assert set(threading.enumerate()) <= before


@posix
@pytest.mark.parametrize("after", [3, 9])
@pytest.mark.parametrize("case", ESTIMATORS)
def test_ctrl_c_leaves_no_thread_and_the_old_model(case, after, monkeypatch):
    make, classes = ESTIMATORS[case]
    small, calls, lock = clouds(classes=classes), [], threading.Lock()

    def watch():
        with lock:
            calls.append(None)
            if len(calls) == after:
                signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)

    model = make(kernel=Gaussian()).fit(*small)
    wanted, threads = values(model, small[0]), set(threading.enumerate())
    monkeypatch.setattr(Watched, "watch", watch)
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with threadpool_limits(2):
            limits = blas_threads()
            with pytest.raises(KeyboardInterrupt):
                model.set_params(kernel=Watched()).fit(*clouds(8000, classes))
            assert blas_threads() == limits
    finally:
        signal.signal(signal.SIGINT, handler)
    assert set(threading.enumerate()) <= threads
    assert_array_equal(values(model, small[0]), wanted)


def peak_megabytes(model, X, y):
    tracemalloc.start()
    try:
        with threadpool_limits(2):
            model.fit(X, y)
        return tracemalloc.get_traced_memory()[1] / 2**20
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    "model",
    [DualSVC(kernel=Laplacian(40)), DualSVCCV(kernel=Laplacian(40), Cs=[1], cv=2)],
    ids=["fit", "search"],
)
def test_cache_size_is_a_ceiling(model):
    """The matrix would take 69 MB. Tiles and samples take some besides the cache."""
    X, y = clouds(3000, width=40)
    wanted = model.fit(X, y).decision_function(X[:50])
    assert peak_megabytes(model.set_params(cache_size=8), X, y) < 8 + 16
    assert_allclose(model.decision_function(X[:50]), wanted, atol=5e-3)


def test_a_dense_qp_that_does_not_fit_is_refused_before_any_work():
    entries = []

    def kernel(A, B):
        entries.append(len(A) * len(B))
        return bell(A, B)

    with pytest.raises(ValueError, match=r"needs 572 MB.*solver='smo'"):
        DualSVC(kernel=kernel, solver="cvxopt", cache_size=100).fit(*clouds(5000))
    assert sum(entries) < 5000**2 / 100


def python(code, folder, **environment):
    environment = os.environ | environment
    environment.pop("NUMBA_CACHE_DIR", None)
    subprocess.run([sys.executable, "-c", code], cwd=folder, env=environment, check=True)


def test_small_fits_compile_nothing():
    code = """
import sys
import numpy as np
from skkernel import *
X = np.random.default_rng(0).normal(size=(50, 4))
y = np.digitize(X[:, 0], [-0.4, 0.4])
for machine in DualSVC, DualNuSVC, DualOneClassSVM, DualSVR, DualNuSVR:
    for kernel in "rbf", "linear", "poly":
        machine(kernel=kernel).fit(X, y).predict(X)
        assert "llvmlite" not in sys.modules, (machine, kernel)
DualSVC(probability=True).fit(X, y).predict_proba(X)
assert "llvmlite" not in sys.modules
"""
    python(code, Path(skkernel.__file__).parents[1])


def test_a_read_only_installation(tmp_path):
    package = Path(skkernel.__file__).parent
    shutil.copytree(package, tmp_path / "skkernel", ignore=shutil.ignore_patterns("__pycache__"))
    # Files where the caches would go stop even the superuser.
    for folder in [path.parent for path in tmp_path.rglob("__init__.py")]:
        (folder / "__pycache__").touch()
    (home := tmp_path / "home").touch()
    code = """
import os, sys
import numpy as np
import skkernel
assert os.path.samefile(os.path.dirname(skkernel.__file__), "skkernel")
X = np.random.default_rng(0).normal(size=(100, 2))
assert skkernel.DualSVC(solver="smo").fit(X, X[:, 0] > 0).score(X, X[:, 0] > 0) > 0.9
assert skkernel.kernels.Subsequence(2)(["cat"], ["car"]) == 0.0625
assert "numba" in sys.modules
"""
    python(code, tmp_path, HOME=str(home), XDG_CACHE_HOME=str(home), LOCALAPPDATA=str(home))
    assert not list(tmp_path.rglob("*.nbi"))


@pytest.mark.parametrize("reported", ["none", "no limit"])
def test_limits_hold_where_blas_reports_nothing(reported, monkeypatch):
    libraries = _blas._libraries.__wrapped__
    if reported == "none":
        monkeypatch.setattr(
            _blas, "_libraries", lambda api="blas": libraries(api) * (api != "blas")
        )
    else:
        for kind in {type(library) for library in libraries()}:
            monkeypatch.setattr(kind, "get_num_threads", lambda self: None)
        monkeypatch.setattr(_blas, "_libraries", libraries)
    monkeypatch.setattr(_blas, "_cores", lambda: 8)
    for limit in 1, 3:
        with threadpool_limits(limit, user_api="openmp"), Workers() as workers:
            assert workers.threads_for(1e18) == limit


def test_sparse_features_stay_within_the_cache():
    X = sparse.random_array((20_000, 400), density=0.01, format="csr", random_state=0)
    y = X @ np.cos(np.arange(400)) > 0  # as a dense matrix, X takes 61 MB
    DualSVC(kernel="linear").fit(X[:999], y[:999])
    assert peak_megabytes(DualSVC(kernel="linear", cache_size=10), X, y) < 30


def test_polynomial_features_stay_within_the_cache():
    X, y = clouds(30_000, width=13)  # its 105 features take 24 MB, and a QP has copies
    X[:, 0] += 6 * y
    model = DualSVC(kernel=Polynomial(), cache_size=10).fit(X[:999], y[:999])
    assert peak_megabytes(model, X, y) < 30


@pytest.mark.parametrize("kernel", ["linear", "rbf", 2 * Linear() + 1, Laplacian(20)], ids=str)
def test_empty_columns_cost_nothing(kernel):
    narrow = sparse.random_array((600, 200), density=0.05, format="csr", random_state=0)
    narrow = sparse.hstack([np.full((600, 1), 3.0), narrow], format="csr")
    wide = sparse.csr_array((narrow.data, narrow.indices * 2**20, narrow.indptr), (600, 2**28))
    y, gamma = narrow @ np.cos(np.arange(201)) > 3, {"gamma": 0.1} if kernel == "rbf" else {}
    model = DualSVC(kernel=kernel, tol=1e-6, **gamma)
    wanted = model.fit(narrow[:20], y[:20]).decision_function(narrow)
    tracemalloc.start()
    try:
        assert_allclose(model.fit(wide[:20], y[:20]).decision_function(wide), wanted, atol=1e-5)
        assert np.isfinite(model.fit(wide, y).intercept_).all()
        assert tracemalloc.get_traced_memory()[1] < 2**26
    finally:
        tracemalloc.stop()
    assert len(pickle.dumps(model)) < 2**20
