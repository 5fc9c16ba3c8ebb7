"""Exported models give in ONNX Runtime what their methods give."""

import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import sparse, special
from sklearn.exceptions import NotFittedError
from sklearn.gaussian_process import kernels as sk

from skkernel import DualSVC, DualSVCCV, DualSVR, MultipleKernelSVC
from skkernel.export import _batch, _kernel, to_onnx
from skkernel.kernels import (
    Chi2,
    Columns,
    Gaussian,
    Hamming,
    Intersection,
    Laplacian,
    Linear,
    MinMax,
    Mismatch,
    Normalized,
    Polynomial,
    ProfileKernel,
    Sigmoid,
    Spectrum,
    Subsequence,
    Tanimoto,
    WeightedDegree,
    WeightedSum,
)
from tests.common import MACHINES, bell, clouds, problem, words
from tests.export.runtime import assert_agrees


def profile_kernel(function):
    class Own(ProfileKernel):
        statistic = "sqeuclidean"
        profile = staticmethod(function)

    return Own()


def counts(density, n=90, width=60):
    """Rows of very different lengths, one of them empty."""
    random = np.random.default_rng(0)
    X = random.random((n, width))
    X *= random.random((n, width)) < density * random.exponential(1, (n, 1))
    X[0] = 0
    return X, np.arange(n) % 3


@pytest.mark.parametrize("machine", MACHINES)
@pytest.mark.parametrize("kernel", ["linear", "poly", "rbf", "sigmoid"])
def test_every_machine_and_named_kernel(machine, kernel):
    X, y = problem(machine(), 120)
    model = machine(kernel=kernel, gamma=0.1, coef0=0.3).fit(X[:60], y[:60])
    assert_agrees(model, X[60:])


@pytest.mark.parametrize("classes", [2, 3, 7])
@pytest.mark.parametrize(
    "arguments", [{"probability": True}, {"decision_function_shape": "ovo"}, {"break_ties": True}]
)
def test_classes_ties_and_probabilities(classes, arguments):
    X, y = clouds(500, classes)
    model = DualSVC(C=10, **arguments).fit(X[:100], np.array(list("gfédcba"))[y[:100]])
    scores = assert_agrees(model, X)["scores"]
    if classes == 7 and "probability" in arguments:  # some votes were tied
        assert (model.classes_[scores.argmax(axis=1)] != model.predict(X)).any()


@pytest.mark.parametrize("classes", [2, 3])
def test_a_value_of_exactly_zero_votes_as_in_predict(classes):
    model = DualSVC(kernel="precomputed").fit(np.eye(classes), range(classes))
    model._offsets_[:] = 0
    assert assert_agrees(model, np.zeros((1, classes)))["label"] == classes - 1


@pytest.mark.parametrize("labels", [[False, True], [-1.0, 4.0], np.array([3, 200], np.uint8)])
def test_labels_that_are_numbers(labels):
    X, y = clouds()
    assert_agrees(DualSVC().fit(X, np.take(labels, y)), X)


SCALES = np.linspace(1, 3, 60)
KERNELS = [
    Linear(),
    Polynomial(3, 0.1),
    Gaussian(SCALES),
    Laplacian(9),
    Laplacian(9 * SCALES),
    Chi2(0.1 * SCALES),
    Intersection(),
    Tanimoto(),
    MinMax(),
    sk.Matern(2 * SCALES, nu=0.5),
    sk.RationalQuadratic(2, alpha=1e5) + sk.WhiteKernel(),
    Normalized(Linear()),
    Normalized(Polynomial() + Normalized(Intersection())) * Gaussian(3) ** 2 + 0.5,
    Columns(Gaussian(), [5, 1]) + Columns(Columns(Chi2() * Linear(), [-1, 0]), slice(10, 40)),
    WeightedSum([("used", Sigmoid(0.01)), ("unused", bell)], [2, 0]),
    profile_kernel(lambda d: 1 / (1 + d / SCALES**2)),
    sk.ConstantKernel(2),
]


@pytest.mark.parametrize("kernel", KERNELS)
@pytest.mark.parametrize("density", [0.015, 0.15, 3])
def test_kernels_on_dense_and_sparse_data(kernel, density):
    X, y = counts(density)
    X = sparse.csr_matrix(X) if density < 0.1 else X
    assert_agrees(DualSVC(kernel=kernel).fit(X[:60], y[:60]), X)


