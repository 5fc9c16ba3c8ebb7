"""The columns of frames, arrays and lists of rows, read alike; and what makes a category."""

import re
from collections.abc import Hashable, Sequence
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from fractions import Fraction
from numbers import Number, Real
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
from scipy import sparse

from skkernel._data import Array, Data, as_array, as_samples, is_frame, is_listed

SECOND, NANOSECOND = np.timedelta64(1, "s"), np.timedelta64(1, "ns")


class Table:
    """The columns of a frame, an array or a sparse matrix. One dimension is one column."""

    def __init__(self, X: Data) -> None:
        X = as_cells(as_samples(X))
        self.is_frame = is_frame(X)
        if self.is_frame:
            self.X = nw.from_native(X, eager_only=True)
        elif X.ndim <= 2:
            self.X = X[:, None] if X.ndim == 1 else X
        else:
            raise ValueError(f"X must have one or two dimensions; it has shape {X.shape}.")
        self.names: Any = self.X.columns if self.is_frame else range(self.X.shape[1])

    def column(self, position: int) -> Array:
        if sparse.issparse(self.X):
            raise ValueError("Strings and categories cannot be read from a sparse matrix.")
        if self.is_frame:
            return as_array(self.X.get_column(self.names[position]))
        return self.X[:, position]

    def complete(self, position: int) -> Array:
        """A column in which no value may be missing."""
        values = self.column(position)
        if has_missing(values):
            name = self.names[position]
            raise ValueError(f"Column {name!r} has missing values. Fill them in or drop the rows.")
        return values

    def codes(self, position: int, known: dict[Hashable, int], learn: bool = True) -> Array:
        """The number of each row's category. A new one is added to `known`, or else is −1."""
        column = self.column(position)
        values = list(column) if column.dtype.kind in "mM" else column.tolist()
        if column.dtype == object:
            values = [None if value is np.ma.masked else value for value in values]
        try:
            found = {value: _category(value) for value in dict.fromkeys(values)}
        except TypeError:
            name = self.names[position]
            raise ValueError(f"Column {name!r} must hold strings or numbers.") from None
        for category in found.values() if learn else ():
            known.setdefault(category, len(known))
        codes = {value: known.get(category, -1) for value, category in found.items()}
        return np.fromiter(map(codes.__getitem__, values), int, len(values))

    def numbers(self, positions: list[int]) -> Data:
        if not self.is_frame and self.X.dtype.kind in "biuf":
            numbers = self.X[:, positions]
            if sparse.issparse(numbers) or np.isfinite(numbers).all():
                return numbers
        return np.column_stack([self._numbers(position) for position in positions])

    def _numbers(self, position: int) -> Array:
        values = self.complete(position)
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
        return self.X[:, positions].to_native() if self.is_frame else self.X[:, positions]


def position_of(column: str | int, names: Sequence[Any]) -> int:
    """Where a column is among a frame's names, or in an array's range of positions."""
    width = len(names)
    if not isinstance(column, str):
        if not -width <= column < width:
            raise ValueError(f"X has no column at position {column}; it has {width} columns.")
        return column % width
    if isinstance(names, range):
        raise ValueError(f"X must be a frame to choose the column {column!r} by name.")
    if column not in names:
        raise ValueError(f"X has no column {column!r}; it has {names}.")
    return names.index(column)


def as_cells(X: Data) -> Data:
    """A list of rows as a matrix of objects. Other samples stay as they are."""
    if not is_listed(X):
        return X
    texts = set(map(type, X)) == {str}
    widths = {None} if texts else {len(row) if _is_row(row) else None for row in X}
    if widths == {None}:
        return np.fromiter(X, object, len(X))
    if len(widths) > 1:
        raise ValueError("The rows of X must all have the same number of columns.")
    return np.fromiter((cell for row in X for cell in row), object).reshape(len(X), -1)


def _is_row(item: Any) -> bool:
    return isinstance(item, list | tuple) or (hasattr(item, "__array__") and np.ndim(item) > 0)


def has_missing(values: Array) -> bool:
    if values.dtype.kind in "fmM":
        return bool(np.isnan(values).any())
    if values.dtype.kind not in "OT" or set(map(type, values)) <= {str, int, bool}:
        return False
    return any(map(_is_missing, values))


def _is_missing(value: Any) -> bool:
    if isinstance(value, Number | date | np.generic):
        return bool(value != value)  # NaN and NaT
    # pandas' NA is known by name, to spare the import.
    return value is None or value is np.ma.masked or type(value).__name__ == "NAType"


def _category(value: Any) -> Hashable:
    """A key that is the same for one category in any type: mostly its text. None if missing."""
    if isinstance(value, str):
        if re.fullmatch(r"-?\d+\.0", value):
            return value[:-2]
        if re.fullmatch(r"-?\d+(\.\d+)?(e[+-]\d+)?", value) and repr(float(value)) == value:
            return _number(float(value))
        return {"True": "1", "False": "0"}.get(value, value)
    if _is_missing(value):
        return None
    # NumPy's constructors would drop the nanoseconds of pandas' times.
    if isinstance(value, timedelta | np.timedelta64):
        seconds, rest = divmod(np.timedelta64(getattr(value, "asm8", value)), SECOND)
        return timedelta, int(seconds), float(rest / NANOSECOND)
    if isinstance(value, date | np.datetime64):
        if isinstance(value, datetime) and value.tzinfo:
            value = value.astimezone(UTC).replace(tzinfo=None)
        instant = np.datetime64(getattr(value, "asm8", value))
        return str(np.datetime_as_string(instant, unit="auto"))
    if isinstance(value, Real | Decimal | np.bool_):
        return _number(value.item() if isinstance(value, np.generic) else value)
    if isinstance(value, tuple):
        return tuple(map(_category, value))
    return value if str(value) == object.__repr__(value) else str(value)  # an address is no name


def _number(value: Any) -> str:
    if abs(value) != np.inf and value == int(value):
        return str(int(value))
    double = float(value)
    if value != double and value != Decimal(repr(double)):
        return str(Fraction(*value.as_integer_ratio()))
    # 0.1 in float32 is 0.10000000149, also once it has been copied into float64.
    single = np.float32(double if 1e-37 < abs(double) < 1e37 else 0)
    return repr(float(str(single)) if float(single) == double else double)
