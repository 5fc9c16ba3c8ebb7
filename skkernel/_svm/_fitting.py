"""From an estimator's arguments to what is solved, and from the machines to its attributes."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.base import ClassifierMixin, OutlierMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import check_random_state

from skkernel._checks import BOOLEAN, PENALTY, POSITIVE, Allowed, Interval, check, check_jobs, warn
from skkernel._data import Array, as_floats
from skkernel._dual import Settings
from skkernel._gram import Gram
from skkernel._model import _classes, _kernel, _probability
from skkernel._model._classes import Classes
from skkernel._model._input import is_precomputed, support_vectors, training_input
from skkernel._model._solving import Machines, Subproblems, fold_weights
from skkernel._model._training import TrainingSet, as_targets, as_weights
from skkernel._runtime._threads import Workers

# Up to this many rows and machines, "auto" starts with cvxopt: exact, and nothing to compile.
SMALL_ROWS, SMALL_MACHINES = 50, 10

ALLOWED: dict[str, Allowed] = {
    "tol": POSITIVE,
    "cache_size": POSITIVE,
    "shrinking": BOOLEAN,
    "max_iter": Interval(-1, ends="[)", integer=True),
    "verbose": Interval(0, ends="[)"),
    "solver": ("auto", "cvxopt", "smo"),
    "probability": (*BOOLEAN, "deprecated"),  # SVC's own default, which means False
    "decision_function_shape": ("ovr", "ovo"),
    "break_ties": BOOLEAN,
    "warm_start": BOOLEAN,
}


@dataclass
class Training:
    """All that a fit has decided before it solves."""

    data: TrainingSet
    classes: Classes | None
    kernel: _kernel.Saved
    origin: Array | None
    problems: Subproblems
    settings: Settings

    def largest(self, C: float) -> float:
        """The widest bound on a coefficient, if that for a weight of 1 is C."""
        return C * float((self.problems.weight * self.problems.factor).max())


def check_arguments(model: Any) -> None:
    """Check the arguments that estimators share. Each checks those of its formulation."""
    for name, allowed in ALLOWED.items():
        if hasattr(model, name):
            check(name, getattr(model, name), allowed)
    if model.max_time is not None:
        check("max_time, unless it is None,", model.max_time, PENALTY)
    check_jobs(getattr(model, "n_jobs", None))
    _kernel.check_arguments(model)


def wants_probability(model: Any) -> bool:
    return bool(model.probability) and model.probability != "deprecated"


def read_training_set(
    model: Any, kernel: Any, X: Any, y: Any, sample_weight: Any
) -> tuple[TrainingSet, Classes | None]:
    """Validate the data, and record its features on the model."""
    X = training_input(model, kernel, X)
    n, classes = X.shape[0], None
    if is_precomputed(kernel) and X.shape[1] != n:
        raise ValueError(f"A precomputed Gram matrix must be a square matrix; got {X.shape}.")
    weight = as_weights(sample_weight, n)
    y = np.zeros(n) if isinstance(model, OutlierMixin) else as_targets(model, y, n)
    if isinstance(model, ClassifierMixin):
        classes, y, weight = _classes.encode(y, weight, model.class_weight)
    else:
        y = y.astype(float) if y.dtype.kind in "biuf" else as_floats(y, "y", ensure_2d=False)
    return TrainingSet.of(X, y, weight, kernel), classes


def plan(model: Any, data: TrainingSet, classes: Classes | None) -> Training:
    kernel = _kernel.resolve(model, data)
    data = data.read_by(kernel)
    n = len(data.rows)
    # The origin of feature space is free to move if the coefficients sum to zero.
    movable, memory = not isinstance(model, OutlierMixin), model.cache_size * 2**20
    origin = _kernel.origin_of(_kernel.restore(kernel), data.X, memory) if movable else None
    if classes is None:
        problems = Subproblems(np.arange(n), np.array([0, n]), data.y, data.weight, np.ones(n))
    else:
        variables = _classes.pair_variables(data.y, len(classes.labels))
        problems = Subproblems(*variables, data.weight, classes.factors[data.y])
        random = check_random_state(model.random_state)
        if wants_probability(model):
            problems.folds = fold_weights(
                _probability.assign_folds(data.y, random), data.y, data.weight
            )
    settings = Settings(
        solver=model.solver,
        tol=model.tol,
        max_iter=math.inf if model.max_iter == -1 else model.max_iter,
        memory=memory,
        shrinking=model.shrinking,
        prefer_qp=len(data.members) <= SMALL_ROWS and len(problems) <= SMALL_MACHINES,
    )
    return Training(data, classes, kernel, origin, problems, settings)


def training_gram(training: Training, workers: Workers, C: float) -> Gram:
    """The Gram matrix of the distinct samples, accurate enough for a penalty of C."""
    kernel, data = _kernel.restore(training.kernel), training.data
    if not is_precomputed(kernel):
        memory, largest = training.settings.memory, training.largest(C)
        return _kernel.gram_of(kernel, data.distinct, training.origin, workers, memory, largest)
    gram = _kernel.stored(data.X, workers)
    return gram if len(data.rows) == len(gram) else gram.subset(data.rows)


def fitted_attributes(training: Training, machines: Machines) -> dict[str, Any]:
    """What a model holds of its machines, by name."""
    data, classes, problems = training.data, training.classes, training.problems
    kept = (machines.beta != 0).nonzero()[0]  # several times as fast as on floats
    samples, ends = problems.samples[kept], kept.searchsorted(problems.starts)
    machine = np.arange(len(problems)).repeat(ends[1:] - ends[:-1])
    bound = machines.bounds[machine] * problems.factor[samples]
    entry, rows, values = data.share_out(samples, machines.beta[kept], bound)
    if classes is None:
        order = rows.argsort()
        support, counts, coef = rows[order], np.array([len(rows)]), values[order][None]
        attributes: dict[str, Any] = {"n_iter_": int(machines.iterations[0])}
    else:
        y, k = data.y[samples[entry]], len(classes.labels)
        support, counts, coef = _classes.to_layout(machine[entry], rows, values, y, k)
        attributes = {
            "classes_": classes.labels,
            "class_weight_": classes.factors,
            "n_iter_": machines.iterations.astype(np.int32),
        }
    if problems.folds is not None:
        attributes["_sigmoids_"] = _probability.fit_sigmoids(
            machines.held_out, problems.y > 0, problems.weight[problems.samples], problems.starts
        )
    with np.errstate(divide="ignore"):
        margins = np.maximum(machines.squared_norms, 0) ** -0.5
    return attributes | {
        "_kernel_": training.kernel,
        "_origin_": training.origin,
        "_offsets_": machines.offsets,
        "shape_fit_": data.X.shape,
        "support_": support.astype(np.int32),
        "n_support_": counts.astype(np.int32),
        "support_vectors_": support_vectors(training.kernel, data.X, support),
        "dual_coef_": type(data.X)(coef) if sparse.issparse(data.X) else coef,
        "dual_objective_": machines.objectives,
        "duality_gap_": machines.gaps,
        "kkt_violation_": machines.violations,
        "margin_": margins,
        "solver_": machines.solvers.astype(str),
        "fit_status_": int(machines.shortfalls.max() > 1),
    }


def warn_unless_converged(model: Any, machines: Machines) -> None:
    worst = machines.shortfalls.argmax()
    if machines.shortfalls[worst] > 1:
        cause = (
            f"The solver terminated early (max_iter={model.max_iter}). Raise max_iter."
            if 0 <= model.max_iter <= machines.iterations[worst]
            else "The time ran out. Raise max_time."
            if machines.out_of_time[worst]
            else "The likely cause is float64's precision, which a large C, a very small tol or"
            " large kernel values exhaust. Scale the data, lower C or the degree, or raise nu."
        )
        warn(
            f"{type(model).__name__} did not converge: the KKT violation is"
            f" {machines.violations[worst]:.3g} (tol={model.tol:g}) and the relative duality gap"
            f" is {machines.gaps[worst]:.3g}. {cause}",
            ConvergenceWarning,
        )
