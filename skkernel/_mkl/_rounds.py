"""Multiple kernel learning: fits and Newton steps on the kernels' weights, in turn."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any

import numpy as np

from skkernel._data import Array
from skkernel._dual import Settings
from skkernel._dual._machines import Formulation
from skkernel._gram import Gram, Mixture
from skkernel._mkl._newton import Round, norm
from skkernel._mkl._small import weighted_sum
from skkernel._model._deadline import solve_in_time
from skkernel._model._solving import Machines, Subproblems, solve_machines, succeeded
from skkernel._model._subsamples import Checkpoint

# The number of samples on which each kernel is tested for being positive semidefinite.
TEST_SAMPLES = 200
# Negative eigenvalues up to this share of a kernel's largest value are put down to rounding.
ROUNDING = 1e-5
# The most free variables of a machine that enter the Hessian. More save rounds, at a cubic cost.
MAX_FREE = 1500
# This share of its mean diagonal is added to their Gram matrix, which may be singular.
RIDGE = 1e-8
# A round's machines are solved to a tol of max(INNER * gap, TIGHTEST * the model's tol).
INNER, TIGHTEST = 0.02, 1e-3
# The damping's start and limits. At 1, a step is as cautious as the multiplicative update.
DAMPING, LEAST_DAMPING, MOST_DAMPING = 0.1, 1e-6, 1e6
# Its factor after each kind of step.
AFTER_WORSE, AFTER_OVERSHOOT, AFTER_SUCCESS = 8, 3, 1 / 4
# A hard margin may need every kernel, so there a weight keeps at least this share in each round.
HARD_SHARE = 0.01
# Rounds without a lower objective or a better certificate after which to give up.
PATIENCE = 15
# The share of max_time for the rounds, if the folds for probabilities have to follow them.
ROUNDS_SHARE = 0.5
# The share of that for the first round's machines. Their products with each kernel have to follow.
SOLVE_SHARE = 0.85


class IndefiniteError(Exception):
    """The kernel whose number is the argument is not positive semidefinite."""


def centred(K: Array) -> Array:
    """K, centred in place. That leaves βᵀKβ as it is if Σ β = 0."""
    K -= K.mean(axis=0)
    K -= K.mean(axis=1)[:, None]
    return K


def first_weights(count: int, p: float, earlier: Array | None, hard: bool) -> Array:
    """Those of the last fit, or else equal ones. A hard margin may need every kernel."""
    if earlier is None or len(earlier) != count or math.isinf(p):
        return np.full(count, count ** (-1 / p))
    weights = np.maximum(earlier, hard * HARD_SHARE / count)
    return weights / norm(weights, p)


def _share_of_time(settings: Settings, share: float) -> Settings:
    """The settings, with a deadline after this share of the time that is left."""
    now = time.time()
    return replace(settings, deadline=now + share * (settings.deadline - now))


@dataclass
class Learner:
    """The Gram matrix of each kernel, and the machines to fit on their weighted sum."""

    parts: list[Gram]
    p: float
    problems: Subproblems
    formulation: Formulation
    settings: Settings
    max_rounds: int
    hard: bool
    resumed: Checkpoint | None

    def minimise(
        self, weights: Array, guess: Array | None, report: Callable[[float], None]
    ) -> tuple[Round, int, Checkpoint]:
        """The best round, the number of rounds, and where a warm fit can go on."""
        self._check_semidefinite()
        if self.problems.folds is None:
            return self._rounds(weights, guess, report)
        # The rounds need no folds. Those are fitted once, for the best weights.
        plain = replace(self.problems, folds=None)
        early = replace(self, problems=plain, settings=_share_of_time(self.settings, ROUNDS_SHARE))
        best, rounds, checkpoint = early._rounds(weights, guess, report)
        # If only the folds are left for a resumed fit, it finishes them.
        last = checkpoint if self.resumed and best.shortfall(self.settings.tol) <= 1 else None
        calibrated, _ = self._solve_in_time(best.weights, self.settings, best.machines.beta, last)
        best.machines.held_out = calibrated.held_out
        if calibrated.out_of_time.any():
            best.machines.out_of_time[:], best.machines.shortfalls[:] = True, np.inf
        return best, rounds, checkpoint

    def _rounds(
        self, weights: Array, guess: Array | None, report: Callable[[float], None]
    ) -> tuple[Round, int, Checkpoint]:
        """Damped Newton steps on the weights. The best round has the best certificate.

        Each step starts from `current`, the latest round that did not raise the objective. The
        machines are warm-started from `last`, the latest of all.
        """
        tol, settings = self.settings.tol, _share_of_time(self.settings, SOLVE_SHARE)
        machines, checkpoint = self._solve_in_time(weights, settings, guess, self.resumed)
        start = time.time()
        first = best = current = last = self._round(weights, machines)
        # A later round's certificate and its products each take about as long as these products.
        deadline = self.settings.deadline - 2 * (time.time() - start)
        if (machines.out_of_time & (machines.shortfalls > 1)).any():
            return first, 1, checkpoint
        hessian, damping, idle, rounds = None, DAMPING, 0, 1
        while best.shortfall(tol) > 1 and rounds < self.max_rounds and idle < PATIENCE:
            settings = replace(self.settings, deadline=deadline)
            if best is first and self.resumed and self.resumed.size == len(self.parts[0]):
                settings.deadline = math.inf  # or short fits would repeat this round for ever
            if settings.expired:
                best.machines.out_of_time[:] = True
                break
            report(best.shortfall(tol) * tol)
            if hessian is None:
                hessian = self._hessian(current)
            weights = current.step(hessian, damping)
            if self.hard:
                weights = np.maximum(weights, HARD_SHARE * current.weights)
                weights /= norm(weights, self.p)
            # Without progress, the gradient may be too rough: solve more exactly.
            settings.tol = min(max(INNER * best.gap / 2**idle, TIGHTEST * tol), tol)
            machines = self._solve(weights, settings, last.machines.beta)
            machines.shortfalls *= settings.tol / tol  # judged by the model's tol, not the round's
            last, rounds = self._round(weights, machines), rounds + 1

            step, worse = weights - current.weights, last.lower > current.upper
            overshot = last.gradient() @ step > -0.5 * (current.gradient() @ step)
            damping *= AFTER_WORSE if worse else AFTER_OVERSHOOT if overshot else AFTER_SUCCESS
            damping = min(max(damping, LEAST_DAMPING), MOST_DAMPING)
            lower = last.upper < (1 - tol) * current.lower
            idle = 0 if lower or last.shortfall(tol) < 0.9 * best.shortfall(tol) else idle + 1
            best = min(best, last, key=lambda option: option.shortfall(tol))
            if not worse:
                current, hessian = last, None
        return best, rounds, Checkpoint(len(self.parts[0]), best.machines.beta)

    def _solve(self, weights: Array, settings: Settings, guess: Array | None) -> Machines:
        gram = weighted_sum(self.parts, weights)
        return succeeded(*solve_machines(gram, self.problems, [self.formulation], settings, guess))

    def _solve_in_time(
        self, weights: Array, settings: Settings, guess: Array | None, resumed: Checkpoint | None
    ) -> tuple[Machines, Any]:
        """For machines that have no earlier round to fall back on when the time runs out."""
        if settings.deadline == math.inf:
            return self._solve(weights, settings, guess), None
        gram = weighted_sum(self.parts, weights)
        return solve_in_time(
            gram, self.problems, self.formulation, settings, guess, resumed=resumed
        )

    def _check_semidefinite(self) -> None:
        n = len(self.parts[0])
        for m, part in enumerate(self.parts):
            K = part.block(np.arange(0, n, math.ceil(n / TEST_SAMPLES)))
            ridge = (ROUNDING * abs(K).max() or 1) * np.eye(len(K))
            try:
                np.linalg.cholesky(centred(K) + ridge)
            except np.linalg.LinAlgError:
                raise IndefiniteError(m) from None

    def _round(self, weights: Array, machines: Machines) -> Round:
        parts, problems, products = self.parts, self.problems, []
        norms, noise = np.zeros((2, len(parts)))
        for first, end in pairwise(problems.starts):
            used = first + machines.beta[first:end].nonzero()[0]
            support, beta = problems.samples[used], machines.beta[used]
            values = [part.dot(support, beta, support) if len(used) else beta for part in parts]
            products.append((used, np.array(values)))
            norms += products[-1][1] @ beta
            noise += [ROUNDING * abs(part.diagonal[support]) @ beta**2 for part in parts]
        if (negative := norms < -noise).any():
            raise IndefiniteError(int(negative.argmax()))
        return Round(self.p, weights, machines, products, np.maximum(norms, 0))

    def _hessian(self, at: Round) -> Array:
        """J's Hessian VᵀK⁻¹V on the free variables, where V has the columns Kₘβ."""
        hessian, gram = np.zeros((len(self.parts),) * 2), Mixture(self.parts, at.weights)
        most = max(2, min(MAX_FREE, math.isqrt(int(self.settings.memory / 48))))
        factor, weight = self.problems.factor, self.problems.weight
        for bound, (used, products) in zip(at.machines.bounds, at.products, strict=True):
            support = self.problems.samples[used]
            free = abs(at.machines.beta[used]) < bound * factor[support] * weight[support]
            index = free.nonzero()[0]
            index = index[np.linspace(0, len(index) - 1, min(len(index), most)).astype(int)]
            if len(index) > 1:
                K, V = gram.block(support[index]), products[:, index].T
                ridge = RIDGE * abs(K.diagonal()).mean() or 1
                centred(K).flat[:: len(K) + 1] += ridge
                V -= V.mean(axis=0)
                hessian += V.T @ np.linalg.solve(K, V)
        return hessian
