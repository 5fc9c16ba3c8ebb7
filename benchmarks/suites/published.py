"""Figures from the literature beside ours, on whole data sets in their stored order.

Test rows right: Hsu, Chang and Lin, A Practical Guide to Support Vector Classification, appendix A.
heart_scale: the LIBSVM FAQ. w8a: Wen et al., ThunderSVM, table 4.
"""

from benchmarks import check
from benchmarks.data import preparation
from benchmarks.results import OURS, Row
from skkernel import DualSVC

RIGHT, OBJECTIVE = "test rows right", "dual objective"
# Data, preparation, C, gamma, and each figure with what its rounding and the solver's tol allow.
FIGURES = {
    "svmguide1-raw": ("svmguide1", "raw", 1, 1 / 4, {RIGHT: (2677, 0)}),
    # One test row has f = 0.0002, less than tol. At tol=1e-8, LIBSVM too gets it wrong.
    "svmguide1-scaled": ("svmguide1", "minmax", 1, 1 / 4, {RIGHT: (3846, 1)}),
    "svmguide1-tuned": ("svmguide1", "minmax", 2, 2, {RIGHT: (3875, 0)}),
    "svmguide3-raw": ("svmguide3", "raw", 1, 1 / 21, {RIGHT: (1, 0)}),
    "svmguide3-scaled": ("svmguide3", "minmax", 1, 1 / 21, {RIGHT: (5, 0)}),
    "svmguide3-tuned": ("svmguide3", "minmax", 128, 0.125, {RIGHT: (36, 0)}),
    "heart": (
        "heart_scale",
        "raw",
        1,
        1 / 13,
        {OBJECTIVE: (100.8773, 1e-4), "b": (-0.4245, 1e-3), "n_SV": (132, 0), "at C": (107, 0)},
    ),
    "w8a": ("w8a", "raw", 16, 1 / 32, {OBJECTIVE: (15885.85, 0.02)}),
}


def published(name, source):
    if not source.folder:
        yield Row("Not run", name, facts={"Reason": "needs --data"})
        return
    data, how, C, gamma, figures = FIGURES[name]
    X, y, X_test, y_test = source.read(data)
    prepare = preparation(how, X)
    X = prepare(X)
    model = DualSVC(C=C, gamma=gamma).fit(X, y)
    [violation] = check.violations([model], X, y, check.named_kernel(X, gamma=gamma))
    judged = {"violations": {OURS: violation}, "tol": model.tol}
    ours = {
        OBJECTIVE: model.dual_objective_[0],
        "b": model.intercept_[0],
        "n_SV": len(model.support_),
        "at C": (model.alpha_ == C).sum(),
    }
    if RIGHT in figures:
        ours[RIGHT] = (model.predict(prepare(X_test)) == y_test).sum()
    for figure, (value, allowance) in figures.items():
        facts = {"Figure": figure, "Published": str(value), OURS: f"{ours[figure]:.7g}"}
        facts["Allowed difference"] = allowance
        facts["Agrees"] = bool(abs(ours[figure] - value) <= allowance)
        yield Row("Published figures", name, facts=facts, **judged)


SUITE = dict.fromkeys(FIGURES, published)
