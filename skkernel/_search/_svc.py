"""A cross-validated search over C and the kernel's parameters."""

import itertools
import time
from collections.abc import Mapping, Sequence
from contextlib import closing
from numbers import Real
from typing import Any, Self

import numpy as np
from sklearn.base import ClassifierMixin, clone
from sklearn.model_selection import ParameterGrid, check_cv
from sklearn.utils import Tags
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from skkernel._checks import Interval, check, check_jobs, warn
from skkernel._data import Array, is_frame, take
from skkernel._model import _kernel
from skkernel._model._saving import Estimator
from skkernel._model._training import TrainingSet, as_targets, as_weights
from skkernel._pairwise._statistics import CarefulDistance
from skkernel._runtime._distribute import distribute
from skkernel._runtime._progress import progress
from skkernel._search import _scoring
from skkernel._search._folds import Outcome, Search, run
from skkernel._search._results import tabulate
from skkernel._svm._docs import document
from skkernel._svm._svc import DualSVC
from skkernel.kernels import Gaussian

DEFAULT_CS = tuple(4.0**power for power in range(-1, 7))
SIGMAS, DISTANCE_SAMPLES = 8, 500


def _delegate(name: str) -> Any:
    """A method that calls the best estimator's, and exists when that one would."""

    def method(self: "DualSVCCV", X: Any) -> Array:
        check_is_fitted(self)
        return getattr(self.best_estimator_, name)(X)

    def exists(self: "DualSVCCV") -> bool:
        if not self.refit:
            raise AttributeError(f"{name} is not available when refit=False")
        return hasattr(DualSVC(probability=self.probability), name)

    method.__name__, method.__doc__ = name, f"Call `{name}` of the best estimator."
    return available_if(exists)(method)


