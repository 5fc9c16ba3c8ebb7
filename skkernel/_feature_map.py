"""The explicit feature map of a kernel, as a transformer."""

from collections import Counter
from typing import Any, Self

import numpy as np
from scipy import sparse
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted, validate_data

from skkernel._checks import NATURAL, check
from skkernel._data import Array, Data
from skkernel._runtime._costs import IN_CACHE
from skkernel._runtime._threads import spans
from skkernel.kernels._features import Monomial, feature_map
from skkernel.kernels._tree import freeze

# Building a map takes a few times the memory of its result.
MAX_DIMENSION = 10**7
MAX_ENTRIES = 2**29  # of a dense result: 4 GiB


class FeatureMap(TransformerMixin, BaseEstimator):
    """Map samples to a kernel's feature space, so that φ(x)·φ(z) = K(x, z).

    The map is exact for linear and polynomial kernels and their sums, products, powers and
    normalisations. Sparse input gives sparse output.

    Parameters
    ----------
    kernel : kernel
        The kernel K.
    order : int, default=None
        Needed if the kernel holds a Gaussian, whose Taylor series around the origin is cut after
        this degree. That is accurate where ‖x‖ / sigma is small, so centre the data.

    Attributes
    ----------
    kernel_ : kernel
        A copy of the kernel.
    n_output_features_ : int
        The dimension of the map.
    n_features_in_ : int
        The number of input features.
    feature_names_in_ : ndarray of str
        Their names, if X had any.

    Examples
    --------
    >>> from skkernel import FeatureMap
    >>> from skkernel.kernels import Polynomial
    >>> phi = FeatureMap(Polynomial(degree=2))
    >>> phi.fit_transform([[1, 2]]).round(3)
    array([[1.   , 1.414, 2.828, 1.   , 2.828, 4.   ]])
    >>> phi.get_feature_names_out().tolist()
    ['1', 'x0', 'x1', 'x0^2', 'x0 x1', 'x1^2']
    """

    _doc_link_module = "skkernel"
    _doc_link_template = "https://scikit-learn.org/stable/modules/kernel_approximation.html"

    def __init__(self, kernel: Any, order: int | None = None) -> None:
        self.kernel = kernel
        self.order = order

    def fit(self, X: Data, y: Any = None) -> Self:
        """Check that the kernel has a map of a size that can be held. y is ignored."""
        self._fit(X)
        return self

    def fit_transform(self, X: Data, y: Any = None) -> Data:
        """`fit` and then `transform`, with one check of X."""
        return self._transform(self._fit(X))

    def _fit(self, X: Data) -> Data:
        if self.order is not None:
            check("order", self.order, NATURAL)
        X = validate_data(self, X, accept_sparse="csr", dtype=np.float64)
        kernel = freeze(self.kernel, X)
        size = feature_map(kernel, X.shape[1], self.order).size
        if size > MAX_DIMENSION:
            raise ValueError(
                f"The feature map has {size:,} dimensions, too many to hold; the limit is "
                f"{MAX_DIMENSION:,}. Give the kernel to DualSVC, which needs no map."
            )
        self.kernel_, self._order, self.n_output_features_ = kernel, self.order, size
        return X

    def transform(self, X: Data) -> Data:
        """φ of each row of X, in a matrix of shape (n_samples, `n_output_features_`)."""
        check_is_fitted(self)
        X = validate_data(self, X, accept_sparse="csr", dtype=np.float64, reset=False)
        return self._transform(X)

    def _transform(self, X: Data) -> Data:
        if not sparse.issparse(X) and len(X) * self.n_output_features_ > MAX_ENTRIES:
            raise ValueError(
                f"The feature map has {self.n_output_features_:,} dimensions, too many to hold "
                f"for {len(X):,} rows. Transform fewer rows at a time."
            )
        phi = feature_map(self.kernel_, X.shape[1], self._order)

        def apply(rows: Data) -> Data:
            with np.errstate(over="ignore", invalid="ignore"):
                F = phi.apply(rows)
            if not np.isfinite(F.data if sparse.issparse(F) else F).all():
                raise ValueError("The features are not finite. Scale X, or lower the degree.")
            return F

        if sparse.issparse(X):
            return F.copy() if (F := apply(X)) is X else F
        out = np.empty((len(X), phi.size))
        for span in spans(len(X), IN_CACHE // 8 // phi.size + 1):  # temporaries stay in the cache
            out[span] = apply(X[span])
        return out

    def get_feature_names_out(self, input_features: Any = None) -> Array:
        """The monomial that each coordinate is a multiple of. Repeats are numbered: "x0 #2"."""
        check_is_fitted(self)
        inputs = self._input_names(input_features)
        names, seen = [], Counter[str]()
        for monomial in feature_map(self.kernel_, len(inputs), self._order).monomials():
            seen[name := _spell(monomial, inputs)] += 1
            names.append(name if seen[name] == 1 else f"{name} #{seen[name]}")
        return np.array(names, dtype=object)

    def _input_names(self, given: Any) -> list[str]:
        fitted = getattr(self, "feature_names_in_", None)
        if given is None:
            return [f"x{j}" for j in range(self.n_features_in_)] if fitted is None else list(fitted)
        if fitted is not None and not np.array_equal(given, fitted):
            raise ValueError("input_features is not equal to feature_names_in_.")
        if len(given) != self.n_features_in_:
            raise ValueError(
                f"input_features should have length equal to the number of features, "
                f"{self.n_features_in_}; got {len(given)}."
            )
        return list(map(str, given))

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "kernel_")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags


def _spell(monomial: Monomial, inputs: list[str]) -> str:
    powers = sorted(Counter(monomial).items())
    return " ".join(inputs[j] + (f"^{n}" if n > 1 else "") for j, n in powers) or "1"
