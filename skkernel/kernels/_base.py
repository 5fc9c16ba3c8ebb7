"""What all of our kernels share: scikit-learn's kernel API, derived from one term."""

from abc import abstractmethod
from collections.abc import Callable
from functools import partial
from typing import Any, ClassVar

import numpy as np
from scipy import sparse
from sklearn.base import clone
from sklearn.gaussian_process import kernels as sk

from skkernel._checks import check
from skkernel._data import Array, Data, as_numbers, as_samples, take
from skkernel._pairwise._coordinates import CoordinateSum
from skkernel._pairwise._formula import Fitted, Formula, Scope, Term
from skkernel._pairwise._statistics import Dot, SquaredDistance, Statistic
from skkernel.kernels._parameters import Parameterized
from skkernel.kernels._tree import check_power, check_weight, validate

# A tile of this many rows and columns stays in the processor's cache.
TILE_ROWS, TILE_COLUMNS = 512, 256

# A derivative of fourth order from f(t − i STEP) − f(t), for i = 1 to 4. It looks down only,
# since a parameter can sit at its upper limit but a logarithm has no lower one.
DIFFERENCES = (-4, 3, -4 / 3, 1 / 4)
STEP = 2.0**-11  # a longer step truncates more, a shorter one rounds more

STATISTICS: dict[str, Callable[[], Statistic]] = {
    "dot": Dot,
    "sqeuclidean": SquaredDistance,
    **{kind: partial(CoordinateSum, kind) for kind in ("cityblock", "chi2", "intersection")},
}
DISTANCES = ("sqeuclidean", "cityblock", "chi2")


class BaseKernel(Parameterized):
    """A kernel that is defined by `_term`."""

    __array_ufunc__ = None  # makes NumPy's numbers leave `number * kernel` to the kernel

    @abstractmethod
    def _term(self, scope: Scope) -> Term: ...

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
        with np.errstate(over="ignore", invalid="ignore"):
            formula = Formula(self, samples)
            if Y is not None and (Y is not X or formula.opaque):
                return _matrix(formula, self._samples(Y))
            K = _symmetric_matrix(formula)
            return (K, self._gradient(samples, K, formula.fitted)) if eval_gradient else K

    def diag(self, X: Data) -> Array:
        """The diagonal of `kernel(X)`, without the rest of the matrix."""
        validate(self)
        with np.errstate(over="ignore", invalid="ignore"):
            formula = Formula(self, self._samples(X))
            return _finite(formula.diagonal(formula.rows))

    def _samples(self, X: Data) -> Data:
        if not self.requires_vector_input:
            return as_samples(X)
        if sparse.issparse(X):
            return as_numbers(X.reshape(1, -1) if X.ndim == 1 else X)
        return as_numbers(np.atleast_2d(X) if np.ndim(X) == 1 else X)

    def _gradient(self, X: Data, K: Array, fitted: Fitted) -> Array:
        theta, moved = self.theta, clone(self)
        gradient = np.zeros((len(theta), *K.shape))
        for derivative, direction in zip(gradient, np.eye(len(theta)), strict=True):
            for steps, weight in enumerate(DIFFERENCES, 1):
                moved._set_theta(theta - steps * STEP * direction)
                change = _symmetric_matrix(Formula(moved, X, dict(fitted))) - K
                derivative += weight / STEP * change
        return np.moveaxis(gradient, 0, -1)

    def is_stationary(self) -> bool:
        """Whether the kernel depends on x − z only."""
        return False

    def __add__(self, other: Any) -> sk.Kernel:
        return sk.Sum(self, _operand(other))

    def __radd__(self, other: Any) -> sk.Kernel:
        return sk.Sum(_operand(other), self)

    def __mul__(self, other: Any) -> sk.Kernel:
        return sk.Product(self, _operand(other))

    def __rmul__(self, other: Any) -> sk.Kernel:
        return sk.Product(_operand(other), self)

    def __pow__(self, exponent: Any) -> sk.Kernel:
        check_power(exponent)
        return sk.Exponentiation(self, int(exponent))


class ProfileKernel(BaseKernel):
    """Base class for a kernel that is an elementwise function of one pairwise statistic.

    A subclass names its `statistic`, stores its constructor's arguments unchanged and defines
    `profile`. Everything else follows, including sparse input and the solvers' fast path.
    An argument `name` is part of `theta` if there is also an argument `name_bounds`.

    Attributes
    ----------
    statistic : {"dot", "sqeuclidean", "cityblock", "chi2", "intersection"}
        x·z, ‖x − z‖², Σ abs(xᵢ − zᵢ), Σ (xᵢ − zᵢ)² / (xᵢ + zᵢ) or Σ min(xᵢ, zᵢ).
        The last two need non-negative data.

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

    def __init__(self) -> None:
        pass

    @abstractmethod
    def profile(self, values: Array) -> Array:
        """The kernel from an array of the statistic, of any shape. It may be overwritten."""

    def _term(self, scope: Scope) -> Term:
        check(f"{type(self).__name__}.statistic", getattr(self, "statistic", None), STATISTICS)
        return scope.profile(STATISTICS[self.statistic](), self._profile)

    def _profile(self, values: Array) -> Array:
        if self.statistic in DISTANCES:  # rounding can take them just below zero
            np.abs(values, out=values)
        result = self.profile(values)
        if getattr(result, "shape", None) != values.shape:
            raise ValueError(f"{type(self).__name__}.profile must keep the shape of its argument.")
        return result.astype(values.dtype, order="C", copy=False)

    def is_stationary(self) -> bool:
        """Whether the kernel depends on x − z only."""
        return self.statistic in ("sqeuclidean", "cityblock")


def fits_single(squares: Array) -> bool:
    """Whether float32 can work with these squared norms without underflow or overflow."""
    return bool(((squares == 0) | ((squares > 1e-25) & (squares < 1e25))).all())


def _operand(other: Any) -> sk.Kernel:
    if isinstance(other, sk.Kernel):
        validate(other)
        return other
    check_weight(other)
    # Zero has no logarithm, so it must stay out of theta.
    return sk.ConstantKernel(float(other)) if other else sk.ConstantKernel(0.0, "fixed")


def _blocks(start: int, stop: int, size: int) -> list[slice]:
    return [slice(first, min(first + size, stop)) for first in range(start, stop, size)]


def _matrix(formula: Formula, Y: Data) -> Array:
    K = np.empty((len(formula.rows), Y.shape[0]))
    for j in _blocks(0, Y.shape[0], TILE_COLUMNS):
        packed = formula.pack(formula.embed(take(Y, j)))
        for i in _blocks(0, len(K), TILE_ROWS):
            K[i, j] = _finite(formula.tile(formula.rows[i], packed))
    return K


def _symmetric_matrix(formula: Formula) -> Array:
    rows, n = formula.rows, len(formula.rows)
    K = np.empty((n, n))
    for j in _blocks(0, n, TILE_COLUMNS):
        packed = formula.pack(rows[j])
        corner = _finite(formula.tile(rows[j], packed))
        K[j, j] = np.where(np.tri(len(corner), dtype=bool), corner, corner.T)
        for i in _blocks(j.stop, n, TILE_ROWS):
            K[i, j] = tile = _finite(formula.tile(rows[i], packed))
            K[j, i] = tile.T
    np.fill_diagonal(K, _finite(formula.diagonal(rows)))
    return K


def _finite(values: Array) -> Array:
    if not np.isfinite(values).all():
        raise ValueError(
            "The kernel's values are not finite. Scale the data, or choose other parameters."
        )
    return values
