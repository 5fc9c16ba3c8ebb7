"""Validation, nested parameters, theta, and use inside scikit-learn's estimators."""

import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.decomposition import KernelPCA
from sklearn.gaussian_process import GaussianProcessClassifier
from sklearn.gaussian_process import kernels as sk
from sklearn.kernel_ridge import KernelRidge
from sklearn.metrics import pairwise
from sklearn.svm import SVC

from skkernel.kernels import (
    Chi2,
    Columns,
    Gaussian,
    Hamming,
    Laplacian,
    Linear,
    Mismatch,
    Normalized,
    Polynomial,
    Sigmoid,
    Spectrum,
    Subsequence,
    Sum,
    WeightedSum,
)
from skkernel.kernels._tree import freeze, takes_vectors

X = np.random.default_rng(0).normal(size=(30, 3))
y = X[:, 0] * X[:, 1] > 0


def named():
    return WeightedSum([("near", Gaussian(2.0)), ("far", 3 * Polynomial())])


@pytest.mark.parametrize(
    ("kernel", "name", "value"),
    [
        *[(Gaussian(), "sigma", v) for v in (0, -1, np.nan, np.inf, "1", None, [], [1, 0], [[1]])],
        *[(Gaussian(), "sigma_bounds", v) for v in ("free", (0, 1), (2, 1), 3, None)],
        *[(Polynomial(), "degree", v) for v in (-1, 2.5)],
        (Polynomial(), "gamma", -1),
        (Polynomial(), "coef0", -1),
        (Sigmoid(), "coef0", np.inf),
        (Laplacian(), "sigma", 0),
        (Chi2(), "gamma", 0),
        (Spectrum(), "k", 0),
        (Spectrum(), "lowercase", "yes"),
        (Mismatch(), "m", 3),
        (Mismatch(k=20), "m", 4),
        (Mismatch(), "alphabet_size", 1),
        (Subsequence(), "decay", 1.1),
        (Normalized(Linear()), "kernel", "rbf"),
        (Normalized(Linear()), "kernel", sk.RBF() + sk.WhiteKernel()),
        *[(Columns(Linear(), 0), "columns", v) for v in ([], None, [0.5], slice("a", "b"))],
        *[(named(), "weights", v) for v in ([1, -1], [1], 2)],
        *[(named(), "kernels", v) for v in ([], [Linear()], [("a", Linear())] * 2)],
        *[(named(), "kernels", [(name, Linear())]) for name in ("weights", "a__b", "a_")],
    ],
)
def test_invalid_parameters_are_refused_and_change_nothing(kernel, name, value):
    before = repr(kernel)
    with pytest.raises(ValueError, match=rf"(?i){name[:6]}"):
        type(kernel)(**kernel.get_params(deep=False) | {name: value})
    with pytest.raises(ValueError, match=rf"(?i){name[:6]}"):
        kernel.set_params(**{name: value})
    assert repr(kernel) == before


@pytest.mark.parametrize("wrong", ["far__k1__constant_value", "far__k2__gamma", "far", "nowhere"])
def test_a_failed_nested_change_sets_nothing(wrong):
    kernel = named()
    with pytest.raises(ValueError, match=r"-1|nowhere"):
        kernel.set_params(**{"near__sigma": 5, wrong: -1})
    assert kernel == named()


@pytest.mark.parametrize("theta", [[0, np.nan], [0, 1e4], [0, -1e4], [0]])
@pytest.mark.parametrize(
    "build",
    [
        lambda: Polynomial(gamma=2, coef0=3),
        lambda: Gaussian(2) + Laplacian(3),
        lambda: (2 * Gaussian(3)) ** 2,
        lambda: Normalized(sk.RBF(2) + Gaussian(3)),
    ],
)
def test_a_failed_theta_sets_nothing(build, theta):
    kernel = build()
    with pytest.raises(ValueError, match="theta"):
        kernel.theta = np.array(theta)
    assert kernel == build()


def test_a_failed_change_of_a_sum_sets_nothing():
    kernel = Gaussian(2) + Laplacian(3)
    with pytest.raises(ValueError, match="sigma"):
        kernel.set_params(k1__sigma=5, k2__sigma=-1)
    assert kernel == Gaussian(2) + Laplacian(3)


