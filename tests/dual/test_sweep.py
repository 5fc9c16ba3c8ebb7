"""Seeded random problems: every fit ends, and its certificate or its refusal is true.

A longer run, or one part of it, is chosen by three environment variables: SKKERNEL_SWEEP small
problems and SKKERNEL_SWEEP_MID of 1,000 to 20,000 rows, with seeds from SKKERNEL_SWEEP_FIRST.
"""

import itertools
import os
import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np
import pytest
from scipy.spatial.distance import cdist
from sklearn.exceptions import ConvergenceWarning

from skkernel import DualNuSVC, DualNuSVR, DualOneClassSVM, DualSVC, DualSVR
from skkernel._dual import Problem, Settings, UnboundedError, solve
from skkernel._model._kernel import gram_of, origin_of
from skkernel._runtime._threads import Workers
from skkernel.kernels import Gaussian, Laplacian, Linear, Polynomial, Sigmoid
from tests.truth import certificate, pair_coefficients

FIRST = int(os.environ.get("SKKERNEL_SWEEP_FIRST", 0))
SMALL = range(FIRST, FIRST + int(os.environ.get("SKKERNEL_SWEEP", 300)))
MID = range(FIRST, FIRST + int(os.environ.get("SKKERNEL_SWEEP_MID", 12)))
FILL_VALUE = 1e20
# Small problems with rows of very different norms, on which a solver can stall or lose Σ β.
HARD = [2908, 3155, 6236, 20969, 23761, 30537, 32866]
# One-class machines in which one such row must not set the scale.
HARD += [1399, 11795, 21017, 21256, 24644]
# cvxopt's finish starts far from the optimum, with no free variable.
HARD += [2050, 7643]
# Momentum must not let the sum of β drift.
HARD += [3150]
# A mid-size problem whose optimal w is 0, with nearly all variables free.
HARD_MID = [255]


