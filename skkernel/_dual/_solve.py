"""Choosing a solver, and changing to the other when it stalls."""

import math
from dataclasses import replace

import numpy as np

from skkernel._data import Array
from skkernel._dual._cholesky import EPSILON
from skkernel._dual._hessian import Dense, IndefiniteError, LowRank
from skkernel._dual._problem import (
    Problem,
    Settings,
    Solution,
    UnboundedError,
    certify,
    make_feasible,
)
from skkernel._dual._qp import solve_qp
from skkernel._dual._smo import solve_smo
from skkernel._gram import Gram

# A multiplier times its diagonal entry above this drowns the scores in float64's rounding.
# Wider bounds, infinite ones too, are drawn in to it.
REPRESENTABLE = 1e14
ROUNDING = 8 * EPSILON
# A low-rank QP beats SMO from this many rows for each squared column of the factor.
LOW_RANK_ROWS = 1000, 2.0


def solve(
    gram: Gram, problem: Problem, settings: Settings, guess: Array | Solution | None = None
) -> Solution:
    """The best solution that the solver finds. Check its `shortfall`.

    `guess` is any β to start from, or a solution for the same K and p and another box.
    """
    near = guess if isinstance(guess, Solution) and settings.draft else None
    guess = guess.beta if isinstance(guess, Solution) else guess
    bounded = _representable(gram, problem)
    hard = bounded is not problem and math.isinf(problem.upper.max())
    if hard:
        settings = replace(settings, limit=bounded.upper.max() / 4)
    beta = np.zeros(len(gram))
    if guess is not None or any(problem.totals):
        beta = make_feasible(bounded, beta if guess is None else guess)
    solution = _run(gram, bounded, settings, beta, near)
    # A violation below the rounding error of the scores proves nothing.
    noise = ROUNDING * gram.sizes[1] * math.sqrt(solution.beta @ solution.beta)
    if bounded is not problem:
        solution = certify(problem, solution.beta, solution.score, solution, solution.offsets)
    if noise > settings.tol * solution.unit > 0:
        norms = np.sqrt(abs(gram.diagonal))
        free = (problem.lower < solution.beta) & (solution.beta < problem.upper)
        noise = ROUNDING * norms[free].max(initial=0) * np.linalg.norm(solution.beta * norms)
        solution.violation = max(solution.violation, noise / solution.unit)
    if (
        hard
        and solution.violation > max(settings.tol, 1e-3)
        and solution.iterations < settings.max_iter
    ):
        raise UnboundedError
    return solution


def _run(
    gram: Gram, problem: Problem, settings: Settings, beta: Array, near: Solution | None
) -> Solution:
    if settings.solver == "cvxopt":
        return solve_qp(gram, problem, settings, beta)
    if settings.solver == "smo" or math.isfinite(settings.max_iter):
        return solve_smo(gram, problem, settings, beta, near)

    # SMO may work for as long as the QP would take, so the wrong choice at most doubles the time.
    budget, solutions = _qp_cost(gram, settings), []
    if not (math.isfinite(budget) and (settings.prefer_qp or _low_rank(gram))):
        solutions.append(solve_smo(gram, problem, settings, beta, near, budget))
        if solutions[-1].shortfall(settings) <= 1:
            return solutions[-1]
    if math.isfinite(budget):
        try:
            solutions.append(solve_qp(gram, problem, settings, beta))
        except IndefiniteError:
            pass
        if not any(solution.shortfall(settings) <= 1 for solution in solutions):
            beta = max(solutions, key=lambda option: option.objective).beta if solutions else beta
            solutions.append(solve_smo(gram, problem, settings, beta))
    return min(solutions, key=lambda option: option.shortfall(settings))


def _qp_cost(gram: Gram, settings: Settings) -> float:
    """Estimated nanoseconds for cvxopt, at 20 iterations; infinite if it does not fit."""
    n = len(gram)
    if gram.factor is not None and LowRank.suits(gram):
        return 20 * (400_000 + n * (300 + gram.factor.shape[1] ** 2 / 20))
    return 20 * (400_000 + 3 * n**2 + n**3 / 200) if Dense.fits(n, settings.memory) else math.inf


def _low_rank(gram: Gram) -> bool:
    least, per_square = LOW_RANK_ROWS
    return gram.factor is not None and len(gram) >= max(
        least, per_square * gram.factor.shape[1] ** 2
    )


def _representable(gram: Gram, problem: Problem) -> Problem:
    (typical, largest), scale = gram.sizes, REPRESENTABLE * abs(problem.p).max()
    widest = max(problem.upper.max(), -problem.lower.min())
    if any(problem.totals) or not scale or widest < scale / max(largest, 1e-100):
        return problem
    limit = scale / np.maximum(abs(gram.diagonal), typical or largest or 1)
    return replace(
        problem, lower=np.maximum(problem.lower, -limit), upper=np.minimum(problem.upper, limit)
    )
