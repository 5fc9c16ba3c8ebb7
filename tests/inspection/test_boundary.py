"""`BoundaryDisplay` draws what the model computes."""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.datasets import make_moons
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import Ridge
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC, SVR, OneClassSVM

from skkernel import DualNuSVC, DualNuSVR, DualOneClassSVM, DualSVC, DualSVR
from skkernel.inspection import BoundaryDisplay
from skkernel.kernels import Columns, Gaussian, Polynomial
from tests.inspection.common import AWKWARD, BLOBS, MOONS, XOR, drawn_text


def boundary(model, X, y, **options):
    return BoundaryDisplay.from_estimator(model, X, y, grid_resolution=21, **options)


def mesh(display):
    return np.column_stack([values.ravel() for values in np.meshgrid(*display.grid)])


def contours(display, level):
    """The vertices of each line that is drawn at this level."""
    drawn = [each for each in display.ax_.collections if getattr(each, "levels", None) == [level]]
    return [each.get_paths()[0].vertices for each in drawn]


def test_xor_boundary_and_margins():
    display = boundary(DualSVC(C=np.inf, kernel=Polynomial()).fit(*XOR), *XOR)
    f = -np.outer(display.grid[1], display.grid[0])
    assert_allclose(display.leads, [-f, f], atol=1e-9)
    assert_array_equal(display.regions[abs(f) > 1e-6], f[abs(f) > 1e-6] > 0)
    assert_array_equal(display.free_.get_offsets(), XOR[0])
    assert not len(display.bounded)
    assert_allclose(abs(np.vstack(contours(display, 1)).prod(axis=1)), 1)


@pytest.mark.parametrize("weights_given", [True, False])
@pytest.mark.parametrize("data", [MOONS, BLOBS])
def test_free_and_bounded_with_weights(data, weights_given):
    X, y = data
    weight = np.random.default_rng(0).choice([0, 0.3, 1, 4], len(y))
    model = DualSVC(C=2, class_weight={0: 3}).fit(X, y, weight)
    display = boundary(model, X, y, sample_weight=weight if weights_given else None)
    bound = (2 * weight * np.where(y == 0, 3, 1))[model.support_]
    bounded = np.isclose(abs(model.dual_coef_).max(axis=0), bound)
    assert 0 < bounded.sum() < len(bounded)
    assert_array_equal(display.bounded, np.sort(model.support_[bounded]))
    assert_array_equal(display.free, np.sort(model.support_[~bounded]))
    assert_array_equal(display.bounded_.get_offsets(), X[display.bounded])


def test_bounded_on_the_margin():
    """The hard margin's α is 1/2, which is just what the first point's bound allows."""
    X, y, weight = [[-1], [1]], [0, 1], [0.25, 1]
    display = boundary(DualSVC(C=2, kernel="linear").fit(X, y, weight), X, y, sample_weight=weight)
    assert (display.bounded.tolist(), display.free.tolist()) == ([0], [1])
    assert_allclose(display.free_.get_offsets(), [[1, 1]])


@pytest.mark.parametrize("model", [DualNuSVC(nu=0.4), SVC()])
def test_other_classifiers(model):
    display = boundary(model.fit(*MOONS), *MOONS)
    alpha = abs(model.dual_coef_[0])
    assert_array_equal(display.bounded, np.sort(model.support_[np.isclose(alpha, alpha.max())]))


@pytest.mark.parametrize("container", [pd.DataFrame, pl.DataFrame, sparse.csr_array])
def test_through_a_search_of_pipelines(container):
    X, y = BLOBS
    pipeline = make_pipeline(StandardScaler(with_mean=False), DualSVC())
    search = GridSearchCV(pipeline, {"dualsvc__C": [3]}, cv=2).fit(container(X), y)
    _, ax = plt.subplots()
    display = boundary(search, container(X), y, ax=ax)
    assert_array_equal(display.regions.ravel(), search.predict(container(mesh(display))))
    decided = display.leads.max(axis=0) > 0
    assert decided.mean() > 0.9
    assert_array_equal(display.leads.argmax(axis=0)[decided], display.regions[decided])
    assert (display.ax_, display.figure_) == (ax, ax.figure)
    assert search.best_estimator_[-1].decision_function_shape == "ovr"


