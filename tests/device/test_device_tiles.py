"""Kernel values and their sums on a device, against naive formulas and the kernels on the host."""

import numpy as np
import pytest
from scipy import sparse
from scipy.spatial.distance import cdist
from scipy.special import erfc
from sklearn.gaussian_process import kernels as sk

from skkernel import kernels as k
from skkernel._gram import Mixture, Repeated, Stored, Tiled, placed
from skkernel._gram._factored import Factored
from skkernel._runtime._threads import Workers
from skkernel.kernels._scope import formula_of
from tests.common import bell, dense, words


class Tent(k.ProfileKernel):
    statistic = "sqeuclidean"

    def profile(self, squared):
        return np.where(squared < 9, (1 - np.sqrt(squared) / 3) ** 2, 0) + 0.1 * (squared < 2)


class Tail(k.ProfileKernel):
    statistic = "sqeuclidean"

    def profile(self, squared):
        return erfc(squared / 8)


class Wave(k.ProfileKernel):
    statistic = "cityblock"

    def profile(self, distance):
        return np.where(distance, np.sin(distance) / distance, 1)


KERNELS = {
    "gaussian": k.Gaussian(2.0),
    "linear": k.Linear(),
    "polynomial": k.Polynomial(degree=3, gamma=0.1),
    "sigmoid": k.Sigmoid(gamma=0.1),
    "laplacian": k.Laplacian(3.0),
    "chi2": k.Chi2(),
    "intersection": k.Intersection(),
    "tanimoto": k.Tanimoto(),
    "matern": sk.Matern(2.0, nu=0.5),
    "quadratic": sk.RationalQuadratic(2.0),
    "constant": sk.ConstantKernel(2.0),
    "composite": k.Normalized(k.Polynomial(degree=2)) * k.Laplacian(9.0) + 0.5 * k.Gaussian(2.0),
    "long": k.WeightedSum([(f"k{c}", k.Columns(k.Gaussian(), [c, c + 1])) for c in range(29)]),
    "traced": Tent(),
    "special": Tail(),
    "number as a condition": Wave(),
    "minmax": k.MinMax(),
}


def samples(storage, n=90):
    """Non-negative rows, of which two are nearly equal and one is empty."""
    random = np.random.default_rng(0)
    width = {"dense": 30, "sparse": 700, "very sparse": 2000}[storage]
    X = np.zeros((n, width))
    for row in X[:-1]:
        row[random.choice(width, 14)] = random.random(14)
    X[:, :30:6] += random.random((n, 5)) < 0.3
    X[1], X[-1] = X[0] * (1 + 1e-7), 0
    return X if storage == "dense" else sparse.csr_array(X)


def on_device(kernel, X):
    return placed(Tiled(formula_of(kernel, X), Workers(device="cuda")), kernel)


def assert_acts_as(gram, K, error=1e-11):
    random, n = np.random.default_rng(1), len(K)
    rows, columns = random.permutation(n)[:50], random.permutation(n)[:37]
    error *= abs(K).max()
    coef = random.normal(size=len(columns))
    assert abs(gram.block(rows) - K[np.ix_(rows, rows)]).max() <= error
    for wanted in None, rows:
        truth = (K if wanted is None else K[rows])[:, columns] @ coef
        assert abs(gram.dot(columns, coef, wanted) - truth).max() <= 10 * error


@pytest.fixture(autouse=True)
def small_tiles(monkeypatch):
    monkeypatch.setattr("skkernel._gram._device_tiles.HEIGHT", 32)
    monkeypatch.setattr("skkernel._gram._device_tiles.MOST_BYTES", 2**20)


@pytest.mark.parametrize("storage", ["dense", "sparse", "very sparse"])
@pytest.mark.parametrize("name", KERNELS)
def test_a_kernel_has_the_values_that_it_has_on_the_host(cupy, name, storage):
    kernel, X = KERNELS[name], samples(storage, 90 if storage == "dense" else 200)
    if name == "long" and storage != "dense":
        X = X[:60, :30]
    gram = on_device(kernel, X)
    K = kernel(dense(X))
    assert_acts_as(gram, K)
    if name != "traced":  # whose step float32 may take at another place
        assert_acts_as(gram.single(), K, 1e-5)


