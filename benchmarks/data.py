"""Data sets, read from a folder or generated, and the workloads defined on them.

The folder has a file NAME.npz for each name in `SHAPES`, with the arrays ``X`` and ``y``, and
``X_test`` and ``y_test`` if the set has a standard split. ``X`` holds unscaled numbers of any
dtype, or one string for each row. A sparse ``X`` is stored in CSR form as ``X_data``,
``X_indices``, ``X_indptr`` and ``X_shape``, and ``X_test`` likewise. Images have pixels from 0 to
255, except usps, from 0 to 1. diamonds has ggplot2's columns in order, with cut, color and clarity
as codes from 0, and the price as ``y``. The `published` suite also reads svmguide3.npz.

Without a folder, each set is replaced by a generated one of the same shape and kind.
"""

from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from scipy import sparse
from sklearn.datasets import make_blobs, make_classification, make_friedman1
from sklearn.feature_extraction.text import TfidfTransformer
from sklearn.preprocessing import MinMaxScaler, StandardScaler, scale

# Training rows, test rows, columns, classes (0 for regression) and the kind of entries.
SHAPES = {
    "a9a": (32_561, 16_281, 123, 2, "bits"),
    "abalone": (4_177, 0, 8, 0, "real"),
    "banana": (5_300, 0, 2, 2, "real"),
    "california": (20_640, 0, 8, 0, "real"),
    "codrna_standardized": (59_535, 0, 8, 2, "real"),
    "diamonds": (53_940, 0, 9, 0, "codes"),
    "fashion_mnist": (20_000, 2_000, 784, 10, "pixels"),
    "heart_scale": (270, 0, 13, 2, "real"),
    "ijcnn1_cont12": (49_990, 0, 12, 2, "real"),
    "letter": (16_000, 4_000, 16, 26, "real"),
    "mnist": (5_000, 10_000, 784, 10, "pixels"),
    "pendigits": (7_494, 3_498, 16, 10, "real"),
    "pima": (768, 0, 8, 2, "real"),
    "reuters_r8": (5_485, 2_189, 19_982, 8, "counts"),
    "shuttle": (43_500, 14_500, 9, 7, "real"),
    "skin": (245_057, 0, 3, 2, "real"),
    "sms_spam": (5_574, 0, 80, 2, "text"),
    "sonar": (208, 0, 60, 2, "real"),
    "splice": (3_190, 0, 60, 3, "dna"),
    "svmguide1": (3_089, 4_000, 4, 2, "real"),
    "usps": (7_291, 2_007, 256, 10, "shades"),
    "vehicle": (846, 0, 18, 4, "real"),
    "w8a": (49_749, 0, 300, 2, "bits"),
}
ALPHABETS = {"dna": "ACGT", "text": "abcdefghijklmnopqrstuvwxyz."}
BATCH = 10_000  # training rows to predict, for a set without a test part


def generate(rows, columns, classes, kind="real"):
    """A seeded problem, X and y, with entries of the given kind."""
    if kind == "counts":
        random = np.random.default_rng(0)
        y = random.integers(classes, size=rows)
        words = (columns ** random.random((rows, 80))).astype(int)  # Zipf's law
        words[:, :20] = (words[:, :20] + 100 * y[:, None]) % columns  # the class's own topic
        places = np.arange(rows).repeat(80), words.ravel()
        return sparse.csr_matrix((np.ones(words.size), places), shape=(rows, columns)), y
    if not classes:
        X, y = make_friedman1(rows, columns, noise=1, random_state=0)
        return (np.floor(5 * X) if kind == "codes" else X), y
    informative = min(columns, 10)
    X, y = make_classification(
        rows,
        columns,
        n_informative=informative,
        n_redundant=(columns - informative) // 2,
        n_classes=classes,
        class_sep=2,
        random_state=0,
    )
    X = scale(X)
    if kind in ALPHABETS:
        letters = np.array(list(ALPHABETS[kind]))
        edges = np.quantile(X, np.arange(1, len(letters)) / len(letters))
        return np.array(["".join(row) for row in letters[np.digitize(X, edges)]]), y
    if kind == "bits":
        return (np.quantile(X, 1 - 13 / columns) < X).astype(float), y  # about 13 ones in a row
    if kind == "real":
        return X, y
    return X.clip(0, 1) * {"shades": 1, "pixels": 255}[kind], y


