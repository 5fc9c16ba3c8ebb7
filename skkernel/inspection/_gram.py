"""A picture of a Gram matrix and of its spectrum."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from scipy import sparse

from skkernel._checks import COUNT, check
from skkernel._data import Array
from skkernel._model._input import as_input, is_precomputed
from skkernel._model._training import as_targets
from skkernel._runtime._threads import Workers
from skkernel.inspection._drawing import label_cells, legend, pyplot
from skkernel.inspection._models import gram_of
from skkernel.kernels._scope import is_called
from skkernel.kernels._tree import check_nesting, freeze

# Eigenvalues below this share of the largest are rounding errors, and are not drawn.
NOISE = 1e-12
# The share of the entries off the diagonal that may lie beyond each end of the colour scale.
CLIPPED = 0.03


@dataclass(kw_only=True, eq=False, repr=False)
class GramDisplay:
    """A Gram matrix sorted by class, beside its eigenvalues. Make one with `from_kernel`.

    Parameters
    ----------
    gram : ndarray of shape (n, n)
        The matrix, with the samples of each class together.
    eigenvalues : ndarray of shape (n,)
        Its eigenvalues, largest first.
    rows : ndarray of shape (n,)
        The position in X of each of its samples.
    labels : ndarray of shape (n,), default=None
        The class of each.

    Attributes
    ----------
    ax_, spectrum_ax_ : matplotlib Axes
        The axes of the matrix and of the eigenvalues.
    figure_ : matplotlib Figure
    image_ : matplotlib AxesImage

    Examples
    --------
    >>> from skkernel.inspection import GramDisplay
    >>> from skkernel.kernels import Polynomial
    >>> X, y = [[-1, -1], [-1, 1], [1, -1], [1, 1]], [-1, 1, 1, -1]
    >>> GramDisplay.from_kernel(Polynomial(degree=2), X, y).eigenvalues.round(6)
    array([12.,  8.,  8.,  8.])
    """

    gram: Array
    eigenvalues: Array
    rows: Array
    labels: Array | None = None

    @classmethod
    def from_kernel(
        cls,
        kernel: Any,
        X: Any = None,
        y: Any = None,
        *,
        max_samples: int = 1000,
        ax: Any = None,
        spectrum_ax: Any = None,
    ) -> Self:
        """Compute a kernel's Gram matrix, and plot it.

        Parameters
        ----------
        kernel : kernel object, callable, matrix or "precomputed"
            The kernel, such as a fitted model's `kernel_`. A Gram matrix takes the place of both
            it and X, as in ``from_kernel(K, y)``; or it is given as X after "precomputed".
        X : samples, default=None
            Whatever the kernel reads.
        y : array-like of shape (n_samples,), default=None
            The classes to sort by.
        max_samples : int, default=1000
            Of more samples, this many are taken, evenly spaced in the sorted order.
        ax, spectrum_ax : matplotlib Axes, default=None
            As for `plot`.

        Returns
        -------
        GramDisplay
        """
        pyplot()
        check("max_samples", max_samples, COUNT)
        if not isinstance(kernel, str) and not callable(kernel) and (X is None or y is None):
            kernel, X, y = "precomputed", kernel, (y if X is None else X)  # from_kernel(K, y)
        if isinstance(kernel, type) or not callable(kernel):
            check("kernel, unless it is a kernel object or a function,", kernel, ["precomputed"])
        if X is None:
            raise ValueError("X must be given with a kernel. Only a Gram matrix stands alone.")
        check_nesting(kernel)
        X = as_input(kernel, X.toarray() if is_precomputed(kernel) and sparse.issparse(X) else X)
        n = X.shape[0]
        y = None if y is None else as_targets(cls, y, n)
        rows = np.arange(n) if y is None else np.argsort(y, kind="stable")
        rows = rows[np.linspace(0, n - 1, min(n, max_samples)).round().astype(int)]
        with np.errstate(under="ignore"), Workers(serial=is_called(kernel)) as workers:
            K = gram_of(freeze(kernel, X), X, workers).block(rows)
        labels = None if y is None else y[rows]
        display = cls(gram=K, eigenvalues=np.linalg.eigvalsh(K)[::-1], rows=rows, labels=labels)
        return display.plot(ax=ax, spectrum_ax=spectrum_ax)

    def plot(self, ax: Any = None, *, spectrum_ax: Any = None) -> Self:
        """Draw the matrix and the eigenvalues.

        Parameters
        ----------
        ax : matplotlib Axes, default=None
            Where to draw the matrix. None makes a new figure.
        spectrum_ax : matplotlib Axes, default=None
            Where to draw the eigenvalues. None is to the right of the matrix.

        Returns
        -------
        self
        """
        if ax is None:
            figure = pyplot().figure(figsize=(9, 3.9), layout="constrained")
            ax = figure.add_subplot(1, 1 + (spectrum_ax is None), 1)
            spectrum_ax = spectrum_ax or figure.add_subplot(1, 2, 2)
        elif spectrum_ax is None:
            from mpl_toolkits.axes_grid1 import make_axes_locatable

            spectrum_ax = make_axes_locatable(ax).append_axes("right", "100%", pad=1.3)
        self.ax_, self.spectrum_ax_, self.figure_ = ax, spectrum_ax, ax.figure
        self._draw_matrix(ax)
        self._draw_spectrum(spectrum_ax)
        return self

    def _draw_matrix(self, ax: Any) -> None:
        K, low, high = self.gram, *_colour_range(self.gram)
        self.image_ = ax.imshow(K, cmap="viridis", vmin=low, vmax=high)
        beyond = [["neither", "max"], ["min", "both"]][int(K.min() < low)][int(K.max() > high)]
        ax.figure.colorbar(self.image_, cax=ax.inset_axes((1.03, 0, 0.04, 1)), extend=beyond)
        ax.set_title(f"Gram matrix of {len(self.gram)} samples")
        if self.labels is None:
            return
        classes, starts, counts = np.unique(self.labels, return_index=True, return_counts=True)
        for axis in ax.xaxis, ax.yaxis:
            label_cells(axis, starts + (counts - 1) / 2, [str(label) for label in classes])
        for edge in starts[starts > 0] - 0.5:
            ax.axhline(edge, color="white", linewidth=0.8)
            ax.axvline(edge, color="white", linewidth=0.8)

    def _draw_spectrum(self, ax: Any) -> None:
        values, entries = self.eigenvalues, []
        rank, noise = np.arange(1, len(values) + 1), NOISE * abs(values).max()
        for sign, colour, label in (1, "C0", "positive"), (-1, "C3", "negative"):
            if (shown := sign * values > noise).any():
                (line,) = ax.semilogy(rank[shown], sign * values[shown], ".", color=colour)
                entries.append((line, label))
        if values.min() < -noise:
            legend(ax, entries)
        ax.set(title="Spectrum", xlabel="rank", ylabel="|eigenvalue|")
        ax.locator_params(axis="x", integer=True)
        ax.grid(alpha=0.3)


def _colour_range(K: Array) -> tuple[float, float]:
    """The range of most entries off the diagonal. A scale up to the diagonal leaves them dark."""
    others = K[np.triu_indices(len(K), 1)] if len(K) > 1 else K
    for share in CLIPPED, 0:
        low, high = np.quantile(others, [share, 1 - share], method="nearest")
        if high - low > NOISE * abs(K).max():
            return low, high
    return K.min(), K.max()
