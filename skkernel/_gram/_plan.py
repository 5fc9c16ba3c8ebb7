"""The planner: what to store of a Gram matrix, and in which precision."""

import numpy as np

from skkernel._gram._base import Gram
from skkernel._gram._stored import Stored
from skkernel._runtime._costs import READ


def store(gram: Gram, memory: float, reads: float) -> Gram:
    """The matrix in memory, if that pays when each entry is read so many times; else `gram`."""
    if 8 * len(gram) ** 2 > memory or gram.cost * reads <= gram.cost + 4 * READ * reads:
        return gram
    return Stored(gram.block(np.arange(len(gram))), gram.workers)


def working_form(gram: Gram, memory: float, exact: bool, solves: int = 1) -> Gram:
    """The quickest form for so many solves, within `memory` bytes. float32 unless `exact`."""
    return gram._working(memory, exact)
