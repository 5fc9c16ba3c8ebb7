"""Numbers that carry their derivatives, or a bound on their rounding error, through a formula."""

from collections.abc import Callable
from typing import Any

import numpy as np

from skkernel._runtime._elementary import LN2
from skkernel._runtime._operand import Operand

# The derivative in each argument, from the result and the arguments.
SMOOTH: dict[Any, tuple[Callable[..., Any], ...]] = {
    np.add: (lambda *_: 1, lambda *_: 1),
    np.subtract: (lambda *_: 1, lambda *_: -1),
    np.multiply: (lambda y, a, b: b, lambda y, a, b: a),
    np.divide: (lambda y, a, b: 1 / b, lambda y, a, b: -1 * y / b),
    np.sqrt: (lambda y, a: 0.5 / y,),
    np.exp2: (lambda y, a: y * LN2,),
    np.log2: (lambda y, a: 1 / LN2 / a,),
    np.log1p: (lambda y, a: 1 / (1 + a),),
    np.tanh: (lambda y, a: 1 - y * y,),
}
PARTIALS: dict[Any, tuple[Callable[..., Any], ...]] = SMOOTH | {
    np.negative: (lambda *_: -1,),
    np.square: (lambda y, a: 2 * a,),
    np.power: (lambda y, a, b: b * a ** (b - 1.0), lambda y, a, b: y * np.log(a)),
    np.exp: (lambda y, a: y,),
    np.log: (lambda y, a: 1 / a,),
    np.sin: (lambda y, a: np.cos(a),),
    np.cos: (lambda y, a: -np.sin(a),),
    np.absolute: (lambda y, a: np.sign(a),),
    np.maximum: (lambda y, a, b: np.where(a >= b, 1, 0), lambda y, a, b: np.where(a >= b, 0, 1)),
    np.minimum: (lambda y, a, b: np.where(a <= b, 1, 0), lambda y, a, b: np.where(a <= b, 0, 1)),
    np.where: (
        lambda *_: 0,
        lambda y, c, *_: np.where(c, 1, 0),
        lambda y, c, *_: np.where(c, 0, 1),
    ),
}
COMPARISONS = np.less, np.less_equal, np.equal, np.not_equal, np.greater_equal, np.greater


def plain(operand: Any) -> Any:
    return operand.value if isinstance(operand, Dual | Inexact) else operand


class Dual(Operand):
    """A value and its derivatives in the parameters that it depends on.

    A parameter's key is its positions in theta. If it has several, the value has as many
    elements, and each depends on its own.
    """

    def __init__(self, value: Any, tangents: dict[Any, Any]) -> None:
        self.value, self.tangents = value, tangents

    def __getitem__(self, i: int) -> "Dual":
        ((key, tangent),) = self.tangents.items()
        return Dual(self.value[i], {key[i : i + 1 or None]: tangent[i]})

    def apply(self, operation: Any, *arguments: Any) -> Any:
        if any(isinstance(each, Operand) and not isinstance(each, Dual) for each in arguments):
            return NotImplemented
        values = list(map(plain, arguments))
        result = operation(*values)
        if operation in COMPARISONS or not any(getattr(a, "tangents", None) for a in arguments):
            return Dual(result, {}) if isinstance(result, Operand) else result
        if operation not in PARTIALS:
            return NotImplemented
        tangents: dict[Any, Any] = {}
        for partial, argument in zip(PARTIALS[operation], arguments, strict=True):
            if getattr(argument, "tangents", None):
                slope = partial(result, *values)
                for key, tangent in argument.tangents.items():
                    term = chain(slope, tangent)
                    tangents[key] = tangents[key] + term if key in tangents else term
        return Dual(result, tangents)


def chain(slope: Any, tangent: Any) -> Any:
    """slope * tangent, where 0 times anything is 0: √(c d) has no slope in c where d is 0."""
    if isinstance(slope, int) and slope == 1:
        return tangent
    if not (isinstance(slope, Operand) and isinstance(tangent, Operand)):
        return slope * tangent
    return np.where((slope == 0) | (tangent == 0), 0, slope * tangent)


class Inexact(Operand):
    """A computed value, and to first order a bound on its error, in units of the roundoff."""

    ROUNDOFFS = 12  # of one step: the worst of the elementary functions, or a rounded constant

    def __init__(self, value: Any, error: Any) -> None:
        self.value, self.error = value, error

    def apply(self, operation: Any, *arguments: Any) -> Any:
        if operation not in SMOOTH:
            return NotImplemented
        values = list(map(plain, arguments))
        result = operation(*values)
        error = self.ROUNDOFFS * abs(result)
        for partial, argument in zip(SMOOTH[operation], arguments, strict=True):
            if isinstance(argument, Inexact):
                error = error + abs(partial(result, *values)) * argument.error
        return Inexact(result, error)
