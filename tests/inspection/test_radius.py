"""The radius-margin bound, on cases that have a closed form."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

from skkernel import DualSVC, DualSVCCV
from skkernel.inspection import radius_margin_bound
from skkernel.kernels import Gaussian, Polynomial, Spectrum
from tests.common import with_peak_megabytes
from tests.inspection.common import MOONS, XOR


def test_xor_bound():
    """R² = 6 and ‖w‖² = 1/2."""
    X, y = XOR
    model = DualSVC(C=np.inf, kernel=Polynomial())
    assert_allclose(radius_margin_bound(model.fit(X, y), X), [3])
    assert_allclose(radius_margin_bound(model, sparse.csr_array(X)), [3])
    pipeline = make_pipeline(StandardScaler(), model).fit(7 * X + 5, y)
    assert_allclose(radius_margin_bound(pipeline, 7 * X + 5), [3])
    K = (1 + X @ X.T) ** 2
    assert_allclose(radius_margin_bound(DualSVC(kernel="precomputed").fit(K, y), K), [3])


@pytest.mark.parametrize(("scale", "offset"), [(1, 0), (1e-4, 0), (1e4, 0), (1, 1e7)])
def test_each_pair_has_its_own_ball(scale, offset):
    """On a line, R is half the range and the margin is half the distance between the classes."""
    X, y = scale * np.array([[0.0], [1], [3], [4], [8], [12]]) + offset, [0, 0, 1, 1, 2, 2]
    model = DualSVC(C=np.inf, kernel="linear").fit(X, y)
    gaps = np.array([2, 7, 4])
    assert_allclose(radius_margin_bound(model, X, y), ([4, 12, 9] / gaps) ** 2, rtol=1e-6)
    assert_allclose(radius_margin_bound(model, X), (12 / gaps) ** 2, rtol=1e-6)


def test_ball_of_strings_through_a_search():
    """Four orthonormal points have R² = 3/4, and with two in each class ‖w‖² = 4."""
    X, y = ["aa", "bb", "cc", "dd"], [0, 1, 0, 1]
    search = DualSVCCV(kernel=Spectrum(2), Cs=[100], cv=2).fit(X, y)
    assert_allclose(radius_margin_bound(search, X), [3])


def test_ball_of_many_samples_needs_no_matrix():
    """Two opposite points, and many that are inside the ball on them in feature space too."""
    X = np.vstack([[[-1, 0], [1, 0]], np.random.default_rng(0).uniform(-0.3, 0.3, (20_000, 2))])
    model = DualSVC(kernel=Gaussian(sigma=2)).fit(X[:2], [0, 1])
    bound, peak = with_peak_megabytes(radius_margin_bound, model, X)
    assert_allclose(bound * model.margin_**2, (1 - np.exp(-0.5)) / 2)
    assert peak < 190  # the matrix would take 3,000


def test_equal_samples_have_no_radius():
    assert radius_margin_bound(DualSVC().fit(*MOONS), np.ones((5, 2))) == 0


def test_other_samples_and_other_models_are_refused():
    X, y = MOONS
    model = DualSVC().fit(X, y)
    with pytest.raises(ValueError, match="expecting 2 features"):
        radius_margin_bound(model, X[:, :1])
    with pytest.raises(ValueError, match="each of the model's classes"):
        radius_margin_bound(model, X, y + 1)
    with pytest.raises(TypeError, match="skkernel's machines"):
        radius_margin_bound(SVC().fit(X, y), X)
    with pytest.raises(ValueError, match="refit=True"):
        radius_margin_bound(GridSearchCV(model, {"C": [1]}, refit=False, cv=2).fit(X, y), X)
