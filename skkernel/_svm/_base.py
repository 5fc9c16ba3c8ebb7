"""What the estimators share: `fit`, and the fitted attributes and methods of scikit-learn's."""

import time
from collections.abc import Callable, Mapping
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from typing import Any, Self

import numpy as np
from scipy import sparse
from sklearn.base import ClassifierMixin
from sklearn.exceptions import NotFittedError
from sklearn.utils import Tags
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from skkernel._data import Array, Data
from skkernel._dual._machines import Formulation
from skkernel._gram import Gram, mapped
from skkernel._model import _classes, _kernel
from skkernel._model._deadline import solve_in_time
from skkernel._model._decision import DecisionFunction
from skkernel._model._fingerprint import fingerprint
from skkernel._model._input import is_precomputed, prediction_input
from skkernel._model._saving import Estimator, refitting
from skkernel._model._solving import Machines, solve_machines, succeeded
from skkernel._model._subsamples import Checkpoint
from skkernel._runtime._distribute import distribute
from skkernel._runtime._progress import Report, progress, silent
from skkernel._runtime._threads import Workers
from skkernel._svm import _fitting
from skkernel._svm._arguments import ClassifierArguments, SolverArguments
from skkernel._svm._fitting import Training
from skkernel.kernels import Linear
from skkernel.kernels._scope import is_called

Earlier = Mapping[str, Any]
"""The attributes of the last fit, if this one starts warm."""


