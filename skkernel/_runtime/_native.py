"""Functions in NumPy's notation, compiled by running them once on `Span`s.

It takes a tenth of numba's time, so nothing is cached on disk, and calls need no interpreter.
"""

import ctypes
import functools
import itertools
import struct
from collections.abc import Callable
from typing import Any

import numpy as np

from skkernel._runtime._threads import Workers


class Native:
    """Calls take C-ordered arrays of one or two dimensions, integers and floats.

    Arguments by keyword are constants of the machine code. Results are numbers or boolean arrays.
    No array that the function makes may be longer than the rows of its first argument.
    """

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function, self.compile = function, functools.cache(self._compile)

    def __call__(self, *arguments: Any, **constants: Any) -> list[Any]:
        loop, job, scratch = self._prepare(arguments, constants, 1)
        loop.call(ctypes.addressof(job), 0, 1, 0)
        numbers, size = struct.unpack_from(f"{len(loop.results)}d", job), arguments[0].shape[-1]
        return [
            scratch[kind, :size].view(bool) if isinstance(kind, int) else kind(number)
            for kind, number in zip(loop.results, numbers, strict=True)
        ]

    def share(
        self,
        workers: Workers,
        count: int,
        costs: tuple[float, float],
        report: Callable[[], None],
        *arguments: Any,
        **constants: Any,
    ) -> None:
        """function(*arguments, item=, thread=) for each item in range(count). See `Workers.run`."""
        threads = workers.threads_for(costs[0])
        loop, job, _scratch = self._prepare(arguments, constants | {"item": None}, threads)
        workers.run(loop, ctypes.addressof(job), count, *costs, report)

    def _prepare(self, arguments: Any, constants: dict[str, Any], threads: int) -> Any:
        kinds, words = list[Any](), list[Any]()
        for argument in arguments:
            if isinstance(argument, np.ndarray):
                assert argument.flags.c_contiguous
                kinds.append((argument.dtype, argument.ndim))
                words += argument.ctypes.data, argument.shape[-1]
            else:
                kinds.append((float if isinstance(argument, float) else int, 0))
                words.append(argument)
        loop = self.compile(tuple(kinds), *constants.items())
        # Rows are an odd number of cache lines long, so that they do not evict each other.
        shape = threads * loop.arrays, 64 * (arguments[0].shape[-1] // 8 + 1 | 1)
        scratch, address = aligned(shape)
        job = (ctypes.c_int64 * (len(words) + 3))()
        loop.layout.pack_into(job, 0, *words, address, shape[1], shape[1] * loop.arrays)
        return loop, job, scratch

    def _compile(self, kinds: tuple[Any, ...], *constants: tuple[str, Any]) -> Any:
        from skkernel._runtime._llvm import Function
        from skkernel._runtime._spans import Matrix, Span, Vector

        layout = (
            "".join("qq" if ndim else "d" if kind is float else "q" for kind, ndim in kinds) + "qqq"
        )
        results, arrays = list[Any](), itertools.count()

        def write(code: Any, job: Any, first: Any, last: Any, thread: Any) -> None:
            words = (job.array(letter)[i] for i, letter in enumerate(layout))
            arguments = [
                (Vector, Matrix)[ndim - 1](next(words).array(kind), next(words))
                if ndim
                else next(words)
                for kind, ndim in kinds
            ]
            scratch, row, share = words
            code.scratch = lambda number=None: (
                scratch + thread * share + row * (next(arrays) if number is None else number)
            )
            if "item" in (options := dict(constants)):
                with code.range(first, last) as options["item"]:
                    self.function(*arguments, **options, thread=thread)
                return
            for i, result in enumerate(self.function(*arguments, **options)):
                if isinstance(result, Span):
                    results.append(next(arrays))
                    Vector(code.scratch(results[-1]).array(np.int8), result.size)[:] = (
                        result.astype(np.int8)
                    )
                else:
                    results.append(float if result.dtype.kind == "f" else int)
                    job.array(float)[i] = result.astype(float)

        loop: Any = Function(write, 4)
        loop.layout, loop.arrays, loop.results = struct.Struct(layout), next(arrays), results
        return loop


def aligned(shape: tuple[int, int]) -> tuple[Any, int]:
    """Bytes that start on a cache line, so that vectors straddle none; and their address."""
    memory = np.empty(shape[0] * shape[1] + 64, np.uint8)
    skip = -(address := memory.ctypes.data) % 64
    return memory[skip : skip - 64].reshape(shape), address + skip
