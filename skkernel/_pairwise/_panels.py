"""The part of the fused loop that computes a statistic, for each way to store the samples.

A *panel* is as many columns of the tile as fill a few vector registers. Their samples are laid out
feature by feature, so that one number of a row meets all of them in one step.
"""

from typing import Any, NamedTuple

import numpy as np

from skkernel._pairwise._statistics import Layout
from skkernel._runtime._llvm import Code, Memory, Value, Variable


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

    def __init__(
        self,
        layout: Layout,
        operands: Operands,
        scratch: Value,
        dtype: Any,
        lanes: int,
        height: int,
    ) -> None:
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
            self.jumps = Variable(self.lanes - count)
            with self.code.range(1, count) as c:
                self.jumps.set(np.where(columns[c] == columns[0] + c, self.jumps.get(), 1))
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
        code, used = self.code, Variable(self.code.value(0))
        self.table[0] = self.zero
        with (
            code.range(0, self.count) as c,
            self._entries(self.operands.right_indptr, self.columns[c]) as e,
        ):
            feature = self.operands.right_indices.array(np.int32)[e].astype(int)
            with code.when(self.slots[feature] == 0):
                used.set(used.get() + 1)
                self.slots[feature], self.table[used.get()] = used.get().astype(np.int32), self.zero
            (self.table + self.slots[feature].astype(int)).vectors(0)[c] = self.right[e]

    def close(self) -> None:
        if self.layout.right == "sparse":
            with (
                self.code.range(0, self.count) as c,
                self._entries(self.operands.right_indptr, self.columns[c]) as e,
            ):
                self.slots[self.operands.right_indices.array(np.int32)[e].astype(int)] = 0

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
        totals = [Variable(self.zero) for _ in samples]
        with self.code.range(0, width) as k:
            z = self.table[k]
            for total, sample in zip(totals, samples, strict=True):
                total.set(total.get() + self.layout.step(sample[k], z))
        for r, total in enumerate(totals):
            self.totals[r] = total.get()

    def _sparse(self, r: Value, sample: Value) -> None:
        total = Variable(self.zero)
        with self._entries(self.operands.indptr, sample) as e:
            k = self.operands.indices.array(np.int32)[e].astype(int)
            z = self.table[self.slots[k].astype(int) if self.layout.right == "sparse" else k]
            total.set(total.get() + self.layout.step(self.left[e], z))
        self.totals[r] = total.get()

    def _stored(self, r: Value, sample: Value) -> None:
        row = self.left + sample * self.operands.width
        with self.code.when(self.jumps.get() == 0):
            self.totals[r] = (row + self.columns[0]).vectors(self.lanes)[0]
        with self.code.when(self.jumps.get() > 0):
            gather(row, self.columns, self.lanes, self.totals + r)

    def value(self, r: Value, sample: Value) -> Value:
        if not self.layout.expanded:
            return self.totals[r]
        norm = self.operands.norms.array(self.dtype)[sample]
        return self.layout.finish(self.totals[r], norm, self.norms[0])

    def error(self, sample: Value) -> Value:
        """In roundoffs: one for each addition and a few more, of terms that the norms bound."""
        indptr = self.operands.indptr.array(int)
        additions = (
            self.operands.width
            if self.layout.left == "dense"
            else indptr[sample + 1] - indptr[sample]
        )
        norm = self.operands.norms.array(self.dtype)[sample]
        return (norm + self.norms[0]) * (additions + 8).astype(self.dtype)


def gather(values: Memory, positions: Memory, lanes: int, out: Memory | None = None) -> Memory:
    """A place that holds the vector values[positions]."""
    out = out or values.code.buffer(values.dtype, lanes)
    with values.code.range(0, lanes, 2) as c:
        out.vectors(0)[c], out.vectors(0)[c + 1] = values[positions[c]], values[positions[c + 1]]
    return out
