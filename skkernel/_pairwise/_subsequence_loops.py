"""The compiled loops of the subsequence kernel. Import it on first use.

Each call reads the letters from `first` to `last` of strings that lie end to end, string r
between bounds[r] and bounds[r + 1]. `state` carries an unfinished string to the next call.
"""

import signal
import threading
from collections.abc import Callable
from typing import Any

import numpy as np

from skkernel._data import Array
from skkernel._runtime._compile import compiled


def _uninterrupted(function: Callable[..., None]) -> Callable[..., None]:
    """The compiled function, for which Ctrl-C waits.

    A call may compile. LLVM then calls back into Python, where a KeyboardInterrupt would be lost
    and would leave numba without its code.
    """
    loop = compiled(function)

    def call(*arguments: Any) -> None:
        handler, pending = signal.getsignal(signal.SIGINT), []
        if not callable(handler) or threading.current_thread() is not threading.main_thread():
            return loop(*arguments)
        signal.signal(signal.SIGINT, lambda *received: pending.append(received))
        try:
            return loop(*arguments)
        finally:
            signal.signal(signal.SIGINT, handler)
            if pending:
                handler(*pending[0])

    return call


@_uninterrupted
def interleave(letters: Array, start: Array, stop: Array, out: Array) -> None:
    """out[j, c] = letter j of string c."""
    for c in range(len(start)):
        for j in range(stop[c] - start[c]):
            out[j, c] = letters[start[c] + j]


@_uninterrupted
def subsequence_pairs(
    s: Array,
    bounds: Array,
    first: int,
    last: int,
    state: Array,
    t: Array,
    slots: tuple[int, ...],
    decay: float,
    tiny: float,
    out: Array,
) -> None:
    """out[r, c] = Σ decay ** gaps over the pairs of equal subsequences of k letters.

    t interleaves len(slots) strings: a tuple's length is a constant to the compiler, and the loops
    vectorise only with one. s has one column for all those strings, or one for each.
    After i letters of s, prefix[l][j] sums over the pairs of l letters within s[:i] and t[:j],
    counting gaps up to those ends. `tiny` stands in for 0, to keep slow subnormals out.
    """
    width, k = len(slots), len(state) - 1
    zero, lanes, size = out.dtype.type(0), np.uint64(width), np.uint64(len(t))
    # Rows of one matrix would look as if they overlapped, and the loop would not vectorise.
    prefix = [state[length].copy() for length in range(k + 1)]
    ending = np.zeros(len(t) + width, out.dtype)  # the part that uses the current letter of s
    letter = np.empty(len(t), out.dtype)
    total = prefix[k]
    for r in range(len(bounds) - 1):
        if bounds[r] >= last or bounds[r + 1] <= first:
            continue
        for length in range(k + 1 if bounds[r] >= first else 0):
            prefix[length].fill(0 if length else 1)
        for i in range(max(first, bounds[r]), min(last, bounds[r + 1])):
            for q in range(width):
                letter[q] = s[i, min(q, s.shape[1] - 1)]
            for q in range(size - lanes):
                letter[q + lanes] = letter[q]
            longest = prefix[k - 1]
            for q in range(size):
                total[q] += longest[q] if t[q] == letter[q] else zero
            for length in range(k - 1, 0, -1):  # downwards, so that `shorter` is still the old one
                shorter, current = prefix[length - 1], prefix[length]
                for q in range(size):
                    run = decay * ending[q] + (shorter[q] if t[q] == letter[q] else tiny)
                    ending[q + lanes] = run
                    current[q + lanes] = decay * current[q + lanes] + run
        for c in range(out.shape[1]):
            value = 0.0
            for q in range(c, len(t), width):
                value += total[q]
            out[r, c] = value if value * value > tiny else 0
    for length in range(k + 1):
        for q in range(state.shape[1]):
            state[length, q] = prefix[length][q]


@_uninterrupted
def subsequence_features(
    letters: Array,
    bounds: Array,
    first: int,
    last: int,
    state: Array,
    size: int,
    decay: float,
    out: Array,
) -> None:
    """out[r, u] += Σ decay ** gaps over the occurrences of word u. Letters ≥ size are only gaps.

    Word u of l letters, followed by letter a, is word a * size ** l + u. state[l, u] is the same
    sum for a shorter word, with gaps counted up to the current letter.
    """
    k = len(state)
    for r in range(len(bounds) - 1):
        if first <= bounds[r] < last:
            state.fill(0)
            state[0, 0] = 1
        for i in range(max(first, bounds[r]), min(last, bounds[r + 1])):
            words = state.shape[1]
            for length in range(k - 1, -1, -1):
                longer = out[r] if length == k - 1 else state[length + 1]
                if letters[i] < size:
                    offset = np.uint64(letters[i] * words)
                    for u in range(np.uint64(words)):
                        longer[offset + u] += state[length, u]
                for u in range(np.uint64(words if length else 0)):
                    state[length, u] *= decay
                words //= size
