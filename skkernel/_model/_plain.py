"""Frames and sparse matrices as plain arrays and lists, for saving."""

from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
from scipy import sparse

from skkernel._data import Array, Data


def frame_to_plain(frame: Data) -> dict[str, Any]:
    """A frame as plain arrays: pickles of frames do not outlast their library's version."""
    table = nw.from_native(frame, eager_only=True)
    columns = [_values(column) for column in table.iter_columns()]
    return {"library": table.implementation.value, "names": table.columns, "columns": columns}


def _values(column: Any) -> Array | list[Any]:
    values = column.to_numpy()
    if values.ndim == 1 and values.dtype != object:
        return values
    pairs = zip(column.to_list(), column.is_null().to_list(), strict=True)
    return [None if missing else value for value, missing in pairs]


def frame_from_plain(library: Any, names: list[Any], columns: list[Any]) -> Data:
    values = [column if isinstance(column, list) else np.array(column) for column in columns]
    return nw.from_dict(dict(zip(names, values, strict=True)), backend=library).to_native()


def sparse_to_plain(matrix: Data) -> dict[str, Any]:
    """A CSR matrix as plain arrays: SciPy's pickles name its private modules."""
    arrays = [matrix.data, matrix.indices, matrix.indptr]
    return {"arrays": arrays, "shape": matrix.shape, "legacy": sparse.isspmatrix(matrix)}


def sparse_from_plain(arrays: list[Array], shape: tuple[int, int], legacy: bool) -> Data:
    return (sparse.csr_matrix if legacy else sparse.csr_array)(tuple(arrays), shape=shape)
