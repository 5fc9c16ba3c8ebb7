"""Multiple kernel learning: fits and Newton steps on the kernels' weights, in turn."""

import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, ClassVar, Self

import numpy as np
from scipy import sparse
from sklearn.exceptions import ConvergenceWarning
from sklearn.gaussian_process.kernels import Kernel

from skkernel._checks import COUNT, Allowed, Interval, warn
from skkernel._data import Array
from skkernel._gram import Gram, Mixture, Stored, Workers, mix
from skkernel._mkl._newton import Round, norm
from skkernel._model import _kernel
from skkernel._model._training import TrainingSet
from skkernel._runtime._progress import Report
from skkernel._svm._base import Machine
from skkernel._svm._docs import document
from skkernel._svm._svc import DualSVC
from skkernel.kernels import WeightedSum

# A kernel's matrix is stored, room permitting, if an entry takes more nanoseconds than the first,
# or the whole takes fewer than the second.
STORE_COST, STORE_WORK = 200, 1e8
# Samples on which each kernel is tested, and the share of its largest value put down to rounding.
PROBE, ROUNDING = 200, 1e-5
# The most free variables that inform a machine's curvature. More save rounds, at a cubic cost.
FREE = 1500
# Added to their diagonal, relative to it, since they need not be independent.
RIDGE = 1e-8
# The machines' tol is this share of the gap, but no less than the second share of the model's tol.
INNER, TIGHTEST = 0.02, 1e-3
# The damping's start and limits. At 1, a step is as cautious as the multiplicative update.
DAMPING, LEAST_DAMPING, MOST_DAMPING = 0.1, 1e-6, 1e6
# Its factor after each kind of step.
AFTER_WORSE, AFTER_OVERSHOOT, AFTER_SUCCESS = 8, 3, 1 / 4
# A hard margin may need every kernel, so there a weight keeps at least this share in each round.
HARD_SHARE = 0.01
# Rounds without a lower objective or a better certificate after which to give up.
PATIENCE = 15


def centred(K: Array) -> Array:
    """K, changed in place to what it is for coefficients that sum to zero."""
    K -= K.mean(axis=0)
    K -= K.mean(axis=1)[:, None]
    return K


def _named(kernels: Any) -> list[Any]:
    """The (name, kernel) pairs of a list, in which bare kernels are named by their position."""
    items = enumerate(kernels) if isinstance(kernels, list | tuple) else ()
    return [
        tuple(item) if isinstance(item, list | tuple) and len(item) == 2 else (f"k{m}", item)
        for m, item in items
    ]


