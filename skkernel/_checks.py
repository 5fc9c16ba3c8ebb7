"""Checks of single arguments, with errors that name the argument, the value and what is allowed."""

import math
from collections.abc import Collection
from dataclasses import dataclass
from numbers import Integral, Real

import numpy as np


@dataclass(frozen=True)
class Interval:
    """The numbers from `low` to `high`; `ends` tells which ends belong, as in "[)"."""

    low: float = -math.inf
    high: float = math.inf
    ends: str = "()"
    integer: bool = False

    def __contains__(self, value: object) -> bool:
        if not isinstance(value, Integral if self.integer else Real):
            return False
        number = float(value)  # type: ignore[arg-type]
        return (
            self.low < number < self.high
            or (number == self.low and self.ends[0] == "[")
            or (number == self.high and self.ends[1] == "]")
        )

    def __str__(self) -> str:
        kind = "an integer" if self.integer else "a number"
        return f"{kind} in {self.ends[0]}{self.low:g}, {self.high:g}{self.ends[1]}"


Allowed = Interval | Collection[str | bool | None]

REAL = Interval()
POSITIVE = Interval(0)
NON_NEGATIVE = Interval(0, ends="[)")
NATURAL = Interval(0, ends="[)", integer=True)
COUNT = Interval(1, ends="[)", integer=True)
BOOLEAN = (False, True)


def check(name: str, value: object, allowed: Allowed) -> None:
    """Raise a ValueError unless `value` is in the interval or among the options."""
    if (value is None or np.isscalar(value)) and value in allowed:
        return
    wanted = allowed if isinstance(allowed, Interval) else f"one of {', '.join(map(repr, allowed))}"
    raise ValueError(f"{name} must be {wanted}; got {value!r}.")
