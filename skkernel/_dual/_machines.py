"""The five machines. Each states its dual as a `Problem`, and decodes the solution.

All take a Gram matrix and, for each sample, a target `y`, a `weight` and its class's `factor`.

    machine      p         β lies between 0 and   Σ β
    c_svc        −y        y C                    0
    nu_svc       0         y                      ±nu n / 2 for the classes y = ±1
    epsilon_svr  s ε − y   s C                    0              (two variables, s = ±1, a sample)
    nu_svr       −y        s C                    ±C nu n / 2 for the sides s = ±1
    one_class    0         1                      nu n
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from skkernel._data import Array
from skkernel._dual._certificate import certify
from skkernel._dual._margin import is_flat
from skkernel._dual._problem import Problem, Solution
from skkernel._gram import Gram, Repeated

# Samples behind the density estimate that picks the one-class machine's first support vectors.
DENSITY_SAMPLES = 256
# A target is an outlier if it is this many times as far from the median as the typical one.
OUTLYING = 100
# The boxes that are tried in turn for C = inf, in units of the largest target over K(x, x).
BOXES = 1e3, 1e6, 1e9
# With more samples than this, C = inf is first tried on the quarter of them that lie closest.
PART = 300
# How often to go 40% of the way from a nu whose margin cannot be found to the largest feasible.
RETREATS = 6


@dataclass(slots=True)
class Machine:
    """One decision function, f(x) = Σ beta[i] K(x[i], x) + offset, and its certificate."""

    beta: Array
    offset: float
    bound: float
    """The largest |beta| for a weight and a factor of 1."""
    solution: Solution
    values: Array | None = None
    """A classifier's f at each sample, to float32's precision."""
    strictness: float = 1.0
    """How many times smaller than usual the relative gap should be."""


@dataclass(slots=True)
class Dual:
    """A problem on a Gram matrix, and the way back from its solution."""

    gram: Gram
    problem: Problem
    decode: Callable[[Solution], Machine]
    unbounded: str = "The dual problem has no solution that float64 can hold. Scale the data."
    """What it means to the user if the problem has no minimum."""
    guess: Callable[[], Array | None] = lambda: None
    fallbacks: Sequence[Problem] = ()
    """Problems to solve in turn, for as long as the decoded machine violates its conditions."""
    part: "Dual | None" = None
    """A smaller dual to solve first: if that has no minimum, nor has this one."""
    retreat: Callable[[], "Dual | None"] = lambda: None
    """What to solve instead if the solver finds no minimum."""


Formulation = Callable[[Gram, Array, Array, Array], Dual]
"""One of the functions below, with its own parameters bound."""


def as_point(problem: Problem, beta: Array, products: Array) -> tuple[Array, Array]:
    """A machine's β and Kβ as its problem's β and negative gradient."""
    if len(beta) < len(problem.p):  # a regression
        beta, products = _by_side(beta), np.tile(products, 2)
    return beta.copy(), -problem.p - products


def _by_side(beta: Array) -> Array:
    return np.concatenate([np.maximum(beta, 0), np.minimum(beta, 0)])


def c_svc(gram: Gram, y: Array, weight: Array, factor: Array, *, C: float) -> Dual:
    reach = y * np.multiply(C * factor, weight, where=weight > 0, out=np.zeros(len(y)))

    def decode(solution: Solution) -> Machine:
        offset = solution.offsets[0]
        return Machine(solution.beta, offset, C, solution, y - solution.neg_gradient + offset)

    unbounded = (
        "The classes are not separable with this kernel, or only by a margin too thin for float64,"
        " so there is no hard margin. Use a finite C, or a richer kernel."
    )
    return Dual(gram, Problem.between(-y, reach), decode, unbounded)


def nu_svc(
    gram: Gram, y: Array, weight: Array, factor: Array, *, nu: float, retreats: int = 0
) -> Dual:
    lightest = factor.min()
    box = weight * (factor / lightest)  # class weights widen the box of the heavier class
    totals = np.bincount(y > 0, box)
    wanted = nu * totals.mean()
    half = min(wanted, totals.min())
    true = Problem.between(np.zeros(len(y)), y * box, y > 0, (-half, half), unit=None)
    # A flat kernel may have a good margin that is too thin to find. A narrower box is that of a
    # larger nu, whose margin is wider. Its solution is feasible here, and is certified as such.
    narrow = (half / totals.min()) ** (1 - 0.6**retreats)
    problem = replace(true, lower=narrow * true.lower, upper=narrow * true.upper)

    def retreat() -> Dual | None:
        again = retreats < RETREATS and half < totals.min() and is_flat(gram)
        return nu_svc(gram, y, weight, factor, nu=nu, retreats=retreats + 1) if again else None

    def decode(solution: Solution) -> Machine:
        if retreats:
            solution = certify(
                true, solution.beta, solution.neg_gradient, solution, solution.offsets
            )
        # The solution is scaled so that the margin lies at ±1.
        # Class weights may ask more of the lighter class than it has. All of it then violates the
        # margin, so any wider margin is optimal too: widen it, away from the heavier class.
        unit, heavy = solution.unit * wanted / half, totals.argmax()
        offset = solution.offsets[heavy] / unit + 2 * heavy - 1
        scaled = replace(
            solution,
            violation=solution.violation * half / wanted,
            objective=solution.objective / unit**2,
            squared_norm=solution.squared_norm / unit**2,
        )
        values = offset - solution.neg_gradient / unit
        if retreats and box @ (y * values < 0) > 2 * wanted:  # the flatness was not to blame
            raise ValueError(unbounded)
        beta, bound = solution.beta / unit, 1 / (lightest * unit)
        return Machine(beta, offset, bound, scaled, values, strictness=not retreats)

    unbounded = (
        f"With nu={nu}, no margin is left: the classes overlap by more than that share"
        " (or max_iter stopped the solver too soon). Raise nu, scale the data, or use a richer"
        " kernel."
    )
    return Dual(gram, problem, decode, unbounded, retreat=retreat)


def epsilon_svr(
    gram: Gram, y: Array, weight: Array, factor: Array, *, C: float, epsilon: float
) -> Dual:
    return _regression(gram, y, weight, C, epsilon, None)


def nu_svr(gram: Gram, y: Array, weight: Array, factor: Array, *, C: float, nu: float) -> Dual:
    return _regression(gram, y, weight, C, 0.0, nu)


def _regression(
    gram: Gram,
    y: Array,
    weight: Array,
    C: float,
    epsilon: float,
    nu: float | None,
    part: bool = False,
) -> Dual:
    """The tube has the half-width epsilon, or else leaves out the share nu of the samples."""
    n, tail = len(y), 0.5 if nu is None else nu / 2
    low, level, high = _quantiles(y, weight, [tail, 0.5, 1 - tail])
    y, low, high = y - level, low - level - 2 * epsilon, high - level + 2 * epsilon
    typical = max(_quantiles(abs(y), weight, [0.5])[0], -low, high)
    outlier = abs(y) > max(OUTLYING * typical, 1)
    # tol is in the targets' units, unless they are so small that it would ask for nothing,
    # or so large that it would ask for more digits than there are.
    usual, share = y[~outlier], weight[~outlier] / weight[~outlier].sum()
    spread = float(share @ (usual - share @ usual) ** 2) ** 0.5
    if spread and outlier.any():  # an outlier lifts f by about C K(x, x), which costs digits too
        spread = max(spread, 1e-6 * min(1.0, C * gram.sizes[0]))
    unit = max(min(1.0, 2 * spread), 1e-7 * spread) or 1.0

    side = np.repeat([1.0, -1.0], n)
    reach = side * C * np.tile(weight, 2)
    true = Problem.between(side * epsilon - np.tile(y, 2), reach, unit=unit)
    if nu is not None:
        half = nu * C * weight.sum() / 2
        true = Problem.between(true.p, reach, side > 0, (-half, half), unit)
    if not y.any():  # the optimum is 0, and no measure for the gap
        true.floor = true.upper.sum()
    # f varies by at most 2 C Σ weight max K(x, x), so a target that is farther than that from `low`
    # and `high` ends on its bound. Drawing it in changes no solution, and spares the digits.
    span = OUTLYING * typical + 4 * C * float(weight.sum()) * (gram.sizes[1] or 1)
    problem = replace(true, p=side * epsilon - np.tile(y.clip(low - span, high + span), 2))
    # A sample's two variables can grow together at almost no cost, and lose their difference to
    # rounding. So without bounds, first try the narrowest box that might hold the solution.
    ends = [box * (abs(y).max() or 1) / (gram.sizes[0] or 1) for box in BOXES if math.isinf(C)]
    first, *others = [*(Problem.between(true.p, side * end, unit=unit) for end in ends), problem]

    def decode(raw: Solution) -> Machine:
        beta, solved = raw.beta[:n] + raw.beta[n:], raw
        # If a part outgrows the second box with many free variables, four times as many samples
        # outgrow float64, which would take long to find out.
        if (
            part
            and abs(beta).max() >= ends[1]
            and ((abs(beta) < ends[1]) & (beta != 0)).sum() > PART
        ):
            raise ValueError(unbounded)
        # The model holds the net coefficients, so certify those, in the true box.
        if nu is None and (ends or (raw.beta[:n] * raw.beta[n:]).any()):
            solved = certify(problem, _by_side(beta), raw.neg_gradient, raw)
        gradient = solved.neg_gradient + (problem.p - true.p)
        solution = certify(true, solved.beta, gradient, raw, solved.offsets)
        solution.squared_norm = solved.squared_norm
        solution.violation = max(solution.violation, raw.violation)
        # The outliers' loss must not hide the gap of the other samples.
        excess = solved.neg_gradient - solved.offsets[problem.group]
        rest = solved.objective - (solved.beta * excess)[np.tile(outlier, 2)].sum()
        strictness = abs(solution.objective / rest) if rest else 1.0
        return Machine(beta, solved.offsets.mean() + level, C, solution, None, strictness)

    unbounded = (
        f"No function of this kernel comes within epsilon={epsilon} of every target, or none that"
        " float64 can hold. Use a finite C, a larger epsilon or a richer kernel."
    )
    dual = Dual(
        Repeated(gram, np.tile(np.arange(n), 2)), first, decode, unbounded, fallbacks=others
    )
    if math.isinf(C) and n > PART:  # close samples are the hardest to give different values
        sample = np.arange(0, n, n // DENSITY_SAMPLES + 1)
        distance = gram.diagonal - 2 * gram.dot(sample, np.full(len(sample), 1 / len(sample)))
        near = np.argsort(distance)[: n // 4]
        dual.part = _regression(gram.subset(near), y[near], weight[near], C, epsilon, nu, True)
    return dual


def _quantiles(values: Array, weight: Array, shares: list[float]) -> Array:
    order = np.argsort(values)
    below = weight[order].cumsum()
    return values[order[np.searchsorted(below, np.multiply(shares, below[-1]))]]


def one_class(gram: Gram, y: Array, weight: Array, factor: Array, *, nu: float, tol: float) -> Dual:
    n, total = len(gram), nu * weight.sum()
    # Gradients are in proportion to the weights and to the kernel: tol must not outgrow them.
    unit = min(1.0, total * abs(gram.diagonal).mean()) or 1.0
    scale = total * (gram.sizes[0] or gram.sizes[1])
    problem = Problem.between(np.zeros(n), weight, totals=(total,), unit=unit)
    # Predictions round differently from gradients, by up to this share of the scale.
    rounding = min(max(1e-8 * tol, 1e-14), 1e-12)
    # The optimum is 0 if the data surrounds the origin.
    problem.floor = max(1e-7, rounding / tol) * total * scale

    def guess() -> Array:
        """The support vectors are the outermost samples, so start with those in sparse places."""
        sample = np.arange(0, n, n // DENSITY_SAMPLES + 1)
        order, beta = np.argsort(gram.dot(sample, weight[sample])), np.zeros(n)
        beta[order] = np.clip(total - (weight[order].cumsum() - weight[order]), 0, weight[order])
        return beta

    def decode(raw: Solution) -> Machine:
        if gram.sizes[1] > OUTLYING**2 * gram.sizes[0]:  # outliers' rounding has piled up
            raw = replace(raw, neg_gradient=-gram.times(raw.beta))
        # f = offset − neg_gradient. If it is negative only where β is on its upper bound, then
        # at most nu of the weight is rejected. A little more keeps the boundary inside.
        norms = abs(gram.diagonal) ** 0.5  # a row of huge norm rounds by more
        highest = raw.neg_gradient + 1e-15 * (raw.beta @ norms) * norms
        offset = highest[raw.beta < weight].max(initial=-math.inf)
        offset = max(offset, raw.offsets[0])
        offset += max(1e-4 * tol * min(unit, abs(offset)), rounding * scale)
        solution = certify(problem, raw.beta, raw.neg_gradient, raw, np.array([offset]))
        solution.violation = max(solution.violation, raw.violation)
        return Machine(raw.beta, offset, 1.0, solution)

    return Dual(gram, problem, decode, guess=guess)
