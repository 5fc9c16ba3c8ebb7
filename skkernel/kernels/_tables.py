"""Kernels for tables: a choice of columns, and columns of categories."""

import re
from collections.abc import Hashable
from datetime import date
from numbers import Integral, Number
from typing import Any, ClassVar

import narwhals.stable.v2 as nw
import numpy as np
from scipy import sparse

from skkernel._data import Array, Data, as_samples, is_frame
from skkernel.kernels._base import BaseKernel
from skkernel.kernels._composite import Composite, check_part
from skkernel.kernels._coordinates import DENSE_COST, sum_dense
from skkernel.kernels._formula import Scope, Term
from skkernel.kernels._statistics import Statistic
from skkernel.kernels._tree import takes_vectors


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


def _check_columns(label: str, columns: Any) -> None:
    if isinstance(columns, slice):
        ends = columns.start, columns.stop, columns.step
        valid = all(end is None or isinstance(end, Integral) for end in ends)
    elif np.ndim(columns) == 1:
        valid = len(columns) > 0 and all(isinstance(c, str | Integral | np.bool_) for c in columns)
    else:
        valid = callable(columns) or isinstance(columns, str | Integral)
    if not valid:
        raise ValueError(
            f"{label} must be a name, a position, a non-empty list of either, a mask, a slice of "
            f"positions or a function of X; got {columns!r}."
        )


class Columns(Composite):
    """A kernel that sees only some columns of X.

    A missing value in one of them is an error that names the column.

    Parameters
    ----------
    kernel : kernel or callable
        The kernel to apply.
    columns : str, int, list of str or int, boolean mask, slice or callable
        Names or positions. A callable such as `make_column_selector(...)` is given X and returns
        any of the others. An estimator calls it once, on its training data.

    Examples
    --------
    >>> import pandas as pd
    >>> from skkernel.kernels import Columns, Hamming, Linear
    >>> X = pd.DataFrame({"age": [2, 3, 1], "city": ["Oslo", "Lima", "Oslo"]})
    >>> (Columns(Linear(), ["age"]) * Columns(Hamming(), ["city"]))(X)
    array([[4., 0., 2.],
           [0., 9., 0.],
           [2., 0., 1.]])
    """

    requires_vector_input = False
    _allowed: ClassVar = {"kernel": check_part, "columns": _check_columns}

    def __init__(self, kernel: Any, columns: Any) -> None:
        self.kernel = kernel
        self.columns = columns

    @property
    def _unbound(self) -> bool:
        return callable(self.columns)

    def _bind(self, X: Data) -> Data:
        if self._unbound:
            self.columns = self._chosen(X)
        return self._select(self._chosen(X), X)

    def _chosen(self, X: Data) -> list[Any]:
        """The columns as a list of names and positions."""
        columns = self.columns
        if callable(columns):
            table, columns = Table(X), self.columns(as_samples(X))
            _check_columns("The result of Columns' function", columns)
            # make_column_selector returns names, even those that look like positions.
            if table.is_frame and isinstance(columns, list):
                names = [n for n in table.names if not isinstance(n, str)]
                if all(not isinstance(c, bool | np.bool_) and c in names for c in columns):
                    columns = [table.names.index(c) for c in columns]
        if isinstance(columns, str | Integral):
            columns = [columns]
        if isinstance(columns, slice) or all(isinstance(c, bool | np.bool_) for c in columns):
            positions = np.arange(len(Table(X).names))
            if not isinstance(columns, slice) and len(columns) != len(positions):
                raise ValueError(
                    f"The mask has {len(columns)} entries for {len(positions)} columns."
                )
            columns = positions[columns if isinstance(columns, slice) else np.array(columns)]
            if not len(columns):
                raise ValueError(f"{self!r} chooses no column of X.")
        return [str(c) if isinstance(c, str) else int(c) for c in columns]

    def _form(self) -> str:
        """What the kernel is given. As in ColumnTransformer, a bare name gives one dimension."""
        if takes_vectors(self.kernel):
            return "numbers"
        return "column" if isinstance(self.columns, str | Integral) else "table"

    def _select(self, chosen: list[Any], X: Data) -> Data:
        table, form = Table(X), self._form()
        positions = [table.position(column) for column in chosen]
        if form == "column":
            return table.column(*positions)
        return table.numbers(positions) if form == "numbers" else table.samples(positions)

    def _term(self, scope: Scope) -> Term:
        chosen = self._chosen(scope.X)
        inner = scope.narrow((self._form(), *chosen), lambda X: self._select(chosen, X))
        return inner.term(self.kernel)


class Hamming(BaseKernel):
    """The share of the columns in which two rows have the same category.

    That is one minus SciPy's Hamming distance. Categories may be strings, numbers or a
    categorical type. They are compared as text, so 1, 1.0 and "1" are the same one. A category
    that was not in the training data is allowed, and matches none that was.

    Examples
    --------
    >>> from skkernel.kernels import Hamming
    >>> Hamming()([["red", "S"]], [["red", "L"], ["red", "S"], ["blue", "M"]])
    array([[0.5, 1. , 0. ]])
    """

    requires_vector_input = False

    def __init__(self) -> None:
        pass

    def _term(self, scope: Scope) -> Term:
        return scope.profile(Agreement())


class Agreement(Statistic):
    """The share of equal codes. Comparing codes costs the same for any number of categories."""

    def fit(self, X: Data) -> Array:
        self.codes: list[dict[str, int]] = [{} for _ in Table(X).names]
        rows = self._encode(X, learn=True)
        self.cost = 0.1 + DENSE_COST * len(self.codes)
        if rows.max() < 2**24:  # float32 holds the codes exactly
            self.worst = 1.0, 1.0
        return rows

    def embed(self, X: Data) -> Array:
        return self._encode(X, learn=False)

    def _encode(self, X: Data, learn: bool) -> Array:
        table = Table(X)
        if len(table.names) != len(self.codes):
            raise ValueError(f"Cannot compare {len(table.names)} columns with {len(self.codes)}.")
        rows = np.empty(table.X.shape)
        for position, codes in enumerate(self.codes):
            column = table.column(position)
            values = (column.astype("M8[us]") if column.dtype.kind == "M" else column).tolist()
            try:
                texts = {value: _text(value) for value in dict.fromkeys(values)}
            except TypeError:
                name = table.names[position]
                raise ValueError(f"Column {name!r} must hold strings or numbers.") from None
            for text in texts.values() if learn else ():
                codes.setdefault(text, len(codes))
            known = {value: codes.get(text, -1) for value, text in texts.items()}
            rows[:, position] = np.fromiter(map(known.__getitem__, values), int, len(values))
        return rows

    def pack(self, columns: Array) -> Array:
        return np.array(columns.T, order="C")

    def pairs(self, rows: Array, packed: Array) -> Array:
        equal = sum_dense("equal", rows, packed)
        equal /= len(self.codes)
        return equal

    def diagonal(self, rows: Array) -> Array:
        return np.ones(len(rows))


def _text(category: Hashable) -> str:
    """A spelling that is the same whether a column is stored as text or as any type of number."""
    text = str(category)
    if text.endswith(".0") and re.fullmatch(r"-?\d+\.0", text):
        return text[:-2]
    return {"True": "1", "False": "0"}.get(text, text)
