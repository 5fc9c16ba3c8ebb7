"""String kernels at their edges. The conformance suite has their definitions."""

import itertools
import os
import signal
import subprocess
import sys
from collections import Counter

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.feature_extraction.text import CountVectorizer

from skkernel import DualSVC
from skkernel._pairwise import _letters, _subsequence_loops, _subsequences
from skkernel._pairwise._words import CommonWords
from skkernel._runtime._threads import Workers
from skkernel.kernels import Columns, Mismatch, Normalized, Spectrum, Subsequence, WeightedDegree
from skkernel.kernels._scope import formula_of
from skkernel.kernels._tree import freeze

KERNELS = pytest.mark.parametrize(
    "kernel", [Spectrum(), Mismatch(alphabet_size=30), Subsequence()], ids=repr
)


def random_strings(letters, n, length):
    return ["".join(row) for row in np.random.default_rng(0).choice(list(letters), (n, length))]


def statistic_of(kernel, strings):
    return formula_of(kernel, np.array(strings)).statistics[0]


@pytest.mark.parametrize(
    ("letters", "k", "layout"),
    [
        ("acgT", 2, "dense"),
        ("a" * 12 + "Bcdefghijklmnop", 3, "sparse"),
        ("abcdé字🙂", 5, "sparse"),
        ("a" * 20 + "字🙂", 40, "sparse"),
    ],
)
def test_spectrum_equals_count_vectorizer(letters, k, layout):
    strings = random_strings(letters, 300, 80)
    counts = CountVectorizer(analyzer="char", ngram_range=(k, k), lowercase=False).fit_transform(
        strings
    )
    assert statistic_of(Spectrum(k), strings[:200]).layout.left == layout
    assert_array_equal(Spectrum(k)(strings[:200], strings), (counts[:200] @ counts.T).toarray())


def test_mismatch_equals_its_kernel_on_words():
    strings = random_strings("abcdefghij", 100, 12)
    words = np.array([[list(s[i : i + 6]) for i in range(7)] for s in strings]).reshape(-1, 6)
    differences = (words[:, None] != words).sum(axis=2)
    common = np.array([1 + 6 * 9, 10, 2, 0, 0, 0, 0])[differences]
    expected = common.reshape(100, 7, 100, 7).sum(axis=(1, 3))
    assert_array_equal(Mismatch(6, 1, alphabet_size=10)(strings), expected)


@pytest.mark.parametrize(("k", "m"), [(4, 1), (5, 2)])
def test_mismatch_has_two_ways_to_one_value(k, m):
    few, kernel = random_strings("acg", 30, 40), Mismatch(k, m, alphabet_size=20)
    many = few + random_strings("abcdefghijklmnop", 100, 40)
    assert statistic_of(kernel, few).matrix is not None
    assert statistic_of(kernel, many).matrix is None
    assert_array_equal(kernel(few, many), kernel(many)[:30])
    assert_allclose(Normalized(kernel)(few, many), Normalized(kernel)(many)[:30], rtol=1e-12)


def test_subsequence_has_two_ways_to_one_value():
    strings = random_strings("acgt", 40, 300)
    kernel, wide = Subsequence(k=4), [*strings, "bdefhijklmnopqrs"]
    assert statistic_of(kernel, strings).layout is not None
    assert statistic_of(kernel, wide).layout is None
    assert_allclose(kernel(strings, wide[-3:]), kernel(wide, wide[-3:])[:-1], rtol=1e-12)


def test_subsequence_of_cat_and_car():
    assert_allclose(Normalized(Subsequence(2, 0.3))(["cat"], ["car"]), 1 / (2 + 0.3**2))


def test_mismatch_refuses_more_words_than_it_can_count():
    with pytest.raises(ValueError, match="the limit is 100,000,000"):
        Mismatch(10, 2)(random_strings("acgt", 100, 3000))


def test_mismatch_enumerates_no_alphabet():
    K = Mismatch(k=8, m=1, alphabet_size=10**6)(
        ["abcdefgh"], ["abcdefgh", "abcdefg字", "abcdef字字"]
    )
    assert_array_equal(K, [[1 + 8 * (10**6 - 1), 10**6, 2]])