PROFILES = [
    lambda d: np.hypot(d, 1) + np.log10(1 + d) + np.log1p(1e-9 * d) * 1e9 + np.fabs(+d - 1),
    lambda d: np.sin(d) + np.cos(d) + np.tan(d / 100) + np.tanh(d) * np.sign(d - 1),
    lambda d: np.expm1(-1e-9 * d) * 1e9 + np.sinh(d / 50) + np.cosh(d / 50),
    lambda d: (
        np.arctan(d) + np.arcsin(np.clip(d / 4 - 1, -1, 1)) + np.arccos(np.clip(d - 2, -1, 1))
    ),
    lambda d: np.where((d > 1) & (d <= 3) | ~(d < 9), d, 2) + (d >= 2) * d**0.3 + (d != -1),
    lambda d: np.sin(d - d + 1e-300) / (d - d + 1e-300) + (1 + 3e-8) * np.exp(-d),
    lambda d: np.where(np.isnan(np.sqrt(d - 1)), 1, abs(d - 4)) + ((d > 1) + (d > 2)) * (d == d),
]


@pytest.mark.parametrize("profile", PROFILES, ids=range(len(PROFILES)))
def test_functions_in_a_users_profile(profile):
    X, y = problem(DualSVR())
    model = DualSVR(C=0.01, kernel=profile_kernel(profile)).fit(X[:30], y[:30])
    assert_agrees(model, X[30:], 1e-12)


@pytest.mark.parametrize(
    ("kernel", "offset", "atol"),
    [
        (Gaussian(), 1e9, 1e-10),
        (Gaussian([1, 2, 3]), 1e9, 1e-10),
        (Laplacian([1, 2, 3]), 1e9, 1e-10),
        (sk.Matern([1, 2, 3], nu=0.5), 1e9, 1e-10),
        (Linear(), 1e9, 1e-10),
        (Polynomial(2, 1e-5), 1e5, 1e-7),
    ],
    ids=str,
)
def test_a_large_offset(kernel, offset, atol):
    X, y = clouds(120, 3)
    assert_agrees(DualSVC(kernel=kernel).fit(X[:60] + offset, y[:60]), X + offset, atol)


def test_clusters_that_are_far_apart():
    X, y = clouds(120)
    X[::2] += 1e8
    assert_agrees(DualSVC(kernel=Gaussian()).fit(X[:60], y[:60]), X)


@pytest.mark.parametrize("dtype", [np.float32, np.int64, np.int16, np.uint8, bool])
def test_the_input_keeps_its_type_and_the_work_is_in_float64(dtype):
    X, y = clouds(120, 3, width=6)
    X = (X + 1e4 if dtype is np.float32 else abs(X).round()).astype(dtype)
    outputs = assert_agrees(DualSVC(C=1000, probability=True).fit(X[:60], y[:60]), X, 2e-7)
    assert outputs["scores"].dtype == (np.float32 if dtype is np.float32 else np.float64)


@pytest.mark.parametrize("n", [1, 2, 7, 8, 9, 50])
def test_any_number_of_rows_in_small_batches(n, monkeypatch):
    X, y = clouds(60, 3)
    model = DualSVC(probability=True).fit(X, y)
    monkeypatch.setattr(_batch, "TILE", 4 * len(model.support_))
    assert_agrees(model, X[:n])


def test_a_model_without_support_vectors():
    X, y = clouds()
    model = DualSVR(epsilon=9).fit(X, y)
    assert not len(model.support_)
    assert_agrees(model, X)


def test_a_precomputed_kernel_takes_its_values():
    X, y = clouds(90, 3)
    assert_agrees(DualSVC(kernel="precomputed").fit(bell(X[:60], X[:60]), y[:60]), bell(X, X[:60]))


def test_precomputed_kernels_take_their_stack():
    X, y = clouds(90, 3)
    stack = np.stack([bell(X, X[:60]), X @ X[:60].T], axis=-1)
    model = MultipleKernelSVC("precomputed").fit(stack[:60], y[:60])
    assert_agrees(model, stack)
    with pytest.raises(ValueError, match=r"shape \(60, 2\)"):
        to_onnx(model, stack[..., 0])


