"""The two ways to choose a working set. Compiled by `Native`; importing this loads llvmlite.

Both put the variables into `index`, and return their number first. The worst pair is always among
them. Another `turn` makes other random choices.
"""

from typing import Any

import numpy as np

from skkernel._dual._passes import Variables, Violations, pulls
from skkernel._runtime._native import Native
from skkernel._runtime._operand import reduce
from skkernel._runtime._spans import arange

# In a neighbourhood, what a typical distance and being free weigh, in units of the violation.
DISTANCE, FREEDOM = 4, 0.2


def violators(point: Variables, found: Violations, index: Any, fresh: Any, turn: Any) -> Any:
    """The free variables, then up to `fresh` others; and whether no violator was left out.

    The worst violators alone are mostly outliers, so each is drawn in proportion to its pull.
    """
    rise, fall = pulls(point, found.middles)
    free, chance = (rise > -np.inf) & (fall > -np.inf), _uniform(rise.size, turn)
    sides = []
    for pull in rise, fall:
        urgency = (pull / found.largest).astype(np.float32)
        score = np.where(urgency > 0, urgency / (urgency + chance), urgency)
        # Only a variable within half the violation of the middle is part of a violating pair.
        sides.append(_best(np.where(~free & (urgency > -0.501), score, -np.inf), fresh // 2 - 1))
    (rising, all_rising), (falling, all_falling) = sides
    chosen = (rising | falling).astype(np.int8).copy()
    for t in found.pair:
        chosen[t] = (~free[t]).astype(np.int8)
    # The free ones come first, since a cache holds their rows.
    (first,) = (free.astype(np.int8).copy() > 0).nonzero(index)
    (rest,) = (chosen > 0).nonzero(index[first.size : index.size])
    return first.size + rest.size, all_rising & all_falling


def neighbours(
    point: Variables, found: Violations, index: Any, size: Any, turn: Any, distance: Any
) -> Any:
    """Up to `size` variables that pull hard, or lie at a short `distance` from the worst one.

    This is for more free variables than a working set holds. What SMO is slow to settle are the
    differences between close samples, whose rows of K are nearly equal. The worst violators lie all
    over, so a set of those zigzags, whereas a set of neighbours settles a whole region at once.
    """
    rise, fall = pulls(point, found.offsets)
    typical = np.maximum(abs(distance).sum() / distance.size.astype(float), 1e-300)
    urgency = np.maximum(rise, fall) * (1 / found.largest)
    score = np.where(np.minimum(rise, fall) > -np.inf, urgency + FREEDOM, urgency)
    score = (score - distance * (DISTANCE / typical)).astype(np.float32)
    score = score + 0.01 * _uniform(rise.size, turn)  # which breaks ties
    chosen = _best(np.where(urgency > -1, score, -np.inf), size - 2)[0].astype(np.int8).copy()
    for t in found.pair:
        chosen[t] = 1
    return ((chosen > 0).nonzero(index)[0].size,)


def _best(score: Any, count: Any) -> tuple[Any, Any]:
    """A mask of the highest finite scores, at most `count` and nearly that; and if that is all."""
    score = score.copy()
    finite = score > -np.inf
    total, low, high = reduce(
        (np.add, finite), (np.minimum, np.where(finite, score, np.inf)), (np.maximum, score)
    )
    everything = total <= count
    now = score.code.locals(low=low, high=np.where(everything, -np.inf, high), above=0, halvings=0)
    with score.code.loop() as stop:
        stop(everything | (8 * now.above >= 7 * count) | (now.halvings == 30))
        cut = (now.low + now.high) / 2
        above = (score > cut).sum()
        now.low = np.where(above > count, cut, now.low)
        now.high = np.where(above > count, now.high, cut)
        now.above, now.halvings = np.where(above > count, now.above, above), now.halvings + 1
    return score > now.high, everything


def _uniform(size: Any, turn: Any) -> Any:
    """Numbers that fill (0, 1] evenly: the fractional parts of multiples of the golden ratio."""
    bits = (arange(size) + turn.astype(np.int32)) * 0x61C88647 >> 8 & 0xFFFFFF
    return (bits + 1).astype(np.float32) * 2.0**-24


run_violators, run_neighbours = Native(violators), Native(neighbours)
