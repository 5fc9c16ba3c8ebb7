"""The fused tile loop: statistics, the kernel's expression and its use, in one pass of registers.

The machine code is written for one expression, precision and use, at this processor's vector
width. Constants are arguments, so all values of sigma share it. A *chunk*, the work that a thread
claims, is one panel of columns by one segment of rows.
"""

import functools
from typing import Any, NamedTuple

import numpy as np

from skkernel._pairwise._derivative import Inexact, plain
from skkernel._pairwise._expression import CONSTANT, ROW, STATISTIC, Step, evaluate
from skkernel._pairwise._panels import Operands, Panel, gather
from skkernel._pairwise._statistics import PANEL, Layout
from skkernel._runtime import _llvm
from skkernel._runtime._helpers import share
from skkernel._runtime._llvm import Code, Function, Value
from skkernel._runtime._spans import Vector, empty, full

PERIOD = 48  # rows between two flushes, a multiple of every panel's height; more lose digits
LAYOUT = 30  # laying out a panel costs about as much as this many rows
# How a tile is stored. MIRRORED computes only below the diagonal, and copies that above it.
PLAIN, MIRRORED, TRANSPOSED = range(3)


class Design(NamedTuple):
    """All that the machine code depends on."""

    steps: tuple[Step, ...]
    layouts: tuple[Layout, ...]
    dtype: Any
    planes: int
    """0 to store the tile, 1 for weighted sums of its rows, and 2 for their error bounds too."""
    narrow: bool
    """Whether a panel is a single register, for few columns."""


class Job(NamedTuple):
    """The arguments of one run. Arrays are addresses."""

    segment: Any
    """Rows in a chunk."""
    period: Any
    """Rows between two flushes."""
    out: Any = 0
    stride: Any = 0
    places: Any = 0
    """For a stored tile, the row of `out` for each row or, if TRANSPOSED, each column."""
    mode: Any = PLAIN
    coef: Any = 0
    """For sums, with `indices` and `indptr`, a CSR matrix from rows to the `outputs`."""
    indices: Any = 0
    indptr: Any = 0
    outputs: Any = 0
    inputs: Any = 0
    """The constants' address, each statistic's `Operands`, then each pair of own values."""
    scratch: Any = 0
    scratch_size: Any = 0
    rows: Any = 0
    height: Any = 0
    columns: Any = 0
    width: Any = 0