def test_wide_sparse_support_vectors_stay_sparse():
    X = sparse.random_array((60, 2**17), density=2e-4, format="csr", random_state=0)
    model = DualSVC(kernel=Gaussian() + Laplacian(20)).fit(X, np.arange(60) % 2)
    exported = to_onnx(model, X)
    assert exported.ByteSize() < 100 * X.nnz
    assert_agrees(model, X[:3], exported=exported)


MEMORY = """
import pathlib, sys, numpy as np, onnxruntime
peak = lambda: int(pathlib.Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0])
session = onnxruntime.InferenceSession(sys.stdin.buffer.read())
X = np.ones((20_000, 10))
session.run(None, {"X": X[:1]})
before = peak()
session.run(None, {"X": X})
print((peak() - before) // 1024)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="reads the size of the process from /proc")
def test_memory_does_not_grow_with_rows_times_support_vectors():
    X, y = clouds(400, width=10)
    exported = to_onnx(DualSVC(C=0.01, kernel=Gaussian() + Laplacian()).fit(X, y), X)
    command, given = [sys.executable, "-c", MEMORY], exported.SerializeToString()
    # One matrix of kernel values would take 61 MiB, and the terms of the distances 610.
    assert int(subprocess.check_output(command, input=given)) < 30


@pytest.mark.parametrize("name", ["xor", "sparse pairs", "probability", "search", "tube", "ball"])
def test_models_that_the_first_release_saved(name):
    path = Path(__file__).parents[1] / "data" / "format_1.pickle"
    model = pickle.loads(path.read_bytes())[name][0]
    assert_agrees(model, clouds(width=model.n_features_in_)[0])


@pytest.mark.parametrize(
    ("kernel", "message"),
    [
        (Gaussian() + Columns(bell, [0]), "kernel bell .* only by calling"),
        (Normalized(sk.Matern(nu=0.7)), r"kernel Matern\(.*nu=0.7"),
        (Linear() + profile_kernel(lambda d: np.interp(d, [0, 9], [1, 0])), r"Own\(\).* profile"),
        (profile_kernel(special.erfc), "Own.* calls erfc"),
        (Hamming(), r"Hamming\(\) on column 0"),
    ],
)
def test_a_kernel_that_cannot_be_exported_is_named(kernel, message):
    X, y = clouds()
    model = DualSVC(kernel=kernel).fit(X, y)
    with pytest.raises(ValueError, match=message):
        to_onnx(model, X)


@pytest.mark.parametrize("kind", [Spectrum, Mismatch, Subsequence, WeightedDegree])
def test_string_kernels_are_named(kind):
    strings, y = words()
    strings = [string[:6] for string in strings]
    in_a_frame = Columns(Normalized(kind(3)), "word"), pd.DataFrame({"word": strings})
    for kernel, X in (kind(3), strings), in_a_frame:
        with pytest.raises(ValueError, match=rf"kernel {kind.__name__}\(.*reads strings"):
            to_onnx(DualSVC(kernel=kernel).fit(X, y), X)


def test_a_model_or_input_that_cannot_be_exported_is_explained(monkeypatch):
    X, y = clouds()
    model = DualSVC().fit(X, y)
    with pytest.raises(NotFittedError):
        to_onnx(DualSVC(), X)
    with pytest.raises(ValueError, match="refit=True"):
        to_onnx(DualSVCCV(Cs=[1], kernel="rbf", refit=False).fit(X, y), X)
    with pytest.raises(ValueError, match=r"samples of shape \(3,\).* got \(2,\)"):
        to_onnx(model, X[:, :2])
    with pytest.raises(ValueError, match="Column 0 of X is text"):
        to_onnx(model, X.astype(str))
    with pytest.raises(ValueError, match="target_opset of 13"):
        to_onnx(model, X, target_opset=12)
    with pytest.raises(ValueError, match="labels"):
        to_onnx(DualSVC().fit(X, y.astype(np.uint64) << np.uint64(63)), X)
    monkeypatch.setattr(_kernel, "MAX_BYTES", 500)
    with pytest.raises(ValueError, match="limit of a file"):
        to_onnx(model, X)
