"""Fits with a time limit, on a clock that counts kernel entries, so that nothing is timed."""

import itertools
import pickle
import time
import warnings
from types import SimpleNamespace
from unittest.mock import Mock

import numpy as np
import pytest
import skops.io
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning
from sklearn.svm import NuSVC, NuSVR, OneClassSVM

from skkernel import DualNuSVC, DualNuSVR, DualOneClassSVM, DualSVC, DualSVR
from skkernel._gram import Gram
from skkernel._model._subsamples import Subsamples
from skkernel._pairwise._tiles import Tiles
from skkernel._svm import _fitting
from skkernel.kernels import Gaussian, Normalized, Spectrum
from tests.common import MACHINES, bell, clouds, coefficients, exact, problem, values, words
from tests.truth import pair_certificates, regression_certificate


class Clock(SimpleNamespace):
    def __reduce__(self):  # or a warm fit would take the kernel that moves it for another one
        return str, ("clock",)


CLOCK, TABLE = Clock(entries=0), {}


def counted(A, B):
    CLOCK.entries += len(A) * len(B)
    return bell(A, B)


@pytest.fixture
def kernel(monkeypatch):
    """A Gaussian for which a million entries take one second."""
    monkeypatch.setattr(time, "time", lambda: CLOCK.entries / 1e6)
    return counted


@pytest.fixture
def ticking(monkeypatch):
    """A clock that advances by 0.01 seconds at each look."""
    monkeypatch.setattr(time, "time", itertools.count(1e9, 0.01).__next__)  # skops needs a date


def noisy(n, classes=2, seed=0):
    X, y = clouds(n, classes, seed=seed)
    return X, np.where(np.arange(n) % 5 == 0, (y + 1) % classes, y)