class FusedLoop(Function):
    """run(job, first, last, thread) computes those chunks. `lanes` is the width of a panel."""

    def __init__(self, design: Design) -> None:
        size, registers = _llvm.vector_registers()
        # Dense rows share each load of the panel. Others need a wide one to keep the adders busy.
        dense = all(layout.left == "dense" for layout in design.layouts)
        across = 1 if design.narrow else registers // 8 if dense else 8
        self.design, self.lanes = design, across * size // design.dtype.itemsize
        self.height = min(8, registers * 3 // 4 // across)
        super().__init__(self._write, 4)

    def _write(self, code: Code, address: Value, first: Value, last: Value, thread: Value) -> None:
        design, lanes = self.design, self.lanes
        job = Job(*(address.array(int)[i] for i in range(len(Job._fields))))
        inputs, size = job.inputs.array(int), len(Operands._fields)
        scratch = job.scratch + thread * job.scratch_size
        panels = []
        for k, layout in enumerate(design.layouts):
            operands = Operands(*(inputs[1 + k * size + j] for j in range(size)))
            panels.append(Panel(layout, operands, scratch, self))
        own, rows = inputs + (1 + len(panels) * size), job.rows.array(int)
        columns, across = code.buffer(int, 0, lanes), (job.width + lanes - 1) // lanes

        with code.range(first, last) as chunk:
            segment = chunk // across
            start = (chunk - segment * across) * lanes
            count = np.minimum(job.width - start, lanes)
            top = np.maximum(segment * job.segment, np.where(job.mode == MIRRORED, start, 0))
            bottom = np.minimum((segment + 1) * job.segment, job.height)
            with code.when(top < bottom):
                with code.range(0, lanes) as c:
                    columns[c] = job.columns.array(int)[start + np.minimum(c, count - 1)]
                for panel in panels:
                    panel.open(columns, count)
                leaves = self._leaves(inputs[0], own, columns)
                if design.planes:
                    use: Sums | Store = Sums(self, job, start, segment, scratch)
                else:
                    use = Store(self, job, start, count)
                with code.range(top, bottom, job.period) as begin:
                    end = np.minimum(begin + job.period, bottom)
                    with code.range(begin, end, self.height) as i:
                        height = np.minimum(end - i, self.height)
                        for panel in panels:
                            panel.accumulate(rows + i, height)
                        with code.range(0, height) as r:
                            use.take(i + r, begin, self._kernel(panels, leaves, r, rows[i + r]))
                    use.flush(begin, end)
                for panel in panels:
                    panel.close()

    def _leaves(self, constants: Value, own: Any, columns: Any) -> dict[Any, Any]:
        """What is known for a whole panel: the constants, and where the samples' own values are."""
        dtype, leaves = self.design.dtype, dict[Any, Any]()
        for kind, (number, *_) in self.design.steps:
            if kind is CONSTANT:
                leaves[kind, number] = constants.array(dtype)[number]
            elif kind is ROW:
                leaves[kind, number] = own[2 * number].array(dtype)
            elif isinstance(kind, str) and kind is not STATISTIC:
                leaves[kind, number] = gather(own[2 * number + 1].array(dtype), columns, self.lanes)
        return leaves

    def _kernel(self, panels: list[Panel], leaves: dict[Any, Any], r: Value, sample: Value) -> Any:
        """The kernel of one row with the panel."""
        bounded = self.design.planes == 2

        def read(kind: str, number: int) -> Any:
            if kind is STATISTIC:
                value = panels[number].value(r, sample)
                return Inexact(value, panels[number].error(sample)) if bounded else value
            if kind is CONSTANT:
                return leaves[kind, number]
            value = leaves[kind, number][sample if kind is ROW else 0]
            return Inexact(value, abs(value)) if bounded else value

        return evaluate(self.design.steps, [len(self.design.steps) - 1], read)[0]


class Store:
    """Writes the tile to `out`: as it is, transposed, or both."""

    def __init__(self, loop: FusedLoop, job: Job, start: Value, count: Value) -> None:
        self.code, self.job, self.start, self.count = start.code, job, start, count
        self.out, self.places = job.out.array(loop.design.dtype), job.places.array(int)
        self.recent = self.code.buffer(loop.design.dtype, loop.lanes, PERIOD)

    def take(self, i: Value, begin: Value, kernel: Value) -> None:
        code, kept = self.code, self.recent + (i - begin)
        kept[0] = kernel
        with code.when(self.job.mode < TRANSPOSED):
            row = self.out + (self.places[i] * self.job.stride + self.start)
            with code.when(self.count == kept.lanes):
                row.vectors(kept.lanes)[0] = kernel
            with code.when(self.count < kept.lanes), code.range(0, self.count) as c:
                row[c] = kept.vectors(0)[c]

    def flush(self, begin: Value, end: Value) -> None:
        code, mode = self.code, self.job.mode
        with code.when(mode > PLAIN), code.range(0, self.count) as c:
            j = self.start + c
            row = self.out + self.places[j] * self.job.stride
            with code.range(np.where(mode == MIRRORED, np.maximum(begin, j + 1), begin), end) as i:
                row[i] = (self.recent + (i - begin)).vectors(0)[c]


class Sums:
    """Adds each row, times its coefficients, to some outputs.

    `out` is float64, of shape (segments, outputs, planes, stride).
    """

    def __init__(
        self, loop: FusedLoop, job: Job, start: Value, segment: Value, scratch: Value
    ) -> None:
        self.code, self.job, self.design = scratch.code, job, loop.design
        self.size = job.outputs * self.design.planes
        self.totals = scratch.array(self.design.dtype, loop.lanes)
        self.out = job.out.array(float) + (segment * self.size * job.stride + start)
        with self.code.range(0, self.size) as k:
            self.totals[k] = (self.out + k * job.stride).vectors(loop.lanes)[0] = 0.0

    def take(self, i: Value, begin: Value, kernel: Any) -> None:
        job, planes = self.job, self.design.planes
        if planes == 2:  # the coefficient is rounded, and so is each addition until the next flush
            roundoffs = np.minimum(job.period, job.height) + 2
            error = kernel.error + abs(kernel.value) * roundoffs.astype(self.design.dtype)
        with self.code.range(job.indptr.array(int)[i], job.indptr.array(int)[i + 1]) as e:
            coef = job.coef.array(self.design.dtype)[e]
            total = self.totals + job.indices.array(np.int32)[e].astype(int) * planes
            total[0] = total[0] + coef * plain(kernel)
            if planes == 2:
                total[1] = total[1] + abs(coef) * error

    def flush(self, begin: Value, end: Value) -> None:
        """Long sums are kept in float64."""
        with self.code.range(0, self.size) as k:
            out = (self.out + k * self.job.stride).vectors(self.totals.lanes)
            out[0], self.totals[k] = out[0] + self.totals[k].astype(float), 0.0


@functools.cache
def fused_loop(design: Design) -> FusedLoop | None:
    """None if the expression has a step that cannot be compiled."""
    try:
        return FusedLoop(design)
    except TypeError:
        return None


def call_loop(
    words: Vector, rows: Vector, columns: Vector, team: Any = None, **fields: Any
) -> None:
    """From other compiled code, run a row of `Launch.jobs`, with some more fields of its `Job`."""
    fields |= {"rows": rows, "height": rows.size, "columns": columns, "width": columns.size}
    for name, value in fields.items():
        word = value.memory.address if isinstance(value, Vector) else value
        words[Job._fields.index(name)] = word
    address, lanes, cost = (words[len(Job._fields) + k] for k in range(3))
    segment = words[Job._fields.index("segment")]
    chunks = ((columns.size + lanes - 1) // lanes) * ((rows.size + segment - 1) // segment)
    if team is None:
        words.code.call(address, words.memory.address, 0, chunks, 0)
    else:
        cost *= (rows.size + LAYOUT) * columns.size
        share(team, address, words.memory.address, chunks, cost)


def product(
    words: Vector, coef: Any, rows: Any, columns: Vector, counting: Vector, team: Any = None
) -> Any:
    """coef @ K[rows][:, columns] in float64, through `call_loop`. `counting` is 0, 1, 2, …"""
    (used,) = (abs(coef) > 0).nonzero()
    out = empty((columns.size + PANEL - 1) & -PANEL)  # the loop writes whole panels
    with out.code.when(used.size == 0):
        out[:] = 0.0
    weights = {"coef": coef[used].copy(), "indices": full(used.size, 0, np.int32)}
    call_loop(words, rows[used].copy(), columns, team, out=out, indptr=counting, **weights)
    return out[: columns.size]
