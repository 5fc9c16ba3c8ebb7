"""Which class wins the vote, whatever float32 has rounded. Importing this loads llvmlite."""

from typing import Any

import numpy as np

from skkernel._data import Array
from skkernel._gram import Rough
from skkernel._model._classes import pair_numbers, pairs
from skkernel._runtime._costs import PASS
from skkernel._runtime._native import Native
from skkernel._runtime._spans import LANES, Position
from skkernel._runtime._threads import current


def proven_winners(rough: Rough, k: int) -> Array:
    """Each sample's class among k, or −1 if errors within the bounds could make it another."""
    labels, cost = np.empty(rough.sums.shape[1], int), rough.sums.size * PASS
    _prove.share(current(), len(labels) // LANES, cost, rough, pair_numbers(k), pairs(k)[0], labels)
    return labels


@Native
def _prove(rough: Any, numbers: Any, positive: Any, labels: Any, item: Any, thread: Any) -> None:
    """The labels of `LANES` samples. A class wins if its least score is above all others' most.

    It scores k for each vote, plus k − 1 − its number, so that the first class wins a tie.
    """
    code, k, position = labels.code, numbers.width, Position(item * LANES, LANES)
    none = code.value(-1, int, LANES)
    # The highest `least` so far, with its class; and the two highest `most`.
    best = code.locals(least=none, label=none, most=none, second=none)
    with code.range(0, k) as c:
        start = code.value(k - 1 - c, int, LANES)
        score = code.locals(least=start, most=start + k * (k - 1))
        with code.range(0, k) as other, code.when(~(other == c)):
            pair = numbers[c][other]
            value, error = (span.at(position) for span in rough.of(pair))
            lead = np.where(positive[pair] == c, value, 0 - value)
            # With a NaN, neither comparison holds, and the vote stays in doubt.
            score.least += k * (lead > error).astype(int)
            score.most -= k * (lead + error < 0).astype(int)
        best.label = np.where(score.least > best.least, c, best.label)
        best.least = np.maximum(best.least, score.least)
        best.second = np.maximum(best.second, np.minimum(best.most, score.most))
        best.most = np.maximum(best.most, score.most)
    labels.memory.vectors(LANES)[item] = np.where(best.second < best.least, best.label, -1)
