"""Functions in NumPy's notation, compiled by running them once on `Span`s.

The function sees an array as a `Vector` or a `Matrix` of `_spans.py`, and a number as a `Value` of
`_llvm.py`; those two files say how to write it. It is compiled anew for each combination of types
and constants. That takes a tenth of numba's time, so nothing is cached on disk.
"""

import ctypes
import functools
import itertools
import struct
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from skkernel._runtime._threads import Workers

LINE = 64  # bytes in a cache line
LETTERS = {int: "q", float: "d"}


class Native:
    """Calls take C-ordered arrays of one or two dimensions, integers, floats, and tuples of those.

    Arguments by keyword are constants of the machine code. Results are tuples of numbers.
    The first argument starts with an array, and no array that the function makes may be longer
    than the rows of that one.
    """

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function, self.compile = function, functools.cache(self._compile)

    def __call__(self, *arguments: Any, **constants: Any) -> Any:
        words: list[Any] = []
        compiled = self.compile(_flatten(arguments, words), False, **constants)
        job, _scratch = _job(compiled, words, 1)
        self.run(compiled, ctypes.addressof(job))
        return _unflatten(compiled.result, iter(compiled.result_layout.unpack_from(job)))

    def run(self, compiled: Any, job: int) -> None:
        """The part of a call that is without the interpreter's lock."""
        compiled.call(job, 0, 1, 0)

    def share(
        self, workers: Workers, items: int, cost: float, *arguments: Any, **options: Any
    ) -> None:
        """function(*arguments, item, thread) for each item in range(items), on several threads.

        The options are those of `Workers.run`.
        """
        words: list[Any] = []
        compiled = self.compile(_flatten(arguments, words), True)
        job, _scratch = _job(compiled, words, workers.threads_for(cost))
        workers.run(compiled, ctypes.addressof(job), items, cost, **options)

    def _compile(self, types: Any, shared: bool, **constants: Any) -> Any:
        from skkernel._runtime._llvm import Function
        from skkernel._runtime._spans import Matrix, Vector

        letters, returned = list[str](), list[str]()  # the `struct` formats of job and result
        results: list[Any] = []
        arrays = itertools.count()

        def read(job: Any, kind: Any) -> Any:
            """The next argument in the job: the inverse of `_flatten`."""
            if kind in (int, float):
                letters.append(LETTERS[kind])
                return job.array(kind)[len(letters) - 1]
            if isinstance(kind[0], np.dtype):
                dtype, ndim = kind
                return (Vector, Matrix)[ndim - 1](read(job, int).array(dtype), read(job, int))
            return getattr(kind[0], "_make", tuple)(read(job, each) for each in kind[1:])

        def store(job: Any, result: Any) -> Any:
            """Put the next result over the start of the job, and return its type."""
            if isinstance(result, tuple | list):
                return type(result), *[store(job, each) for each in result]
            kind = float if result.dtype.kind == "f" else int
            job.array(kind)[len(returned)] = result.astype(kind)
            returned.append(LETTERS[kind])
            return kind

        def write(code: Any, job: Any, first: Any, last: Any, thread: Any) -> None:
            arguments = read(job, types)
            scratch, row, share = read(job, (tuple, int, int, int))
            code.scratch = lambda: scratch + thread * share + row * next(arrays)
            if shared:
                with code.range(first, last) as item:
                    self.function(*arguments, item, thread)
                return
            results.append(store(job, self.function(*arguments, **constants)))

        compiled: Any = Function(write, 4)
        compiled.layout = struct.Struct("".join(letters))
        compiled.result_layout = struct.Struct("".join(returned))
        compiled.arrays, compiled.result = next(arrays), results and results[0]
        return compiled


def _flatten(argument: Any, words: list[Any]) -> Any:
    """Append the words that stand for an argument, and return its type."""
    if isinstance(argument, np.ndarray):
        if not (argument.flags.c_contiguous and argument.dtype.isnative):
            raise TypeError("Compiled code needs arrays in C order and native byte order.")
        words += argument.ctypes.data, argument.shape[-1]
        return argument.dtype, argument.ndim
    if isinstance(argument, tuple):
        return type(argument), *[_flatten(each, words) for each in argument]
    words.append(argument)
    return float if isinstance(argument, float) else int


def _unflatten(kind: Any, numbers: Iterator[Any]) -> Any:
    if not isinstance(kind, tuple):
        return next(numbers)
    return getattr(kind[0], "_make", tuple)([_unflatten(each, numbers) for each in kind[1:]])


def _job(compiled: Any, words: list[Any], threads: int) -> tuple[Any, Any]:
    """The arguments in memory; and the scratch memory, which the caller must keep meanwhile."""
    # Rows are an odd number of cache lines long, so that they do not evict each other.
    row = LINE * (8 * words[1] // LINE + 1 | 1)
    scratch, address = aligned((threads * compiled.arrays, row))
    job = (ctypes.c_int64 * (len(words) + 3))()
    compiled.layout.pack_into(job, 0, *words, address, row, row * compiled.arrays)
    return job, scratch


def aligned(shape: tuple[int, int]) -> tuple[Any, int]:
    """Bytes that start on a cache line, so that vectors straddle none; and their address."""
    memory = np.empty(shape[0] * shape[1] + LINE, np.uint8)
    address = memory.ctypes.data
    skip = -address % LINE
    return memory[skip : skip - LINE].reshape(shape), address + skip
