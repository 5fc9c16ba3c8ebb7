"""The KKT violation of fitted models, in float64, from public attributes and no skkernel code.

Every machine minimises ½ βᵀKβ + pᵀβ in a box, with a fixed sum in each group of variables. With
the negative gradient −(Kβ + p), the violation is its largest entry for a variable that can rise,
less its smallest for one that can fall. A β outside the box or off its sum counts too, relative to
the box.
"""

import copy
from concurrent.futures import ThreadPoolExecutor
from itertools import combinations

import joblib
import numpy as np
from scipy import sparse
from sklearn.base import is_classifier, is_regressor
from sklearn.utils.extmath import row_norms, safe_sparse_dot
from threadpoolctl import threadpool_limits

TILE = 512
# A multiplier this close to a bound, relative to the box, is on it. A peer's may have been float32.
OUR_SLACK, PEER_SLACK = 1e-12, 1e-6


def dot(A, B):
    return safe_sparse_dot(A, B.T, dense_output=True)


def gamma_of(X, gamma):
    if gamma != "scale":
        return gamma
    return 1 / (X.shape[1] * (row_norms(X, True).mean() / X.shape[1] - X.mean() ** 2))


def named_kernel(X, kernel="rbf", gamma="scale", degree=3, coef0=0.0, **_):
    """The function K(A, B) that `SVC`'s arguments describe for the training data X."""
    gamma = gamma_of(X, gamma)

    def rbf(A, B):
        K = dot(2 * gamma * A, B)
        K -= gamma * row_norms(A, squared=True)[:, None]
        K -= gamma * row_norms(B, squared=True)
        return np.exp(K, out=K)

    def poly(A, B):
        base = gamma * dot(A, B) + coef0
        return np.prod([base] * degree, axis=0)  # ** is slow on negative numbers

    return {"rbf": rbf, "poly": poly, "linear": dot}[kernel]


def violations(models, X, y, kernel):
    """The worst violation of each model. They share one pass over the kernel."""
    if is_classifier(models[0]):
        y = np.unique(y, return_inverse=True)[1]
        alphas = [_multipliers(model, y) for model in models]
        margins = np.split(_margins(alphas, X, y, kernel), len(models), axis=1)
        return [_classifier(*args, y) for args in zip(models, alphas, margins, strict=True)]
    betas = np.zeros((len(models), X.shape[0]))
    for beta, model in zip(betas, models, strict=True):
        beta[model.support_] = _dual_coef(model)[0]
    support = betas.any(axis=0).nonzero()[0]
    values = _product(kernel, X, X[support], betas.T[support]).T
    judge = _regressor if is_regressor(models[0]) else _one_class
    return [judge(*args, y) for args in zip(models, betas, values, strict=True)]


def wrong_labels(model, X):
    """How many of the predicted labels differ from those that the decision values give."""
    if not is_classifier(model):
        expected = np.where(model.decision_function(X) > 0, 1, -1)
    elif len(model.classes_) == 2:
        expected = model.classes_[(model.decision_function(X) > 0).astype(int)]
    else:
        values = copy.copy(model).set_params(decision_function_shape="ovo").decision_function(X)
        winners = np.where(values > 0, *np.triu_indices(len(model.classes_), 1))
        expected = model.classes_[[np.bincount(votes).argmax() for votes in winners]]
    return np.count_nonzero(model.predict(X) != expected)


def _product(kernel, A, B, coef):
    """kernel(A, B) @ coef, a tile at a time, unless the kernel has a `product` of its own."""
    if hasattr(kernel, "product"):
        return kernel.product(A, B, coef)
    if kernel is dot and not sparse.issparse(A):
        return A @ (B.T @ coef)
    tiles = [(B[j : j + TILE], coef[j : j + TILE]) for j in range(0, B.shape[0], TILE)]

    def strip(i):
        rows = A[i : i + TILE]
        start = np.zeros((rows.shape[0], coef.shape[1]))
        return sum((kernel(rows, columns) @ weights for columns, weights in tiles), start)

    if A.shape[0] <= TILE:
        return strip(0)
    with threadpool_limits(1, "blas"), ThreadPoolExecutor(joblib.cpu_count()) as pool:
        return np.vstack(list(pool.map(strip, range(0, A.shape[0], TILE))))


