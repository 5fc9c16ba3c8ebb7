"""`check_kernel`, on functions, kernel objects and matrices."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn.gaussian_process import kernels as sk
from sklearn.metrics.pairwise import rbf_kernel

from skkernel.kernels import Gaussian, Linear, Sigmoid, check_kernel

X = np.random.default_rng(0).normal(size=(80, 3))


@pytest.mark.parametrize("scale", [0, 1e-30, 1, 1e30])
@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_rounding_does_not_fail_a_singular_matrix(scale, dtype):
    report = check_kernel(lambda A, B: dtype(scale) * A.astype(dtype) @ B.astype(dtype).T, X)
    assert report
    assert report.witness is None
    assert "does not prove" in str(report)


@pytest.mark.parametrize("scale", [1e-30, 1, 1e30])
def test_a_small_negative_eigenvalue_fails_at_any_scale(scale):
    def kernel(A, B):
        return scale * (A @ B.T - 1e-6)

    report = check_kernel(kernel, X)
    assert (report.is_valid, report.is_symmetric) == (False, True)
    assert report.min_eigenvalue < 0
    assert_allclose(report.witness @ kernel(X, X) @ report.witness, report.min_eigenvalue)


@pytest.mark.parametrize("kernel", [Sigmoid(), -1 * sk.RBF(), (Gaussian() + Linear() ** 2) ** 0.5])
def test_invalid_kernel_objects_are_reported(kernel):
    witness = check_kernel(kernel, X).witness
    assert witness @ kernel(X) @ witness < 0


def test_asymmetry():
    report = check_kernel(lambda A, B: np.triu(Gaussian(0.1)(A, B)), X)
    assert (report.is_valid, report.is_symmetric) == (False, False)
    assert "not symmetric" in str(report)


def test_any_samples():
    assert check_kernel(lambda A, B: [[len(set(a) & set(b)) for b in B] for a in A], ["ab", "bc"])
    for kernel in Gaussian(), sk.RBF(), rbf_kernel:
        assert check_kernel(kernel, sparse.csr_array(X))


@pytest.mark.parametrize("container", [np.asarray, np.float32, np.ndarray.tolist, sparse.csr_array])
def test_a_matrix_is_judged_like_its_kernel(container):
    for kernel, valid in (Linear(), True), (Sigmoid(), False):
        K = kernel(X)
        for report in check_kernel(container(K)), check_kernel("precomputed", container(K)):
            assert report.is_valid == valid
            assert_allclose(report.min_eigenvalue, np.linalg.eigvalsh(K)[0], atol=1e-5)
    assert not check_kernel(container(np.tri(3))).is_symmetric


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["rbf", X], "Expected a kernel"),
        ([np.subtract, X], "shape"),
        ([lambda A, B: np.nan * A @ B.T, X], "finite"),
        (["precomputed"], "got 'precomputed' without X"),
        ([X], "square"),
        ([np.full((2, 2), np.nan)], "NaN"),
        ([Linear()], "without X"),
        ([X @ X.T, X], "with X"),
    ],
)
def test_errors(arguments, message):
    with pytest.raises(ValueError, match=message):
        check_kernel(*arguments)
