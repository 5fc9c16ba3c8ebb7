"""The certificate, on all rows, of a machine that was trained on a sample of them.

Any model is a primal point, and any feasible β a dual one. The optimum lies between the two.
The argument `products` is Kβ, to float32's precision.
"""

import math
from dataclasses import replace

import numpy as np

from skkernel._data import Array
from skkernel._dual._certificate import certify
from skkernel._dual._machines import Dual, Machine, as_point
from skkernel._dual._passes import pulls
from skkernel._dual._point import Point
from skkernel._dual._problem import Problem, Solution
from skkernel._gram import Gram

# How many rows are recomputed in float64: of the worst violators on each side, and as a test.
EXTREMES = 16
# The most variables of a block in `_norm_bound`. Larger ones give a closer bound, and take longer.
BLOCK = 512


def certify_padded(dual: Dual, beta: Array, products: Array) -> Machine:
    """For a β that is feasible when padded with zeros. The offset is the best for all rows."""
    problem = dual.problem
    beta, neg_gradient = as_point(problem, beta, products)
    if any(problem.totals):  # under a nu, each row's two variables grow alike to make up the sums
        room = np.minimum(*np.split(problem.upper - problem.lower - abs(beta), 2))
        rest = (problem.totals[1] - beta[beta > 0].sum()) / (room.sum() or 1) * room
        beta += np.concatenate([rest, -rest])
    _refine(dual.gram, problem, beta, neg_gradient)
    hard = np.isinf(problem.upper).any()
    offsets = None if hard else _steepest(problem, neg_gradient)[1]
    return dual.decode(certify(problem, beta, neg_gradient, offsets=offsets))


def certify_short(dual: Dual, beta: Array, products: Array, offsets: Array) -> Solution:
    """For a nu-classifier or the one-class machine, whose β adds up to too little for all rows.

    The primal point is the best multiple of w and the offsets. The dual point has its weight on
    the rows with the least margins.
    """
    problem, neg_gradient = dual.problem, -products
    _refine(dual.gram, problem, beta, neg_gradient)
    solution = certify(problem, beta, neg_gradient, offsets=offsets)
    excess, squared_norm = neg_gradient - offsets[problem.group], float(beta @ -neg_gradient)
    loss = offsets @ problem.totals + excess @ np.where(excess > 0, problem.upper, problem.lower)
    primal = -(loss**2) / (2 * squared_norm) if loss < 0 < squared_norm else 0.0
    vertex, _ = _steepest(problem, neg_gradient)
    size = min(BLOCK, int(np.count_nonzero(beta)) // 2 + 1)
    objective = -(_norm_bound(dual.gram, vertex, size) ** 2) / 2
    gap = max(0.0, 1 - primal / objective) if objective else 0.0
    if problem.unit is None:  # in the units of the classifier, whose margin lies at ±1
        unit = solution.unit * np.abs(problem.totals).sum() / abs(beta).sum()
        objective, squared_norm = objective / unit**2, squared_norm / solution.unit**2
    return replace(solution, objective=objective, squared_norm=squared_norm, gap=gap)


def _steepest(problem: Problem, neg_gradient: Array) -> tuple[Array, Array]:
    """The feasible β that maximises βᵀ(negative gradient), and the offsets with the least gap.

    That β fills the variables in the order of their gradients. The offset is where it stops.
    """
    vertex, offsets = problem.lower.copy(), np.empty(len(problem.totals))
    for g, total in enumerate(problem.totals):
        order = (problem.group == g).nonzero()[0]
        order = order[np.argsort(-neg_gradient[order])]
        width, wanted = (problem.upper - problem.lower)[order], total - vertex[order].sum()
        filled = width.cumsum()
        vertex[order] += np.clip(wanted - filled + width, 0, width)
        # If the last variable is just full, any offset up to the next will do. Take the middle.
        ends = filled[:-1].searchsorted([wanted * (1 - 1e-10), wanted * (1 + 1e-10)])
        offsets[g] = neg_gradient[order[ends]].mean()
    return vertex, offsets


def _norm_bound(gram: Gram, beta: Array, size: int) -> float:
    """At least √(βᵀKβ), by the triangle inequality over blocks of this size that mix the signs."""
    support = np.concatenate([(beta > 0).nonzero()[0], (beta < 0).nonzero()[0]])
    count = math.ceil(len(support) / size)
    blocks = (support[first::count] for first in range(count))
    return sum(math.sqrt(max(0, beta[rows] @ gram.dot(rows, beta[rows], rows))) for rows in blocks)


def _refine(gram: Gram, problem: Problem, beta: Array, neg_gradient: Array) -> None:
    """Recompute in float64 the gradients that may violate; for a wide gap, only the worst ones."""
    point = Point.of(problem, beta, neg_gradient)
    found, doubtful = point.violations(), []
    wide = _rounding_of_gap(gram, problem, point) < point.sums(found.offsets, problem.p)[0] / 1000
    error = gram.single().rounding * gram.sizes[1] * math.sqrt(beta @ beta)  # of a row, at worst
    for g in range(len(problem.totals)):
        for pull in np.where(problem.group == g, pulls(point.arrays, (0.0,)), -np.inf):
            near = (pull > pull.max() - max(found.largest, 0) - 8 * error).nonzero()[0]
            if wide and len(near) > EXTREMES:
                near = near[np.argpartition(pull[near], -EXTREMES)[-EXTREMES:]]
            doubtful.append(near)
    rows = np.unique(np.concatenate(doubtful))
    neg_gradient[rows] = -problem.p[rows] - gram.times(beta, rows)


def _rounding_of_gap(gram: Gram, problem: Problem, point: Point) -> float:
    """An estimate from the errors of a few rows. They have either sign, so they add in squares."""
    rows = np.arange(0, len(gram), len(gram) // EXTREMES + 1)
    errors = point.neg_gradient[rows] + problem.p[rows] + gram.times(point.beta, rows)
    return float(abs(errors).max()) * float(np.linalg.norm(problem.upper - problem.lower))
