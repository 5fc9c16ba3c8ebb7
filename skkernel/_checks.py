"""Checks of single arguments, whose errors name the value and what is allowed; and warnings."""

import math
import os
import sys
import warnings
from collections.abc import Collection
from dataclasses import dataclass
from numbers import Integral, Real
from types import FrameType

import numpy as np


@dataclass(frozen=True)
class Interval:
    """The numbers from `low` to `high`; `ends` tells which ends belong, as in "[)"."""

    low: float = -math.inf
    high: float = math.inf
    ends: str = "()"
    integer: bool = False

    def __contains__(self, value: object) -> bool:
        # The plain types come first, since the abstract ones are slow to test for.
        if not isinstance(value, (int, Integral) if self.integer else (float, int, Real)):
            return False
        try:
            number = float(value)
        except OverflowError:
            return False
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
PENALTY = Interval(0, ends="(]")
SHARE = Interval(0, 1, "(]")
NATURAL = Interval(0, ends="[)", integer=True)
COUNT = Interval(1, ends="[)", integer=True)
BOOLEAN = (False, True)


def check(name: str, value: object, allowed: Allowed) -> None:
    """Raise a ValueError unless `value` is in the interval or among the options."""
    if (isinstance(value, str | float | int | None) or np.isscalar(value)) and value in allowed:
        return
    wanted = allowed if isinstance(allowed, Interval) else f"one of {', '.join(map(repr, allowed))}"
    raise ValueError(f"{name} must be {wanted}; got {value!r}.")


def check_jobs(n_jobs: object) -> None:
    if n_jobs is not None and not (isinstance(n_jobs, Integral) and n_jobs != 0):
        raise ValueError(f"n_jobs must be None or an integer other than 0; got {n_jobs!r}.")


def warn(message: str, category: type[Warning] = UserWarning) -> None:
    """Warn from the line that called into this package."""
    package, level = os.path.dirname(__file__) + os.sep, 1
    frame: FrameType | None = sys._getframe()
    while frame and frame.f_code.co_filename.startswith(package):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, category, stacklevel=level)
