"""A progress bar that follows the duality gap and the KKT violation down to the tolerance."""

import math
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

Report = Callable[..., None]
"""report(task, violation, gap, span), of which the last two are optional.

A violation of 0 marks the task as done, and an infinite one only shows that time has passed. `gap`
computes the relative duality gap. `span` is the part of the task that this solve stands for.
"""


def silent(*arguments: object, **options: object) -> None:
    pass


def _share_done(first: float, violation: float, tol: float, gap: float | None) -> float:
    """How much of a solve's time has passed, since it began at the violation `first`.

    A quarter goes to finding the support vectors, which closes most of the gap but leaves the
    violation as it was. Then both fall geometrically. The rest is for the check in float64.
    """
    refined = max(0.0, math.log(first / violation)) / math.log(first / tol)
    if gap is None:
        return 0.8 * refined
    least = min(tol, 1) / 10
    gap = min(max(gap, least), 1)
    return 0.27 * (1 - gap) ** 0.4 + 0.53 * max(refined, math.log(gap) / math.log(least))


@contextmanager
def progress(
    verbose: int, tasks: int, tol: float, label: str, max_time: float | None = None
) -> Iterator[Report]:
    """Yield a `Report`. With a `max_time`, the bar is at least as far on as the clock."""
    if not verbose:
        yield silent
        return
    from tqdm.auto import tqdm

    class Bar(tqdm):
        monitor_interval = 0  # tqdm's monitor thread would outlive the fit

    first: dict[object, float] = {}
    next_gap = 0.0
    done, total, start, lock = [0.0] * tasks, 0.0, time.time(), threading.Lock()

    def report(
        task: int,
        violation: float,
        gap: Callable[[], float | None] = lambda: None,
        span: tuple[float, float] = (0, 1),
    ) -> None:
        nonlocal total, next_gap
        with lock:
            share = 0.0 if violation else 1.0
            if tol < violation < math.inf:
                found, now = None, time.perf_counter()
                # A gap may need a copy from a GPU, so gaps get a twentieth of the time at most.
                if now > next_gap:
                    found = gap()
                    next_gap = now + 20 * (time.perf_counter() - now)
                share = _share_done(
                    first.setdefault((task, span), violation), violation, tol, found
                )
                bar.set_postfix_str(f"violation {violation:.2g}", refresh=False)
            step = max(0.0, span[0] + share * (span[1] - span[0]) - done[task])
            done[task], total = done[task] + step, total + step
            elapsed = (time.time() - start) / (max_time or math.inf)
            bar.update(min(max(total, elapsed * tasks), tasks) - bar.n)

    layout = "{l_bar}{bar}| {elapsed}<{remaining}{postfix}"
    with Bar(total=tasks, desc=label, bar_format=layout, miniters=0, smoothing=0) as bar:
        yield report
