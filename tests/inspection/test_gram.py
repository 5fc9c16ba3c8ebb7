"""`GramDisplay` draws a kernel's matrix and its spectrum."""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.metrics.pairwise import rbf_kernel

from skkernel.inspection import GramDisplay
from skkernel.kernels import Gaussian, Sigmoid, Spectrum
from tests.inspection.common import AWKWARD, BLOBS, drawn_text


@pytest.mark.parametrize("kernel", [Gaussian(), "precomputed"])
def test_gram_is_sorted_by_class(kernel):
    X, y = BLOBS[0], AWKWARD[BLOBS[1] % 3]
    K, order = rbf_kernel(X, gamma=0.5), np.argsort(y, kind="stable")
    display = GramDisplay.from_kernel(kernel, K if isinstance(kernel, str) else X, y)
    assert_allclose(display.image_.get_array(), K[np.ix_(order, order)], atol=1e-12)
    assert_allclose(display.spectrum_ax_.lines[0].get_ydata(), np.linalg.svdvals(K), atol=1e-10)
    svg = drawn_text(display)
    assert all(f">{text}<" in svg for text in AWKWARD)


@pytest.mark.parametrize(
    "container", [np.asarray, np.ndarray.tolist, pd.DataFrame, sparse.csr_array]
)
def test_gram_takes_a_matrix(container):
    K, y, order = rbf_kernel(BLOBS[0][:20]), BLOBS[1][:20], BLOBS[1][:20].argsort(kind="stable")
    assert_allclose(GramDisplay.from_kernel(container(K)).gram, K)
    for display in GramDisplay.from_kernel(container(K), y), GramDisplay.from_kernel(K, y=y):
        assert_allclose(display.gram, K[np.ix_(order, order)])


def test_gram_refusals():
    with pytest.raises(ValueError, match="square"):
        GramDisplay.from_kernel(BLOBS[0])
    with pytest.raises(ValueError, match="not symmetric"):
        GramDisplay.from_kernel([[1, 1], [0, 1]])
    with pytest.raises(ValueError, match="X must be"):
        GramDisplay.from_kernel(Gaussian())


def test_the_diagonal_does_not_set_the_colours():
    blocks = 0.01 * np.kron(np.eye(2), np.ones((4, 4)))
    assert GramDisplay.from_kernel(blocks + np.eye(8)).image_.get_clim() == (0, 0.01)
    assert GramDisplay.from_kernel(np.eye(8)).image_.get_clim() == (0, 1)
    assert GramDisplay.from_kernel([[2]]).gram == 2


def test_gram_takes_a_share_of_each_class():
    strings, y = ["aaa", "bb", "bb", "bb"] * 50, [1, 0, 0, 0] * 50
    display = GramDisplay.from_kernel(Spectrum(2), strings, y, max_samples=8, ax=plt.subplot())
    assert_array_equal(display.gram.diagonal(), [1] * 6 + [4] * 2)


def test_gram_shows_negative_eigenvalues():
    display = GramDisplay.from_kernel(Sigmoid(), [[1.0], [2.0]])
    lowest = np.linalg.eigvalsh(np.tanh([[1, 2], [2, 4]]))[0]
    assert_allclose(display.spectrum_ax_.lines[1].get_ydata(), [-lowest])
