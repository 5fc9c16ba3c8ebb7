"""The scores of a search: a heat map for a grid, and points for any other search."""

import math
import textwrap
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any, Self

import numpy as np
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import check_is_fitted

from skkernel._checks import check
from skkernel._data import Array
from skkernel._search._base import DualSearch
from skkernel.inspection._drawing import PLAIN, axes, label_cells, pyplot

# Scores are written in the cells of a map with at most this many rows and columns.
WRITTEN = 10
# The most labels along an axis.
LABELS = 12
# Parameters whose axis is logarithmic however little they vary.
SCALES = "C", "sigma", "gamma", "epsilon"
# Stands for a parameter that a candidate does not set.
UNSET = "(not set)"


@dataclass(kw_only=True, eq=False, repr=False)
class SearchDisplay:
    """A search's mean test scores over two parameters. Make one with `from_estimator`.

    Parameters
    ----------
    scores : ndarray of shape (n_rows, n_columns) or (n_points,)
        A heat map, with NaN where no candidate has a score; or the scores of single points.
    best : (int, int) or int
        The position of the best candidate in `scores`.
    x_values, y_values : lists
        One parameter's value for each column and the other's for each row, or both for each point.
    x_name, y_name, score_name : str
        The labels of the axes and of the colour bar.

    Attributes
    ----------
    ax_ : matplotlib Axes
    figure_ : matplotlib Figure
    image_ : matplotlib AxesImage or PathCollection
        The heat map or the points.
    best_ : matplotlib Rectangle or PathCollection
        The frame around the best cell, or the ring around the best point.

    Examples
    --------
    >>> from sklearn.datasets import make_circles
    >>> from skkernel import DualSVCCV
    >>> from skkernel.inspection import SearchDisplay
    >>> X, y = make_circles(60, noise=0.05, factor=0.5, random_state=0)
    >>> search = DualSVCCV(Cs=[1, 10], kernel_grid={"sigma": [0.01, 0.5, 50]}).fit(X, y)
    >>> display = SearchDisplay.from_estimator(search)
    >>> display.scores.shape, display.best
    ((2, 3), (0, 1))
    """

    scores: Array
    best: Any
    x_values: Sequence[Any]
    y_values: Sequence[Any]
    x_name: str
    y_name: str
    score_name: str = "mean test score"

    @classmethod
    def from_estimator(
        cls,
        search: Any,
        *,
        x: str | None = None,
        y: str | None = None,
        metric: str | None = None,
        ax: Any = None,
    ) -> Self:
        """Plot the results of a search. A cell holds its best score over any other parameters.

        Searches that follow no grid are drawn as points. A parameter with a value for each feature
        is drawn at their geometric mean.

        Parameters
        ----------
        search : estimator
            A fitted ``DualSVCCV``, ``DualSVRCV``, ``GridSearchCV``, ``RandomizedSearchCV`` or the
            like, or a pipeline that ends in one.
        x, y : str, default=None
            The parameters along the axes, named as in `best_params_`. By default C is on y, and
            sigma, gamma or the parameter with the most values is on x.
        metric : str, default=None
            Which of several metrics to show. None is the one that `refit` names. The frame is
            always on the candidate that the search chose, if it chose one.
        ax : matplotlib Axes, default=None
            Where to draw. None makes a new figure.

        Returns
        -------
        SearchDisplay
        """
        pyplot()
        while isinstance(search, Pipeline):
            search = search[-1]
        check_is_fitted(search)
        if not hasattr(search, "cv_results_"):
            raise TypeError(f"search must be a search such as DualSVCCV; got {search!r}.")
        results, candidates = search.cv_results_, search.cv_results_["params"]
        if not len(candidates):
            raise ValueError("The search finished no candidate, so there is nothing to draw.")
        metrics = [key.split("_", 2)[2] for key in results if key.startswith("mean_test_")]
        if metric is None:
            metric = metrics[0] if len(metrics) == 1 else search.refit
        check("metric", metric, metrics)
        means = results[f"mean_test_{metric}"]

        x, y, others = _choose_axes(candidates, x, y)
        (x_values, columns), (y_values, rows) = _levels(candidates, x), _levels(candidates, y)
        best = getattr(search, "best_index_", np.nan_to_num(means, nan=-np.inf).argmax())
        y_values = y_values if y else [""]
        scores: Array
        if _is_grid(search):
            scores = np.full((len(y_values), len(x_values)), np.nan)
            np.fmax.at(scores, (rows, columns), means)
            best = int(rows[best]), int(columns[best])
        else:
            (rows, columns), points = np.unique([rows, columns], axis=1, return_inverse=True)
            scores, best = np.full(len(rows), np.nan), int(points.ravel()[best])
            np.fmax.at(scores, points.ravel(), means)
            x_values, y_values = [x_values[i] for i in columns], [y_values[i] for i in rows]
        note = f", best over {', '.join(others)}" if others else ""
        return cls(
            scores=scores,
            best=best,
            x_values=x_values,
            y_values=y_values,
            x_name=x,
            y_name=y,
            score_name=f"mean test {metric}{note}",
        ).plot(ax=ax)

    def plot(self, ax: Any = None) -> Self:
        """Draw the scores in `ax`, or in a new figure. Returns the display."""
        ax = self.ax_ = axes(ax)
        self.figure_ = ax.figure
        self.image_, self.best_ = self._cells(ax) if self.scores.ndim == 2 else self._points(ax)
        clipped = (self.scores < self.image_.norm.vmin).any()
        bar = ax.figure.colorbar(self.image_, ax=ax, extend="min" if clipped else "neither")
        bar.set_label(textwrap.fill(self.score_name, 50), **PLAIN)
        ax.set_xlabel(self.x_name, **PLAIN)
        scores_on_y = self.scores.ndim == 1 and not self.y_name
        ax.set_ylabel(self.score_name if scores_on_y else self.y_name, **PLAIN)
        ax.set_title(f"Best candidate: {self.scores[self.best]:.4g}")
        return self

    def _cells(self, ax: Any) -> tuple[Any, Any]:
        image = ax.imshow(self.scores, cmap="viridis", origin="lower", aspect="auto")
        _label(ax.xaxis, self.x_values)
        _label(ax.yaxis, self.y_values)
        if max(self.scores.shape) <= WRITTEN:
            for row, column in np.argwhere(np.isfinite(self.scores)):
                score = self.scores[row, column]
                colour = "black" if image.norm(score) > 0.55 else "white"
                ax.text(column, row, f"{score:#.3g}", c=colour, size=8, ha="center", va="center")
        row, column = self.best
        frame = pyplot().Rectangle((column - 0.5, row - 0.5), 1, 1, fill=False, clip_on=False)
        frame.set(edgecolor="crimson", linewidth=2.5, zorder=3)
        return image, ax.add_patch(frame)

    def _points(self, ax: Any) -> tuple[Any, Any]:
        x = _place(ax, "x", self.x_name, self.x_values)
        y = _place(ax, "y", self.y_name, self.y_values) if self.y_name else self.scores
        finite = self.scores[np.isfinite(self.scores)]
        # The worst quarter of many would leave the good ones all one colour.
        low = np.quantile(finite, 0.25) if len(finite) > WRITTEN else None
        order = np.nan_to_num(self.scores, nan=-np.inf).argsort()  # the best go on top
        size = np.clip(6000 / len(order), 12, 160)
        colours = pyplot().get_cmap("viridis").with_extremes(bad="lightgrey")
        style = {"cmap": colours, "vmin": low, "edgecolors": "grey", "linewidths": 0.5}
        shades = self.scores[order]
        points = ax.scatter(x[order], y[order], size, shades, plotnonfinite=True, **style)
        ring = {"facecolors": "none", "edgecolors": "crimson", "linewidths": 2.5}
        return points, ax.scatter(x[self.best], y[self.best], 2 * size + 80, **ring)


