"""Prediction: weighted sums of the kernel between new samples and support vectors."""

from collections.abc import Callable
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from skkernel._data import Array, Data, take
from skkernel._gram._device_steps import require_portable
from skkernel._gram._device_tiles import DeviceTiles, Rows
from skkernel._gram._factored import feature_weights, is_explicit, mapped
from skkernel._gram._tiled import MAX_ROUNDING
from skkernel._pairwise._formula import EPS32
from skkernel._pairwise._rows import take_rows
from skkernel._pairwise._statistics import PANEL
from skkernel._pairwise._tiles import Coefficients, Tiles
from skkernel._pairwise._vectors import compact, used_columns
from skkernel._runtime._costs import HAND_OFF, IN_CACHE, PASS
from skkernel._runtime._threads import Workers, spans
from skkernel.kernels._scope import formula_of

DECIDED = 0.7  # float32 is used for signs if it decides this share of the first few samples
FAR = 100  # a sample whose norm is this many times the support vectors' largest needs float64
SHARED = 8  # batches in a part that all threads share; more take less Python, but more memory
FINISH = 5 * PASS  # about the cost of turning one sum into a result


class Rough(NamedTuple):
    """Values from float32, with error bounds, for a multiple of `PANEL` samples."""

    sums: Any
    """For each output, a row of sums and a row of bounds on their errors, in roundoffs."""
    offsets: Any
    underflow: Any
    """The most that underflow adds to any error."""

    def of(self, output: Any) -> tuple[Any, Any]:
        """An output's values, and a bound on the error of each, which is NaN if unknown."""
        # The epsilon is two roundoffs, which leaves room for the terms of second order.
        errors = self.sums[2 * output + 1] * EPS32 + self.underflow
        return self.sums[2 * output] + self.offsets[output], errors


Finish = Callable[[Array], Array]
Prove = Callable[[Rough], Array]


