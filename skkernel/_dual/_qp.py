"""solver="cvxopt": pass the Gram matrix to a cvxopt QP, then put β exactly on its bounds."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from skkernel._data import Array
from skkernel._dual._certificate import certify, require_margin, widened
from skkernel._dual._hessian import Dense, LowRank
from skkernel._dual._newton import newton
from skkernel._dual._problem import (
    Problem,
    Settings,
    Solution,
    UnboundedError,
    Violations,
    make_feasible,
)
from skkernel._gram import Gram, Stored

# cvxopt stops at this relative gap, by when it is plain which variables end on a bound.
RELATIVE_GAP = 1e-9
MAX_ITERATIONS = 100
# The finish stops at this violation, relative to the scores, unless tol is tighter.
EXACT = 1e-10
# Its most rounds; each moves up to MOST_FREE free variables, and NEWCOMERS violators a side.
ROUNDS, MOST_FREE, NEWCOMERS = 60, 2000, 16


def solve_qp(gram: Gram, problem: Problem, settings: Settings, beta: Array) -> Solution:
    """Solve by cvxopt's interior-point method. `beta` is any feasible point."""
    if not (movable := problem.lower < problem.upper).all():
        # A variable of weight zero has no interior.
        index, beta = movable.nonzero()[0], np.zeros(len(gram))
        parts = {name: getattr(problem, name)[index] for name in ("p", "lower", "upper", "group")}
        inner = replace(problem, **parts)
        solution = solve_qp(gram.subset(index), inner, settings, make_feasible(inner, beta[index]))
        beta[index] = solution.beta
        return certify(problem, beta, problem.point(gram, beta).neg_gradient, solution)
    hessian: Dense | LowRank
    if LowRank.suits(gram):
        hessian = LowRank(gram)
    else:
        Dense.require_room(len(gram), settings.memory)
        gram = Stored(gram.block(np.arange(len(gram))), gram.workers)
        hessian = Dense(gram)
    iterations = 0
    if Violations(problem.point(gram, beta)).violation > 0:
        beta, iterations = _interior_point(gram, hessian, problem, settings)
    del hessian
    if abs(beta).max() > settings.limit:
        raise UnboundedError
    solution = _finish(
        gram, problem, settings, beta, ROUNDS if iterations < settings.max_iter else 0
    )
    solution.solver, solution.iterations = "cvxopt", iterations
    return solution


