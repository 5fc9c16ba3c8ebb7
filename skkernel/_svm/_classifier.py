"""What the classifiers share: labels, one machine for each pair of classes, and votes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, ClassVar, Self

import numpy as np
from scipy import sparse
from sklearn.base import ClassifierMixin
from sklearn.exceptions import NotFittedError
from sklearn.utils import check_random_state
from sklearn.utils.metaestimators import available_if
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted

from skkernel._checks import BOOLEAN, NON_NEGATIVE, Allowed, check, check_jobs, warn
from skkernel._data import Array, Data
from skkernel._dual import Settings, Solution
from skkernel._gram import Gram, Stored, Workers
from skkernel._model import _probability
from skkernel._model._training import TrainingSet, as_targets
from skkernel._runtime._distribute import distribute
from skkernel._runtime._progress import Report
from skkernel._svm._base import DualModel, Machine
from skkernel.kernels._tree import is_called

# This many pairs can always run side by side, each with its share of the cache.
SIDE_BY_SIDE = 4
# Threads only wait for one another on pairs whose Gram matrix takes fewer nanoseconds than this.
WORTH_A_THREAD = 3e7
# Classes of up to this many samples share one matrix if an entry takes more nanoseconds than this.
SMALL_CLASS, SHARED_COST = 400, 100


@dataclass(slots=True)
class Pair:
    """The variables of two classes, each with its label ±1, its weight and its class's weight."""

    variables: Array
    gram: Gram
    sign: Array
    weight: Array
    factor: Array


def _has_probabilities(model: "DualClassifier") -> bool:
    if not model.probability:
        raise AttributeError("predict_proba is not available when probability=False")
    return True


