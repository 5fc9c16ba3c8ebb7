"""What all of our kernels share: scikit-learn's kernel API, derived from one term."""

from abc import abstractmethod
from typing import Any, ClassVar

import numpy as np
from scipy import sparse
from sklearn.base import clone
from sklearn.gaussian_process import kernels as sk

from skkernel._checks import check
from skkernel._data import Array, Data, as_numbers, as_samples, take
from skkernel._pairwise._formula import Fitted, Formula
from skkernel._pairwise._gradient import gradient
from skkernel._pairwise._statistics import FeatureSum
from skkernel._pairwise._tiles import Tiles, workers_for
from skkernel._runtime._costs import IN_CACHE, PASS
from skkernel._runtime._threads import spans
from skkernel.kernels._operators import Operators
from skkernel.kernels._parameters import Parameterized
from skkernel.kernels._recording import with_gradient
from skkernel.kernels._scope import Scope, dual_formula_of, formula_of, is_ours
from skkernel.kernels._tree import check_power, check_weight, validate

STATISTICS = ("dot", "sqeuclidean", "cityblock", "chi2", "intersection")

# Where the formula has no derivative, one of fourth order comes from f(t − i STEP) − f(t), for
# i = 1 to 4. It looks down only, since a parameter can sit at its upper limit.
DIFFERENCES = (-4, 3, -4 / 3, 1 / 4)
STEP = 2.0**-11  # a longer step truncates more, a shorter one rounds more


