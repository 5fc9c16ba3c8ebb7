"""What the searches share: `fit`, the choice of the best candidate, and the way to its model."""

import math
import time
from numbers import Real
from typing import Any, ClassVar, Self

import numpy as np
from sklearn import get_config
from sklearn.base import clone, is_classifier
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import check_cv
from sklearn.utils import Tags
from sklearn.utils.metadata_routing import MetadataRouter, MethodMapping, process_routing
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from skkernel._checks import Interval, check, check_jobs, warn
from skkernel._data import Array, is_frame
from skkernel._model._fingerprint import fingerprint
from skkernel._model._input import is_precomputed
from skkernel._model._saving import Estimator, refitting
from skkernel._model._training import TrainingSet, as_targets, as_weights
from skkernel._search import _grid, _scoring
from skkernel._search._adaptive import search_adaptively
from skkernel._search._folds import VARIABLE_COPIES, Search, Split, twin
from skkernel._search._gradient import search_by_gradient
from skkernel._search._grid import Grid
from skkernel._search._journal import Journal
from skkernel._search._results import Criterion, Trial, report_failures, tabulate
from skkernel._search._session import Session, Stage, progress_bar
from skkernel._search._widths import default_widths
from skkernel._svm import _fitting
from skkernel._svm._arguments import KernelArguments, SolverArguments, arguments
from skkernel._svm._base import Earlier
from skkernel.kernels import Gaussian

METHODS = "auto", "grid", "adaptive", "gradient"
REFIT_SHARE = 0.2  # of max_time


def delegate(name: str) -> Any:
    """A method that calls the best estimator's, and exists when that one would."""

    def method(self: "DualSearch", X: Any) -> Array:
        check_is_fitted(self)
        return getattr(self.best_estimator_, name)(X)

    def exists(self: "DualSearch") -> bool:
        if not self.refit:
            raise AttributeError(f"{name} is not available when refit=False")
        return "proba" not in name or _fitting.wants_probability(self)

    method.__name__, method.__doc__ = name, f"Call `{name}` of the best estimator."
    return available_if(exists)(method)


def of_best(name: str) -> Any:
    """An attribute of the best estimator."""

    def get(self: "DualSearch") -> Any:
        check_is_fitted(self)
        if "best_estimator_" not in vars(self):
            raise AttributeError(f"{name} is not available when refit=False")
        return getattr(self.best_estimator_, name)

    return property(get, doc=f"The best estimator's `{name}`.")


@arguments
class SearchArguments:
    kernel: Any = None
    Cs: Any = None
    kernel_grid: Any = None
    search: str = "auto"
    cv: Any = None
    scoring: Any = None
    refit: Any = True
    error_score: Any = np.nan
    return_train_score: bool = False
    n_jobs: int | None = None
    warm_start: bool = False