def noisy(rows, flip):
    """A seeded problem of two classes and 20 columns, with this share of its labels reversed."""
    X, y = generate(rows, 20, 2)
    return X, np.where(np.random.default_rng(0).random(rows) < flip, 1 - y, y)


def small_classes(classes, fewest, most):
    """A seeded problem with overlapping classes, each of `fewest` to `most` rows."""
    sizes = np.random.default_rng(0).integers(fewest, most + 1, classes)
    X, y = make_blobs(sizes, 20, cluster_std=6, random_state=0)
    return scale(X), y


@dataclass(frozen=True)
class Source:
    """Where data comes from, the most rows to use, and a peer to leave out of large fits."""

    folder: Path | None = None
    cap: int | None = None
    without: str | None = None

    def limit(self, rows):
        return min(rows, self.cap or rows)

    def sizes(self, *rows):
        """The distinct sizes that are left of these under the cap."""
        return sorted(set(map(self.limit, rows)))

    def read(self, name):
        """X, y, X_test and y_test as stored. The last two may be None."""
        if self.folder:
            with np.load(self.folder / f"{name}.npz") as file:
                return _samples(file, "X"), file["y"], _samples(file, "X_test"), file.get("y_test")
        rows, test_rows, *shape = SHAPES[name]
        n = self.limit(rows)
        X, y = generate(n + self.limit(test_rows), *shape)
        return (X[:n], y[:n], X[n:], y[n:]) if test_rows else (X, y, None, None)


def _samples(file, key):
    if f"{key}_indptr" in file:
        csr = file[f"{key}_data"].astype(float), file[f"{key}_indices"], file[f"{key}_indptr"]
        return sparse.csr_matrix(csr, shape=file[f"{key}_shape"])
    X = file.get(key)
    return X if X is None or X.dtype.kind == "U" else X.astype(float)


def preparation(how, X):
    """The function that prepares samples, with anything that it learns taken from X."""
    learners = {
        "standard": StandardScaler(),
        "minmax": MinMaxScaler(feature_range=(-1, 1)),
        "tfidf": TfidfTransformer(),
    }
    fixed = {"raw": lambda A: A, "pixels": lambda A: A / 255, "csr": sparse.csr_matrix}
    return fixed.get(how) or learners[how].fit(X).transform


@dataclass(frozen=True)
class Workload:
    data: str
    prepare: str = "raw"
    params: dict = field(default_factory=dict)
    rows: int | None = None
    machine: str = "SVC"
    parity: bool = False
    """Whether the task is to tell odd labels from even ones."""
    flip: float = 0.0
    """The share of training labels that are redrawn at random."""

    def load(self, source):
        """Shuffled X and y, X_test and y_test. Without a test part, X_test is training rows."""
        X, y, X_test, y_test = source.read(self.data)
        chosen = np.random.default_rng(0).permutation(len(y))[: source.limit(self.rows or len(y))]
        X, y = X[chosen], y[chosen]
        if X_test is None:
            X_test = X[:BATCH]
        if self.machine == "SVR":
            y, y_test = (y - y.mean()) / y.std(), None
        elif self.parity:
            y, y_test = y % 2, None
        if self.flip:
            random = np.random.default_rng(1)
            y = np.where(random.random(len(y)) < self.flip, random.choice(np.unique(y), len(y)), y)
        prepare, batch = preparation(self.prepare, X), slice(source.cap)
        return prepare(X), y, prepare(X_test[batch]), None if y_test is None else y_test[batch]


def _rbf(C, gamma):
    return {"C": C, "gamma": gamma}


