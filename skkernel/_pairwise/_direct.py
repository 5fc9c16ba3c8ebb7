"""A profile's Gram matrix on dense vectors, with all its derivatives, in one compiled call.

A Gaussian process asks for these on few samples, with another theta each time. Tracing the kernel
and fitting its statistic would then take most of the time. Here the parameters are arguments of
the machine code, and distances come from differences, which need no origin and no test of rounding.
"""

import ctypes
import math
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from skkernel._data import Array
from skkernel._pairwise._derivative import Dual, chain
from skkernel._pairwise._expression import CONSTANT, STATISTIC, Expression, evaluate
from skkernel._pairwise._statistics import SUMS
from skkernel._pairwise._tiles import workers_for
from skkernel._runtime import _llvm
from skkernel._runtime._costs import DOUBLE, READ
from skkernel._runtime._llvm import Code, Function, Memory, Value

HEIGHT = 4  # rows in a chunk, which share each load of the columns; more would not fit in registers


class GradientLoop(Function):
    """The machine code for an expression of some parameters and of one of `SUMS`, its first step.

    `free` has the numbers of the parameters that are in theta. If `per_feature`, there is one
    parameter with a value for each feature, and the statistic is multiplied by a function of it.
    """

    def __init__(
        self, expression: Expression, kind: str, free: Sequence[int], per_feature: bool
    ) -> None:
        self.steps, self.constants = list(expression.steps), expression.constants
        self.sum, self.free, self.per_feature = SUMS[kind], free, per_feature
        for i, (operation, used) in enumerate(expression.steps):
            # The statistic's factor becomes the weight of each feature's term. That makes the
            # product a weighted statistic, so its step only reads the statistic.
            if per_feature and operation is np.multiply and used[0] == 0:
                self.weight_step, self.steps[i] = used[1], self.steps[0]
        size, registers = _llvm.vector_registers()
        self.lanes = (registers // 8) * (size // 8)  # the float64s in an eighth of the registers
        self.padding = np.zeros(self.lanes)  # the last columns are read as a whole vector
        super().__init__(self._write, 4)

    def __call__(self, X: Array, parameters: Iterable[Array]) -> Array:
        """The Gram matrix and then each derivative, along the first axis."""
        n, width = X.shape
        out = np.empty((1 + len(self.free) * (width if self.per_feature else 1), n, n))
        numbers = np.concatenate((X.T, *parameters, self.padding), axis=None)
        job = (ctypes.c_int64 * 4)(out.ctypes.data, numbers.ctypes.data, n, width)
        cost = DOUBLE * (n * X.size * (1 + self.sum.cost) + READ * out.size)
        with workers_for(cost) as workers:
            workers.run(self, ctypes.addressof(job), math.ceil(n / HEIGHT), cost)
        return out

    def _write(self, code: Code, address: Value, first: Value, last: Value, thread: Value) -> None:
        job, lanes = address.array(int), self.lanes
        out, features, n, width = job[0].array(float), job[1].array(float), job[2], job[3]
        parameters = features + n * width  # they follow X.T; see `numbers` above
        totals, spare = code.buffer(float, lanes, HEIGHT), code.buffer(float, lanes)

        def term(k: Value, i: Value, j: Value) -> Any:
            """What feature k adds between sample i and the samples from j on."""
            feature = features + k * n
            return self.sum.term(feature[i], (feature + j).vectors(lanes)[0])

        def weight(k: Value) -> Dual:
            return self._evaluate(self.weight_step, None, parameters + k)

        def store(plane: Any, i: Value, j: Value, values: Any) -> None:
            row = out + ((plane * n + i) * n + j)
            with code.when(j + lanes <= n):
                row.vectors(lanes)[0] = values
            with code.when(j + lanes > n):  # the row ends within the vector
                spare[0] = values
                with code.range(0, n - j) as c:
                    row[c] = spare.vectors(0)[c]

        with code.range(first * HEIGHT, last * HEIGHT, HEIGHT) as top, code.range(0, n, lanes) as j:
            rows = [code.locals(total=code.value(0.0, float, lanes)) for _ in range(HEIGHT)]
            with code.range(0, width) as k:
                factor = weight(k).value if self.per_feature else 1.0
                for r, now in enumerate(rows):
                    now.total += term(k, np.minimum(top + r, n - 1), j) * factor
            for r, now in enumerate(rows):
                totals[r] = now.total
            with code.range(top, np.minimum(top + HEIGHT, n)) as i:
                total = Dual(totals[i - top], {STATISTIC: 1.0} if self.per_feature else {})
                kernel = self._evaluate(len(self.steps) - 1, total, parameters)
                store(0, i, j, kernel.value)
                for plane, number in enumerate(self.free, 1):
                    if self.per_feature:
                        slope = kernel.tangents[STATISTIC]
                        with code.range(0, width) as k:
                            change = weight(k).tangents[number] * term(k, i, j)
                            store(plane + k, i, j, chain(slope, change))
                    else:
                        store(plane, i, j, kernel.tangents.get(number, 0.0))

    def _evaluate(self, step: int, statistic: Any, parameters: Memory) -> Dual:
        """The value of one step, with its derivatives in theta."""

        def read(kind: str, number: int) -> Any:
            if kind is STATISTIC:
                return statistic
            if kind is CONSTANT:
                return self.constants[number]
            value = parameters[number]  # theta is its logarithm
            return Dual(value, {number: value} if number in self.free else {})

        (value,) = evaluate(self.steps[: step + 1], [step], read)
        return value if isinstance(value, Dual) else Dual(value, {})
