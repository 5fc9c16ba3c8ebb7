"""What a saved estimator holds, so that later releases can open it, and all-or-nothing fits."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Self

import narwhals.stable.v2 as nw
import numpy as np
from scipy import sparse
from sklearn.base import BaseEstimator

from skkernel._data import Array, Data, is_frame

FORMAT_VERSION = 1


class Estimator(BaseEstimator):
    """Saved state is arguments, plain arrays and numbers, and public classes only.

    Fitted attributes end in an underscore, private ones too. Whatever can be derived from them
    lives in `_derived_`, which is never saved.
    """

    _derived_: dict[str, Any]

    def _keep(self, arguments: dict[str, Any]) -> None:
        """Store a constructor's `locals()` as attributes."""
        self.__dict__.update((name, value) for name, value in arguments.items() if name != "self")

    @contextmanager
    def _refitting(self) -> Iterator[Self]:
        """Yield an unfitted twin, whose state replaces this one's if the block succeeds."""
        twin = self._copy()
        for name in [name for name in vars(twin) if name[-1] == "_" and name != "_derived_"]:
            delattr(twin, name)
        yield twin
        self.__dict__ = twin.__dict__

    def _copy(self, **changes: Any) -> Self:
        """A shallow copy."""
        twin = object.__new__(type(self))
        twin.__dict__.update(vars(self), _derived_={}, **changes)
        return twin

    def __getstate__(self) -> dict[str, Any]:
        state = {name: value for name, value in vars(self).items() if name != "_derived_"}
        frames = [name for name, value in state.items() if is_frame(value)]
        matrices = [name for name, value in state.items() if sparse.issparse(value)]
        state |= {name: _columns(state[name]) for name in frames}
        state |= {name: _entries(state[name]) for name in matrices}
        layout = {"version": FORMAT_VERSION, "frames": frames, "sparse": matrices}
        return state | {"_format": layout}

    def __setstate__(self, state: dict[str, Any]) -> None:
        state = dict(state)
        layout = state.pop("_format")
        if layout["version"] > FORMAT_VERSION:
            raise ValueError(
                f"This model was saved in format {layout['version']}, but this release of skkernel"
                f" reads formats up to {FORMAT_VERSION}. Upgrade skkernel."
            )
        state |= {name: _frame(**state[name]) for name in layout["frames"]}
        state |= {name: _matrix(**state[name]) for name in layout["sparse"]}
        if any(name[-1] == "_" for name in state):
            state["_derived_"] = {}
        self.__dict__.update(state)


def _columns(frame: Data) -> dict[str, Any]:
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


def _frame(library: Any, names: list[Any], columns: list[Any]) -> Data:
    values = [column if isinstance(column, list) else np.array(column) for column in columns]
    return nw.from_dict(dict(zip(names, values, strict=True)), backend=library).to_native()


def _entries(matrix: Data) -> dict[str, Any]:
    """A CSR matrix as plain arrays: SciPy's pickles name its private modules."""
    arrays = [matrix.data, matrix.indices, matrix.indptr]
    return {"arrays": arrays, "shape": matrix.shape, "legacy": sparse.isspmatrix(matrix)}


def _matrix(arrays: list[Array], shape: tuple[int, int], legacy: bool) -> Data:
    return (sparse.csr_matrix if legacy else sparse.csr_array)(tuple(arrays), shape=shape)
