"""Newton's method on a few variables, which are fixed one by one as they reach their bounds."""

import numpy as np
from scipy.linalg.blas import dtrsv

from skkernel._data import Array
from skkernel._dual._cholesky import EPSILON, centre, cholesky, cholesky_cost
from skkernel._dual._point import Point
from skkernel._runtime._costs import CALL, DOUBLE, READ
from skkernel._runtime._threads import Workers

# Once the step's squared length in `_walk` is down to this share, rounding has spoiled it.
SPENT = 1e-9


def newton_cost(n: int) -> tuple[float, float]:
    """The cost of starting on n variables, and of fixing each."""
    return 150 * CALL + cholesky_cost(n), 20 * CALL + DOUBLE * READ * n**2


def newton(K: Array, point: Point, max_fixed: int, workers: Workers) -> tuple[Array, int]:
    """A better β for these variables, and how many were fixed on the way. Overwrites K."""
    ridge = 4 * float(np.finfo(K.dtype).eps)
    K = K.astype(float, copy=False)
    size, beta, index, fixed = centre(K), point.beta.copy(), np.arange(len(K)), 0
    members = point.group == np.arange(point.groups)[:, None]
    means = members @ point.neg_gradient / np.maximum(members.sum(axis=1), 1)
    neg_gradient = point.neg_gradient - means @ members
    while len(index) > 1 and fixed < max_fixed:
        H, part = K[np.ix_(index, index)] if fixed else K, point[index]
        part.beta, part.neg_gradient = beta[index], (neg_gradient - K @ (beta - point.beta))[index]
        L, _ = cholesky(H, 0, size[index], ridge, workers)
        movable, finished = _walk(L, part, 1 / size[index], max_fixed - fixed, workers)
        beta[index], fixed = part.beta, fixed + int((~movable).sum())
        index = index[:0] if finished else index[movable]

    # What stops a rounding error short of a bound is on it.
    slack = 64 * EPSILON * np.maximum(abs(point.beta), abs(beta - point.beta).max())
    beta = np.where(beta - point.lower <= slack, point.lower, beta)
    beta = np.where(point.upper - beta <= slack, point.upper, beta)
    step = beta - point.beta
    gain = neg_gradient @ step - step @ K @ step / 2
    return (beta if gain >= -slack @ abs(neg_gradient) else point.beta), fixed


def _walk(
    L: Array, point: Point, ease: Array, max_fixed: int, workers: Workers
) -> tuple[Array, bool]:
    """Move the point towards the minimum of the quadratic whose Hessian is LLᵀ, bound by bound.

    With u = Lᵀd, the Newton step d is the projection of L⁻¹ neg_gradient off the normals of the
    constraints, so fixing a variable is one Gram-Schmidt step. A ridge in L makes a singular or
    indefinite K harmless: steps along its null space are long, and end on a bound.

    Rounding errors in the sums are shared out by `ease`, which spares the rows of large norm.
    Returns which variables can still move, and whether the minimum was reached.
    """
    n, beta = len(L), point.beta
    members = (point.group == np.unique(point.group)[:, None]).astype(float)
    means, movable = members @ point.neg_gradient / members.sum(axis=1), np.ones(n, bool)
    normals, count = np.empty((min(n, max_fixed + len(members)), n)), 0
    u = dtrsv(L, point.neg_gradient - means @ members, lower=True)

    def constrain(normal: Array) -> None:
        nonlocal count, u
        known, v = normals[:count], dtrsv(L, normal, lower=True)
        v -= (known @ v) @ known
        v -= (known @ v) @ known  # once is not enough when v is nearly dependent
        normals[count] = v = v / np.sqrt(v @ v)
        u -= (v @ u) * v
        count += 1

    for normal in members:
        constrain(normal)
    spent = SPENT * (u @ u)
    with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
        while count < n:
            workers.check()
            step = dtrsv(L, u, lower=True, trans=True) * movable
            for _ in range(2):  # the first correction can cancel nearly all of the step
                step -= (members @ step / (members @ ease + 1e-300)) @ members * ease
            ends = np.where(step > 0, point.upper, point.lower)
            reach = np.where(step == 0, np.inf, (ends - beta) / step)
            first = reach.argmin()
            beta += min(reach[first], 1) * step
            if not reach[first] < 1:
                break
            beta[first], movable[first], members[:, first] = ends[first], False, 0
            u *= 1 - reach[first]
            constrain(np.arange(n) == first)
            if count == len(normals) or u @ u < spent:
                return movable, False
    return movable, True
