"""Every compiled loop. One file, because numba's cache misses edits in other files.

Import it inside the function that needs it: loading numba takes longer than a small fit.
Loops use scalars only, which compile quickly, and have no branches, so that they vectorise.
"""

from typing import Any

import numba
import numpy as np
from numba.extending import intrinsic
from numpy.typing import NDArray

from skkernel._runtime._compile import compiled

Array = NDArray[Any]


_intrinsic: Any = intrinsic  # its stubs count the typing context among the arguments


# ---- Sequential minimal optimisation

INDEX_MASK = 4095  # the low bits of a key, and so the largest index in a block


@_intrinsic
def _key(typing_context: Any, value: Any, index: Any) -> Any:
    """An integer that is ordered as `value` is, with `index` in place of its last bits.

    The maximum of such keys is an argmax that vectorises.
    """
    bits = value.bitwidth
    result = getattr(numba, f"int{bits}")

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        integer = context.get_value_type(result)
        key = builder.bitcast(arguments[0], integer)
        negative = builder.ashr(key, integer(bits - 1))
        key = builder.xor(key, builder.lshr(negative, integer(1)))
        key = builder.and_(key, integer(~INDEX_MASK))
        return builder.or_(key, builder.trunc(arguments[1], integer))

    return result(value, index), generate


@compiled
def smo(
    K: Array,
    neg_gradient: Array,
    beta: Array,
    lower: Array,
    upper: Array,
    group: Array,
    scratch: Array,
    tol: float,
    max_steps: int,
) -> int:
    """Move pairs of variables, chosen by second-order gain, until the violation is within `tol`.

    The groups take turns. `scratch` has 3 + 2 * groups rows in the precision of K.
    Updates `beta` and `score`, and returns the number of steps.
    """
    n, groups, real = len(beta), (len(scratch) - 3) // 2, K.dtype.type
    zero, never, tiny = real(0), real(np.inf), real(1e-37 if K.itemsize == 4 else 1e-300)
    epsilon = real(2.0**-23 if K.itemsize == 4 else 2.0**-52)
    # Rows of scratch: scores less their offset, which keeps them small; the diagonal; the last top
    # score of each group; and for each group, 0 where a variable can rise (fall) and inf elsewhere.
    S, DIAGONAL, TOP, RISE, FALL = 0, 1, 2, 3, 3 + groups
    offsets = np.empty(groups)
    offsets[0] = offsets[groups - 1] = 0
    for t in range(n):
        if lower[t] < beta[t] < upper[t]:
            offsets[group[t]] = neg_gradient[t]
    for t in range(n):
        scratch[S, t], scratch[DIAGONAL, t] = neg_gradient[t] - offsets[group[t]], K[t, t]
        scratch[TOP, t] = 0
        for g in range(groups):
            scratch[RISE + g, t] = zero if group[t] == g and beta[t] < upper[t] else never
            scratch[FALL + g, t] = zero if group[t] == g and beta[t] > lower[t] else never

    least = _key(-never, 0)
    i = j = g = steps = idle = 0
    step = zero
    while True:
        # Apply the last step, and find the highest score that can rise.
        g = g + 1 if g + 1 < groups else 0
        best, top = least, scratch[TOP, g]
        for t in range(n):
            s = scratch[S, t] - step * (K[i, t] - K[j, t])
            scratch[S, t] = s
            best = max(best, _key(s - top - scratch[RISE + g, t], t))
        if steps == max_steps or idle == groups:
            break
        i, step = best & INDEX_MASK, zero
        top, diagonal = scratch[S, i] - scratch[RISE + g, i], scratch[DIAGONAL, i]

        # Find its partner.
        best = widest = least
        floor = epsilon * abs(diagonal) + tiny
        for t in range(n):
            slope = top - scratch[S, t] - scratch[FALL + g, t]
            curvature = diagonal + scratch[DIAGONAL, t] - (K[i, t] + K[i, t])
            gain = slope * abs(slope) / (curvature if curvature > floor else floor)
            best, widest = max(best, _key(gain, t)), max(widest, _key(slope, t))
        j = widest & INDEX_MASK
        if not top - scratch[S, j] - scratch[FALL + g, j] > tol:
            idle += 1
            continue
        j = best & INDEX_MASK

        bend = max(np.float64(K[i, i]) + K[j, j] - 2.0 * K[i, j], np.float64(floor))
        move = min((top - scratch[S, j]) / bend, upper[i] - beta[i], beta[j] - lower[j])
        # A variable that stops a rounding error short of its bound is on it.
        slack = 1e-14 * (abs(beta[i]) + abs(beta[j]) + move)
        beta[i] = upper[i] if upper[i] - beta[i] <= move + slack else beta[i] + move
        beta[j] = lower[j] if beta[j] - lower[j] <= move + slack else beta[j] - move
        scratch[RISE + g, i], scratch[FALL + g, i] = zero if beta[i] < upper[i] else never, zero
        scratch[FALL + g, j], scratch[RISE + g, j] = zero if beta[j] > lower[j] else never, zero
        scratch[TOP, g], step, steps, idle = top, real(move), steps + 1, 0

    for t in range(n):
        neg_gradient[t] = scratch[S, t] + offsets[group[t]]
    return steps
