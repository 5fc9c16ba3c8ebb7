"""The compiled loops: SMO on a stored matrix, and the passes over all variables.

Import this inside the function that needs it: loading numba takes longer than a small fit.
Loops use scalars only, which compile quickly. Those of a step have no branches, and vectorise.
"""

from typing import Any

import numba
import numpy as np
from numba.extending import lower_builtin, type_callable

from skkernel._data import Array
from skkernel._dual import _passes
from skkernel._runtime._compile import compiled

extremes = compiled(_passes.extremes)
candidates = compiled(_passes.candidates)
sums = compiled(_passes.sums)

# The rows of SMO's state, in the precision of K: the negative gradient less its offset, which
# keeps it small; the same one period ago; K's diagonal; and for each group g, the rows RISE + 2g
# and FALL + 2g, which are 0 where a variable of that group can rise (fall) and inf elsewhere.
EXCESS, PREVIOUS, DIAGONAL, RISE, FALL = range(5)
# Steps between two extrapolations, each of which costs about ten.
PERIOD = 64


def _key(value: Any, index: int, mask: int) -> Any:
    """An integer that is ordered as `value` is, with `index` in place of the bits of `mask`.

    The maximum of such keys is an argmax that vectorises.
    """
    bits = int(abs(value).view(f"i{value.itemsize}"))
    return (~bits if value < 0 else bits) & ~mask | index


@type_callable(_key)
def _type_key(context: Any) -> Any:
    return lambda value, index, mask: getattr(numba, f"int{value.bitwidth}")