def assert_beats_a_quarter(model, X, y, test):
    """Compare with an exact fit on as many rows as a quarter of the time allows."""
    for size in range(len(X) // 3, 0, -50):
        start, quarter = time.time(), clone(model).set_params(max_time=None).fit(X[:size], y[:size])
        if time.time() - start < model.max_time / 4:
            break
    assert model.dual_objective_.sum() > quarter.dual_objective_.sum()  # it grows with the rows
    assert model.score(*test) > quarter.score(*test) - 0.03  # as samples of this size differ


def stopped(model, *data):
    start = time.time()
    with pytest.warns(ConvergenceWarning, match="The time ran out"):
        model.fit(*data)
    assert model.fit_status_ == 1
    return time.time() - start


def converges(model, *data):
    """Whether one of the next ten fits does."""
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        return any(model.fit(*data).fit_status_ == 0 for _ in range(10))


# With less time than this, the certificate leaves less than a quarter of it for the samples.
@pytest.mark.parametrize(("classes", "max_time"), [(2, 3), (2, 6), (3, 6)])
def test_a_stopped_classifier_is_on_time_useful_and_truly_certified(kernel, classes, max_time):
    (X, y), test = noisy(3000, classes), clouds(3000, classes, seed=1)
    model = DualSVC(kernel=kernel, max_time=max_time)
    assert 0.8 * max_time < stopped(model, X, y) < 1.2 * max_time
    truth = pair_certificates(model, bell(X, X), y)
    assert_allclose(model.kkt_violation_, [each.violation for each in truth], rtol=1e-6)
    assert_allclose(model.duality_gap_, [each.gap for each in truth], rtol=1e-6)
    assert_beats_a_quarter(model, X, y, test)


def test_a_stopped_regression_is_truly_certified(kernel):
    X, y = problem(DualSVR(), 3000)
    model = DualSVR(kernel=kernel, max_time=4)
    assert stopped(model, X, y) < 1.2 * 4
    truth = regression_certificate(model, bell(X, X), y)
    assert_allclose([*model.kkt_violation_, *model.duality_gap_], [truth.violation, truth.gap])
    assert_beats_a_quarter(model, X, y, (X, y))


@pytest.mark.parametrize("classes", [2, 4])
def test_the_certificate_is_true_in_float32_too(classes, ticking):
    X, y = noisy(3000, classes)
    model = DualSVC(gamma=0.25, max_time=0.01)
    stopped(model, X, y)
    truth = pair_certificates(model, bell(X, X), y)
    assert_allclose(model.kkt_violation_, [each.violation for each in truth], rtol=1e-9)
    assert_allclose(model.duality_gap_, [each.gap for each in truth], rtol=1e-4)


@pytest.mark.parametrize("seed", range(4))
def test_the_intercept_is_sound_without_free_support_vectors(seed, ticking):
    X, _ = clouds(2000, seed=seed)
    skewed, rare = np.exp(2 * X[:, 0]), X[:, 0] > 2
    model = DualSVR(C=1e-6, epsilon=0, max_time=0.01)
    stopped(model, X, skewed)
    assert_allclose(model.intercept_, np.median(skewed), rtol=0.5)
    model = DualSVC(C=1e-6, max_time=0.01)
    stopped(model, X, rare)
    assert not model.predict(X).any()


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("machine", [DualNuSVC, DualOneClassSVM])
def test_a_sample_under_a_nu_has_the_optimum_within_its_gap(kernel, machine, weighted):
    (X, y), weight = clouds(3000), 1 + weighted * np.arange(3000) % 7 / 3
    model, K = machine(kernel=kernel, nu=0.7, max_time=4), bell(X, X)
    assert 0.7 * 4 < stopped(model, X, y, weight) < 1.2 * 4
    total, beta = 0.7 * weight.sum(), coefficients(model)[0]
    f = K @ beta + model.intercept_
    if machine is DualNuSVC:
        sign, margin, unit = 2 * y - 1, 1, total / abs(beta).sum()
        short = 1 - sign * f
    else:
        sign, margin, unit, short = np.ones(3000), model.offset_[0], 1, -f
    # The primal objective is a parabola in the factor on w and the offsets.
    primal = -((weight @ short.clip(0) - total * margin) ** 2) / (2 * beta @ K @ beta)
    dual = model.dual_objective_[0] * unit**2
    assert_allclose(model.duality_gap_, 1 - primal / dual)
    assert model.duality_gap_ < (0.9 if machine is DualNuSVC else 0.05)

    filled = abs(beta) / weight / (abs(beta) / weight).max()
    violations = [
        short[(sign == side) & (filled < 1 - 1e-9)].max()
        - short[(sign == side) & (filled > 0)].min()
        for side in set(sign)
    ]
    assert_allclose(model.kkt_violation_, max(violations))

    libsvm = (NuSVC if machine is DualNuSVC else OneClassSVM)(gamma=0.25, nu=0.7)
    best = coefficients(libsvm.fit(X, y, weight))[0]
    assert dual < -(best @ K @ best) / 2 * (total / abs(best).sum()) ** 2 < primal
    assert np.corrcoef(f, libsvm.decision_function(X))[0, 1] > 0.9


def test_a_stopped_nu_regression_has_the_optimum_within_its_gap(kernel):
    X, y = problem(DualNuSVR(), 3000)
    model, K = DualNuSVR(kernel=kernel, nu=0.6, max_time=4), bell(X, X)
    assert stopped(model, X, y) < 1.2 * 4
    beta, errors = coefficients(model)[0], np.sort(abs(y - model.predict(X)))
    # With the best tube, the loss is the sum of the largest errors, for the share nu of the rows.
    primal, dual = beta @ K @ beta / 2 + errors[-1800:].sum(), y @ beta - beta @ K @ beta / 2
    assert_allclose([*model.dual_objective_, *model.duality_gap_], [dual, 1 - dual / primal], 1e-6)
    assert_allclose(model.kkt_violation_, np.ptp(y - K @ beta))
    best = coefficients(NuSVR(gamma=0.25, nu=0.6).fit(X, y))[0]
    assert dual < y @ best - best @ K @ best / 2 < primal


def test_hundreds_of_pairs_are_truly_certified(ticking):
    X, y = clouds(900, 16)
    model = DualSVC(C=0.3, gamma=0.25, max_time=0.001, class_weight={0: 0.01})
    stopped(model, X, y)
    truth = pair_certificates(model, bell(X, X), y)
    assert_allclose(model.duality_gap_, [each.gap for each in truth], rtol=1e-4)
    stopped(model.set_params(C=1e-6, class_weight=None), X, np.where(np.arange(900) < 450, 0, y))
    assert not model.predict(X).any()  # no variable is free, and class 0 is by far the largest


def test_compiling_is_not_taken_for_the_pace_of_the_certificate(monkeypatch):
    compiled, launch = set(), Tiles.launch

    def slow_at_first(tiles, outputs=0, *arguments, **options):
        compiled.add((tiles.dtype, outputs))
        return launch(tiles, outputs, *arguments, **options)

    monkeypatch.setattr(Tiles, "launch", slow_at_first)
    monkeypatch.setattr(time, "time", lambda: 0.2 * len(compiled))  # nothing else takes time
    assert DualSVC(max_time=3).fit(*noisy(8000)).fit_status_ == 0


def test_a_stopped_model_has_probabilities_and_warm_fits_finish_them(kernel):
    X, y = noisy(3000)
    model = DualSVC(kernel=kernel, max_time=6, probability=True, random_state=0)
    stopped(model, X, y)
    whole = DualSVC(gamma=0.25, probability=True, random_state=0).fit(X, y)
    assert abs(model.predict_proba(X) - whole.predict_proba(X)).mean() < 0.05
    assert converges(model.set_params(warm_start=True, max_time=1), X, y)
    assert_allclose(model.predict_proba(X), whole.predict_proba(X), atol=0.01)


@pytest.mark.parametrize("machine", MACHINES)
def test_warm_fits_reach_the_optimum_however_short_they_are(machine, ticking):
    X, y = problem(machine(), 1400, classes=3)
    model, sizes = machine(gamma=0.25, max_time=0.01, warm_start=True), []
    for _ in range(3):
        stopped(model, X, y)
        model = pickle.loads(pickle.dumps(model))
        sizes.append(len(model.support_))
    assert sizes == sorted(set(sizes))
    assert converges(model, X, y)
    assert_allclose(model.dual_objective_, machine(gamma=0.25).fit(X, y).dual_objective_, 1e-2)


@pytest.mark.parametrize(("classes", "solver"), [(2, "cvxopt"), (16, "smo")])
def test_short_warm_fits_do_not_repeat_the_same_work_for_ever(classes, solver, monkeypatch):
    monkeypatch.setattr(time, "time", itertools.count(step=1e-4).__next__)
    monkeypatch.setattr(Subsamples, "pass_time", lambda *arguments: 0.0)
    model = DualSVC(solver=solver, shrinking=False, max_time=1e-4, warm_start=True)
    assert converges(model, *clouds(500, classes))


def test_warm_fits_pay_only_for_what_they_change(kernel):
    X, y = noisy(3000)
    model, objectives = DualSVC(kernel=kernel, max_time=3, warm_start=True), []
    while not objectives or len(model.support_) < 1300:  # a pass over these takes 3.9 seconds
        assert stopped(model, X, y) < 1.2 * 3
        (truth,) = pair_certificates(model, bell(X, X), y)
        assert_allclose([*model.kkt_violation_, *model.duality_gap_], [truth.violation, truth.gap])
        assert truth.objective > max(objectives, default=0)
        objectives.append(truth.objective)
    assert converges(model, X, y)


def assert_truly_certified(model, K, y, weight=None):
    truth = pair_certificates(model, K, y, weight)
    assert_allclose(model.dual_objective_, [each.objective for each in truth], rtol=1e-5)
    assert_allclose(model.duality_gap_, [each.gap for each in truth], rtol=1e-5)


@pytest.mark.parametrize("change", ["row", "label", "weight", "class_weight", "sigma", "C"])
def test_a_warm_fit_of_another_problem_trusts_nothing(change, ticking):
    (X, y), weight = noisy(1500), np.ones(1500)
    model = DualSVC(kernel=Gaussian(), max_time=0.01, warm_start=True)
    stopped(model, X, y, weight)
    row = model.support_[5]
    X[row] += change == "row"
    y[row] ^= change == "label"
    weight[row] /= 1 + (change == "weight")
    model.kernel.sigma += change == "sigma"
    model.C /= 1 + (change == "C")
    model.class_weight = {0: 0.5} if change == "class_weight" else None
    stopped(model, X, y, weight)
    assert_truly_certified(model, model.kernel_(X), y, weight)


def looked_up(A, B):
    return TABLE["K"][np.ix_(A[:, 0].astype(int), B[:, 0].astype(int))]


def test_a_warm_fit_notices_a_change_in_a_global_that_the_kernel_reads(ticking, monkeypatch):
    (X, y), numbers = noisy(1500), np.arange(1500)[:, None]
    monkeypatch.setitem(TABLE, "K", K := bell(X, X))
    model = DualSVC(kernel=looked_up, max_time=0.01, warm_start=True)
    stopped(model, numbers, y)
    K[1:, 1:] += bell(X[1:, :1], X[1:, :1])  # the first row stays
    stopped(model, numbers, y)
    assert_truly_certified(model, K, y)


@pytest.mark.parametrize("form", ["sparse", "strings", "precomputed", "copies"])
def test_warm_fits_go_on_with_any_input_and_across_saving(form, ticking):
    (X, y), kernel = noisy(1300, 3), Gaussian()
    if form == "strings":
        (X, y), kernel = words(1300), Normalized(Spectrum(3))
    if form == "copies":
        X, y = np.r_[X, X[:500]], np.r_[y, y[:500]]
    K = kernel(X)
    X = {"sparse": sparse.csr_array, "precomputed": kernel}.get(form, lambda X: X)(X)
    model = DualSVC(kernel=form if form == "precomputed" else kernel, max_time=0.01)
    objectives = []
    for saved in (False, True, False):
        stopped(model.set_params(warm_start=True), X, y)
        assert_truly_certified(model, K, y)
        objectives.append(model.dual_objective_.sum())
        if saved:
            data = skops.io.dumps(model)
            model = skops.io.loads(data, trusted=skops.io.get_untrusted_types(data=data))
    assert objectives == sorted(set(objectives))


def test_a_saved_model_holds_nothing_of_the_rows_that_are_no_support_vectors(ticking):
    model = DualSVC(max_time=0.01)
    stopped(model, *noisy(20_000))
    assert len(pickle.dumps(model)) < 20_000  # not even a byte for each row


def test_an_interrupted_warm_fit_loses_nothing(ticking, monkeypatch):
    (X, y), model = noisy(1500), DualSVC(gamma=0.25, max_time=0.01, warm_start=True)
    stopped(model, X, y)
    before = pickle.dumps(model)
    with monkeypatch.context() as patch:
        patch.setattr(_fitting, "fitted_attributes", Mock(side_effect=KeyboardInterrupt))
        with pytest.raises(KeyboardInterrupt):
            model.fit(X, y)
    assert pickle.dumps(model) == before
    stopped(model, X, y)
    assert_truly_certified(model, bell(X, X), y)


def test_a_wide_gap_needs_few_rows_in_float64(ticking, monkeypatch):
    """Even where the bound on float32's error is loose, as it is for rows far from the mean."""
    X, y = noisy(4000)
    X[::40] *= 8
    rows, times = [], Gram.times

    def counted_times(gram, beta, wanted=None):
        if gram.dtype == np.float64 and len(gram) == 4000 and beta.any():
            rows.append(4000 if wanted is None else len(wanted))
        return times(gram, beta, wanted)

    monkeypatch.setattr(Gram, "times", counted_times)
    model = DualSVC(C=10, gamma=0.25, max_time=0.01)
    stopped(model, X, y)
    assert 0 < sum(rows) < 100
    assert_truly_certified(model, bell(X, X), y)


def test_hundreds_of_small_pairs_under_a_nu_are_solved_rather_than_certified(ticking):
    assert DualNuSVC(nu=0.9, max_time=0.01).fit(*clouds(3000, 15)).fit_status_ == 0


@pytest.mark.parametrize("machine", MACHINES)
@pytest.mark.parametrize("n", [40, 1500])
def test_enough_time_changes_nothing(machine, n):
    X, y = problem(machine(), n, classes=3)
    free, limited = (exact(machine, max_time=each).fit(X, y) for each in (None, 1e6))
    assert_allclose(values(limited, X), values(free, X), atol=1e-5)


@pytest.mark.parametrize("solver", ["auto", "smo", "cvxopt"])
@pytest.mark.parametrize("machine", [DualSVC, DualSVR, DualNuSVR, DualOneClassSVM])
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_no_time_at_all_still_gives_a_model(machine, solver):
    X, y = problem(machine(), 1000)
    model = machine(solver=solver, max_time=1e-9).fit(X, y)
    assert model.fit_status_ == 1
    assert np.corrcoef(values(model, X), values(machine().fit(X, y), X))[0, 1] > 0.5
