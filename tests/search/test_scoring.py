"""Metadata reaches a scorer by position, in the container that it came in."""

import numpy as np
import pandas as pd
import polars as pl
import pytest

from skkernel._search._scoring import _at

VALUES = [10, 11, 12, 13]


@pytest.mark.parametrize(
    "metadata",
    [
        VALUES,
        np.array(VALUES),
        pd.Series(VALUES, index=[3, 2, 1, 0]),
        pd.DataFrame({"a": VALUES}, index=[3, 2, 1, 0]),
        pl.Series(VALUES),
        pl.DataFrame({"a": VALUES}),
    ],
)
def test_metadata_is_taken_by_position(metadata):
    taken = _at(metadata, np.array([3, 0]), 4)
    assert type(taken) is type(metadata)
    assert np.ravel(np.asarray(taken)).tolist() == [13, 10]
    assert _at(metadata, np.array([3, 0]), 5) is metadata