def _dual_coef(model):
    coef = model.dual_coef_
    return np.asarray(coef.toarray() if sparse.issparse(coef) else coef, float)


def _multipliers(model, y):
    """alpha[i, c], the multiplier of row i in the machine for its own class and class c."""
    k, own = len(model.classes_), y[model.support_]
    other = np.arange(k - 1)[:, None]  # the rows of dual_coef_ skip a vector's own class
    other = other + (other >= own)
    sign = np.sign(other - own) * (-1 if k == 2 else 1)
    alpha = np.zeros((len(y), k))
    alpha[model.support_, other] = sign * _dual_coef(model)
    return alpha


def _margins(alphas, X, y, kernel):
    """Side by side for each alpha: margin[i, c], row i's label times Kβ in that same machine."""
    support = np.hstack(alphas).any(axis=1).nonzero()[0]
    alphas, k = np.stack(alphas, axis=1)[support], alphas[0].shape[1]
    vectors, margins = X[support], np.empty((len(y), alphas[0].size))
    for c in range(k):
        coef = alphas * (y[support] == c)[:, None, None]
        coef[np.arange(len(support)), :, y[support]] -= alphas[:, :, c]
        margins[y == c] = _product(kernel, X[y == c], vectors, coef.reshape(len(support), -1))
    return margins


def _violation(model, beta, neg_gradient, reach, total):
    """For one group, whose variables lie between 0 and `reach`."""
    slack = OUR_SLACK if type(model).__module__.startswith("skkernel") else PEER_SLACK
    share, positive = beta / reach, np.broadcast_to(reach > 0, beta.shape)
    can_grow, can_shrink = share < 1 - slack, share > slack
    top = neg_gradient[np.where(positive, can_grow, can_shrink)].max(initial=-np.inf)
    bottom = neg_gradient[np.where(positive, can_shrink, can_grow)].min(initial=np.inf)
    drift = abs(beta.sum() - total) / np.max(abs(reach))
    return np.max([0, top - bottom, -share.min(), share.max() - 1, drift])


def _classifier(model, alpha, margin, y):
    members, found = [(y == c).nonzero()[0] for c in range(alpha.shape[1])], []
    for a, b in combinations(range(len(members)), 2):
        first, second = members[a], members[b]
        sign = np.repeat([1.0, -1.0], [len(first), len(second)])
        beta = np.concatenate([alpha[first, b], -alpha[second, a]])
        neg_gradient = sign - np.concatenate([margin[first, b], -margin[second, a]])
        if not type(model).__name__.endswith("NuSVC"):
            found.append(_violation(model, beta, neg_gradient, sign * model.C, 0))
            continue
        # The solution is scaled to a margin of 1, which leaves the bound to be read from the sum.
        half, largest = abs(beta).sum() / 2, abs(beta).max()
        bound = 2 * half / (model.nu * len(beta))
        bound = largest if abs(largest / bound - 1) < 1e-4 else bound
        for s in 1, -1:
            group = sign == s
            found.append(_violation(model, beta[group], neg_gradient[group], s * bound, s * half))
    return np.max(found)


def _regressor(model, beta, value, y):
    above, below, error, C = beta.clip(min=0), beta.clip(max=0), y - value, model.C
    epsilon = getattr(model, "epsilon", 0.0)
    if type(model).__name__.endswith("NuSVR"):
        half, epsilon = C * model.nu * len(y) / 2, 0.0
        if above.sum() > half * (1 - 1e-4):  # otherwise nu does not bind, and the tube has no width
            sides = (above, error, C, half), (below, error, -C, -half)
            return np.max([_violation(model, *side) for side in sides])
    side = np.repeat([1.0, -1.0], len(y))
    return _violation(model, np.r_[above, below], np.tile(error, 2) - side * epsilon, side * C, 0)


def _one_class(model, beta, value, y):
    return _violation(model, beta, -value, 1.0, model.nu * len(beta))