@document
class MultipleKernelSVC(DualSVC):
    """Support vector classification that learns the weights of a sum of kernels.

    Finds the weights d ≥ 0 with ‖d‖ₚ = 1 for which :class:`DualSVC` with the kernel Σ dₘKₘ has the
    lowest objective. With more than two classes, all pairs share the weights. A kernel with larger
    values is favoured, so give all a similar scale.

    Parameters
    ----------
    kernels : list of kernels or of (str, kernel)
        Positive semidefinite kernel objects or functions. The parameter `sigma` of the one named
        "numbers" is ``numbers__sigma``. Those without a name are "k0", "k1" and so on.
    C : float, default=1.0
        The penalty for violating the margin.
    p : float in [1, inf], default=2.0
        1 selects a few kernels, larger values spread the weight, and ``np.inf`` is the plain sum.
    max_rounds : int, default=100
        The most weight vectors to try. Each takes one warm-started fit.
    {solver}
    {classifier}

    Attributes
    ----------
    weights_ : ndarray of shape (n_kernels,)
        The weight of each kernel. `kernel_` is the ``WeightedSum`` with these weights.
    mkl_gap_ : float
        The relative duality gap of weights and machines together, which is brought under `tol`.
    n_rounds_ : int
        The number of weight vectors tried.
    {classes}
    {attributes}

    Examples
    --------
    >>> import numpy as np
    >>> from skkernel import MultipleKernelSVC
    >>> from skkernel.kernels import Columns, Gaussian
    >>> X = np.random.default_rng(0).normal(size=(300, 3))
    >>> kernels = [Columns(Gaussian(), [column]) for column in range(3)]
    >>> MultipleKernelSVC(kernels, p=1).fit(X, abs(X[:, 1]) > 0.7).weights_.round(1)
    array([0., 1., 0.])
    """

    _allowed: ClassVar[dict[str, Allowed]] = DualSVC._allowed | {
        "p": Interval(1, ends="[]"),
        "max_rounds": COUNT,
    }
    # DualSVC's arguments that have no meaning here.
    degree, gamma, coef0 = (_kernel.DEFAULTS[name] for name in ("degree", "gamma", "coef0"))
    warm_start, n_jobs = False, None

    def __init__(
        self,
        kernels: Sequence[Any],
        C: float = 1.0,
        p: float = 2.0,
        *,
        max_rounds: int = 100,
        shrinking: bool = True,
        probability: bool = False,
        tol: float = 1e-3,
        cache_size: float = 1024,
        class_weight: Any = None,
        verbose: int = False,
        max_iter: int = -1,
        decision_function_shape: str = "ovr",
        break_ties: bool = False,
        random_state: Any = None,
        solver: str = "auto",
    ) -> None:
        self._keep(locals())

    kernels: Sequence[Any]
    p: float
    max_rounds: int

    # ---- The kernels as parameters

    @property
    def kernel(self) -> WeightedSum | None:
        """The plain sum of the kernels. None if they are invalid: only `fit` may complain."""
        with suppress(TypeError, ValueError):
            return WeightedSum(_named(self.kernels))
        return None

    def _check_arguments(self) -> None:
        named = _named(self.kernels)
        if not named or not all(callable(k) and not isinstance(k, type) for _, k in named):
            raise ValueError(
                "kernels must be a non-empty list of kernels, such as Gaussian(), or of"
                f" (name, kernel) pairs; got {self.kernels!r}."
            )
        if taken := WeightedSum(named)._parts().keys() & self.get_params(deep=False).keys():
            raise ValueError(f"kernels cannot use the name {min(taken)!r}, which is an argument's.")
        super()._check_arguments()

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """The arguments; if `deep`, also each kernel by name, and its own as ``name__sigma``."""
        params: dict[str, Any] = {}
        for name, part in _named(self.kernels) if deep else ():
            nested = part.get_params() if isinstance(part, Kernel) else {}
            params |= {str(name): part} | {f"{name}__{key}": nested[key] for key in nested}
        return params | super().get_params(deep=False)

    def set_params(self, **params: Any) -> Self:
        """Set parameters, nested ones too. A kernel's name replaces it. Returns the estimator."""
        self.kernels = params.pop("kernels", self.kernels)
        for m, (name, part) in enumerate(_named(self.kernels)):
            if name in params and name not in vars(self):
                item = params.pop(name) if self.kernels[m] is part else (name, params.pop(name))
                self.kernels = [*self.kernels[:m], item, *self.kernels[m + 1 :]]
        return super().set_params(**params)

    # ---- Training

    def _train(
        self, data: TrainingSet, workers: Workers, previous: Self, report: Report
    ) -> list[Machine]:
        parts, spare = self._parts(data, workers)
        numbers = range(self._count_machines())

        def report_all(violation: float) -> None:
            for number in numbers:
                report(number, violation)

        inner = self._copy(cache_size=spare / 2**20)
        best, self.n_rounds_ = inner._minimise(parts, data, report_all)
        if (folds := self._probability_folds(data)) is not None:
            calibrated = inner._machines(parts, best.weights, data, best, folds)
            for machine, other in zip(best.machines, calibrated, strict=True):
                machine.values = other.values
        report_all(0)
        self.weights_, self.mkl_gap_ = best.weights, float(best.gap)
        self._kernel_.weights = best.weights.tolist()
        return best.machines

    def _minimise(
        self, parts: list[Gram], data: TrainingSet, report: Callable[[float], None]
    ) -> tuple[Round, int]:
        """The round with the best certificate, and the number of rounds.

        Steps start from the `current` round, but the machines from the `last`, good or bad.
        """
        tol, uniform = self.tol, np.full(len(parts), len(parts) ** (-1 / self.p))
        best = current = last = self._round(parts, uniform, data, None)
        hessian, damping, idle, rounds = None, DAMPING, 0, 1
        while best.shortfall(tol) > 1 and rounds < self.max_rounds and idle < PATIENCE:
            report(best.shortfall(tol) * tol)
            if hessian is None:
                hessian = self._hessian(parts, current, data)
            weights = current.step(hessian, damping)
            if math.isinf(self.C):
                weights = np.maximum(weights, HARD_SHARE * current.weights)
                weights /= norm(weights, self.p)
            # Without progress, the gradient may be too rough: solve more exactly.
            inner_tol = min(max(INNER * best.gap / 2**idle, TIGHTEST * tol), tol)
            last, rounds = self._copy(tol=inner_tol)._round(parts, weights, data, last), rounds + 1

            step, worse = weights - current.weights, last.lower > current.upper
            overshot = last.gradient() @ step > -0.5 * (current.gradient() @ step)
            damping *= AFTER_WORSE if worse else AFTER_OVERSHOOT if overshot else AFTER_SUCCESS
            damping = min(max(damping, LEAST_DAMPING), MOST_DAMPING)
            lower = last.upper < (1 - tol) * current.lower
            idle = 0 if lower or last.shortfall(tol) < 0.9 * best.shortfall(tol) else idle + 1
            best = min(best, last, key=lambda option: option.shortfall(tol))
            if not worse:
                current, hessian = last, None
        return best, rounds

    def _parts(self, data: TrainingSet, workers: Workers) -> tuple[list[Gram], float]:
        """The Gram matrices, the costliest stored in up to half the cache, and the bytes left."""
        X, n, memory = data.distinct, len(data.rows), self.cache_size * 2**20
        parts = [
            _kernel.gram_of(k, X, self._origin_, workers, self.C) for _, k in self._kernel_.kernels
        ]
        room = int(memory / 2 / (8 * n * n))
        for m in np.argsort([-part.cost for part in parts], kind="stable")[:room]:
            part = parts[m]
            if part.factor is None and (part.cost > STORE_COST or n * n * part.cost < STORE_WORK):
                parts[m] = Stored(part.block(np.arange(n)), workers)
                memory -= 8 * n * n
        for m, part in enumerate(parts):
            K = part.block(np.arange(0, n, math.ceil(n / PROBE)))
            ridge = (ROUNDING * abs(K).max() or 1) * np.eye(len(K))
            try:
                np.linalg.cholesky(centred(K) + ridge)
            except np.linalg.LinAlgError:
                raise self._indefinite(m) from None
        return parts, memory

    def _indefinite(self, m: int) -> ValueError:
        name, kernel = self._kernel_.kernels[m]
        return ValueError(
            f"The kernel {name!r}, {kernel!r}, is not positive semidefinite on X, so its weight has"
            " no meaning. Leave it out, or find parameters that pass check_kernel."
        )

    def _machines(
        self,
        parts: list[Gram],
        weights: Array,
        data: TrainingSet,
        start: Round | None,
        folds: Array | None = None,
    ) -> list[Machine]:
        numbers, guesses = range(self._count_machines()), None
        if start is not None:
            beta = np.concatenate([machine.beta for machine in start.machines])
            variables = [machine.variables for machine in start.machines]
            ends = np.cumsum([0, *map(len, variables)])
            guesses = sparse.csr_array((beta, np.concatenate(variables), ends))
        gram = mix(parts, weights)
        return self._train_pairs(gram, data, guesses, folds, numbers, lambda *progress: None)

    def _round(
        self, parts: list[Gram], weights: Array, data: TrainingSet, start: Round | None
    ) -> Round:
        machines, products = self._machines(parts, weights, data, start), []
        norms, noise = np.zeros((2, len(parts)))
        for machine in machines:
            used = machine.beta != 0
            support, beta = machine.variables[used], machine.beta[used]
            values = [part.dot(support, beta, support) if used.any() else beta for part in parts]
            products.append(np.array(values))
            norms += products[-1] @ beta
            noise += [ROUNDING * abs(part.diagonal[support]) @ beta**2 for part in parts]
        if (negative := norms < -noise).any():
            raise self._indefinite(int(negative.argmax()))
        return Round(self.p, weights, machines, products, np.maximum(norms, 0))

    def _hessian(self, parts: list[Gram], at: Round, data: TrainingSet) -> Array:
        """J's Hessian VᵀK⁻¹V on the free variables, where V has the columns Kₘβ."""
        hessian, gram = np.zeros((len(parts), len(parts))), Mixture(parts, at.weights)
        most = max(2, min(FREE, math.isqrt(int(self.cache_size * 2**20 / 48))))
        for machine, products in zip(at.machines, at.products, strict=True):
            used = machine.beta != 0
            free = (abs(machine.beta) < machine.bound * data.weight[machine.variables])[used]
            index = free.nonzero()[0]
            index = index[np.linspace(0, len(index) - 1, min(len(index), most)).astype(int)]
            if len(index) > 1:
                K, V = gram.block(machine.variables[used][index]), products[:, index].T
                ridge = RIDGE * abs(K.diagonal()).mean() or 1
                centred(K).flat[:: len(K) + 1] += ridge
                V -= V.mean(axis=0)
                hessian += V.T @ np.linalg.solve(K, V)
        return hessian

    def _adopt(self, data: TrainingSet, machines: Sequence[Machine], draft: bool = False) -> None:
        super()._adopt(data, machines, draft)
        if self.mkl_gap_ > self.tol:
            self.fit_status_ = 1
            advice = (
                "Raise max_rounds."
                if self.n_rounds_ == self.max_rounds
                else "Raise tol, max_iter or p, or bring the kernels to a similar scale."
            )
            warn(
                f"The kernel weights did not converge in {self.n_rounds_} rounds: the relative"
                f" duality gap is {self.mkl_gap_:.3g} (tol={self.tol:g}). {advice}",
                ConvergenceWarning,
            )
