"""The columns of frames and arrays, read alike."""

from datetime import date
from numbers import Number
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
from scipy import sparse

from skkernel._data import Array, Data, as_samples, is_frame


class Table:
    """The columns of a frame, an array or a sparse matrix. One dimension is one column."""

    def __init__(self, X: Data) -> None:
        X = as_samples(X)
        self.is_frame = is_frame(X)
        if self.is_frame:
            self.X = nw.from_native(X, eager_only=True)
        elif X.ndim <= 2:
            self.X = X[:, None] if X.ndim == 1 else X
        else:
            raise ValueError(f"X must have one or two dimensions; it has shape {X.shape}.")
        self.names: Any = self.X.columns if self.is_frame else range(self.X.shape[1])

    def position(self, column: str | int) -> int:
        width = len(self.names)
        if not isinstance(column, str):
            if not -width <= column < width:
                raise ValueError(f"X has no column at position {column}; it has {width} columns.")
            return column % width
        if not self.is_frame:
            raise ValueError(f"X must be a frame to choose the column {column!r} by name.")
        if column not in self.names:
            raise ValueError(f"X has no column {column!r}; it has {self.names}.")
        return self.names.index(column)

    def column(self, position: int) -> Array:
        """The values of one column, none of which may be missing."""
        name = self.names[position]
        if sparse.issparse(self.X):
            raise ValueError("Strings and categories cannot be read from a sparse matrix.")
        values = self.X.get_column(name).to_numpy() if self.is_frame else self.X[:, position]
        if _has_missing(values):
            raise ValueError(f"Column {name!r} has missing values. Fill them in or drop the rows.")
        return values

    def numbers(self, positions: list[int]) -> Data:
        if not self.is_frame and self.X.dtype.kind in "if":
            numbers = self.X[:, positions]
            if sparse.issparse(numbers) or np.isfinite(numbers).all():
                return numbers
        return np.column_stack([self._numbers(position) for position in positions])

    def _numbers(self, position: int) -> Array:
        values = self.column(position)
        try:
            if values.dtype.kind not in "cmM" and np.isfinite(values := values.astype(float)).all():
                return values
        except (TypeError, ValueError):
            pass
        raise ValueError(
            f"Column {self.names[position]!r} must hold finite numbers for this kernel. "
            f"Use Hamming for categories, or a string kernel for text."
        )

    def samples(self, positions: list[int]) -> Data:
        """Some columns in the container that they came in."""
        for position in () if sparse.issparse(self.X) else positions:
            self.column(position)
        return self.X[:, positions].to_native() if self.is_frame else self.X[:, positions]


def _has_missing(values: Array) -> bool:
    if values.dtype.kind in "fmM":
        return bool(np.isnan(values).any())
    if values.dtype.kind not in "OT" or set(map(type, values)) <= {str, int, bool}:
        return False
    # NaN and NaT differ from themselves. pandas' NA is known by name, to spare the import.
    return any(
        value != value
        if isinstance(value, Number | date | np.generic)
        else value is None or type(value).__name__ == "NAType"
        for value in values
    )
