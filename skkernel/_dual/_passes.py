"""The passes over all variables, as plain loops. `_loops.py` compiles them for all but tiny QPs.

Each takes the arrays of a `Point`. A variable's *excess* is its negative gradient less its offset.
"""

import math

from skkernel._data import Array


def extremes(
    neg_gradient: Array, beta: Array, lower: Array, upper: Array, group: Array, member: int
) -> tuple[float, float, int, float]:
    """In one group: the largest negative gradient that can rise, the smallest that can fall, how
    many variables can do both (are *free*), and the sum of their negative gradients.
    """
    top, bottom, free, total = -math.inf, math.inf, 0, 0.0
    for t in range(len(beta)):
        if group[t] == member:
            value, rises, falls = neg_gradient[t], beta[t] < upper[t], beta[t] > lower[t]
            high, low = value if rises else -math.inf, value if falls else math.inf
            top, bottom = high if high > top else top, low if low < bottom else bottom
            if rises & falls:
                free, total = free + 1, total + value
    return top, bottom, free, total


def candidates(
    neg_gradient: Array, beta: Array, lower: Array, upper: Array, group: Array,
    offsets: Array, margin: float, with_free: bool, index: Array, urgency: Array,
) -> tuple[int, int, int]:  # fmt: skip
    """List, in three rows of `index`, the variables that can rise, that can fall, and the free.

    The first two lists hold those whose urgency, ±excess, is over −margin, and free ones only if
    `with_free`. Returns the three lengths.
    """
    rising = falling = free = 0
    for t in range(len(beta)):
        excess = neg_gradient[t] - offsets[group[t]]
        rises, falls = beta[t] < upper[t], beta[t] > lower[t]
        index[0, rising] = index[1, falling] = index[2, free] = t  # kept if the count goes up
        urgency[0, rising], urgency[1, falling] = excess, -excess
        rising += rises & (with_free >= falls) & (excess > -margin)
        falling += falls & (with_free >= rises) & (excess < margin)
        free += rises & falls
    return rising, falling, free


def sums(
    neg_gradient: Array, beta: Array, lower: Array, upper: Array, group: Array,
    offsets: Array, p: Array,
) -> tuple[float, float, float]:  # fmt: skip
    """The absolute duality gap, βᵀexcess and βᵀp."""
    gap = unbounded = size = loss = linear = 0.0
    for t in range(len(beta)):
        excess = neg_gradient[t] - offsets[group[t]]
        room = (upper[t] if excess > 0 else lower[t]) - beta[t]
        if abs(room) < math.inf:
            gap += room * excess
        else:
            unbounded += abs(excess)
        size, loss, linear = size + abs(beta[t]), loss + beta[t] * excess, linear + beta[t] * p[t]
    # No multiplier of a hard margin exceeds the sum of all, so that stands in for its bound.
    return gap + size * unbounded, loss, linear
