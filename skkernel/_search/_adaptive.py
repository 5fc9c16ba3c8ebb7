"""search="adaptive": climbing to the best candidate, on few rows first and then on all.

Each parameter's values form a ladder, and a candidate is a rung of each. Rounds try the
neighbours of the best candidate so far: on a few folds, and on the others only if they keep up.
"""

import itertools
import math
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np
from sklearn.base import is_classifier

from skkernel._data import Array
from skkernel._search._folds import Search, Split, Task
from skkernel._search._grid import Grid
from skkernel._search._results import Criterion, Trial
from skkernel._search._session import Session, Stage
from skkernel._search._widths import limits, rounded

WIDENINGS = 6  # rungs beyond each end of the given values
# Each level has GROWTH times the training rows of the one before, and the first at least so many.
GROWTH, FEWEST_ROWS, FEWEST_OF_A_CLASS = 4, 300, 20
FIRST_LEVEL = 3  # how many times its rows' share of the progress bar it gets: it tries the most
ROUGH_TOL = 0.02  # enough to rank candidates on a part of the rows
FIRST_FOLDS = 0.3  # the share of the folds on which a candidate is tried first
# There it must be so many standard errors ahead of the leader. A small data set gives noisy scores
# and cheap fits, so it may be behind.
LEAD, SMALL_LEAD = 0.25, -1.0
# Of a standard error. Smaller gains would lead along a ridge, to ever larger and slower C.
LEAST_GAIN = 0.05

Point = tuple[int, ...]
"""The number of a grid, then a rung for each of its parameters. C comes first."""


