"""A progress bar that follows the KKT violation down to the tolerance."""

import math
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

Report = Callable[[int, float], None]


def silent(task: int, violation: float) -> None:
    pass


@contextmanager
def progress(verbose: int, tasks: int, tol: float, label: str) -> Iterator[Report]:
    """Yield report(task, violation). A violation of 0 marks the task as done."""
    if not verbose:
        yield silent
        return
    from tqdm.auto import tqdm

    class Bar(tqdm):
        monitor_interval = 0  # tqdm's monitor thread would outlive the fit

    first: dict[int, float] = {}
    done = [0.0] * tasks
    lock = threading.Lock()

    def report(task: int, violation: float) -> None:
        with lock:
            share = float(violation <= tol)
            if tol < violation < math.inf:
                start = first.setdefault(task, violation)
                share = math.log(start / violation) / math.log(start / tol)
                bar.set_postfix_str(f"violation {violation:.2g}", refresh=False)
            step = max(0.0, share - done[task])
            done[task] += step
            bar.update(min(step, tasks - bar.n))

    layout = "{l_bar}{bar}| {elapsed}{postfix}"
    with Bar(total=tasks, desc=label, bar_format=layout, miniters=0) as bar:
        yield report