@document
class DualSVCCV(ClassifierMixin, Estimator):
    """:class:`DualSVC` with C and the kernel's parameters chosen by cross-validation.

    It gives the results of ``GridSearchCV(DualSVC(...))``, but computes each kernel once for all
    folds and values of C, and starts each fit from the one before. It warns if the best value of a
    parameter is the first or last of three or more.

    Parameters
    ----------
    kernel : kernel object, callable or str, default=None
        As for :class:`DualSVC`. None is a Gaussian.
    Cs : sequence of floats, default=None
        The values of C. None is the powers of 4 from 0.25 to 4096.
    kernel_grid : dict or list of dicts, default=None
        Lists of values for the kernel's parameters, nested ones too; for a kernel given by name,
        for "gamma", "degree" or "coef0". If this and `kernel` are None, eight values of sigma are
        taken from the distances between the samples.
    cv : int, splitter or iterable, default=None
        As for ``GridSearchCV``. None is five stratified folds.
    scoring : str, callable, list or dict, default=None
        As for ``GridSearchCV``. None is accuracy.
    refit : bool, str or callable, default=True
        As for ``GridSearchCV``: whether to fit the best candidate on all data; with several
        metrics, the one to choose by; or a function from `cv_results_` to `best_index_`.
    error_score : "raise" or float, default=np.nan
        The score of a candidate that fails.
    return_train_score : bool, default=False
        Whether `cv_results_` has the scores on the training folds too.
    {named}
    {solver}
    {classifier}
    n_jobs : int, default=None
        joblib workers to distribute the candidates and folds to. None follows
        ``joblib.parallel_config``. Threads are used without any.

    Attributes
    ----------
    cv_results_ : dict
        As in ``GridSearchCV``, with parameters named "C" and "kernel__sigma".
    best_params_, best_score_, best_index_ : dict, float, int
        The best candidate, its mean score and its position in `cv_results_`.
    best_estimator_ : DualSVC
        That candidate, fitted on all data.
    n_splits_ : int
        The number of folds.
    refit_time_, n_iter_ : float, ndarray
        The seconds and the iterations that the last fit took.
    scorer_, multimetric_ : callable or dict, bool
        The scorer, and whether there are several metrics.
    classes_ : ndarray of shape (n_classes,)
        The labels.

    Examples
    --------
    >>> from sklearn.datasets import make_circles
    >>> from skkernel import DualSVCCV
    >>> from skkernel.kernels import Gaussian
    >>> X, y = make_circles(100, noise=0.05, factor=0.5, random_state=0)
    >>> search = DualSVCCV(kernel=Gaussian(), Cs=[1, 10], kernel_grid={{"sigma": [0.01, 0.5, 50]}})
    >>> search.fit(X, y).best_params_
    {{'C': 1, 'kernel__sigma': 0.5}}
    """

    def __init__(
        self,
        *,
        kernel: Any = None,
        Cs: Any = None,
        kernel_grid: Any = None,
        cv: Any = None,
        scoring: Any = None,
        refit: Any = True,
        error_score: Any = np.nan,
        return_train_score: bool = False,
        degree: int = 3,
        gamma: float | str = "scale",
        coef0: float = 0.0,
        shrinking: bool = True,
        probability: bool = False,
        tol: float = 1e-3,
        cache_size: float = 1024,
        class_weight: Any = None,
        verbose: int = False,
        max_iter: int = -1,
        decision_function_shape: str = "ovr",
        break_ties: bool = False,
        random_state: Any = None,
        solver: str = "auto",
        n_jobs: int | None = None,
    ) -> None:
        self._keep(locals())

    kernel: Any
    Cs: Any
    kernel_grid: Any
    cv: Any
    scoring: Any
    refit: Any
    error_score: Any
    return_train_score: bool
    probability: bool
    tol: float
    verbose: int
    n_jobs: int | None

    def fit(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> Self:
        """Score every candidate on every fold, then fit the best one on all data.

        Parameters
        ----------
        X, y : array-like
            As for :meth:`DualSVC.fit`.
        sample_weight : array-like of shape (n_samples,), default=None
            Weights for fitting and for scoring.
        groups : array-like of shape (n_samples,), default=None
            Groups for the splitter.

        Returns
        -------
        self
        """
        with self._refitting() as twin:
            twin._search(X, y, sample_weight, groups)
        return self

    def _check_arguments(self) -> None:
        check_jobs(self.n_jobs)
        if not isinstance(self.error_score, Real) and self.error_score != "raise":
            raise ValueError(f"error_score must be a number or 'raise'; got {self.error_score!r}.")
        if self.Cs is not None and (np.ndim(self.Cs) != 1 or not len(self.Cs)):
            raise ValueError(f"Cs must list values of C, as in [0.1, 1, 10]; got {self.Cs!r}.")
        if isinstance(scorers := self._scorers(), dict):
            self._check_refit(list(scorers))

    def _check_refit(self, metrics: list[str]) -> None:
        if self.refit and not callable(self.refit) and self.refit not in metrics:
            raise ValueError(
                f"With several metrics, refit must name one of {metrics} or be False;"
                f" got {self.refit!r}."
            )

    def _search(self, X: Any, y: Any, sample_weight: Any, groups: Any) -> None:
        self._check_arguments()
        template = self._template()
        probe = template._copy()
        data = probe._prepare(X, y, sample_weight)
        for name in {"classes_", "n_features_in_", "feature_names_in_"} & vars(probe).keys():
            setattr(self, name, getattr(probe, name))
        n = data.X.shape[0]
        labels = as_targets(self, y, n, warn=False)
        weight = None if sample_weight is None else as_weights(sample_weight, n)
        splitter, rows = check_cv(self.cv, labels, classifier=True), np.arange(n)
        splits = [(rows[train], rows[test]) for train, test in splitter.split(X, labels, groups)]
        if not splits:
            raise ValueError("cv gave no splits. An iterator of splits can be used only once.")
        Cs = list(DEFAULT_CS if self.Cs is None else self.Cs)
        grids = [grid | {"C": Cs} for grid in self._kernel_grids(template, data)]
        candidates = list(ParameterGrid(grids))
        kernels = list(
            ParameterGrid([{k: v for k, v in grid.items() if k != "C"} for grid in grids])
        )
        search = Search(
            template,
            X if is_frame(X) and not _kernel.is_precomputed(self.kernel) else data.X,
            labels,
            weight,
            splits,
            kernels,
            Cs,
            _scoring.for_folds(template, self.scoring),
            self.return_train_score,
        )

        outcomes = self._run(search)
        # Candidates are ordered by grid, then by C, then by the kernel's parameters.
        ends = np.cumsum([0] + [len(ParameterGrid(grid)) // len(Cs) for grid in grids])
        table = [
            [outcomes[kernel, fold][c] for fold in range(len(splits))]
            for first, last in itertools.pairwise(ends)
            for c in range(len(Cs))
            for kernel in range(first, last)
        ]
        self.cv_results_ = tabulate(candidates, table, self.error_score)
        self.n_splits_ = len(splits)
        self._choose()
        if self.refit:
            start = time.perf_counter()
            best = clone(template).set_params(
                n_jobs=self.n_jobs, **clone(self.best_params_, safe=False)
            )
            self.best_estimator_ = best.fit(X, labels, weight)
            self.refit_time_, self.n_iter_ = time.perf_counter() - start, best.n_iter_

    def _template(self) -> DualSVC:
        shared = DualSVC().get_params().keys() & vars(self).keys() - {"verbose", "n_jobs"}
        template = DualSVC(**{name: getattr(self, name) for name in shared})
        return template.set_params(kernel=Gaussian()) if self.kernel is None else template

    def _kernel_grids(self, template: DualSVC, data: TrainingSet) -> list[dict[str, Any]]:
        """The grids, with the names that DualSVC knows their parameters by."""
        given = self.kernel_grid
        if given is None:
            given = {"sigma": _sigmas(data)} if self.kernel is None else {}
        named = isinstance(template.kernel, str)
        known = _kernel.DEFAULTS if named else getattr(template.kernel, "get_params", dict)()
        grids = [given] if isinstance(given, Mapping) else given
        if not (
            isinstance(grids, Sequence) and grids and all(isinstance(g, Mapping) for g in grids)
        ):
            raise ValueError(
                "kernel_grid must be a dict such as {'sigma': [0.5, 1, 2]}, or a list of such"
                f" dicts; got {given!r}."
            )
        for name in (name for grid in grids for name in grid):
            if name not in known:
                raise ValueError(
                    f"kernel_grid names {name!r}, but the parameters of kernel={template.kernel!r}"
                    f" are {sorted(known)}. For sigma, pass a kernel object such as Gaussian()."
                )
        return [
            {("" if named else "kernel__") + name: grid[name] for name in grid} for grid in grids
        ]

    def _run(self, search: Search) -> dict[tuple[int, int], list[Outcome]]:
        tasks = list(itertools.product(range(len(search.kernels)), range(len(search.splits))))
        results = distribute(run, search, tasks, self.n_jobs)
        outcomes: dict[tuple[int, int], list[Outcome]] = {}
        with (
            progress(self.verbose, len(tasks), self.tol, type(self).__name__) as report,
            closing(results),
        ):
            for path in results:
                for outcome in path if self.error_score == "raise" else ():
                    if errors := [outcome.error] if outcome.error else outcome.scoring_errors():
                        raise errors[0]
                report(len(outcomes), 0)
                outcomes[tasks[len(outcomes)]] = path
        return outcomes

    def _choose(self) -> None:
        results = self.cv_results_
        metrics = [key.removeprefix("rank_test_") for key in results if key.startswith("rank_")]
        self.multimetric_ = metrics != ["score"]
        if self.multimetric_:
            self._check_refit(metrics)
            if not self.refit:
                return
        if callable(self.refit):
            self.best_index_ = self.refit(results)
            allowed = Interval(0, len(results["params"]), "[)", integer=True)
            check("The result of refit", self.best_index_, allowed)
        else:
            metric = self.refit if self.multimetric_ else "score"
            if np.isnan(results[f"mean_test_{metric}"]).all():
                warn("No candidate has a finite score, so the first is taken.")
            self.best_index_ = int(results[f"rank_test_{metric}"].argmin())
            self.best_score_ = float(results[f"mean_test_{metric}"][self.best_index_])
        self.best_params_ = results["params"][self.best_index_]
        for name, best in self.best_params_.items():
            column = results[f"param_{name}"]
            values: Any = [] if column.dtype == object else np.unique(column.compressed())
            if len(values) > 2 and best in (values[0], values[-1]) and best != np.inf:
                side = "smaller" if best == values[0] else "larger"
                warn(f"The best {name}, {best:.3g}, is on the edge of the grid. Try {side} values.")

    def _scorers(self) -> Any:
        return _scoring.scorers(self._template(), self.scoring)

    @property
    def scorer_(self) -> Any:
        check_is_fitted(self)
        return self._scorers()

    predict = _delegate("predict")
    decision_function = _delegate("decision_function")
    predict_proba = _delegate("predict_proba")
    predict_log_proba = _delegate("predict_log_proba")

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The best estimator's score by `scoring`, as in ``GridSearchCV``."""
        check_is_fitted(self, "best_estimator_")
        score = _scoring.score(self.scorer_, self.best_estimator_, X, y, sample_weight)
        return score[self.refit] if self.multimetric_ and isinstance(self.refit, str) else score

    def __sklearn_is_fitted__(self) -> bool:
        return "cv_results_" in vars(self)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags = self._template().__sklearn_tags__().input_tags
        return tags


def _sigmas(data: TrainingSet) -> list[float]:
    """Widths from the distance between neighbours to a few times that between any two samples."""
    statistic = CarefulDistance()
    rows = statistic.fit(take(data.X, data.rows[:: len(data.rows) // DISTANCE_SAMPLES + 1]))
    distances = np.sqrt(statistic.pairs(rows, statistic.pack(rows)))
    if not distances.any():
        return [1.0]
    typical = np.median(distances[distances > 0])
    nearest = np.median(np.where(distances > 0, distances, np.inf).min(axis=1))
    return [float(f"{sigma:.3g}") for sigma in np.geomspace(nearest / 3, 4 * typical, SIGMAS)]
