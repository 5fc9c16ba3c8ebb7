"""A cross-validated search over C and the kernel's parameters."""

import itertools
import time
from functools import partial
from numbers import Real
from typing import Any, Self

import numpy as np
from sklearn import get_config
from sklearn.base import ClassifierMixin, clone
from sklearn.model_selection import ParameterGrid, check_cv
from sklearn.utils import Tags
from sklearn.utils.metadata_routing import MetadataRouter, MethodMapping, process_routing
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from skkernel._checks import Interval, check, check_jobs, warn
from skkernel._data import Array, is_frame
from skkernel._model._input import is_precomputed
from skkernel._model._saving import Estimator, refitting
from skkernel._model._training import as_targets, as_weights
from skkernel._runtime._distribute import distribute
from skkernel._runtime._progress import progress
from skkernel._search import _grid, _scoring
from skkernel._search._folds import Search, run
from skkernel._search._results import tabulate
from skkernel._svm import _fitting
from skkernel._svm._arguments import (
    ClassifierArguments,
    KernelArguments,
    SolverArguments,
    arguments,
)
from skkernel._svm._estimators import DualSVC, soft_margin
from skkernel.kernels import Gaussian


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


@arguments
class DualSVCCV(ClassifierMixin, KernelArguments, SolverArguments, ClassifierArguments, Estimator):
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

    kernel: Any = None
    Cs: Any = None
    kernel_grid: Any = None
    cv: Any = None
    scoring: Any = None
    refit: Any = True
    error_score: Any = np.nan
    return_train_score: bool = False
    n_jobs: int | None = None

    # The splitter asks for groups, if it needs them.
    __metadata_request__fit = {"groups": False}  # noqa: RUF012

    def fit(
        self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None, **params: Any
    ) -> Self:
        """Score every candidate on every fold, then fit the best one on all data.

        Parameters
        ----------
        X, y : array-like
            As for :meth:`DualSVC.fit`.
        sample_weight : array-like of shape (n_samples,), default=None
            Weights for fitting and for scoring.
        groups : array-like of shape (n_samples,), default=None
            Groups for the splitter.
        **params
            With metadata routing, whatever the splitter and the scorers request.

        Returns
        -------
        self
        """
        with refitting(self):
            search, grids = self._search(X, y, sample_weight, groups, params)
            self._choose(self._run(search, grids))
            if self.refit:
                start = time.perf_counter()
                best = clone(search.template)
                best.set_params(n_jobs=self.n_jobs, **clone(self.best_params_, safe=False))
                self.best_estimator_ = best.fit(X, search.y, search.weight)
                self.refit_time_, self.n_iter_ = time.perf_counter() - start, best.n_iter_
        return self

    def _check_refit(self, metrics: list[str]) -> None:
        if self.refit and not callable(self.refit) and self.refit not in metrics:
            raise ValueError(
                f"With several metrics, refit must name one of {metrics} or be False;"
                f" got {self.refit!r}."
            )

    def _template(self) -> DualSVC:
        shared = DualSVC().get_params(deep=False).keys() & vars(self).keys() - {"verbose", "n_jobs"}
        template = DualSVC(**{name: getattr(self, name) for name in shared})
        return template.set_params(kernel=Gaussian()) if self.kernel is None else template

    def _search(
        self, X: Any, y: Any, weight: Any, groups: Any, params: dict[str, Any]
    ) -> tuple[Search, list[dict[str, Any]]]:
        """Check the arguments and the data. Returns what to search, and the kernel's grids."""
        template = self._template()
        _fitting.check_arguments(template)
        check_jobs(self.n_jobs)
        if not isinstance(self.error_score, Real) and self.error_score != "raise":
            raise ValueError(f"error_score must be a number or 'raise'; got {self.error_score!r}.")
        own = weight if self._takes_weights("fit") else None
        data, classes = _fitting.read_training_set(self, template.kernel, X, y, own)
        assert classes is not None
        self.classes_, n = classes.labels, data.X.shape[0]
        y = as_targets(self, y, n, warn=False)
        if own is not None:
            weight = own = as_weights(own, n)
        scoring, for_splitter = self._route("fit", sample_weight=weight, groups=groups, **params)
        if isinstance(scoring.scorer, dict):
            self._check_refit(list(scoring.scorer))

        given = self.kernel_grid
        if given is None:
            given = {"sigma": _grid.default_sigmas(data)} if self.kernel is None else {}
        grids = _grid.kernel_grids(template.kernel, given)
        Cs = _grid.DEFAULT_CS if self.Cs is None else self.Cs
        splitter = check_cv(self.cv, y, classifier=True)
        _grid.check_size(grids, Cs, splitter.get_n_splits(X, y, **for_splitter))
        rows = np.arange(n, dtype=np.min_scalar_type(n))  # there may be n folds of n rows
        splits = [(rows[a], rows[b]) for a, b in splitter.split(X, y, **for_splitter)]
        if not splits:
            raise ValueError("cv gave no splits. An iterator of splits can be used only once.")
        search = Search(
            template,
            soft_margin,
            X if is_frame(X) and not is_precomputed(self.kernel) else data.X,
            y,
            own,
            n * (len(self.classes_) - 1),
            splits,
            list(ParameterGrid(grids)),
            list(Cs),
            scoring,
            self.return_train_score,
            self.error_score == "raise",
        )
        return search, grids

    def _run(self, search: Search, grids: list[dict[str, Any]]) -> list[str]:
        """Fill `cv_results_`. Returns the metrics' names, if they have any."""
        self.n_splits_ = folds = len(search.splits)
        count = len(search.kernels) * folds
        with progress(self.verbose, count, self.tol, type(self).__name__) as report:
            batches = distribute(partial(run, search), count, self.n_jobs, report)
        paths = list(itertools.chain.from_iterable(batches))
        # Candidates are ordered by grid, then by C, then by the kernel's parameters.
        ends = np.cumsum([0] + [len(ParameterGrid(grid)) for grid in grids])
        table = [
            [paths[kernel * folds + fold][c] for fold in range(folds)]
            for first, last in itertools.pairwise(ends)
            for c in range(len(search.Cs))
            for kernel in range(first, last)
        ]
        candidates = list(ParameterGrid([grid | {"C": search.Cs} for grid in grids]))
        self.cv_results_, metrics = tabulate(candidates, table, self.error_score)
        return metrics

    def _choose(self, metrics: list[str]) -> None:
        results, self.multimetric_ = self.cv_results_, bool(metrics)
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

    def get_metadata_routing(self) -> MetadataRouter:
        """Where metadata goes: to the splitter and the scorers, and weights to the machines."""
        own, router = super().get_metadata_routing(), MetadataRouter(type(self).__name__)
        splitting = MethodMapping().add(caller="fit", callee="split")
        router.add(splitter=self.cv, method_mapping=splitting)
        if self.scoring is not None:
            own.score.add_request(param="sample_weight", alias=False)  # the scorers decide
            mapping = MethodMapping().add(caller="fit", callee="score")
            mapping.add(caller="score", callee="score")
            router.add(**_scoring.by_route(self._scorers()), method_mapping=mapping)
        return router.add_self_request(own)

    def _takes_weights(self, method: str) -> bool:
        """Whether our own method uses the weights that it gets, which may be for a scorer alone."""
        if not get_config()["enable_metadata_routing"]:
            return True
        own = getattr(super().get_metadata_routing(), method)
        return own.requests.get("sample_weight") is not False

    def _route(self, method: str, **params: Any) -> tuple[_scoring.Scoring, dict[str, Any]]:
        """The scorers with their metadata, and the splitter's."""
        scorer = self._scorers()
        params = {name: value for name, value in params.items() if value is not None}
        weights = {name: params[name] for name in params.keys() & {"sample_weight"}}
        routes, for_splitter = _scoring.by_route(scorer), {"groups": params.get("groups")}
        metadata = [weights if self._takes_weights("score") else {}] * len(routes)
        if get_config()["enable_metadata_routing"]:
            routed = process_routing(self, method, **params)
            for_splitter = routed["splitter"].get("split", {})
            if self.scoring is not None:
                metadata = [dict(routed[name]["score"]) for name in routes]
        elif unknown := params.keys() - {"sample_weight", "groups"}:
            raise TypeError(
                f"{method} takes {min(unknown)!r} only with metadata routing. Turn that on with"
                " sklearn.set_config(enable_metadata_routing=True)."
            )
        accuracy = isinstance(self.scoring, str | None) and self.scoring in (None, "accuracy")
        return _scoring.Scoring(scorer, metadata, accuracy), for_splitter

    @property
    def scorer_(self) -> Any:
        check_is_fitted(self)
        return self._scorers()

    predict = _delegate("predict")
    decision_function = _delegate("decision_function")
    predict_proba = _delegate("predict_proba")
    predict_log_proba = _delegate("predict_log_proba")

    def score(self, X: Any, y: Any, sample_weight: Any = None, **params: Any) -> float:
        """The best estimator's score by `scoring`, as in ``GridSearchCV``."""
        check_is_fitted(self, "best_estimator_")
        scoring, _ = self._route("score", sample_weight=sample_weight, **params)
        score = scoring.score(self.best_estimator_, X, y)
        return score[self.refit] if self.multimetric_ and isinstance(self.refit, str) else score

    def __sklearn_is_fitted__(self) -> bool:
        return "cv_results_" in vars(self)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags = self._template().__sklearn_tags__().input_tags
        return tags
