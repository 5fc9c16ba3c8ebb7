"""A kernel as a flat list of elementwise steps, traced from its formula in NumPy code.

The leaves are constants, statistics of a pair of samples (x, z), and values of x or of z alone.
`evaluate` replays the steps on anything that acts like an array: arrays give kernel values,
vector registers give the fused loop, and dual numbers give derivatives.
"""

import functools
import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from operator import attrgetter
from typing import Any

import numpy as np

from skkernel._pairwise._derivative import Dual, plain
from skkernel._runtime._operand import Operand

CONSTANT, STATISTIC = "constant", "statistic"
PARAMETER = "parameter"  # a number that is known only when the steps are evaluated
ROW, COLUMN = "row", "column"  # their argument's value at (x, x), and at (z, z)
EXACT_DIAGONAL = "exact diagonal"  # its first argument, but at (x, x) its second
PROBE = np.array([0, 1e-3, 0.3, 1.7, 40])  # values of a statistic at which a trace is checked

Step = tuple[Any, tuple[int, ...]]
"""An operation and the positions of its arguments, or a kind of leaf and its number."""

_order = itertools.count()


@dataclass(slots=True, eq=False)
class Node:
    operation: Any
    arguments: tuple["Node", ...] = ()
    value: Any = None
    """The number of a constant, or the source of a statistic."""
    order: int = field(default_factory=_order.__next__)


def _operators(ufunc: Any) -> tuple[Any, Any]:
    return lambda a, b: a.apply(ufunc, a, b), lambda b, a: b.apply(ufunc, a, b)


class Traced(Operand):
    """Its arithmetic goes straight to `apply`, since NumPy's dispatch takes longer than a step."""

    __add__, __radd__ = _operators(np.add)
    __sub__, __rsub__ = _operators(np.subtract)
    __mul__, __rmul__ = _operators(np.multiply)
    __truediv__, __rtruediv__ = _operators(np.divide)
    __pow__, __rpow__ = _operators(np.power)


class Symbol(Traced):
    """Stands for an array of kernel values, and records what is done to it."""

    def __init__(self, operation: Any, *arguments: Any, value: Any = None) -> None:
        self.node = Node(operation, tuple(map(_node, arguments)), value)

    @classmethod
    def of(cls, operand: Any) -> "Symbol":
        symbol = object.__new__(cls)
        symbol.node = _node(operand)
        return symbol

    def copy(self) -> "Symbol":
        return Symbol.of(self.node)

    def apply(self, operation: Any, *arguments: Any) -> Any:
        if operation in REWRITES:
            return REWRITES[operation](*arguments)
        if operation is np.divide and not isinstance(arguments[1], Symbol):
            return _scaled(arguments[0].node, np.divide(1.0, arguments[1]))
        if operation is np.multiply:
            for a, b in arguments, arguments[::-1]:
                if not isinstance(b, Symbol):
                    return _scaled(a.node, b)
        return Symbol(operation, *arguments)


def _node(operand: Any) -> Node:
    if isinstance(operand, Symbol):
        return operand.node
    if isinstance(operand, Node):
        return operand
    if isinstance(operand, (float, int)):
        return Node(CONSTANT, value=float(operand))
    if np.size(plain(operand)) != 1:
        raise PerFeatureError
    return Node(
        CONSTANT, value=operand if isinstance(operand, Dual) else np.asarray(operand, float).item()
    )


class PerFeatureError(ValueError):
    def __init__(self) -> None:
        super().__init__(
            "A parameter with a value for each feature must be positive, and must multiply or"
            " divide a distance or its square root, as in squared / self.scale**2."
        )


def _scaled(node: Node, factor: Any) -> Symbol:
    """node * factor. Factors in a row become one, and a vector weights a distance's features."""
    if node.operation is np.multiply and node.arguments[1].operation is CONSTANT:
        node, factor = node.arguments[0], factor * node.arguments[1].value
    if isinstance(factor, float) or np.size(plain(factor)) == 1:
        return Symbol(np.multiply, node, factor)
    sign = float(np.sign(np.sum(plain(factor))))
    weights = np.multiply(factor, sign)
    if np.ndim(plain(weights)) != 1 or (plain(weights) < 0).any():
        raise PerFeatureError
    if node.operation is np.sqrt:
        return np.sqrt(_scaled(node.arguments[0], weights * weights)) * sign
    if node.operation is not STATISTIC or not node.value.statistic.is_distance:
        raise PerFeatureError
    return Symbol(STATISTIC, value=node.value.weighted(weights)) * sign