def test_the_alphabet_of_mismatch_is_fixed_or_refused():
    strings = ["abab", "hello, world"]
    with pytest.raises(ValueError, match="alphabet_size=11"):
        Mismatch()(strings)
    frozen = freeze(Columns(Normalized(Mismatch()), "s"), pd.DataFrame({"s": strings, "t": "xyz"}))
    assert frozen.kernel.kernel.alphabet_size == 11
    assert freeze(Mismatch(), ["abab"]).alphabet_size == 4
    assert_array_equal(Mismatch(m=0)(strings), Spectrum()(strings))


@KERNELS
def test_strings_shorter_than_k_give_zero(kernel):
    assert_array_equal(kernel(["", "ab"]), np.zeros((2, 2)))
    assert_array_equal(kernel([""], ["abc"]), [[0]])
    assert_array_equal(Normalized(kernel)(["", "ab", "abc"]), np.diag([0, 0, 1]))


@KERNELS
def test_case_is_kept_unless_asked(kernel):
    assert kernel(["abc"], ["ABC"]) == 0
    assert clone(kernel).set_params(lowercase=True)(["abcé"], ["ABCÉ"]) == kernel(["abcé"])


@KERNELS
@pytest.mark.parametrize(
    ("X", "message"),
    [
        ("banana", "single string"),
        (["abc", 5], "takes strings"),
        ([b"abc"], "takes strings"),
        (["abc", None], "missing"),
        (pd.DataFrame({"note": ["abc", None]}), "'note' has missing"),
        (pl.DataFrame({"note": ["abc", None]}), "'note' has missing"),
        ([["abc", "def"]], "2 columns"),
    ],
)
def test_errors(kernel, X, message):
    with pytest.raises(ValueError, match=message):
        kernel(X)


def test_subsequence_refuses_to_underflow():
    with pytest.raises(ValueError, match="underflows"):
        Subsequence(k=40, decay=1e-5)(["a" * 50])


@pytest.mark.parametrize(
    "make",
    [
        lambda: Spectrum(257),
        lambda: Mismatch(10**6, 10**5),
        lambda: Mismatch(256, 255),
        lambda: Mismatch().set_params(m=10**9),
        lambda: Subsequence(10**8, 1.0),
    ],
)
def test_word_lengths_are_limited(make):
    with pytest.raises(ValueError, match="256"):
        make()


def test_subsequence_refuses_a_string_that_it_could_never_finish():
    with pytest.raises(ValueError, match="limit of Subsequence is 100,000"):
        Subsequence(200, 1.0)(["ab", "ab" * 10**6])


def uneven_strings(letters, lengths):
    rng = np.random.default_rng(0)
    return ["".join(rng.choice(list(letters), length)) for length in lengths]


@pytest.mark.parametrize("kernel", [Spectrum(4), Mismatch(4, 1, 12), Mismatch(2, 1, 12)], ids=repr)
def test_words_counted_in_pieces(kernel, monkeypatch):
    X = uneven_strings("abcdefghijkl", [0, 9000, 3, 50, 0, 2500, 7])
    whole = kernel(X)
    monkeypatch.setattr(_letters, "PIECE", 2**11)
    assert_array_equal(kernel(X), whole)
    assert_array_equal(kernel(X[2:], X), whole[2:])
    if isinstance(kernel, Spectrum):
        counts = [Counter(s[i : i + 4] for i in range(len(s) - 3)) for s in X]
        assert_array_equal(whole, [[sum(a[u] * b[u] for u in a) for b in counts] for a in counts])


def test_a_long_query_against_few_words():
    X, kernel = uneven_strings("acgt", [30, 40, 30000]), Normalized(Mismatch(7, 1))
    assert_allclose(kernel(X[:2], X), kernel(X)[:2], rtol=1e-12)


