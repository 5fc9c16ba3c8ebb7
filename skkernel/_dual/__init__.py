"""One box-constrained quadratic program, and the solvers for it."""

from skkernel._dual._certificate import certify
from skkernel._dual._problem import Problem, Settings, Solution, UnboundedError
from skkernel._dual._solve import solve

__all__ = ["Problem", "Settings", "Solution", "UnboundedError", "certify", "solve"]
