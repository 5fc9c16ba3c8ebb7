"""A classifier that learns the weights of a sum of kernels."""

import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import field, replace
from functools import partial
from typing import Any, Self

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.gaussian_process.kernels import Kernel
from sklearn.utils import Tags

from skkernel._checks import COUNT, Interval, check, warn
from skkernel._data import Data
from skkernel._dual import Settings
from skkernel._gram import Gram, store
from skkernel._mkl._rounds import IndefiniteError, Learner, first_weights
from skkernel._mkl._small import held_if_small
from skkernel._mkl._stack import as_stack, grams_of, normalised_sum
from skkernel._model import _kernel
from skkernel._model._input import is_precomputed
from skkernel._model._solving import Machines
from skkernel._runtime._progress import Report
from skkernel._runtime._threads import Workers
from skkernel._svm._arguments import KernelArguments, arguments
from skkernel._svm._base import DualClassifier, Earlier, last_checkpoint, problem_key
from skkernel._svm._estimators import soft_margin
from skkernel._svm._fitting import Training
from skkernel.kernels import WeightedSum
from skkernel.kernels._tree import parts

# About how often each entry of a kernel's matrix is read, over all rounds.
READS = 20


def _named(kernels: Any) -> list[Any]:
    """The (name, kernel) pairs of a list, in which bare kernels are named by their position."""
    items = enumerate(kernels) if isinstance(kernels, list | tuple) else ()
    return [
        tuple(item) if isinstance(item, list | tuple) and len(item) == 2 else (f"k{m}", item)
        for m, item in items
    ]


