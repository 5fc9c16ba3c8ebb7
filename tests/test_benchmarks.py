"""The benchmark's own check and plumbing. Nothing here asserts a speed."""

import numpy as np
import pytest
from scipy import sparse
from sklearn import svm
from sklearn.metrics.pairwise import pairwise_kernels

import skkernel
from benchmarks import check, measure, report, results
from benchmarks.__main__ import main
from benchmarks.data import Source, Workload, generate

MACHINES = [("SVC", 2), ("SVC", 4), ("NuSVC", 3), ("SVR", 0), ("NuSVR", 0), ("OneClassSVM", 2)]
TINY = ["fit", "--only", "heart", "--rows", "40"]


def violation(model, X, y):
    return check.violations([model], X, y, check.named_kernel(X, **model.get_params()))[0]


@pytest.fixture
def quick(monkeypatch):
    monkeypatch.setattr(measure, "LEAST", 0)
    monkeypatch.setattr(measure, "find_spec", lambda name: None)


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
@pytest.mark.parametrize("found", [0.002, np.nan])
def test_a_violation_above_tol_fails_the_command(found, monkeypatch, capsys):
    monkeypatch.setattr(check, "violations", lambda models, **_: [found] * len(models))
    assert main(TINY) == 1
    assert "> tol" in capsys.readouterr().out
