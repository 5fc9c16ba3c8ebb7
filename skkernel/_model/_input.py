"""X as a kernel reads it, and the part of it that a model keeps."""

from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
from scipy import sparse
from sklearn.utils.validation import validate_data

from skkernel._data import (
    Array,
    Data,
    as_floats,
    as_numbers,
    as_samples,
    is_frame,
    is_listed,
    is_matrix,
    take,
    unmasked,
)
from skkernel._model._plain import detached
from skkernel._pairwise._rows import as_rows, take_rows
from skkernel._pairwise._table import as_cells, position_of
from skkernel.kernels._reading import EVERYTHING, Reading, is_function, readers, reading
from skkernel.kernels._tree import takes_vectors


def is_precomputed(kernel: Any) -> bool:
    return isinstance(kernel, str) and kernel == "precomputed"


def reads_vectors(kernel: Any) -> bool:
    return not is_precomputed(kernel) and (isinstance(kernel, str | list) or takes_vectors(kernel))


def as_input(kernel: Any, X: object) -> Data:
    """X in the form that the kernel reads."""
    if is_precomputed(kernel):
        return as_floats(unmasked(X), "X")
    if reads_vectors(kernel):
        return as_numbers(X)
    samples = as_samples(X)
    # To a function, a list in a list is one sample. To our kernels it is a row of a table.
    if is_listed(samples) and not any(map(is_function, readers(kernel))):
        return as_cells(samples)
    return samples


def columns_read(kernel: Any, X: Data) -> Reading:
    """What the kernel needs of samples that `as_input` has returned."""
    if callable(kernel) and not takes_vectors(kernel):
        if is_frame(X):
            return reading(kernel, nw.from_native(X).columns)
        if X.ndim == 2:
            return reading(kernel, range(X.shape[1]))
    return EVERYTHING


def training_input(estimator: Any, kernel: Any, X: Any) -> Data:
    """X as the kernel reads it. Records its features on an estimator that has none.

    Vectors are searched for NaN and infinity later, in the pass that finds their copies.
    """
    samples = as_rows(X) if reads_vectors(kernel) else as_input(kernel, X)
    if is_frame(X):
        validate_data(estimator, X, skip_check_array=True)
    elif samples.ndim > 1:
        estimator.n_features_in_ = samples.shape[1]
    return samples


def prediction_input(estimator: Any, kernel: Any, X: Any) -> Data:
    """X as the fitted kernel reads it, checked against the estimator's features."""
    width = getattr(estimator, "n_features_in_", None)  # strings, for one, have no features
    if is_frame(X):
        if (matched := _aligned_columns(estimator, kernel, X)) is not None:
            return matched
        if width:
            validate_data(estimator, X, reset=False, skip_check_array=True)
        return as_input(kernel, X)
    # An array of numbers is converted and checked later, batch by batch.
    lazy = is_matrix(X) and len(estimator.support_) and reads_vectors(kernel)
    samples = X if lazy else as_input(kernel, X)
    given = samples.shape[1] if samples.ndim > 1 else 1
    named = samples.ndim > 1 and hasattr(estimator, "feature_names_in_")
    if width and (named or given != width):
        # Functions may compare series of any lengths, but not of 1, which NumPy would broadcast.
        functions = callable(kernel) and all(map(is_function, readers(kernel)))
        if named or not (functions and (is_listed(samples) or min(given, width) > 1)):
            table = samples if samples.ndim > 1 else samples[:, None]
            validate_data(estimator, table, reset=False, skip_check_array=True)
    return samples


def _aligned_columns(estimator: Any, kernel: Any, X: Data) -> Data | None:
    """A frame that the kernel can read, though its columns differ from the training frame's.

    None if the kernel needs X to have exactly those columns.
    """
    if not (hasattr(estimator, "feature_names_in_") and is_frame(estimator.support_vectors_)):
        return None
    names, given = (nw.from_native(frame).columns for frame in (estimator.support_vectors_, X))
    read, chosen, _ = reading(kernel, names)
    if read is None or (chosen is None and not set(given) < set(names)):
        return None
    if set(given) >= set(names):
        return as_samples(X)
    kept = [given[position_of(names[position], given)] for position in sorted(read)]
    return _blanked(as_samples(X), names, kept)


def support_vectors(kernel: Any, X: Data, support: Array) -> Data:
    """What a model with this fitted kernel keeps of the training samples X.

    Columns that it does not read are left out, or made blank where positions must not move.
    """
    if is_precomputed(kernel):
        return np.empty((0, 0))
    read, chosen, labels = columns_read(kernel, X)
    if is_frame(X):
        if read is not None:
            names = nw.from_native(X).columns
            kept = [names[position] for position in sorted(read)]
            X = _blanked(X, [names[p] for p in sorted(chosen)] if chosen else names, kept)
        return take(X, support) if labels else detached(take(X, support))
    vectors = take_rows(X, support)
    if read is not None and sparse.issparse(X):
        vectors.data[~np.isin(vectors.indices, list(read), kind="sort")] = 0
        vectors.eliminate_zeros()
    elif read is not None:
        vectors[:, ~np.isin(np.arange(X.shape[1]), list(read))] = np.zeros((), X.dtype)
    return vectors


def _blanked(X: Data, names: list[Any], kept: list[Any]) -> Data:
    """A frame with these columns: those of X that are kept, and NaN in the others."""
    frame, blank = nw.from_native(X, eager_only=True), set(names) - set(kept)
    if not blank and frame.columns == names:
        return X
    frame = frame.with_columns(*(nw.lit(np.nan).alias(name) for name in blank))
    places = {name: position for position, name in enumerate(frame.columns)}
    return frame[:, [places[name] for name in names]].to_native()
