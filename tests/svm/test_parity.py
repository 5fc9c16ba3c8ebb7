"""Each machine beside its counterpart in scikit-learn."""

import inspect

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn import svm
from sklearn.base import is_classifier, is_regressor
from sklearn.datasets import load_diabetes, load_wine
from sklearn.preprocessing import scale

from skkernel import DualNuSVC, DualNuSVR, DualOneClassSVM, DualSVC, DualSVR
from skkernel.kernels import Linear
from tests.common import MACHINES, SOLVERS, bell, clouds, dense, problem, values

CASES = [(machine, 2) for machine in MACHINES] + [(DualSVC, 4), (DualNuSVC, 3)]
ATTRIBUTES = [
    "class_weight_",
    "classes_",
    "coef_",
    "dual_coef_",
    "fit_status_",
    "intercept_",
    "n_features_in_",
    "n_iter_",
    "n_support_",
    "offset_",
    "shape_fit_",
    "support_",
    "support_vectors_",
]


def counterpart(machine):
    return getattr(svm, machine.__name__.removeprefix("Dual"))


def both(machine, X, y, solver="auto", weight=None, **arguments):
    ours = machine(tol=1e-7, solver=solver, **arguments).fit(X, y, weight)
    return ours, counterpart(machine)(tol=1e-7, **arguments).fit(X, y, weight)


def assert_same_attributes(ours, theirs):
    for name in ATTRIBUTES:
        assert hasattr(ours, name) == hasattr(theirs, name), name
        if hasattr(theirs, name):
            got, wanted = getattr(ours, name), getattr(theirs, name)
            assert sparse.issparse(got) == sparse.issparse(wanted), name
            assert getattr(got, "format", None) == getattr(wanted, "format", None), name
            got, wanted = dense(got), dense(wanted)
            assert (type(got), np.shape(got)) == (type(wanted), np.shape(wanted)), name
            assert getattr(got, "dtype", None) == getattr(wanted, "dtype", None), name
            if name != "n_iter_":
                assert_allclose(got, wanted, rtol=2e-3, atol=2e-3, err_msg=name)


def assert_same_outputs(ours, theirs, Z):
    assert_allclose(values(ours, Z), values(theirs, Z), rtol=1e-3, atol=1e-3, strict=True)
    if not is_regressor(ours):
        assert_array_equal(ours.predict(Z), theirs.predict(Z), strict=True)
    if isinstance(ours, DualOneClassSVM):
        assert_allclose(ours.score_samples(Z), theirs.score_samples(Z), atol=1e-3, strict=True)


@pytest.mark.parametrize("machine", MACHINES)
def test_every_argument_is_there_with_its_default(machine):
    ours, theirs = machine().get_params(), counterpart(machine)().get_params()
    assert ours.keys() >= theirs.keys()
    assert {n for n in theirs if ours[n] != theirs[n]} <= {"cache_size", "probability"}
    assert list(inspect.signature(machine.fit).parameters) == ["self", "X", "y", "sample_weight"]


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize(
    "arguments",
    [
        {},
        {"kernel": "linear"},
        {"gamma": "auto", "shrinking": False, "cache_size": 5},
        {"kernel": "poly", "degree": 2, "gamma": 0.3, "coef0": 1.0},
    ],
    ids=["rbf", "linear", "auto", "poly"],
)
@pytest.mark.parametrize(("machine", "classes"), CASES)
def test_attributes_and_outputs(machine, classes, arguments, solver):
    if machine is DualNuSVC:
        arguments = arguments | {"nu": 0.75}
    X, y = problem(machine(), classes=classes)
    ours, theirs = both(machine, X + 1, y, solver, **arguments)
    assert_same_attributes(ours, theirs)
    assert_same_outputs(ours, theirs, clouds(150, seed=1)[0] + 1)
    assert set(ours.solver_) == {solver}


@pytest.mark.parametrize("container", [sparse.csr_matrix, sparse.csc_array])
@pytest.mark.parametrize("kernel", ["linear", "rbf"])
@pytest.mark.parametrize(("machine", "classes"), CASES)
def test_sparse_input_gives_sparse_attributes(machine, classes, kernel, container):
    X, y = problem(machine(), classes=classes)
    X = container(np.maximum(X + 1, 0))
    arguments = {"nu": 0.75} if machine is DualNuSVC else {}
    ours, theirs = both(machine, X, y, kernel=kernel, **arguments)
    assert_same_attributes(ours, theirs)
    Z = np.maximum(clouds(seed=1)[0], 0)
    assert_same_outputs(ours, theirs, Z)
    assert_same_outputs(ours, theirs, container(Z))


@pytest.mark.parametrize(("machine", "classes"), CASES)
def test_precomputed(machine, classes):
    (X, y), Z = problem(machine(), classes=classes), clouds(seed=1)[0]
    ours, theirs = both(machine, bell(X, X), y, kernel="precomputed")
    assert_same_attributes(ours, theirs)
    assert_same_outputs(ours, theirs, bell(Z, X))


