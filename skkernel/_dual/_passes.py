"""The passes over all variables. They run as NumPy code on a tiny QP, and compiled elsewhere.

Each takes the arrays of a `Point`. A variable's *excess* is its negative gradient less its offset.
"""

from typing import Any

import numpy as np

from skkernel._data import Array


def extremes(
    neg_gradient: Array, beta: Array, lower: Array, upper: Array, group: Array, *, member: int
) -> tuple[Any, ...]:
    """In one group: the largest negative gradient that can rise, the smallest that can fall, how
    many variables can do both (are *free*), and the sum of their negative gradients.
    """
    rises, falls = (beta < upper) & (group == member), (beta > lower) & (group == member)
    top, bottom = np.where(rises, neg_gradient, -np.inf), np.where(falls, neg_gradient, np.inf)
    free = rises & falls
    return top.max(), bottom.min(), free.sum(), np.where(free, neg_gradient, 0).sum()


def candidates(
    neg_gradient: Array, beta: Array, lower: Array, upper: Array, group: Array,
    offsets: Any, margin: float, *, groups: int,
) -> tuple[Array, Array, Array]:  # fmt: skip
    """The free variables; and the others that can rise, or fall, within `margin` of violating."""
    excess, rises, falls = _excess(neg_gradient, group, offsets, groups), beta < upper, beta > lower
    return (
        rises & falls,
        rises & ~falls & (excess > -1 * margin),
        falls & ~rises & (excess < margin),
    )


def sums(
    neg_gradient: Array, beta: Array, lower: Array, upper: Array, group: Array,
    offsets: Any, p: Array, *, groups: int,
) -> tuple[Any, ...]:  # fmt: skip
    """The absolute duality gap, βᵀexcess and βᵀp."""
    excess = _excess(neg_gradient, group, offsets, groups)
    room = abs(np.where(excess > 0, upper, lower) - beta)
    # No multiplier of a hard margin exceeds the sum of all, so that stands in for its bound.
    room = np.where(room < np.inf, room, abs(beta).sum())
    return (room * abs(excess)).sum(), (beta * excess).sum(), (beta * p).sum()


def _excess(neg_gradient: Array, group: Array, offsets: Any, groups: int) -> Array:
    return neg_gradient - (
        offsets[0] if groups == 1 else np.where(group == 0, offsets[0], offsets[1])
    )
