"""A profile's Gram matrix and gradient on dense vectors, without the fixed cost of a `Formula`.

The profile runs in every call, so whatever it reads is up to date. But it only puts its steps and
their numbers on a `Tape`, which takes microseconds. The steps select the machine code, and the
numbers are its arguments.
"""

import copy
import math
from typing import Any

import numpy as np

from skkernel._data import Array
from skkernel._pairwise._expression import (
    CONSTANT,
    PARAMETER,
    PROBE,
    STATISTIC,
    Expression,
    Symbol,
    Traced,
    evaluate,
)
from skkernel._pairwise._statistics import SUMS
from skkernel._runtime._costs import CALL
from skkernel.kernels._scope import Scope, is_ours

FORMULA_COST = 400 * CALL  # the fixed cost of a gradient by a `Formula`, which is quicker per entry

_loops: dict[Any, Any] = {}  # by profile and steps; None for those that need a `Formula`


def with_gradient(kernel: Any, X: Array) -> tuple[Array, Array] | None:
    """The Gram matrix and its gradient, or None if they are left to a `Formula`."""
    try:
        tape = Tape(kernel)
    except Exception:  # a true fault comes again when the profile meets arrays
        return None
    if tape.scales == 1 and len(X) * X.size / 2 > FORMULA_COST:  # it mirrors half the entries
        return None
    kernel._statistic().check(X, tape.scales)
    key = type(kernel).profile, kernel.statistic, tape.output, tape.scales, *tape.free, *tape.steps
    if (loop := _loops.get(key)) is None and key not in _loops:
        loop = _loops[key] = _checked_loop(kernel, tape, X.shape[1])
    if loop is None:
        return None
    out = loop(X, [np.array(tape.numbers)])
    if tape.scales == 1 and not is_ours(kernel.profile) and not _agrees(kernel, X, out[0]):
        return None
    return out[0], out[1:].transpose(1, 2, 0)


@np.errstate(all="ignore")
def _agrees(kernel: Any, X: Array, K: Array) -> bool:
    """Whether one entry is right. What a profile does only to arrays may change between calls."""
    statistic = SUMS[kernel.statistic].term(X[:1], X[-1:]).sum(axis=1)
    return math.isclose(Scope(X).twin(kernel).profile(statistic)[0], K[0, -1], abs_tol=1e-300)


class Tape:
    """One run of a kernel's profile.

    Attributes
    ----------
    steps, output : the steps, of which the first is the statistic, and the result's position.
    numbers : the parameters, then the constants.
    free : where the parameters of theta are among the numbers.
    scales : the length of a parameter with a value for each feature, or else 1. Each constant is
        repeated as often, since the loop adds the feature's position to that of a number.
    """

    def __init__(self, kernel: Any) -> None:
        self.steps: list[Any] = [(STATISTIC, (0,))]
        self.numbers: list[float] = []
        self.free: list[int] = []
        self.scales = 1
        twin = object.__new__(type(kernel))  # `copy.copy` is slower
        twin.__dict__ = state = vars(kernel).copy()
        for name in kernel._tunable_names():
            given = state[name]  # a KeyError if it is behind a property
            values = [given] if type(given) is float else np.array(given, float).ravel().tolist()
            if max(values) > 0 and not isinstance(state[name + "_bounds"], str):
                self.free.append(len(self.numbers))
            elif len(values) == 1:  # a fixed number stays one, so the profile may branch on it
                state[name] = values[0] if isinstance(given, np.floating) else given
                continue
            self.scales = max(self.scales, len(values))
            if self.scales > 1 and (self.numbers or min(values) <= 0):
                raise TypeError("A vector must be positive, and the loop's only parameter.")
            state[name] = Recorded(self, len(self.steps))
            self.steps.append((PARAMETER, (len(self.numbers),)))
            self.numbers += values
        self.output = twin.profile(Recorded(self, 0)).position

    def expression(self) -> Expression:
        """The steps as `GradientLoop` takes them, with all factors of the statistic in one."""
        steps, statistic = self.steps.copy(), Symbol(STATISTIC)

        def replay(position: int, value: Any) -> Any:
            def read(kind: str, number: Any) -> Any:
                return {STATISTIC: value, CONSTANT: number}.get(kind, Symbol(kind, value=number))

            return evaluate(steps[: position + 1], [position], read)[0]

        if self.scales > 1:
            weighted = self._weighted_step()
            factor = replay(weighted, 1.0)
            steps[weighted] = (lambda distance: distance * factor), (0,)
        return Expression([replay(self.output, statistic)])

    def _weighted_step(self) -> int:
        """The last step that is the statistic (step 0) times a function of the vector (step 1)."""
        varying, last = self._dependents({0}), 0
        for i, (operation, used) in enumerate(self.steps):
            divides = operation is np.divide and used[0] == last
            multiplies = divides or operation in (np.multiply, np.negative)
            if multiplies and [a for a in used if a in varying] == [last]:
                last = i
        if self.output in self._dependents({0, 1}, but=last):
            raise TypeError("The statistic or the vector has another use.")
        return last

    def _dependents(self, found: set[int], but: int | None = None) -> set[int]:
        """These steps, and all that depend on them other than through step `but`."""
        for i, (operation, used) in enumerate(self.steps):
            if i != but and not isinstance(operation, str) and found.intersection(used):
                found.add(i)
        return found


class Recorded(Traced):
    """Stands for an array or a parameter, as the position of its step."""

    def __init__(self, tape: Tape, position: int) -> None:
        self.tape, self.position = tape, position

    def copy(self) -> "Recorded":
        return Recorded(self.tape, self.position)

    def apply(self, operation: Any, *arguments: Any) -> "Recorded":
        tape, steps, numbers, used = self.tape, self.tape.steps, self.tape.numbers, []
        for each in arguments:
            if type(each) is Recorded:
                used.append(each.position)
                continue
            used.append(len(steps))
            if operation is np.power and len(used) == 2 and each % 0.5 == 0:
                steps.append((CONSTANT, (float(each),)))  # to be expanded into products
            else:
                steps.append((PARAMETER, (len(numbers),)))
                numbers += [float(each)] * tape.scales
        steps.append((operation, tuple(used)))
        return Recorded(tape, len(steps) - 1)


def _checked_loop(kernel: Any, tape: Tape, width: int) -> Any:
    """The machine code, or None if it differs from the kernel, as it may if a profile tests types.

    They are compared at random parameters, since at values such as 1 a difference may not show.
    """
    from skkernel._pairwise._direct import GradientLoop

    random, kernel = np.random.default_rng(0), copy.copy(kernel)
    rows = PROBE[:, None] * random.random((len(PROBE), width)) / width
    for name, value in kernel._free().items():
        vars(kernel)[name] = random.uniform(0.5, 1, value.shape)[()]
    try:
        loop = GradientLoop(tape.expression(), kernel.statistic, tape.free, tape.scales > 1)
        if (trial := Tape(kernel)).steps != tape.steps:
            return None
        got, wanted = loop(rows, [np.array(trial.numbers)])[0], kernel._matrix(rows)
    except Exception:  # a step cannot be compiled, or a `Formula` will name the fault
        return None
    return loop if np.allclose(got, wanted, rtol=1e-9, atol=1e-12) else None
