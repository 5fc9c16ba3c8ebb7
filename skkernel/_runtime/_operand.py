"""Objects that stand in for arrays, so that a formula in NumPy code can be put to other uses."""

from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin


class Operand(NDArrayOperatorsMixin):
    """Arithmetic, ufuncs and `np.where` all call `apply`. Anything else is a TypeError."""

    def apply(self, operation: Any, *arguments: Any) -> Any:
        raise NotImplementedError

    def __array_ufunc__(self, ufunc: Any, method: str, *arguments: Any, **options: Any) -> Any:
        (out,) = options.pop("out", (None,))
        if method != "__call__" or options or ufunc.signature:
            return NotImplemented
        result = self.apply(ufunc, *arguments)
        if out is None:
            return result
        if type(out) is not type(result):
            return NotImplemented
        vars(out).update(vars(result))
        return out

    def __array_function__(self, function: Any, types: Any, arguments: Any, options: Any) -> Any:
        if len(arguments) == 3 and not options:
            if function is np.where:
                return self.apply(function, *arguments)
            if function is np.clip:
                x, low, high = arguments
                x = x if low is None else np.maximum(x, low)
                return x if high is None else np.minimum(x, high)
        return NotImplemented

    def __array__(self, *arguments: Any, **options: Any) -> Any:
        raise TypeError(f"A {type(self).__name__} cannot become an array.")

    def __bool__(self) -> bool:
        raise TypeError(f"A {type(self).__name__} cannot decide a branch.")


def choose(condition: Any, if_true: Any, if_false: Any) -> Any:
    """`np.where` for single numbers, which it would turn into arrays."""
    if isinstance(condition, Operand):
        return np.where(condition, if_true, if_false)
    return if_true if condition else if_false


def reduce(*pairs: tuple[Any, Any]) -> list[Any]:
    """For each (kind, array), its reduction by np.add, np.maximum, np.minimum, np.argmax or
    np.argmin. The last two give the extreme and one of its positions. `Span`s share one loop.
    """
    if isinstance(pairs[0][1], Operand):
        return pairs[0][1].reduce(pairs)  # type: ignore[attr-defined]
    return [
        kind.reduce(array) if isinstance(kind, np.ufunc) else (array[at := kind(array)], at)
        for kind, array in pairs
    ]
