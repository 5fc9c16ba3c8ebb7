"""The passes over all variables. They run as NumPy code on a tiny QP, and compiled elsewhere.

A variable's *excess* is its negative gradient less its offset.
"""

from typing import Any, NamedTuple

import numpy as np

from skkernel._data import Array
from skkernel._runtime._operand import choose, reduce


class Variables(NamedTuple):
    """The arrays of a `Point`, or the spans that stand for them in compiled code."""

    neg_gradient: Any
    beta: Any
    lower: Any
    upper: Any
    group: Any


class Violations(NamedTuple):
    largest: Any
    offsets: Any
    """For each group, the mean negative gradient of its free variables, or else `middles`."""
    middles: Any
    """For each group, the point halfway between its two extreme negative gradients."""
    pair: Any
    """The two variables with the largest violation. The first is farther from their offset."""
    free: Any
    """The number of variables strictly inside their bounds."""
    support: Any
    """The number of variables that are not 0."""


def violations(point: Variables, *, groups: int) -> Violations:
    found = [_violations_in(point, groups == 1 or point.group == g) for g in range(groups)]
    largest, offsets, middles, pairs, free, support = zip(*found, strict=True)
    first = largest[0] > largest[-1]  # whether the first group has the worst pair
    worst = choose(first, largest[0], largest[-1])
    pair = tuple(choose(first, a, b) for a, b in zip(pairs[0], pairs[-1], strict=True))
    return Violations(choose(worst < 0, 0.0, worst), offsets, middles, pair, sum(free), support[0])


def _violations_in(point: Variables, member: Any) -> tuple[Any, ...]:
    """The fields of `Violations` for one group."""
    neg_gradient, beta, lower, upper, _ = point
    rises, falls = (beta < upper) & member, (beta > lower) & member
    (top, i), (bottom, j), free, total, support = reduce(
        (np.argmax, np.where(rises, neg_gradient, -np.inf)),
        (np.argmin, np.where(falls, neg_gradient, np.inf)),
        (np.add, rises & falls),
        (np.add, np.where(rises & falls, neg_gradient, 0)),
        (np.add, abs(beta) > 0),
    )
    high = choose(top > -np.inf, top, choose(bottom < np.inf, bottom, 0.0))
    middle = (high + choose(bottom < np.inf, bottom, high)) / 2
    offset = choose(free > 0, total / np.maximum(free, 1).astype(float), middle)
    pair = choose(offset < middle, i, j), choose(offset < middle, j, i)
    return top - bottom, offset, middle, pair, free, support


def pulls(point: Variables, offsets: Any) -> tuple[Any, Any]:
    """How steeply the objective falls as each variable rises, and as it falls; −inf if it can't."""
    excess = point.neg_gradient - by_group(point.group, offsets)
    rise = np.where(point.beta < point.upper, excess, -np.inf)
    return rise, np.where(point.beta > point.lower, -1 * excess, -np.inf)


def sums(point: Variables, offsets: Any, p: Array) -> list[Any]:
    """The absolute duality gap, βᵀexcess and βᵀp."""
    neg_gradient, beta, lower, upper, group = point
    excess = neg_gradient - by_group(group, offsets)
    room = abs(np.where(excess > 0, upper, lower) - beta)
    # No multiplier of a hard margin exceeds the sum of all, so that stands in for its bound.
    room = np.where(room < np.inf, room, abs(beta).sum())
    return reduce((np.add, room * abs(excess)), (np.add, beta * excess), (np.add, beta * p))


def by_group(group: Any, values: Any) -> Any:
    """values[group], for one group or two."""
    return values[0] if len(values) == 1 else np.where(group == 0, values[0], values[1])
