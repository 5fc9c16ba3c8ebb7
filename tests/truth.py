"""Optimality of a fitted model, recomputed from its public attributes and a naive Gram matrix."""

import itertools
from dataclasses import dataclass

import numpy as np
from scipy import sparse


@dataclass
class Certificate:
    violation: float
    gap: float
    objective: float
    primal: float
    noise: float = 0.0
    """How far this computation can be trusted, in units of the decision function."""


def certificate(products, beta, bound, targets, epsilon=0.0, intercept=0.0):
    """For min ½ βᵀKβ − targets·β + ε‖β‖₁ with `bound` = (lower, upper) and a fixed sum."""
    lower, upper = bound
    assert (lower <= beta).all()
    assert (beta <= upper).all()
    residual = targets - products
    rise = (residual - np.where(beta >= 0, epsilon, -epsilon))[beta < upper]
    fall = (residual - np.where(beta > 0, epsilon, -epsilon))[beta > lower]
    violation = max(0.0, rise.max(initial=-np.inf) - fall.min(initial=np.inf))
    objective = targets @ beta - epsilon * abs(beta).sum() - beta @ products / 2
    above, below = residual - intercept - epsilon, intercept - residual - epsilon
    loss = upper[above > 0] @ above[above > 0] - lower[below > 0] @ below[below > 0]
    primal = beta @ products / 2 + loss + intercept * beta.sum()
    size = max(abs(primal), abs(objective))
    gap = (primal - objective) / size if 0 < size < np.inf else float(size > 0)
    return Certificate(float(violation), float(gap), float(objective), float(primal))


def matrix_certificate(K, beta, bound, targets, epsilon, intercept):
    """`certificate` for a β that sums to zero, with the rounding of Kβ as its noise."""
    assert abs(beta.sum()) <= 1e-9 * abs(beta).sum()
    found = certificate(K @ beta, beta, bound, targets, epsilon, intercept)
    found.noise = float(16 * np.finfo(K.dtype).eps * (abs(K) @ abs(beta) + abs(targets)).max())
    return found


def pair_coefficients(model, y):
    """A classifier's β for each pair of classes, over all training rows."""
    coef = model.dual_coef_.toarray() if sparse.issparse(model.dual_coef_) else model.dual_coef_
    table, classes = np.zeros((len(coef), len(y))), model.classes_
    table[:, model.support_] = coef
    pairs = itertools.combinations(range(len(classes)), 2)
    return np.array(
        [table[j - 1] * (y == classes[i]) + table[i] * (y == classes[j]) for i, j in pairs]
    )


def pair_certificates(model, K, y, weight=None):
    """One certificate for each pair of classes of a C-classifier."""
    weight = np.ones(len(y)) if weight is None else weight
    classes, found = model.classes_, []
    pairs = itertools.combinations(range(len(classes)), 2)
    for (i, j), beta, intercept in zip(
        pairs, pair_coefficients(model, y), model.intercept_, strict=True
    ):
        rows = np.flatnonzero(np.isin(y, classes[[i, j]]) & (weight > 0))
        first = y[rows] == classes[i]
        sign = np.where(first, 1.0, -1.0) * (1 if len(classes) > 2 else -1)
        reach = sign * model.C * model.class_weight_[np.where(first, i, j)] * weight[rows]
        bound = np.minimum(reach, 0), np.maximum(reach, 0)
        found.append(
            matrix_certificate(K[np.ix_(rows, rows)], beta[rows], bound, sign, 0.0, intercept)
        )
    return found


def regression_certificate(model, K, y, weight=None):
    reach = model.C * (np.ones(len(y)) if weight is None else weight)
    beta = np.zeros(len(y))
    beta[model.support_] = model.dual_coef_[0]
    return matrix_certificate(K, beta, (-reach, reach), y, model.epsilon, model.intercept_[0])
