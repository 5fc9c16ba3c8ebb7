"""The searches as estimators. Each names its machine, and the values to try by default."""

import textwrap
from typing import Any

import numpy as np
from scipy.stats import norm
from sklearn.base import ClassifierMixin, RegressorMixin
from sklearn.utils.validation import check_is_fitted

from skkernel._model._training import TrainingSet
from skkernel._search._base import DualSearch, delegate, of_best
from skkernel._search._grid import numbers
from skkernel._svm._arguments import ClassifierArguments, arguments
from skkernel._svm._estimators import DualSVC, DualSVR, epsilon_tube, soft_margin

CLASSIFIER_CS = [4.0**power for power in range(-1, 7)]
# These two are in units of the targets' spread.
REGRESSOR_CS = [4.0**power for power in range(-2, 5)]
EPSILONS = [0.01, 0.03, 0.1, 0.3]

SECTIONS = {
    "search": """
kernel_grid : dict or list of dicts, default=None
    Lists of values for the kernel's parameters, nested ones too; for a kernel given by name,
    for "gamma", "degree" or "coef0". With None, each width that was left at its default gets
    eight values from the distances between the samples. ``{{}}`` keeps the kernel as it is.
search : "auto", "grid", "adaptive" or "gradient", default="auto"
    "grid" tries every candidate, and warns if the best is on an edge. "adaptive" tries those near
    the best, and goes beyond an edge itself. "gradient" goes on from there to tune all of the
    kernel's `theta`, with a width for each feature if the kernel is a plain Gaussian or Laplacian.
    "auto" is "grid" if any candidates are given, and otherwise "adaptive".
cv : int, splitter or iterable, default=None
    As for ``GridSearchCV``. None is five folds, stratified if there are classes.
scoring : str, callable, list or dict, default=None
    As for ``GridSearchCV``. None is the machine's own `score`.
refit : bool, str or callable, default=True
    As for ``GridSearchCV``: whether to fit the best candidate on all data; with several
    metrics, the one to choose by; or a function from `cv_results_` to `best_index_`.
error_score : "raise" or float, default=np.nan
    The score of a candidate that fails.
return_train_score : bool, default=False
    Whether `cv_results_` has the scores on the training folds too.
n_jobs : int, default=None
    joblib workers to distribute the candidates and folds to. None follows
    ``joblib.parallel_config``. Threads are used without any.
warm_start : bool, default=False
    Keep the scores of the last search, if that had `max_time` or `warm_start`, and the same data,
    folds, scoring and arguments of the machine. Only the other candidates are then fitted.
""",
    "results": """
cv_results_ : dict
    As in ``GridSearchCV``, with parameters named "C" and "kernel__sigma". It lists the candidates
    that were scored on every fold, with all rows.
best_params_, best_score_, best_index_ : dict, float, int
    The best candidate, its mean score and its position in `cv_results_`.
best_estimator_ : estimator
    That candidate, fitted on all data. Its `support_`, `kernel_`, `duality_gap_` and the like
    are attributes of the search too.
n_splits_ : int
    The number of folds.
refit_time_, n_iter_ : float, ndarray or int
    The seconds and the iterations that the last fit took.
scorer_, multimetric_ : callable or dict, bool
    The scorer, and whether there are several metrics.
""",
}


def _documented(cls: Any) -> Any:
    for name, text in SECTIONS.items():
        indent = " " * 4 if f"\n    {{{name}}}" in cls.__doc__ else ""
        cls.__doc__ = cls.__doc__.replace(f"{{{name}}}", textwrap.indent(text, indent).strip())
    return cls


@arguments
@_documented
class DualSVCCV(ClassifierMixin, ClassifierArguments, DualSearch):
    """:class:`DualSVC` with C and the kernel's parameters chosen by cross-validation.

    A candidate gets the scores that ``GridSearchCV(DualSVC(...))`` gives it. But each kernel is
    computed once for all folds and values of C, and each fit starts from the one before.

    Parameters
    ----------
    kernel : kernel object, callable or str, default=None
        As for :class:`DualSVC`. None is a Gaussian.
    Cs : int or sequence of floats, default=None
        The values of C, or how many to take from 0.25 to 4096 in equal ratios. None is eight.
    {search}
    {named}
    {solver}
    {classifier}

    Attributes
    ----------
    C_ : float
        The best C.
    {results}
    classes_ : ndarray of shape (n_classes,)
        The labels.

    Examples
    --------
    >>> from sklearn.datasets import make_circles
    >>> from skkernel import DualSVCCV
    >>> X, y = make_circles(100, noise=0.05, factor=0.5, random_state=0)
    >>> DualSVCCV().fit(X, y).best_score_
    1.0
    >>> DualSVCCV(Cs=[1, 10], kernel_grid={{"sigma": [0.01, 0.5, 50]}}).fit(X, y).best_params_
    {{'C': 1, 'kernel__sigma': 0.5}}
    """

    _machine, _formulate = DualSVC, staticmethod(soft_margin)

    def _values(self, data: TrainingSet) -> dict[str, Any]:
        return {"C": numbers("Cs", self.Cs, CLASSIFIER_CS)}

    score = DualSearch.score  # not the mixin's
    decision_function = delegate("decision_function")
    predict_proba = delegate("predict_proba")
    predict_log_proba = delegate("predict_log_proba")
    alpha_, class_weight_ = of_best("alpha_"), of_best("class_weight_")


@arguments
@_documented
class DualSVRCV(RegressorMixin, DualSearch):
    """:class:`DualSVR` with C, epsilon and the kernel's parameters chosen by cross-validation.

    The default values of C and epsilon are multiples of the targets' spread: their standard
    deviation, or what their quartiles imply if that is less.

    Parameters
    ----------
    kernel : kernel object, callable or str, default=None
        As for :class:`DualSVR`. None is a Gaussian.
    Cs : int or sequence of floats, default=None
        The values of C, or how many to take in equal ratios from 1/16 to 256 times the spread.
        None is seven.
    epsilons : int or sequence of floats, default=None
        The values of epsilon, or how many to take from 0.01 to 0.3 times the spread. None is four.
    {search}
    {named}
    {solver}

    Attributes
    ----------
    C_, epsilon_ : float
        The best C and epsilon.
    {results}

    Examples
    --------
    >>> import numpy as np
    >>> from skkernel import DualSVRCV
    >>> X = np.random.default_rng(0).uniform(0, 6, (100, 1))
    >>> DualSVRCV().fit(X, 1000 * np.sin(X[:, 0])).predict([[np.pi / 2]]).round(-1)
    array([1000.])
    """

    epsilons: Any = None
    _machine, _formulate = DualSVR, staticmethod(epsilon_tube)

    def _values(self, data: TrainingSet) -> dict[str, Any]:
        unit = _spread(data)
        return {
            "C": numbers("Cs", self.Cs, REGRESSOR_CS, unit),
            "epsilon": numbers("epsilons", self.epsilons, EPSILONS, unit),
        }

    score = DualSearch.score  # not the mixin's

    @property
    def epsilon_(self) -> float:
        """The best value of epsilon."""
        check_is_fitted(self, "best_params_")
        return self.best_params_["epsilon"]


def _spread(data: TrainingSet) -> float:
    """The scale of the targets, which a few outliers do not set."""
    deviation = float(np.cov(data.y, aweights=data.weight, ddof=0)) ** 0.5
    low, high = np.quantile(data.y, [0.25, 0.75], weights=data.weight, method="inverted_cdf")
    return min(deviation, float(high - low) / (2 * norm.ppf(0.75)) or deviation) or 1.0
