"""The benchmark's own check and plumbing. Nothing here asserts a speed."""

from functools import partial

import numba
import numpy as np
import pytest
from scipy import sparse
from sklearn import svm
from sklearn.metrics.pairwise import pairwise_kernels

import skkernel
from benchmarks import check, measure, report, results, serial
from benchmarks.__main__ import main
from benchmarks.data import Source, Workload, generate, small_classes
from benchmarks.suites import threads, training
from skkernel._runtime import _threads
from skkernel._runtime._costs import HAND_OFF
from skkernel._runtime._native import Native

MACHINES = [("SVC", 2), ("SVC", 4), ("NuSVC", 3), ("SVR", 0), ("NuSVR", 0), ("OneClassSVM", 2)]
TINY = ["fit", "--only", "heart", "--rows", "40"]


def violation(model, X, y):
    return check.violations([model], X, y, check.named_kernel(X, **model.get_params()))[0]


@pytest.fixture
def quick(monkeypatch):
    """Three calls for each timing, no oneDAL, and no peer in a process of its own."""
    monkeypatch.setattr(measure, "LEAST", 0)
    monkeypatch.setattr(measure, "find_spec", lambda name: None)
    monkeypatch.setattr(measure, "_patience", lambda times: np.inf)


@pytest.mark.parametrize("container", [np.array, sparse.csr_matrix])
@pytest.mark.parametrize("kernel", ["rbf", "poly", "linear"])
def test_kernels_are_scikit_learns(kernel, container):
    X = generate(20, 5, 2)[0] + 1
    params = {"gamma": 1 / (5 * X.var()), "degree": 3, "coef0": 1}
    expected = pairwise_kernels(X, metric=kernel, filter_params=True, **params)
    X = container(X)
    np.testing.assert_allclose(check.named_kernel(X, kernel, coef0=1)(X, X), expected)


def test_violation_of_a_known_optimum():
    X, y = np.array([[-1.0], [1.0]]), np.array([0, 1])
    model = svm.SVC(kernel="linear").fit(X, y)
    assert violation(model, X, y) == pytest.approx(0, abs=1e-12)
    model.dual_coef_ = np.array([[-0.25, 0.25]])  # w = 1/2, so both margins fall short by 1/2
    assert violation(model, X, y) == pytest.approx(1)


@pytest.mark.parametrize(("machine", "classes"), MACHINES)
def test_violation_tells_an_optimum_from_a_perturbed_one(machine, classes, monkeypatch):
    monkeypatch.setattr(check, "TILE", 32)
    X, y = generate(60, 6, classes)
    peer = getattr(svm, machine)(tol=1e-8).fit(X, y)
    ours = getattr(skkernel, f"Dual{machine}")(tol=1e-8).fit(X, y)
    assert max(check.violations([peer, ours], X, y, check.named_kernel(X))) < 1e-5
    ours.dual_coef_[-1] = ours.dual_coef_[-1] * np.linspace(0.5, 1, len(ours.support_))
    assert violation(ours, X, y) > 0.01
    assert violation(peer, X[::-1], y) > 0.01


def test_a_folder_is_read_shuffled_and_prepared(tmp_path):
    X = np.arange(10, dtype=np.uint8)[:, None]
    np.savez(tmp_path / "line.npz", X=X, y=X[:, 0], X_test=X[:1] + 18, y_test=[0])
    X, y, X_test, _ = Workload("line", "minmax").load(Source(tmp_path))
    assert sorted(y) == list(range(10)) != list(y)
    np.testing.assert_allclose(X[:, 0], y / 4.5 - 1)
    np.testing.assert_allclose(X_test, [[3]])


@pytest.mark.usefixtures("quick")
def test_the_command_prints_saves_and_reports(tmp_path, capsys):
    pytest.importorskip("matplotlib")
    file = tmp_path / "results.json"
    assert main([*TINY, "--save", str(file)]) == 0
    assert main(["qp", "--only", "ijcnn", "--rows", "40", "--save", str(file)]) == 0
    output = capsys.readouterr().out
    assert all(text in output for text in ("generated", "| not installed |", "Geometric mean"))
    assert list(results.load(file)[0]) == ["fit", "qp"]
    report.main([str(file), "--docs", str(tmp_path)])
    assert "| heart |" in (tmp_path / "benchmarks" / "fit.md").read_text(encoding="utf-8")
    assert (tmp_path / "images" / "benchmarks.png").exists()


@pytest.mark.usefixtures("quick")
def test_another_machine_gets_pages_of_its_own(tmp_path):
    file, pages = tmp_path / "results.json", tmp_path / "benchmarks"
    main(["qp", "--only", "ijcnn", "--rows", "40", "--save", str(file)])
    report.main([str(file), "--docs", str(tmp_path), "--prefix", "big-"])
    [setting] = results.load(file)[1]
    starts = {page.stem: page.read_text("utf-8").startswith(setting) for page in pages.iterdir()}
    assert starts == {"big-qp": True, "big-summary": True, "big-losses": True}


@pytest.mark.usefixtures("quick")
@pytest.mark.parametrize(
    ("name", "rows", "left_out"),
    [("heart", 41, True), ("abalone", 41, True), ("heart", 40, False), ("vehicle", 41, False)],
)
def test_libsvm_is_left_out_of_large_fits_of_one_machine(name, rows, left_out, monkeypatch, capsys):
    monkeypatch.setattr(training, "LARGE", 40)
    assert main(["fit", "--only", name, "--rows", str(rows), "--without", "LIBSVM"]) == 0
    setting, tables = capsys.readouterr().out.split("\n", 1)
    assert "LIBSVM is left out" in setting
    assert ("| left out |" in tables) == left_out