def _interior_point(
    gram: Gram, hessian: Dense | LowRank, problem: Problem, settings: Settings
) -> tuple[Array, int]:
    """Hand cvxopt the QP

        minimise ½ xᵀPx + qᵀx   subject to   Gx ≤ h,   Ax = 0

    for x = β − origin, with G = [−I; I] and A the indicators of the groups. P and G are given as
    functions, and each Newton system is solved with one Cholesky factorisation.
    """
    from cvxopt import matrix, solvers

    n, lower, upper = len(gram), problem.lower, problem.upper
    A = (problem.group == np.arange(len(problem.totals))[:, None]).astype(float)
    share = ((problem.totals - A @ lower) / (A @ (upper - lower))) @ A
    # The gap is relative to the gain over the origin, so that should not be a poor point.
    origin = lower + share * (upper - lower) if any(problem.totals) else np.zeros(n)
    q = problem.p + gram.times(origin)
    q -= (A @ q / A.sum(axis=1)) @ A
    h = np.concatenate([origin - lower, upper - origin])
    # The same constraints, as the sum of all and of the first group. If two groups are twins, a
    # step can trade between them at no cost, and this confines that near-singularity to one row.
    sums = A.cumsum(axis=0)
    history: list[Array] = []

    def P(x: Any, y: Any, alpha: float = 1.0, beta: float = 0.0) -> None:
        _accumulate(y, alpha * hessian.times(_view(x)), beta)

    def G(x: Any, y: Any, alpha: float = 1.0, beta: float = 0.0, trans: str = "N") -> None:
        v = alpha * _view(x)
        _accumulate(y, np.concatenate([-v, v]) if trans == "N" else v[n:] - v[:n], beta)

    def kktsolver(scaling: dict[str, Any]) -> Any:
        gram.workers.check()
        settings.report(math.inf)
        root = _view(scaling["di"]).copy()  # √(multiplier / slack) of each bound
        history[:] = [*history[-1:], root]
        weight = root * root
        solve = hessian.solver(weight[:n] + weight[n:])
        across = np.array([solve(row) for row in sums])
        schur = np.linalg.inv(across @ sums.T)

        def newton_step(x: Any, y: Any, z: Any) -> None:
            x, y, z = _view(x), _view(y), _view(z)
            pull = weight * z
            step = solve(x + pull[n:] - pull[:n])
            y[:] = schur @ (sums @ step - y)
            x[:] = step - y @ across
            z[:n] += x
            z[n:] -= x
            z *= -root

        return newton_step

    # A start that is feasible and well centred, so that the gap alone tells when to stop.
    share = np.clip(share, 1e-6, 1 - 1e-6)
    slack = np.concatenate([share, 1 - share]) * np.tile(upper - lower, 2)
    x = slack[:n] - h[:n]
    gradient = hessian.times(x) + q
    wanted = np.maximum(np.concatenate([gradient, -gradient]), 0)
    z = wanted + np.tile((wanted @ slack / n + 1e-300) / (upper - lower), 2)
    start = {"x": matrix(x), "s": matrix(slack), "z": matrix(z)}
    options = {
        "show_progress": False,
        "maxiters": int(max(1, min(settings.max_iter, MAX_ITERATIONS))),
        "reltol": RELATIVE_GAP,
        "abstol": 0.0,
        "feastol": math.inf,
        "refinement": 0,
    }
    zeros = matrix(np.zeros(len(A)))
    try:
        with np.errstate(all="ignore"):
            result = solvers.qp(
                P, matrix(q), G, matrix(h), matrix(sums), zeros,
                kktsolver=kktsolver, initvals=start, options=options,
            )  # fmt: skip
    except (ArithmeticError, ValueError):  # its scaling broke down: the finish must do it all
        return make_feasible(problem, origin), 0

    beta = np.nan_to_num(origin + _view(result["x"]))
    if history:
        # At a bound that holds, multiplier / slack grows from step to step; elsewhere it falls.
        slack, z = _view(result["s"]), _view(result["z"])
        growing = z > 4 * slack * history[0] ** 2
        holds = slack < np.where(growing, 1e-2, 1e-8) * abs(beta).max()
        beta = np.where(holds[:n], lower, np.where(holds[n:], upper, beta))
    return make_feasible(problem, beta), result["iterations"]


def _finish(gram: Gram, problem: Problem, settings: Settings, beta: Array, rounds: int) -> Solution:
    """Active-set steps: Newton's method on the free variables and the worst violators."""
    point = problem.point(gram, beta)
    best = plain = certify(problem, beta.copy(), point.neg_gradient)
    # Few more variables than the rank are free at the optimum, unless it is degenerate.
    largest = int(max(256, min(MOST_FREE, 2 * gram.rank, math.sqrt(settings.memory / 64))))
    idle = 0
    for done in range(rounds):
        gram.workers.check()
        violations, chosen = Violations(point, plain.offsets), point.free()
        settings.report(violations.violation)
        if problem.unit is None:
            require_margin(gram, beta, plain.unit, violations.violation)
        exact = violations.violation <= EXACT * abs(point.neg_gradient + problem.p).max()
        if (done and exact and best.shortfall(settings) <= 1) or not violations.violation:
            break
        chosen[chosen.nonzero()[0][largest:]] = False
        if done:
            chosen[violations.worst(1, margin=0)] = True
            violations.rise[chosen] = violations.fall[chosen] = -np.inf
            chosen[violations.worst(NEWCOMERS, margin=0)] = True
        index = chosen.nonzero()[0]
        if len(index) > 1:
            beta[index], _ = newton(gram.block(index), point[index], len(index), gram.workers)
        point = problem.point(gram, beta)
        previous, plain = plain, certify(problem, beta.copy(), point.neg_gradient)
        solution = widened(problem, plain, settings)
        if solution.shortfall(settings) <= max(best.shortfall(settings), not done):
            best = solution
        gained = plain.objective - previous.objective > 1e-14 * abs(plain.objective)
        idle += not (gained or settings.tol < plain.violation < 0.9 * previous.violation)
        if idle > 3:
            break
    return best


def _view(vector: Any) -> Array:
    """A cvxopt vector as an array that shares its memory."""
    return np.asarray(vector).reshape(-1)


def _accumulate(target: Any, values: Array, keep: float) -> None:
    view = _view(target)
    view[:] = values + keep * view if keep else values
