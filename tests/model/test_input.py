"""Containers, dtypes, feature names, strings and tables."""

from collections import deque

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.gaussian_process.kernels import RBF, WhiteKernel
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline

from skkernel import DualSVC, DualSVCCV, DualSVR
from skkernel.kernels import Columns, Gaussian, Laplacian, Normalized, Spectrum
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


def counts(n=40):
    X, y = clouds(n, classes=3)
    return np.maximum(np.round(20 * X + 10), 0), y


def frozen(X):
    X = X.copy()
    for array in (X.data, X.indices, X.indptr) if sparse.issparse(X) else [X]:
        array.flags.writeable = False
    return X


def untidy(X):
    """CSR with each entry split in two, stored zeros, and columns in falling order."""
    n, width = X.shape
    columns = np.tile(np.arange(width)[::-1], 2 * n)
    halves = np.hstack([X[:, ::-1] - 1, np.ones_like(X)]).ravel()
    return sparse.csr_array((halves, columns, np.arange(n + 1) * 2 * width), shape=X.shape)


def wide_indices(X):
    X = sparse.csr_array(X)
    X.indices, X.indptr = X.indices.astype(np.int64), X.indptr.astype(np.int64)
    return X


NAMES = ["a", "b", "c"]
CONTAINERS = {
    **{dtype: lambda X, dtype=dtype: X.astype(dtype) for dtype in ("f2", "f4", "u1", "i8", ">f8")},
    **{
        kind: lambda X, kind=kind: sparse.coo_array(X).asformat(kind)
        for kind in ("csr", "csc", "coo", "lil", "dok", "bsr", "dia")
    },
    "object": lambda X: X.astype(object),
    "list": lambda X: X.tolist(),
    "tuples": lambda X: tuple(map(tuple, X)),
    "fortran": np.asfortranarray,
    "strided": lambda X: X.repeat(2, 1)[:, ::2],
    "read-only": frozen,
    "sparse matrix": sparse.csr_matrix,
    "sparse uint8": lambda X: sparse.csr_array(X.astype("u1")),
    "sparse int64 indices": wide_indices,
    "sparse read-only": lambda X: frozen(sparse.csr_array(X)),
    "sparse untidy": untidy,
    "sparse untidy read-only": lambda X: frozen(untidy(X)),
    "pandas": lambda X: pd.DataFrame(X, columns=NAMES, index=np.arange(len(X))[::-1]),
    "pandas nullable": lambda X: pd.DataFrame(X, columns=NAMES).convert_dtypes(),
    "pandas numbered": lambda X: pd.DataFrame(X, columns=[5, 0, 1]),
    "polars": lambda X: pl.DataFrame(X, schema=NAMES),
    "pyarrow": lambda X: pa.table(list(X.T), NAMES),
    "nothing masked": np.ma.array,
}


def inner(A, B):
    A, B = (np.asarray(dense(M), float) for M in (A, B))
    return A @ B.T / 400


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("container", CONTAINERS)
def test_every_container_gives_the_same_model(container):
    X, y = counts()
    given = CONTAINERS[container](X)
    for kernel in "rbf", "linear", Laplacian(50), inner:
        model = exact(DualSVC, kernel=kernel, C=0.5)
        wanted = model.fit(X, y).decision_function(X)
        assert_allclose(model.fit(given, y).decision_function(given), wanted, atol=1e-6)
        assert_array_equal(np.asarray(dense(model.support_vectors_), float), X[model.support_])


@pytest.mark.parametrize("density", [0.03, 1])
def test_containers_of_large_data_give_the_very_same_model(density):
    random = np.random.default_rng(0)
    X = random.integers(1, 9, (700, 250)) * (random.random((700, 250)) < density) * 1.0
    X, y = X[np.arange(800) % 700], np.arange(800) % 2
    wanted = DualSVC(gamma=1e-3).fit(X, y).decision_function(X)
    for container in "f4", "u1", "fortran", "strided", "read-only", "csr":
        given = CONTAINERS[container](X)
        assert_array_equal(DualSVC(gamma=1e-3).fit(given, y).decision_function(given), wanted)


@pytest.mark.parametrize("kernel", ["rbf", "linear", "poly", inner])
@pytest.mark.parametrize("n", [40, 260])
def test_sparse_input_is_left_as_it_was(kernel, n):
    X, y = counts(n)
    given, before = untidy(X / 20), untidy(X / 20)
    DualSVC(kernel=kernel).fit(given, y).predict(given)
    for name in "data", "indices", "indptr":
        assert_array_equal(getattr(given, name), getattr(before, name))


