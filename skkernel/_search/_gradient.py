"""search="gradient": L-BFGS on the validation loss, kept only if it helps on rows it never saw.

Many parameters can fit the folds themselves. So each descent leaves a part of the rows out
altogether, and is judged there. The result is the mean of where the descents end.
"""

import math
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from scipy.optimize import minimize
from sklearn.base import clone
from sklearn.gaussian_process.kernels import Kernel

from skkernel._data import Array
from skkernel._gram import Gram
from skkernel._model import _kernel
from skkernel._model._training import TrainingSet
from skkernel._search._contraction import contract
from skkernel._search._folds import Path, Runner, Split, Task
from skkernel._search._loss import Validation, backwards
from skkernel._search._results import Criterion, Trial
from skkernel._search._session import Session, Stage
from skkernel._search._widths import free_width, limits
from skkernel.kernels import Gaussian


class Leg(NamedTuple):
    evaluations: int
    sharpen: float
    theta: float
    C: float


# A descent has legs. Each starts from the best point so far, with theta's spread about its start
# times `sharpen`, then with theta and log C shifted. Among useless columns the best single width
# is wide, and the model nearly linear: a local minimum that only such jumps get out of.
LEGS = [Leg(8, 1, 0, 0), Leg(11, 1, -1.4, 2), Leg(11, 2, -0.4, 1)]
REACH = 5.0  # how far a logarithm may move
# The rows fall into PARTS. Each descent leaves out one, until JUDGES rows have been left out.
PARTS, JUDGES = 5, 1000
EVIDENCE = 2.5  # standard errors by which the loss on those rows must fall
DESCENT_SHARE = 0.8  # of the time that is left; the rest is for judging and scoring the result


class StoppedError(Exception):
    """A fit has failed, or the time or the evaluations have run out."""


@dataclass
class Coordinates:
    """A candidate as a vector: log C and log epsilon, if they are finite, and then theta."""

    start: dict[str, Any]
    names: list[str]
    kernel: Kernel | None
    """None if it has no theta."""
    replaces: bool
    """Whether the kernel stands for a name."""

    @classmethod
    def at(cls, params: dict[str, Any], template: Any, data: TrainingSet) -> "Coordinates":
        model = clone(template).set_params(**clone(params, safe=False))
        names = [name for name in ("C", "epsilon") if 0 < params.get(name, 0) < math.inf]
        named = isinstance(model.kernel, str)
        kernel = _kernel.restore(_kernel.resolve(model, data)) if named else model.kernel
        if not (isinstance(kernel, Kernel) and kernel.n_dims):
            return cls(params, names, None, False)
        if type(kernel) is Gaussian and (named or free_width(template.kernel)):
            kernel.sigma = np.full(data.X.shape[1], kernel.sigma, float)
        if named:
            params = {name: params[name] for name in params if name not in _kernel.DEFAULTS}
            params |= {n: v for n, v in _kernel.DEFAULTS.items() if getattr(template, n) != v}
        return cls(params, names, kernel, named)

    @property
    def origin(self) -> Array:
        own = np.log([float(self.start[name]) for name in self.names])
        return np.append(own, self.kernel.theta if self.kernel else [])

    def bounds(self) -> Array:
        origin, given = self.origin, np.exp(self.kernel.bounds) if self.kernel else []
        with np.errstate(divide="ignore"):
            low, high = np.log([(0, np.inf)] * len(self.names) + list(map(limits, given))).T
        return np.c_[low.clip(origin - REACH, origin), high.clip(origin, origin + REACH)]

    def params(self, point: Array) -> dict[str, Any]:
        params = self.start | dict(zip(self.names, np.exp(point).tolist(), strict=False))
        if not self.kernel:
            return params
        kernel = self.kernel.clone_with_theta(point[len(self.names) :])
        if self.replaces:
            return params | {"kernel": kernel}
        values, tuned = kernel.get_params(), (h.name for h in kernel.hyperparameters if not h.fixed)
        return params | {f"kernel__{name}": values[name] for name in tuned}