def _is_grid(search: Any) -> bool:
    if isinstance(search, DualSearch):
        return search._method() == "grid"
    return hasattr(search, "param_grid")


def _label(axis: Any, values: Sequence[Any]) -> None:
    """Name the values at positions 0, 1 and so on; of many numbers, only some."""
    crowded = sum(isinstance(value, Real) for value in values) > LABELS
    step = math.ceil(len(values) / LABELS) if crowded else 1
    shown = range((len(values) - 1) % step, len(values), step)
    label_cells(axis, shown, _texts([values[i] for i in shown]))


def _place(ax: Any, side: str, name: str, values: Sequence[Any]) -> Array:
    """Set up the axis "x" or "y", and return the position of each value on it."""
    from matplotlib import ticker

    axis, numbers = getattr(ax, f"{side}axis"), np.array([_number(value) for value in values])
    if not np.isfinite(numbers).all():
        levels, positions = _levels([{name: value} for value in values], name)
        _label(axis, levels)
        ax.set(**{f"{side}lim": (-0.5, len(levels) - 0.5)})
        return positions
    low, high = numbers.min(), numbers.max()
    if low > 0 and (high > 10 * low or _is_one_of(name, *SCALES)):
        margin = max(1.6, (high / low) ** 0.06)
        ax.set(**{f"{side}scale": "log", f"{side}lim": (low / margin, high * margin)})
        multiples = (1, 2, 5) if high < 100 * low else (1,)
        axis.set_major_locator(ticker.LogLocator(subs=multiples, numticks=8))
        axis.set_major_formatter("{x:g}")
        axis.set_minor_formatter(ticker.NullFormatter())
    return numbers


