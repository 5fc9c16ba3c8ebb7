"""Choosing a solver, and changing to the other when it stalls."""

import math
from contextlib import suppress
from dataclasses import replace

import numpy as np

from skkernel._data import Array
from skkernel._dual._certificate import certify, widened
from skkernel._dual._cholesky import EPSILON
from skkernel._dual._hessian import Dense, IndefiniteError, LowRank
from skkernel._dual._problem import Problem, Settings, Solution, UnboundedError, make_feasible
from skkernel._dual._qp import solve_qp
from skkernel._dual._smo import solve_smo
from skkernel._gram import Gram, factorise

# A multiplier times its diagonal entry above this drowns the scores in float64's rounding.
# Wider bounds, infinite ones too, are drawn in to it.
REPRESENTABLE = 1e14
# The error of a score, for terms whose squares sum to 1.
ROUNDING = 2 * EPSILON
# A low-rank QP beats SMO from this many rows, and this many for each squared column of the factor.
LOW_RANK_ROWS, ROWS_PER_SQUARE = 1000, 2
# The most columns of a factor that stands in for K.
MAX_RANK = 600


def solve(
    gram: Gram,
    problem: Problem,
    settings: Settings,
    guess: Array | Solution | None = None,
    working: Gram | None = None,
) -> Solution:
    """The best solution that the solver finds. Check its `shortfall`.

    `guess` is any β to start from, or a solution for the same K and p and another box.
    `working` is `working_form(gram, ...)`, from a caller that solves several problems on `gram`.
    """
    near = guess if isinstance(guess, Solution) and settings.skip_certificate else None
    guess = guess.beta if isinstance(guess, Solution) else guess
    bounded = _representable(gram, problem)
    hard = bounded is not problem and math.isinf(problem.upper.max())
    if hard:
        settings = replace(settings, limit=bounded.upper.max() / 4)
    beta = np.zeros(len(gram))
    if guess is not None or any(problem.totals):
        beta = make_feasible(bounded, beta if guess is None else guess)
    solution = _run(gram, bounded, settings, beta, near, working)
    if bounded is not problem:
        solution = certify(
            problem, solution.beta, solution.neg_gradient, solution, solution.offsets
        )
        solution = widened(problem, solution, settings)
    _admit_rounding(gram, problem, solution, settings.tol)
    if problem.unit is None and solution.unit < 1e-13 * gram.sizes[0] * abs(solution.beta).sum():
        raise UnboundedError
    # A hard margin, or one that the offsets define, is only there if the solver finds it.
    allowed = 1 if problem.unit is None else 1e-3 if hard else math.inf
    failed = solution.violation > max(settings.tol, allowed)
    if failed and solution.iterations < settings.max_iter:
        raise UnboundedError
    return solution


def _admit_rounding(gram: Gram, problem: Problem, solution: Solution, tol: float) -> None:
    """Where the scores' rounding error exceeds tol, a smaller violation is luck: report that."""
    beta = solution.beta
    if ROUNDING * gram.sizes[1] * math.sqrt(beta @ beta) > tol * solution.unit > 0:
        norms = np.sqrt(abs(gram.diagonal))
        free = (problem.lower < beta) & (beta < problem.upper)
        noise = ROUNDING * norms[free].max(initial=0) * np.linalg.norm(beta * norms)
        solution.violation = max(solution.violation, noise / solution.unit)


def _run(
    gram: Gram,
    problem: Problem,
    settings: Settings,
    beta: Array,
    near: Solution | None,
    working: Gram | None,
) -> Solution:
    if settings.solver == "cvxopt":
        return solve_qp(gram, problem, settings, beta)
    if settings.solver == "smo" or math.isfinite(settings.max_iter):
        return solve_smo(gram, problem, settings, beta, near, working)

    return _auto(gram, problem, settings, beta, near, working)


def _auto(
    gram: Gram,
    problem: Problem,
    settings: Settings,
    beta: Array,
    near: Solution | None,
    working: Gram | None,
) -> Solution:
    """SMO may crawl for as long as a QP would take, so a wrong choice at most doubles the time."""
    n, solutions = len(gram), []

    def converges(solution: Solution) -> bool:
        nonlocal beta, near
        solutions.append(solution)
        beta, near = max(solutions, key=lambda option: option.objective).beta, None
        return solution.shortfall(settings) <= 1

    def smo(budget: float = math.inf) -> bool:
        return converges(solve_smo(gram, problem, settings, beta, near, working, budget))

    def qp() -> bool:
        with suppress(IndefiniteError):
            return converges(solve_qp(gram, problem, settings, beta))
        return False

    def approximate_qp() -> None:
        """Smooth kernels in few dimensions make SMO crawl, but are close to a low rank."""
        nonlocal beta
        widest = max(problem.upper.max(), -problem.lower.min()) if problem.unit else math.inf
        if close := factorise(gram, rank, max(1e-14 * gram.sizes[1], settings.tol / widest)):
            beta = solve_qp(close, problem, settings, beta).beta

    cost = _qp_cost(n, gram.rank if LowRank.suits(gram) else None, settings)
    rank = int(min(MAX_RANK, n / 8, settings.memory / 64 / n))
    if not (math.isfinite(cost) and (settings.prefer_qp or _low_rank(gram))):
        if (rough := _qp_cost(n, rank // 2, settings)) < cost / 4:
            if smo(rough):
                return solutions[-1]
            approximate_qp()
        if smo(cost) or math.isinf(cost):
            return solutions[-1]
    if not qp():
        smo()
    return min(solutions, key=lambda option: option.shortfall(settings))


def _qp_cost(n: int, rank: float | None, settings: Settings) -> float:
    """Estimated nanoseconds for cvxopt, at 20 iterations; infinite if it does not fit."""
    if rank is not None:
        return 20 * (400_000 + n * (300 + rank**2 / 40))
    return 20 * (400_000 + 3 * n**2 + n**3 / 200) if Dense.fits(n, settings.memory) else math.inf


def _low_rank(gram: Gram) -> bool:
    return len(gram) >= max(LOW_RANK_ROWS, ROWS_PER_SQUARE * gram.rank**2)


def _representable(gram: Gram, problem: Problem) -> Problem:
    (typical, largest), scale = gram.sizes, REPRESENTABLE * abs(problem.p).max()
    widest = max(problem.upper.max(), -problem.lower.min())
    if any(problem.totals) or not scale or widest < scale / max(largest, 1e-100):
        return problem
    limit = scale / np.maximum(abs(gram.diagonal), typical or largest or 1)
    return replace(
        problem, lower=np.maximum(problem.lower, -limit), upper=np.minimum(problem.upper, limit)
    )
