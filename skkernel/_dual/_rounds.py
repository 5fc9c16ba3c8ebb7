"""The rounds of the working-set method: choose a block, solve it by SMO, and update the rest.

All of it is compiled by `Native`, and importing this loads llvmlite. Blocks are so small that SMO
stays in a core's own cache. That leaves most of the work to the updates, which threads share.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from skkernel._dual._pair_steps import run_smo, smo
from skkernel._dual._passes import Variables, Violations, violations
from skkernel._dual._point import Point
from skkernel._dual._selection import neighbours, violators
from skkernel._gram import Gram
from skkernel._pairwise._fused import PERIOD, PLAIN, call_loop, product
from skkernel._pairwise._statistics import PANEL
from skkernel._runtime._costs import PASS, SMO_STEP, UNINTERRUPTED
from skkernel._runtime._native import Native
from skkernel._runtime._spans import Matrix, assign, empty, full

# FRESH + (free + support vectors) / GROWTH variables join the free ones in a block. More make
# fewer rounds, but each step slower.
FRESH, GROWTH = 96, 2
WHOLE = 0.6  # a block with this share of the variables takes them all
# A block is solved to this share of the violation, unless it holds all that violates.
ROUGHLY = 0.1
OVERHEAD = 150  # a step of SMO costs as much as this many more variables


def descend(
    point: Variables, gram: Any, groups: int, left: Any, tolerance: Callable[[Violations], Any]
) -> tuple[Any, Violations]:
    """Run rounds until the violation is within their tolerance, or `left` has no steps or work.

    Returns whether it got there, and the last violations. `gram` is like a `SharedGram`.
    """
    code, n = point.beta.code, point.beta.size
    with code.loop() as stop:
        found = violations(point, groups=groups)
        tol = tolerance(found)
        reached = found.largest <= tol
        stop(reached | ~(found.largest < np.inf) | (left.steps <= 0) | (left.work <= 0))
        index, complete = _select(point, gram, found, turn=left.work)
        stop(index.size == 0)
        # Blocks disturb one another, so to end within tol, each must go beyond it.
        target = np.where(complete, tol, np.maximum(ROUGHLY * found.largest, tol / 2))

        copies = [empty(index.size, each.dtype) for each in point]
        assign(*((copy, point[k][index]) for k, copy in enumerate(copies)))
        block, step = Variables._make(copies), (index.size + OVERHEAD) * SMO_STEP
        limit = np.minimum(left.work // step + 1, left.steps)
        (steps,) = smo(gram.block(index), block, 0.98 * target, limit, groups=groups)
        with code.when(index.size < n):
            gram.subtract(point.neg_gradient, index, (block.beta - point.beta[index]).copy())
        with code.when(index.size == n):
            point.neg_gradient[:] = block.neg_gradient
        point.beta[index] = block.beta

        entries = index.size * index.size + n * np.minimum(steps, index.size)
        left.steps -= steps
        left.work -= steps * step + entries * gram.cost + 3 * PASS * n
        stop(steps == 0)
    return reached, found


def _select(point: Variables, gram: Any, found: Violations, turn: Any) -> tuple[Any, Any]:
    """The next block, which may be empty, and whether it holds all variables that violate."""
    code, n, free = point.beta.code, point.beta.size, found.free
    fresh = np.minimum(FRESH + (free + found.support) // GROWTH, gram.most - free)
    whole = (n <= gram.most) & ((free + fresh).astype(float) > WHOLE * n.astype(float))
    crowded = 3 * free > 2 * gram.most
    index, now = empty(n, int), code.locals(size=np.where(whole, n, 0), complete=whole)
    with code.when(whole):
        index[:] = gram.counting[:n]
    with code.when(~whole & ~crowded):
        now.size, now.complete = violators(point, found, index, fresh, turn)
    if gram.diagonal is not None:
        with code.when(~whole & crowded):
            seed = full(code.value(1), found.pair[0], int)
            distance = (gram.diagonal + gram.diagonal[seed[0]]).copy()
            gram.subtract(distance, seed, full(seed.size, 2.0))
            (now.size,) = neighbours(point, found, index, 2 * gram.most // 3, turn, distance)
    return index[: now.size], now.complete


class SharedGram(NamedTuple):
    """A Gram matrix whose entries the fused loops compute anew each time, on a `Team`."""

    counting: Any
    """0, 1, 2 and so on, for all variables and one panel more."""
    rows: Any
    """For each variable, its row in the fused loops."""
    diagonal: Any
    cost: Any
    most: Any
    """The most variables of a block. The next is the room for its matrix."""
    room: Any
    store: Any
    """With the next, a row of `Launch.jobs`."""
    sums: Any
    team: Any

    def block(self, index: Any) -> Any:
        K, rows = Matrix(self.room.memory, index.size), self.rows[index].copy()
        layout = {"stride": index.size, "places": self.counting, "segment": 2 * PERIOD}
        call_loop(self.store, rows, rows, self.team, out=self.room, mode=PLAIN, **layout)
        return K

    def subtract(self, neg_gradient: Any, index: Any, change: Any) -> None:
        """neg_gradient −= K[:, index] @ change."""
        change = change.astype(self.room.dtype)
        products = product(self.sums, change, self.rows[index], self.rows, self.counting, self.team)
        neg_gradient[:] = neg_gradient - products


@Native
def _descend_shared(
    gram: SharedGram, point: Variables, tol: Any, steps: Any, *, groups: int
) -> tuple[Any, Any]:
    left = tol.code.locals(steps=steps, work=UNINTERRUPTED)
    descend(point, gram, groups, left, lambda _: tol)
    return steps - left.steps, UNINTERRUPTED - left.work


def run_rounds(gram: Gram, point: Point, tol: float, steps: int, most: int) -> tuple[int, float]:
    """Rounds on blocks of up to `most` variables, for so many steps or until Ctrl-C is due a look.

    Returns the steps and the work that they took.
    """
    (tiles, rows), n = gram.behind(), len(gram)
    counting, room = np.arange(n + PANEL), np.empty(most * most, tiles.dtype)
    rows = counting[:n] if rows is None else rows
    with gram.workers.team(4 * n * most * tiles.cost) as team:
        store, _store_scratch = tiles.launch().jobs(team.cores + 1)
        sums, _sums_scratch = tiles.launch(outputs=1).jobs(team.cores + 1)
        jobs = store[0], sums[0], team
        shared = SharedGram(counting, rows, gram.diagonal, int(tiles.cost), most, room, *jobs)
        return _descend_shared(shared, point.arrays, float(tol), steps, groups=point.groups)


def run_stored(gram: Gram, point: Point, tol: float, steps: int) -> tuple[int, float]:
    """The same for a stored matrix, which is a single block."""
    step = SMO_STEP * (len(gram) + OVERHEAD) * gram.dtype.itemsize / 4
    steps = int(min(steps, 5 * UNINTERRUPTED // step))
    (steps,) = run_smo(gram.matrix, point.arrays, 0.98 * tol, steps, groups=point.groups)
    return steps, steps * step
