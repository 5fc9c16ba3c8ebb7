"""Newton's method on a few variables, which are fixed one by one as they reach their bounds."""

import numpy as np
from scipy.linalg.blas import dtrsv

from skkernel._data import Array
from skkernel._dual._cholesky import EPSILON, centre, cholesky
from skkernel._dual._problem import Point
from skkernel._gram import Workers


def newton_cost(n: int) -> tuple[float, float]:
    """Estimated nanoseconds to start on n variables, and to fix each."""
    return 150_000 + 3 * n**2 + n**3 / 150, 20_000 + n**2 / 3


def newton(K: Array, point: Point, max_fixed: int, workers: Workers) -> tuple[Array, int]:
    """A better β for these variables, and how many were fixed on the way. Overwrites K.

    With K = LLᵀ and u = Lᵀd, the Newton step d is the projection of L⁻¹score off the normals of
    the constraints, so fixing a variable is one Gram-Schmidt step. The ridge makes a singular or
    indefinite K harmless: steps along its null space are long, and end on a bound.
    """
    n, epsilon = len(K), float(np.finfo(K.dtype).eps)
    K = K.astype(float, copy=False)
    L, _ = cholesky(K, 0, centre(K), 4 * epsilon, workers)
    normals = np.empty((min(n, max_fixed + point.groups), n))
    count = 0

    def constrain(normal: Array, u: Array) -> None:
        nonlocal count
        known, v = normals[:count], dtrsv(L, normal, lower=True)
        v -= (known @ v) @ known
        v -= (known @ v) @ known  # once is not enough when v is nearly dependent
        normals[count] = v = v / np.sqrt(v @ v)
        u -= (v @ u) * v
        count += 1

    members = (point.group == np.unique(point.group)[:, None]).astype(float)
    sizes = members.sum(axis=1)
    score = point.score - (members @ point.score / sizes) @ members
    u = dtrsv(L, score, lower=True)
    for normal in members:
        constrain(normal, u)

    beta, movable = point.beta.copy(), np.ones(n)
    spent = 1e-14 * (u @ u)  # what is left of u below this is mostly rounding
    with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
        while count < n and u @ u > spent:
            workers.check()
            step = dtrsv(L, u, lower=True, trans=True) * movable
            step -= (members @ step / sizes) @ members  # keeps the sums exact
            ends = np.where(step > 0, point.upper, point.lower)
            reach = np.where(step == 0, np.inf, (ends - beta) / step)
            first = reach.argmin()
            beta += min(reach[first], 1) * step
            if not reach[first] < 1:
                break
            beta[first], movable[first], members[:, first] = ends[first], 0, 0
            sizes = np.maximum(members.sum(axis=1), 1)
            if count == len(normals):
                break
            u *= 1 - reach[first]
            normal = np.zeros(n)
            normal[first] = 1
            constrain(normal, u)

    # What stops a rounding error short of a bound is on it.
    slack = 64 * EPSILON * np.maximum(abs(point.beta), abs(beta - point.beta).max())
    beta = np.where(beta - point.lower <= slack, point.lower, beta)
    beta = np.where(point.upper - beta <= slack, point.upper, beta)
    step = beta - point.beta
    gain = score @ step - step @ K @ step / 2
    return (beta if gain >= -slack @ abs(score) else point.beta), count
