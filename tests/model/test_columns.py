"""A model keeps and needs only the columns that its kernel reads."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.compose import make_column_selector
from sklearn.model_selection import GridSearchCV

from skkernel import DualSVC, DualSVCCV, DualSVR, MultipleKernelSVC
from skkernel.inspection import BoundaryDisplay, GramDisplay, radius_margin_bound
from skkernel.kernels import Columns, Gaussian, Hamming, Linear, Normalized, WeightedSum
from tests.common import MACHINES, bell, clouds, values

X, Y = clouds()
DATA = {"u": X[:, 0], "private": [f"secret{i}" for i in range(len(Y))], "v": X[:, 1]}
FRAMES = pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame, pa.table])
BY_NAME = {
    "names": Columns(Gaussian(), ["v", "u"]),
    "function": Columns(bell, ["u", "v"]),
    "selector": Columns(Gaussian(), lambda X: ["u", "v"]),
    "sum": 2 * Columns(Linear(), "u") + Normalized(Columns(Gaussian(), ["v"])) ** 2 + 1,
    "nested": Columns(Columns(Gaussian(), [0, 2]), ["v", "private", "u"]),
    "no weight": WeightedSum(
        [("a", Columns(Gaussian(), ["u", "v"])), ("b", Columns(Hamming(), "private"))], [1, 0]
    ),
}
BY_POSITION = {
    "positions": Columns(Gaussian(), [0, -1]),
    "linear": Columns(Linear(), [0, -1]),
    "mask": Columns(Gaussian(), [True, False, True]),
    "slice": Columns(Gaussian(), slice(None, None, 2)),
    "nested positions": Columns(Columns(Gaussian(), [0, 2]), slice(None, None, -1)),
}


def check_kept(model, given, secret):
    """Returns the model after saving, and the values that it must give."""
    wanted, vectors = values(model, given), model.support_vectors_
    assert secret not in pickle.dumps(vectors)
    loaded = pickle.loads(saved := pickle.dumps(model.set_params(kernel=model.kernel_)))
    assert secret not in saved
    K = model.kernel_(given)[model.support_]
    assert_allclose(model.kernel_(vectors), K[:, model.support_], atol=1e-12)
    assert_allclose(loaded.kernel_(loaded.support_vectors_, given), K, atol=1e-12)
    assert_allclose(values(loaded, given), wanted)
    return loaded, wanted


@pytest.mark.filterwarnings("error")
@FRAMES
@pytest.mark.parametrize("case", BY_NAME | BY_POSITION)
def test_frames(case, frame):
    model = DualSVC(kernel=(BY_NAME | BY_POSITION)[case]).fit(frame(DATA), Y)
    loaded, wanted = check_kept(model, frame(DATA), b"secret")
    for names in ["u", "v"], ["v", "u"], *[["other", "v", "u"]] * (case in BY_NAME):
        given = frame({name: DATA.get(name, Y) for name in names})
        assert_allclose(values(model, given), wanted)
        assert_allclose(values(loaded, given), wanted)
    with pytest.raises(ValueError, match="no column 'v'"):
        model.predict(frame({"u": DATA["u"], "private": DATA["private"]}))


@FRAMES
@pytest.mark.parametrize("case", ["names", "function", "nested", "positions", "linear"])
def test_inspection_needs_no_other_columns(case, frame):
    plt = pytest.importorskip("matplotlib.pyplot")
    model = DualSVC(kernel=(BY_NAME | BY_POSITION)[case], tol=1e-8).fit(frame(DATA), Y)
    plain = DualSVC(kernel=model.kernel_.kernel if case != "nested" else Gaussian(), tol=1e-8)
    plain.fit(X[:, :2], Y)
    given = frame({name: DATA[name] for name in "uv"})
    wanted = radius_margin_bound(plain, X[:, :2])
    assert_allclose(radius_margin_bound(model, given), wanted, rtol=1e-5)
    shown, wanted = (
        BoundaryDisplay.from_estimator(*pair, Y, grid_resolution=9)
        for pair in [(model, given), (plain, X[:, :2])]
    )
    assert_allclose(shown.leads, wanted.leads, atol=1e-5)
    assert_array_equal(shown.bounded, wanted.bounded)
    if case in ("names", "function"):
        gram = GramDisplay.from_kernel(model.kernel_, given).gram
        assert_allclose(gram, plain.kernel_(X[:, :2], X[:, :2]), atol=1e-12)
    plt.close("all")


@pytest.mark.parametrize("container", [np.array, np.ndarray.tolist, sparse.csr_array, pd.DataFrame])
@pytest.mark.parametrize("case", BY_POSITION)
def test_matrices(case, container):
    given = container(np.column_stack([X[:, 0], np.full(len(Y), np.pi), X[:, 1]]))
    model = DualSVC(kernel=BY_POSITION[case]).fit(given, Y)
    check_kept(model, given, np.float64(np.pi).tobytes())
    with pytest.raises(ValueError, match="expecting 3 features"):
        model.predict(X[:, :2])
    with pytest.raises(ValueError, match="expecting 3 features"):
        model.predict(X[0])


@pytest.mark.parametrize("container", [list, np.array, lambda rows: np.array(rows, object)])
@pytest.mark.parametrize("machine", MACHINES)
def test_rows_with_text(machine, container):
    given = container(list(zip(*DATA.values(), strict=True)))
    model = machine(kernel=Columns(Gaussian(), [0, 2])).fit(given, Y)
    check_kept(model, given, b"secret")
    assert "secret" not in str(model.support_vectors_.tolist())


def test_neither_an_index_nor_unused_categories_are_kept():
    names, weight = np.array(DATA["private"], object), np.arange(len(Y)) % 3
    city = pd.Categorical(np.where(weight, Y.astype(str), names))
    given = pd.DataFrame({"u": X[:, 0], "city": city}, index=names)
    given.attrs["owner"] = "secret"
    kernel = Columns(Gaussian(), make_column_selector("u")) + Columns(Hamming(), "city")
    check_kept(DualSVC(kernel=kernel).fit(given, Y, weight), given, b"secret")


@FRAMES
def test_searches_and_learned_sums(frame):
    kernels = [Columns(Gaussian(), "u"), Columns(Linear(), ["v"])]
    for model in DualSVCCV(kernel=kernels[0] + kernels[1], Cs=[1]), MultipleKernelSVC(kernels):
        wanted = model.fit(frame(DATA), Y).predict(frame(DATA))
        assert b"secret" not in pickle.dumps(model)
        assert_array_equal(model.predict(frame({"v": DATA["v"], "u": DATA["u"]})), wanted)


@FRAMES
def test_a_model_without_support_vectors(frame):
    model = DualSVR(kernel=BY_NAME["nested"], epsilon=9).fit(frame(DATA), Y)
    loaded = pickle.loads(pickle.dumps(model))
    assert loaded.support_vectors_.shape[0] == 0
    assert_array_equal(loaded.predict(frame({"u": [1.0], "v": [2.0]})), model.intercept_)


def test_a_search_may_choose_other_columns():
    given, kernel = np.column_stack([np.arange(len(Y)) % 3, X]), Columns(Gaussian(), [0])
    choices = [[0], [1, 2], [0, 1]]
    ours = DualSVCCV(kernel=kernel, Cs=[1], kernel_grid={"columns": choices}, cv=3)
    theirs = GridSearchCV(DualSVC(kernel=kernel), {"kernel__columns": choices}, cv=3)
    assert_allclose(*(s.fit(given, Y).cv_results_["mean_test_score"] for s in (ours, theirs)))