@pytest.mark.parametrize(
    ("machine", "arguments"),
    [
        (DualSVC, {"C": 7, "class_weight": {0: 0.3, 2: 2}}),
        (DualSVC, {"class_weight": "balanced", "decision_function_shape": "ovo"}),
        (DualSVC, {"kernel": "sigmoid", "gamma": 0.01, "coef0": -0.5}),
        (DualSVC, {"kernel": "poly", "gamma": 0.1, "coef0": -0.1, "C": 0.1}),
        (DualNuSVC, {"nu": 0.2, "decision_function_shape": "ovo"}),
        (DualSVR, {"C": 3, "epsilon": 0.4}),
        (DualSVR, {"epsilon": 0}),
        (DualNuSVR, {"C": 3, "nu": 0.2}),
        (DualOneClassSVM, {"nu": 0.1}),
    ],
)
def test_arguments_on_real_data(machine, arguments):
    X, y = (load_diabetes if is_regressor(machine()) else load_wine)(return_X_y=True)
    X, y = scale(X), y if is_classifier(machine()) else scale(y)
    ours, theirs = both(machine, X[::2], y[::2], **arguments)
    assert_same_attributes(ours, theirs)
    assert_same_outputs(ours, theirs, X[1::2])


@pytest.mark.parametrize("machine", MACHINES)
def test_sample_weights(machine):
    X, y = problem(machine())
    weight = np.random.default_rng(0).uniform(0.3, 3, len(y))
    assert_same_outputs(*both(machine, X, y, weight=weight, gamma=0.25), clouds(seed=1)[0])


@pytest.mark.parametrize("classes", [3, 7, 34])
def test_votes_and_ties(classes):
    X, y = clouds(6 * classes, classes)
    Z = 1.5 * clouds(500, seed=1)[0]
    labels = []
    for break_ties in False, True:
        ours, theirs = both(DualSVC, X, y, kernel="linear", C=10, break_ties=break_ties)
        theirs.set_params(decision_function_shape="ovo", break_ties=False)
        clear = abs(theirs.decision_function(Z)).min(axis=1) > 1e-4
        theirs.set_params(decision_function_shape="ovr", break_ties=break_ties)
        assert_same_outputs(ours, theirs, Z[clear])
        labels.append(ours.predict(Z))
    assert_array_equal(labels[1], ours.decision_function(Z).argmax(axis=1))
    assert (labels[0] != labels[1]).any()


@pytest.mark.parametrize(
    "names", [["no", "yes"], [True, False], [7.0, -3.0], ["3", "10", "2"], np.uint8([9, 200, 4])]
)
def test_any_labels(names):
    X, y = clouds(classes=len(names))
    ours, theirs = both(DualSVC, X, np.array(names)[y])
    assert_array_equal(ours.classes_, theirs.classes_, strict=True)
    assert_same_outputs(ours, theirs, X + 0.1)


def test_the_linear_kernel_object_has_coefficients_too():
    X, y = clouds(classes=3)
    theirs = svm.SVC(kernel="linear", tol=1e-7).fit(X, y)
    ours = DualSVC(kernel=Linear(), tol=1e-8).fit(X, y)
    assert_same_attributes(ours, theirs)
    assert not hasattr(ours, "alpha_")
    for name in "dual_objective_", "duality_gap_", "kkt_violation_", "margin_", "solver_":
        assert getattr(ours, name).shape == (3,)
    assert_allclose(ours.margin_, 1 / np.linalg.norm(theirs.coef_, axis=1), rtol=1e-4)


@pytest.mark.parametrize("machine", MACHINES)
def test_the_counterparts_default_arguments_give_our_default_model(machine):
    model = machine(**counterpart(machine)().get_params())
    X, y = problem(model)
    assert_array_equal(values(model.fit(X, y), X), values(machine().fit(X, y), X))
    assert not hasattr(model, "predict_proba")


@pytest.mark.parametrize("break_ties", [False, True])
@pytest.mark.parametrize("classes", [2, 3, 4])
def test_a_decision_value_of_exactly_zero(classes, break_ties):
    """By symmetry every offset is zero, and so is the value of a sample unlike all others."""
    K, y, unlike = np.eye(classes), np.arange(classes), np.zeros((1, classes))
    arguments = {"kernel": "precomputed", "C": 0.5, "break_ties": break_ties}
    ours, theirs = both(DualSVC, K, y, "smo", **arguments)
    assert not ours.intercept_.any()
    assert_array_equal(ours.decision_function(unlike), theirs.decision_function(unlike))
    assert ours.predict(unlike) == theirs.predict(unlike)


@pytest.mark.parametrize("container", [np.array, sparse.csr_array])
@pytest.mark.parametrize("machine", MACHINES)
def test_coef_is_read_only(machine, container):
    X, y = problem(machine())
    model = machine(kernel="linear", **{"nu": 0.75} if machine is DualNuSVC else {})
    coef = model.fit(container(X + 1), y).coef_
    with pytest.raises(ValueError, match="read-only"):
        (coef.data if sparse.issparse(coef) else coef)[0] = 1