@lower_builtin(_key, numba.types.Float, numba.types.Integer, numba.types.Integer)
def _generate_key(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    integer = context.get_value_type(signature.return_type)
    index, mask = (builder.trunc(argument, integer) for argument in arguments[1:])
    key = builder.bitcast(arguments[0], integer)
    negative = builder.ashr(key, integer(integer.width - 1))
    key = builder.xor(key, builder.lshr(negative, integer(1)))
    return builder.or_(builder.and_(key, builder.not_(mask)), index)


@compiled
def smo(
    K: Array, neg_gradient: Array, beta: Array, lower: Array, upper: Array, group: Array,
    groups: int, tol: float, max_steps: int,
) -> int:  # fmt: skip
    """Bring the violation within `tol`, in place, and return the number of steps that it took.

    K is stored, with at most 2**14 rows. If plain steps do not end soon, momentum joins them.
    """
    n, steps = len(beta), 0
    state, offsets = np.empty((3 + 2 * groups, n), K.dtype), np.empty(groups)
    start, previous = np.empty(n), np.empty(n)  # β when neg_gradient was right, and a period ago
    while True:
        for g in range(groups):
            offsets[g] = 0
        for t in range(n):
            if lower[t] < beta[t] < upper[t]:
                offsets[group[t]] = neg_gradient[t]
        for t in range(n):
            state[EXCESS, t] = state[PREVIOUS, t] = neg_gradient[t] - offsets[group[t]]
            state[DIAGONAL, t], start[t], previous[t] = K[t, t], beta[t], beta[t]

        streak, extrapolated = np.int64(0), False
        while True:
            wanted = min(PERIOD if steps else max(n, 2 * PERIOD), max_steps - steps)
            done = _pair_steps(K, state, beta, lower, upper, group, tol, wanted)
            steps += done
            if done < wanted or steps == max_steps:
                break
            extrapolated = extrapolated or bool(streak > 1)
            streak = _extrapolate(K, state, beta, lower, upper, group, previous, streak)
        if not extrapolated:
            for t in range(n):
                neg_gradient[t] = state[EXCESS, t] + offsets[group[t]]
            return steps

        # Momentum magnifies the rounding errors of the state: work it out anew, and go on.
        for s in range(n):
            change = beta[s] - start[s]
            if change:
                for t in range(n):
                    neg_gradient[t] -= change * K[s, t]
        if steps == max_steps:
            return steps


@compiled
def _pair_steps(
    K: Array, state: Array, beta: Array, lower: Array, upper: Array, group: Array,
    tol: float, max_steps: int,
) -> int:  # fmt: skip
    """Move pairs of variables chosen by second-order gain (Fan, Chen and Lin, 2005).

    The groups take turns.
    """
    n, groups, real = len(beta), (len(state) - 3) // 2, K.dtype.type
    zero, never, tiny = real(0), real(np.inf), real(1e-37 if K.itemsize == 4 else 1e-300)
    epsilon = real(2.0**-23 if K.itemsize == 4 else 2.0**-52)
    for g in range(groups):
        for t in range(n):
            state[RISE + 2 * g, t] = zero if (group[t] == g) & (beta[t] < upper[t]) else never
            state[FALL + 2 * g, t] = zero if (group[t] == g) & (beta[t] > lower[t]) else never
    mask = 1
    while mask < n - 1:
        mask += mask + 1

    least = _key(-never, 0, mask)
    i = j = g = steps = idle = 0
    step = top = other_top = zero
    while True:
        # Apply the last step, and find the i that can rise with the largest excess. Keys drop
        # digits, so they compare differences from the last such excess of this group.
        if groups > 1:
            g, top, other_top = 1 - g, other_top, top
        rise, fall, best = RISE + 2 * g, FALL + 2 * g, least
        for t in range(n):
            state[EXCESS, t] = excess = state[EXCESS, t] - step * (K[i, t] - K[j, t])
            best = max(best, _key(excess - top - state[rise, t], t, mask))
        if steps == max_steps or idle == 2 * groups:
            return steps
        i, step = best & mask, zero
        top, diagonal, can_rise = state[EXCESS, i], state[DIAGONAL, i], state[rise, i] == 0

        # Find the j that gains most by falling as i rises.
        best = widest = least
        floor = epsilon * abs(diagonal) + tiny
        for t in range(n):
            slope = top - state[EXCESS, t] - state[fall, t]
            curvature = diagonal + state[DIAGONAL, t] - (K[i, t] + K[i, t])
            gain = slope * abs(slope) / (curvature if curvature > floor else floor)
            best, widest = max(best, _key(gain, t, mask)), max(widest, _key(slope, t, mask))
        j = widest & mask
        if not (can_rise and top - state[EXCESS, j] - state[fall, j] > tol):
            idle += 1
            continue
        j = best & mask

        bend = max(np.float64(K[i, i]) + K[j, j] - 2.0 * np.float64(K[i, j]), np.float64(floor))
        move = min((top - state[EXCESS, j]) / bend, upper[i] - beta[i], beta[j] - lower[j])
        # A variable that stops a rounding error short of its bound is on it.
        slack = 1e-14 * (abs(beta[i]) + abs(beta[j]) + move)
        beta[i] = upper[i] if upper[i] - beta[i] <= move + slack else beta[i] + move
        beta[j] = lower[j] if beta[j] - lower[j] <= move + slack else beta[j] - move
        state[rise, i], state[fall, i] = zero if beta[i] < upper[i] else never, zero
        state[fall, j], state[rise, j] = zero if beta[j] > lower[j] else never, zero
        step, steps, idle = real(move), steps + 1, 0


@compiled
def _extrapolate(
    K: Array, state: Array, beta: Array, lower: Array, upper: Array, group: Array,
    previous: Array, streak: int,
) -> int:  # fmt: skip
    """Nesterov's momentum: go on in the direction of the last period, which costs no row of K.

    `streak` counts the periods since a restart; its next value is returned. A period that lost
    ground is undone and restarts the momentum, so the objective still only falls.
    """
    n, real, gain = len(beta), K.dtype.type, 0.0
    for t in range(n):
        gain += (beta[t] - previous[t]) * (state[EXCESS, t] + state[PREVIOUS, t])
    undo = streak > 2 and not gain > 0
    momentum = max(0.0, (streak - 1) / (streak + 2))
    for t in range(n):
        value, excess = (previous[t], state[PREVIOUS, t]) if undo else (beta[t], state[EXCESS, t])
        beta[t] = value + momentum * (value - previous[t])
        state[EXCESS, t] = excess + real(momentum) * (excess - state[PREVIOUS, t])
        previous[t], state[PREVIOUS, t] = value, excess

    # Clip to the box. What that takes from a group's sum goes to the next variables that moved.
    for g in range((len(state) - 3) // 2):
        owed = 0.0
        for _ in range(2):
            for t in range(n):
                inside = (lower[t] <= beta[t]) & (beta[t] <= upper[t])
                if (group[t] == g) & (beta[t] != previous[t]) & ((owed != 0) | (not inside)):
                    wanted = beta[t] + owed if inside else beta[t]
                    value = min(max(wanted, lower[t]), upper[t])
                    change = real(value - beta[t])
                    beta[t], owed = value, wanted - value + (0.0 if inside else owed)
                    for s in range(n if change else 0):
                        state[EXCESS, s] -= change * K[t, s]
            if owed == 0:
                break
    return 1 if undo else streak + 1
