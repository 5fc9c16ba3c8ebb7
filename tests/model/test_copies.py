"""Copies of a row become one variable, and rows that a kernel can tell apart do not."""

import tracemalloc

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.metrics.pairwise import rbf_kernel

from skkernel import DualSVC
from skkernel._model._input import as_input
from skkernel._model._training import TrainingSet
from skkernel.kernels import Columns, Gaussian, Hamming, Normalized, Spectrum
from tests.common import bell, clouds

X, Y = clouds(90)
CODES = np.digitize(X, [-1, -0.3, 0.3, 1])
TEXTS = np.array(["".join("abcde"[code] for code in row) * 2 for row in CODES])
MIXED = Columns(Gaussian(), ["x"]) + Columns(Hamming(), ["text"])


def overlap(A, B):
    return [[len(set(a) & set(b)) for b in B] for a in A]


def gapped(A, B):
    return bell(np.nan_to_num(A), np.nan_to_num(B))


def columns(rows):
    return {"id": np.arange(len(rows)), "x": X[rows, 0], "text": TEXTS[rows].tolist()}


# Each kernel, and its input for some rows.
CASES = {
    "columns": (Columns(Gaussian(), [1, 2]), lambda i: np.column_stack([np.arange(len(i)), X[i]])),
    "sparse": (Columns(Gaussian(), [1, 2]), lambda i: sparse.csr_array(X[i])),
    "wide": (Gaussian(5), lambda i: np.tile(X[i], 40)),
    "pandas": (MIXED, lambda i: pd.DataFrame(columns(i))),
    "polars": (MIXED, lambda i: pl.DataFrame(columns(i))),
    "pyarrow": (MIXED, lambda i: pa.table(columns(i))),
    "strings": (Normalized(Spectrum(2)), lambda i: TEXTS[i].tolist()),
    "categories": (Hamming(), lambda i: [[c or None for c in row] for row in CODES[i].tolist()]),
    "function": (gapped, lambda i: np.where(X[i] > 1, np.nan, X[i])),
    "tokens": (overlap, lambda i: [list(text) for text in TEXTS[i]]),
}


@pytest.mark.parametrize("case", [*CASES, "precomputed"])
def test_weights_equal_repeats_in_probabilities(case):
    every, weight = np.arange(len(Y)), 1 + np.arange(len(Y)) % 3
    found = []
    for rows, given in (every, weight), (every.repeat(weight), None):
        if case in CASES:
            kernel, train, test = CASES[case][0], CASES[case][1](rows), CASES[case][1](every)
        else:
            kernel, train, test = case, rbf_kernel(X[rows]), rbf_kernel(X, X[rows])
        model = DualSVC(
            kernel=kernel, C=10, tol=1e-8, probability=True, random_state=0, solver="cvxopt"
        )
        found.append(model.fit(train, Y[rows], given).predict_proba(test))
    assert_allclose(*found, atol=1e-5)


def first_rows(kernel, samples, y=None):
    samples = as_input(kernel, samples)
    n = samples.shape[0]
    return TrainingSet.of(samples, np.zeros(n) if y is None else y, np.ones(n), kernel).rows


@pytest.mark.parametrize("container", [np.asarray, np.asfortranarray, sparse.csr_array])
@pytest.mark.parametrize(("n", "width"), [(300, 3), (100_000, 4), (20_000, 21)])
def test_all_equal_vectors_are_found(n, width, container):
    random = np.random.default_rng(0)
    # Rows come with their negatives, and so do targets. The two zeros are equal.
    table = random.integers(-4, 5, (n // 6, width + 1)) * 1.0
    table = table[random.integers(len(table), size=n)] * random.choice([-1, 1], (n, 1))
    wanted = np.sort(np.unique(table + 0.0, axis=0, return_index=True)[1])
    assert_array_equal(first_rows("rbf", container(table[:, 1:]), table[:, 0]), wanted)


@pytest.mark.parametrize("n", [90, 90_000])
def test_a_row_without_weight_must_be_finite_too(n):
    Z, y, weight = np.ones((n, 2)), np.arange(n) % 2, np.arange(n) < n - 1
    Z[-1, 0] = np.nan
    with pytest.raises(ValueError, match="X contains NaN"):
        DualSVC().fit(Z, y, weight)


def test_what_a_function_can_tell_apart_stays_apart():
    class Alike:
        __eq__, __hash__ = lambda self, other: True, lambda self: 0

    loop = []
    loop.append(loop)
    samples = [1, 1.0, True, "1", 0.0, -0.0, (1,), [1], {1: 2}, {1: 3}, Alike(), Alike(), loop]
    samples += [np.zeros(2), np.zeros((2, 1)), np.zeros(2, int), 2**60, 2**60 + 1]
    assert_array_equal(first_rows(overlap, samples * 2), np.arange(len(samples)))
    frame = pd.DataFrame({"x": [0, 0, 0]}, index=[5, 6, 5])
    assert_array_equal(first_rows(overlap, frame), [0, 1])
    assert_array_equal(first_rows(Hamming(), frame), [0])
    assert_array_equal(first_rows(Hamming(), frame, np.array([0, 0, 1])), [0, 2])


def test_an_outlier_does_not_hide_differences_in_a_precomputed_kernel():
    Z = np.array([[1, 2], [1, 3], [1e17, 0], [1, 2]])
    assert_array_equal(first_rows("precomputed", Z @ Z.T), [0, 1, 2])


def test_empty_columns_cost_nothing():
    places = np.random.default_rng(0).integers(2**24, size=(50, 4))[np.arange(100) % 50]
    S = sparse.csr_array((np.ones(400), places.ravel(), np.arange(101) * 4), shape=(100, 2**24))
    tracemalloc.start()
    data = TrainingSet.of(S, np.zeros(100), np.ones(100), "rbf")
    variance, peak = data.variance(), tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2**20
    assert_array_equal(data.rows, np.arange(50))
    assert_allclose(variance, 2**-22 * (1 - 2**-22))


@pytest.mark.parametrize("n", [90, 90_000])
@pytest.mark.parametrize("offset", [0, 5, 1e9])
def test_variance(offset, n):
    (Z, y), weight = clouds(n), np.arange(n) % 3
    data = TrainingSet.of(Z + offset, y, weight.astype(float), "rbf")
    assert_allclose(data.variance(), (Z + offset - offset).repeat(weight, 0).var(), rtol=1e-12)
