"""Seeded random problems: every fit ends, and its certificate is true.

Set SKKERNEL_SWEEP to the number of problems for a longer run than the default.
"""

import os
import warnings

import numpy as np
import pytest
from sklearn.exceptions import ConvergenceWarning

from skkernel import DualNuSVC, DualNuSVR, DualOneClassSVM, DualSVC, DualSVR
from skkernel.kernels import Gaussian, Laplacian, Linear, Polynomial, Sigmoid
from tests.truth import certificate, pair_certificates, regression_certificate

COUNT = int(os.environ.get("SKKERNEL_SWEEP", 200))


def random_rows(random):
    n = int(np.exp(random.uniform(np.log(4), np.log(700))))
    width, classes = random.integers(1, 12), random.choice([2, 2, 2, 3, 4])
    y = np.arange(n) % classes if random.random() < 0.7 else (np.arange(n) % 9 == 0) * 1
    rank = random.integers(1, width + 1)
    X = random.normal(size=(n, rank)) + random.choice([0, 1, 5]) * random.normal(size=(4, rank))[y]
    X = X @ random.normal(size=(rank, width)) / np.sqrt(rank)
    if random.random() < 0.2:  # duplicates, some with contradictory labels
        X = X[random.integers(n // 2, size=n)] if random.random() < 0.5 else X.round()
    if random.random() < 0.3:
        X *= 10.0 ** random.uniform(-3, 3, size=random.choice([1, width]))
    if random.random() < 0.2:
        X += 10.0 ** random.uniform(0, 4) * random.normal(size=width)
    return X, y


def random_kernel(random, X, convex):
    """A kernel, and its matrix from the textbook formula in extended precision."""
    Z = X.astype(np.longdouble)
    difference = Z[:, None] - Z
    spread, size = np.sqrt(X.var(axis=0).sum()) or 1, (X * X).sum(axis=1).mean() or 1
    sigma, degree = spread * 10 ** random.uniform(-1.5, 1.5), int(random.integers(2, 7))
    gamma, coef0 = 10 ** random.uniform(-1, 0.5) / size, float(random.choice([0, 1]))

    def gaussian():
        return np.exp(-(difference**2).sum(axis=2) / (2 * sigma**2))

    options = [
        (Gaussian(sigma), gaussian),
        (Gaussian(sigma), gaussian),
        (Linear(), lambda: Z @ Z.T),
        (Polynomial(degree, gamma, coef0), lambda: (coef0 + gamma * (Z @ Z.T)) ** degree),
        (Laplacian(sigma), lambda: np.exp(-abs(difference).sum(axis=2) / sigma)),
        (0.5 * Gaussian(sigma) + gamma * Linear(), lambda: gaussian() / 2 + gamma * (Z @ Z.T)),
        (Sigmoid(gamma, -coef0), lambda: np.tanh(gamma * (Z @ Z.T) - coef0)),
    ]
    kernel, matrix = options[random.integers(len(options) - convex)]
    return kernel, matrix()


def random_problem(seed):
    random = np.random.default_rng(seed)
    X, y = random_rows(random)
    solver = random.choice(["auto", "auto", "smo", "cvxopt"])
    machine = random.choice([DualSVC] * 6 + [DualSVR] * 2 + [DualNuSVC, DualNuSVR, DualOneClassSVM])
    kernel, K = random_kernel(random, X, solver == "cvxopt" or machine not in (DualSVC, DualSVR))
    weight = np.ones(len(y))
    if random.random() < 0.3:
        weight = random.choice([0, 0.01, 1, 1, 3, 100], len(y))
        weight[:4] = 1
    model = machine(kernel=kernel, solver=str(solver), tol=random.choice([1e-3, 1e-3, 1e-6]))
    if hasattr(model, "C"):
        model.C = 10 ** (random.uniform(-8, 10) if random.random() < 0.5 else random.uniform(-1, 3))
    if hasattr(model, "nu"):
        model.nu = random.uniform(0.02, 1)
    if machine in (DualSVR, DualNuSVR):
        y = y + np.sin(np.arange(len(y))) * random.choice([0.01, 1])
    return model, X, y, weight, K


def one_class_certificate(model, K, weight):
    beta = np.zeros(len(K))
    beta[model.support_] = model.dual_coef_[0]
    assert beta.sum() == pytest.approx(model.nu * weight.sum(), rel=1e-9)
    return certificate(K, beta, (0 * weight, weight), 0 * weight, 0.0, model.intercept_[0])


@pytest.mark.parametrize("seed", range(COUNT))
def test_fit_ends_with_a_true_certificate(seed):
    model, X, y, weight, K = random_problem(seed)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", ConvergenceWarning)
        try:
            model.fit(X, y, weight)
        except ValueError as error:
            if isinstance(model, DualNuSVC) and "nu=" in str(error):
                pytest.skip("nu is outside the range that this data allows")
            raise
    assert len(caught) == model.fit_status_
    assert np.isfinite(getattr(model, "decision_function", model.predict)(X)).all()
    assert np.isfinite([model.kkt_violation_, model.duality_gap_, model.dual_objective_]).all()

    # float64 holds a decision value to about this, if every multiplier is at its bound.
    worst_noise = 1e-15 * getattr(model, "C", 1) * float((abs(K) @ weight).max())
    if model.fit_status_:
        # Each sample adds C times its error to the gap, unless that is a hinge's.
        if isinstance(model, DualNuSVR | DualSVR):
            worst_noise *= max(1, model.C * weight.sum() / abs(model.dual_objective_[0]))
        assert worst_noise > model.tol / 100, "it gave up on a problem that float64 can solve"
    else:
        assert model.kkt_violation_.max() <= model.tol
        assert model.duality_gap_.max() <= 10 * model.tol

    if isinstance(model, DualSVC):
        truths = pair_certificates(model, K, y, weight)
    elif isinstance(model, DualSVR):
        truths = [regression_certificate(model, K, y, weight)]
    elif isinstance(model, DualOneClassSVM):
        truths = [one_class_certificate(model, K, weight)]
    else:
        return
    reported = zip(model.kkt_violation_, model.duality_gap_, model.dual_objective_, strict=True)
    for truth, (violation, gap, objective) in zip(truths, reported, strict=True):
        size = abs(K[:, model.support_]) @ abs(model.dual_coef_).max(axis=0)
        noise = 1e-7 + 1e-14 * float(size.max())
        assert truth.violation <= violation + noise
        assert model.fit_status_ or truth.violation <= 2 * model.tol + noise / 10
        if isinstance(model, DualSVC):
            assert truth.violation >= violation - noise
        slack = noise * getattr(model, "C", 1) * weight.sum() / max(abs(objective), 1e-300)
        assert truth.gap == pytest.approx(gap, abs=1e-9 + slack, rel=1e-3)
        assert truth.objective == pytest.approx(objective, rel=1e-5 + slack)
