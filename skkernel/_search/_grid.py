"""The candidates of a search: values of C, and grids of the kernel's parameters."""

import math
from collections.abc import Mapping, Sequence
from operator import length_hint
from typing import Any

import numpy as np

from skkernel._data import take
from skkernel._model import _kernel
from skkernel._model._training import TrainingSet
from skkernel.kernels import ProfileKernel

DEFAULT_CS = tuple(4.0**power for power in range(-1, 7))
SIGMAS, DISTANCE_SAMPLES = 8, 500
# The most candidates times folds. Each has an entry in `cv_results_`.
MAX_FITS = 1_000_000


def check_size(grids: list[dict[str, Any]], Cs: Any, folds: int) -> None:
    """Refuse a search that is too large, before anything is listed. Then check the form of Cs."""
    try:
        kernels = sum(math.prod(map(length_hint, grid.values())) for grid in grids)
        candidates: float = length_hint(Cs) * kernels
    except OverflowError:  # a range too long for `len`
        candidates = math.inf
    if candidates * folds > MAX_FITS:
        raise ValueError(
            f"This search has {candidates:,} candidates and {folds:,} folds, and the limit is"
            f" {MAX_FITS:,} fits. Use fewer values in Cs or kernel_grid, or fewer folds in cv."
        )
    if np.ndim(Cs) != 1 or not len(Cs):
        raise ValueError(f"Cs must list values of C, as in [0.1, 1, 10]; got {Cs!r}.")


def kernel_grids(kernel: Any, given: Any) -> list[dict[str, Any]]:
    """The grids, with the names that an estimator knows their parameters by."""
    named = isinstance(kernel, str)
    known = _kernel.DEFAULTS if named else getattr(kernel, "get_params", dict)()
    grids = [given] if isinstance(given, Mapping) else given
    if not (isinstance(grids, Sequence) and grids and all(isinstance(g, Mapping) for g in grids)):
        raise ValueError(
            "kernel_grid must be a dict such as {'sigma': [0.5, 1, 2]}, or a list of such dicts;"
            f" got {given!r}."
        )
    for name in (name for grid in grids for name in grid):
        if name not in known:
            raise ValueError(
                f"kernel_grid names {name!r}, but the parameters of kernel={kernel!r} are"
                f" {sorted(known)}. For sigma, pass a kernel object such as Gaussian()."
            )
    return [{("" if named else "kernel__") + name: grid[name] for name in grid} for grid in grids]


class _Distance(ProfileKernel):
    statistic = "sqeuclidean"

    def profile(self, squared: Any) -> Any:
        return np.sqrt(squared)


def default_sigmas(data: TrainingSet) -> list[float]:
    """Widths from the distance between neighbours to a few times that between any two samples."""
    distances = _Distance()(take(data.X, data.rows[:: len(data.rows) // DISTANCE_SAMPLES + 1]))
    if not distances.any():
        return [1.0]
    typical = np.median(distances[distances > 0])
    nearest = np.median(np.where(distances > 0, distances, np.inf).min(axis=1))
    return [float(f"{sigma:.3g}") for sigma in np.geomspace(nearest / 3, 4 * typical, SIGMAS)]
