"""The outcomes of a search, as the `cv_results_` of scikit-learn's searches."""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from numbers import Real
from typing import Any

import numpy as np
from scipy.stats import rankdata
from sklearn.exceptions import FitFailedWarning

from skkernel._checks import warn
from skkernel._data import Array


@dataclass(slots=True)
class Outcome:
    """One candidate on one fold. A score is a number, a dict of them, or an exception."""

    error: Exception | None = None
    scores: dict[str, Any] = field(default_factory=dict)
    fit_time: float = 0.0
    score_time: float = 0.0

    @property
    def succeeded(self) -> bool:
        return not (self.error or self.scoring_errors())

    def scoring_errors(self) -> list[Exception]:
        parts = (s.values() if isinstance(s, Mapping) else [s] for s in self.scores.values())
        return [score for part in parts for score in part if isinstance(score, Exception)]


@dataclass(slots=True)
class Trial:
    """One candidate, and its outcomes on the folds that were finished."""

    params: dict[str, Any]
    outcomes: list[Outcome] = field(default_factory=list)

    def record(self, outcome: Outcome | None) -> None:
        if outcome:
            self.outcomes.append(outcome)


@dataclass
class Criterion:
    """The score that steers a search: of several, the one that `refit` names, or else the first."""

    refit: Any
    error_score: Any

    def scores(self, trial: Trial) -> Array:
        """One for each outcome. Failures that count as NaN are −inf."""
        scores = np.array([self._score(outcome) for outcome in trial.outcomes], float)
        return np.where(np.isnan(scores), -np.inf, scores)

    def mean(self, trial: Trial) -> float:
        return float(self.scores(trial).mean()) if trial.outcomes else -np.inf

    def merit(self, trial: Trial) -> tuple[int, float]:
        """The best trial is the one with the highest mean, of those that have come furthest."""
        return len(trial.outcomes), self.mean(trial)

    def _score(self, outcome: Outcome) -> float:
        score, metric = outcome.scores.get("test", outcome.error), ""
        if isinstance(score, Mapping):
            named = isinstance(self.refit, str) and self.refit in score
            metric = self.refit if named else next(iter(score))
        return _number(score, metric, self.error_score)


def tabulate(
    trials: list[Trial], folds: int, error_score: float, metrics: Iterable[str]
) -> tuple[dict[str, Any], list[str]]:
    """The results of the finished trials, and the names of these metrics and any others."""
    trials = [trial for trial in trials if len(trial.outcomes) == folds]
    params = [trial.params for trial in trials]
    flat = [outcome for trial in trials for outcome in trial.outcomes]
    results: dict[str, Any] = {}

    def store(name: str, values: list[Any], splits: bool = True) -> None:
        table = np.reshape(np.array(values, float), (len(params), folds))
        if splits:
            results.update({f"split{i}_{name}": column for i, column in enumerate(table.T)})
        with np.errstate(invalid="ignore"):
            results[f"mean_{name}"], results[f"std_{name}"] = table.mean(axis=1), table.std(axis=1)

    store("fit_time", [outcome.fit_time for outcome in flat], splits=False)
    store("score_time", [outcome.score_time for outcome in flat], splits=False)
    for name in dict.fromkeys(name for candidate in params for name in candidate):
        given = {i: candidate[name] for i, candidate in enumerate(params) if name in candidate}
        numbers = all(isinstance(value, Real) for value in given.values())
        dtype = np.array([*given.values()]).dtype if numbers else object
        results[f"param_{name}"] = column = np.ma.masked_all(len(params), dtype)
        for i, value in given.items():
            column[i] = value
    results["params"] = params

    scores = [score for outcome in flat for score in outcome.scores.values()]
    returned = (name for each in scores if isinstance(each, Mapping) for name in each)
    metrics = dict.fromkeys([*metrics, *returned])
    for metric in metrics or ["score"]:
        for part in dict.fromkeys(["test", *(part for outcome in flat for part in outcome.scores)]):
            found = [outcome.scores.get(part, outcome.error) for outcome in flat]
            store(f"{part}_{metric}", [_number(score, metric, error_score) for score in found])
            if part == "test":
                means = np.nan_to_num(results[f"mean_test_{metric}"], nan=-np.inf)
                results[f"rank_test_{metric}"] = rankdata(-means, "min").astype(np.int32)
    return results, list(metrics)


def _number(score: Any, metric: str, error_score: float) -> float:
    score = score[metric] if isinstance(score, Mapping) else score
    if isinstance(score, Exception):
        return error_score
    if not hasattr(score, "__float__") or np.size(score) != 1:
        raise ValueError(f"scoring must return a number; got {score!r}.")
    return float(np.ravel(score)[0])


def report_failures(outcomes: list[Outcome], error_score: float) -> None:
    def summary(errors: list[Any]) -> str:
        counts = Counter(f"{type(error).__name__}: {error}" for error in errors)
        return "".join(f"\n{count} × {text}" for text, count in counts.items())

    fits = [outcome.error for outcome in outcomes if outcome.error]
    if fits and len(fits) == len(outcomes):
        raise ValueError(f"All the {len(fits)} fits failed.{summary(fits)}") from fits[0]
    if fits:
        message = f"{len(fits)} fits failed out of {len(outcomes)}, and score {error_score}."
        warn(message + summary(fits), FitFailedWarning)
    scores = [error for outcome in outcomes for error in outcome.scoring_errors()]
    if scores:
        message = f"Scoring failed {len(scores)} times, for a score of {error_score}."
        warn(message + summary(scores))
