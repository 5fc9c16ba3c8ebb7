"""What a saved estimator holds, so that later releases can open it, and all-or-nothing fits."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Self

from scipy import sparse
from sklearn.base import BaseEstimator

from skkernel._data import is_frame
from skkernel._model._plain import (
    frame_from_plain,
    frame_to_plain,
    sparse_from_plain,
    sparse_to_plain,
)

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
        state |= {name: frame_to_plain(state[name]) for name in frames}
        state |= {name: sparse_to_plain(state[name]) for name in matrices}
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
        state |= {name: frame_from_plain(**state[name]) for name in layout["frames"]}
        state |= {name: sparse_from_plain(**state[name]) for name in layout["sparse"]}
        if any(name[-1] == "_" for name in state):
            state["_derived_"] = {}
        self.__dict__.update(state)
