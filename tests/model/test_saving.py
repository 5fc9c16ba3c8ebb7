"""Saved models: round trips, what they hold, and those of earlier formats."""

import copy
import pickle
import pickletools
from pathlib import Path

import joblib
import numpy as np
import pandas as pd
import polars as pl
import pytest
import skops.io
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.base import clone
from sklearn.compose import make_column_selector
from sklearn.exceptions import NotFittedError
from sklearn.gaussian_process.kernels import RBF

from skkernel import DualSVC, DualSVCCV, DualSVR, _model
from skkernel.kernels import Columns, Gaussian, Mismatch, Normalized, Polynomial, WeightedSum
from tests.common import MACHINES, bell, clouds, dense, table, table_kernel, values, words

X, Y = clouds(classes=3)
MIXTURE = WeightedSum([("a", Gaussian([1, 2, 3]) * 2), ("b", RBF() + Normalized(Polynomial()))])
COLUMNS, LABELS = table()
MODELS = {
    **{machine.__name__: (machine(), X, Y) for machine in MACHINES},
    "linear": (DualSVC(kernel="linear", class_weight={0: 2}), X + 5, Y),
    "indefinite poly": (DualSVC(kernel="poly", coef0=-0.1), X, Y),
    "mixture": (DualSVC(kernel=MIXTURE), X, Y),
    "precomputed": (DualSVC(kernel="precomputed"), bell(X, X), Y),
    "probability": (DualSVC(probability=True, random_state=0), X, np.array(list("xyz"))[Y]),
    "no support": (DualSVR(epsilon=9), X, Y),
    "sparse array": (DualSVC(), sparse.csr_array(np.maximum(X, 0)), Y),
    "sparse matrix": (DualSVR(kernel="linear"), sparse.csr_matrix(np.maximum(X, 0)), Y),
    "named": (DualSVC(), pd.DataFrame(X).add_prefix("x"), pd.Series(list("xyz"))[Y]),
    "strings": (DualSVC(kernel=Mismatch()), *words()),
    "pandas": (DualSVC(kernel=table_kernel()), pd.DataFrame(COLUMNS), LABELS),
    "categories": (
        DualSVC(kernel=table_kernel()),
        pd.DataFrame(COLUMNS).convert_dtypes().astype({"city": "category"}),
        LABELS,
    ),
    "polars": (DualSVR(kernel=table_kernel()), pl.DataFrame(COLUMNS), LABELS),
    "numbered columns": (DualSVC(kernel=Columns(Gaussian(), [0, 2])), pd.DataFrame(X), Y),
    "search": (
        DualSVCCV(Cs=[1, 10], kernel_grid={"sigma": [1, 2]}, cv=2, scoring="f1_macro"),
        X,
        Y,
    ),
    "search on a frame": (
        DualSVCCV(kernel=table_kernel(), Cs=[1], kernel_grid=[{}, {"k1": [Columns(RBF(), "age")]}]),
        pd.DataFrame(COLUMNS),
        LABELS,
    ),
}


def through_pickle(model, path):
    return pickle.loads(pickle.dumps(model))


def through_joblib(model, path):
    joblib.dump(model, path)
    return joblib.load(path, mmap_mode="r")


def through_skops(model, path):
    skops.io.dump(model, path)
    return skops.io.load(path, trusted=skops.io.get_untrusted_types(file=path))


def saved_models(version):
    """tests/data/make_models.py made the file, and derives the expected values."""
    stored = (Path(__file__).parents[1] / "data" / f"format_{version}.pickle").read_bytes()
    return {
        name: (model, method, pd.DataFrame(X) if isinstance(X, dict) else X, wanted)
        for name, (model, method, X, wanted) in pickle.loads(stored).items()
    }


def named_modules(model):
    """The modules that a pickle of the model imports from."""
    operations = pickletools.genops(pickle.dumps(model, protocol=3))
    return {argument for code, argument, _ in operations if code.name == "GLOBAL"}


@pytest.mark.parametrize("save", [through_pickle, through_joblib, through_skops])
@pytest.mark.parametrize("case", MODELS)
def test_round_trip(case, save, tmp_path):
    model, X, y = copy.deepcopy(MODELS[case])
    wanted = values(model.fit(X, y), X)
    loaded = save(model, tmp_path / "model")
    assert_array_equal(values(loaded, X), wanted)
    assert_array_equal(loaded.predict(X), model.predict(X))
    assert vars(loaded).keys() == vars(model).keys()
    if hasattr(model, "predict_proba"):
        assert_array_equal(loaded.predict_proba(X), model.predict_proba(X))
    if isinstance(model, DualSVCCV):
        assert loaded.score(X, y) == model.score(X, y)
        for key, column in model.cv_results_.items():
            assert np.ma.array(loaded.cv_results_[key]).tolist() == np.ma.array(column).tolist()
    else:
        assert isinstance(loaded.support_vectors_, type(model.support_vectors_))
        assert_array_equal(dense(loaded.support_vectors_), dense(model.support_vectors_))
        assert_array_equal(loaded.intercept_, model.intercept_)
    assert_array_equal(values(through_pickle(loaded, None), X), wanted)
    assert_allclose(values(loaded.fit(X, y), X), wanted)


