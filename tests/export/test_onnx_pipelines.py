"""ONNX export of frames, and of our models inside pipelines, searches and meta-estimators."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
import skl2onnx
from sklearn.base import is_classifier
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import make_column_transformer
from sklearn.ensemble import VotingRegressor
from sklearn.impute import SimpleImputer
from sklearn.model_selection import GridSearchCV, RandomizedSearchCV
from sklearn.multiclass import OneVsRestClassifier
from sklearn.pipeline import make_pipeline, make_union
from sklearn.preprocessing import OneHotEncoder, PolynomialFeatures, StandardScaler

from skkernel import DualSVC, DualSVCCV, DualSVR, DualSVRCV, FeatureMap, MultipleKernelSVC
from skkernel.export import to_onnx
from skkernel.kernels import Columns, Gaussian, Hamming, Laplacian, Linear, Normalized, Polynomial
from tests.common import clouds, table
from tests.export.runtime import assert_agrees, run


@pytest.mark.parametrize(
    "model",
    [
        MultipleKernelSVC([Gaussian(), Columns(Gaussian(), [0]), Laplacian()], probability=True),
        DualSVCCV(Cs=[1, 10], kernel=Gaussian(), probability=True),
        make_pipeline(StandardScaler(), DualSVCCV(Cs=[1, 10], kernel="rbf")),
        make_pipeline(StandardScaler(), "passthrough", DualSVRCV(Cs=[1], kernel="rbf")),
        make_pipeline(make_pipeline(StandardScaler(), "passthrough"), make_pipeline(DualSVC())),
        make_pipeline("passthrough", GridSearchCV(DualSVC(), {"C": [1, 10]})),
        RandomizedSearchCV(
            make_pipeline(StandardScaler(), DualSVC()), {"dualsvc__C": [2]}, n_iter=1
        ),
    ],
    ids=range(7),
)
def test_searches_and_pipelines(model):
    X, y = clouds(60, 3)
    model.fit(X + 1e6, y)
    assert_agrees(model, X + 1e6, 1e-9, exported=to_onnx(model, X))


@pytest.mark.parametrize("library", [pd, pl])
def test_a_frame_has_an_input_for_each_column(library):
    columns, y = table()
    columns["rooms (all)"] = np.where(y, np.arange(40) % 3, np.arange(40) % 2 * np.nan)
    columns["floor"] = np.arange(40) % 5
    X, kernel = library.DataFrame(columns), Columns(Hamming(), ["rooms (all)", "city", "floor"])
    model = DualSVC(kernel=Columns(Gaussian(), ["floor", "age"]) + kernel).fit(X[:30], y[:30])
    assert_agrees(model, X)
    unseen = library.DataFrame(columns | {"city": ["Kyiv"] * 40})
    assert_agrees(model, unseen[["floor", "city", "rooms (all)", "age"]])


def test_an_array_stands_in_for_a_frame_of_numbers():
    X, y = clouds()
    frame = pd.DataFrame(X, columns=list("abc"))
    model = DualSVC(kernel=Columns(Gaussian(), ["c", "a"])).fit(frame, y)
    scores = run(to_onnx(model, X.tolist()), X)["scores"]
    np.testing.assert_allclose(scores, model.decision_function(frame), atol=1e-10)


@pytest.mark.parametrize("kind", [Hamming, type("Renamed", (Hamming,), {})])
def test_an_array_of_categories(kind):
    X = np.random.default_rng(0).choice(["a", "b", "ç"], (40, 3)).astype(object)
    assert_agrees(DualSVR(kernel=kind()).fit(X[:20], np.arange(20)), X)


def test_a_column_transformer_gets_its_columns_unrounded():
    columns, y = table()
    X = pd.DataFrame({"floor": np.arange(40) % 5} | columns)
    scaled, encoded = (StandardScaler(), ["floor", "age"]), (OneHotEncoder(), ["floor", "city"])
    model = make_pipeline(make_column_transformer(scaled, encoded), DualSVC())
    assert_agrees(model.fit(X, y), X)


@pytest.mark.parametrize("marker", [np.nan, -1])
@pytest.mark.parametrize(("dtype", "offset", "atol"), [(float, 1e9, 1e-10), (np.float32, 0, 1e-5)])
def test_an_imputer_keeps_its_precision(dtype, offset, atol, marker):
    X, y = clouds()
    X = (X + offset).astype(dtype)
    X[::4, 1] = marker
    model = make_pipeline(SimpleImputer(missing_values=marker), StandardScaler(), DualSVC())
    assert_agrees(model.fit(X, y), X, atol)


def test_a_table_with_missing_numbers_and_text():
    columns, y = table()
    X = pd.DataFrame(columns | {"day": pd.date_range("2020", periods=40).date})
    X.loc[::3, "age"] = X.loc[::4, "city"] = np.nan
    numbers = make_pipeline(SimpleImputer(), StandardScaler())
    text = make_pipeline(SimpleImputer(strategy="most_frequent"), OneHotEncoder())
    model = make_pipeline(make_column_transformer((numbers, ["age"]), (text, ["city"])), DualSVC())
    exported = to_onnx(model.fit(X, y), X)
    scores = run(exported, X.assign(day=0.0, city=X["city"].fillna("nan")))["scores"]
    np.testing.assert_allclose(scores, model.decision_function(X), atol=1e-10)


@pytest.mark.parametrize(
    "kernel", [Linear(), Polynomial(3, 0.3, 2), 2 * Linear() ** 2 + 1], ids=str
)
@pytest.mark.parametrize(("dtype", "atol"), [(float, 1e-10), (np.float32, 1e-5)])
def test_a_feature_map_in_a_pipeline_and_alone(kernel, dtype, atol):
    X, y = clouds()
    X, phi = X.astype(dtype), FeatureMap(kernel)
    assert_agrees(make_pipeline(phi, DualSVC(C=0.1, kernel="linear")).fit(X, y), X, atol)
    (F,) = run(skl2onnx.to_onnx(phi, X), X).values()
    np.testing.assert_allclose(F @ F.T, kernel(X), rtol=atol, atol=atol)
    with pytest.raises(TypeError, match="must have predict"):
        to_onnx(phi, X)


@pytest.mark.parametrize(
    "wrap",
    [
        lambda model: model,
        lambda model: make_pipeline(StandardScaler(), model),
        lambda model: GridSearchCV(model, {"tol": [1e-3]}, cv=2),
    ],
    ids=["alone", "pipeline", "search"],
)
@pytest.mark.parametrize(
    "parent", [DualSVC(), DualSVCCV(kernel="rbf", Cs=[1])], ids=["machine", "CV"]
)
def test_a_subclass_is_exported_unless_it_predicts_otherwise(parent, wrap):
    class Renamed(type(parent)):
        pass

    class Contrary(Renamed):
        def predict(self, X):
            return 1 - super().predict(X)

    X, y = clouds()
    assert_agrees(wrap(Renamed(**parent.get_params())).fit(X, y), X)
    with pytest.raises(ValueError, match="Contrary, since it has its own predict"):
        to_onnx(wrap(Contrary(**parent.get_params())).fit(X, y), X)


@pytest.mark.parametrize(
    ("step", "message"),
    [
        (SimpleImputer(add_indicator=True), r"SimpleImputer\(add_indicator=True\)"),
        (PolynomialFeatures(), "PolynomialFeatures, the graph does not run"),
        (FeatureMap(Linear() + Gaussian(), order=2), r"FeatureMap of Gaussian\("),
        (FeatureMap(Normalized(Linear())), r"FeatureMap of Normalized\("),
    ],
)
def test_a_step_that_cannot_be_exported_is_named(step, message):
    X, y = clouds()
    with pytest.raises(ValueError, match=message):
        to_onnx(make_pipeline(step, DualSVC()).fit(X, y), X)


@pytest.mark.parametrize("machine", [DualSVC, DualSVR])
def test_a_pipeline_that_skl2onnx_rounds_is_refused(machine):
    """The scaler joins the columns of its input, which skl2onnx does in float32."""
    X, y = clouds()
    X = pd.DataFrame(X + 1e9, columns=list("abc"))
    both = make_union(StandardScaler(), make_column_transformer((StandardScaler(), ["a"])))
    with pytest.raises(ValueError, match="FeatureUnion, the graph gives other results"):
        to_onnx(make_pipeline(both, machine()).fit(X, y), X)


def test_integers_enter_a_pipeline_as_float64():
    X, y = clouds()
    X = (10 * X + 1e9).astype(int)
    model = make_pipeline(StandardScaler(), DualSVC()).fit(X, y)
    assert_agrees(model, X.astype(float), exported=to_onnx(model, X))


def test_a_frame_of_numbers_is_one_matrix():
    X, y = clouds()
    X = pd.DataFrame(X + 1e8, columns=list("abc")).astype({"a": int})
    model = make_pipeline(StandardScaler(), DualSVC()).fit(X, y)
    assert [each.name for each in to_onnx(model, X).graph.input] == ["X"]
    assert_agrees(model, X)
    with pytest.raises(ValueError, match="same order"):
        to_onnx(model, X[list("cba")])


@pytest.mark.parametrize("opset", [13, 18, None])
def test_skl2onnx_converts_our_estimators_itself(opset):
    X, y = clouds(60, 3)
    model = make_pipeline(StandardScaler(), DualSVC(probability=True)).fit(X, y)
    exported = skl2onnx.to_onnx(model, X, target_opset=opset, options={"zipmap": False})
    assert_agrees(model, X, exported=exported)
    raw = to_onnx(model, X, target_opset=opset, options={"raw_scores": True})
    assert list(run(raw, X)) == ["label", "scores"]


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize(
    "model",
    [
        CalibratedClassifierCV(DualSVC(), ensemble=False),
        OneVsRestClassifier(DualSVC(probability=True)),
        VotingRegressor([("a", DualSVR()), ("b", DualSVR(kernel="linear"))]),
    ],
    ids=lambda model: type(model).__name__,
)
def test_inside_skl2onnxs_meta_estimators(model, classes):
    X, y = clouds(60, classes)
    X, classifier = X.astype(np.float32), is_classifier(model.fit(X, y))
    exported = skl2onnx.to_onnx(
        model, X, options={id(model): {"zipmap": False}} if classifier else None
    )
    wanted = model.predict_proba(X) if classifier else model.predict(X)[:, None]
    np.testing.assert_allclose(list(run(exported, X).values())[-1], wanted, atol=1e-5)