def _number(value: Any) -> float:
    """Where a value lies on an axis of numbers; NaN if nowhere."""
    if isinstance(value, np.ndarray) and value.dtype == float and (value > 0).all():
        return float(np.exp(np.log(value).mean()))
    return float(value) if isinstance(value, Real) and not isinstance(value, bool) else np.nan


def _is_one_of(name: str, *endings: str) -> bool:
    return name.rpartition("__")[2] in endings


def _choose_axes(
    candidates: Sequence[Mapping[str, Any]], x: str | None, y: str | None
) -> tuple[str, str, list[str]]:
    """The parameters on x and y ("" for none), and the others that vary."""
    names = dict.fromkeys(name for candidate in candidates for name in candidate)
    counts = {name: len(_levels(candidates, name)[0]) for name in names}
    for label, given in ("x", x), ("y", y):
        check(label, given, [*names, None])
    if not names or (x is not None and x == y):
        raise ValueError(f"x and y must be different parameters of the search, from {[*names]}.")

    def priority(name: str) -> tuple[bool, bool, int]:
        return counts[name] == 1, not _is_one_of(name, "C", "sigma", "gamma"), -counts[name]

    rest = sorted((name for name in names if name not in (x, y)), key=priority)
    wanted = (x is None) + (y is None)
    chosen = sorted(rest[:wanted], key=lambda name: _is_one_of(name, "C"))
    x, y = (name or (chosen.pop(0) if chosen else "") for name in (x, y))
    return x, y, [name for name in rest[wanted:] if counts[name] > 1]


def _levels(candidates: Sequence[Mapping[str, Any]], name: str) -> tuple[list[Any], Array]:
    """A parameter's distinct values, numbers first and in order, and each candidate's position."""
    values = [candidate.get(name, UNSET) for candidate in candidates]
    # Lists, dicts and arrays cannot be hashed.
    keys: list[Any] = [value if isinstance(value, Real) else repr(value) for value in values]
    levels = dict(zip(keys, values, strict=True))
    order = sorted(levels, key=lambda key: (1, 0) if isinstance(key, str) else (0, key))
    positions = {key: position for position, key in enumerate(order)}
    return [levels[key] for key in order], np.array([positions[key] for key in keys])


def _texts(values: Sequence[Any]) -> list[str]:
    """Labels, with as few digits as tell the numbers apart."""
    for digits in range(4, 18):
        texts = [
            f"{v:.{digits}g}" if isinstance(v, float | np.floating) else str(v) for v in values
        ]
        if len(set(texts)) == len(texts):
            break
    return texts
