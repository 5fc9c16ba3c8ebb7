"""X as a kernel reads it, and the part of it that a model keeps."""

from typing import Any

import numpy as np
from sklearn.utils import check_array
from sklearn.utils.validation import validate_data

from skkernel._data import Array, Data, as_numbers, as_samples, is_frame, take
from skkernel.kernels._tree import takes_vectors


def is_precomputed(kernel: Any) -> bool:
    return isinstance(kernel, str) and kernel == "precomputed"


def reads_vectors(kernel: Any) -> bool:
    return not is_precomputed(kernel) and (isinstance(kernel, str | list) or takes_vectors(kernel))


def as_input(kernel: Any, X: object) -> Data:
    """X in the form that the kernel reads."""
    if is_precomputed(kernel):
        return check_array(X, dtype=np.float64, input_name="X")
    return as_numbers(X) if reads_vectors(kernel) else as_samples(X)


def training_input(estimator: Any, kernel: Any, X: Any) -> Data:
    """X as the kernel reads it. Records its features on the estimator."""
    samples = as_input(kernel, X)
    if is_frame(X) or samples.ndim > 1:
        validate_data(estimator, X if is_frame(X) else samples, skip_check_array=True)
    return samples


def prediction_input(estimator: Any, kernel: Any, X: Any) -> Data:
    """X as the fitted kernel reads it, checked against the estimator's features."""
    # A plain sequence of samples, such as strings, has no features to compare.
    has_features = hasattr(estimator, "n_features_in_")
    if is_frame(X):
        if has_features:
            validate_data(estimator, X, reset=False, skip_check_array=True)
        return as_input(kernel, X)
    # An array of numbers is converted and checked later, batch by batch.
    numbers = type(X) is np.ndarray and X.ndim == 2 and X.size and X.dtype.kind in "biuf"
    lazy = numbers and len(estimator.support_) and reads_vectors(kernel)
    samples = X if lazy else as_input(kernel, X)
    if has_features and samples.ndim > 1:
        validate_data(estimator, samples, reset=False, skip_check_array=True)
    return samples


def support_vectors(kernel: Any, X: Data, support: Array) -> Data:
    """What a model with this fitted kernel keeps of the training samples X."""
    return np.empty((0, 0)) if is_precomputed(kernel) else take(X, support)
