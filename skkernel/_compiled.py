"""Every compiled loop. One file, because numba's cache misses edits in other files.

Import it inside the function that needs it: loading numba takes longer than a small fit.
Loops use scalars only, which compile quickly, and have no branches, so that they vectorise.
"""

import math
from typing import Any

import numba
import numpy as np
from numba.extending import intrinsic
from numpy.typing import NDArray

from skkernel._runtime._compile import compiled

Array = NDArray[Any]


_intrinsic: Any = intrinsic  # its stubs count the typing context among the arguments


# ---- Kernels


@_intrinsic
def _two_to(typing_context: Any, exponent: Any) -> Any:
    """2 ** exponent for a whole-numbered float, by writing it into the exponent bits."""
    info = np.finfo(exponent.name)

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        integer = context.get_value_type(getattr(numba, f"int{info.bits}"))
        real = arguments[0].type
        # Adding 2 ** nmant moves a whole number into the lowest bits.
        biased = builder.fadd(arguments[0], real(2.0**info.nmant + info.maxexp - 1))
        shifted = builder.shl(builder.bitcast(biased, integer), integer(info.nmant))
        return builder.bitcast(shifted, real)

    return exponent(exponent), generate


def _power_series(dtype: type, degree: int) -> tuple[Any, ...]:
    """Coefficients of 2 ** r on [−½, ½], highest first: the Taylor series, economised."""
    taylor = np.polynomial.Polynomial([math.log(2) ** k / math.factorial(k) for k in range(20)])
    short = taylor.convert([-0.5, 0.5], np.polynomial.Chebyshev).cutdeg(degree)
    return tuple(map(dtype, [*short.convert(kind=np.polynomial.Polynomial).coef[:0:-1], 1]))


POWER_SERIES = {4: _power_series(np.float32, 6), 8: _power_series(np.float64, 11)}


@compiled
def halve(values: Array, rate: float, floor: float, series: tuple[float, ...]) -> None:
    """Replace each value v by 2 ** (rate * v), at most 1; by 0 if that is under 2 ** floor."""
    zero = values.dtype.type(0)
    for i in range(values.size):
        exponent = rate * values[i]
        exponent = zero if exponent > zero else exponent
        whole = np.rint(exponent)
        power = zero
        for coefficient in series:
            power = power * (exponent - whole) + coefficient
        values[i] = zero if exponent < floor else power * _two_to(whole)


@compiled
def combine_rows(
    start: Array, stop: Array, columns: Array, data: Array, slot: Array, table: Array, out: Array
) -> None:
    """out = S @ table[slot] for sparse rows S. A negative slot stands for a row of zeros."""
    longest = 0
    for r in range(len(start)):
        longest = max(longest, stop[r] - start[r])
    row = np.empty(longest + 4, np.uint32)
    weight = np.empty(longest + 4, out.dtype)
    for r in range(len(start)):
        count = 0
        for k in range(start[r], stop[r]):
            found = slot[np.uint32(columns[np.uint64(k)])]
            row[np.uint64(count)], weight[np.uint64(count)] = found, data[np.uint64(k)]
            count += found >= 0
        for k in range(count, count + 4):
            row[k], weight[k] = row[0], 0
        for c in range(out.shape[1]):
            out[r, c] = 0
        for k in range(0, count, 4):  # four at a time, to load and store `out` less often
            r0, r1, r2, r3 = row[k], row[k + 1], row[k + 2], row[k + 3]
            w0, w1, w2, w3 = weight[k], weight[k + 1], weight[k + 2], weight[k + 3]
            for c in range(out.shape[1]):
                out[r, c] += (w0 * table[r0, c] + w1 * table[r1, c]) + (
                    w2 * table[r2, c] + w3 * table[r3, c]
                )


@compiled
def gather(matrix: Array, rows: Array, columns: Array, out: Array) -> None:
    """out = matrix[np.ix_(rows, columns)], at a fifth of NumPy's cost."""
    for r in range(len(rows)):
        row = np.uint64(rows[r])
        for c in range(len(columns)):
            out[r, c] = matrix[row, np.uint64(columns[c])]
