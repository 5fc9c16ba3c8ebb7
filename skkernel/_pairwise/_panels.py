"""The part of the fused loop that computes a statistic, for each way to store the samples.

A *panel* is as many columns of the tile as fill a few vector registers. Their samples are laid out
feature by feature, so that one number of a row meets all of them in one step.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

from skkernel._pairwise._statistics import Layout
from skkernel._runtime._llvm import Code, Memory, Value


class Operands(NamedTuple):
    """One statistic's arrays, by address: CSR matrices, or only their `data` if they are dense."""

    data: Any
    indices: Any
    indptr: Any
    norms: Any
    right_data: Any
    right_indices: Any
    right_indptr: Any
    right_norms: Any
    width: Any
    table: Any
    """Where the panel goes in a thread's scratch memory."""
    slots: Any
    """The same for the table's row of each feature, which starts and ends as zeros."""


class Panel:
    """Writes the code for one statistic. `totals` receives a vector for each of `height` rows."""

    def __init__(self, layout: Layout, operands: Operands, scratch: Value, loop: Any) -> None:
        dtype, lanes, height = loop.design.dtype, loop.lanes, loop.height
        self.layout, self.operands, self.lanes, self.height = layout, operands, lanes, height
        self.code: Code = scratch.code
        self.dtype, self.zero = dtype, self.code.value(0.0, dtype, lanes)
        self.left, self.right = operands.data.array(dtype), operands.right_data.array(dtype)
        self.table = (scratch + operands.table).array(dtype, lanes)
        self.slots = (scratch + operands.slots).array(np.int32)
        self.totals = self.code.buffer(dtype, lanes, height)

    def open(self, columns: Memory, count: Value) -> None:
        """Lay out `count` samples. `columns` has their numbers, and repeats the last one."""
        self.columns, self.count = columns, count
        if self.layout.right == "stored":
            now = self.code.locals(adjacent=count == self.lanes)
            with self.code.range(1, count) as c:
                now.adjacent &= columns[c] == columns[0] + c
            self.adjacent = now.adjacent  # if so, one load reads a row's whole panel
            return
        self.norms = gather(self.operands.right_norms.array(self.dtype), columns, self.lanes)
        (self._transpose if self.layout.right == "dense" else self._scatter)()

    def _transpose(self) -> None:
        code, width, group = self.code, self.operands.width, min(8, self.lanes)
        with code.range(0, self.lanes, group) as first:
            samples = [self.right + self.columns[first + c] * width for c in range(group)]
            with code.range(0, width) as k:
                target = ((self.table + k).vectors(0) + first).vectors(group)
                target[0] = code.stack([sample[k] for sample in samples])

    def _scatter(self) -> None:
        """Each feature in use gets a row of the table. Row 0 stands for all others."""
        now = self.code.locals(used=0)
        self.table[0] = self.zero
        with self._panel_entries() as (c, feature, value):
            with self.code.when(self.slots[feature] == 0):
                now.used += 1
                self.slots[feature], self.table[now.used] = now.used.astype(np.int32), self.zero
            (self.table + self.slots[feature].astype(int)).vectors(0)[c] = value

    def close(self) -> None:
        if self.layout.right == "sparse":
            with self._panel_entries() as (_, feature, _):
                self.slots[feature] = 0

    @contextmanager
    def _panel_entries(self) -> Iterator[tuple[Value, Value, Value]]:
        """A loop over the column, feature and value of each entry of a sparse panel."""
        indptr, features = self.operands.right_indptr, self.operands.right_indices.array(np.int32)
        with self.code.range(0, self.count) as c, self._entries(indptr, self.columns[c]) as e:
            yield c, features[e].astype(int), self.right[e]

    def _entries(self, indptr: Value, sample: Value) -> Any:
        return self.code.range(indptr.array(int)[sample], indptr.array(int)[sample + 1])

    def accumulate(self, rows: Memory, count: Value) -> None:
        """Fill `totals` for the first `count` of these rows."""
        if self.layout.left == "dense":
            return self._dense(rows, count)
        with self.code.range(0, count) as r:
            (self._sparse if self.layout.left == "sparse" else self._stored)(r, rows[r])

    def _dense(self, rows: Memory, count: Value) -> None:
        width = self.operands.width
        samples = [self.left + rows[np.minimum(r, count - 1)] * width for r in range(self.height)]
        rows_now = [self.code.locals(total=self.zero) for _ in samples]
        with self.code.range(0, width) as k:
            z = self.table[k]
            for now, sample in zip(rows_now, samples, strict=True):
                now.total += self.layout.step(sample[k], z)
        for r, now in enumerate(rows_now):
            self.totals[r] = now.total

    def _sparse(self, r: Value, sample: Value) -> None:
        now = self.code.locals(total=self.zero)
        with self._entries(self.operands.indptr, sample) as e:
            k = self.operands.indices.array(np.int32)[e].astype(int)
            z = self.table[self.slots[k].astype(int) if self.layout.right == "sparse" else k]
            now.total += self.layout.step(self.left[e], z)
        self.totals[r] = now.total

    def _stored(self, r: Value, sample: Value) -> None:
        row = self.left + sample * self.operands.width
        with self.code.when(self.adjacent):
            self.totals[r] = (row + self.columns[0]).vectors(self.lanes)[0]
        with self.code.when(~self.adjacent):
            gather(row, self.columns, self.lanes, self.totals + r)

    def value(self, r: Value, sample: Value) -> Value:
        if not self.layout.expanded:
            return self.totals[r]
        norm = self.operands.norms.array(self.dtype)[sample]
        return self.layout.finish(self.totals[r], norm, self.norms[0])

    def error(self, sample: Value) -> Value:
        """In roundoffs: one for each addition and a few more, of terms that the norms bound."""
        additions, indptr = self.operands.width, self.operands.indptr.array(int)
        if self.layout.left == "sparse":
            additions = indptr[sample + 1] - indptr[sample]
        norm = self.operands.norms.array(self.dtype)[sample]
        return (norm + self.norms[0]) * (additions + 8).astype(self.dtype)


def gather(values: Memory, positions: Memory, lanes: int, out: Memory | None = None) -> Memory:
    """A place that holds the vector values[positions]."""
    out = out or values.code.buffer(values.dtype, lanes)
    with values.code.range(0, lanes, 2) as c:
        out.vectors(0)[c], out.vectors(0)[c + 1] = values[positions[c]], values[positions[c + 1]]
    return out
