"""The scores that a search has found so far, from which a warm one goes on."""

import functools
import math
from collections.abc import Callable
from dataclasses import astuple
from itertools import chain
from typing import Any

from skkernel._model._fingerprint import fingerprint
from skkernel._search._folds import Search, Split, Task
from skkernel._search._results import Outcome

# The machine's arguments that change no score.
NEUTRAL = "max_time", "warm_start", "cache_size", "device"

Key = tuple[str, str, float]
"""The fingerprints of a candidate's other parameters and of a split, and its C."""
Paths = list[list[Outcome | None]]
"""The outcome of each task's values of C; None where the time ran out."""


class Journal:
    """The outcome of each candidate on each split, for one set of data, arguments and splits."""

    def __init__(self, search: Search, splits: list[Split], scoring: Any, saved: Any) -> None:
        """`saved` is what `save` gave for an earlier search, or None."""
        arguments = {name: v for name, v in vars(search.template).items() if name not in NEUTRAL}
        data = search.X, search.y, search.weight, search.scoring.metadata
        self.search, self.split_key = search, functools.cache(fingerprint)
        self.key = fingerprint(sorted(arguments.items()), scoring, data, splits)
        self.resumes = bool(saved) and saved[0] == self.key
        entries, self.stalled = (saved[1], bool(saved[2])) if self.resumes else ({}, False)
        self.entries = {key: Outcome(*fields) for key, fields in entries.items()}
        self.grown = False

    def complete(self, tasks: list[Task], score: Callable[[list[Task]], Paths]) -> Paths:
        """The tasks' outcomes, of which `score` finds those that are not known."""
        keys = [self._keys(task) for task in tasks]
        for task, row in zip(tasks, keys, strict=True):
            # If the last search scored nothing in time, a single fit may need more than all of it.
            while self.stalled and (missing := self._missing(row)):
                deadline, self.search.deadline = self.search.deadline, math.inf
                self.stalled = not self._add([task], [missing[:1]], score)
                self.search.deadline = deadline
        self.grown |= self._add(tasks, list(map(self._missing, keys)), score)
        return [[self.entries.get(key) for key in row] for row in keys]

    def _keys(self, task: Task) -> list[Key]:
        params = fingerprint(task.params)
        return [(params, self.split_key(task.split), C) for C in task.Cs]

    def _missing(self, keys: list[Key]) -> list[Key]:
        return [key for key in keys if key not in self.entries]

    def _add(self, tasks: list[Task], keys: list[list[Key]], score: Any) -> bool:
        """Score each task for the values of C in its keys. Returns whether any succeeded."""
        both = zip(tasks, keys, strict=True)
        paths = score([task._replace(Cs=[C for *_, C in row]) for task, row in both if row])
        found = {key: new for key, new in zip(chain(*keys), chain(*paths), strict=True) if new}
        self.entries |= found
        return any(outcome.succeeded for outcome in found.values())

    def save(self, late: bool) -> tuple[str, dict[Any, Any], bool]:
        """As plain data, without the failures."""
        entries = {key: astuple(each) for key, each in self.entries.items() if each.succeeded}
        return self.key, entries, late and not self.grown
