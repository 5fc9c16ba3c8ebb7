"""A feasible point, and all that the solvers do to the whole of one."""

from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any

from skkernel._data import Array
from skkernel._dual import _passes
from skkernel._dual._problem import Problem
from skkernel._gram import Gram
from skkernel._runtime._native import Native

# Up to this many variables, the passes are left to NumPy, and nothing is compiled for them.
INTERPRETED = 1000
COMPILED = SimpleNamespace(violations=Native(_passes.violations), sums=Native(_passes.sums))


@dataclass(slots=True)
class Point:
    """A feasible β and its negative gradient, over all variables of a problem or some of them."""

    neg_gradient: Array
    beta: Array
    lower: Array
    upper: Array
    group: Array
    groups: int
    passes: Any
    """The module `_passes`, or its compiled twin."""

    @classmethod
    def of(cls, problem: Problem, beta: Array, neg_gradient: Array) -> "Point":
        passes = COMPILED if len(beta) > INTERPRETED else _passes
        lower, upper, groups = problem.lower, problem.upper, len(problem.totals)
        return cls(neg_gradient, beta, lower, upper, problem.group, groups, passes)

    @classmethod
    def at(cls, gram: Gram, problem: Problem, beta: Array) -> "Point":
        return cls.of(problem, beta, -problem.p - gram.times(beta))

    @property
    def arrays(self) -> _passes.Variables:
        return _passes.Variables(self.neg_gradient, self.beta, self.lower, self.upper, self.group)

    def __getitem__(self, index: Array) -> "Point":
        neg_gradient, beta, lower, upper, group = (array[index] for array in self.arrays)
        return Point(neg_gradient, beta, lower, upper, group, self.groups, self.passes)

    def move(self, gram: Gram, index: Array, beta: Array) -> int:
        """Give some variables new values, update the gradient, and return how many changed."""
        step = beta - self.beta[index]
        moved = step.nonzero()[0]
        if len(moved):
            self.neg_gradient -= gram.dot(index[moved], step[moved])
            self.beta[index] = beta
        return len(moved)

    def free(self) -> Array:
        return ((self.lower < self.beta) & (self.beta < self.upper)).nonzero()[0]

    def violations(self) -> _passes.Violations:
        return self.passes.violations(self.arrays, groups=self.groups)

    def sums(self, offsets: Array, p: Array) -> list[float]:
        """The absolute duality gap, βᵀ(negative gradient − offset) and βᵀp."""
        return list(map(float, self.passes.sums(self.arrays, tuple(offsets), p)))