@dataclass
class Case:
    model: Any
    X: np.ndarray
    y: np.ndarray
    weight: np.ndarray
    formula: Any
    """The kernel from its textbook formula."""
    mid: bool

    def times(self, coef):
        """coef @ K and |coef| @ |K|, in blocks, for one row of coefficients for each machine."""
        used = np.flatnonzero(coef.any(axis=0))
        coef, support, parts = coef[:, used], self.X[used], []
        for rows in np.array_split(self.X, min(len(self.X), len(self.X) * len(used) // 2**16 + 1)):
            K = self.formula(support, rows)
            parts.append((coef @ K, abs(coef) @ abs(K)))
        return [np.hstack(part) for part in zip(*parts, strict=True)]


def random_rows(random, mid):
    size = 1000 * 20 ** random.random() ** 2 if mid else 4 * 175 ** random.random()
    n, width, classes = int(size), random.integers(1, 12), random.choice([2, 2, 2, 3, 4])
    y = np.arange(n) % classes if random.random() < 0.7 else (np.arange(n) % 9 == 0) * 1
    rank = random.integers(1, width + 1)
    X = random.normal(size=(n, rank)) + random.choice([0, 1, 5]) * random.normal(size=(4, rank))[y]
    X = X @ random.normal(size=(rank, width)) / np.sqrt(rank)
    wild = 0.3 if mid else 0.1
    if random.random() < 0.2:  # duplicates, some with contradictory labels
        X = X[random.integers(n // 2, size=n)] if random.random() < 0.5 else X.round()
    if random.random() < wild:  # heavy tails
        X *= np.exp(random.normal(size=X.shape)) if n % 2 else random.standard_t(1.5, X.shape) + 3
    if random.random() < wild:  # a few wild cells
        X[random.integers(n, size=3), random.integers(width)] = 10 ** random.uniform(1, 4)
    if random.random() < 0.3:
        X *= 10.0 ** random.uniform(-3, 3, size=random.choice([1, width]))
    if random.random() < 0.2:
        X += 10.0 ** random.uniform(0, 4) * random.normal(size=width)
    return X, y


def random_kernel(random, X, convex, mid):
    """A kernel, and its textbook formula. Small problems get dot products in extended precision."""
    average = np.median if random.random() < 0.5 else np.mean  # which outliers sway, or do not
    spread = np.sqrt(average(((X - np.median(X, axis=0)) ** 2).sum(axis=1))) or 1
    size = (X * X).sum(axis=1).mean() or 1
    sigma, degree = (
        spread * 10 ** random.uniform(-1.5, 1.5),
        int(random.integers(2, 4 if mid else 7)),
    )
    gamma, coef0 = 10 ** random.uniform(-1, 0.5) / size, float(random.choice([0, 1]))

    def dot(A, B):
        return A.astype(float if mid else np.longdouble) @ B.T

    def gaussian(A, B):
        return np.exp(np.maximum(cdist(A, B, "sqeuclidean") / (-2 * sigma**2), -300))

    def polynomial(A, B):
        return np.prod([coef0 + gamma * dot(A, B)] * degree, axis=0)

    options = [
        (Gaussian(sigma), gaussian),
        (Gaussian(sigma), gaussian),
        (Linear(), dot),
        (Polynomial(degree, gamma, coef0), polynomial),
        (Laplacian(sigma), lambda A, B: np.exp(cdist(A, B, "cityblock") / -sigma)),
        (
            0.5 * Gaussian(sigma) + gamma * Linear(),
            lambda A, B: gaussian(A, B) / 2 + gamma * dot(A, B),
        ),
        (Sigmoid(gamma, -coef0), lambda A, B: np.tanh((gamma * dot(A, B) - coef0).astype(float))),
    ]
    return options[random.integers(len(options) - convex)]


def random_case(seed, mid):
    random = np.random.default_rng([seed, mid])
    X, y = random_rows(random, mid)
    solver = str(random.choice(["auto", "auto", "smo", "auto" if mid else "cvxopt"]))
    machine = random.choice([DualSVC] * 6 + [DualSVR] * 2 + [DualNuSVC, DualNuSVR, DualOneClassSVM])
    convex = solver == "cvxopt" or machine not in (DualSVC, DualSVR)
    kernel, formula = random_kernel(random, X, convex, mid)
    weight = np.ones(len(y))
    if random.random() < 0.3:
        weight = random.choice([0, 0.01, 1, 1, 3, 10 if mid else 100], len(y))
        weight[:4] = 1
    model = machine(kernel=kernel, solver=solver, tol=random.choice([1e-3, 1e-3, 1e-6]))
    if hasattr(model, "C"):
        extreme = (-6, 3) if mid else (-8, 10)
        model.C = 10 ** random.uniform(*extreme if random.random() < 0.5 else (-1, 2 if mid else 3))
    if hasattr(model, "nu"):
        model.nu = random.uniform(0.02, 1)
    if machine in (DualSVR, DualNuSVR):
        y = y + np.sin(np.arange(len(y))) * random.choice([0.01, 1])
        if len(y) > 50 and machine is DualSVR and random.random() < 0.2:
            y[3] = FILL_VALUE
    return Case(model, X, y, weight, formula, mid)


def class_pairs(case):
    """For each pair of classes, its rows of positive weight, and whether each is of the first."""
    for first, second in itertools.combinations(np.unique(case.y[case.weight > 0]), 2):
        rows = np.flatnonzero(np.isin(case.y, [first, second]) & (case.weight > 0))
        yield rows, case.y[rows] == first


def check_refusal(case, message):
    """nu is too large for some pair of classes, or leaves no margin."""
    nu, weight = case.model.nu, case.weight
    shares = [np.average(first, weights=weight[rows]) for rows, first in class_pairs(case)]
    infeasible = nu > 2 * min(*shares, *(1 - share for share in shares))
    assert infeasible == ("infeasible" in message)
    if infeasible:
        return
    assert "no margin" in message
    check_no_margin(case)


def check_no_margin(case):
    """For some pair of classes, a feasible β shows that w all but vanishes."""
    nu, weight, kernel = case.model.nu, case.weight, case.model.kernel
    for solver, (rows, first) in itertools.product(["auto", "smo"], class_pairs(case)):
        X, half, beta = case.X[rows], nu * weight[rows].sum() / 2, np.zeros((1, len(weight)))
        reach = np.where(first, 1, -1) * weight[rows]
        problem = Problem.between(0 * reach, reach, first, (-half, half), unit=None)
        try:  # The solver only proposes β. All that follows is checked without it.
            gram = gram_of(kernel, X, origin_of(kernel, X, 2**30), Workers(), 2**30)
            beta[0, rows] = found = solve(gram, problem, Settings(solver)).beta
        except UnboundedError as error:
            beta[0, rows] = found = error.args[0]
        assert ((found / reach >= 0) & (found / reach <= 1)).all()
        assert [found[first].sum(), found[~first].sum()] == pytest.approx([half, -half])
        products, sizes = case.times(beta)
        K = case.formula(*[X[:: len(X) // 64 + 1]] * 2)
        distance = np.median(K.diagonal() + K.diagonal()[:, None] - 2 * K)
        thin = 1e-5 if len(X) > 300 else 1e-10
        # The rounding of the sums, and that of the multiplier of the longest row.
        noise = 1e-14 * np.vdot(abs(beta), sizes) + (1e-14 * half) ** 2 * abs(K).max()
        if np.vdot(beta, products) <= thin * distance * (found @ found) + noise:
            return
    pytest.fail("every pair of classes has a margin")


def machines(case):
    """Each machine's β over all rows, and (rows, lower, upper, targets) of its problem."""
    model, weight, n = case.model, case.weight, len(case.y)
    if not hasattr(model, "classes_"):
        beta, rows = np.zeros((1, n)), np.flatnonzero(weight)
        beta[0, model.support_] = model.dual_coef_[0]
        if isinstance(model, DualOneClassSVM):
            assert beta.sum() == pytest.approx(model.nu * weight.sum(), rel=1e-9)
            return beta, [(rows, 0 * weight[rows], weight[rows], 0 * weight[rows])]
        return beta, [(rows, -model.C * weight[rows], model.C * weight[rows], case.y[rows])]
    betas, problems = pair_coefficients(model, case.y), []
    for beta, (rows, first) in zip(betas, class_pairs(case), strict=True):
        sign = np.where(first, 1.0, -1.0) * (1 if len(model.classes_) > 2 else -1)
        reach = sign * weight[rows]
        if isinstance(model, DualSVC):
            reach *= model.C
        else:  # Σ α is nu times the sum of the bounds, which gives those to within rounding
            reach *= abs(beta).sum() / (model.nu * weight[rows].sum())
            reach = np.where(abs(beta[rows] / reach - 1) < 1e-9, beta[rows], reach)
        problems.append((rows, np.minimum(reach, 0), np.maximum(reach, 0), sign))
    return betas, problems


def check_machine(model, k, beta, values, lower, upper, targets, size):
    """Machine k's certificate, given its decision values and the size of their terms."""
    violation, gap = model.kkt_violation_[k], model.duality_gap_[k]
    objective, intercept = model.dual_objective_[k], model.intercept_[k]
    epsilon, noise = getattr(model, "epsilon", 0.0), 1e-7 + 1e-14 * float(size.max())
    if filled := (targets == FILL_VALUE).any():
        # On its bound, any target above the tube gives the same problem, and a gap that tells.
        assert (beta == upper)[targets == FILL_VALUE].all()
        targets = np.where(targets == FILL_VALUE, values + epsilon + 1, targets)
    if isinstance(model, DualNuSVR):
        epsilon = best_tube(targets - values, upper, model.nu)
    truth = certificate(values - intercept, beta, (lower, upper), targets, epsilon, intercept)
    found, absolute = truth.violation, truth.primal - truth.objective
    true_objective, allowed = truth.objective, violation
    if isinstance(model, DualNuSVC):  # each class has a sum of its own, and Q has no linear term
        found = max(
            side_violation(targets - values, beta, lower, upper, s)
            for s in (targets > 0, targets < 0)
        )
        true_objective -= abs(beta).sum()
    if isinstance(model, DualNuSVR):  # so has each side of the tube, whose width is not in Q
        parts = (np.maximum(beta, 0), 0 * lower, upper), (np.minimum(beta, 0), lower, 0 * upper)
        found = max(side_violation(targets - values, *part, slice(None)) for part in parts)
        unused = model.nu * upper.sum() - abs(beta).sum()
        assert unused >= -1e-9 * upper.sum()
        true_objective += epsilon * abs(beta).sum()
        absolute += epsilon * unused
        if unused > 1e-9 * upper.sum():  # the tube has no width, and some samples are on both sides
            allowed = 3 * max(violation, model.tol)
    scale = max(abs(true_objective), abs(true_objective + absolute))
    true_gap = absolute / scale if scale else 0.0

    assert found <= allowed + noise
    assert model.fit_status_ or found <= max(allowed, 2 * model.tol) + noise / 10
    if isinstance(model, DualSVC | DualNuSVC):
        assert found >= violation - noise
    slack = (
        noise * (upper - lower).sum() / max(abs(true_objective if filled else objective), 1e-300)
    )
    if filled:
        assert model.fit_status_ or true_gap <= 11 * model.tol + slack
        return
    if isinstance(model, DualNuSVR):  # the best tube can only narrow the gap
        assert -slack - 1e-9 <= true_gap <= 1.001 * gap + 1e-9 + slack
    else:
        assert true_gap == pytest.approx(gap, abs=1e-9 + slack, rel=1e-3)
    assert true_objective == pytest.approx(objective, rel=1e-5, abs=noise * (upper - lower).sum())


def side_violation(residual, beta, lower, upper, side):
    top = residual[side][(beta < upper)[side]].max(initial=-np.inf)
    return max(0, top - residual[side][(beta > lower)[side]].min(initial=np.inf))


def best_tube(residual, bound, nu):
    """The epsilon with the smallest primal objective: it leaves out the share nu."""
    order = np.argsort(-abs(residual))
    position = np.searchsorted(bound[order].cumsum(), nu * bound.sum())
    return abs(residual[order[min(position, len(order) - 1)]])


def check(case):
    model, X, weight = case.model, case.X, case.weight
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", ConvergenceWarning)
        try:
            model.fit(X, case.y, weight)
        except ValueError as error:
            if not isinstance(model, DualNuSVC):
                raise
            return check_refusal(case, str(error))
    assert len(caught) == model.fit_status_
    assert np.isfinite([model.kkt_violation_, model.duality_gap_, model.dual_objective_]).all()

    betas, problems = machines(case)
    products, sizes = case.times(betas)
    # If DualNuSVR's tube has no width, a coefficient is the difference of two larger multipliers.
    hidden = 0
    if isinstance(model, DualNuSVR):
        hidden = model.nu * model.C - abs(betas).sum() / weight.sum()
        sizes = sizes + case.times(hidden * weight[None])[1]
    if isinstance(model, DualNuSVC) and model.kkt_violation_.max() > 1:  # it took a larger nu
        assert model.fit_status_
        check_no_margin(case)
    elif model.fit_status_:
        # float64 holds a decision value to about this, if every multiplier is at its bound.
        bound = np.zeros((1, len(X)))
        for rows, lower, upper, _ in problems:
            bound[0, rows] = np.maximum(bound[0, rows], np.maximum(upper, -lower))
        worst_noise = 1e-15 * float(case.times(bound)[1].max())
        # Each sample adds C times its error to the gap, unless that is a hinge's.
        if not hasattr(model, "classes_"):
            ordinary = np.where((case.y == FILL_VALUE) | hasattr(model, "offset_"), 0, case.y)
            objective = betas[0] @ (ordinary - products[0] / 2)
            objective -= getattr(model, "epsilon", 0) * abs(betas).sum()
            worst_noise *= max(1, bound.sum() / max(abs(objective), 1e-100))
        assert worst_noise > model.tol / 100, "it gave up on a problem that float64 can solve"
    else:
        assert model.kkt_violation_.max() <= model.tol
        assert model.duality_gap_.max() <= 10 * model.tol

    model.decision_function_shape = "ovo"
    predicted = getattr(model, "decision_function", model.predict)(X).reshape(len(X), -1).T
    for k, (rows, *problem) in enumerate(problems):
        if not isinstance(model, DualOneClassSVM):
            assert (
                abs(betas[k].sum())
                <= 1e-9 * abs(betas[k]).sum() + 1e-14 * abs(hidden) * weight.sum()
            )
        for values in products[k] + model.intercept_[k], predicted[k]:
            check_machine(model, k, betas[k, rows], values[rows], *problem, sizes[k, rows])


@pytest.mark.parametrize("seed", sorted({*SMALL, *HARD}))
def test_a_small_fit_ends_with_a_true_certificate(seed):
    check(random_case(seed, mid=False))


@pytest.mark.parametrize("seed", sorted({*MID, *HARD_MID}))
def test_a_mid_size_fit_ends_with_a_true_certificate(seed):
    check(random_case(seed, mid=True))
