"""Kernels that `SVC` lacks, beside `SVC` given the best existing way to get the same kernel.

The peer always gets the Gram matrix from vectorised code. Where the kernel is also a built-in one
on transformed features, it gets those too, and the faster way counts.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from importlib.util import find_spec
from itertools import product
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy import sparse
from scipy.spatial.distance import cdist
from sklearn.base import BaseEstimator, TransformerMixin, clone
from sklearn.compose import make_column_transformer
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.gaussian_process.kernels import RBF
from sklearn.metrics.pairwise import chi2_kernel, laplacian_kernel, manhattan_distances, rbf_kernel
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, scale

from benchmarks.check import dot
from benchmarks.data import IJCNN, Workload
from benchmarks.measure import Contest, libsvm, race
from benchmarks.results import OURS, Row
from skkernel import DualSVC
from skkernel import kernels as k

SMALL_ROWS = 200
NUMBERS = ["carat", "depth", "table", "x", "y", "z"]
CATEGORIES = ["cut", "color", "clarity"]

# ---- Data


def _plain(data, prepare, source, rows):
    return Workload(data, prepare, rows=rows).load(source)[:2]


def _dna(source, rows):
    X, y = _plain("splice", "raw", source, rows)
    unambiguous = np.array([set(string) <= set("ACGT") for string in X])
    return X[unambiguous], y[unambiguous]


def _dna_columns(source, rows):
    X, y = _dna(source, rows)
    return np.array([list(string) for string in X]), y


def _messages(source, rows):
    """CountVectorizer merges spaces and strkernels reads bytes, so leave them nothing to change."""
    X, y = _plain("sms_spam", "raw", source, rows)
    return np.array([" ".join(s.encode("ascii", "replace").decode().lower().split()) for s in X]), y


def _diamonds(source, rows):
    """A frame with string categories. The task is to tell the dearer half."""
    import pandas as pd

    X, price = _plain("diamonds", "raw", source, rows)
    frame = pd.DataFrame(scale(np.delete(X, [1, 2, 3], axis=1)), columns=NUMBERS)
    for name, codes in zip(CATEGORIES, X[:, 1:4].T, strict=True):
        frame[name] = [f"{name} {code:.0f}" for code in codes]
    return frame, (price > np.median(price)).astype(int)


# ---- The existing ways


class Gram(TransformerMixin, BaseEstimator):
    """Turns samples into their kernel values with the training samples."""

    def __init__(self, function):
        self.function = function

    def fit(self, X, y=None):
        self.X_ = X
        return self

    def transform(self, X):
        return self.function(X, self.X_)


def intersection(A, B):
    return (A.sum(axis=1)[:, None] + B.sum(axis=1) - manhattan_distances(A, B)) / 2


def _over_union(common, A, B):
    union = A.sum(axis=1)[:, None] + B.sum(axis=1) - common
    return np.divide(common, union, out=np.ones_like(common), where=union > 0)


def tanimoto(A, B):
    return _over_union(dot(A, B), A * A, B * B)


def min_max(A, B):
    return _over_union(intersection(A, B), A, B)


def _placed_words(degree, strings):
    """A weighted, one-hot feature for each DNA word of up to `degree` letters at each position."""
    n, lengths = len(strings), np.arange(1, degree + 1)
    letters = np.array(strings, "S").view(np.uint8).reshape(n, -1) >> 1 & 3  # distinct for ACGT
    words = [sliding_window_view(letters, j, axis=1) @ 4 ** np.arange(j) for j in lengths]
    counts = [each.shape[1] for each in words]
    starts = np.cumsum([0, *(4**lengths).repeat(counts)])
    weights = np.sqrt(2 * lengths[::-1] / degree / (degree + 1)).repeat(counts)
    indices = (np.hstack(words) + starts[:-1]).ravel()
    arrays = np.tile(weights, n), indices, np.arange(n + 1) * len(weights)
    return sparse.csr_matrix(arrays, shape=(n, starts[-1]))


def _words(length, **options):
    return CountVectorizer(analyzer="char", ngram_range=(length, length), dtype=float, **options)


def _neighbours(length):
    """Counts of the DNA words within one mismatch, as a matrix product."""
    words = ["".join(word) for word in product("acgt", repeat=length)]
    codes = np.array(list(product(range(4), repeat=length)))
    near = (cdist(codes, codes, "hamming") < 1.5 / length).astype(float)
    return make_pipeline(_words(length, vocabulary=words), FunctionTransformer(lambda C: C @ near))


def _subsequences(A, B):
    from strkernels import SubsequenceStringKernel

    return SubsequenceStringKernel(maxlen=3, ssk_lambda=0.5)(A, B)


def _one_hot(columns):
    """Features whose dot product is the share of the columns that agree."""
    encoder = OneHotEncoder(handle_unknown="ignore", sparse_output=False)
    return make_pipeline(encoder, FunctionTransformer(lambda A: A / columns**0.5))


def _table(combine, A, B):
    """A Gaussian on the numbers, combined with the dot product of the one-hot categories."""
    n = len(NUMBERS)
    K = rbf_kernel(A[:, :n], B[:, :n], gamma=0.5)
    return combine(K, dot(A[:, n:], B[:, n:]), out=K)


@dataclass(frozen=True)
class Case:
    kernel: Any
    load: Callable
    rows: int
    """The large size."""
    function: Callable
    """The same kernel from existing code, on the output of `features`."""
    features: Any = "passthrough"
    builtin: dict | None = None
    """`SVC`'s arguments for that function, if it has any."""
    C: float = 1.0
    needs: str = "sklearn"
    """The optional package that the case cannot be run and checked without."""


