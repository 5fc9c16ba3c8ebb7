"""scikit-learn's parameter API for kernels: checked, nested, and as the vector theta."""

import functools
import inspect
from collections.abc import Callable
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.gaussian_process import kernels as sk

from skkernel._checks import POSITIVE, Allowed, check
from skkernel._data import Array
from skkernel.kernels._tree import all_or_nothing, check_each, unshare, validate

Bounds = Any  # (low, high), one such pair for each element, or "fixed"
BOUNDS = (1e-5, 1e5)


class Parameterized(sk.Kernel):
    """A kernel whose state is its constructor's arguments, which are never invalid.

    An argument `name` is tuned through theta if there is an argument `name_bounds`. Only its
    positive elements are: the others have no logarithm, and stay fixed.
    """

    # For each argument, its allowed values or a function of its label and value that checks it.
    _allowed: ClassVar[dict[str, Allowed | Callable[[str, Any], None]]] = {}

    def _parts(self) -> dict[str, Any]:
        """The kernels inside this one, by name."""
        return {}

    def _check(self) -> None:
        """Check the arguments that can change in place, and those that restrict each other."""
        for name, value in vars(self).items():
            if not (value is BOUNDS or isinstance(value, (float, int, str))):
                self._check_one(name, value)

    def _check_one(self, name: str, value: Any) -> None:
        label = f"{type(self).__name__}'s {name}"
        allowed = _check_bounds if name.endswith("_bounds") else self._allowed.get(name)
        if callable(allowed):
            allowed(label, value)
        elif allowed is not None:
            check(label, value, allowed)

    def __setattr__(self, name: str, value: Any) -> None:
        self._check_one(name, value)
        super().__setattr__(name, value)

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """The constructor's arguments; if `deep`, also the parts and theirs, as `part__name`."""
        params = {name: getattr(self, name) for name in _arguments(type(self).__init__)}
        for name, part in self._parts().items() if deep else ():
            nested = part.get_params() if isinstance(part, sk.Kernel) else {}
            params |= {name: part} | {f"{name}__{key}": value for key, value in nested.items()}
        return params

    def set_params(self, **params: Any) -> Self:
        """Set parameters, nested ones too. If one is invalid, none is set."""
        with all_or_nothing(self):
            # Arguments first, then whole parts, then what is inside them.
            for key in sorted(params, key=lambda key: (key.count("__"), key not in vars(self))):
                unshare(self)
                if key not in (known := self.get_params()):
                    names = ", ".join(known)
                    raise ValueError(f"{self!r} has no parameter {key!r}; it has {names}.")
                name, _, nested = key.partition("__")
                if nested:
                    known[name].set_params(**{nested: params[key]})
                else:
                    self._set(name, params[key])
            validate(self)
        return self

    def _set(self, name: str, value: Any) -> None:
        setattr(self, name, value)

    def _tunable_names(self) -> list[str]:
        """The arguments that have bounds, in alphabetical order."""
        names = _arguments(type(self).__init__)
        return sorted([name for name in names if hasattr(self, name + "_bounds")])

    def _tunable(self) -> dict[str, Array]:
        """A copy of each."""
        return {name: np.array(getattr(self, name), float) for name in self._tunable_names()}

    def _free(self) -> dict[str, Array]:
        """Those that have an element in theta."""
        return {
            name: value
            for name, value in self._tunable().items()
            if np.count_nonzero(value > 0) and not isinstance(getattr(self, f"{name}_bounds"), str)
        }

    def _bounds(self, name: str, value: Array) -> Bounds:
        pairs = np.broadcast_to(getattr(self, f"{name}_bounds"), (value.size, 2))
        return pairs[value.ravel() > 0]

    def _tuned_parts(self) -> dict[str, sk.Kernel]:
        return {name: part for name, part in self._parts().items() if isinstance(part, sk.Kernel)}

    @property
    def hyperparameters(self) -> list[sk.Hyperparameter]:
        """Those of each part, then this kernel's own in alphabetical order."""
        found = [
            nested._replace(name=f"{name}__{nested.name}")
            for name, part in self._tuned_parts().items()
            for nested in part.hyperparameters
        ]
        free = self._free()
        for name, value in self._tunable().items():
            bounds, count = "fixed", value.size
            if name in free:
                bounds, count = self._bounds(name, value), int((value > 0).sum())
            found.append(sk.Hyperparameter(name, "numeric", bounds, count))
        return found

    @property
    def theta(self) -> Array:
        """The logarithms of the hyperparameters that are not fixed."""
        nested = [part.theta for part in self._tuned_parts().values()]
        return np.concatenate([[], *nested, *(np.log(v[v > 0]) for v in self._free().values())])

    @theta.setter
    def theta(self, theta: Array) -> None:
        if len(theta) != self.n_dims:
            raise ValueError(f"theta must have {self.n_dims} entries; got {len(theta)}.")
        theta = np.asarray(theta)
        for part in self._tuned_parts().values():
            count = part.n_dims
            part.theta, theta = theta[:count], theta[count:]
        for name, value in self._free().items():
            count = np.count_nonzero(value > 0)
            with np.errstate(over="ignore"):
                numbers, theta = np.exp(theta[:count]), theta[count:]
            check_each(f"exp(theta) for {name}", numbers, POSITIVE)
            value[value > 0] = numbers
            setattr(self, name, value if value.ndim else float(value))
        validate(self)

    def __eq__(self, other: object) -> bool:
        """Unlike scikit-learn's, this does not broadcast one array against another."""
        if type(other) is not type(self):
            return False
        both = zip(self.get_params(False).values(), other.get_params(False).values(), strict=True)
        return all(
            np.array_equal(a, b) if hasattr(a, "__array__") or hasattr(b, "__array__") else a == b
            for a, b in both
        )

    def __repr__(self) -> str:
        signature = _arguments(type(self).__init__)
        shown = []
        for name, value in self.get_params(deep=False).items():
            text = repr(value.tolist() if isinstance(value, np.ndarray | np.generic) else value)
            if not name.endswith("_bounds") or text != repr(signature[name]):
                shown.append(f"{name}={text}")
        return f"{type(self).__name__}({', '.join(shown)})"


@functools.cache
def _arguments(constructor: Any) -> dict[str, Any]:
    """The constructor's arguments and their defaults. They are slow to read."""
    found = list(inspect.signature(constructor).parameters.values())[1:]
    return {each.name: each.default for each in found if each.kind != each.VAR_KEYWORD}


def _check_bounds(label: str, bounds: Bounds) -> None:
    if bounds is BOUNDS or (isinstance(bounds, str) and bounds == "fixed"):
        return
    pairs = np.atleast_2d(np.array(bounds, dtype=object)).tolist()
    for pair in pairs:
        if len(pair) != 2 or not (pair[0] in POSITIVE and pair[1] in POSITIVE) or pair[0] > pair[1]:
            raise ValueError(
                f'{label} must be "fixed" or (low, high) with 0 < low ≤ high; got {bounds!r}.'
            )
