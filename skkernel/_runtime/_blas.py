"""How many threads a call may use, and a limit that holds BLAS at one thread meanwhile.

Threaded BLAS would compete with our threads, and round differently for each number of them.
"""

import functools
import os
import threading
from typing import Any

import joblib
from threadpoolctl import ThreadpoolController


@functools.cache
def _libraries(api: str = "blas") -> list[Any]:
    """Those that report a limit. Apple's Accelerate does not."""
    found = ThreadpoolController().select(user_api=api).lib_controllers
    return [library for library in found if library.num_threads]


_cores = functools.cache(joblib.cpu_count)  # unlike BLAS, it knows a container's quota


def _set_threads(counts: dict[Any, int]) -> None:
    for library, count in counts.items():
        # threadpoolctl ignores all but the thread that last set OpenBLAS's limit, until that one
        # lets go. A fit must be able to set and restore it from any thread, and hinder none.
        let_go = getattr(library, "clear_controlling_thread", lambda force: None)
        let_go(force=True)
        library.set_num_threads(count)
        let_go(force=False)


def _is_per_thread(library: Any) -> bool:
    return library.internal_api == "mkl" or getattr(library, "threading_layer", "") == "openmp"


def limit_this_thread() -> None:
    _set_threads(dict.fromkeys(filter(_is_per_thread, _libraries()), 1))


class _BlasLimit:
    """The first of concurrent calls sets a process-wide limit, and the last restores it."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.holders: dict[object, dict[Any, int]] = {}  # each with its own thread's limits
        self.shared: dict[Any, int] = {}

    def hold(self, holder: object) -> int:
        """Limit BLAS to one thread, and return how many threads the caller may use."""
        with self.lock:
            counts = {library: library.num_threads for library in _libraries()}
            own = {library: count for library, count in counts.items() if _is_per_thread(library)}
            if not self.holders:
                self.shared = {library: counts[library] for library in counts.keys() - own.keys()}
            self.holders[holder] = own
            _set_threads(dict.fromkeys(counts, 1))
            allowed = [*(self.shared | own).values()]
        # Without BLAS, the same limits reach us through scikit-learn's OpenMP.
        allowed = allowed or [library.num_threads for library in _libraries("openmp")]
        return min(max(filter(None, allowed), default=_cores()), _cores())

    def release(self, holder: object) -> None:
        with self.lock:
            if holder in self.holders:
                own = self.holders.pop(holder)
                _set_threads(own if self.holders else own | self.shared)

    def after_fork(self) -> None:
        """The threads that held the limit do not exist in the child."""
        if self.holders:
            _set_threads(self.shared)
        self.lock, self.holders = threading.Lock(), {}


LIMIT = _BlasLimit()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=LIMIT.after_fork)