class BaseKernel(Operators, Parameterized):
    """A kernel that is defined by `_term`."""

    @abstractmethod
    def _term(self, scope: Scope) -> Any:
        """The kernel as a traced expression over the statistics of this scope."""

    def __call__(self, X: Data, Y: Data = None, eval_gradient: bool = False) -> Any:
        """Evaluate the kernel on every pair of a sample of X and a sample of Y.

        Parameters
        ----------
        X : samples
            n samples.
        Y : samples, default=None
            m samples. If None, X is used, and the result is exactly symmetric.
        eval_gradient : bool, default=False
            Whether to return the gradient too. Y must then be None.

        Returns
        -------
        K : ndarray of shape (n, m)
            The kernel's values.
        gradient : ndarray of shape (n, n, n_dims)
            Their derivatives with respect to `theta`, if `eval_gradient` is true.
        """
        if eval_gradient and Y is not None:
            raise ValueError("The gradient can only be evaluated when Y is None.")
        validate(self)
        samples = self._samples(X)
        if eval_gradient:
            return self._with_gradient(samples)
        formula = formula_of(self, samples, by_term=True)
        if Y is None or (Y is X and not formula.opaque):
            return _gram_matrix(formula)
        Y = self._samples(Y)
        K = np.empty((formula.samples.count, Y.shape[0]))
        with workers_for(K.size * formula.cost, formula.opaque) as workers:
            for span in spans(Y.shape[0], IN_CACHE // 32):  # embedding may make them dense
                right = formula.embed(Y if span.stop - span.start == Y.shape[0] else take(Y, span))
                Tiles.of(formula, formula.samples, right).matrix(workers, out=K[:, span])
        return _finite(K)

    def diag(self, X: Data) -> Array:
        """The diagonal of `kernel(X)`, without the rest of the matrix."""
        validate(self)
        return self._diagonal(self._samples(X))

    def _diagonal(self, X: Data) -> Array:
        return _finite(formula_of(self, X, largest=0, by_term=True).diagonal)

    def _matrix(self, X: Data, fitted: Fitted | None = None) -> Array:
        return _gram_matrix(formula_of(self, X, fitted, by_term=True))

    def _samples(self, X: Data) -> Data:
        if not self.requires_vector_input:
            return as_samples(X)
        if (X.ndim if hasattr(X, "ndim") else np.ndim(X)) == 1:  # one sample
            X = X.reshape(1, -1) if sparse.issparse(X) else np.atleast_2d(X)
        return as_numbers(X)

    def _operand(self, other: Any) -> sk.Kernel:
        (validate if isinstance(other, sk.Kernel) else check_weight)(other)
        return super()._operand(other)

    def __pow__(self, exponent: Any) -> sk.Kernel:
        check_power(exponent)
        return super().__pow__(int(exponent))

    def _quick_gradient(self, X: Data) -> tuple[Array, Array] | None:
        """The Gram matrix and its gradient, if they can be had without a `Formula`."""
        return None

    def _with_gradient(self, X: Data) -> tuple[Array, Array]:
        if (found := self._quick_gradient(X)) and _all_finite(found[0]):
            return found
        try:
            formula, size = dual_formula_of(self, X)
            cost = size * X.shape[0] ** 2 * PASS * formula.cost
            with workers_for(cost, formula.opaque) as workers:
                slopes = gradient(formula, size, workers)
        except TypeError:  # some step has no known derivative
            return self._differences(X)
        return _gram_matrix(formula), slopes.transpose(1, 2, 0)

    def _differences(self, X: Data) -> tuple[Array, Array]:
        theta, moved, fitted = self.theta, clone(self), Fitted()
        K = self._matrix(X, fitted)
        slopes = np.zeros((len(theta), *K.shape))
        for slope, direction in zip(slopes, np.eye(len(theta)), strict=True):
            for steps, weight in enumerate(DIFFERENCES, 1):
                moved.theta = theta - steps * STEP * direction
                slope += weight / STEP * (moved._matrix(X, fitted.copy()) - K)
        return K, slopes.transpose(1, 2, 0)

    def is_stationary(self) -> bool:
        """Whether the kernel depends on x − z only."""
        return False


class ProfileKernel(BaseKernel):
    """Base class for a kernel that is an elementwise function of one pairwise statistic.

    A subclass names its `statistic`, stores its constructor's arguments unchanged and defines
    `profile` in NumPy code. Everything else follows: sparse input, gradients and the fused loop.
    An argument `name` is part of `theta` if there is also an argument `name_bounds`. If `profile`
    multiplies or divides a distance by such an argument, that may have a value for each feature.

    Attributes
    ----------
    statistic : {"dot", "sqeuclidean", "cityblock", "chi2", "intersection"}
        x·z, ‖x − z‖², Σ abs(xᵢ − zᵢ), Σ (xᵢ − zᵢ)² / (xᵢ + zᵢ) or Σ min(xᵢ, zᵢ).
        The last two need non-negative data.
    non_negative : bool, default=False
        Whether to refuse negative data with the other statistics too.
    uses_norms : bool, default=False
        Whether `profile` also takes the statistic of x with itself, and of z with itself.

    Examples
    --------
    >>> from skkernel.kernels import ProfileKernel
    >>> class Cauchy(ProfileKernel):
    ...     statistic = "sqeuclidean"
    ...
    ...     def __init__(self, scale=1.0, scale_bounds=(1e-5, 1e5)):
    ...         self.scale = scale
    ...         self.scale_bounds = scale_bounds
    ...
    ...     def profile(self, squared):
    ...         return 1 / (1 + squared / self.scale**2)
    >>> Cauchy(scale=2.0)([[0, 0], [2, 0]])
    array([[1. , 0.5],
           [0.5, 1. ]])
    """

    statistic: ClassVar[str]
    non_negative: ClassVar[bool] = False
    uses_norms: ClassVar[bool] = False

    def __init__(self) -> None:
        pass

    @abstractmethod
    def profile(self, values: Array) -> Array:
        """The kernel from an array of the statistic, of any shape. It may be overwritten."""

    def _statistic(self) -> FeatureSum:
        name = type(self).__name__
        check(f"{name}.statistic", getattr(self, "statistic", None), STATISTICS)
        counts = self.non_negative or self.statistic in ("chi2", "intersection")
        return FeatureSum(self.statistic, name if counts else "")

    def _term(self, scope: Scope) -> Any:
        return scope.profile(self._statistic(), self)

    def _diagonal(self, X: Data) -> Array:
        statistic = self._statistic()
        if not (statistic.is_distance and is_ours(type(self))):
            return super()._diagonal(X)
        (scales,) = self._tunable().values()  # each of our kernels of a distance is exp(−c d)
        statistic.check(X, scales.size)
        return np.ones(X.shape[0])

    def _quick_gradient(self, X: Data) -> tuple[Array, Array] | None:
        dense = self.requires_vector_input and isinstance(X, np.ndarray)
        return with_gradient(self, X) if dense and not self.uses_norms else None

    def is_stationary(self) -> bool:
        """Whether the kernel depends on x − z only."""
        return self.statistic in ("sqeuclidean", "cityblock")


def _gram_matrix(formula: Formula) -> Array:
    with workers_for(formula.samples.count**2 * formula.cost, formula.opaque) as workers:
        K = Tiles.of(formula, formula.samples, formula.samples).symmetric(workers, exactly=True)
    K.flat[:: len(K) + 1] = formula.diagonal
    return _finite(K)


def _all_finite(values: Array) -> bool:
    return np.count_nonzero(np.isfinite(values)) == values.size  # quicker than `all`


def _finite(values: Array) -> Array:
    if not _all_finite(values):
        raise ValueError(
            "The kernel's values are not finite. Scale the data, or choose other parameters."
        )
    return values
