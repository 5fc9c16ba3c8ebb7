"""scikit-learn's own kernels as a statistic and a profile, so that they take the fast path."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from sklearn.gaussian_process import kernels as sk

from skkernel._data import Array
from skkernel._pairwise._arrays import decay
from skkernel._pairwise._statistics import Dot, SquaredDistance, Statistic

Known = tuple[Statistic, Callable[[Array], Array]]


def known_profile(kernel: Any) -> Known | None:
    kind = type(kernel)
    if kind is sk.DotProduct:
        offset = float(kernel.sigma_0) ** 2
        return Dot(), lambda dot: np.add(dot, offset, out=dot)
    if kind is sk.RBF or (kind is sk.Matern and kernel.nu == math.inf):
        statistic, rate = scaled_distance(kernel.length_scale)
        return statistic, lambda squared: decay(squared, rate / 2)
    if kind is sk.Matern and kernel.nu in (0.5, 1.5, 2.5):
        statistic, rate = scaled_distance(kernel.length_scale)
        return statistic, lambda squared: _matern(squared, rate, float(kernel.nu))
    if kind is sk.RationalQuadratic:
        statistic, rate = scaled_distance(kernel.length_scale)
        alpha = float(kernel.alpha)
        return statistic, lambda squared: decay(np.log1p(squared * (rate / 2 / alpha)), alpha)
    return None


def scaled_distance(scale: Any) -> tuple[Statistic, float]:
    """A statistic and a factor whose product is ‖(x − z) / scale‖².

    A single scale goes into the factor, so that kernels of all widths share the statistic.
    """
    if np.size(scale) > 1:
        return SquaredDistance(scale), 1.0
    return SquaredDistance(), float(np.ravel(scale)[0]) ** -2


def _matern(squared: Array, rate: float, nu: float) -> Array:
    squared *= 2 * nu * rate
    r = np.sqrt(np.abs(squared, out=squared), out=squared)
    if nu == 0.5:
        return decay(r, 1.0)
    factor = 1 + (r if nu == 1.5 else r * (1 + r / 3))
    factor *= decay(r, 1.0)
    return factor