CODRNA, IJCNN = "codrna_standardized", "ijcnn1_cont12"
# Grouped by the speed target that their fits count towards.
GROUPS = {
    "dense": {
        "a9a": Workload("a9a", "raw", _rbf(1, 1 / 123)),
        "a9a-C100": Workload("a9a", "raw", _rbf(100, 0.5)),
        "w8a": Workload("w8a", "raw", _rbf(16, 1 / 32)),
        "codrna": Workload(CODRNA, "raw", _rbf(8, 0.25)),
        "codrna-C1000": Workload(CODRNA, "raw", _rbf(1000, 0.25), 20_000),
        "ijcnn": Workload(IJCNN, "standard", _rbf(32, 0.1)),
        "fashion-odd-even": Workload("fashion_mnist", "pixels", _rbf(10, 0.01), parity=True),
        "letter": Workload("letter", "standard", _rbf(10, 0.1)),
        "shuttle": Workload("shuttle", "minmax", _rbf(100, 1)),
        "usps": Workload("usps", "raw", _rbf(10, 0.03)),
        "fashion": Workload("fashion_mnist", "pixels", _rbf(10, 0.01)),
    },
    "medium": {
        "banana": Workload("banana", "standard", _rbf(100, 1)),
        "codrna-8k": Workload(CODRNA, "raw", _rbf(10, 0.125), 8_000),
        "a9a-scaled": Workload("a9a", "standard", _rbf(10, 0.005), 6_000),
        "usps-odd-even": Workload("usps", "standard", _rbf(10, 0.003), 3_000, parity=True),
        "pendigits": Workload("pendigits", "standard", _rbf(10, 0.1)),
        "mnist-2k": Workload("mnist", "pixels", _rbf(10, 0.02), 2_000),
    },
    "others": {
        "codrna-noisy": Workload(CODRNA, "raw", _rbf(1, 0.25), flip=0.2),
        "letter-noisy": Workload(
            "letter", "standard", _rbf(1000, 0.1), 8_000, parity=True, flip=0.3
        ),
        "abalone": Workload("abalone", "standard", _rbf(10, 0.1), machine="SVR"),
        "california": Workload("california", "standard", _rbf(10, 0.25), machine="SVR"),
        "ijcnn-nu": Workload(IJCNN, "standard", {"nu": 0.1, "gamma": 0.1}, machine="NuSVC"),
        "a9a-csr": Workload("a9a", "csr", _rbf(1, 1 / 123)),
        "reuters-rbf": Workload("reuters_r8", "tfidf", _rbf(10, 0.5)),
        "reuters-linear": Workload("reuters_r8", "tfidf", {"kernel": "linear", "C": 1}),
        "codrna-linear": Workload(CODRNA, "raw", {"kernel": "linear", "C": 10}, 20_000),
        "ijcnn-poly": Workload(
            IJCNN, "standard", {"kernel": "poly", "coef0": 1, "gamma": 0.1}, 20_000
        ),
    },
    "small": {
        "sonar": Workload("sonar", "standard"),
        "heart": Workload("heart_scale"),
        "pima": Workload("pima", "standard"),
        "vehicle": Workload("vehicle", "standard", {"C": 10}),
        "svmguide1": Workload("svmguide1", "minmax", _rbf(2, 2)),
    },
    "tiny": {
        "sonar-100": Workload("sonar", "standard", rows=100),
        "vehicle-150": Workload("vehicle", "standard", {"C": 10}, 150),
        "letter-520": Workload("letter", "standard", {"C": 10}, 520),
        "letter-520-linear": Workload("letter", "standard", {"kernel": "linear"}, 520),
    },
    # These would flatter a mean: most of skin's rows are copies, and oneDAL has no one-class SVM.
    None: {
        "skin": Workload("skin", "standard", _rbf(1, 1 / 3)),
        "shuttle-one-class": Workload(
            "shuttle", "minmax", {"nu": 0.1, "gamma": 1}, machine="OneClassSVM"
        ),
    },
}
WORKLOADS = {name: workload for group in GROUPS.values() for name, workload in group.items()}