class DualSearch(SearchArguments, KernelArguments, SolverArguments, Estimator):
    """A subclass names its machine, and lists the values of that machine's own parameters."""

    _machine: ClassVar[Any]
    _formulate: ClassVar[Any]
    best_index_: Any

    def _values(self, data: TrainingSet) -> dict[str, Any]:
        raise NotImplementedError

    # The splitter asks for groups, if it needs them.
    __metadata_request__fit = {"groups": False}  # noqa: RUF012

    def fit(
        self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None, **params: Any
    ) -> Self:
        """Score candidates on the folds, then fit the best one on all data.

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
        start, earlier = time.time(), vars(self) if self.warm_start else {}
        with refitting(self):
            session, grids, data = self._prepare(X, y, sample_weight, groups, params)
            search, seconds = session.search, self.max_time or math.inf
            search.deadline = start + seconds * (1 - REFIT_SHARE if self.refit else 1)
            if self.max_time or self.warm_start:
                saved = earlier.get("_journal_")
                session.journal = Journal(search, session.splits, self.scoring, saved)
            with progress_bar(self.verbose, type(self).__name__, self.max_time) as stage:
                with session:
                    trials, leader = self._explore(session, grids, data, stage.part(0, 0.95))
                self._conclude(session, trials, leader)
                if self.refit:
                    left = max(start + seconds - time.time(), seconds * REFIT_SHARE / 2)
                    self._refit(X, session, self.max_time and left, earlier)
            if session.journal:
                self._journal_ = session.journal.save(session.hurried)
            if session.hurried:
                warn(
                    f"The time ran out (max_time={self.max_time:g}) after"
                    f" {len(self.cv_results_['params'])} candidates were scored on every fold. The"
                    " best one so far is taken. Raise max_time, or go on with warm_start=True.",
                    ConvergenceWarning,
                )
            elif self._method() == "grid" and hasattr(self, "best_params_"):
                self._warn_of_edges()
        return self

    def set_params(self, **params: Any) -> Self:
        """Set parameters. A new `device` applies to the best estimator too. Returns the search."""
        super().set_params(**params)
        if "device" in params and "best_estimator_" in vars(self):
            self.best_estimator_.set_params(device=self.device)
        return self

    def _refit(self, X: Any, session: Session, seconds: float | None, earlier: Earlier) -> None:
        start, best, search = time.perf_counter(), clone(self._template()), session.search
        same_data = session.journal and session.journal.resumes and "best_estimator_" in earlier
        if same_data and fingerprint(earlier["best_params_"]) == fingerprint(self.best_params_):
            best = twin(earlier["best_estimator_"]).set_params(**best.get_params(deep=False))
        best.set_params(max_time=seconds, **clone(self.best_params_, safe=False))
        if hasattr(best, "n_jobs"):
            best.n_jobs = self.n_jobs
        best.fit(X, search.y, search.weight)
        self.best_estimator_ = best.set_params(max_time=self.max_time)
        self.refit_time_, self.n_iter_ = time.perf_counter() - start, best.n_iter_

    def _method(self) -> str:
        given = self.Cs, self.kernel_grid, getattr(self, "epsilons", None)
        if self.search != "auto":
            return self.search
        return "adaptive" if all(each is None for each in given) else "grid"

    def _explore(
        self, session: Session, grids: list[Grid], data: TrainingSet, stage: Stage
    ) -> tuple[list[Trial], Trial]:
        """The trials on all rows, and the candidate to take if none of them was finished."""
        method, criterion = self._method(), Criterion(self.refit, self.error_score)
        if method != "gradient":
            explore = _grid.search_grids if method == "grid" else search_adaptively
            return explore(session, grids, criterion, stage)
        trials, leader = search_adaptively(session, grids, criterion, stage.part(0, 0.1))
        if criterion.mean(leader) > -math.inf:
            rest = stage.part(0.1, 1)
            trials += search_by_gradient(session, leader.params, data, criterion, rest)
        return trials, leader

    def _check_refit(self, metrics: list[str]) -> None:
        if self.refit and not callable(self.refit) and self.refit not in metrics:
            raise ValueError(
                f"With several metrics, refit must name one of {metrics} or be False;"
                f" got {self.refit!r}."
            )

    def _template(self) -> Any:
        """The machine with the arguments that all candidates share."""
        template = self._machine()
        for name in vars(template).keys() & self._arguments.keys() - {"verbose", "n_jobs"}:
            setattr(template, name, getattr(self, name))
        template.kernel = Gaussian() if self.kernel is None else self.kernel
        return template

    def _prepare(
        self, X: Any, y: Any, weight: Any, groups: Any, params: dict[str, Any]
    ) -> tuple[Session, list[Grid], TrainingSet]:
        """Check the arguments and the data. Returns where to search, and among which candidates."""
        template = self._template()
        _fitting.check_arguments(template)
        check_jobs(self.n_jobs)
        check("search", self.search, METHODS)
        if not isinstance(self.error_score, Real) and self.error_score != "raise":
            raise ValueError(f"error_score must be a number or 'raise'; got {self.error_score!r}.")
        own = weight if self._takes_weights("fit") else None
        data, classes = _fitting.read_training_set(self, template.kernel, X, y, own)
        n = data.X.shape[0]
        y = as_targets(self, y, n, warn=False) if classes else data.row_y
        if classes:
            self.classes_ = classes.labels
        if own is not None:
            weight = own = as_weights(own, n)
        scoring, for_splitter = self._route("fit", sample_weight=weight, groups=groups, **params)
        if isinstance(scoring.scorer, dict):
            self._check_refit(list(scoring.scorer))
        if scoring.metric and classes:
            template.probability = False  # it would not change the labels

        values = self._values(data)
        if self.kernel_grid is None:
            widths = default_widths(template, data)
            grids = [Grid(values | widths, tied=list(widths))]
        else:
            given = _grid.kernel_grids(template.kernel, self.kernel_grid)
            grids = [Grid(values | grid) for grid in given]
        splitter = check_cv(self.cv, y, classifier=bool(classes))
        _grid.check_grids(grids, splitter.get_n_splits(X, y, **for_splitter))
        rows = np.arange(n, dtype=np.min_scalar_type(n))  # there may be n folds of n rows
        splits = [
            Split(rows[train], rows[test], self.return_train_score)
            for train, test in splitter.split(X, y, **for_splitter)
        ]
        if not splits:
            raise ValueError("cv gave no splits. An iterator of splits can be used only once.")
        variables = n * (len(classes.labels) - 1 if classes else 2)
        search = Search(
            template=template,
            formulate=self._formulate,
            X=X if is_frame(X) and not is_precomputed(self.kernel) else data.X,
            y=y,
            weight=own,
            footprint=variables * (VARIABLE_COPIES + 2 * len(values["C"])),
            scoring=scoring,
            raises=self.error_score == "raise",
        )
        return Session(search, splits, self.n_jobs), grids, data

    def _conclude(self, session: Session, trials: list[Trial], leader: Trial) -> None:
        """Fill `cv_results_`, and choose the best candidate."""
        scorer, self.n_splits_ = session.search.scoring.scorer, len(session.splits)
        named = scorer if isinstance(scorer, dict) else ()
        report_failures(session.outcomes, self.error_score)
        results, metrics = tabulate(trials, self.n_splits_, self.error_score, named)
        self.cv_results_, self.multimetric_ = results, bool(metrics)
        if self.multimetric_:
            self._check_refit(metrics)
            if not self.refit:
                return
        if not results["params"]:
            self.best_index_, self.best_score_, self.best_params_ = None, math.nan, leader.params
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

    def _warn_of_edges(self) -> None:
        for name, best in self.best_params_.items():
            column = self.cv_results_[f"param_{name}"]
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
        named = isinstance(self.scoring, str | None)
        metric = _scoring.METRICS.get((is_classifier(self), self.scoring)) if named else None
        return _scoring.Scoring(scorer, metadata, metric), for_splitter

    @property
    def scorer_(self) -> Any:
        check_is_fitted(self)
        return self._scorers()

    @property
    def C_(self) -> float:
        """The best value of C."""
        check_is_fitted(self, "best_params_")
        return self.best_params_["C"]

    predict = delegate("predict")
    kernel_, coef_, intercept_ = of_best("kernel_"), of_best("coef_"), of_best("intercept_")
    support_, support_vectors_ = of_best("support_"), of_best("support_vectors_")
    n_support_, dual_coef_ = of_best("n_support_"), of_best("dual_coef_")
    dual_objective_, duality_gap_ = of_best("dual_objective_"), of_best("duality_gap_")
    kkt_violation_, margin_ = of_best("kkt_violation_"), of_best("margin_")
    solver_, fit_status_ = of_best("solver_"), of_best("fit_status_")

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
