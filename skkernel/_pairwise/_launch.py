"""Runs of the fused loop: its arguments, its scratch memory and its division into chunks."""

import ctypes
import math
from typing import Any

import numpy as np

from skkernel._data import Array, Index
from skkernel._pairwise._derivative import plain
from skkernel._pairwise._fused import MIRRORED, PERIOD, PLAIN, TRANSPOSED, Design, Job, fused_loop
from skkernel._pairwise._vectors import SparseRows
from skkernel._runtime._native import LINE, aligned
from skkernel._runtime._threads import Workers

SEGMENT = 16 * PERIOD  # rows in a chunk; fewer share out better, and lay out more panels
MOST_SEGMENTS = 8  # of a sum, since each has its own copy of the result
PANEL_BYTES = 2**24  # the most scratch memory for a thread, above which panels are narrow


class Launch:
    """The fused loop for some `Tiles` and one use. It keeps alive all that its addresses are of."""

    def __init__(self, loop: Any, tiles: Any, outputs: int) -> None:
        program, left, right = tiles.program, tiles.left, tiles.right
        self.loop, self.left, self.right = loop, left, right
        self.outputs, self.cost = outputs, program.cost
        self.constants = np.array([plain(value) for value in program.constants], left.dtype)
        vector, inputs = loop.lanes * left.dtype.itemsize, [self.constants.ctypes.data]
        # A thread's scratch has the totals of the outputs, then each statistic's slots and table.
        self.size = _lines(outputs * loop.design.planes * vector)
        self.slots: list[slice] = []
        for statistic, A, B in zip(program.statistics, left.parts, right.parts, strict=False):
            width, slots = statistic.width, self.size
            table_rows = width if statistic.layout.right == "dense" else 0
            if statistic.layout.right == "sparse":
                self.size += _lines(4 * width)
                self.slots.append(slice(slots, self.size))
                longest = np.sort(np.diff(B.right.indptr))[-loop.lanes :]
                table_rows = 1 + min(width, int(longest.sum()))
            inputs += [*A.left_addresses, *B.right_addresses, width, self.size, slots]
            self.size += _lines(table_rows * vector)
        for a, b in zip(left.own, right.own, strict=True):
            inputs += [a.ctypes.data, b.ctypes.data]
        self.inputs = (ctypes.c_int64 * len(inputs))(*inputs)
        # Sparse panels are slow to lay out, so those of a Gram matrix take its shorter side.
        self.transposes = left is right and bool(self.slots)

    @classmethod
    def of(cls, tiles: Any, outputs: int, bounded: bool, narrow: bool) -> "Launch | None":
        layouts = tuple(statistic.layout for statistic in tiles.program.statistics)
        planes = 1 + bounded if outputs else 0
        loop = fused_loop(Design(tiles.program.steps, layouts, tiles.dtype, planes, narrow))
        launch = cls(loop, tiles, outputs) if loop else None
        if launch and launch.size > PANEL_BYTES and not narrow:
            return cls.of(tiles, outputs, bounded, narrow=True)
        return launch

    def store(
        self, workers: Workers, rows: Any, columns: Any, out: Any, places: Any, mirror: bool
    ) -> None:
        rows, columns = _positions(rows, self.left.count), _positions(columns, self.right.count)
        places = _positions(places, len(rows))
        assert (out.dtype, out.shape[1]) == (self.left.dtype, len(columns))
        assert out.strides[1] == out.itemsize or out.shape[1] < 2
        mode = MIRRORED if mirror else PLAIN
        if self.transposes and len(rows) < len(columns):
            rows, columns, mode = columns, rows, TRANSPOSED
        # SEGMENT is a multiple of every panel's width, so no two chunks share a mirrored corner.
        stride = out.strides[0] // out.itemsize
        job = Job(SEGMENT, PERIOD, out.ctypes.data, stride, places.ctypes.data, mode)
        self._run(workers, job, rows, columns)

    def sums(self, workers: Workers, rows: Any, columns: Any, coef: SparseRows) -> Array:
        """An array of shape (outputs, planes, columns).

        The order of the additions depends on the rows alone: not on the other columns, the width
        of a panel or the number of threads.
        """
        rows, columns = _positions(rows, self.left.count), _positions(columns, self.right.count)
        assert len(coef.indptr) == len(rows) + 1
        period = PERIOD * math.ceil(self.outputs / 12)  # a flush passes over all outputs
        segments = min(math.ceil(len(rows) / SEGMENT), math.ceil(MOST_SEGMENTS / self.outputs))
        segment = period * math.ceil(len(rows) / segments / period)
        stride = self.loop.lanes * math.ceil(len(columns) / self.loop.lanes)
        segments = math.ceil(len(rows) / segment)
        out = np.empty((segments, self.outputs, self.loop.design.planes, stride))
        weights = [array.ctypes.data for array in coef]
        job = Job(segment, period, out.ctypes.data, stride, 0, PLAIN, *weights)
        self._run(workers, job, rows, columns, extra=2 * len(coef.data))
        return (out[0] if segments == 1 else out.sum(axis=0))[..., : len(columns)]

    def jobs(self, threads: int) -> tuple[Array, Array]:
        """For `call_loop`, a row of words for each thread; and the memory that they point to."""
        memory, address = self._scratch(threads)
        inputs, cost = ctypes.addressof(self.inputs), int(self.cost * self.left.dtype.itemsize / 4)
        job = Job(2**40, PERIOD, outputs=self.outputs, inputs=inputs, scratch_size=self.size)
        words = np.array([[*job, self.loop.address, self.loop.lanes, cost]] * threads)
        words[:, Job._fields.index("scratch")] = address + self.size * np.arange(threads)
        return words, memory

    def _scratch(self, threads: int) -> tuple[Array, int]:
        memory, address = aligned((threads, self.size))
        for slots in self.slots:
            memory[:, slots] = 0
        return memory, address

    def _run(self, workers: Workers, job: Job, rows: Array, columns: Array, extra: int = 0) -> None:
        """Complete the job and run it. `extra` is a column's cost besides the kernel."""
        lanes, panels = self.loop.lanes, math.ceil(len(columns) / self.loop.lanes)
        cost = (len(rows) * self.cost + extra) * panels * lanes * self.left.dtype.itemsize / 4
        _memory, scratch = self._scratch(workers.threads_for(cost))
        job = job._replace(
            outputs=self.outputs,
            inputs=ctypes.addressof(self.inputs),
            scratch=scratch,
            scratch_size=self.size,
            rows=rows.ctypes.data,
            height=len(rows),
            columns=columns.ctypes.data,
            width=len(columns),
        )
        words = (ctypes.c_int64 * len(job))(*job)
        chunks = panels * math.ceil(len(rows) / job.segment)
        workers.run(self.loop, ctypes.addressof(words), chunks, cost)


def _positions(index: Index | None, count: int) -> Array:
    if isinstance(index, slice):
        return np.arange(index.start, index.stop)
    return np.arange(count) if index is None else np.ascontiguousarray(index, np.int64)


def _lines(size: int) -> int:
    return LINE * math.ceil(size / LINE)