@pytest.mark.parametrize("number", [-1, np.float64(-0.5), np.int8(-1), np.nan, np.inf])
def test_operators_refuse_what_is_no_kernel(number):
    k = Gaussian()
    for build in (lambda: number * k, lambda: k * number, lambda: number + k, lambda: k + number):
        with pytest.raises(ValueError, match="non-negative"):
            build()
    for exponent in number, 0.5:
        with pytest.raises(ValueError, match="natural"):
            k**exponent


def test_numpy_numbers_are_weights():
    assert_allclose((np.float32(2) * Linear() ** np.int64(2))(X), 2 * (X @ X.T) ** 2)


@pytest.mark.parametrize(
    ("kernel", "message"),
    [
        (-1 * sk.RBF() + Gaussian(), "non-negative"),
        ((Gaussian() + Linear()) ** 0.5, "natural"),
        (sk.RBF(-1) * Gaussian(), "RBF's length_scale"),
        (sk.Matern([1, 0, 1]), "Matern's length_scale"),
        (sk.RationalQuadratic(alpha=-1), "alpha"),
        ((2 * Gaussian()).set_params(k1__constant_value=-2), "non-negative"),
    ],
)
def test_freeze_checks_trees_that_scikit_learn_built(kernel, message):
    with pytest.raises(ValueError, match=message):
        freeze(kernel, X)


def test_freeze_is_a_snapshot():
    sigma = np.ones(3)
    frozen = freeze(2 * Gaussian(sigma), X)
    sigma[0] = -1
    assert_array_equal(frozen.k2.sigma, 1)
    assert freeze(np.inner, X) is np.inner


def test_takes_vectors():
    assert takes_vectors(2 * Normalized(Gaussian() + 1) ** 2 + sk.WhiteKernel() + named())
    for other in Spectrum(), Hamming(), Columns(Linear(), 0), Normalized(np.inner):
        assert not takes_vectors(Gaussian() * other**2)
    assert not takes_vectors(np.inner)


def test_named_parts():
    parts = [("near", Gaussian()), ("far", Linear())]
    kernel = WeightedSum(parts).set_params(far__degree=3, far=Polynomial(), weights=[2, 1])
    assert kernel.get_params()["far__degree"] == 3
    assert parts[1] == ("far", Linear())
    assert_allclose(kernel(X), 2 * sk.RBF()(X) + (1 + X @ X.T) ** 3)
    kernel.set_params(kernels=[("only", Gaussian())], weights=[4], only__sigma=2)
    assert_allclose(kernel(X), 4 * sk.RBF(2)(X))


def test_a_composite_of_constants_is_a_constant():
    assert_array_equal(named().set_params(weights=[0, 0])(X), np.zeros((30, 30)))
    assert_array_equal(Columns(sk.ConstantKernel(2), 0)(X, X[:2]), np.full((30, 2), 2))


def test_theta_is_logarithmic_and_alphabetical():
    kernel = Polynomial(gamma=2, coef0=3, gamma_bounds=(1, 4))
    assert_allclose(np.exp(kernel.theta), [3, 2])
    assert_allclose(np.exp(kernel.bounds), [[1e-5, 1e5], [1, 4]])
    kernel.theta = np.log([5, 7])
    assert_allclose([kernel.coef0, kernel.gamma], [5, 7])
    assert Polynomial(gamma=2, coef0_bounds="fixed").theta == np.log(2)


def test_zeros_stay_out_of_theta():
    kernel = WeightedSum([("a", Polynomial(coef0=0)), ("b", 0 * Linear())], [0, 2])
    assert [h.name for h in kernel.hyperparameters if not h.fixed] == ["a__gamma", "weights"]
    kernel.theta = np.log([3, 4])
    assert_allclose(kernel.weights, [0, 4])
    assert kernel.bounds.shape == (2, 2)


def test_repr():
    assert repr(Gaussian(np.array([1.5, 2]))) == "Gaussian(sigma=[1.5, 2.0])"
    assert repr(Laplacian(np.float64(2), "fixed")) == "Laplacian(sigma=2.0, sigma_bounds='fixed')"
    assert repr(Columns(Hamming(), "c")) == "Columns(kernel=Hamming(), columns='c')"


