"""Choosing columns, missing values and categories."""

from datetime import UTC, date, datetime, timedelta
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.compose import make_column_selector

from skkernel.kernels import Columns, Gaussian, Hamming, Linear, Spectrum
from skkernel.kernels._scope import formula_of
from skkernel.kernels._tree import freeze

DATA = {"a": [1.0, 2.0, 4.0], "city": ["x", "y", "x"], "b": [3, 0, 1], "gap": [1.0, None, 2.0]}
NUMBERS = np.array([DATA["a"], DATA["b"]]).T
FRAMES = pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame, pa.table])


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
    assert len(formula_of(kernel, NUMBERS).statistics) == 2


@pytest.mark.parametrize("kernel", [Gaussian(), Spectrum()], ids=repr)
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
    with pytest.raises(ValueError, match="'gap' has missing"):
        Columns(kernel, "gap")(X)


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
        (Columns(Linear(), 1), np.ma.masked_equal([[1, 7]], 7), "Column 1 has missing"),
        (Hamming(), [["a", "b"], ["a"]], "same number of columns"),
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


def spellings(values, pandas=(), polars=(), arrow=()):
    """One column in many containers."""
    series = [pd.Series(values, dtype=dtype) for dtype in (object, *pandas)]
    series.append(series[0].astype("category"))
    arrays = [pa.array(values, dtype) for dtype in arrow]
    arrays += [array.dictionary_encode() for array in arrays]
    series += [pd.Series(pd.arrays.ArrowExtensionArray(array)) for array in arrays]
    columns = [pl.Series(values, dtype=dtype) for dtype in polars]
    frames = [column.to_frame() for column in series + columns]
    frames += [pa.table({"c": array}) for array in arrays]
    return [values, [[value] for value in values], *series, *columns, *arrays, *frames]


def masked(values, dtype):
    """The last value is hidden, and equals the first."""
    return np.ma.array(np.array([*values, values[0]], dtype), mask=[0] * len(values) + [1])


BIG, TIMES = [2**60, 2**60 + 1], [datetime(2020, 1, 1), datetime(2020, 1, 1, 0, 0, 1)]
ZONED = [time.replace(tzinfo=UTC) for time in TIMES]
SPANS = [timedelta(days=1), timedelta(seconds=1)]
# In each, two different categories and a missing one.
CATEGORIES = {
    "large": [
        *spellings([*BIG, None], ["Int64", "UInt64"], [pl.Int64, pl.UInt64], [pa.uint64()]),
        pd.array([*BIG, None], "Int64"),
        pd.Categorical([*BIG, None]),
        [*BIG, np.nan],
        [*map(np.uint64, BIG), np.nan],
        masked(BIG, "u8"),
    ],
    "huge": [
        *spellings([10**30, 10**30 + 1, None]),
        [Decimal(10**30), str(10**30 + 1), pd.NA],
        pl.DataFrame({"c": [10**30, 10**30 + 1, None]}, {"c": pl.Int128}),
    ],
    "tenths": [
        *spellings([0.1, 2.7, None], ["f4", "Float32"], [pl.Float32], [pa.float32(), pa.float64()]),
        np.float32([0.1, 2.7, np.nan]).astype(float),
        [Decimal("0.10"), Decimal("2.7"), Decimal("NaN")],
        ["0.1", "2.7", np.ma.masked],
        masked([0.1, 2.7], "f4"),
    ],
    "truth": [
        *spellings([True, False, None], ["boolean"], [pl.Boolean], [pa.bool_()]),
        masked([1, 0], "u1"),
        list(masked([1, 0], "i8")[:, None]),
    ],
    "text": [
        *spellings(["nan", "None", None], ["string"], [pl.String, pl.Categorical], [pa.string()]),
        masked(["nan", "None"], "U4"),
    ],
    "times": [
        *spellings([*TIMES, None], ["M8[s]", "M8[ns]"], [pl.Datetime("ms")], [pa.timestamp("us")]),
        *spellings([*ZONED, None], ["M8[ns, Asia/Tokyo]"], [], [pa.timestamp("s", "Asia/Tokyo")]),
        pl.Series([*ZONED, None]).dt.convert_time_zone("America/Lima"),
        [date(2020, 1, 1), np.datetime64(TIMES[1], "ns"), pd.NaT],
        masked(TIMES, "M8[s]"),
    ],
    "spans": [
        *spellings([*SPANS, None], ["m8[s]", "m8[ns]"], [pl.Duration("ns")], [pa.duration("ms")]),
        [np.timedelta64(1, "D"), pd.Timedelta("1s"), pd.NaT],
    ],
    "nanoseconds": spellings([pd.Timestamp(1), pd.Timestamp(2), None], ["M8[ns]"]),
}


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("kind", CATEGORIES)
def test_categories_keep_their_identity(kind):
    for X in CATEGORIES[kind]:
        assert_array_equal(Hamming()(CATEGORIES[kind][0], X), np.eye(3), err_msg=repr(X))
        assert_array_equal(Hamming()(X), np.eye(3), err_msg=repr(X))


def test_masked_records_and_rows_that_are_series():
    records = np.ma.array([(1, 2), (1, 2)], "i4, i4", mask=[(0, 0), (0, 1)])
    assert_array_equal(Hamming()(records), np.eye(2))
    assert_array_equal(Hamming()([pd.Series(["a", 1]), pd.Series(["a", 2])]), [[1, 0.5], [0.5, 1]])


def test_close_categories_differ():
    numbers = [0.1, 0.1 + 1e-12, 2.0**30, 1073741800, 1e300, np.inf, 2**60 + 1, 2.0**60]
    others = [timedelta(seconds=5), 5, "05", object(), object(), (1, 2), b"5"]
    for values in numbers, others:
        assert_array_equal(Hamming()([[value] for value in values]), np.eye(len(values)))


def test_hamming_needs_equally_many_columns():
    with pytest.raises(ValueError, match="1 columns with 2"):
        Hamming()([["a", "b"]], [["a"]])