class Objective:
    """The validation loss on some splits. Each solve starts from that split's last solution."""

    def __init__(self, runner: Runner, coordinates: Coordinates, splits: list[Split]) -> None:
        self.runner, self.coordinates, self.splits = runner, coordinates, splits
        self.guesses: dict[Split, Array] = {}  # in units of C

    def folds(self, point: Array) -> Iterator[tuple[Path, Gram, Validation]]:
        """Each split that has rows to test, solved at this point."""
        params = self.coordinates.params(point)
        C, done, used = params.pop("C"), 0, False
        unit = C if math.isfinite(C) else 1
        guesses = {split: unit * guess for split, guess in self.guesses.items()}
        for path in self.runner.solve([Task(params, [C], s, guesses.get(s)) for s in self.splits]):
            solved = path.solved.get(0)
            if solved is None or isinstance(solved, Exception) or self.runner.search.is_late():
                break
            self.guesses[path.task.split], done = solved.beta / unit, done + 1
            whole = self.runner.whole(path)
            if validation := Validation.of(path, whole):
                used = True
                yield path, whole, validation
        if done < len(self.splits) or not used:
            raise StoppedError

    def judge(self, point: Array, criterion: Criterion) -> tuple[Array, float]:
        """The weighted loss of each test row, and the mean of the search's own score."""
        losses, trial = [], Trial({})
        for path, _, validation in self.folds(point):
            losses.append(validation.weight * validation.losses)
            trial.record(*path.score())
        return np.concatenate(losses), criterion.mean(trial)

    def __call__(self, point: Array) -> tuple[float, Array]:
        """The loss and its gradient."""
        runner, names = self.runner, self.coordinates.names
        loss, gradient, lefts, rights = 0.0, np.zeros(len(point)), [], []
        for path, whole, validation in self.folds(point):
            slopes, left, right = backwards(path, whole, validation, runner.spare)
            loss += validation.total
            gradient[: len(names)] += [slopes[name] for name in names]
            lefts.append(left)
            rights.append(right)
        if self.coordinates.kernel:
            sides = sparse.vstack(lefts), sparse.vstack(rights)
            kernel = _kernel.restore(path.kernel)
            gradient[len(names) :] = contract(kernel, runner.X, *sides, runner.workers)
        return loss, gradient


class Descent:
    """L-BFGS on the loss and a prior, which remembers the best point."""

    def __init__(self, objective: Objective, deadline: float, stage: Stage) -> None:
        self.deadline, self.hurried = deadline, False
        self.objective, self.stage, self.coordinates = objective, stage, objective.coordinates
        self.origin, self.bounds = self.coordinates.origin, self.coordinates.bounds()
        self.best, self.least, self.evaluations = self.origin, math.inf, 0
        self.theta = slice(len(self.coordinates.names), None)

    def run(self) -> Array:
        for leg in LEGS if self.coordinates.kernel else LEGS[:1]:
            start = self.best.copy()
            start[self.theta] += (leg.sharpen - 1) * self._spread(start) + leg.theta
            start[0] += leg.C * ("C" in self.coordinates.names)
            with suppress(StoppedError):
                self._descend(start.clip(*self.bounds.T), self.evaluations + leg.evaluations)
        return self.best

    def _descend(self, start: Array, last: int) -> None:
        scale = 0.0

        def scaled(point: Array) -> tuple[float, Array]:
            """Within bounds, the first step is the gradient itself. This gives it a length of 1."""
            nonlocal scale
            self.hurried = time.time() > self.deadline
            if self.hurried or self.evaluations == last:
                raise StoppedError
            loss, gradient = self._evaluate(point)
            scale = scale or float(np.linalg.norm(gradient)) or 1.0
            return loss / scale, gradient / scale

        minimize(scaled, start, jac=True, method="L-BFGS-B", bounds=self.bounds, tol=1e-5)

    def _evaluate(self, point: Array) -> tuple[float, Array]:
        """The prior keeps theta's entries moving together. Its long tails let a few go far."""
        (loss, gradient), spread = self.objective(point), self._spread(point)
        loss += np.log1p(spread**2).sum() / 2
        gradient[self.theta] += _centred(spread / (1 + spread**2))
        if not np.isfinite([loss, *gradient]).all():
            raise StoppedError
        if loss < self.least:
            self.best, self.least = point.copy(), loss
        self.evaluations += 1
        self.stage(self.evaluations / sum(leg.evaluations for leg in LEGS))
        return loss, gradient

    def _spread(self, point: Array) -> Array:
        return _centred((point - self.origin)[self.theta])