@pytest.mark.usefixtures("quick")
@pytest.mark.parametrize(("cores", "counts"), [(2, []), (6, [1, 2, 4, 6]), (8, [1, 2, 4, 8])])
def test_threads_double_up_to_the_cores(cores, counts, monkeypatch):
    monkeypatch.setattr(threads, "cpu_count", lambda: cores)
    _, *more = threads.more_threads("banana", Source(cap=60))
    assert [int(column.split()[0]) for row in more[:1] for column in row.facts] == counts


@pytest.mark.usefixtures("quick")
@pytest.mark.parametrize("found", [0.002, np.nan])
def test_a_violation_above_tol_fails_the_command(found, monkeypatch, capsys):
    monkeypatch.setattr(check, "violations", lambda models, **_: [found] * len(models))
    assert main(TINY) == 1
    assert "> tol" in capsys.readouterr().out


@pytest.mark.parametrize(("machine", "classes"), [("SVC", 2), ("SVC", 4), ("OneClassSVM", 2)])
def test_wrong_labels_are_counted(machine, classes):
    X, y = generate(60, 6, classes)
    model = getattr(svm, machine)().fit(X, y)
    labels = model.predict(X)
    assert check.wrong_labels(model, X) == 0
    labels[:3] += 1
    model.predict = lambda X: labels
    assert check.wrong_labels(model, X) == 3


@pytest.mark.parametrize(
    ("ratios", "error", "met"),
    [([2, 8], None, True), ([2, 7], None, False), ([1, 99], None, False), ([9, 9], "wrong", False)],
)
def test_a_target_needs_the_mean_the_worst_case_and_right_answers(ratios, error, met):
    times = [
        {results.OURS: 1, "best": ratio, "other": 100, "stopped": "over 1"} for ratio in ratios
    ]
    rows = [results.Row("Fit", "set", seconds, error=error) for seconds in times]
    assert results.Target("fits", mean=3.9, worst=2).is_met(rows) == met


def test_small_classes_have_the_sizes_asked_for():
    sizes = np.bincount(small_classes(300, 5, 30)[1])
    assert (len(sizes), sizes.min(), sizes.max()) == (300, 5, 30)


@pytest.mark.parametrize("container", [np.array, sparse.csr_matrix])
@pytest.mark.parametrize(("machine", "classes"), [*MACHINES[:2], ("NuSVC", 2), *MACHINES[3:]])
def test_libsvm_predicts_with_a_solution_that_it_did_not_find(machine, classes, container):
    X, y = generate(300, 6, classes)
    X, template = container(X), measure.libsvm(machine, tol=1e-8)
    solved = measure.libsvm(machine, tol=1e-8).fit(X, y)
    model = measure.libsvm_holding(solved, template, X, y)
    method = "decision_function" if classes else "predict"
    np.testing.assert_allclose(getattr(model, method)(X), getattr(solved, method)(X), atol=1e-4)


def test_a_peer_is_stopped_only_at_its_limit():
    X, y = generate(20_000, 6, 2)
    assert measure._fit_within(svm.SVC(gamma=100), X, y, limit=0) is None
    model, _ = measure._fit_within(svm.SVC(), X[:50], y[:50], limit=600)
    np.testing.assert_array_equal(model.dual_coef_, svm.SVC().fit(X[:50], y[:50]).dual_coef_)


class Stopwatch:
    """Stands for the clock, for a compiled loop that takes a second a chunk, and for Python."""

    now = 0.0

    def wait(self, seconds):
        self.now += seconds

    def call(self, argument, first, last, thread):
        self.wait(last - first)


def amdahl(one, many):
    """The serial share that gives these times on one thread and on 16."""
    return (many / one - 1 / 16) / (1 - 1 / 16)


@pytest.mark.parametrize(
    ("items", "chunks", "hand_offs", "python", "share"),
    [
        (1, 32, 100, 0, 0),
        (1, 32, 100, 8, 0.2),
        (1, 32, 0.5, 0, 1),
        (1, 4, 100, 0, amdahl(4, 1)),
        (1, 32, 1, 0, amdahl(2, 1)),
        (32, 1, 100, 0, 0),
        (32, 1, 100, 3, 0.75),
        (2, 4, 100, 0, amdahl(8, 1)),
    ],
)
def test_serial_share_of_known_work(items, chunks, hand_offs, python, share, monkeypatch):
    watch, workers, cost = Stopwatch(), _threads.Workers(), hand_offs * HAND_OFF
    monkeypatch.setattr(serial, "perf_counter", lambda: watch.now)

    def item(_):
        watch.wait(python)
        workers.run(watch, 0, chunks, cost)

    found = serial.serial_share(lambda: workers.map(item, range(items), items * cost))
    assert found == pytest.approx(share, abs=1e-12)


@pytest.mark.parametrize("compiler", ["numba", "native"])
def test_compiled_functions_overlap_only_in_a_map(compiler, monkeypatch):
    workers, loop = _threads.Workers(), numba.njit(lambda item: item)
    if compiler == "native":
        loop = partial(Native(lambda x, item: (x.sum() + item,)), np.arange(3))
    monkeypatch.setattr(_threads, "loop", loop, raising=False)
    monkeypatch.setattr(serial, "perf_counter", partial(next, iter(range(1000))))
    assert serial.serial_share(lambda: [_threads.loop(item) for item in range(32)]) == 1
    # Each reading of the clock adds a second: 32 inside the calls, and 33 around them.
    found = serial.serial_share(lambda: workers.map(_threads.loop, range(32), 100 * HAND_OFF))
    assert found == pytest.approx(33 / 65)
    assert _threads.loop is loop