class DualModel(SolverArguments, Estimator):
    """A subclass adds its own arguments, and names the formulation that they stand for."""

    kernel: Any
    support_: Array
    n_support_: Array
    support_vectors_: Data
    dual_coef_: Data
    _kernel_: _kernel.Saved
    _origin_: Array | None
    _offsets_: Array
    _stopped_: tuple[str, int]  # the key of the problem, and the size of the last sample
    _implied_C = 1.0  # in a machine without C, sets how accurate kernel values must be

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit the model. If that fails or is interrupted, the model stays as it was.

        Parameters
        ----------
        X : array-like, sparse matrix, frame or sequence of samples
            Whatever the kernel reads; for ``kernel="precomputed"``, the square Gram matrix.
        y : array-like of shape (n_samples,)
            The targets.
        sample_weight : array-like of shape (n_samples,), default=None
            How many times each row counts. Zero drops the row.

        Returns
        -------
        self
        """
        return self._fit(X, y, sample_weight, self._solve)

    def _fit(self, X: Any, y: Any, sample_weight: Any, solve: Callable[..., Machines]) -> Self:
        start = time.time()
        warm = getattr(self, "warm_start", False) and self.__sklearn_is_fitted__()
        earlier, coef = (vars(self), self._function().coef) if warm else ({}, None)
        with refitting(self), Workers(is_called(self.kernel), self.device) as workers:
            _fitting.check_arguments(self)
            data, classes = _fitting.read_training_set(self, self.kernel, X, y, sample_weight)
            training = _fitting.plan(self, data, classes)
            if self.max_time:
                training.settings.deadline = start + self.max_time
            guess = _warm_start(training, earlier, coef) if warm else None
            name, count = type(self).__name__, len(training.problems)
            with progress(self.verbose, count, self.tol, name, self.max_time) as report:
                machines = solve(training, guess, earlier, workers, report)
            self.__dict__.update(_fitting.fitted_attributes(training, machines))
            self._check_convergence(machines)
        return self

    def _solve(
        self, training: Training, guess: Any, earlier: Earlier, workers: Workers, report: Report
    ) -> Machines:
        formulation, C = self._formulation(training), getattr(self, "C", self._implied_C)
        if self.max_time:
            gram, problems = _fitting.training_gram(training, workers, C), training.problems
            key = problem_key(training, [gram], formulation)
            resumed = last_checkpoint(earlier, key, guess)
            machines, checkpoint = solve_in_time(
                gram, problems, formulation, training.settings, guess, report, resumed
            )
            self._keep_checkpoint(machines, key, checkpoint)
            return machines
        train = partial(_train, training, formulation, C, guess, self.device)
        count, n_jobs = len(training.problems), getattr(self, "n_jobs", None)
        if n_jobs is None:
            return train(range(count), report, workers)
        return Machines.join(distribute(train, count, n_jobs, report))

    def _keep_checkpoint(self, machines: Machines, key: str, checkpoint: Checkpoint) -> None:
        """Kβ tells of every training row, so it is never saved."""
        if machines.out_of_time.any():
            self._stopped_ = key, checkpoint.size
            self._derived_["checkpoint"] = checkpoint

    def _check_convergence(self, machines: Machines) -> None:
        _fitting.warn_unless_converged(self, machines)

    def _formulation(self, training: Training) -> Formulation:
        """The machine to solve, after a check of its arguments."""
        raise NotImplementedError

    def _function(self) -> DecisionFunction:
        if "function" not in getattr(self, "_derived_", ()):
            kernel, precomputed = self.kernel_, is_precomputed(self._kernel_)
            self._derived_["function"] = DecisionFunction(
                None if precomputed else kernel,
                self.support_ if precomputed else self.support_vectors_,
                _classes.from_layout(self.dual_coef_, self.n_support_),
                self._offsets_,
                len(self.n_support_),
                self._origin_,
            )
        function = self._derived_["function"]
        function.device = self.device  # which may have been set since the fit
        return function

    def _read(self, X: Any) -> Data:
        return prediction_input(self, self._kernel_, X)

    @property
    def kernel_(self) -> Any:
        """The kernel as it was fitted: a kernel object, a callable or ``"precomputed"``."""
        if not self.__sklearn_is_fitted__():
            check_is_fitted(self)
        return _kernel.restore(self._kernel_)

    @property
    def intercept_(self) -> Array:
        """The constant of each decision function."""
        check_is_fitted(self)
        if self._origin_ is None or not len(self.support_):
            return self._offsets_
        origin = mapped(self.kernel_, self._origin_.reshape(1, -1), None)
        return self._offsets_ - Linear()(self._function().weights(), origin)[:, 0]

    @property
    def coef_(self) -> Data:
        """The weight of each feature in each decision function, for a linear kernel."""
        if type(self.kernel_) is not Linear:
            raise AttributeError("coef_ is only available when using a linear kernel")
        weights, vectors = self._function().weights(), self.support_vectors_
        coef = type(vectors)(weights) if sparse.issparse(vectors) else weights
        # The model does not read this copy, so writing to it would be a silent mistake.
        (coef.data if sparse.issparse(coef) else coef).flags.writeable = False
        return coef

    def set_params(self, **params: Any) -> Self:
        """Set parameters, nested ones such as ``kernel__sigma`` too. Returns the estimator."""
        kernel = params.get("kernel", self.kernel)
        for name in params:
            if name.startswith("kernel__") and not hasattr(kernel, "set_params"):
                raise ValueError(
                    f"Cannot set {name}: kernel={kernel!r} has no parameters of its own. Pass a"
                    " kernel object, such as kernel=Gaussian() from skkernel.kernels, or set gamma"
                    " instead."
                )
        return super().set_params(**params)

    def __sklearn_is_fitted__(self) -> bool:
        return "_kernel_" in vars(self)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.pairwise = is_precomputed(self.kernel)
        tags.input_tags.sparse = not tags.input_tags.pairwise
        return tags


def _train(
    training: Training,
    formulation: Formulation,
    C: float,
    guess: Array | None,
    device: str,
    numbers: range,
    report: Report = silent,
    workers: Workers | None = None,
) -> Machines:
    """Solve some of a fit's machines, in whichever process this runs."""
    scope = nullcontext(workers) if workers else Workers(is_called(training.kernel), device)
    with scope as threads:
        gram, problems = _fitting.training_gram(training, threads, C), training.problems
        path, settings = [formulation], training.settings
        return succeeded(*solve_machines(gram, problems, path, settings, guess, report, numbers))


