"""Samples that are not numbers reach a kernel as they were passed, also after saving."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

from skkernel import DualSVC, DualSVR
from skkernel.kernels import Hamming, Normalized, WeightedSum, check_kernel
from tests.common import bell, clouds, dense, exact, values
from tests.kernels.test_tables import CATEGORIES


class Bag(tuple):
    pass


ROWS = np.random.default_rng(0).integers(0, 4, (20, 3))
RAGGED = [row[: 1 + i % 3] for i, row in enumerate(ROWS.tolist())]
SAMPLES = {
    **{dtype: ROWS.astype(dtype) for dtype in ("?", "u1", "i4", "f4", "c8", "U1", "M8[D]", "O")},
    "missing": np.where(ROWS, ROWS, np.nan),
    "images": ROWS.reshape(20, 3, 1).astype("u1"),
    "tokens": ROWS.astype(str).tolist(),
    "gaps": [[cell or None for cell in row] for row in ROWS.tolist()],
    "ragged lists": RAGGED,
    "ragged tuples": [tuple(row) for row in RAGGED],
    "ragged arrays": [np.array(row, "i2") for row in RAGGED],
    "sequences": [Bag(row) for row in ROWS.tolist()],
    "strings": [str(row) for row in RAGGED],
}


@pytest.mark.parametrize("case", SAMPLES)
def test_a_function_gets_the_samples_as_they_were_passed(case):
    given, y = SAMPLES[case], np.arange(20) % 2
    known = {(type(sample), repr(sample)): ROWS[i] for i, sample in enumerate(given)}

    def kernel(A, B):
        assert type(A) is type(B) is type(given)
        return bell(*(np.array([known[type(s), repr(s)] for s in side]) for side in (A, B)))

    K = kernel(given, given)
    wanted = exact(DualSVC, kernel="precomputed").fit(K, y).decision_function(K)
    for wrapped in kernel, Normalized(kernel), WeightedSum([("only", kernel)]):
        assert check_kernel(wrapped, given)
        model = exact(DualSVC, kernel=wrapped).fit(given, y)
        model.support_vectors_ = pickle.loads(pickle.dumps(model.support_vectors_))
        assert_allclose(model.decision_function(given), wanted, atol=1e-6)
        for i in range(3):
            assert_allclose(model.decision_function(given[i : i + 1]), wanted[i], atol=1e-6)
            assert_allclose(Normalized(wrapped)(given, given[i : i + 1])[:, 0], K[i])


def test_a_function_compares_series_of_other_lengths():
    def kernel(A, B):
        return bell(*(np.array([[np.mean(s), np.max(s)] for s in side]) for side in (A, B)))

    (X, y), Z = clouds(), np.arange(10.0).reshape(2, 5) / 9
    reference = exact(DualSVC, kernel="precomputed").fit(kernel(X, X), y)
    for given in X, X.tolist():
        model = exact(DualSVC, kernel=kernel).fit(given, y)
        for new in Z, Z.tolist(), [[1.0], [0.5, 2.0]]:
            wanted = reference.decision_function(kernel(new, X))
            assert_allclose(model.decision_function(new), wanted, atol=1e-6)


@pytest.mark.parametrize("container", [np.array, sparse.csr_array])
def test_a_function_fitted_on_float64_gets_float64(container):
    def kernel(A, B):
        return dense(A @ B.T) * np.outer(dense(A * A).sum(axis=1), dense(B * B).sum(axis=1)) / 1e9

    X, y = clouds(40, classes=3)
    X = np.maximum(np.round(20 * X + 10), 0)
    model = DualSVC(kernel=kernel).fit(container(X), y)
    assert_allclose(values(model, container(X.astype("u1"))), values(model, container(X)))


def test_rows_of_numbers_reach_a_function_as_an_array():
    X, y = clouds()
    model = DualSVC(kernel=lambda A, B: A[:, :2] @ B[:, :2].T)
    wanted = model.fit(X, y).decision_function(X)
    assert_array_equal(model.fit(X.tolist(), y).decision_function(X.tolist()), wanted)


@pytest.mark.parametrize("kind", CATEGORIES)
def test_categories_survive_saving(kind):
    for X in CATEGORIES[kind]:
        model = DualSVR(kernel=Hamming(), C=99, epsilon=0, tol=1e-8).fit(X, [1, 2, 4])
        loaded = pickle.loads(pickle.dumps(model))
        assert_allclose(loaded.predict(X), [1, 2, 4], atol=1e-5, err_msg=repr(X))


def nothing(A, B):
    return np.zeros((len(A), len(B)))


def typed_frames():
    times = pd.date_range("2020-01-01", periods=4, tz="Asia/Tokyo")
    columns = {
        "big": pd.array([2**63 + 1, None, 1, 2], "UInt64"),
        "small": np.arange(4, dtype="u1"),
        "real": np.float32([0.1, np.nan, 1, 2]),
        "flag": pd.array([True, None, False, True]),
        "text": pd.array(["a", None, "b", "c"], "string"),
        "when": times,
        "lists": [["a"], [], ["b", "c"], ["d"]],
    }
    plain = pd.DataFrame(columns)
    grades = pd.Categorical(["b", None, "a", "b"], ["c", "b", "a"], ordered=True)
    rich = plain.assign(grade=grades, bin=pd.cut([1, 2, 3, 4], 2), any=[None, np.nan, 1, "1"])
    enum = pl.Series(["b", None, "a", "b"], dtype=pl.Enum(["c", "b", "a"]))
    return [
        rich.set_index(times),
        rich.set_index(["small", "text"]),
        pl.from_pandas(plain).with_columns(grade=enum),
        pa.table(pl.from_pandas(plain.drop(columns=["text", "lists"]))),
    ]


@pytest.mark.parametrize("X", typed_frames())
def test_a_function_sees_the_same_frame_after_saving(X):
    model = DualSVC(kernel=nothing).fit(X, [0, 1, 0, 1])
    before, after = model.support_vectors_, pickle.loads(pickle.dumps(model)).support_vectors_
    assert len(before) == 4
    if isinstance(X, pd.DataFrame):
        pd.testing.assert_frame_equal(after, X.iloc[model.support_], check_freq=False)
    else:
        assert after.schema == X.schema
        assert after.equals(before)
