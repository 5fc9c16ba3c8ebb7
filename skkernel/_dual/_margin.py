"""Telling when the two groups of a nu-classifier leave no margin between them.

The optimal ‖w‖² is at most βᵀKβ for any feasible β, so one small βᵀKβ / βᵀβ shows that the margin
is thin. The inverse of that quotient is about the C that would give the same model.
"""

import numpy as np

from skkernel._dual._point import Point
from skkernel._dual._problem import UnboundedError
from skkernel._gram import Gram
from skkernel._runtime._costs import PASS

# Quotients, relative to a typical K(x, x). Under the first, float64 cannot hold the margin. Under
# the second, it is not worth more than so many passes over K, of at least so many rows, to find.
UNRESOLVED, THIN, SEARCH, SEARCH_ROWS = 1e-13, 1e-5, 30, 5000
# A kernel is flat if typical samples are this close, relative to K(x, x). At a tenth of that,
# it gets a longer search.
FLAT, FLAT_SEARCH = 0.5, 200


def is_flat(gram: Gram, distance: float = FLAT) -> bool:
    """Whether K is nearly constant on typical samples, as heavy tails make a Gaussian. Its useful
    margins are then as thin as powers of their distance.
    """
    K = gram.block(np.arange(0, len(gram), len(gram) // 32 + 1))
    return bool(np.median(K.diagonal() + K.diagonal()[:, None] - 2 * K) < distance * gram.sizes[0])


def require_margin(gram: Gram, point: Point, work: float = 0.0) -> None:
    """Give up on offsets that have not parted after this work, if the margin is that thin."""
    beta, n, typical = point.beta, len(gram), gram.sizes[0] or gram.sizes[1]
    limit, squared_norm = UNRESOLVED, -(beta @ point.neg_gradient)
    passes = work / (PASS * max(n, SEARCH_ROWS) ** 2)
    if passes > FLAT_SEARCH or (passes > SEARCH and not is_flat(gram, FLAT / 10)):
        offsets = point.violations().offsets
        gap = point.sums(offsets, beta)[0]
        limit = limit if gap < squared_norm else THIN  # unless w separates the groups already
    limit *= typical * (beta @ beta)
    if squared_norm <= limit:  # but rounding has piled up in the gradient, perhaps in float32
        point.neg_gradient[:] = -gram.times(beta)
        if -(beta @ point.neg_gradient) <= limit:
            raise UnboundedError(beta)
