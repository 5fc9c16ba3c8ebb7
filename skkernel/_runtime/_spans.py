"""NumPy's one-dimensional arrays, inside the machine code that is being written.

Arithmetic on a `Span` only describes its elements. An assignment or a reduction then writes one
vectorised loop, with no temporary array.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from skkernel._runtime._llvm import Memory, Value, Variable
from skkernel._runtime._operand import Operand

LANES = 16  # on every processor, so that sums round alike on all


class Position(NamedTuple):
    start: Value
    lanes: int
    """0 for a single element."""


class Span(Operand):
    def __init__(
        self, size: Value, dtype: Any, element: Callable[[Position], Any], lanes: int = LANES
    ) -> None:
        self.code, self.size, self.dtype = size.code, size, np.dtype(dtype)
        self.element, self.lanes = element, lanes
        self.last: Any = None, None

    def at(self, position: Position) -> Any:
        if self.last[0] is not position:  # an expression may use this span several times
            self.last = position, self.element(position)
        return self.last[1]

    def apply(self, operation: Any, *arguments: Any) -> "Span":
        def element(position: Position) -> Any:
            return operation(*(a.at(position) if isinstance(a, Span) else a for a in arguments))

        samples = (np.ones(1, a.dtype) if isinstance(a, Operand) else a for a in arguments)  # type: ignore[attr-defined]
        lanes = min(each.lanes for each in arguments if isinstance(each, Span))
        return Span(self.size, operation(*samples).dtype, element, lanes)

    def astype(self, dtype: Any) -> "Span":
        return Span(self.size, dtype, lambda position: self.at(position).astype(dtype), self.lanes)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, Span):
            return Span(index.size, self.dtype, lambda position: self[index.at(position)], 0)
        return self.element(Position(self.code.value(index), 0))

    def copy(self) -> "Vector":
        (result := empty(self.size, self.dtype))[:] = self
        return result

    def sum(self) -> Value:
        return reduce((np.add, self.astype(int) if self.dtype == bool else self))[0]

    def max(self) -> Value:
        return reduce((np.maximum, self))[0]

    def min(self) -> Value:
        return reduce((np.minimum, self))[0]

    def nonzero(self) -> tuple["Vector"]:
        found, count = empty(self.size, int), Variable(self.code.value(0))
        with self.code.range(0, self.size) as t:
            found[count.get()] = t
            count.set(count.get() + self[t].astype(int))
        return (found[: count.get()],)


class Vector(Span):
    """A span in memory."""

    def __init__(self, memory: Memory, size: Any) -> None:
        super().__init__(memory.code.value(size), memory.dtype, lambda p: self._place(p)[0])
        self.memory = memory

    def _place(self, position: Position) -> Memory:
        return (self.memory + position.start).vectors(position.lanes)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return Vector(
                self.memory + (start := 0 if index.start is None else index.start),
                index.stop - start,
            )
        return super().__getitem__(index)

    def __setitem__(self, index: Any, values: Any) -> None:
        if isinstance(index, slice):
            assign((self, values))
        elif isinstance(index, Span):
            with self.code.range(0, index.size) as t:
                self.memory[index[t]] = values[t]
        else:
            self.memory[index] = values

    def updated(self, values: Span) -> Span:
        """The values, which a loop that reads them also stores here."""

        def element(position: Position) -> Value:
            self._place(position)[0] = result = values.at(position)
            return result

        return Span(self.size, self.dtype, element, values.lanes)


class Matrix(NamedTuple):
    memory: Memory
    width: Value

    def __getitem__(self, row: Any) -> Vector:  # type: ignore[override]
        return Vector(self.memory + row * self.width, self.width)


def empty(size: Value, dtype: Any = float) -> Vector:
    return Vector(size.code.scratch().array(dtype), size)


def _loops(spans: Sequence[Span]) -> list[tuple[Any, Any, int]]:
    """The start, stop and lanes of a loop over whole vectors, if possible, and over the rest."""
    size = spans[0].size
    if not all(span.lanes for span in spans):
        return [(0, size, 0)]
    return [(0, whole := size & -LANES, LANES), (whole, size, 0)]


def assign(*pairs: tuple[Vector, Any]) -> None:
    """target[:] = values for each pair at once: all values are read first."""
    for start, stop, lanes in _loops(
        [each for pair in pairs for each in pair if isinstance(each, Span)]
    ):
        with pairs[0][0].code.range(start, stop, lanes or 1) as t:
            position = Position(t, lanes)
            values = [each.at(position) if isinstance(each, Span) else each for _, each in pairs]
            for (target, _), value in zip(pairs, values, strict=True):
                target._place(position)[0] = value


def reduce(*pairs: tuple[Any, Any]) -> list[Any]:
    """Several reductions in one loop, each by np.add, np.maximum, np.minimum or np.argmax.

    The last gives the maximum and its position. Only np.add keeps a NaN.
    """
    code, loops = pairs[0][1].code, _loops([span for _, span in pairs])
    starts: Any = {
        np.add: [0],
        np.minimum: [np.inf],
        np.maximum: [-np.inf],
        np.argmax: [-np.inf, 0],
    }
    results = [
        [
            code.value(start, dtype, loops[0][2])
            for start, dtype in zip(starts[kind], (span.dtype, np.int32), strict=False)
        ]
        for kind, span in pairs
    ]
    for start, stop, lanes in loops:
        states = [list(map(Variable, result)) for result in results]
        with code.range(start, stop, lanes or 1) as t:
            position = Position(t, lanes)
            for (kind, span), state in zip(pairs, states, strict=True):
                new = _combine(
                    kind, [each.get() for each in state], [span.at(position), t.astype(np.int32)]
                )
                for variable, value in zip(state, new, strict=True):
                    variable.set(value)
        results = [
            _across(kind, [each.get() for each in state])
            for (kind, _), state in zip(pairs, states, strict=True)
        ]
    return [
        (result[0], result[1].astype(int)) if len(result) > 1 else result[0] for result in results
    ]


def _combine(kind: Any, old: list[Any], new: list[Any]) -> list[Any]:
    if kind is np.add:
        return [old[0] + new[0]]
    better = new[0] < old[0] if kind is np.minimum else new[0] > old[0]
    return [np.where(better, b, a) for a, b in zip(old, new, strict=False)]


def _across(kind: Any, state: list[Any]) -> list[Any]:
    """Reduce the lanes of a vector to one number."""
    if state[0].lanes and kind is np.argmax:
        state[1] = state[1] + state[0].code.value(list(range(LANES)), np.int32, LANES)
    while state[0].lanes:
        state = _combine(kind, *zip(*(each.halves() for each in state), strict=True))  # type: ignore[arg-type]
    return state
