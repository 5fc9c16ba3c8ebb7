"""A fit as a guest in its process: threads, forks, signals and imports."""

import multiprocessing
import os
import shutil
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import joblib
import numpy as np
import pytest
from numpy.testing import assert_array_equal
from threadpoolctl import threadpool_info, threadpool_limits

import skkernel
from skkernel import DualSVC, DualSVCCV, DualSVR
from skkernel._runtime import _blas
from skkernel._runtime._threads import Workers
from skkernel.kernels import Gaussian, ProfileKernel
from tests.common import clouds, values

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
    before, new_threads, limits_inside = set(threading.enumerate()), [], []

    def watch():
        new_threads.append(len(set(threading.enumerate()) - before))
        if len(new_threads) > 3 and not limits_inside:  # the first calls only try the profile
            limits_inside.append(blas_threads())

    monkeypatch.setattr(Watched, "watch", watch)
    with threadpool_limits(limit):
        limits = blas_threads()
        make(kernel=Watched()).fit(X, y).predict(X)
        assert blas_threads() == limits
    # A core besides the caller's has one thread for Python and one for compiled loops.
    assert max(new_threads) <= 2 * (limit - 1)
    assert limits_inside[0] == [1] * len(limits)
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


def run_python(code, folder, **environment):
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
    run_python(code, Path(skkernel.__file__).parents[1])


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
    run_python(code, tmp_path, HOME=str(home), XDG_CACHE_HOME=str(home), LOCALAPPDATA=str(home))
    assert not list(tmp_path.rglob("*.nbi"))


@pytest.mark.parametrize("blas", ["not found", "reports no limit"])
def test_the_limit_of_openmp_holds_where_blas_has_none(blas, monkeypatch):
    libraries = _blas._libraries.__wrapped__
    if blas == "not found":
        found = {"blas": [], "openmp": libraries("openmp")}
        monkeypatch.setattr(_blas, "_libraries", lambda api="blas": found[api])
    else:
        for kind in {type(library) for library in libraries()}:
            monkeypatch.setattr(kind, "get_num_threads", lambda self: None)
        monkeypatch.setattr(_blas, "_libraries", libraries)
    monkeypatch.setattr(_blas, "_cores", lambda: 8)
    for limit in 1, 3:
        with threadpool_limits(limit, user_api="openmp"), Workers() as workers:
            assert workers.threads_for(1e18) == limit