class Expansion:
    """x ↦ coef @ [kernel(s, x) for s in support] + offsets, for any number of samples.

    Parameters
    ----------
    kernel : a kernel or callable; or None, if samples are given as their kernel values.
    support : the support vectors; or, without a kernel, their positions among those values.
    coef : a sparse matrix with a row for each output.
    origin : if given, features are measured from those of this sample.
    """

    def __init__(
        self, kernel: Any, support: Data, coef: Data, offsets: Array, origin: Data = None
    ) -> None:
        self.offsets, (outputs, count) = offsets[:, None], coef.shape
        self.formula: Any = None
        self.sums: Callable[[Data, Workers], Array]
        # About how many numbers a sample takes, and its cost.
        self.width, self.cost = outputs, PASS * outputs
        if not count:
            self.sums = lambda X, workers: np.zeros((outputs, X.shape[0]))
        elif kernel is None:
            self.sums = lambda X, workers: coef @ np.array(X[:, support].T, float, order="C")
            self.width, self.cost = outputs + count, PASS * (count + coef.nnz)
        elif origin is not None or is_explicit(kernel, support):
            self._collapse(kernel, feature_weights(kernel, support, coef, origin), origin)
            self.width += support.size // count
            self.cost = PASS * self.width
        else:
            largest = abs(coef.data).max(initial=1)
            self._expand(kernel, formula_of(kernel, support, largest=largest), coef)
        self.batch = PANEL * max(1, IN_CACHE // self.width // PANEL)

    def _collapse(self, kernel: Any, W: Data, origin: Data) -> None:
        """With explicit features, each output is one linear function of them."""
        columns = used_columns(W)
        W = compact(W, columns)
        if sparse.issparse(W) and W.shape[0] * W.shape[1] <= max(16 * IN_CACHE, 2 * W.nnz):
            W = W.toarray()
        W = W.T.tocsr() if sparse.issparse(W) else np.ascontiguousarray(W.T)

        def sums(X: Data, workers: Workers) -> Array:
            values = compact(mapped(kernel, X, origin), columns) @ W
            return (values.toarray() if sparse.issparse(values) else values).T

        self.sums = sums

    def _expand(self, kernel: Any, formula: Any, coef: Data) -> None:
        weights = Coefficients(coef)
        uploaded: dict[int, Rows] = {}  # the support vectors, on each GPU that was used

        def sums(X: Data, workers: Workers) -> Array:
            tiles, device = Tiles.of(formula, formula.samples, formula.embed(X)), workers.device
            if device is None:
                return tiles.sums(workers, weights)
            require_portable(device.xp, kernel, tiles.program)
            with device.use() as xp:
                there = DeviceTiles(device, tiles, uploaded.get(device.number))
                uploaded[device.number] = there.left
                return xp.asnumpy(there.sums(coef))

        self.formula, self.coef, self.sums = formula, weights, sums
        self.width += int(sum(min(each.width, each.cost) for each in formula.statistics))
        self.cost = coef.shape[1] * (formula.cost + weights.cost) + PASS * self.width

    def apply(
        self, X: Data, finish: Finish, prove: Prove | None = None, device: str = "cpu"
    ) -> Array:
        """finish(values) for all samples, from batches of values of shape (outputs, batch).

        If `finish` gives labels, prove(rough) may give them from float32, with −1 for each one
        that the error bounds leave in doubt. Only those samples then need float64.
        """
        n, workers = X.shape[0], Workers(bool(self.formula and self.formula.opaque), device)
        with np.errstate(under="ignore"):
            if n * self.cost < HAND_OFF and n <= self.batch and not workers.device:
                return finish(self._values(self._sums(X, workers)))
            with workers:
                if not (prove and n > 4 * PANEL and not workers.device and self._suits_float32):
                    return self._exact(X, range(n), finish, workers)
                labels = self._proven(X, prove, workers)
                if len(doubtful := (labels < 0).nonzero()[0]):
                    labels[doubtful] = self._exact(X, doubtful, finish, workers)
                return labels

    def _in_batches(
        self, function: Callable[[Data], Array], X: Data, rows: range | Array, workers: Workers
    ) -> Array:
        """function(part) for parts of these rows of X, end to end.

        A long part takes less Python, and all threads or a GPU share its tiles. But if one panel
        nearly fills the cache, as with many classes, each thread takes single batches instead.
        """
        shared = self.formula and (workers.device or self.batch > PANEL)
        parts = spans(len(rows), SHARED * self.batch if shared else self.batch)
        cost = 0 if shared else len(rows) * self.cost
        return np.concatenate(workers.map(lambda i: function(_part(X, rows[i])), parts, cost))

    def _exact(self, X: Data, rows: range | Array, finish: Finish, workers: Workers) -> Array:
        def compute(part: Data) -> Array:
            sums, batches = self._sums(part, workers), spans(part.shape[0], self.batch)
            cost = FINISH * sums.size
            return np.concatenate(
                workers.map(lambda j: finish(self._values(sums[:, j])), batches, cost)
            )

        return self._in_batches(compute, X, rows, workers)

    @np.errstate(all="ignore")
    def _sums(self, X: Data, workers: Workers) -> Array:
        return self.sums(X, workers)

    def _values(self, sums: Array) -> Array:
        values = np.add(sums, self.offsets, out=sums)  # a new array would crowd the cache
        if not np.isfinite(values).all():
            raise ValueError("The kernel is not finite for some rows of X: they are too large.")
        return values

    @cached_property
    def _suits_float32(self) -> bool:
        formula = self.formula
        if not (formula and formula.samples.count > PANEL and formula.rounding < MAX_ROUNDING):
            return False
        # The bound doubles the sums, and takes a pass over the outputs.
        return formula.samples.count * (formula.cost - self.coef.cost) > PASS * len(self.offsets)

    def _proven(self, X: Data, prove: Prove, workers: Workers) -> Array:
        """The labels that float32 proves, and −1 for the others. It may give up after a trial."""

        def attempt(part: Data) -> Array:
            if not (found := self._rough(part, workers)):
                return np.full(part.shape[0], -1)
            rough, far = found
            return np.where(far, -1, prove(rough)[: len(far)])

        n = X.shape[0]
        labels, trial = np.full(n, -1), PANEL * min(n // 8 // PANEL + 1, 8)
        labels[:trial] = self._in_batches(attempt, X, range(trial), workers)
        if np.count_nonzero(labels[:trial] >= 0) >= DECIDED * trial:
            labels[trial:] = self._in_batches(attempt, X, range(trial, n), workers)
        return labels

    @np.errstate(all="ignore")
    def _rough(self, X: Data, workers: Workers) -> tuple[Rough, Array] | None:
        """Values from float32, and which samples their bound does not cover. None without one."""
        formula, samples, n = self.formula, self.formula.embed(X), X.shape[0]
        tiles = Tiles.of(formula, formula.single, samples.astype(np.float32))
        padded = np.minimum(np.arange(n + -n % PANEL), n - 1)  # the last sample fills the panel
        if (sums := tiles.bounded_sums(workers, self.coef, padded)) is None:
            return None
        far = np.zeros(n, bool)  # the bound is of first order, and leaves out overflow
        for new, reference in zip(samples.parts, formula.samples.parts, strict=True):
            far |= ~(new.norms <= FAR * reference.norms.max())
        underflow = 1e-20 * (1 + float(abs(self.coef.rows.data).sum()))
        return Rough(sums.reshape(-1, sums.shape[2]), self.offsets.ravel(), underflow), far


def _part(X: Data, rows: range | Array) -> Data:
    if len(rows) == X.shape[0]:
        return X
    return take(X, slice(rows.start, rows.stop)) if isinstance(rows, range) else take_rows(X, rows)
