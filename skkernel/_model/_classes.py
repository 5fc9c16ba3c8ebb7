"""Classes, one against one: their labels and weights, their pairs, and the pairs' votes."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.utils.multiclass import check_classification_targets

from skkernel._checks import NON_NEGATIVE, check, warn
from skkernel._data import Array, Data

# So many classes make two million pairs, each with a machine of its own.
MAX_CLASSES = 2000


@dataclass
class Classes:
    """The labels that have weight, and the factor on each one's samples."""

    labels: Array
    factors: Array


def encode(y: Array, weight: Array, class_weight: Any) -> tuple[Classes, Array, Array]:
    """The classes, each sample's position among them, and its weight: 0 if its class has none."""
    if y.dtype.kind not in "biu":
        check_classification_targets(y)
    ordered = np.sort(y)  # np.unique takes longer, on few labels and on millions
    labels = np.concatenate([ordered[:1], ordered[1:][ordered[1:] != ordered[:-1]]])
    totals = np.bincount(codes := labels.searchsorted(y), weight)
    if (count := np.count_nonzero(totals)) > MAX_CLASSES:
        raise ValueError(
            f"y has {count:,} classes, and the limit is {MAX_CLASSES:,}, since each pair of them"
            " needs a machine. If y holds measurements, use DualSVR."
        )
    factors = _factors(class_weight, labels)
    kept = totals * factors > 0
    if (count := np.count_nonzero(kept)) < 2:
        raise ValueError(
            "The number of classes has to be greater than one; got"
            f" {count} class with a weight above zero."
        )
    balanced = isinstance(class_weight, str)
    factors = totals.sum() / (count * totals[kept]) if balanced else factors[kept]
    if count < len(labels):
        codes, weight = (kept.cumsum() - 1)[codes], weight * kept[codes]
    return Classes(labels[kept], factors), codes, weight


def _factors(given: Any, classes: Array) -> Array:
    """Each class's factor from `class_weight`. "balanced" is left to the caller."""
    if not isinstance(given, Mapping):
        check("class_weight, unless it is a dict,", given, ("balanced", None))
        return np.ones(len(classes))
    labels = classes.tolist()
    for label, weight in given.items():
        check(f"class_weight[{label!r}]", weight, NON_NEGATIVE)
    # An unknown label may only be missing from this fold. If a class has no entry, suspect a typo.
    unknown = [label for label in given if label not in labels]
    if unknown and len(given) - len(unknown) < len(labels):
        message = f"class_weight names {unknown}, which is not among the classes {labels}."
        if isinstance(unknown[0], str) != isinstance(labels[0], str):
            raise ValueError(message)
        warn(message)
    return np.array([given.get(label, 1) for label in labels], float)


@lru_cache(1)
def pairs(k: int) -> Array:
    """Two rows: the class that each machine's positive values stand for, and the other one."""
    both = np.array([[1], [0]] if k == 2 else np.triu_indices(k, 1))
    both.flags.writeable = False
    return both


def pair_numbers(k: int) -> Array:
    """A symmetric table with the number of the machine of each two classes."""
    half = np.zeros((k, k), int)
    half[*pairs(k)] = np.arange(k * (k - 1) // 2)
    return half + half.T


def by_class(y: Array) -> Array:
    """The samples in the order of their classes. NumPy sorts short integers in linear time."""
    return y.astype(np.int16).argsort(kind="stable")


def pair_variables(y: Array, k: int) -> tuple[Array, Array, Array]:
    """The samples of every pair end to end, where each pair's begin, and their signs."""
    if k == 2:
        return np.arange(len(y)), np.array([0, len(y)]), 2.0 * y - 1
    counts, runs = np.bincount(y), pairs(k).T.ravel()  # a run is one class in one pair
    lengths = counts[runs]
    ends = lengths.cumsum()
    places = (counts.cumsum()[runs] - ends).repeat(lengths)
    places += np.arange(len(places))
    signs = np.array([1.0, -1.0])[np.arange(len(runs)) & 1].repeat(lengths)
    return by_class(y).take(places), np.concatenate([[0], ends[1::2]]), signs


def ballot(k: int) -> Data:
    """The matrix (classes, pairs) that counts votes: 1 for a pair's positive class, −1 for its
    negative one. With many classes it is sparse, and of short integers, which are quicker to add.
    """
    unit = np.eye(k) if k <= 32 else sparse.eye_array(k, dtype=np.int16, format="csc")
    positive, negative = pairs(k)
    return unit[:, positive] - unit[:, negative]


def votes(ballot: Data, wins: Array) -> Array:
    """Each class's votes, (samples, classes), from whether each pair's positive class wins."""
    # Class c is the negative one in c pairs, and gets their votes unless it loses them.
    return (ballot @ wins.astype(ballot.dtype)).T + np.arange(ballot.shape[0])


def winners(ballot: Data, values: Array) -> Array:
    """Each sample's class by vote. As in SVC, exactly zero counts for the later class of a pair."""
    if len(values) == 1:
        return (values[0] >= 0).astype(np.intp)
    return votes(ballot, values > 0).argmax(axis=1)


def one_vs_rest(ballot: Data, values: Array) -> Array:
    """SVC's "ovr" values: the votes, plus each class's summed values squashed into (−⅓, ⅓)."""
    confidence = (ballot @ values).T
    return votes(ballot, values >= 0) + confidence / (3 * (abs(confidence) + 1))


# SVC's layout of dual_coef_: support vectors are sorted by class, and one of class c has a row for
# each other class, in order.


def to_layout(machine: Array, rows: Array, values: Array, y: Array, k: int) -> tuple[Array, ...]:
    """`support_`, `n_support_` and `dual_coef_` from each coefficient's machine, row and class."""
    label = np.full(rows.max(initial=0) + 1, k)
    label[rows] = y
    support = (label < k).nonzero()[0]
    support = support[by_class(label[support])]
    column = np.empty(len(label), int)
    column[support] = np.arange(len(support))
    other = np.add(*pairs(k))[machine] - y
    table = np.zeros((k - 1, len(support)))
    table[other - (other > y), column[rows]] = values
    return support, np.bincount(label[support], minlength=k), table


def from_layout(table: Data, n_support: Array) -> Data:
    """`dual_coef_` as a sparse matrix with a row for each machine."""
    table = table.toarray() if sparse.issparse(table) else table
    k, count = len(n_support), table.shape[1]
    column, row = table.T.nonzero()
    own = np.arange(k).repeat(n_support)[column]
    low, high = np.minimum(own, row), np.maximum(own, row + 1)
    pair = low * (2 * k - low - 3) // 2 + high - 1  # its place in the upper triangle
    entries = table[row, column], pair, column.searchsorted(np.arange(count + 1))
    return sparse.csc_array(entries, shape=(max(1, k * (k - 1) // 2), count))
