"""Cholesky factorisation of Gram matrices that may be singular, indefinite or badly scaled."""

import numpy as np
from scipy.linalg.blas import dtrsm
from scipy.linalg.lapack import dpotrf, dpotrs

from skkernel._data import Array
from skkernel._runtime._costs import DOUBLE, PASS
from skkernel._runtime._threads import Workers, spans

EPSILON = float(np.finfo(float).eps)
# Larger matrices are factored in panels of this width, which threads share and Ctrl-C interrupts.
PANEL = 384


def centre(K: Array) -> Array:
    """Move the origin of feature space to a sample, in place, and return each row's magnitude.

    Steps sum to zero, so this changes no curvature. The sample of least norm spares the small
    entries of a badly scaled matrix. A constant is added, lest that sample's row be zero.
    """
    size = abs(K.diagonal())
    pivot = size.argmin()
    row = K[pivot] - K[pivot, pivot] / 2
    distances = abs(K.diagonal() - 2 * row)
    constant = np.sort(distances)[len(K) // 2] or distances.max() or size.max() or abs(K).max()
    row -= constant / 2
    K -= row
    K -= row[:, None]
    return size + distances + (constant or 1e-100)


def cholesky_cost(n: int) -> float:
    """n³ / 6 multiply-adds at half the speed of a matrix product, and the copies before them."""
    return DOUBLE * n**3 / 3 + 3 * PASS * n**2


def cholesky(
    K: Array, diagonal: Array | float, size: Array, ridge: float, workers: Workers
) -> tuple[Array, float]:
    """The lower factor of K + diag(diagonal + ridge * size), and the ridge that it took.

    The factor is in Fortran order, and its upper triangle is meaningless.
    """
    L = np.empty(K.shape, order="F")
    while ridge < 1e20:
        L.T[:] = K
        L.T.flat[:: len(L) + 1] += diagonal + ridge * size
        if _factor(L, workers):
            return L, ridge
        ridge *= 30
    raise ArithmeticError("The Gram matrix is not finite.")


def _factor(L: Array, workers: Workers) -> bool:
    n = len(L)
    if n <= 3 * PANEL:
        return not dpotrf(L, lower=True, clean=False, overwrite_a=True)[1]
    for panel in spans(n, PANEL):
        done = slice(panel.start)

        def update(rows: slice, panel: slice = panel, done: slice = done) -> None:
            L[rows, panel] -= (L[panel, done] @ L[rows, done].T).T

        workers.map(update, spans(n, PANEL)[panel.start // PANEL :], n * PANEL * panel.start)
        L[panel, panel], failed = dpotrf(L[panel, panel], lower=True, clean=False)
        if failed:
            return False
        if panel.stop < n:
            below = L[panel.stop :, panel]
            below[:] = dtrsm(1.0, L[panel, panel], below, side=1, lower=True, trans_a=True)
    return True


def solve_with(L: Array, r: Array) -> Array:
    """(L Lᵀ)⁻¹ r."""
    return dpotrs(L, r, lower=True)[0]
