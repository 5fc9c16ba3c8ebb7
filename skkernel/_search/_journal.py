"""The scores that a search has found so far, from which a warm one goes on."""

import functools
import math
from collections.abc import Callable
from dataclasses import asdict
from typing import Any

from skkernel._model._fingerprint import fingerprint
from skkernel._search._folds import Search, Split, Task
from skkernel._search._results import Outcome

# The machine's arguments that no score depends on.
NEUTRAL = "max_time", "warm_start", "cache_size"

Paths = list[list[Outcome | None]]
"""The outcome of each task's values of C; None where the time ran out."""
Score = Callable[[list[Task]], Paths]


class Journal:
    """The outcome of each candidate on each split, for one set of data, arguments and splits."""

    def __init__(self, search: Search, splits: list[Split], scoring: Any, saved: Any) -> None:
        """`saved` is what `save` gave for an earlier search, or None."""
        arguments = {name: v for name, v in vars(search.template).items() if name not in NEUTRAL}
        data = search.X, search.y, search.weight, search.scoring.metadata
        self.search, self.split_key = search, functools.cache(fingerprint)
        self.key = fingerprint(sorted(arguments.items()), scoring, data, splits)
        self.resumes = bool(saved) and saved["key"] == self.key
        kept = saved["outcomes"] if self.resumes else {}
        self.outcomes = {key: Outcome(**fields) for key, fields in kept.items()}
        self.stalled = self.resumes and saved["stalled"]  # whether it finished no fit in time
        self.grown = False

    def complete(self, tasks: list[Task], score: Score) -> Paths:
        """The tasks' outcomes, of which `score` finds those that are not known."""
        keys = [self._keys(task) for task in tasks]
        if self.stalled:
            self._add_one(tasks, keys, score)
        self.grown |= self._add(tasks, keys, score)
        both = zip(tasks, keys, strict=True)
        return [[self.outcomes.get(key_of[C]) for C in task.Cs] for task, key_of in both]

    def _keys(self, task: Task) -> dict[float, str]:
        """The key of the outcome for each C."""
        shared = fingerprint(task.params, self.split_key(task.split))
        return {C: f"{shared} {float(C)}" for C in task.Cs}

    def _add(self, tasks: list[Task], keys: list[dict[float, str]], score: Score) -> bool:
        """Score what the keys name, unless it is known. Returns whether any fit succeeded."""
        missing, wanted = [], []
        for task, key_of in zip(tasks, keys, strict=True):
            if Cs := [C for C, key in key_of.items() if key not in self.outcomes]:
                missing.append(task._replace(Cs=Cs))
                wanted += [key_of[C] for C in Cs]
        found = (outcome for path in score(missing) for outcome in path)
        new = {key: outcome for key, outcome in zip(wanted, found, strict=True) if outcome}
        self.outcomes |= new
        return any(outcome.succeeded for outcome in new.values())

    def _add_one(self, tasks: list[Task], keys: list[dict[float, str]], score: Score) -> None:
        """Finish one fit, however long it takes, so that short searches too get further."""
        deadline, self.search.deadline = self.search.deadline, math.inf
        self.stalled = not any(
            self._add([task], [{C: key}], score)
            for task, key_of in zip(tasks, keys, strict=True)
            for C, key in key_of.items()
        )
        self.search.deadline = deadline

    def save(self, late: bool) -> dict[str, Any]:
        """As plain data, without the failures."""
        outcomes = {key: asdict(each) for key, each in self.outcomes.items() if each.succeeded}
        return {"key": self.key, "outcomes": outcomes, "stalled": late and not self.grown}
