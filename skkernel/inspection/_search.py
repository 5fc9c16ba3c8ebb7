"""A heat map of the scores of a search."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any, Self

import numpy as np
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import check_is_fitted

from skkernel._checks import check
from skkernel._data import Array
from skkernel.inspection._drawing import PLAIN, axes, label_cells, pyplot

# Scores are written in the cells of a map with at most this many rows and columns.
WRITTEN = 10
# Stands for a parameter that a candidate does not set.
UNSET = "(not set)"


@dataclass(kw_only=True, eq=False, repr=False)
class SearchDisplay:
    """A search's mean test scores over two parameters. Make one with `from_estimator`.

    Parameters
    ----------
    scores : ndarray of shape (n_rows, n_columns)
        NaN where no candidate has a score.
    best : (int, int)
        The row and the column of the best candidate.
    x_values, y_values : lists
        The parameter's value for each column, and the other's for each row.
    x_name, y_name, score_name : str
        The labels of the axes and of the colour bar.

    Attributes
    ----------
    ax_ : matplotlib Axes
    figure_ : matplotlib Figure
    image_ : matplotlib AxesImage
    best_ : matplotlib Rectangle
        The frame around the best cell.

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
    best: tuple[int, int]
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

        Parameters
        ----------
        search : estimator
            A fitted ``DualSVCCV`` or ``GridSearchCV``, or a pipeline that ends in one.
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
            raise TypeError(f"search must be a DualSVCCV or a GridSearchCV; got {search!r}.")
        results, candidates = search.cv_results_, search.cv_results_["params"]
        metrics = [key.split("_", 2)[2] for key in results if key.startswith("mean_test_")]
        if metric is None:
            metric = metrics[0] if len(metrics) == 1 else search.refit
        check("metric", metric, metrics)
        means = results[f"mean_test_{metric}"]

        x, y, others = _choose_axes(candidates, x, y)
        (x_values, columns), (y_values, rows) = _levels(candidates, x), _levels(candidates, y)
        scores = np.full((len(y_values), len(x_values)), np.nan)
        np.fmax.at(scores, (rows, columns), means)
        best = getattr(search, "best_index_", np.nan_to_num(means, nan=-np.inf).argmax())
        note = f", best over {', '.join(others)}" if others else ""
        return cls(
            scores=scores,
            best=(int(rows[best]), int(columns[best])),
            x_values=x_values,
            y_values=y_values if y else [""],
            x_name=x,
            y_name=y,
            score_name=f"mean test {metric}{note}",
        ).plot(ax=ax)

    def plot(self, ax: Any = None) -> Self:
        """Draw the heat map in `ax`, or in a new figure. Returns the display."""
        ax = self.ax_ = axes(ax)
        self.figure_ = ax.figure
        self.image_ = image = ax.imshow(self.scores, cmap="viridis", origin="lower", aspect="auto")
        ax.figure.colorbar(image, ax=ax).set_label(self.score_name, **PLAIN)
        sides = (ax.xaxis, self.x_name, self.x_values), (ax.yaxis, self.y_name, self.y_values)
        for axis, name, values in sides:
            label_cells(axis, range(len(values)), _texts(values))
            axis.set_label_text(name, **PLAIN)
        if max(self.scores.shape) <= WRITTEN:
            for row, column in np.argwhere(np.isfinite(self.scores)):
                score = self.scores[row, column]
                colour = "black" if image.norm(score) > 0.55 else "white"
                ax.text(column, row, f"{score:#.3g}", c=colour, size=8, ha="center", va="center")
        row, column = self.best
        frame = pyplot().Rectangle((column - 0.5, row - 0.5), 1, 1, fill=False, clip_on=False)
        self.best_ = ax.add_patch(frame)
        frame.set(edgecolor="crimson", linewidth=2.5, zorder=3)
        ax.set_title(f"Best candidate: {self.scores[row, column]:.4g}")
        return self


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

    def is_one_of(name: str, *endings: str) -> bool:
        return name.rpartition("__")[2] in endings

    def priority(name: str) -> tuple[bool, bool, int]:
        return counts[name] == 1, not is_one_of(name, "C", "sigma", "gamma"), -counts[name]

    rest = sorted((name for name in names if name not in (x, y)), key=priority)
    wanted = (x is None) + (y is None)
    chosen = sorted(rest[:wanted], key=lambda name: is_one_of(name, "C"))
    x, y = (name or (chosen.pop(0) if chosen else "") for name in (x, y))
    return x, y, [name for name in rest[wanted:] if counts[name] > 1]


def _levels(candidates: Sequence[Mapping[str, Any]], name: str) -> tuple[list[Any], Array]:
    """A parameter's distinct values, numbers first and in order, and each candidate's position."""
    values = [candidate.get(name, UNSET) for candidate in candidates]
    # Kernels and lists cannot be hashed.
    keys: list[Any] = [value if isinstance(value, Real) else repr(value) for value in values]
    levels = dict(zip(keys, values, strict=True))
    order = sorted(levels, key=lambda key: (1, 0) if isinstance(key, str) else (0, key))
    return [levels[key] for key in order], np.array([order.index(key) for key in keys])


def _texts(values: Sequence[Any]) -> list[str]:
    """Labels, with as few digits as tell the numbers apart."""
    for digits in range(4, 18):
        texts = [
            f"{v:.{digits}g}" if isinstance(v, float | np.floating) else str(v) for v in values
        ]
        if len(set(texts)) == len(texts):
            break
    return texts