def test_sparse_samples_without_entries(cupy):
    X, kernel = samples("very sparse", 200), k.Laplacian(3.0) + k.Gaussian()
    rows, empty = np.arange(9), np.array([199])
    np.testing.assert_allclose(on_device(kernel, X).between(rows, empty), kernel(X[rows], X[empty]))


def test_close_sparse_samples_keep_their_distance(cupy):
    X = samples("very sparse", 200)
    gram = on_device(sk.Matern(1.0, nu=0.5), X)
    assert gram.host.formula.statistics[0].refine
    K = np.exp(-cdist(X.toarray(), X.toarray()))
    np.testing.assert_allclose(gram.block(np.arange(200)), K, rtol=1e-12)


@pytest.mark.parametrize("kernel", [k.Spectrum(3), k.Spectrum(7), k.Normalized(k.Mismatch(3, 1))])
def test_string_kernels_that_are_dot_products(cupy, kernel):
    strings = np.array(words(200)[0], object)
    assert_acts_as(on_device(kernel, strings), kernel(strings))


def test_views_mixtures_features_and_stored_matrices(cupy):
    X, workers = samples("dense"), Workers(device="cuda")
    K, gram = bell(X, X), on_device(k.Gaussian(2**0.5), X)
    some, twice = np.arange(89, 10, -1), np.tile(np.arange(90), 2)
    assert_acts_as(gram.subset(some), K[np.ix_(some, some)])
    assert_acts_as(Repeated(gram, twice), K[np.ix_(twice, twice)])
    assert_acts_as(placed(Stored(K, workers), "precomputed"), K)
    assert_acts_as(Factored(sparse.csr_array(X), workers), X @ X.T)
    parts = [Stored(K * K, workers), gram, Factored(X, workers)]
    assert_acts_as(Mixture(parts, np.array([1, 2, 0.5])), K * K + 2 * K + 0.5 * X @ X.T)


def test_several_sums_at_once_and_blocks_into_part_of_an_array(cupy):
    X, rows = samples("dense"), np.arange(5, 75)
    K, gram = bell(X, X), on_device(k.Gaussian(2**0.5), X)
    coef = sparse.random_array((4, 70), density=0.3, format="csr", random_state=0)
    for each in coef, coef[:1]:
        np.testing.assert_allclose(gram.dot(rows, each), each @ K[rows])
    out = np.zeros((90, 90))
    gram.block(rows, out[5:75, 5:75])
    gram.between(rows[:2], None, out, np.array([0, 89]))
    np.testing.assert_allclose(out[5:75, 5:75], K[5:75, 5:75])
    np.testing.assert_allclose(out[[0, 89]], K[5:7])


def test_very_wide_samples_do_not_make_tiles_tiny(machine, monkeypatch):
    monkeypatch.setattr("skkernel._gram._device_tiles.MOST_BYTES", 2**24)
    X = sparse.random_array((300, 20_000), density=0.005, format="csr", random_state=0)
    gram, rows = on_device(k.Laplacian(50.0), X), np.arange(64)
    np.testing.assert_allclose(gram.dot(rows, np.ones(64)), k.Laplacian(50.0)(X[rows], X).sum(0))
    assert machine.counts["launches"] < 300


def test_parameters_do_not_compile_again(machine):
    X, rows = samples("dense"), np.arange(90)
    on_device(k.Gaussian(1.0), X).block(rows)
    machine.counts.clear()
    np.testing.assert_allclose(on_device(k.Gaussian(2**0.5), X).block(rows), bell(X, X))
    assert not machine.counts["compilations"]


@pytest.mark.parametrize("storage", ["dense", "very sparse"])
@pytest.mark.parametrize("name", ["gaussian", "chi2", "matern", "composite", "special"])
def test_tiles_fit_into_the_free_memory(machine, monkeypatch, name, storage):
    monkeypatch.setattr("skkernel._gram._device_tiles.HEIGHT", 2048)
    monkeypatch.setattr("skkernel._gram._device_tiles.LEAST_BYTES", 0)
    X, rows = samples(storage, 200), np.arange(200 if storage == "dense" else 20)
    machine.memory = 300_000  # less than a dense Gram matrix, or than 20 dense rows of 2,000
    wanted = KERNELS[name](dense(X))[rows].sum(axis=0)
    np.testing.assert_allclose(on_device(KERNELS[name], X).dot(rows, np.ones(len(rows))), wanted)
