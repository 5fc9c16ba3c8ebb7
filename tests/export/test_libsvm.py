"""Exported model files give in LIBSVM what the model's methods give."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.base import is_classifier, is_regressor
from sklearn.exceptions import NotFittedError
from sklearn.gaussian_process.kernels import RBF
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC
from threadpoolctl import threadpool_limits

from skkernel import DualNuSVC, DualSVC, DualSVCCV, DualSVR
from skkernel.export import to_libsvm
from skkernel.kernels import Gaussian, Laplacian, Linear, Polynomial
from tests.common import MACHINES, bell, clouds, problem, values

libsvm = pytest.importorskip("libsvm.svmutil", reason="LIBSVM is in the extra 'dev'")


@pytest.fixture(autouse=True, scope="module")
def _one_thread():
    """LIBSVM wakes its threads for each sample, which is very slow on a busy machine."""
    with threadpool_limits(1, "openmp"):
        yield


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.txt"


def predict(model, X, path, options=""):
    to_libsvm(model, path)
    labels, _, numbers = libsvm.svm_predict(
        [], X, libsvm.svm_load_model(str(path)), f"-q {options}"
    )
    return np.array(labels), np.array(numbers)


def assert_agrees(model, X, path, atol=1e-10):
    labels, numbers = predict(model, X, path)
    if not is_regressor(model):
        assert labels.tolist() == model.predict(X).tolist()
    wanted = values(model, X)
    sign = -1 if is_classifier(model) and wanted.ndim == 1 else 1
    np.testing.assert_allclose(sign * numbers.reshape(wanted.shape), wanted, rtol=0, atol=atol)


@pytest.mark.parametrize("machine", MACHINES)
@pytest.mark.parametrize("kernel", ["linear", "poly", "rbf", "sigmoid"])
def test_every_machine_and_named_kernel(machine, kernel, path):
    X, y = problem(machine(), 120)
    assert_agrees(machine(kernel=kernel, gamma=0.1, coef0=-0.3).fit(X[:60], y[:60]), X[60:], path)
    kinds = ["c_svc", "nu_svc", "epsilon_svr", "nu_svr", "one_class"]
    assert path.read_text().startswith(f"svm_type {kinds[MACHINES.index(machine)]}\n")


@pytest.mark.parametrize("machine", [DualSVC, DualNuSVC])
@pytest.mark.parametrize("classes", [2, 3, 6])
def test_classes_and_probabilities(machine, classes, path):
    X, y = clouds(400, classes)
    model = machine(probability=True, decision_function_shape="ovo", random_state=0)
    assert_agrees(model.fit(X[:100], 7 - 3 * y[:100]), X, path)
    # LIBSVM solves the same linear system for the probabilities, but stops early.
    atol = 1e-7 if classes == 2 else 5e-3
    np.testing.assert_allclose(predict(model, X, path, "-b 1")[1], model.predict_proba(X), 0, atol)


@pytest.mark.parametrize("kernel", [Linear(), Polynomial(), Gaussian([2, 2, 2]), RBF(2)], ids=str)
@pytest.mark.parametrize("container", [sparse.csr_matrix, sparse.csr_array, pd.DataFrame])
def test_kernel_objects_and_containers(kernel, container, path):
    X, y = clouds()
    X = np.maximum(X, 0)
    assert_agrees(DualSVC(kernel=kernel).fit(container(X), y), X, path)


@pytest.mark.parametrize("kernel", ["linear", "rbf"])
def test_a_large_offset(kernel, path):
    X, y = clouds()
    assert_agrees(DualSVC(kernel=kernel).fit(X + 1e7, y), X + 1e7, path, 1e-6)


@pytest.mark.parametrize(("kernel", "offset"), [(Polynomial(2, 1e-6), 1e6), (Linear(), 1e13)])
def test_a_model_that_libsvm_would_round_away_is_refused(kernel, offset, path):
    X, y = clouds()
    with pytest.raises(ValueError, match="would be off"):
        to_libsvm(DualSVC(kernel=kernel).fit(X + offset, y), path)


def test_searches_and_models_without_support_vectors(path):
    X, y = clouds()
    assert_agrees(make_pipeline("passthrough", DualSVCCV(Cs=[1], kernel="rbf")).fit(X, y), X, path)
    assert_agrees(DualSVR(epsilon=9).fit(X, y), X, path)


class Contrary(DualSVC):
    def decision_function(self, X):
        return -super().decision_function(X)


@pytest.mark.parametrize(
    ("model", "labels", "message"),
    [
        (DualSVC(kernel=Laplacian()), [0, 1, 2], r"kernel Laplacian\("),
        (DualSVC(kernel=Gaussian([1, 2, 3])), [0, 1, 2], r"kernel Gaussian\("),
        (DualSVC(kernel=bell), [0, 1, 2], "kernel bell"),
        (DualSVC(), ["a", "b", "c"], r"labels \['a', 'b', 'c'\]"),
        (DualSVC(), [0, 1, 2**31], "labels"),
        (DualSVC(break_ties=True), [0, 1, 2], "break_ties"),
        (Contrary(), [0, 1, 2], "Contrary, since it has its own decision_function"),
        (make_pipeline(StandardScaler(), DualSVC()), [0, 1, 2], "step 'standardscaler'"),
    ],
)
def test_what_cannot_be_exported_is_named_and_the_file_is_kept(model, labels, message, path):
    X, y = clouds(60, 3)
    model.fit(X, np.take(labels, y))
    path.write_text("earlier")
    with pytest.raises(ValueError, match=message):
        to_libsvm(model, path)
    assert path.read_text() == "earlier"


def test_the_model_must_be_ours_and_fitted(path):
    with pytest.raises(NotFittedError):
        to_libsvm(DualSVC(), path)
    with pytest.raises(TypeError, match="SVC"):
        to_libsvm(SVC().fit(*clouds()), path)


def test_a_full_disk_leaves_the_earlier_file(path, monkeypatch):
    def write_half(file, data):
        with file.open("wb") as stream:
            stream.write(data[: len(data) // 2])
        raise OSError("No space left on device")

    path.write_text("earlier")
    monkeypatch.setattr(Path, "write_bytes", write_half)
    with pytest.raises(OSError, match="No space"):
        to_libsvm(DualSVC().fit(*clouds()), path)
    assert [file.read_text() for file in path.parent.iterdir()] == ["earlier"]


def test_a_file_keeps_its_links_and_permissions(path):
    path.touch(0o600)
    mode, link = path.stat().st_mode, path.with_name("link")
    link.symlink_to(path)
    to_libsvm(DualSVC().fit(*clouds()), link)
    assert path.read_text().startswith("svm_type")
    assert path.stat().st_mode == mode
