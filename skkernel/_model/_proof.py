"""Which class wins the vote whatever the rounding errors of float32. Importing this loads LLVM."""

from typing import Any

import numpy as np

from skkernel._runtime._native import Native
from skkernel._runtime._spans import LANES, Position


@Native
def prove_winners(rough: Any, duels: Any, labels: Any, item: Any, thread: Any) -> None:
    """For `LANES` samples of some `Rough` values, the number of the winner, or −1 if in doubt.

    duels[c, d] is ±(1 + the machine of classes c and d), positive if its positive class is c.
    """
    code, k, position = labels.code, duels.width, Position(item * LANES, LANES)
    none = code.value(-1, int, LANES)
    # A score is k * votes + (k − 1 − class), so that the first class wins a tie. `least` is the
    # best score that is certain, and `first` and `second` are the best two that are possible.
    best = code.locals(label=none, least=none, first=none, second=none)
    with code.range(0, k) as c:
        start = code.value(k - 1 - c, int, LANES)
        score = code.locals(least=start, most=start + k * (k - 1))
        with code.range(0, k) as d, code.when(~(c == d)):
            duel = duels[c][d]
            value, error = (s.at(position) for s in rough.of(np.maximum(duel, 0 - duel) - 1))
            value = np.where(duel > 0, value, 0 - value)
            score.least += k * (value > error).astype(int)
            score.most -= k * (value + error < 0).astype(int)
        best.label = np.where(score.least > best.least, c, best.label)
        best.least = np.maximum(best.least, score.least)
        best.second = np.maximum(best.second, np.minimum(best.first, score.most))
        best.first = np.maximum(best.first, score.most)
    labels.memory.vectors(LANES)[item] = np.where(best.second < best.least, best.label, -1)