@arguments
class MultipleKernelSVC(DualClassifier):
    """Support vector classification that learns the weights of a sum of kernels.

    Finds the weights d ≥ 0 with ‖d‖ₚ = 1 for which :class:`DualSVC` with the kernel Σ dₘKₘ has the
    lowest objective. With more than two classes, all pairs share the weights. A kernel with larger
    values is favoured, so give all a similar scale.

    Parameters
    ----------
    kernels : list of kernels or of (str, kernel), or "precomputed"
        Positive semidefinite kernel objects or functions. The parameter `sigma` of the one named
        "numbers" is ``numbers__sigma``. Those without a name are "k0", "k1" and so on. With
        "precomputed", X has the shape (n_samples, n_training_samples, n_kernels).
    C : float, default=1.0
        The penalty for violating the margin.
    p : float in [1, inf], default=2.0
        1 selects a few kernels, larger values spread the weight, and ``np.inf`` is the plain sum.
    max_rounds : int, default=100
        The most weight vectors to try. Each takes one warm-started fit.
    {solver}
    {classifier}
    warm_start : bool, default=False
        Start from the last fit's weights, if it had as many kernels, and from its solution as
        :class:`DualSVC` does.

    Attributes
    ----------
    weights_ : ndarray of shape (n_kernels,)
        The weight of each kernel. `kernel_` is the ``WeightedSum`` with these weights, unless the
        kernels are precomputed.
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

    # Arguments for kernels by name, which have no meaning here.
    degree, gamma, coef0 = KernelArguments.degree, KernelArguments.gamma, KernelArguments.coef0

    kernels: Sequence[Any] | str = field(kw_only=False)
    C: float = field(default=1.0, kw_only=False)
    p: float = field(default=2.0, kw_only=False)
    max_rounds: int = 100
    warm_start: bool = False

    @property
    def kernel(self) -> WeightedSum | str | None:
        """The plain sum of the kernels. None if they are invalid: only `fit` may complain."""
        if is_precomputed(self.kernels):
            return "precomputed"
        with suppress(TypeError, ValueError):
            return WeightedSum(_named(self.kernels))
        return None

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Learn the weights and the machines. The arguments are those of :meth:`DualSVC.fit`."""
        check("p", self.p, Interval(1, ends="[]"))
        check("max_rounds", self.max_rounds, COUNT)
        if is_precomputed(self.kernels):
            stack = as_stack(X)
            solve = partial(self._solve, stack=stack)
            return self._fit(normalised_sum(stack), y, sample_weight, solve)
        named = _named(self.kernels)
        if not named or not all(callable(k) and not isinstance(k, type) for _, k in named):
            raise ValueError(
                "kernels must be a non-empty list of kernels, such as Gaussian(), or of"
                f" (name, kernel) pairs, or 'precomputed'; got {self.kernels!r}."
            )
        if taken := parts(WeightedSum(named)).keys() & self._arguments.keys():
            raise ValueError(f"kernels cannot use the name {min(taken)!r}, which is an argument's.")
        return super().fit(X, y, sample_weight)

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """The arguments; if `deep`, also each kernel by name, and its own as ``name__sigma``."""
        params: dict[str, Any] = {}
        for name, part in _named(self.kernels if deep else []):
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

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.three_d_array = tags.input_tags.pairwise
        tags.input_tags.two_d_array = not tags.input_tags.pairwise
        return tags

    def _read(self, X: Any) -> Data:
        if not is_precomputed(self._kernel_):
            return super()._read(X)
        return as_stack(X, (self.shape_fit_[0], len(self.weights_))) @ self.weights_

    def _solve(
        self,
        training: Training,
        guess: Any,
        earlier: Earlier,
        workers: Workers,
        report: Report,
        stack: Any = None,
    ) -> Machines:
        kernel, problems, formulation = training.kernel, training.problems, soft_margin(self)

        def report_all(violation: float) -> None:
            for number in range(len(problems)):
                report(number, violation)

        if stack is None:
            grams, settings = _planned_grams(training, self.C, workers)
        else:
            settings = training.settings
            grams = held_if_small(grams_of(stack, training.data, workers), settings.memory)
        key = problem_key(training, grams, formulation, self.p, stack) if self.max_time else ""
        resumed, hard = last_checkpoint(earlier, key, guess), math.isinf(self.C)
        weights: Any = earlier.get("weights_")
        if not resumed:  # a checkpoint's Kβ needs the very same weights
            weights = first_weights(len(grams), self.p, weights, hard)
        learner = Learner(
            grams, self.p, problems, formulation, settings, self.max_rounds, hard, resumed
        )
        try:
            best, rounds, checkpoint = learner.minimise(weights, guess, report_all)
        except IndefiniteError as error:
            (m,) = error.args
            name = "{!r}, {!r},".format(*kernel.kernels[m]) if stack is None else f"X[:, :, {m}]"
            raise ValueError(
                f"The kernel {name} is not positive semidefinite on X, so its weight has no"
                " meaning. Leave it out, or find parameters that pass check_kernel."
            ) from None
        report_all(0)
        if stack is None:
            kernel.weights = best.weights.tolist()
        self.weights_, self.mkl_gap_, self.n_rounds_ = best.weights, float(best.gap), rounds
        self._keep_checkpoint(best.machines, key, checkpoint)
        return best.machines

    def _check_convergence(self, machines: Machines) -> None:
        super()._check_convergence(machines)
        if self.mkl_gap_ > self.tol:
            self.fit_status_ = 1
            advice = (
                "Raise max_rounds."
                if self.n_rounds_ == self.max_rounds
                else "Raise max_time."
                if machines.out_of_time.any()
                else "Raise tol, max_iter or p, or bring the kernels to a similar scale."
            )
            warn(
                f"The kernel weights did not converge in {self.n_rounds_} rounds: the relative"
                f" duality gap is {self.mkl_gap_:.3g} (tol={self.tol:g}). {advice}",
                ConvergenceWarning,
            )


def _planned_grams(training: Training, C: float, workers: Workers) -> tuple[list[Gram], Settings]:
    """Each kernel's Gram matrix. The planner may store them in half the cache, costliest first."""
    X, memory = training.data.distinct, training.settings.memory
    kernels = training.kernel.kernels
    grams = [
        _kernel.gram_of(k, X, training.origin, workers, memory / len(kernels), training.largest(C))
        for _, k in kernels
    ]
    grams, room = held_if_small(grams, memory), memory / 2
    for m in np.argsort([-gram.cost for gram in grams], kind="stable"):
        grams[m] = store(grams[m], room, READS)
        room -= grams[m].nbytes
    return grams, replace(training.settings, memory=memory / 2 + room)