@pytest.mark.parametrize("kernel", ["rbf", "linear", "precomputed"])
@pytest.mark.parametrize("machine", MACHINES)
def test_memory_mapped_input(machine, kernel, tmp_path):
    model = machine(kernel=kernel, **{"nu": 0.8} if "nu" in machine().get_params() else {})
    X, y = problem(model, 220)
    arrays = {"X": bell(X, X) if kernel == "precomputed" else X, "y": y, "w": 1 + X[:, 0] ** 2 / 9}
    wanted = values(model.fit(*arrays.values()), arrays["X"])
    for name, array in arrays.items():
        np.save(tmp_path / name, array)
    X, y, weight = (np.load(tmp_path / f"{name}.npy", mmap_mode="r") for name in arrays)
    assert_array_equal(values(model.fit(X, y, weight), X), wanted)
    assert not np.shares_memory(model.support_vectors_, X)


@pytest.mark.parametrize(
    "container",
    [
        list,
        pd.Series,
        pl.Series,
        pa.array,
        lambda y: pa.chunked_array([y[:7], y[7:]]).dictionary_encode(),
        np.ma.array,
        pd.Categorical,
        lambda y: pd.Series(y, index=np.arange(len(y))[::-1]).convert_dtypes(),
        lambda y: y.astype(object) if y.dtype.kind == "U" else y,
    ],
)
@pytest.mark.parametrize("names", [[4, 2, 9], ["x", "y", "z"]])
def test_containers_of_labels_and_weights(container, names):
    X, codes = clouds(classes=3)
    y, weight = np.array(names)[codes], 1 + np.arange(60) % 3
    wanted = DualSVC().fit(X, y, weight).predict(X)
    got = DualSVC().fit(X, container(y), container(weight)).predict(X)
    assert got.tolist() == wanted.tolist()


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame, pa.table])
@pytest.mark.parametrize(
    "kernel", ["rbf", "linear", Gaussian(), RBF(), bell, Columns(Gaussian(), [0, 1])], ids=str
)
def test_feature_names_are_checked(kernel, frame):
    X, y = clouds()
    named = frame(dict(zip(NAMES, X.T, strict=True)))
    for model in DualSVC(kernel=kernel), DualSVCCV(kernel=kernel, Cs=[1], cv=2):
        model.fit(named, y)
        assert (model.feature_names_in_.tolist(), model.n_features_in_) == (NAMES, 3)
        with pytest.raises(ValueError, match="same order"):
            model.predict(frame({name: named[name] for name in "bac"}))
        with pytest.warns(UserWarning, match="does not have valid feature names"):
            assert_array_equal(model.predict(X), model.predict(named))
        assert not hasattr(model.fit(X, y), "feature_names_in_")
        for narrow in [X[:, :1]] if kernel is bell else [X[:, :1], X[:, :2]]:  # a series may vary
            with pytest.raises(ValueError, match="expecting 3 features"):
                model.predict(narrow)


def test_feature_names_of_a_precomputed_kernel_are_checked():
    X, y = clouds()
    K = pd.DataFrame(bell(X, X)).add_prefix("row")
    model = DualSVC(kernel="precomputed").fit(K, y)
    with pytest.raises(ValueError, match="same order"):
        model.predict(K.iloc[:, ::-1])


def test_a_callable_on_one_column_checks_its_width():
    X, y = clouds()
    model = DualSVC(kernel=lambda A, B: A[:, :1] @ B[:, :1].T).fit(X[:, :1], y)
    assert model.n_features_in_ == 1
    with pytest.raises(ValueError, match="expecting 1 features"):
        model.predict(X)


TEXTS = [
    list,
    tuple,
    np.array,
    pd.Series,
    pl.Series,
    pa.array,
    deque,
    lambda s: pd.DataFrame({"dna": s}),
]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("machine", MACHINES)
def test_strings_equal_their_precomputed_kernel(machine):
    (X, y), Z, kernel = words(), words(90, seed=1)[0], Normalized(Spectrum(2))
    wanted = values(exact(machine, kernel="precomputed").fit(kernel(X), y), kernel(Z, X))
    for container in TEXTS:
        model = exact(machine, kernel=kernel).fit(container(X), y)
        assert_allclose(values(model, container(Z)), wanted, atol=1e-6)
        assert np.ravel(model.support_vectors_).tolist() == [X[i] for i in model.support_]