def pairs_of_letters(string, decay):
    """The features of Subsequence(k=2), from their definition."""
    onehot = np.equal.outer(np.array([*map(ord, string)]), np.arange(97, 123)).astype(float)
    gap = np.arange(len(string)) - np.arange(len(string))[:, None]
    return (onehot.T @ np.triu(decay ** (abs(gap) + 1.0), 1) @ onehot).ravel()


@pytest.mark.parametrize("steps", [5000, 10**6])
@pytest.mark.parametrize("features", [0, 5000])
def test_subsequences_of_uneven_strings_in_short_calls(features, steps, monkeypatch):
    monkeypatch.setattr(_subsequences, "STEPS", steps)
    monkeypatch.setattr(_subsequences.CommonSubsequences, "MAX_FEATURES", features)
    X = uneven_strings("abcde", [0, 1300, 1, *range(5, 45), 0, 300, 1100])
    Z = ["abzab", "", *X[:3]]
    F, G = (np.array([pairs_of_letters(s, 0.9) for s in strings]) for strings in (X, Z))
    kernel = Subsequence(2, 0.9)
    assert_allclose(kernel(X), F @ F.T, rtol=1e-11)
    assert_allclose(kernel(X, Z), F @ G.T, rtol=1e-11)
    norms = np.outer(*(np.linalg.norm(M, axis=1) for M in (F, G)))
    assert_allclose(Normalized(kernel)(X, Z) * norms, F @ G.T, rtol=1e-11)


@pytest.mark.parametrize(
    "statistic",
    [
        lambda: _subsequences.CommonSubsequences(3, 0.5, False),
        lambda: CommonWords(3, (1, 1), False, 26),
    ],
)
def test_a_very_long_string_can_be_given_up(statistic, monkeypatch):
    X, calls = ["abcdefghijklmnopqrstuvwxyz" * 250_000, "abc"], itertools.count()

    def check(workers):
        if next(calls) == 2:
            raise InterruptedError

    monkeypatch.setattr(Workers, "check", check)
    with Workers(), pytest.raises(InterruptedError):
        statistic().fit(X)


def test_subsequences_without_the_compiler():
    cases = [["cat", "cart", ""], ["ab" * 30, "ba" * 20]]
    code = f"from skkernel.kernels import *; print(*(Subsequence()(X).sum() for X in {cases}))"
    environment = os.environ | {"NUMBA_DISABLE_JIT": "1"}
    printed = subprocess.check_output([sys.executable, "-Werror", "-c", code], env=environment)
    assert_allclose([*map(float, printed.split())], [Subsequence()(X).sum() for X in cases])


def test_weighted_degree_refuses_unequal_lengths():
    model = DualSVC(kernel=WeightedDegree()).fit(["acg", "ttt"], [0, 1])
    for attempt in WeightedDegree(), model.predict, WeightedDegree().diag:
        with pytest.raises(ValueError, match="one has 3 letters and another 2"):
            attempt(["acg", "ac"])
    assert WeightedDegree()(["", ""]).tolist() == [[0, 0], [0, 0]]
    assert WeightedDegree(1, lowercase=True)(["aC"], ["Ac"]) == 2


def test_weighted_degree_finds_a_word_by_its_position():
    """Both classes have the same word, so only its place tells them apart."""
    letters = np.random.default_rng(0).choice(list("acgt"), (900, 30))
    letters[::2, 5:9] = letters[1::2, 20:24] = list("gtag")
    X, y = list(map("".join, letters)), np.arange(900) % 2
    model = DualSVC(kernel=WeightedDegree(5)).fit(X[:600], y[:600])
    assert model.score(X[600:], y[600:]) > 0.98


def test_ctrl_c_waits_for_the_compiler(monkeypatch):
    def compiling():
        signal.raise_signal(signal.SIGINT)
        finished.append(True)

    finished, handler = [], signal.getsignal(signal.SIGINT)
    monkeypatch.setattr(_subsequence_loops, "compiled", lambda function: function)
    with pytest.raises(KeyboardInterrupt):
        _subsequence_loops._uninterrupted(compiling)()
    assert finished
    assert signal.getsignal(signal.SIGINT) is handler
