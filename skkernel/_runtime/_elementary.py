"""Elementary functions from arithmetic and bit operations alone, so that they vectorise.

Each is accurate to a few units in the last place, and keeps NaN and infinity.
"""

import functools
import math
from typing import Any

import numpy as np
from numpy.polynomial import Chebyshev, Polynomial

LN2 = math.log(2)


@functools.cache
def _series(function: str, itemsize: int) -> list[Any]:
    """A Taylor series, cut to the fewest terms that the precision needs on its interval."""
    if function != "log2":  # (2 ** r − 1) / r; tanh adds no 1 to it, and needs a term more
        taylor = [LN2**k / math.factorial(k) for k in range(1, 20)]
        interval, degree = [-0.5, 0.5], {4: 4, 8: 10}[itemsize] + (function == "tanh")
    else:  # log2((1 + s) / (1 − s)) / s, in powers of s²
        taylor = [2 / LN2 / (2 * k + 1) for k in range(14)]
        interval, degree = [0, 0.03], {4: 3, 8: 7}[itemsize]
    short = Polynomial(taylor).convert(interval, Chebyshev).cutdeg(degree)
    return short.convert(kind=Polynomial).coef.tolist()


def _horner(function: str, x: Any) -> Any:
    coefficients = reversed(_series(function, x.dtype.itemsize))
    return functools.reduce(lambda total, c: total * x + c, coefficients)


def _exp2_factors(x: Any) -> tuple[Any, Any]:
    """2 ** k and r = x − k, for the integer k nearest to x."""
    info = np.finfo(x.dtype)
    bias = info.maxexp - 1
    x = np.clip(x, -bias, bias + 1)  # these two exponents are those of 0 and of infinity
    shift = 2.0**info.nmant + bias  # adding it leaves k + bias in the lowest bits
    shifted = x + shift
    r = x - (shifted - shift)
    power = (shifted.view(f"i{x.dtype.itemsize}") << info.nmant).view(x.dtype)
    return power, r


def exp2(x: Any) -> Any:
    power, r = _exp2_factors(x)
    return power * (r * _horner("exp2", r) + 1)


def tanh(x: Any) -> Any:
    power, r = _exp2_factors(np.minimum(x, 20) * (2 / LN2))
    expm1 = power * (r * _horner("tanh", r)) + (power - 1)
    return expm1 / (expm1 + 2)


def log2(x: Any) -> Any:
    info, integer = np.finfo(x.dtype), f"i{x.dtype.itemsize}"
    bits, root_half = x.view(integer), int(np.array(0.5**0.5, x.dtype).view(integer))
    k = (bits - root_half) >> info.nmant
    m = (bits - (k << info.nmant)).view(x.dtype)  # x = m * 2 ** k, with √½ ≤ m < √2
    s = (m - 1) / (m + 1)
    result = s * _horner("log2", s * s) + k.astype(x.dtype)
    result = np.where(x < math.inf, result, x)
    return np.where(x > 0, result, np.where(x == 0, x - math.inf, math.nan))


def log1p(x: Any) -> Any:
    rounded = 1 + x
    lost = np.where(abs(x) < 0.5, (x - (rounded - 1)) / rounded, 0)
    return log2(rounded) * LN2 + lost


ELEMENTARY = {np.exp2: exp2, np.tanh: tanh, np.log2: log2, np.log1p: log1p}
