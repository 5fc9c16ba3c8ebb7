"""Which part of a problem to solve next, how closely, and whether to store its matrix.

That depends on what the matrix is. Cheap entries are never stored, and their parts are large. Rows
that a cache keeps are costly only once, so their parts are small.
"""

import math
from typing import NamedTuple

import numpy as np

from skkernel._data import Array
from skkernel._dual._passes import Violations
from skkernel._dual._point import Point
from skkernel._dual._problem import Settings
from skkernel._gram import Gram, cheap_tiles
from skkernel._runtime._costs import CALL

# The most variables of a block in the compiled rounds. Its matrix should stay in a core's cache.
BLOCK = 768
# The compiled rounds take a whole problem if a block's update of it costs less than this.
ROUND = 2000 * CALL
ON_HOST = 2  # beside a GPU, they take this many times as much of one that cannot be shrunk
# The most variables of a stored part. A large part needs fewer updates of the rest, but each step
# on it is slower. The second limit is for a slow problem whose entries are not computed anew.
STORABLE, STORABLE_IF_SLOW = 4096, 2**14
# The usual range of the number of variables that join the free ones in a stored part. More make
# fewer rounds, but more of them come to nothing.
FEW, MANY = 192, 1600
# With explicit features, a part also takes one in so many of all variables.
SAMPLE = 16
# A part is solved to this share of the whole's violation, or to the second if new rows are costly
# or it holds all that violates.
ROUGHLY, CLOSELY = 0.25, 0.02


class Part(NamedTuple):
    variables: Array
    share: float
    """Of the whole's violation, which is what to bring the part to."""
    stored: bool


class Parts:
    """Chooses the parts of one Gram matrix."""

    def __init__(self, gram: Gram, settings: Settings) -> None:
        self.gram, self.shrinking, self.tiles = gram, settings.shrinking, cheap_tiles(gram)
        self.is_stored = gram.matrix is not None and len(gram) <= STORABLE_IF_SLOW
        # A cache of rows takes half of the memory. A part leaves as much again for parts of itself.
        memory = settings.memory / (4 if gram.first_cost else 2)
        self.room = max(256, math.isqrt(int(memory / gram.dtype.itemsize)))

    def block(self, slow: bool) -> int:
        """The most variables of a block. Larger ones pay only on a slow problem."""
        return min(2 * BLOCK if slow else BLOCK, self.room)

    def choose(self, point: Point, found: Violations, turn: int, slow: bool) -> Part | None:
        """The next part, or None if compiled code should take all variables."""
        from skkernel._dual._selection import run_neighbours, run_violators

        gram, n, most = self.gram, len(self.gram), self._most(slow)
        if self.tiles and n <= most:
            return None
        index = np.empty(n + 1, int)
        size, complete = run_violators(point.arrays, found, index, self._fresh(found.free), turn)
        if 2 * size < n and (self.shrinking or (size <= most and not self.is_stored)):
            closely = gram.first_cost or (complete and not self.is_stored)
            index, share = index[:size], CLOSELY if closely else ROUGHLY
            if gram.factor is not None:
                # With few features, violators alone throw w far off. A sample of all holds it.
                if not complete and n > STORABLE:
                    index = np.union1d(index, np.arange(turn % SAMPLE, n, SAMPLE))
                most = min(most, max(3 * FEW, 4 * found.free))  # products are quicker than entries
            return Part(index, share, len(index) <= most and not self.tiles)
        if self.tiles:  # the rounds find their own neighbourhoods, but cannot use a GPU
            most = ON_HOST * most if gram.device else n
        if self.is_stored or n <= most:
            return None
        seed, size = np.array(found.pair[:1]), most if self.tiles else min(most, STORABLE)
        distance = gram.diagonal + gram.diagonal[seed] - gram.dot(seed, np.full(1, 2.0))
        (size,) = run_neighbours(point.arrays, found, index, size, turn, distance)
        return Part(index[:size], ROUGHLY / 2, not self.tiles)

    def _most(self, slow: bool) -> int:
        """The most variables that compiled code should take at once."""
        if self.tiles:
            return int(ROUND / (BLOCK * self.tiles.cost))
        return min(self.room, STORABLE_IF_SLOW if slow and self.gram.in_memory else STORABLE)

    def _fresh(self, free: int) -> int:
        """How many other variables join the free ones in a part."""
        n = len(self.gram)
        if self.tiles:
            return max(BLOCK, free, n // 8)
        if self.is_stored:
            return free + 32
        if self.gram.first_cost:
            return max(FEW, min(n // 40, MANY), free // 2)
        return max(FEW, min(max(n // 10, free), MANY), n // 20)