def _power(base: Any, exponent: Any) -> Any:
    """Whole powers by squaring, which is exact in sign and far quicker than a logarithm."""
    if isinstance(exponent, Operand) or np.ndim(exponent) or exponent % 0.5:
        return np.exp2(exponent * np.log2(base))
    if exponent < 0:
        return 1 / _power(base, -exponent)
    if exponent < 1:
        return np.sqrt(base) if exponent else Symbol.of(1.0)
    if exponent % 1:
        return _power(base, exponent - 0.5) * np.sqrt(base)
    if exponent == 1:
        return base.copy()
    half = _power(base, exponent // 2)
    return half * half * base if exponent % 2 else half * half


# These leave fewer operations to compile and to differentiate, and let factors merge.
REWRITES: dict[Any, Callable[..., Any]] = {
    np.negative: lambda x: x * -1.0,
    np.square: lambda x: x * x,
    np.reciprocal: lambda x: 1 / x,
    np.exp: lambda x: np.exp2(x * math.log2(math.e)),
    np.log: lambda x: np.log2(x) * math.log(2),
    np.power: _power,
}


class Expression:
    """The steps that lead to some nodes, in order.

    Attributes
    ----------
    steps, outputs : the steps, and the positions of the nodes' values.
    constants, statistics, own : what the leaves stand for. `own` has the nodes of ROW and COLUMN.
    exact_diagonal : whether some node has a formula of its own where z is x.

    For `diagonal`, where z is x, there are no such leaves.
    """

    def __init__(self, roots: Sequence[Any], diagonal: bool = False) -> None:
        roots = list(map(_node, roots))
        self.exact_diagonal = False
        arguments: dict[Node, tuple[Node, ...]] = {}
        pending = list(roots)
        while pending:
            if (node := pending.pop()) not in arguments:
                used = node.arguments
                if used and isinstance(node.operation, str):
                    # On the diagonal these stand for their last argument. Elsewhere EXACT_DIAGONAL
                    # stands for its first, and ROW and COLUMN, which have no other, are leaves.
                    used = used[-1:] if diagonal else used[:-1]
                arguments[node] = used
                pending += used

        self.constants: list[Any] = []
        self.statistics: dict[Any, int] = {}
        self.own: dict[Node, int] = {}
        steps: dict[Step, int] = {}
        position: dict[Node, int] = {}
        for node in sorted(arguments, key=attrgetter("order")):
            operation, used = node.operation, tuple(map(position.__getitem__, arguments[node]))
            if operation is CONSTANT:
                used = (len(self.constants),)
                self.constants.append(node.value)
            elif operation is STATISTIC:
                used = (self.statistics.setdefault(node.value, len(self.statistics)),)
            elif operation is PARAMETER:
                used = (node.value,)
            elif not used:  # ROW or COLUMN
                used = (self.own.setdefault(node.arguments[0], len(self.own)),)
            elif isinstance(operation, str):  # it stands for the argument that was chosen above
                position[node] = used[0]
                self.exact_diagonal |= operation is EXACT_DIAGONAL
                continue
            # Equal steps, such as one statistic in two terms, are taken once.
            position[node] = steps.setdefault((operation, used), len(steps))
        self.steps, self.outputs = tuple(steps), tuple(map(position.__getitem__, roots))


def evaluate(
    steps: Sequence[Step], outputs: Sequence[int], read: Callable[[str, int], Any]
) -> list[Any]:
    """The values at some positions, given read(kind, number) for the leaves."""
    last_use = {a: i for i, (op, used) in enumerate(steps) if not isinstance(op, str) for a in used}
    values: dict[int, Any] = {}
    for i, (operation, used) in enumerate(steps):
        if isinstance(operation, str):
            values[i] = read(operation, used[0])
            continue
        values[i] = operation(*[values[a] for a in used])
        for a in used:  # so that a long sum holds few tiles at a time
            if last_use[a] == i and a not in outputs:
                values.pop(a, None)
    return [values[output] for output in outputs]


def trace(profile: Callable[..., Any], arguments: Sequence[Symbol], truth: Any = None) -> Any:
    """profile(*arguments) as steps or, if it does what cannot be recorded, as one opaque step.

    The steps must agree with the function `truth`, since code can tell a symbol from an array.
    """
    try:
        result = profile(*map(Symbol.copy, arguments))
        if isinstance(result, Symbol) and (truth is None or _agrees(result, truth, len(arguments))):
            return result
    except PerFeatureError:
        raise
    except Exception:  # a true fault comes again when the profile meets arrays
        pass
    return Symbol(functools.partial(_call, profile), *arguments)


def _agrees(symbol: Symbol, truth: Callable[..., Any], count: int) -> bool:
    expression = Expression([symbol])
    if any(source.statistic.weights is not None for source in expression.statistics):
        return True  # with a scale for each feature, it is no function of the plain statistic
    leaves = {STATISTIC: PROBE, ROW: PROBE + 1, COLUMN: PROBE + 2}

    def read(kind: str, number: int) -> Any:
        return plain(expression.constants[number]) if kind is CONSTANT else leaves[kind]

    (traced,) = evaluate(expression.steps, expression.outputs, read)
    wanted = truth(*[leaf.copy() for leaf in leaves.values()][:count])
    return all(
        math.isclose(a, b, abs_tol=1e-300) or (math.isnan(a) and math.isnan(b))
        for a, b in zip(np.full(len(PROBE), traced).tolist(), wanted.tolist(), strict=True)
    )


def is_opaque(symbol: Symbol) -> bool:
    return isinstance(symbol.node.operation, functools.partial)


def _call(profile: Callable[..., Any], *arrays: Any) -> Any:
    copies = [np.array(array) for array in np.broadcast_arrays(*arrays)]  # it may overwrite them
    if getattr(result := profile(*copies), "shape", None) != copies[0].shape:
        raise ValueError("A kernel's profile must keep the shape of its argument.")
    return result
