"""Choosing columns, missing values and categories."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.compose import make_column_selector

from skkernel._pairwise._formula import Formula
from skkernel.kernels import Columns, Gaussian, Hamming, Linear, Spectrum
from skkernel.kernels._tree import freeze

DATA = {"a": [1.0, 2.0, 4.0], "city": ["x", "y", "x"], "b": [3, 0, 1], "gap": [1.0, None, 2.0]}
NUMBERS = np.array([DATA["a"], DATA["b"]]).T
FRAMES = pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame])


@FRAMES
@pytest.mark.parametrize(
    "columns",
    [
        ["a", "b"],
        [0, -2],
        ("b", 0),
        pd.Index(["a", "b"]),
        np.array([0, 2]),
        [True, False, True, False],
        slice(0, None, 2),
        lambda X: ["a", "b"],
    ],
)
def test_ways_to_choose_columns(frame, columns):
    assert_allclose(Columns(Linear(), columns)(frame(DATA)), NUMBERS @ NUMBERS.T)


def test_arrays_are_chosen_from_by_position():
    expected = np.outer(DATA["b"], DATA["b"])
    assert_allclose(Columns(Linear(), 1)(sparse.csr_array(NUMBERS)), expected)
    kernel = Columns(Linear(), [2]) * Columns(Hamming(), 1)
    assert_allclose(kernel(pd.DataFrame(DATA).to_numpy()), expected)


def test_a_selector_is_called_once_on_the_training_data():
    X = pd.DataFrame(DATA).astype({"city": "category"})
    kernel = 2 * Columns(Hamming(), make_column_selector(dtype_include="category"))
    frozen = freeze(kernel, X)
    assert frozen.k2.columns == ["city"]
    assert callable(kernel.k2.columns)
    assert_array_equal(frozen(pd.DataFrame(DATA), X), kernel(X))


def test_a_selector_returns_names_even_if_they_are_integers():
    X = pd.DataFrame({1: DATA["a"], 0: DATA["city"]})
    kernel = Columns(Linear(), make_column_selector(dtype_include="number"))
    assert_allclose(kernel(X), np.outer(DATA["a"], DATA["a"]))


@FRAMES
def test_nested_columns_and_callables(frame):
    def same(A, B):
        return np.equal.outer(A, B)

    inner = Columns(Linear(), lambda X: [1]) * Columns(same, "city")
    kernel = freeze(Columns(inner, ["city", "a"]), frame(DATA))
    assert_array_equal(kernel(frame(DATA)), [[1, 0, 4], [0, 4, 0], [4, 0, 16]])


def test_terms_on_the_same_columns_share_a_statistic():
    kernel = Columns(Gaussian(1), [0]) + Columns(Gaussian(2), [0]) + Columns(Gaussian(1), [1])
    assert len(Formula(kernel, NUMBERS).statistics) == 2


@pytest.mark.parametrize("kernel", [Gaussian(), Hamming(), Spectrum()], ids=repr)
@pytest.mark.parametrize(
    "X",
    [
        *[pd.DataFrame({"gap": [1, None]}, dtype=t) for t in (float, "Int64", object, "category")],
        *[pd.DataFrame({"gap": ["a", None]}, dtype=t) for t in ("string", "category")],
        *[pd.DataFrame({"gap": ["a", gap]}, dtype=object) for gap in (pd.NA, pd.NaT, np.nan)],
        *[pl.DataFrame({"gap": v}) for v in ([1, None], [1.0, np.nan], ["a", None], [True, None])],
    ],
)
def test_a_missing_value_names_its_column(kernel, X):
    with pytest.raises(ValueError, match="'gap' has missing"):
        Columns(kernel, ["gap"])(X)


@pytest.mark.parametrize(
    ("kernel", "X", "message"),
    [
        (Columns(Linear(), "z"), pd.DataFrame(DATA), "no column 'z'"),
        (Columns(Linear(), "city"), pd.DataFrame(DATA), "'city' must hold finite numbers"),
        (Columns(Linear(), "a"), NUMBERS, "must be a frame"),
        (Columns(Linear(), 2), NUMBERS, "no column at position 2"),
        (Columns(Linear(), [True]), NUMBERS, "mask has 1"),
        (Columns(Linear(), [False, False]), NUMBERS, "no column"),
        (Columns(Linear(), lambda X: []), NUMBERS, "non-empty"),
        (Columns(Linear(), 1), [[1, np.nan]], "Column 1 has missing"),
        (Columns(Linear(), 1), [[1, np.inf]], "Column 1 must hold finite"),
        (Hamming(), pd.DataFrame(DATA), "'gap' has missing"),
        (Hamming(), sparse.csr_array(NUMBERS), "sparse"),
        (Hamming(), pd.DataFrame({"tags": [["a"], ["b"]]}), "'tags' must hold strings or numbers"),
    ],
)
def test_errors(kernel, X, message):
    with pytest.raises(ValueError, match=message):
        kernel(X)


def test_categories_match_however_they_are_stored():
    stored = [
        [1, 0, 1],
        [True, False, True],
        ["1.0", "0.0", "1.0"],
        pd.DataFrame({"c": [1, "0", 1.0]}),
        pd.DataFrame({"c": pd.Categorical([1, 0, 1], categories=[5, 1, 0])}),
        pl.DataFrame({"c": ["1", "0", "1"]}, schema={"c": pl.Categorical}),
    ]
    for A in stored:
        for B in stored:
            assert_array_equal(Hamming()(A, B), [[1, 0, 1], [0, 1, 0], [1, 0, 1]])
    assert_array_equal(Hamming()(["v1.0", "v1", 2**60, 2**60 + 1]), np.eye(4))


def test_dates_match_in_any_unit():
    days = np.array(["2020-01-01", "2020-01-02"], "M8[D]")
    assert_array_equal(Hamming()(days, days.astype("M8[ns]")), np.eye(2))


def test_hamming_needs_equally_many_columns():
    with pytest.raises(ValueError, match="1 columns with 2"):
        Hamming()([["a", "b"]], [["a"]])