@pytest.mark.parametrize(
    "text",
    [
        "0.5 * Gaussian(sigma=2)",
        "(Linear() + 1.0) * Gaussian(sigma=2) + 0.123456789 * Linear() ** 2",
        "((2.0 * Linear()) ** 2) ** 3 * (Linear() + Gaussian(sigma=1.0)) ** 2",
        "Normalized(kernel=0.0 * Linear() + Gaussian(sigma=3) * 1e-08)",
    ],
)
def test_a_composite_prints_as_it_is_written(text):
    assert repr(eval(text)) == text


def test_equal_kernels_are_one_key():
    def kernels(array):
        widths = [Gaussian(sigma) for sigma in (2, array([2, 2]), array([2, 2, 2]))]
        composites = [named(), Normalized(Linear()), Columns(Linear(), array([0, 1]))]
        return [*widths, *composites, Linear() + Gaussian(), 2 * Linear(), Linear() ** 2]

    places = {kernel: place for place, kernel in enumerate(kernels(list))}
    assert [places[kernel] for kernel in kernels(np.array)] == list(range(9))
    assert places[Gaussian() + Linear()] == 6
    assert {Sum(sk.RBF(), Gaussian()): 1}[Sum(sk.RBF(), Gaussian())]
    first = next(iter(places)).set_params(sigma=5)
    assert places[first] == 0


@pytest.mark.parametrize(
    "build",
    [
        lambda k: k() + k(),
        lambda k: (k() * sk.RBF() + 2 * Normalized(k())) ** 2,
        lambda k: WeightedSum([("a", k()), ("b", k()), ("c", Columns(k(), [0]))]),
        lambda k: Normalized(sk.Product(k(), k())),
    ],
)
def test_an_object_that_is_used_twice_acts_as_two(build):
    def shared():
        part = Gaussian(2) * sk.ConstantKernel(3)
        return build(lambda: part)

    twice, apart = shared(), build(lambda: Gaussian(2) * sk.ConstantKernel(3))
    twice.theta = apart.theta = theta = np.linspace(-1, 1, apart.n_dims)
    assert_allclose(twice.theta, theta, atol=1e-15)
    assert_array_equal(twice(X, eval_gradient=True)[1], apart(X, eval_gradient=True)[1])
    last = [name for name in apart.get_params() if name.endswith("sigma")][-1]
    assert np.sum(shared().set_params(**{last: 7}).theta != shared().theta) == 1


@pytest.mark.parametrize(
    ("kernel", "first", "second"),
    [
        (Gaussian() + Linear(), "k1", "k2"),
        ((Gaussian() * Linear()) ** 2, "kernel__k1", "kernel__k2"),
        (Normalized(sk.RBF() + Linear()), "kernel__k1", "kernel__k2"),
        (WeightedSum([("a", Gaussian()), ("b", Linear())]), "a", "b"),
    ],
)
def test_one_call_replaces_parts_and_sets_a_parameter_of_one(kernel, first, second):
    part = Laplacian(2)
    params = kernel.set_params(**{f"{second}__sigma": 3, first: part, second: part}).get_params()
    assert (params[first], params[second]) == (Laplacian(2), Laplacian(3))


def test_is_stationary():
    assert Normalized(Gaussian() * Laplacian()).is_stationary()
    assert not named().is_stationary()


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize(
    "kernel",
    [
        Polynomial(coef0=0) + 0 * Linear(),
        named().set_params(weights=[1, 0]),
        Columns(Gaussian(), 0),
    ],
)
def test_gaussian_processes_tune_theta(kernel):
    model = GaussianProcessClassifier(kernel).fit(X, y)
    assert model.log_marginal_likelihood() > model.log_marginal_likelihood(kernel.theta)


def test_kernel_methods_of_scikit_learn():
    ours, theirs = {"kernel": Gaussian(2)}, {"kernel": "rbf", "gamma": 1 / 8}
    for model, method in (KernelRidge, "predict"), (SVC, "decision_function"):
        results = [getattr(model(**k).fit(X, y), method)(X[:9]) for k in (ours, theirs)]
        assert_allclose(*results, atol=1e-6)
    assert_allclose(*[KernelPCA(2, **k).fit(X).transform(X[:9]) for k in (ours, theirs)])
    assert_allclose(Gaussian(2)(X[0], X[1]), pairwise.rbf_kernel(X[:1], X[1:2], gamma=1 / 8))


def test_importing_compiles_nothing():
    code = (
        "import sys, skkernel.kernels as k; k.Gaussian()([[1]]); sys.exit('numba' in sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