@pytest.mark.parametrize("case", MODELS)
def test_only_arrays_and_public_classes_are_saved(case):
    model, X, y = copy.deepcopy(MODELS[case])
    model.fit(X, y).predict(X)
    names = named_modules(model)
    assert f"skkernel {type(model).__name__}" in names
    for module, name in map(str.split, names):
        if not module.startswith(("numpy", "builtins")):
            assert module in {"skkernel", "skkernel.kernels", "sklearn.gaussian_process.kernels"}
            assert name[0] != "_"


@pytest.mark.parametrize("save", [through_pickle, through_joblib, through_skops])
@pytest.mark.parametrize("library", ["pandas", "polars"])
def test_columns_that_the_kernel_ignores_can_hold_anything(library, save, tmp_path):
    gaps = [None if i % 3 else i for i in range(40)]
    columns = COLUMNS | {
        "count": gaps,
        "mixed": [gap and "text" for gap in gaps] if library == "pandas" else [[1, 2]] * 40,
        "nothing": [None] * 40,
        "day": np.arange(40).astype("datetime64[D]").astype("datetime64[us]"),
    }
    if library == "pandas":
        X = pd.DataFrame(columns).convert_dtypes()
        X["zoned"], X["tokens"] = X["day"].dt.tz_localize("UTC"), [["a", "b"]] * 40
    else:
        X = pl.DataFrame(columns).with_columns(both=pl.struct("age", "city"))
    model = DualSVC(kernel=table_kernel()).fit(X, LABELS)
    assert_array_equal(values(save(model, tmp_path / "model"), X), values(model, X))
    assert not any(name.startswith(library) for name in named_modules(model))


def test_a_selector_is_not_asked_again():
    X = pd.DataFrame(COLUMNS)
    kernel = Columns(Gaussian(), make_column_selector(dtype_include="number"))
    model = DualSVC(kernel=kernel).fit(X, LABELS)
    assert_array_equal(values(through_pickle(model, None), X.assign(city=1)), values(model, X))


def test_only_support_vectors_are_saved():
    X, y = clouds(1000)
    model = DualSVC(kernel="linear").fit(X + 6 * y[:, None], y)
    model.predict(X)
    assert len(pickle.dumps(model)) < 3000


def test_an_unfitted_model():
    loaded = through_pickle(DualSVC(C=3), None)
    with pytest.raises(NotFittedError):
        loaded.predict(X)
    assert_array_equal(values(loaded.fit(X, Y), X), values(DualSVC(C=3).fit(X, Y), X))


def test_a_later_format_is_refused(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(_model._saving, "FORMAT_VERSION", 99)
        saved = pickle.dumps(DualSVC().fit(X, Y))
    with pytest.raises(ValueError, match=r"format 99.*Upgrade skkernel"):
        pickle.loads(saved)


@pytest.mark.parametrize("version", range(1, _model._saving.FORMAT_VERSION + 1))
def test_models_of_every_format_still_load(version):
    stored = saved_models(version)
    assert len(stored) >= 10
    for name, (model, method, X, wanted) in stored.items():
        assert_allclose(getattr(model, method)(X), wanted, atol=1e-4, err_msg=name)


def test_strings_saved_in_format_1_still_ignore_case():
    model, _, strings, wanted = saved_models(1)["strings"]
    assert_allclose(values(model, [string.upper() for string in strings]), wanted, atol=1e-4)


def test_a_model_of_format_1_predicts_as_it_did_until_it_is_fitted_again():
    X, y = clouds(200, 8)
    model = DualSVC(probability=True, class_weight="balanced", random_state=0)
    votes = model.fit(X, y == 0).predict(X)
    state = model.__getstate__()
    del state["_fitted_"]
    state["_format"]["version"] = 1
    old = DualSVC.__new__(DualSVC)
    old.__setstate__(state)
    for loaded in through_pickle(old, None), old:
        assert_array_equal(loaded.predict(X), loaded.predict_proba(X).argmax(axis=1))
        assert (loaded.predict(X) != votes).any()
        assert_array_equal(loaded.fit(X, y == 0).predict(X), votes)
        assert vars(loaded).keys() == vars(model).keys()


def test_models_of_format_1_have_the_arguments_that_came_later():
    stored = saved_models(1)
    for name, (model, method, X, wanted) in stored.items():
        assert {"max_time": None, "device": "cpu"}.items() <= model.get_params().items()
        assert repr(clone(model)) == repr(model)
        model.set_params(device="cpu", max_time=60)
        assert_allclose(getattr(model, method)(X), wanted, atol=1e-4, err_msg=name)
    search = stored["search"][0].fit([[0], [4], [0], [4]], [0, 1, 0, 1])
    assert_allclose(search.decision_function([[0], [2], [4]]), [-1, 0, 1], atol=1e-4)