_ijcnn, _usps = partial(_plain, IJCNN, "standard"), partial(_plain, "usps", "raw")
SIGMAS, LINEAR = np.linspace(1.5, 4, 12), {"kernel": "linear"}
# strkernels adds up all lengths to the given one, and normalises.
UP_TO_3 = k.Normalized(k.Subsequence(1) + k.Subsequence(2) + k.Subsequence(3))
ON_NUMBERS, ON_CATEGORIES = k.Columns(k.Gaussian(), NUMBERS), k.Columns(k.Hamming(), CATEGORIES)
ENCODED = make_column_transformer(("passthrough", NUMBERS), (_one_hot(3), CATEGORIES))
_table_case = partial(Case, load=_diamonds, rows=10_000, features=ENCODED, needs="pandas")
CASES = {
    "Gaussian-per-feature": Case(
        k.Gaussian(SIGMAS),
        _ijcnn,
        10_000,
        partial(rbf_kernel, gamma=0.5),
        FunctionTransformer(lambda A: A / SIGMAS),
        {"gamma": 0.5},
    ),
    "Laplacian": Case(k.Laplacian(10), _ijcnn, 10_000, partial(laplacian_kernel, gamma=0.1)),
    "Chi2": Case(k.Chi2(0.02), _usps, 4_000, partial(chi2_kernel, gamma=0.02)),
    "Intersection": Case(k.Intersection(), _usps, 5_000, intersection, C=0.1),
    "Tanimoto": Case(k.Tanimoto(), partial(_plain, "a9a", "raw"), 10_000, tanimoto),
    "MinMax": Case(k.MinMax(), _usps, 5_000, min_max, C=10),
    "Hamming": Case(k.Hamming(), _dna_columns, 3_190, dot, _one_hot(60), LINEAR, C=10),
    "Spectrum-splice": Case(k.Spectrum(5), _dna, 3_190, dot, _words(5), LINEAR, C=0.02),
    "Spectrum-sms": Case(k.Spectrum(3), _messages, 5_574, dot, _words(3), LINEAR, C=0.02),
    "Mismatch": Case(k.Mismatch(5, 1), _dna, 3_190, dot, _neighbours(5), LINEAR, C=0.001),
    "WeightedDegree": Case(
        k.WeightedDegree(5),
        _dna,
        3_190,
        dot,
        FunctionTransformer(partial(_placed_words, 5)),
        LINEAR,
    ),
    "Subsequence-splice": Case(UP_TO_3, _dna, 600, _subsequences, C=10, needs="strkernels"),
    "Subsequence-sms": Case(UP_TO_3, _messages, 600, _subsequences, C=10, needs="strkernels"),
    "Columns": _table_case(ON_NUMBERS * ON_CATEGORIES, function=partial(_table, np.multiply)),
    "WeightedSum": _table_case(
        k.WeightedSum([("numbers", ON_NUMBERS), ("categories", ON_CATEGORIES)], [1, 1]),
        function=partial(_table, np.add),
    ),
}


def kernel(name, source):
    case = CASES[name]
    if not find_spec(case.needs):
        yield Row("Not run", name, facts={"Reason": f"{case.needs} is not installed"})
        return
    precomputed = libsvm(kernel="precomputed", C=case.C)
    models = {
        OURS: DualSVC(kernel=case.kernel, C=case.C),
        "LIBSVM on the Gram matrix": make_pipeline(case.features, Gram(case.function), precomputed),
    }
    if case.builtin:
        builtin = libsvm(C=case.C, **case.builtin)
        models["LIBSVM on features"] = make_pipeline(case.features, builtin)
    for rows in SMALL_ROWS, case.rows:
        X, y = case.load(source, rows)
        contest = Contest(f"{name}, {len(y):,} rows", models, X, y)
        features = clone(make_pipeline(case.features)).fit_transform(X)
        yield contest.fit_row("Fit with other kernels", None, case.function, features)
        batch = X[: len(y) // 2].copy()
        yield contest.method_row("Predict half as many rows", "predict", batch)


def gradients(name, source):
    for rows in source.sizes(20, 100, 500, 2_000):
        X, _ = _ijcnn(source, rows)
        for label, sigma in ("one sigma", 2.0), ("a sigma for each of 12 features", SIGMAS):
            kernels = {OURS: k.Gaussian(sigma), "RBF": RBF(sigma)}
            calls = {who: partial(K, X, eval_gradient=True) for who, K in kernels.items()}
            row = race("The Gaussian's gradient", f"{label}, {rows:,} rows", calls, "gradient")
            pairs = zip(calls[OURS](), calls["RBF"](), strict=True)
            if not all(np.allclose(*pair, rtol=0, atol=1e-10) for pair in pairs):
                row.error = "the values differ from RBF's"
            yield row


SUITE = dict.fromkeys(CASES, kernel) | {"gradients": gradients}
