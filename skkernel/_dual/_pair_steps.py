"""Sequential minimal optimisation on a stored matrix, with momentum. Importing this loads llvmlite.

These functions are compiled by `Native`: their arrays are `Span`s, and their loops are `Code`'s.
"""

from typing import Any

import numpy as np

from skkernel._dual._passes import Variables, by_group
from skkernel._runtime._native import Native
from skkernel._runtime._operand import reduce
from skkernel._runtime._spans import Span, assign, empty

PERIOD = 64  # steps between two extrapolations, each of which costs about ten


class State:
    """The variables of a problem, and what a step needs of them in the precision of K."""

    def __init__(self, K: Any, point: Variables, groups: int) -> None:
        _, beta, self.lower, self.upper, group = point
        self.code, self.K, self.beta, self.real = beta.code, K, beta, K.memory.dtype
        self.members = [group == g for g in range(groups)]
        self.diagonal = Span(beta.size, self.real, lambda t: K[t.start][t.start], lanes=0).copy()
        # The negative gradient less its offset, which keeps it small; and both a period ago.
        self.excess, self.last_excess = empty(beta.size, self.real), empty(beta.size, self.real)
        self.last_beta = empty(beta.size)


def smo(K: Any, point: Variables, tol: Any, max_steps: Any, *, groups: int) -> tuple[Any]:
    """Bring the violation within `tol`, in place, and return the number of steps that it took.

    If plain steps do not end soon, momentum joins them.
    """
    neg_gradient, beta, lower, upper, group = point
    code, state = beta.code, State(K, point, groups)
    now, start = code.locals(steps=0, streak=0, longest=0), empty(beta.size)
    with code.loop() as finish:
        free = (lower < beta) & (beta < upper)
        tops = [np.where(free & each, neg_gradient, -np.inf).max() for each in state.members]
        offset = by_group(group, [np.where(top > -np.inf, top, 0) for top in tops])
        excess = (neg_gradient - offset).astype(state.real)
        assign((state.excess, excess), (state.last_excess, excess))
        assign((start, beta), (state.last_beta, beta))

        now.streak = now.longest = 0
        with code.loop() as stop:
            period = np.where(now.steps > 0, PERIOD, np.maximum(beta.size, 2 * PERIOD))
            wanted = np.minimum(period, max_steps - now.steps)
            done = _pair_steps(state, tol, wanted)
            now.steps += done
            stop((done < wanted) | (now.steps == max_steps))
            now.longest = np.maximum(now.longest, now.streak)
            now.streak = _extrapolate(state, now.streak)
        with code.when(now.longest < 2):
            neg_gradient[:] = state.excess.astype(float) + offset
        finish(now.longest < 2)

        # Momentum magnifies the rounding errors of the state: work it out anew, and go on.
        with code.range(0, beta.size) as t, code.when(abs(beta[t] - start[t]) > 0):
            neg_gradient[:] = neg_gradient - (beta[t] - start[t]) * K[t].astype(float)
        finish(now.steps == max_steps)
    return (now.steps,)


def _pair_steps(state: State, tol: Any, max_steps: Any) -> Any:
    """Move pairs of variables chosen by second-order gain (Fan, Chen and Lin, 2005).

    The groups take turns. Returns the number of steps.
    """
    code, K, excess, diagonal = state.code, state.K, state.excess, state.diagonal
    beta, lower, upper, info = state.beta, state.lower, state.upper, np.finfo(state.real)
    zero, never = (code.value(value, state.real) for value in (0.0, np.inf))
    # For each group, 0 where one of its variables can rise (fall), and inf elsewhere.
    barriers = [
        [np.where(member & can, zero, never).copy() for can in (beta < upper, beta > lower)]
        for member in state.members
    ]
    now = code.locals(steps=0, idle=0, i=0, j=0, step=zero)
    with code.loop() as stop:
        for rise, fall in barriers:
            # Apply the last step, and find the i that can rise with the largest excess.
            moved = excess.updated(excess - now.step * (K[now.i] - K[now.j]))
            ((top, i),) = reduce((np.argmax, moved - rise))
            stop(now.steps == max_steps)

            # Find the j that gains most by falling as i rises.
            slope = top - (excess + fall)
            floor = float(info.eps) * abs(diagonal[i]) + 10 * float(info.tiny)
            curvature = np.maximum(K[i] * -2 + (diagonal[i] + diagonal), floor)
            gain = slope * abs(slope) / curvature
            (_, j), violation = reduce((np.argmax, gain), (np.maximum, slope))
            now.step, now.idle = zero, now.idle + 1
            with code.when(violation.astype(float) > tol):
                ii, jj, ij = (each.astype(float) for each in (diagonal[i], diagonal[j], K[i][j]))
                best = slope[j].astype(float) / np.maximum(ii + jj - 2 * ij, floor.astype(float))
                room = upper[i] - beta[i], beta[j] - lower[j]
                move = np.maximum(np.minimum(best, np.minimum(*room)), 0)
                # A variable that stops a rounding error short of its bound is on it.
                reach = move + 1e-14 * (abs(beta[i]) + abs(beta[j]) + move)
                beta[i] = np.where(room[0] <= reach, upper[i], beta[i] + move)
                beta[j] = np.where(room[1] <= reach, lower[j], beta[j] - move)
                rise[i], fall[i] = np.where(room[0] <= reach, never, zero), zero
                fall[j], rise[j] = np.where(room[1] <= reach, never, zero), zero
                now.i, now.j, now.step = i, j, move.astype(state.real)
                now.steps, now.idle = now.steps + 1, 0
            stop(now.idle == len(barriers))
    return now.steps


def _extrapolate(state: State, streak: Any) -> Any:
    """Nesterov's momentum: go on in the direction of the last period, which costs no row of K.

    `streak` counts the periods since a restart; its next value is returned. A period that lost
    ground is undone and restarts the momentum, so the objective still only falls.
    """
    code, beta, last_beta = state.code, state.beta, state.last_beta
    excess, last_excess = state.excess, state.last_excess
    undo = (streak > 2) & ~(((beta - last_beta) * (excess + last_excess).astype(float)).sum() > 0)
    momentum = np.maximum(streak - 1, 0).astype(float) / (streak + 2).astype(float)
    kept_beta, kept_excess = np.where(undo, last_beta, beta), np.where(undo, last_excess, excess)
    assign(
        (beta, kept_beta + momentum * (kept_beta - last_beta)),
        (excess, kept_excess + momentum.astype(state.real) * (kept_excess - last_excess)),
        (last_beta, kept_beta),
        (last_excess, kept_excess),
    )

    # Clip to the box. What that takes from a group's sum goes to the next variables that moved.
    for member in state.members:
        (moved,) = (member & (abs(beta - last_beta) > 0)).nonzero()
        # The step should add up to 0. Momentum would pile up its rounding.
        now = code.locals(owed=np.where(member, last_beta - beta, 0).sum())
        with code.range(0, 2), code.range(0, moved.size) as k:
            t = moved[k]
            value, lower, upper = beta[t], state.lower[t], state.upper[t]
            inside = (lower <= value) & (value <= upper)
            with code.when(~inside | (abs(now.owed) > 0)):
                wanted = np.where(inside, value + now.owed, value)
                beta[t] = clipped = np.clip(wanted, lower, upper)
                now.owed = wanted - clipped + np.where(inside, 0, now.owed)
                with code.when(abs(clipped - value) > 0):
                    excess[:] = excess - (clipped - value).astype(state.real) * state.K[t]
    return np.where(undo, 1, streak + 1)


run_smo = Native(smo)