def problem_key(training: Training, grams: list[Gram], *arguments: Any) -> str:
    """The fingerprint of all that a checkpoint depends on."""
    # A row of K also shows a change of the origin, or of state inside an installed package.
    kernel = training.kernel, [gram.dot(np.arange(1), np.ones(1)) for gram in grams]
    problems, solver = replace(training.problems, folds=None), training.settings.solver
    return fingerprint(training.data.distinct, kernel, problems, solver, arguments)


def last_checkpoint(earlier: Earlier, key: str, guess: Array | None) -> Checkpoint | None:
    """Where the last fit stopped, if it had the same problem."""
    last_key, size = earlier.get("_stopped_", (None, 0))
    if key != last_key or guess is None:
        return None
    return earlier["_derived_"].get("checkpoint") or Checkpoint(size, guess)


def _warm_start(training: Training, earlier: Earlier, coef: Data) -> Array | None:
    """An earlier model's coefficients, by variable, if it had as many rows and the same classes."""
    data, classes, problems = training.data, training.classes, training.problems
    n, support = earlier["shape_fit_"][0], earlier["support_"]
    if n != data.X.shape[0] or (
        classes and not np.array_equal(earlier["classes_"], classes.labels)
    ):
        return None
    # owners[i, j] is 1 if row i is one of the copies that were merged into distinct sample j.
    ownership = np.ones(len(data.members)), data.members, data.starts
    owners = sparse.csc_array(ownership, shape=(n, len(data.rows))).tocsr()
    machine = np.arange(len(problems)).repeat(np.diff(problems.starts))
    return (coef @ owners[support])[machine, problems.samples]


def _has_probabilities(model: Any) -> bool:
    if not _fitting.wants_probability(model):
        raise AttributeError("predict_proba is not available when probability=False")
    return True


class DualClassifier(ClassifierMixin, ClassifierArguments, DualModel):
    """One-vs-one classification."""

    classes_: Array
    shape_fit_: tuple[int, ...]
    _sigmoids_: Array

    @property
    def alpha_(self) -> Array:
        """The multiplier of each training row, for two classes."""
        check_is_fitted(self)
        if len(self.classes_) > 2:
            raise AttributeError("alpha_ is only available for two classes; see dual_coef_.")
        alpha = np.zeros(self.shape_fit_[0])
        alpha[self.support_] = abs(self._function().coef.toarray()[0])
        return alpha

    def decision_function(self, X: Any) -> Array:
        """The decision values of the samples in X.

        Returns
        -------
        ndarray
            For two classes, of shape (n_samples,) and positive for ``classes_[1]``. Otherwise a
            column for each class, or for each pair if ``decision_function_shape="ovo"``.
        """
        return self._function().values(self._read(X), self.decision_function_shape)

    def predict(self, X: Any) -> Array:
        """The class of each sample in X, by the vote of all pairs of classes."""
        if self.break_ties and self.decision_function_shape == "ovo":
            raise ValueError("break_ties must be False when decision_function_shape is 'ovo'")
        f, X = self._function(), self._read(X)
        if hasattr(self, "_predicts_likeliest_"):  # a model that was saved in format 1
            return self.classes_[f.probabilities(X, self._sigmoids_).argmax(axis=1)]
        if self.break_ties and f.n_classes > 2:
            return self.classes_[f.values(X, "ovr").argmax(axis=1)]
        return self.classes_[f.labels(X)]

    @available_if(_has_probabilities)
    def predict_proba(self, X: Any) -> Array:
        """The probability of each of ``classes_`` for each sample in X."""
        f = self._function()
        if not hasattr(self, "_sigmoids_"):
            raise NotFittedError("This model was fitted with probability=False. Fit it again.")
        return f.probabilities(self._read(X), self._sigmoids_)

    @available_if(_has_probabilities)
    def predict_log_proba(self, X: Any) -> Array:
        """The logarithm of `predict_proba`."""
        return np.log(self.predict_proba(X))