@dataclass
class Ladder:
    """A parameter's values, the rungs that were given, those to start from, and the first stride.

    That is 0 if the values have no order.
    """

    values: list[Any]
    given: range
    starts: list[int]
    stride: int

    @classmethod
    def of(cls, given: Iterable[Any], bounds: Array | None) -> "Ladder":
        """Numbers go on in the same ratio at both ends, within the `bounds` if there are any."""
        values = list(given)
        if not all(isinstance(value, Real) for value in values):
            return cls(values, range(len(values)), list(range(len(values))), 0)
        values = sorted(set(values))
        middle, reach = (len(values) - 1) // 2, max(1, len(values) // 4)
        starts = np.clip([middle - reach, middle, middle + reach], 0, len(values) - 1)
        below, above = _beyond(values[1::-1], bounds), _beyond(values[-2:], bounds)
        rungs = range(len(below), len(below) + len(values))
        return cls(below[::-1] + values + above, rungs, [rungs[i] for i in starts], -(-reach // 2))


def _beyond(ends: list[Any], bounds: Array | None) -> list[float]:
    if bounds is None or len(ends) < 2 or not all(0 < end < math.inf for end in ends):
        return []
    ratio = ends[1] / ends[0]
    with np.errstate(over="ignore"):
        values = ends[1] * ratio ** np.arange(1.0, WIDENINGS + 1)
    low, high = (ends[1], bounds[1]) if ratio > 1 else (bounds[0], ends[1])
    return [value for value in dict.fromkeys(rounded(values)) if low < value < high]


class Lattice:
    """The ladders of each grid."""

    def __init__(self, grids: list[Grid], template: Any) -> None:
        self.grids, known = grids, template.get_params()

        def bounds(name: str) -> Array | None:
            """Only a continuous parameter has values beyond those that were given."""
            if name in ("C", "epsilon", "gamma", "coef0"):
                return np.array([0, math.inf])
            given = known.get(f"{name}_bounds", "fixed")
            return None if isinstance(given, str) or np.ndim(given) > 1 else limits(given)

        self.ladders = [
            {name: Ladder.of(grid.values[name], bounds(name)) for name in sorted(grid.values)}
            for grid in grids
        ]

    def params(self, point: Point) -> dict[str, Any]:
        ladders = self.ladders[point[0]].items()
        return {
            name: ladder.values[i] for (name, ladder), i in zip(ladders, point[1:], strict=True)
        }

    def in_order(self, points: Iterable[Point]) -> list[Point]:
        """As in a grid, but values beyond the given ones come last, so that they win no tie."""

        def excess(point: Point) -> int:
            both = zip(self.ladders[point[0]].values(), point[1:], strict=True)
            return sum(max(0, each.given.start - i, i - each.given[-1]) for each, i in both)

        return sorted(sorted(points), key=excess)

    def starts(self) -> Iterator[Point]:
        for number, (grid, ladders) in enumerate(zip(self.grids, self.ladders, strict=True)):
            for rungs in Grid({name: each.starts for name, each in ladders.items()}, grid.tied):
                yield number, *(rungs[name] for name in ladders)

    def neighbours(self, point: Point, halvings: int) -> Iterator[Point]:
        """A stride either way in one parameter, or none; each with three values of C.

        Those cost little more than one, and a wider kernel usually needs a larger C.
        """
        (number, *rungs), ladders = point, list(self.ladders[point[0]].values())
        options = []
        for ladder, i in zip(ladders, rungs, strict=True):
            stride = ladder.stride and max(1, ladder.stride >> halvings)
            options.append([j for j in (i, i - stride, i + stride) if 0 <= j < len(ladder.values)])
        for c in options[0]:
            yield number, c, *rungs[1:]
            for axis in range(1, len(rungs)):
                yield from (
                    (number, c, *rungs[1:axis], j, *rungs[axis + 1 :]) for j in options[axis]
                )

    def line(self, point: Point, axis: int) -> list[Point]:
        """Every rung of one ladder, with the other parameters as they are."""
        rungs = range(len(list(self.ladders[point[0]].values())[axis - 1].values))
        return [(*point[:axis], rung, *point[axis + 1 :]) for rung in rungs]

    @property
    def halvings(self) -> int:
        """How often to halve the strides until all are 1."""
        strides = [ladder.stride for ladders in self.ladders for ladder in ladders.values()]
        return max(1, *strides).bit_length() - 1


class Race:
    """Candidates on one set of splits. Those that fall behind on the first few go no further."""

    def __init__(
        self, session: Session, lattice: Lattice, criterion: Criterion, splits: list[Split]
    ) -> None:
        self.session, self.lattice, self.criterion = session, lattice, criterion
        self.splits, self.first = splits, math.ceil(FIRST_FOLDS * len(splits))
        rough = {"tol": max(session.search.template.tol, ROUGH_TOL)}
        self.shared = {} if splits is session.splits else rough
        self.trials: dict[Point, Trial] = {}
        self.leader: Point = ()

    def climb(self, points: Iterable[Point], coarse: bool, stage: Stage) -> None:
        """From the best of these points; with long strides at first, if `coarse`."""
        lead = SMALL_LEAD if coarse and not self.shared else LEAD
        halvings = 0 if coarse else self.lattice.halvings
        self._enter(points, lead, stage.part(0, 0.45))
        stage = stage.part(0.45, 1)
        while self.leader and halvings <= self.lattice.halvings:
            near = list(self.lattice.neighbours(self.leader, halvings))
            near = near + self._ways_off_plateaus() if coarse else self._unbeaten(near)
            if self._enter(near, lead, stage.part(0, 0.75)):
                stage = stage.part(0.75, 1)
            else:
                halvings += 1
        stage(1)

    def _enter(self, points: Iterable[Point], lead: float, stage: Stage) -> bool:
        """Race those that are new, if there are any. To go on, they need this `lead`."""
        new = sorted(set(points) - self.trials.keys())
        if not new or self.session.hurried:
            return False
        self.trials |= {point: Trial(self.lattice.params(point)) for point in new}
        self._score(new, self.splits[: self.first], stage.part(0, 0.7))
        if not self.leader:  # the best kernel so far sets the pace
            path = [point for point in self.lattice.line(self._best(new), 1) if point in new]
            self._score(path, self.splits[self.first :], stage.part(0.7, 0.8))
            self.leader, new = self._best(path), [point for point in new if point not in path]
        pace, to_lead = self.criterion.scores(self.trials[self.leader]), None
        if len(pace) == len(self.splits) and np.isfinite(pace).all():
            error = pace.std() / math.sqrt(self.first)
            to_go_on = pace[: self.first].mean() + lead * error
            to_lead = pace.mean() + LEAST_GAIN * error
            new = [point for point in new if self._mean(point) > to_go_on]
        self._score(new, self.splits[self.first :], stage.part(0.8, 1))
        best = self._best(self.trials)
        if to_lead is None or self._mean(best) > to_lead:
            self.leader = best
        return True

    def _mean(self, point: Point) -> float:
        return self.criterion.mean(self.trials[point])

    def _best(self, points: Iterable[Point]) -> Point:
        ordered = self.lattice.in_order(points)
        return max(ordered, key=lambda point: self.criterion.merit(self.trials[point]))

    def _ways_off_plateaus(self) -> list[Point]:
        """Points along each ladder on which the scores are all equal, as when C is too small."""
        ways = []
        for axis in range(1, len(self.leader)):
            line = self.lattice.line(self.leader, axis)
            tried = [self.criterion.scores(self.trials[p]) for p in line if p in self.trials]
            if len(tried) > 1 and len({tuple(scores[: self.first]) for scores in tried}) == 1:
                ways += line[:: len(line) // 10 + 1]
        return ways

    def _unbeaten(self, points: list[Point]) -> list[Point]:
        """Without the kernels that have lost here already, with other values of C."""
        beaten = set(map(_without_C, self.trials)) - {_without_C(self.leader)}
        return [point for point in points if _without_C(point) not in beaten]

    def _score(self, points: list[Point], splits: list[Split], stage: Stage) -> None:
        paths: dict[Point, list[Trial]] = defaultdict(list)
        # Epsilon comes before the kernel's parameters, and should change fastest.
        for point in sorted(points, key=lambda point: point[::-1]):
            paths[_without_C(point)].append(self.trials[point])
        jobs, tasks = list(itertools.product(paths.values(), splits)), []
        for path, split in jobs:
            params = {name: value for name, value in path[0].params.items() if name != "C"}
            tasks.append(Task(params | self.shared, [trial.params["C"] for trial in path], split))
        for (path, _), outcomes in zip(jobs, self.session.score(tasks, stage), strict=True):
            for trial, outcome in zip(path, outcomes, strict=True):
                trial.record(outcome)


def _without_C(point: Point) -> Point:
    return point[0], *point[2:]


def search_adaptively(
    session: Session, grids: list[Grid], criterion: Criterion, stage: Stage
) -> tuple[list[Trial], Trial]:
    """The trials on all rows, and the best one so far, which has fewer if the time ran out."""
    lattice, levels = Lattice(grids, session.search.template), _levels(session)
    costs = [0, FIRST_LEVEL, *(GROWTH**level for level in range(1, len(levels)))]
    spans = itertools.pairwise(np.cumsum(costs) / sum(costs))
    points = list(lattice.starts())
    leader = Trial(lattice.params(points[len(points) // 2]))
    for splits, span in zip(levels, spans, strict=True):
        race, first = Race(session, lattice, criterion, splits), splits is levels[0]
        race.climb(points, first, stage.part(*span))
        if not (race.leader and race.trials[race.leader].outcomes):
            return [], leader
        if first or len(race.trials[race.leader].outcomes) == len(splits):
            leader = race.trials[race.leader]
        near = lattice.neighbours(race.leader, lattice.halvings)
        points = [point for point in near if _without_C(point) == _without_C(race.leader)]
    return [race.trials[point] for point in lattice.in_order(race.trials)], leader


def _levels(session: Session) -> list[list[Split]]:
    """The splits with ever more of their training rows. All test rows are used throughout."""
    levels, search = [session.splits], session.search
    while True:
        thinner = [Split(_thin(search, split.train), split.test) for split in levels[0]]
        size = np.mean([len(split.train) for split in thinner])
        if not FEWEST_ROWS <= size <= np.mean([len(split.train) for split in levels[0]]) / 2:
            return levels
        levels.insert(0, thinner)


def _thin(search: Search, rows: Array) -> Array:
    """A random part of the rows that have weight, with enough of each class."""
    rows = rows if search.weight is None else rows[search.weight[rows] > 0]
    rows = np.random.default_rng(0).permutation(rows)
    if not is_classifier(search.template):
        return np.sort(rows[::GROWTH])
    _, codes, counts = np.unique(search.y[rows], return_inverse=True, return_counts=True)
    place = np.arange(len(rows)) - (counts.cumsum() - counts).repeat(counts)
    kept = place < np.maximum(counts / GROWTH, FEWEST_OF_A_CLASS).repeat(counts)
    return np.sort(rows[np.argsort(codes, kind="stable")[kept]])
