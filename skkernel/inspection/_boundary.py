"""A picture of a classifier on one or two features."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import narwhals.stable.v2 as nw
import numpy as np
from scipy import sparse

from skkernel._checks import NON_NEGATIVE, Interval, check
from skkernel._data import Array, as_numbers, as_samples, is_frame
from skkernel._model._training import as_targets, as_weights
from skkernel.inspection._drawing import PLAIN, axes, legend, pyplot
from skkernel.inspection._models import duels, is_bounded, unwrap, was_trained_on

# The most decision values to hold at once.
BATCH_VALUES = 2**22
BOUNDARY = {"color": "0.1", "linewidth": 1.5, "linestyle": "solid"}
MARGIN = {"color": "0.3", "linewidth": 0.9, "linestyle": "dashed"}
FREE = {"marker": "o", "s": 90, "edgecolors": "black", "linewidths": 1.2}
BOUNDED = {"marker": "s", "s": 55, "edgecolors": "0.35", "linewidths": 0.8}


@dataclass(kw_only=True, eq=False, repr=False)
class BoundaryDisplay:
    """A classifier's regions, boundary, margins and support vectors.

    Make one with `from_estimator`. Each class has a *lead*: its lowest decision value against any
    other class. The boundary is where a lead is 0, and the margins are where it is 1. For two
    classes the leads are −f and f.

    Parameters
    ----------
    grid : list of ndarray of shape (resolution,)
        The values of each of the one or two features.
    regions : ndarray of shape (resolution,) or (resolution, resolution)
        The position in `classes` of the prediction at each point. The last axis is feature 0.
    leads : ndarray
        The leads there, with one array like `regions` for each class.
    classes : ndarray of shape (n_classes,)
        The model's labels.
    X, y : ndarray
        The samples and their labels.
    free, bounded : ndarray of int
        The rows of X that are support vectors with 0 < α < C, and with α = C in some machine.
    feature_names : list of str
        The labels of the axes.

    Attributes
    ----------
    ax_ : matplotlib Axes
    figure_ : matplotlib Figure
    legend_ : matplotlib Legend
    free_, bounded_ : matplotlib PathCollection
        The marks around the support vectors.

    Examples
    --------
    >>> from skkernel import DualSVC
    >>> from skkernel.inspection import BoundaryDisplay
    >>> X, y = [[0], [1], [2], [3], [4], [5]], ["a", "a", "b", "a", "b", "b"]
    >>> display = BoundaryDisplay.from_estimator(DualSVC(kernel="linear").fit(X, y), X, y)
    >>> display.free, display.bounded
    (array([1, 4]), array([2, 3]))
    """

    grid: Sequence[Array]
    regions: Array
    leads: Array
    classes: Array
    X: Array
    y: Array
    free: Array
    bounded: Array
    feature_names: Sequence[str]

    @classmethod
    def from_estimator(
        cls,
        model: Any,
        X: Any,
        y: Any,
        *,
        sample_weight: Any = None,
        support_vectors: bool = True,
        grid_resolution: int = 300,
        padding: float = 0.1,
        ax: Any = None,
    ) -> Self:
        """Evaluate a classifier around its samples, and plot it.

        Parameters
        ----------
        model : estimator
            A fitted support vector classifier, or a pipeline or search that holds one.
        X : array-like, sparse matrix or frame of shape (n_samples, 1) or (n_samples, 2)
            The training samples, as they were given to `fit`.
        y : array-like of shape (n_samples,)
            Their labels.
        sample_weight : array-like of shape (n_samples,), default=None
            The weights given to `fit`. Without them, a weighted support vector that is on both its
            bound and its margin is shown as free.
        support_vectors : bool, default=True
            Whether to mark them. If not, X and y may be any samples, such as a test set.
        grid_resolution : int, default=300
            The number of points along each feature.
        padding : float, default=0.1
            The room on each side of the samples, as a share of their range.
        ax : matplotlib Axes, default=None
            Where to draw. None makes a new figure.

        Returns
        -------
        BoundaryDisplay
        """
        pyplot()
        check("grid_resolution", grid_resolution, Interval(2, ends="[)", integer=True))
        check("padding", padding, NON_NEGATIVE)
        points = as_numbers(X)
        if points.shape[1] > 2:
            raise ValueError(
                f"BoundaryDisplay needs one or two features, but X has {points.shape[1]}. Fit a"
                " model on two of them, or on two principal components."
            )
        points = points.toarray() if sparse.issparse(points) else points
        y, weight = as_targets(cls, y, len(points)), as_weights(sample_weight, len(points))
        machine, seen = unwrap(model, X)
        if not (hasattr(machine, "classes_") and hasattr(machine, "support_")):
            raise TypeError(f"model must be or hold a support vector classifier; got {machine!r}.")
        support, bounded, seen = np.empty(0, int), np.empty(0, bool), as_samples(seen)
        if support_vectors and len(machine.support_):
            if not was_trained_on(machine, seen, y):
                raise ValueError(
                    "X and y are not the samples that the model was fitted on, so its support"
                    " vectors are not among them. Pass those, or support_vectors=False."
                )
            support, bounded = machine.support_.astype(int), is_bounded(machine, seen, weight)

        low, high = points.min(axis=0), points.max(axis=0)
        room = np.where(high > low, padding * (high - low), 1)
        grid = list(np.linspace(low - room, high + room, grid_resolution).T)
        mesh = np.stack(np.meshgrid(*grid), axis=-1)
        classes, flat = machine.classes_, mesh.reshape(-1, len(grid))
        regions, leads = [], []
        for batch in np.array_split(flat, len(flat) * len(classes) ** 2 // BATCH_VALUES + 1):
            _, seen = unwrap(model, _like(X, batch))
            regions.append(np.searchsorted(classes, machine.predict(seen)))
            leads.append(duels(machine, seen).min(axis=2))
        names = nw.from_native(X).columns if is_frame(X) else ["x0", "x1"][: len(grid)]
        return cls(
            grid=grid,
            regions=np.concatenate(regions).reshape(mesh.shape[:-1]),
            leads=np.concatenate(leads).T.reshape(-1, *mesh.shape[:-1]),
            classes=classes,
            X=points,
            y=y,
            free=np.sort(support[~bounded]),
            bounded=np.sort(support[bounded]),
            feature_names=[str(name) for name in names],
        ).plot(ax=ax)

    def plot(self, ax: Any = None) -> Self:
        """Draw the picture in `ax`, or in a new figure. Returns the display."""
        plt, ax = pyplot(), axes(ax)
        self.ax_, self.figure_ = ax, ax.figure
        # y may hold labels that the model lacks, such as those of weight zero.
        labels = [*self.classes, *np.setdiff1d(self.y, self.classes)]
        shades = range(len(labels)) if len(labels) <= 10 else np.linspace(0.05, 0.95, len(labels))
        colours = plt.get_cmap("tab10" if len(labels) <= 10 else "turbo")(shades)
        points = self._draw_curves(ax, colours) if len(self.grid) == 1 else self._draw_contours(ax)
        ax.set_xlabel(self.feature_names[0], **PLAIN)
        extent = *self.grid[0][[0, -1]], *ax.get_ylim()
        tints = colours[np.atleast_2d(self.regions)]
        ax.imshow(tints, extent=extent, origin="lower", aspect="auto", alpha=0.16, zorder=0)

        entries = []
        for label, colour in zip(labels, colours, strict=True):
            dots = ax.scatter(*points[self.y == label].T, s=18, color=colour, lw=0, zorder=3)
            entries.append((dots, str(label)))
        entries += [(plt.Line2D([], [], **BOUNDARY), "boundary")]
        entries += [(plt.Line2D([], [], **MARGIN), "margin")]
        self.free_, self.bounded_ = (
            ax.scatter(*points[rows].T, facecolors="none", zorder=4, **style)
            for rows, style in [(self.free, FREE), (self.bounded, BOUNDED)]
        )
        entries += [(self.free_, "free SV")] * bool(len(self.free))
        entries += [(self.bounded_, "bounded SV")] * bool(len(self.bounded))
        place = {"loc": "upper left", "bbox_to_anchor": (1, 1), "ncols": len(entries) // 20 + 1}
        self.legend_ = legend(ax, entries, frameon=False, **place)
        return self

    def _draw_contours(self, ax: Any) -> Array:
        """Draw the lines for two features, and return where the samples go."""
        for lead in self.leads:
            for level, style in (0, BOUNDARY), (1, MARGIN):
                if lead.min() < level < lead.max():
                    plural = {f"{name}s": value for name, value in style.items()}
                    ax.contour(*self.grid, lead, [level], **plural)
        ax.set_ylim(self.grid[1][[0, -1]])
        ax.set_ylabel(self.feature_names[1], **PLAIN)
        return self.X

    def _draw_curves(self, ax: Any, colours: Array) -> Array:
        """The same for one feature: the samples lie on f, or on the lead of their class."""
        x, binary = self.X[:, 0], len(self.classes) == 2
        heights = np.zeros(len(x))
        for label, lead, colour in zip(self.classes, self.leads, colours, strict=False):
            curve = self.leads[1] if binary else lead
            ax.plot(self.grid[0], curve, color="0.55" if binary else colour, linewidth=1)
            heights[self.y == label] = np.interp(x[self.y == label], self.grid[0], curve)
        ax.axhline(0, color="0.75", linewidth=0.6)
        for step in np.diff(self.regions).nonzero()[0]:
            ax.axvline(self.grid[0][step : step + 2].mean(), **BOUNDARY)
        for level in (-1, 1) if binary else (1,):
            ax.axhline(level, **MARGIN)
        ax.set_ylabel("decision function" if binary else "lead over the nearest class")
        return np.column_stack([x, heights])


def _like(X: Any, points: Array) -> Any:
    """The points in the kind of container that X is."""
    if not is_frame(X):
        return sparse.csr_array(points) if sparse.issparse(X) else points
    table = nw.from_native(X, eager_only=True)
    columns = dict(zip(table.columns, points.T, strict=True))
    return nw.from_dict(columns, backend=table.implementation).to_native()