def test_a_crowd_of_marks_leaves_the_boundary_visible():
    X, y = make_moons(3000, noise=0.3, random_state=0)
    display = BoundaryDisplay.from_estimator(DualSVC().fit(X, y), X, y, grid_resolution=60)
    assert len(display.bounded) > 500
    display.figure_.canvas.draw()
    pixels = np.asarray(display.figure_.canvas.buffer_rgba())[::-1, :, :3]
    line = contours(display, 0)[0]
    in_the_crowd = (abs(line - X.mean(axis=0)) < 1).all(axis=1)
    column, row = display.ax_.transData.transform(line[in_the_crowd]).T.astype(int)
    assert pixels[row, column].max() < 30
    assert (pixels.max(axis=2) < 100).mean() < 0.025  # little else is that dark


@pytest.mark.parametrize("machine", [DualOneClassSVM, OneClassSVM])
@pytest.mark.parametrize("width", [1, 2])
def test_one_class(machine, width):
    X = MOONS[0][:, :width]
    model = machine(nu=0.3, tol=1e-8).fit(X)
    display = BoundaryDisplay.from_estimator(model, X, grid_resolution=21)
    assert_allclose(display.leads[1].ravel(), model.decision_function(mesh(display)))
    assert_array_equal(
        display.classes[display.regions].ravel() == "inlier", model.predict(mesh(display)) > 0
    )
    assert_array_equal(display.bounded, model.support_[model.dual_coef_[0] == 1])
    assert_array_equal(display.free, model.support_[model.dual_coef_[0] < 1])
    texts = [text.get_text() for text in display.legend_.get_texts()]
    assert texts == ["outlier", "inlier", "boundary", "free SV", "bounded SV"]


@pytest.mark.parametrize("model", [DualSVR(C=2, epsilon=0.2), DualNuSVR(C=2), SVR(C=2)])
def test_regression_on_a_line_has_its_free_support_vectors_on_the_tube(model):
    X, y, weight = MOONS[0][:, :1], MOONS[0][:, 1], 1 + MOONS[1]
    display = boundary(model.set_params(tol=1e-8).fit(X, y, weight), X, y)
    bounded = np.isclose(abs(model.dual_coef_[0]), 2 * weight[model.support_])
    assert 0 < bounded.sum() < len(bounded)
    assert_array_equal(display.bounded, model.support_[bounded])
    assert_allclose(abs(y - model.predict(X))[display.free], display.margin, atol=1e-5)
    assert_array_equal(display.free_.get_offsets(), MOONS[0][display.free])
    f, heights = model.predict(mesh(display)), [line.get_ydata() for line in display.ax_.lines]
    assert_allclose(heights, [f, f - display.margin, f + display.margin])


def test_regression_on_a_plane_colours_targets_and_predictions_alike():
    X, y = MOONS[0], MOONS[0].prod(axis=1)
    model = make_pipeline(StandardScaler(), DualNuSVR()).fit(X, y)
    display = boundary(model, X[:30], y[:30], support_vectors=False)
    (image,), targets = display.ax_.images, display.ax_.collections[0]
    assert_allclose(image.get_array().ravel(), model.predict(mesh(display)))
    assert_array_equal(targets.get_array(), y[:30])
    assert_array_equal(image.to_rgba(y), targets.to_rgba(y))


def test_labels_and_column_names_stay_text():
    frame, y = pd.DataFrame(BLOBS[0], columns=["$a^$", "$b to $c"]), AWKWARD[BLOBS[1] % 3]
    model = DualSVC(kernel=Columns(Gaussian(), ["$a^$"])).fit(frame, y)
    svg = drawn_text(boundary(model, frame, y))
    assert all(f">{text}<" in svg for text in [*AWKWARD, *frame.columns])


def test_sparse_samples_of_a_model_that_was_fitted_on_dense_ones():
    X, y = MOONS
    model = DualSVC().fit(X, y)
    display = boundary(model, sparse.csr_array(X), y)
    assert sorted([*display.free, *display.bounded]) == sorted(model.support_)


def test_other_samples_and_other_models_are_refused():
    X, y = MOONS
    model = DualSVC().fit(X, y)
    for other in (X[:30], y[:30]), (X + 1, y), (X, 1 - y):
        with pytest.raises(ValueError, match="support_vectors=False"):
            boundary(model, *other)
    assert not len(boundary(model, X[:30], y[:30], support_vectors=False).free)
    with pytest.raises(ValueError, match="one or two features"):
        boundary(model, np.hstack([X, X]), y)
    with pytest.raises(TypeError, match="support vector machine"):
        boundary(Ridge().fit(X, y), X, y)
    with pytest.raises(ValueError, match="requires y"):
        boundary(DualSVR().fit(X, y), X, None)
    with pytest.raises(NotFittedError):
        boundary(DualSVC(), X, y)
