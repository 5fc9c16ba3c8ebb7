"""Many small C-SVC problems on one Gram matrix, solved without Python between them."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from skkernel._data import Array
from skkernel._dual._cholesky import EPSILON
from skkernel._dual._problem import Settings
from skkernel._gram import Gram
from skkernel._runtime._costs import CALL, HAND_OFF, MIRROR, SMO_STEP, UNINTERRUPTED

# About how many rows of its Gram matrix a solver reads: all of a small one, part of a large one.
ROWS_READ = 512
# So many problems keep all threads busy. Fewer are only solved here if they are too small to share.
PLENTY = 16
ROOM = 2**24  # the most bytes for the block of one problem, and as many for its rows


class Batch(NamedTuple):
    """The results for each step of a path. The last axis is by variable or by machine."""

    betas: Array
    held_out: Array
    figures: Array
    """The offset, objective, squared norm, violation, gap and iterations."""
    solved: Array
    """For each machine, how many steps are solved. The next one's β is a start, if not NaN."""

    @classmethod
    def empty(cls, steps: int, folds: int, variables: int, count: int) -> "Batch":
        held_out, figures = np.empty((steps, variables * (folds > 1))), np.zeros((steps, 6, count))
        return cls(
            np.full((steps, variables), np.nan), held_out, figures, np.zeros(count, np.int64)
        )


def solve_small(
    gram: Gram, samples: Array, starts: Array, y: Array, bounds: Array,
    settings: Settings, fold_tol: float, guess: Array | None, siblings: int,
    report: Callable[[Array], None],
) -> Batch | None:  # fmt: skip
    """Solve what is small and easy among the machines whose variables lie between the `starts`.

    `bounds` has the largest multiplier for each step of a path, each fold and each row of `gram`.
    Fold 0 is the whole problem, and the others give `held_out` values where their bound is 0.
    `siblings` is the number of machines in the whole model. `report` is told which are done.
    """
    sizes, exact = np.diff(starts), gram.entries()
    quick, (steps, folds, _) = exact if settings.tol < 1e-5 else exact.single(), bounds.shape
    work = sizes * np.minimum(sizes, ROWS_READ) * (quick.cost + SMO_STEP) + 5 * CALL
    small = (work < (UNINTERRUPTED if siblings >= PLENTY else 20 * HAND_OFF)).nonzero()[0]
    longest = int(sizes[small].max(initial=0))
    # float64 must hold the gradient well within tol, whatever the multipliers.
    noise = EPSILON * exact.sizes[1] * bounds.max() * math.sqrt(longest)
    capacity = min(longest**2, int(min(ROOM, settings.memory / 4 / PLENTY)) // quick.dtype.itemsize)
    if not (longest and noise < 1e-4 * settings.tol and capacity >= longest * min(longest, 128)):
        return None
    if not ((loop := quick.loop(0)) and (exact_loop := exact.loop(1))):
        return None
    from skkernel._dual._batch_rounds import solve_machines

    if loop.index is not None:
        samples, by_source = loop.index[samples], np.empty((steps, folds, loop.index.max() + 1))
        by_source[..., loop.index], bounds = bounds, by_source
    batch, small = (
        Batch.empty(steps, folds, len(y), len(sizes)),
        small[np.argsort(-sizes[small], kind="stable")],
    )
    budgets = np.minimum(
        (sizes[small] + 400) * (20 * sizes[small] + 2000), 5 * UNINTERRUPTED // SMO_STEP // steps
    )
    costs = work[small].sum() * steps * folds, budgets.sum() * steps * folds * SMO_STEP / 10
    threads = gram.workers.threads_for(costs[0])
    (jobs, _memory), (exact_jobs, _more) = (
        loop.launch.jobs(threads),
        exact_loop.launch.jobs(threads),
    )
    solve_machines.share(
        gram.workers, len(small), costs, lambda: report(batch.solved == steps),
        np.arange(longest + 64), small, starts, samples, y, np.empty(0) if guess is None else guess,
        bounds.reshape(steps * folds, -1), steps, folds, float(settings.tol), float(fold_tol),
        not settings.skip_certificate, float(quick.rounding * exact.sizes[1]), budgets,
        jobs, exact_jobs, np.empty((threads, 2 * capacity), quick.dtype), int(quick.cost > MIRROR),
        batch.betas, batch.held_out, batch.figures.reshape(6 * steps, -1), batch.solved,
    )  # fmt: skip
    return batch