class DualClassifier(ClassifierMixin, DualModel):
    """One-vs-one classification. A subclass supplies the machine for two classes."""

    _allowed: ClassVar[dict[str, Allowed]] = DualModel._allowed | {
        "probability": BOOLEAN,
        "decision_function_shape": ("ovr", "ovo"),
        "break_ties": BOOLEAN,
    }

    probability: bool
    class_weight: Any
    decision_function_shape: str
    break_ties: bool
    random_state: Any
    n_jobs: int | None

    def _binary(self, pair: Pair, settings: Settings, guess: Array | Solution | None) -> Machine:
        raise NotImplementedError

    def _check_arguments(self) -> None:
        super()._check_arguments()
        check_jobs(self.n_jobs)

    # ---- Labels and weights

    def _targets(self, y: Any, weight: Array) -> tuple[Array, Array]:
        y = as_targets(self, y, len(weight))
        if y.dtype.kind not in "biu":
            check_classification_targets(y)
        classes, codes = np.unique(y, return_inverse=True)
        totals, factors = np.bincount(codes, weight), _class_weights(self.class_weight, classes)
        kept = totals * factors > 0
        if kept.sum() < 2:
            raise ValueError(
                "The number of classes has to be greater than one; got"
                f" {kept.sum()} class with a weight above zero."
            )
        self.classes_, self.class_weight_ = classes[kept], factors[kept]
        if isinstance(self.class_weight, str):
            self.class_weight_ = totals.sum() / (kept.sum() * totals[kept])
        return (kept.cumsum() - 1)[codes], weight * kept[codes]

    # ---- Training

    def _count_machines(self) -> int:
        return len(self.classes_) * (len(self.classes_) - 1) // 2

    def _pairs(self) -> tuple[Array, Array]:
        """The class that each machine's positive values stand for, and the other one."""
        if "pairs" not in self._derived_:
            pairs = np.triu_indices(len(self.classes_), 1)
            self._derived_["pairs"] = pairs[::-1] if len(self.classes_) == 2 else pairs
        return self._derived_["pairs"]

    def _train(
        self, data: TrainingSet, workers: Workers, previous: Self, report: Report
    ) -> list[Machine]:
        job = data, self._guesses(data, previous), self._probability_folds(data)
        pairs = range(self._count_machines())
        if self.n_jobs is None or len(pairs) == 1:
            return self._train_pairs(self._gram(data, workers), *job, pairs, report)
        machines: list[Machine] = []
        for machine in distribute(_train_elsewhere, (self, *job), pairs, self.n_jobs):
            report(len(machines), 0)
            machines.append(machine)
        return machines

    def _probability_folds(self, data: TrainingSet) -> Array | None:
        random = check_random_state(self.random_state)
        return _probability.assign_folds(data.y, random) if self.probability else None

    def _guesses(self, data: TrainingSet, previous: Self) -> Data | None:
        """Coefficients to start from: a row for each machine and a column for each variable."""
        return None

    def _train_pairs(
        self,
        gram: Gram,
        data: TrainingSet,
        guesses: Data | None,
        folds: Array | None,
        numbers: Sequence[int],
        report: Report,
    ) -> list[Machine]:
        settings = self._settings(data)
        if len(numbers) > 1 and self._worth_storing(gram, data, settings.memory / 2):
            gram, settings.memory = (
                Stored(gram.block(np.arange(len(gram))), gram.workers),
                settings.memory / 2,
            )
        memory, jobs, cost = self._share(gram, data, settings.memory)

        def train(number: int) -> Machine:
            pair = self._pair(gram, data, number)
            own = replace(settings, memory=memory, report=partial(report, number))
            guess = None if guesses is None else guesses[[number]].toarray()[0, pair.variables]
            machine = self._train_pair(pair, own, guess, folds)
            report(number, 0)
            return machine

        return gram.workers.map(train, numbers, cost, jobs=jobs)

    def _worth_storing(self, gram: Gram, data: TrainingSet, memory: float) -> bool:
        """Small pairs each compute their whole matrix, so costly entries are better shared."""
        small = np.bincount(data.y).max() <= SMALL_CLASS and 8 * len(gram) ** 2 <= memory
        return small and gram.cost > SHARED_COST

    def _share(
        self, gram: Gram, data: TrainingSet, memory: float, models: int = 1
    ) -> tuple[float, int, float]:
        """The bytes for one pair, how many pairs may run at once, and their cost in nanoseconds.

        None of these depends on the number of threads, so neither does the model.
        """
        count, largest = self._count_machines(), sum(np.sort(np.bincount(data.y))[-2:].tolist())
        each = memory / min(count * models, SIDE_BY_SIDE) if self.solver != "cvxopt" else memory
        work = largest**2 * max(gram.cost, 50)
        return (
            each,
            int(memory / min(each, 64 * largest**2)),
            work * count * (work > WORTH_A_THREAD),
        )

    def _pair(self, gram: Gram, data: TrainingSet, number: int) -> Pair:
        positive, negative = (classes[number] for classes in self._pairs())
        if len(self.classes_) == 2:
            variables = np.arange(len(gram))
        else:
            variables = np.concatenate([data.by_class[positive], data.by_class[negative]])
            gram = gram.subset(variables)
        y = data.y[variables]
        sign = np.where(y == positive, 1.0, -1.0)
        return Pair(variables, gram, sign, data.weight[variables], self.class_weight_[y])

    def _train_pair(
        self, pair: Pair, settings: Settings, guess: Array | Solution | None, folds: Array | None
    ) -> Machine:
        machine = self._binary(pair, settings, guess)
        machine.variables = pair.variables
        if folds is not None:
            self._cross_validate(machine, pair, settings, folds[pair.variables])
        return machine

    def _cross_validate(self, whole: Machine, pair: Pair, settings: Settings, folds: Array) -> None:
        """Replace each of a machine's `values` by that of one trained without the sample's fold.

        A fold is left out by giving it weight zero, so all machines share one Gram matrix, and the
        solver's scores hold the values. The only sample of a class is never left out.
        """
        tol = max(settings.tol, _probability.FOLD_TOL)
        settings = replace(settings, tol=tol, skip_certificate=True, report=lambda violation: None)
        side = (pair.sign > 0).astype(int)
        folds = np.where(np.bincount(side)[side] > 1, folds, -1)
        for fold in range(_probability.FOLDS):
            if (out := folds == fold).any():
                weight = pair.weight * ~out
                # Each class keeps its total weight, so C and nu mean what they do in the whole.
                weight *= (np.bincount(side, pair.weight) / np.bincount(side, weight))[side]
                machine = self._binary(replace(pair, weight=weight), settings, whole.solution)
                whole.values[out] = machine.values[out]

    def _adopt(self, data: TrainingSet, machines: Sequence[Machine], draft: bool = False) -> None:
        super()._adopt(data, machines, draft)
        if self.probability:
            self._sigmoids_ = _probability.fit_sigmoids(
                [machine.values for machine in machines],
                [data.y[m.variables] == c for m, c in zip(machines, self._pairs()[0], strict=True)],
                [data.weight[machine.variables] for machine in machines],
            )

    # ---- SVC's layout: a support vector of class c has a row of dual_coef_ for each other class

    def _store_support(self, output: Array, rows: Array, values: Array, y: Array) -> None:
        n, k = self.shape_fit_[0], len(self.classes_)
        label = np.full(n, k)
        label[rows] = y
        support = (label < k).nonzero()[0]
        support = support[np.argsort(label[support], kind="stable")]
        self.support_ = support.astype(np.int32)
        self.n_support_ = np.bincount(label[support], minlength=k).astype(np.int32)
        column = np.empty(n, int)
        column[support] = np.arange(len(support))
        other = np.add(*self._pairs())[output] - y
        self.dual_coef_ = np.zeros((k - 1, len(support)))
        self.dual_coef_[other - (other > y), column[rows]] = values

    def _coefficients(self) -> Data:
        k, table = len(self.classes_), self.dual_coef_
        table = table.toarray() if sparse.issparse(table) else table
        column, row = table.T.nonzero()
        own = np.arange(k).repeat(self.n_support_)[column]
        low, high = np.minimum(own, row), np.maximum(own, row + 1)
        pair = low * (2 * k - low - 3) // 2 + high - 1
        shape = self._count_machines(), table.shape[1]
        return sparse.csr_array((table[row, column], (pair, column)), shape=shape)

    @property
    def alpha_(self) -> Array:
        """The multiplier of each training row, for two classes."""
        check_is_fitted(self)
        if len(self.classes_) > 2:
            raise AttributeError("alpha_ is only available for two classes; see dual_coef_.")
        alpha = np.zeros(self.shape_fit_[0])
        alpha[self.support_] = abs(self._coefficients().toarray()[0])
        return alpha

    # ---- Prediction

    def _tally(self, values: Array) -> Array:
        """For each class, the values of the pairs that it leads less those of the others."""
        if "tally" not in self._derived_:
            count = self._count_machines()
            places = np.concatenate(self._pairs()), np.tile(np.arange(count), 2)
            tally = sparse.csr_array((np.repeat([1.0, -1.0], count), places))
            self._derived_["tally"] = tally.toarray() if len(self.classes_) <= 32 else tally
        return (self._derived_["tally"] @ values).T

    def _votes(self, wins: Array) -> Array:
        return self._tally(wins.astype(float)) + np.arange(len(self.classes_))

    def _one_vs_rest(self, values: Array) -> Array:
        confidence = self._tally(values)
        return self._votes(values >= 0) + confidence / (3 * (abs(confidence) + 1))

    def _probabilities(self, values: Array) -> Array:
        return _probability.couple(values, self._sigmoids_, *self._pairs())

    def decision_function(self, X: Any) -> Array:
        """The decision values of the samples in X.

        Returns
        -------
        ndarray
            For two classes, of shape (n_samples,) and positive for ``classes_[1]``. Otherwise a
            column for each class, or for each pair if ``decision_function_shape="ovo"``.
        """

        def finish(values: Array) -> Array:
            if len(values) == 1:
                return values[0]
            return self._one_vs_rest(values) if self.decision_function_shape == "ovr" else values.T

        return self._evaluate(X, finish)

    def predict(self, X: Any) -> Array:
        """The class of each sample in X: by vote, or the likeliest if ``probability=True``."""
        if self.break_ties and self.decision_function_shape == "ovo":
            raise ValueError("break_ties must be False when decision_function_shape is 'ovo'")

        def finish(values: Array) -> Array:
            if self.probability and hasattr(self, "_sigmoids_"):
                return self._probabilities(values).argmax(axis=1)
            if len(values) == 1:
                return (values[0] > 0).astype(np.intp)
            scores = self._one_vs_rest(values) if self.break_ties else self._votes(values > 0)
            return scores.argmax(axis=1)

        codes = self._evaluate(X, finish)
        return self.classes_[codes]

    @available_if(_has_probabilities)
    def predict_proba(self, X: Any) -> Array:
        """The probability of each of ``classes_`` for each sample in X."""
        check_is_fitted(self)
        if not hasattr(self, "_sigmoids_"):
            raise NotFittedError("This model was fitted with probability=False. Fit it again.")
        return self._evaluate(X, self._probabilities)

    @available_if(_has_probabilities)
    def predict_log_proba(self, X: Any) -> Array:
        """The logarithm of `predict_proba`."""
        return np.log(self.predict_proba(X))


def _train_elsewhere(job: Any, numbers: Sequence[int]) -> list[Machine]:
    model, data, guesses, folds = job
    with Workers(serial=is_called(model.kernel)) as workers:
        gram = model._gram(data, workers)
        return model._train_pairs(gram, data, guesses, folds, numbers, lambda *progress: None)


def _class_weights(given: Any, classes: Array) -> Array:
    if not isinstance(given, Mapping):
        check("class_weight, unless it is a dict,", given, ("balanced", None))
        return np.ones(len(classes))
    labels = classes.tolist()
    for label, weight in given.items():
        check(f"class_weight[{label!r}]", weight, NON_NEGATIVE)
    # A class may be missing from a fold. With another class left unweighted, it may be a slip.
    unknown = [label for label in given if label not in labels]
    if unknown and len(given) - len(unknown) < len(labels):
        message = f"class_weight names {unknown}, which is not among the classes {labels}."
        if isinstance(unknown[0], str) != isinstance(labels[0], str):
            raise ValueError(message)
        warn(message)
    return np.array([given.get(label, 1) for label in labels], float)
