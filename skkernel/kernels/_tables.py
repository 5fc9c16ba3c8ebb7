"""Kernels for tables: a choice of columns, and columns of categories."""

import math
from numbers import Integral
from typing import Any, ClassVar

import numpy as np

from skkernel._data import Array, Data, as_samples
from skkernel._pairwise._categories import Disagreements
from skkernel._pairwise._expression import Symbol
from skkernel._pairwise._table import Table, as_cells, position_of
from skkernel.kernels._base import BaseKernel
from skkernel.kernels._composite import Composite, check_part
from skkernel.kernels._scope import Scope
from skkernel.kernels._strings import Mismatch, Spectrum, Subsequence, WeightedDegree
from skkernel.kernels._tree import takes_vectors, walk

STRING_KERNELS = Spectrum, Mismatch, Subsequence, WeightedDegree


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


def list_columns(columns: Any, width: int) -> list[Any]:
    """A choice among this many columns, as a list of names and positions."""
    if isinstance(columns, str | Integral):
        columns = [columns]
    elif isinstance(columns, slice):
        columns = range(width)[columns]
    elif all(isinstance(c, bool | np.bool_) for c in columns):
        if len(columns) != width:
            raise ValueError(f"The mask has {len(columns)} entries for {width} columns.")
        columns = np.flatnonzero(columns)
    if not len(columns):
        raise ValueError("The mask or slice of Columns chooses no column of X.")
    return [str(c) if isinstance(c, str) else int(c) for c in columns]


class Columns(Composite):
    """A kernel that sees only some columns of X.

    A fitted model keeps no other columns. For a kernel on numbers or strings, a missing value is
    an error that names the column.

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
        chosen = self._chosen(table := Table(X), X)
        if self._unbound:
            self.columns = chosen
        return self._select(chosen, table)

    def _chosen(self, table: Table, X: Data) -> list[Any]:
        """The columns as a list of names and positions."""
        columns = self.columns
        if callable(columns):
            columns = self.columns(as_samples(X))
            _check_columns("The result of Columns' function", columns)
            # make_column_selector returns names, even those that look like positions.
            if table.is_frame and isinstance(columns, list):
                names = [n for n in table.names if not isinstance(n, str)]
                if all(not isinstance(c, bool | np.bool_) and c in names for c in columns):
                    columns = [table.names.index(c) for c in columns]
        return list_columns(columns, len(table.names))

    def _form(self) -> str:
        """What the kernel is given. As in ColumnTransformer, a bare name gives one dimension."""
        if takes_vectors(self.kernel):
            return "numbers"
        return "column" if isinstance(self.columns, str | Integral) else "table"

    def _select(self, chosen: list[Any], table: Table) -> Data:
        form = self._form()
        positions = [position_of(column, table.names) for column in chosen]
        if len(positions) == 1 and any(isinstance(n, STRING_KERNELS) for n in walk(self.kernel)):
            table.complete(*positions)  # only here can the error name the column
        if form == "column":
            return table.column(*positions)
        return table.numbers(positions) if form == "numbers" else table.samples(positions)

    def _term(self, scope: Scope) -> Any:
        chosen = self._chosen(table := Table(scope.X), scope.X)
        key, part = (self._form(), *chosen), self._select(chosen, table)
        return scope.narrow(key, part, lambda X: self._select(chosen, Table(X))).term(self.kernel)

    def _chain_rule(self, X: Data) -> tuple[Array, Array]:
        table = Table(X)
        return self.kernel(self._select(self._chosen(table, X), table), eval_gradient=True)


class Hamming(BaseKernel):
    """The share of the columns in which two rows have the same category.

    That is one minus SciPy's Hamming distance. Categories may be strings, numbers or a
    categorical type. 1, 1.0 and "1" are the same one, and all missing values together are one
    more. A category that was not in the training data is allowed, and matches none that was.

    Examples
    --------
    >>> from skkernel.kernels import Hamming
    >>> Hamming()([["red", "S"]], [["red", "L"], ["red", "S"], ["blue", "M"]])
    array([[0.5, 1. , 0. ]])
    """

    requires_vector_input = False

    def __init__(self) -> None:
        pass

    def _term(self, scope: Scope) -> Any:
        width = math.prod(as_cells(scope.X).shape[1:])
        # A true division, which is exact where all columns agree or none does.
        return Symbol(np.divide, width - scope.statistic(Disagreements()), width)
