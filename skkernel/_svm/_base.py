"""What all five machines share: the way from X to the solver, and from there to predictions."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np
from scipy import sparse
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from skkernel._checks import BOOLEAN, POSITIVE, Allowed, Interval, check, warn
from skkernel._data import Array, Data
from skkernel._dual import Settings, Solution
from skkernel._gram import Expansion, Gram, Workers, mapped
from skkernel._model import _kernel
from skkernel._model._input import prediction_input, support_vectors, training_input
from skkernel._model._saving import Estimator
from skkernel._model._training import TrainingSet, as_weights
from skkernel._pairwise._arrays import SparseRows
from skkernel._runtime._progress import Report, progress
from skkernel.kernels import Linear
from skkernel.kernels._tree import is_called

# Up to this many rows and machines, "auto" starts with cvxopt: exact, and nothing to compile.
SMALL_ROWS, SMALL_MACHINES = 200, 10


@dataclass(slots=True)
class Machine:
    """One decision function, f(x) = Σ beta[i] K(x[variables[i]], x) + offset."""

    beta: Array
    bound: Array | float
    """The largest |beta| for a weight of 1."""
    offset: float
    solution: Solution
    values: Any = None
    """f at each variable's sample, to float32's precision."""
    variables: Any = None


class DualModel(Estimator):
    """A subclass turns targets into dual problems, and their solutions into machines."""

    _allowed: ClassVar[dict[str, Allowed]] = {
        "tol": POSITIVE,
        "cache_size": POSITIVE,
        "shrinking": BOOLEAN,
        "max_iter": Interval(-1, ends="[)", integer=True),
        "verbose": Interval(0, ends="[)"),
        "solver": ("auto", "cvxopt", "smo"),
    }
    # Whether the coefficients sum to zero, so that the origin of feature space is free to move.
    _translates: ClassVar[bool] = True

    kernel: Any
    tol: float
    cache_size: float
    shrinking: bool
    max_iter: int
    verbose: int
    solver: str
    support_vectors_: Data
    dual_coef_: Data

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
        with self._refitting() as model, Workers(serial=is_called(self.kernel)) as workers:
            data = model._prepare(X, y, sample_weight)
            model._learn(data, workers, self)
        return self

    # ---- From X to the solver

    def _check_arguments(self) -> None:
        for name, allowed in self._allowed.items():
            check(name, getattr(self, name), allowed)
        _kernel.check_arguments(self)

    def _prepare(self, X: Any, y: Any, sample_weight: Any) -> TrainingSet:
        self._check_arguments()
        X = training_input(self, self.kernel, X)
        n = X.shape[0]
        if _kernel.is_precomputed(self.kernel) and X.shape[1] != n:
            raise ValueError(f"A precomputed Gram matrix must be a square matrix; got {X.shape}.")
        y, weight = self._targets(y, as_weights(sample_weight, n))
        self.shape_fit_ = X.shape
        return TrainingSet.of(X, y, weight, self.kernel)

    def _targets(self, y: Any, weight: Array) -> tuple[Array, Array]:
        """The checked targets as numbers, and the weights."""
        raise NotImplementedError

    def _fix_kernel(self, data: TrainingSet) -> None:
        self._kernel_ = _kernel.resolve(self, data)
        self._origin_ = _kernel.origin_of(self.kernel_, data.X) if self._translates else None

    def _learn(self, data: TrainingSet, workers: Workers, previous: Self) -> None:
        self._fix_kernel(data)
        count = self._count_machines()
        with progress(self.verbose, count, self.tol, type(self).__name__) as report:
            machines = self._train(data, workers, previous, report)
        self._adopt(data, machines)

    def _gram(self, data: TrainingSet, workers: Workers) -> Gram:
        if not _kernel.is_precomputed(self._kernel_):
            largest = getattr(self, "C", 1.0)
            return _kernel.gram_of(self.kernel_, data.distinct, self._origin_, workers, largest)
        gram = _kernel.stored(data.X, workers)
        return gram if len(data.rows) == len(gram) else gram.subset(data.rows)

    def _count_machines(self) -> int:
        return 1

    def _train(
        self, data: TrainingSet, workers: Workers, previous: Self, report: Report
    ) -> list[Machine]:
        settings = replace(self._settings(data), report=lambda violation: report(0, violation))
        machine = self._machine(self._gram(data, workers), data, settings)
        machine.variables = np.arange(len(data.rows))
        report(0, 0)
        return [machine]

    def _machine(self, gram: Gram, data: TrainingSet, settings: Settings) -> Machine:
        raise NotImplementedError

    def _settings(self, data: TrainingSet) -> Settings:
        return Settings(
            solver=self.solver,
            tol=self.tol,
            max_iter=math.inf if self.max_iter == -1 else self.max_iter,
            memory=self.cache_size * 2**20,
            shrinking=self.shrinking,
            prefer_qp=len(data.members) <= SMALL_ROWS and self._count_machines() <= SMALL_MACHINES,
        )

    # ---- From solutions to fitted attributes

    def _adopt(self, data: TrainingSet, machines: Sequence[Machine], draft: bool = False) -> None:
        beta = np.concatenate([machine.beta for machine in machines])
        sizes = [len(machine.beta) for machine in machines]
        kept = beta.nonzero()[0]
        variables = np.concatenate([machine.variables for machine in machines])[kept]
        bound = np.concatenate(
            [m.bound + np.zeros(n) for m, n in zip(machines, sizes, strict=True)]
        )
        entry, rows, values = data.share_out(variables, beta[kept], bound[kept])
        output = np.arange(len(machines)).repeat(sizes)[kept[entry]]
        self._store_support(output, rows, values, data.y[variables[entry]])

        X = data.X
        self.support_vectors_ = support_vectors(self._kernel_, X, self.support_)
        if sparse.issparse(X):
            self.dual_coef_ = type(X)(self.dual_coef_)
        self._offsets_ = np.array([machine.offset for machine in machines])
        self._certify(
            [machine.solution for machine in machines],
            replace(self._settings(data), skip_certificate=draft),
        )

    def _store_support(self, output: Array, rows: Array, values: Array, y: Array) -> None:
        """Set `support_`, `n_support_` and `dual_coef_` from the non-zero coefficients."""
        order = np.argsort(rows)
        self.support_, self.dual_coef_ = rows[order].astype(np.int32), values[order][None]
        self.n_support_ = np.array([len(rows)], np.int32)

    def _certify(self, solutions: Sequence[Solution], settings: Settings) -> None:
        self.dual_objective_ = np.array([solution.objective for solution in solutions])
        self.duality_gap_ = np.array([solution.gap for solution in solutions])
        self.kkt_violation_ = np.array([solution.violation for solution in solutions])
        squared_norms = [solution.squared_norm for solution in solutions]
        self.margin_ = np.array([norm**-0.5 if norm > 0 else math.inf for norm in squared_norms])
        self.solver_ = np.array([solution.solver for solution in solutions])
        iterations = [solution.iterations for solution in solutions]
        self.n_iter_ = (
            np.array(iterations, np.int32) if hasattr(self, "classes_") else iterations[0]
        )
        worst = max(solutions, key=lambda solution: solution.shortfall(settings))
        self.fit_status_ = int(worst.shortfall(settings) > 1)
        if self.fit_status_:
            cause = (
                f"The solver terminated early (max_iter={self.max_iter}). Raise max_iter."
                if worst.iterations >= settings.max_iter
                else "The likely cause is float64's precision, which a large C, a very small tol or"
                " large kernel values exhaust. Scale the data, or lower C or the degree."
            )
            warn(
                f"{type(self).__name__} did not converge: the KKT violation is"
                f" {worst.violation:.3g} (tol={self.tol:g}) and the relative duality gap is"
                f" {worst.gap:.3g}. {cause}",
                ConvergenceWarning,
            )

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
        origin = mapped(self.kernel_, self._origin_[None], None)[0]
        return self._offsets_ - self._expansion().weights @ origin

    @property
    def coef_(self) -> Data:
        """The weight of each feature in each decision function, for a linear kernel."""
        if type(self.kernel_) is not Linear:
            raise AttributeError("coef_ is only available when using a linear kernel")
        vectors = self.support_vectors_
        weights = (
            self._expansion().weights if len(self.support_) else np.zeros((1, vectors.shape[1]))
        )
        return type(vectors)(weights, copy=True) if sparse.issparse(vectors) else weights.copy()

    # ---- Prediction

    def _coefficients(self) -> Data:
        """A CSR matrix with a row for each machine and a column for each support vector."""
        return sparse.csr_array(self.dual_coef_)

    def _expansion(self) -> Expansion:
        if "expansion" not in self._derived_:
            precomputed = _kernel.is_precomputed(self._kernel_)
            kernel = None if precomputed else self.kernel_
            support = self.support_ if precomputed else self.support_vectors_
            expansion = Expansion(kernel, support, self._coefficients(), self._origin_)
            self._derived_["expansion"] = expansion
        return self._derived_["expansion"]

    def _know(self, X: Data, K: Array) -> None:
        """Take note of the kernel between the training rows and those of this very X."""
        self._derived_["known"] = X, SparseRows.of(self._coefficients()).times(self.support_, K)

    def _evaluate(self, X: Any, finish: Callable[[Array], Array]) -> Array:
        """finish(f) for the decision values f, of shape (machines, samples)."""
        if not self.__sklearn_is_fitted__():
            check_is_fitted(self)
        offsets = self._offsets_[:, None]
        known = self._derived_.get("known")
        if known and known[0] is X:
            return finish(known[1] + offsets)
        X = prediction_input(self, self._kernel_, X)
        return self._expansion().apply(X, lambda values: finish(values + offsets))

    # ---- scikit-learn's protocol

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
        tags.input_tags.pairwise = _kernel.is_precomputed(self.kernel)
        tags.input_tags.sparse = not tags.input_tags.pairwise
        return tags
