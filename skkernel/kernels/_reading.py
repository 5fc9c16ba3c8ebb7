"""Which parts of a kernel read X, and which of its columns they need."""

from collections.abc import Iterator, Sequence
from itertools import compress
from typing import Any, NamedTuple

from sklearn.gaussian_process import kernels as sk

from skkernel._pairwise._table import position_of
from skkernel.kernels._base import BaseKernel
from skkernel.kernels._composite import WeightedSum
from skkernel.kernels._tables import Columns, list_columns
from skkernel.kernels._tree import parts, takes_vectors, walk


def readers(kernel: Any) -> Iterator[Any]:
    """The parts that get X whole: leaves, and the outermost Columns. Constants read nothing."""
    stack = [kernel]
    while stack:
        node = stack.pop()
        inside = [] if isinstance(node, Columns) else list(parts(node).values())
        if isinstance(node, WeightedSum):
            stack.extend(compress(inside, node._weights()))
        elif inside:
            stack.extend(inside)
        elif type(node) not in (sk.ConstantKernel, sk.WhiteKernel):
            yield node


def is_function(reader: Any) -> bool:
    """Whether this part gets the samples as they are, and may read anything of them."""
    return not (isinstance(reader, BaseKernel) or takes_vectors(reader))


class Reading(NamedTuple):
    """What a kernel needs of a table."""

    read: set[int] | None  # the columns whose values matter; None for all
    chosen: set[int] | None  # those that must be there, if only names choose; else None
    labels: bool  # whether a function sees the frame, with its index and unused categories


EVERYTHING = Reading(None, None, False)


def reading(kernel: Any, names: Sequence[Any]) -> Reading:
    read: set[int] = set()
    chosen: set[int] = set()
    whole, by_name, labels = False, True, False
    for node in readers(kernel):
        if not isinstance(node, Columns) or node._unbound:
            whole = True
            labels |= any(is_function(part) for part in walk(node) if not parts(part))
            continue
        columns, form = list_columns(node.columns, len(names)), node._form()
        positions = [position_of(column, names) for column in columns]
        chosen.update(positions)
        by_name &= all(isinstance(column, str) for column in columns)
        inner = EVERYTHING
        if form == "table":
            unnamed = isinstance(names, range)
            seen = range(len(positions)) if unnamed else [names[p] for p in positions]
            inner = reading(node.kernel, seen)
        read.update(positions if inner.read is None else (positions[p] for p in inner.read))
        labels |= inner.labels
    return Reading(None if whole else read, chosen if by_name and not whole else None, labels)
