"""What the displays and the bound have in common."""

import sys

import numpy as np
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose

from skkernel import DualSVC, DualSVCCV
from skkernel.inspection import BoundaryDisplay, GramDisplay, SearchDisplay, radius_margin_bound
from skkernel.kernels import Columns, Gaussian, Linear
from tests.inspection.common import MOONS


def test_without_matplotlib(monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    with pytest.raises(ImportError, match=r'pip install "\.\[plot\]"'):
        GramDisplay.from_kernel(Linear(), [[1.0]])


def test_an_arrow_table_with_underflow_as_an_error():
    X, y = MOONS
    table, kernel = pa.table({"u": X[:, 0], "v": X[:, 1]}), Columns(Gaussian(0.05), ["u", "v"])
    with np.errstate(all="raise"):
        search = DualSVCCV(kernel=kernel, Cs=[1], cv=2).fit(table, y)
        boundary = BoundaryDisplay.from_estimator(search, table, y, grid_resolution=21)
        gram = GramDisplay.from_kernel(kernel, table, y).gram
        bound = radius_margin_bound(search, table, y)
        SearchDisplay.from_estimator(search)
    plain = DualSVC(kernel=Gaussian(0.05)).fit(X, y)
    leads = BoundaryDisplay.from_estimator(plain, X, y, grid_resolution=21).leads
    assert_allclose(boundary.leads, leads, atol=1e-6)
    assert boundary.feature_names == ["u", "v"]
    assert_allclose(gram, GramDisplay.from_kernel(plain.kernel_, X, y).gram, atol=1e-9)
    assert_allclose(bound, radius_margin_bound(plain, X, y), rtol=1e-5)
