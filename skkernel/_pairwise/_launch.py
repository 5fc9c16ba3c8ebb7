"""Runs of the fused loop: its arguments, its scratch memory and its division into chunks."""

import ctypes
import math
from typing import Any

import numpy as np

from skkernel._data import Array
from skkernel._pairwise._derivative import plain
from skkernel._pairwise._formula import Samples
from skkernel._pairwise._fused import (
    MIRRORED,
    PERIOD,
    PLAIN,
    TRANSPOSED,
    Design,
    Job,
    Loop,
    fused_loop,
)
from skkernel._pairwise._vectors import SparseRows
from skkernel._runtime._native import aligned
from skkernel._runtime._threads import Workers

SEGMENT = 16 * PERIOD  # rows in a chunk; fewer share out better, and lay out more panels
MOST_SEGMENTS = 8  # of a sum, since each has its own copy of the result
PANEL_BYTES = 2**24  # the most for a wide panel
LINE = 64  # bytes in a cache line


class Launch:
    """The fused loop for one kernel and one use, with the addresses of two sets of samples."""

    def __init__(
        self, loop: Loop, kernel: Any, left: Samples, right: Samples, outputs: int
    ) -> None:
        self.loop, self.left, self.right, self.cost = loop, left, right, kernel.cost
        self.constants = np.array([plain(value) for value in kernel.constants], left.dtype)
        vector, inputs = loop.lanes * left.dtype.itemsize, [self.constants.ctypes.data]
        # Scratch memory has the totals of the outputs, then each statistic's slots and table.
        self.size, self.slots = _lines(outputs * loop.design.planes * vector), []
        for statistic, A, B in zip(kernel.statistics, left.parts, right.parts, strict=False):
            slots, rows = self.size, statistic.width * (statistic.layout.right == "dense")
            if statistic.layout.right == "sparse":
                self.size += _lines(4 * statistic.width)
                self.slots.append(slice(slots, self.size))
                rows = 1 + min(
                    statistic.width, int(np.sort(np.diff(B.right.indptr))[-loop.lanes :].sum())
                )
            inputs += [*A.left_addresses, *B.right_addresses, statistic.width, self.size, slots]
            self.size += _lines(rows * vector)
        for a, b in zip(left.own, right.own, strict=True):
            inputs += [a.ctypes.data, b.ctypes.data]
        # Sparse panels are slow to lay out, so those of a Gram matrix take its shorter side.
        self.transposes = left is right and bool(self.slots)
        self.inputs = (ctypes.c_int64 * len(inputs))(*inputs)

    @classmethod
    def of(
        cls, kernel: Any, left: Samples, right: Samples, planes: int, outputs: int, narrow: bool
    ) -> "Launch | None":
        layouts = tuple(statistic.layout for statistic in kernel.statistics)
        if not (loop := fused_loop(Design(kernel.steps, layouts, left.dtype, planes, narrow))):
            return None
        launch = cls(loop, kernel, left, right, outputs)
        if launch.size > PANEL_BYTES and not narrow:
            return cls.of(kernel, left, right, planes, outputs, narrow=True)
        return launch

    def store(
        self, workers: Workers, rows: Array, columns: Array, places: Array, out: Array, mirror: bool
    ) -> None:
        assert out.dtype == self.left.dtype
        assert out.strides[1] == out.itemsize or out.shape[1] < 2
        mode = MIRRORED if mirror else PLAIN
        if self.transposes and len(rows) < len(columns):
            rows, columns, mode = columns, rows, TRANSPOSED
        fields = out.ctypes.data, out.strides[0] // out.itemsize, places.ctypes.data, mode
        # SEGMENT is a multiple of every panel's width, so no two chunks share a mirrored corner.
        self._run(workers, rows, columns, SEGMENT, PERIOD, fields)

    def sums(
        self, workers: Workers, rows: Array, columns: Array, coef: SparseRows, outputs: int
    ) -> Array:
        """An array of shape (outputs, planes, columns).

        The order of the additions depends on the rows alone: not on the other columns, the width
        of a panel or the number of threads.
        """
        period = PERIOD * math.ceil(outputs / 12)  # a flush passes over all outputs
        segments = min(math.ceil(len(rows) / SEGMENT), math.ceil(MOST_SEGMENTS / outputs))
        segment = period * math.ceil(len(rows) / segments / period)
        stride = self.loop.lanes * math.ceil(len(columns) / self.loop.lanes)
        out = np.zeros((segments, outputs, self.loop.design.planes, stride))
        fields = out.ctypes.data, stride, 0, 0, *(array.ctypes.data for array in coef), outputs
        self._run(workers, rows, columns, segment, period, fields, 2 * len(coef.data))
        return (out[0] if segments == 1 else out.sum(axis=0))[..., : len(columns)]

    def jobs(self, threads: int) -> tuple[Array, Array]:
        """For `call_loop`, a row of words for each thread; and the memory that they point to."""
        memory, address = self._scratch(threads)
        job = Job(ctypes.addressof(self.inputs), address, 0, 0, 0, 0, 0, 2**40, PERIOD, 0, 0)
        words = np.array([[*job, self.loop.address, self.loop.lanes]] * threads)
        words[:, Job._fields.index("scratch")] += self.size * np.arange(threads)
        return words, memory

    def _scratch(self, threads: int) -> tuple[Array, int]:
        memory, address = aligned((threads, self.size))
        for slots in self.slots:
            memory[:, slots] = 0
        return memory, address

    def _run(
        self,
        workers: Workers,
        rows: Array,
        columns: Array,
        segment: int,
        period: int,
        fields: tuple[int, ...],
        extra: int = 0,
    ) -> None:
        panels = math.ceil(len(columns) / self.loop.lanes)
        cost = (
            (len(rows) * self.cost + extra)
            * panels
            * self.loop.lanes
            * self.left.dtype.itemsize
            / 4
        )
        _memory, address = self._scratch(workers.threads_for(cost))
        indices = rows.ctypes.data, len(rows), columns.ctypes.data, len(columns)
        words = (
            ctypes.addressof(self.inputs),
            address,
            self.size,
            *indices,
            segment,
            period,
            *fields,
        )
        job = (ctypes.c_int64 * len(Job._fields))(*words)
        workers.run(self.loop, ctypes.addressof(job), panels * math.ceil(len(rows) / segment), cost)


def _lines(size: int) -> int:
    return LINE * math.ceil(size / LINE)
