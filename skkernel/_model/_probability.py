"""Class probabilities: a sigmoid for each pair, fitted on held-out values, then coupled."""

import numpy as np
from scipy.special import expit

from skkernel._data import Array, Data
from skkernel._model._classes import by_class, pair_numbers

FOLDS = 5
# The pseudo-count of each label, which keeps a sigmoid from certainty. Platt's value of 1 leaves
# well separated classes underconfident, the more so the more pairs there are.
PRIOR = 0.5
# The share of a class's decision values, at each end, that may be outliers.
TRIM = 0.05
# Decision values whose spread is below this share of their mean differ only by rounding.
ROUNDING = 1e-12


def assign_folds(y: Array, random: np.random.RandomState) -> Array:
    """A random fold for each sample, with every class spread evenly."""
    order = random.permutation(len(y))
    folds = np.empty(len(y), int)
    folds[order[by_class(y[order])]] = np.arange(len(y)) % FOLDS
    return folds


def _clip_outliers(f: Array, y: Array, starts: Array) -> Array:
    """Each pair's values, clipped to [low − r, high + r], where r = high − low is their range.

    That range leaves out the share TRIM at each end. One wild value would flatten the sigmoid.
    """
    sizes = np.diff(starts)
    run = 2 * np.arange(len(sizes)).repeat(sizes) + y  # one class in one pair
    order = f.argsort()  # then sort whole numbers, which is several times as fast as lexsort
    ordered = f[order[np.sort(run[order] * len(f) + np.arange(len(f))) % len(f)]]
    counts = np.bincount(run)
    trim = np.minimum(np.ceil(TRIM * counts).astype(int), (counts - 1) // 2)
    low = ordered[counts.cumsum() - counts + trim].reshape(-1, 2).min(axis=1)
    high = ordered[counts.cumsum() - 1 - trim].reshape(-1, 2).max(axis=1)
    room = np.where(high > low, high - low, 1)
    return f.clip((low - room).repeat(sizes), (high + room).repeat(sizes))


def fit_sigmoids(f: Array, y: Array, w: Array, starts: Array) -> Array:
    """Platt's slope and intercept for each pair, by Newton's method on all pairs at once.

    The values f, whether each is of the positive class, and their weights are given end to end.
    A value is NaN if no fold has left its sample out.
    """
    known = (~np.isnan(f)).nonzero()[0]
    f, y, w, starts = f[known], y[known], w[known], known.searchsorted(starts)
    f, sizes = _clip_outliers(f, y, starts), np.diff(starts)

    def total(terms: Array) -> Array:
        return np.add.reduceat(terms, starts[:-1])

    # Raise a pair's mean weight to 1, or else the prior would outweigh light samples.
    w = w * np.maximum(1, sizes / total(w)).repeat(sizes)
    ones, zeros = total(w * y), total(w * ~y)
    high, low = (ones + PRIOR) / (ones + 2 * PRIOR), PRIOR / (zeros + 2 * PRIOR)
    target = np.where(y, high.repeat(sizes), low.repeat(sizes))
    mean = total(w * f) / total(w)
    f = f - mean.repeat(sizes)
    spread = np.sqrt(total(w * f * f) / total(w))
    spread[spread <= ROUNDING * abs(mean) + 1e-100] = np.inf  # which leaves only the prior
    f /= spread.repeat(sizes)

    def loss(sigmoid: Array) -> tuple[Array, Array]:
        z = sigmoid[0].repeat(sizes) * f + sigmoid[1].repeat(sizes)
        tail = np.exp(-abs(z))
        p = np.where(z > 0, 1, tail) / (1 + tail)
        return total(w * (np.maximum(z, 0) + np.log(1 + tail) - target * z)), p

    prior = np.array([np.zeros(len(sizes)), np.log(total(w * target) / total(w * (1 - target)))])
    sigmoid, length = prior, np.ones(len(sizes))
    best, p = loss(sigmoid)
    for _ in range(100):
        # The Hessian is [[a, b], [b, c]], and the gradient is [u, v].
        error, curvature = w * (p - target), w * p * (1 - p)
        a, b, c = total(curvature * f * f) + 1e-9, total(curvature * f), total(curvature) + 1e-9
        u, v = total(error * f), total(error)
        step = np.array([c * u - b * v, a * v - b * u]) / (a * c - b * b)
        if (length * (step[0] * u + step[1] * v) <= 1e-7 * best).all():
            break
        trial, trial_p = loss(sigmoid - length * step)
        better = trial <= best
        sigmoid = np.where(better, sigmoid - length * step, sigmoid)
        best, p = np.minimum(best, trial), np.where(better.repeat(sizes), trial_p, p)
        length = np.where(better, 1, length / 2)
    # Held-out values that point the wrong way are noise: they must not reverse the machine.
    prior[0] = 1e-6
    slope, intercept = np.where(sigmoid[0] > 0, sigmoid, prior)
    slope = slope / spread
    return np.column_stack([slope, intercept - slope * mean])


def couple(ballot: Data, sigmoids: Array, values: Array) -> Array:
    """Class probabilities of shape (samples, classes) from the decision values of all pairs.

    With r[i, j] the probability of i given i or j, they minimise Σ (r[j, i] p[i] − r[i, j] p[j])²
    and sum to one: the second method of Wu, Lin and Weng (2004), which is a linear system.
    """
    z = np.clip(values * sigmoids[:, :1] + sigmoids[:, 1:], -16, 16)
    if len(values) == 1:
        return expit(np.hstack([-z.T, z.T]))
    # That sum is pᵀQp. Solving (4 Q + 11ᵀ) p = 1 gives a multiple of the minimiser, even if Q is
    # singular. With t = r[i, j] − r[j, i], that matrix has t² off the diagonal, and
    # k + Σ (t² − 2 t) on it.
    k, t = ballot.shape[0], np.tanh(z / 2)
    squares = t * t
    entries = np.vstack([squares, k + abs(ballot) @ squares - 2 * (ballot @ t)])
    system = entries.T.take(pair_numbers(k) + np.diag(len(t) + np.arange(k)), axis=1)
    p = np.maximum(np.linalg.solve(system, np.ones((k, 1)))[..., 0], 1e-12)
    return p / p.sum(axis=1, keepdims=True)
