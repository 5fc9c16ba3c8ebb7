"""Kernels made from other kernels."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np
from sklearn.gaussian_process import kernels as sk

from skkernel._checks import NON_NEGATIVE
from skkernel._data import Array, Data
from skkernel._pairwise._derivative import plain
from skkernel._pairwise._expression import COLUMN, EXACT_DIAGONAL, ROW, Symbol
from skkernel._pairwise._formula import HUGE, TINY
from skkernel._runtime._costs import DOUBLE, PASS
from skkernel.kernels._base import BaseKernel
from skkernel.kernels._parameters import BOUNDS, Bounds, Parameterized
from skkernel.kernels._recording import FORMULA_COST
from skkernel.kernels._scope import PROFILES, Scope, is_called
from skkernel.kernels._tree import check_each, check_nesting, paired, takes_vectors, validate, walk


def check_part(label: str, kernel: Any) -> None:
    if not isinstance(kernel, Parameterized):  # ours are never invalid
        validate(kernel)
    if any(isinstance(node, sk.WhiteKernel) for node in check_nesting(kernel)):
        raise ValueError(
            f"{label} cannot hold a WhiteKernel, which is not a function of two samples. "
            f"Add it to the whole kernel with +."
        )


class Composite(BaseKernel):
    """A kernel with parts. By default it has one, `kernel`."""

    _allowed: ClassVar[dict[str, Any]] = {"kernel": check_part}

    def _parts(self) -> dict[str, Any]:
        return {"kernel": self.kernel}

    @property
    def requires_vector_input(self) -> bool:
        """Whether the samples must be vectors of numbers."""
        return all(map(takes_vectors, self._parts().values()))

    def is_stationary(self) -> bool:
        """Whether the kernel depends on x − z only."""
        parts = self._parts().values()
        return all(isinstance(part, sk.Kernel) and part.is_stationary() for part in parts)

    def _quick_gradient(self, X: Data) -> tuple[Array, Array] | None:
        if DOUBLE * PASS * X.shape[0] ** 2 > FORMULA_COST or is_called(self):
            return None
        # If called, scikit-learn's kernels overflow on uint8, and lose digits far from 0.
        if any(type(node) in PROFILES for node in walk(self)):
            return None
        with np.errstate(all="ignore"):
            found = self._chain_rule(X)
        return found if found and np.isfinite(found[1]).all() else None

    @abstractmethod
    def _chain_rule(self, X: Data) -> tuple[Array, Array] | None:
        """The Gram matrix and its gradient from those of the parts."""


class Normalized(Composite):
    """K(x, z) / √(K(x, x) K(z, z)), the cosine in feature space; 0 where either norm is 0.

    Parameters
    ----------
    kernel : kernel or callable
        The kernel K.

    Examples
    --------
    >>> from skkernel.kernels import Linear, Normalized
    >>> Normalized(Linear())([[3, 4]], [[6, 8], [1, 0], [0, 0]])
    array([[1. , 0.6, 0. ]])
    """

    def __init__(self, kernel: Any) -> None:
        self.kernel = kernel

    def _term(self, scope: Scope) -> Any:
        K = Symbol.of(scope.term(self.kernel))
        # This is not finite, and so an error, if K is negative, infinite or subnormal.
        scale = np.where(is_zero := K == 0, 0, np.sqrt(K) * (1 / K))
        cosine = K * (Symbol(ROW, scale) * Symbol(COLUMN, scale))
        return Symbol(EXACT_DIAGONAL, cosine, np.where(is_zero, 0, 1))

    def _chain_rule(self, X: Data) -> tuple[Array, Array] | None:
        K, slopes = self.kernel(X, eval_gradient=True)
        if not TINY < (norms := K.diagonal()).min() <= norms.max() < HUGE:
            return None
        scales = np.outer(norms**-0.5, norms**-0.5)
        rates = slopes.diagonal() / norms / 2  # the derivatives of log √K(x, x)
        cosines = K * scales
        np.fill_diagonal(cosines, 1)
        slopes = slopes.transpose(2, 0, 1) * scales - cosines * (rates[:, None] + rates[..., None])
        return cosines, slopes.transpose(1, 2, 0)


def _check_named(label: str, kernels: Any) -> None:
    def is_named(item: Any) -> bool:
        return isinstance(item, list | tuple) and len(item) == 2 and isinstance(item[0], str)

    if not (isinstance(kernels, list | tuple) and kernels and all(map(is_named, kernels))):
        raise ValueError(f"{label} must be a list of (name, kernel) pairs; got {kernels!r}.")
    taken = {"kernels", "weights", "weights_bounds"}
    for name, kernel in kernels:
        if name in taken or "__" in f"{name}_":
            raise ValueError(
                f"{label} cannot use the name {name!r}. Names must differ from each other and "
                f"from the arguments, and can neither contain '__' nor end in '_'."
            )
        taken.add(name)
        check_part(label, kernel)


def _check_weights(label: str, weights: Any) -> None:
    if weights is not None:
        check_each(label, weights, NON_NEGATIVE)


class WeightedSum(Composite):
    """Σ wᵢ Kᵢ(x, z), with a name for each part.

    The parameter `sigma` of the part "numbers" is `numbers__sigma`, and
    `set_params(numbers=kernel)` replaces that part.

    Parameters
    ----------
    kernels : list of (str, kernel or callable)
        The parts and their names.
    weights : sequence of floats, default=None
        A non-negative weight for each part. None means that all are 1.
        A part of weight 0 is not evaluated.
    weights_bounds : pair of floats or "fixed", default=(1e-5, 1e5)
        Limits for tuning through `theta`. A weight that is 0 stays fixed.

    Examples
    --------
    >>> from skkernel.kernels import Gaussian, Linear, WeightedSum
    >>> kernel = WeightedSum([("trend", Linear()), ("bumps", Gaussian())], weights=[1, 0.5])
    >>> kernel.set_params(bumps__sigma=2)([[1, 2]])
    array([[5.5]])
    """

    _allowed: ClassVar = {"kernels": _check_named, "weights": _check_weights}

    def __init__(
        self,
        kernels: Sequence[tuple[str, Any]],
        weights: Any = None,
        weights_bounds: Bounds = BOUNDS,
    ) -> None:
        self.kernels = kernels
        self.weights = weights
        self.weights_bounds = weights_bounds
        self._check()

    def _check(self) -> None:
        super()._check()
        if self._weights().shape != (len(self.kernels),):
            raise ValueError(
                f"WeightedSum needs one weight for each of its {len(self.kernels)} kernels; "
                f"got {self.weights!r}."
            )

    def _weights(self) -> Array:
        return np.ones(len(self.kernels)) if self.weights is None else np.array(self.weights, float)

    def _parts(self) -> dict[str, Any]:
        return dict(self.kernels)

    def _tunable(self) -> dict[str, Array]:
        return {"weights": self._weights()}

    def _set(self, name: str, value: Any) -> None:
        if name in self._parts():
            name, value = "kernels", list((self._parts() | {name: value}).items())
        super()._set(name, value)

    def _expanded(self) -> sk.Kernel:
        """The same kernel as a tree of scikit-learn's sums and products."""
        terms = [
            kernel if weight == 1 else sk.Product(sk.ConstantKernel(weight), kernel)
            for (_, kernel), weight in zip(self.kernels, self._weights().tolist(), strict=True)
            if weight
        ]
        return paired(sk.Sum, terms) if terms else sk.ConstantKernel(0.0)

    def _term(self, scope: Scope) -> Any:
        weights = self._weights()
        kernels = zip(self._parts().values(), weights, strict=True)
        terms = [scope.term(kernel) if weight else scope.skip(kernel) for kernel, weight in kernels]
        factors = scope.parameter(weights, self.weights_bounds)
        factors = factors if np.ndim(plain(factors)) else [factors]
        return sum(factors[i] * terms[i] for i in weights.nonzero()[0].tolist())

    def _chain_rule(self, X: Data) -> tuple[Array, Array]:
        n, terms, planes = X.shape[0], [], []
        for (_, kernel), weight in zip(self.kernels, self._weights().tolist(), strict=True):
            if weight:
                K, slopes = kernel(X, eval_gradient=True)
                terms.append(weight * K[None])
                planes.append(weight * slopes.transpose(2, 0, 1))
            else:
                planes.append(np.zeros((kernel.n_dims, n, n)))
        planes += [] if isinstance(self.weights_bounds, str) else terms
        return sum(terms, np.zeros((1, n, n)))[0], np.concatenate(planes).transpose(1, 2, 0)