@pytest.mark.filterwarnings("ignore:X (has|does not have valid) feature names")
def test_strings_may_change_container_between_fit_and_predict():
    X, y = words()
    wanted = DualSVC(kernel=Spectrum(2)).fit(X, y).decision_function(X)
    containers = [list, lambda s: np.array(s)[:, None], lambda s: pl.DataFrame({"dna": s})]
    for first in containers:
        model = DualSVC(kernel=Spectrum(2)).fit(first(X), y)
        for second in containers:
            assert_allclose(model.decision_function(second(X)), wanted)


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame, pa.table])
@pytest.mark.parametrize("machine", MACHINES)
def test_mixed_frames_equal_their_precomputed_kernel(machine, frame):
    (columns, y), kernel = table(), table_kernel()
    X, Z = frame(columns), frame(table(90, seed=1)[0])
    wanted = values(exact(machine, kernel="precomputed").fit(kernel(X), y), kernel(Z, X))
    model = exact(machine, kernel=kernel).fit(X, y)
    assert_allclose(values(model, Z), wanted, atol=1e-6)
    assert np.array(model.support_vectors_["note"]).tolist() == [
        columns["note"][i] for i in model.support_
    ]


@pytest.mark.parametrize("kind", [set, list, dict.fromkeys])
def test_a_callable_takes_samples_of_any_kind(kind):
    def overlap(A, B):
        return [[len(set(a) & set(b)) for b in B] for a in A]

    y = np.arange(18) % 2
    X = [kind(["spam" if label else "ham", *range(i % 4)]) for i, label in enumerate(y)]
    assert cross_val_score(make_pipeline(DualSVC(kernel=overlap)), X, y, cv=3).min() == 1


def test_a_fitted_model_owns_its_data_and_its_kernel():
    (X, y), kernel = clouds(), Gaussian()
    Z = X.copy()
    model = DualSVR(kernel=kernel, epsilon=0).fit(X, y)
    wanted = DualSVR(kernel=Gaussian(), epsilon=0).fit(Z, y).predict(Z)
    X[:], kernel.sigma = 0, 9.0
    assert_array_equal(model.predict(Z), wanted)


def test_prediction_evaluates_the_support_vectors_only():
    (X, y), seen = clouds(), []

    def kernel(A, B):
        seen.append(len(A) * len(B))
        return A @ B.T

    model = DualSVC(kernel=kernel).fit(X + 3 * y[:, None], y)
    seen.clear()
    model.predict(X[:7])
    assert sum(seen) == 7 * len(model.support_) < 7 * 20


def test_white_noise_counts_as_zero():
    X, y = clouds()
    wanted = DualSVC(kernel=RBF()).fit(X, y).decision_function(X)
    assert_allclose(DualSVC(kernel=RBF() + WhiteKernel()).fit(X, y).decision_function(X), wanted)


@pytest.mark.parametrize("dtype", [float, int, object])
def test_a_masked_entry_is_missing(dtype):
    (X, y), hide = counts(), lambda values: np.ma.array(values, dtype, mask=values == values.max())
    fitted = DualSVR().fit(X, y)
    for attempt in (
        lambda: DualSVR().fit(hide(X), y),
        lambda: DualSVR().fit(list(hide(X)), y),
        lambda: DualSVR(kernel=Columns(Gaussian(), [0, 1, 2])).fit(hide(X), y),
        lambda: DualSVR(kernel="precomputed").fit(hide(X @ X.T), y),
        lambda: DualSVR().fit(X, hide(y)),
        lambda: DualSVC().fit(X, hide(y)),
        lambda: DualSVCCV().fit(X, hide(y)),
        lambda: DualSVC().fit(X, y, hide(y + 1)),
        lambda: fitted.predict(hide(X)),
        lambda: Gaussian()(hide(X)),
    ):
        with pytest.raises(ValueError, match=r"NaN|missing"):
            attempt()
    model = DualSVR(kernel=lambda A, B: inner(*(np.nan_to_num(M.astype(float)) for M in (A, B))))
    wanted = model.fit(hide(X).filled(0), y).predict(hide(X).filled(0))
    assert_allclose(model.fit(hide(X), y).predict(hide(X)), wanted)


@pytest.mark.parametrize("y", [["a", "b", None, "b"], [0, 1, None, 1]])
@pytest.mark.parametrize(
    "container", [list, pl.Series, pd.array, lambda y: pa.chunked_array([y]).dictionary_encode()]
)
def test_a_missing_label_is_refused(container, y):
    with pytest.raises(ValueError, match="y contains NaN"):
        DualSVC().fit(np.eye(4), container(y))


@pytest.mark.parametrize("shift", [-1, 1])
def test_sparse_indices_outside_the_shape_are_refused(shift):
    X, y = sparse.csr_array(np.eye(6)), np.arange(6) % 2
    wrong = sparse.csr_array((X.data, X.indices + shift, X.indptr), shape=X.shape)
    for kernel in "rbf", Columns(Gaussian(), [0, 5]):
        model = DualSVC(kernel=kernel).fit(X, y)
        with pytest.raises(ValueError, match="must count from 0"):
            model.predict(wrong)
        with pytest.raises(ValueError, match="must count from 0"):
            model.fit(wrong, y)