def _centred(values: Array) -> Array:
    return values - values.sum() / max(1, len(values))


class Holdout(NamedTuple):
    """Splits without a part of the rows, and splits that test only that part."""

    inner: list[Split]
    outer: list[Split]


def holdouts(splits: list[Split]) -> list[Holdout]:
    """Parts follow the splits' own test rows, so that groups stay whole."""
    tested = np.concatenate([split.test for split in splits])
    rows, first = np.unique(tested, return_index=True)
    owner = np.cumsum([len(split.test) for split in splits]).searchsorted(first, "right")
    sizes = np.bincount(owner)
    part = ((sizes.cumsum() - sizes / 2) * PARTS // len(rows))[owner]
    if not np.ptp(part):  # a single split
        part = first >= np.median(first)
    found: list[Holdout] = []
    for number in np.unique(part):
        held = rows[part == number]
        inner = [Split(_without(s.train, held), _without(s.test, held)) for s in splits]
        outer = [
            Split(splits[s].train, rows[(part == number) & (owner == s)])
            for s in np.unique(owner[part == number])
        ]
        if inner := [split for split in inner if len(split.train) and len(split.test)]:
            found.append(Holdout(inner, outer))
        if (part <= number).sum() >= JUDGES:
            break
    return found


def _without(rows: Array, held: Array) -> Array:
    return rows[~np.isin(rows, held)]


class Verdict(NamedTuple):
    """Where a descent ended, and by how much that is better on the rows that it left out."""

    end: Array
    gains: Array
    """The fall in each row's weighted loss."""
    score: float
    """The rise in the search's own score."""
    hurried: bool


def _descents(
    coordinates: Coordinates,
    criterion: Criterion,
    runner: Runner,
    items: Sequence[Holdout],
    stage: Stage,
) -> list[Verdict]:
    verdicts = []
    for i, (inner, outer) in enumerate(items):
        own = stage.part(i / len(items), (i + 1) / len(items))
        now = time.time()
        seconds = DESCENT_SHARE * (runner.search.deadline - now) / (len(items) - i)
        descent = Descent(Objective(runner, coordinates, inner), now + seconds, own)
        end = descent.run()
        judge = partial(Objective(runner, coordinates, outer).judge, criterion=criterion)
        with suppress(StoppedError):
            (loss, score), (new_loss, new_score) = judge(coordinates.origin), judge(end)
            verdicts.append(Verdict(end, loss - new_loss, new_score - score, descent.hurried))
    return verdicts


def _is_better(verdicts: list[Verdict]) -> bool:
    gains = np.concatenate([verdict.gains for verdict in verdicts])
    surely = gains.mean() > EVIDENCE * gains.std() / math.sqrt(len(gains))
    return surely and sum(verdict.score for verdict in verdicts) > 0


def search_by_gradient(
    session: Session, start: dict[str, Any], data: TrainingSet, criterion: Criterion, stage: Stage
) -> list[Trial]:
    """The tuned candidate on every fold, or none if it is not shown to be better."""
    coordinates = Coordinates.at(start, session.search.template, data)
    parts = holdouts(session.splits) if len(coordinates.origin) else []
    verdicts = session.map(partial(_descents, coordinates, criterion), parts, stage.part(0, 0.97))
    session.hurried |= session.search.is_late() or any(verdict.hurried for verdict in verdicts)
    if not (verdicts and _is_better(verdicts)):
        return []
    # A descent that gained far less than another has ended in another minimum.
    gains = np.array([verdict.gains.mean() for verdict in verdicts])
    ends = np.array([verdict.end for verdict in verdicts])[gains > gains.max() / 3]
    trial = Trial(coordinates.params(ends.mean(axis=0)))
    rest = {name: value for name, value in trial.params.items() if name != "C"}
    tasks = [Task(rest, [trial.params["C"]], split) for split in session.splits]
    for (outcome,) in session.score(tasks, stage.part(0.97, 1)):
        trial.record(outcome)
    return [trial]
