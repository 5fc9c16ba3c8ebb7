"""NumPy's one-dimensional arrays, inside the machine code that is being written.

Arithmetic on a `Span` only describes its elements. An assignment or a reduction then writes one
vectorised loop, with no temporary array. So, unlike in NumPy, `a + b` reads `a` and `b` each time
it is used, with the values that they have by then; `(a + b).copy()` keeps those of now.

Spans in one expression must have one size. Each `empty`, `copy` or `nonzero` in the source has one
row of scratch memory, which the next turn of a loop overwrites.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from skkernel._runtime._llvm import Memory, Value
from skkernel._runtime._operand import Operand, reduce

LANES = 16  # on every processor, so that sums round alike on all


class Position(NamedTuple):
    start: Value
    lanes: int
    """0 for a single element."""


class Span(Operand):
    """`element` writes the code for a position. With 0 `lanes`, it gives only single elements."""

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
        result = empty(self.size, self.dtype)
        result[:] = self
        return result

    def sum(self) -> Value:
        return reduce((np.add, self))[0]

    def max(self) -> Value:
        return reduce((np.maximum, self))[0]

    def min(self) -> Value:
        return reduce((np.minimum, self))[0]

    def reduce(self, pairs: Sequence[tuple[Any, "Span"]]) -> list[Any]:
        """The loop behind `reduce`. Only np.add keeps a NaN."""
        loops = _loops([span for _, span in pairs])
        reductions = [_Reduction(kind, span, loops[0][2]) for kind, span in pairs]
        for start, stop, lanes in loops:
            with self.code.range(start, stop, lanes or 1) as t:
                position = Position(t, lanes)
                for reduction in reductions:
                    reduction.take(position)
            for reduction in reductions if lanes else ():
                reduction.merge_lanes()
        return [reduction.result() for reduction in reductions]

    def nonzero(self, out: Any = None) -> tuple["Vector"]:
        """`out` needs room for one more position than is found."""
        found, now = empty(self.size, int) if out is None else out, self.code.locals(count=0)
        with self.code.range(0, self.size) as t:
            found[now.count] = t
            now.count += self[t].astype(int)
        return (found[: now.count],)


class Vector(Span):
    """A span in memory."""

    def __init__(self, memory: Memory, size: Any) -> None:
        super().__init__(memory.code.value(size), memory.dtype, lambda p: self._place(p)[0])
        self.memory = memory

    def _place(self, position: Position) -> Memory:
        return (self.memory + position.start).vectors(position.lanes)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            start = 0 if index.start is None else index.start
            return Vector(self.memory + start, index.stop - start)
        return super().__getitem__(index)

    def __setitem__(self, index: Any, values: Any) -> None:
        if isinstance(index, slice):
            assign((self if index.stop is None else self[index], values))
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


def full(size: Value, value: Any, dtype: Any = float) -> Vector:
    result = empty(size, dtype)
    result[:] = value
    return result


def arange(size: Value) -> Span:
    """0, 1, 2 and so on, in int32."""

    def element(position: Position) -> Value:
        start, lanes = position.start.astype(np.int32), position.lanes
        return start + size.code.value(list(range(lanes)), np.int32, lanes) if lanes else start

    return Span(size, np.int32, element)


def _loops(spans: Sequence[Span]) -> list[tuple[Any, Any, int]]:
    """The start, stop and lanes of a loop over whole vectors, if possible, and over the rest."""
    size = spans[0].size
    if not all(span.lanes for span in spans):
        return [(0, size, 0)]
    whole = size & -LANES
    return [(0, whole, LANES), (whole, size, 0)]


def assign(*pairs: tuple[Vector, Any]) -> None:
    """target[:] = values for each pair at once: at each position, all values are read first."""
    spans = [each for pair in pairs for each in pair if isinstance(each, Span)]
    for start, stop, lanes in _loops(spans):
        with spans[0].code.range(start, stop, lanes or 1) as t:
            position = Position(t, lanes)
            values = [each.at(position) if isinstance(each, Span) else each for _, each in pairs]
            for (target, _), value in zip(pairs, values, strict=True):
                target._place(position)[0] = value


class _Reduction:
    """In each lane, the result so far and, for np.argmax and np.argmin, where it was found."""

    def __init__(self, kind: Any, span: Span, lanes: int) -> None:
        self.kind, self.counts, code = kind, span.dtype == bool, span.code
        self.span = span.astype(np.int32) if self.counts else span
        self.lowest, self.finds = kind in (np.minimum, np.argmin), kind in (np.argmax, np.argmin)
        first = 0 if kind is np.add else np.inf if self.lowest else -np.inf
        start = code.value(first, self.span.dtype, lanes)
        self.now = code.locals(best=start, at=code.value(0, np.int32, lanes))

    def take(self, position: Position) -> None:
        now, new = self.now, self.span.at(position)
        now.best, now.at = self._combine(now.best, new, now.at, position.start.astype(np.int32))

    def merge_lanes(self) -> None:
        code = self.span.code
        best, at = self.now.best, self.now.at + code.value(list(range(LANES)), np.int32, LANES)
        while best.lanes:
            best, at = self._combine(*best.halves(), *at.halves())
        self.now = code.locals(best=best, at=at)

    def result(self) -> Any:
        best = self.now.best.astype(int) if self.counts else self.now.best
        return (best, self.now.at.astype(int)) if self.finds else best

    def _combine(self, old: Any, new: Any, old_at: Any, new_at: Any) -> tuple[Any, Any]:
        if self.kind is np.add:
            return old + new, old_at
        better = new < old if self.lowest else new > old
        at = np.where(better, new_at, old_at) if self.finds else old_at
        return np.where(better, new, old), at
