"""Five-fold searches over C and the Gaussian's sigma. Violations are the refitted models'."""

import numpy as np
from sklearn.model_selection import GridSearchCV

from benchmarks.check import named_kernel
from benchmarks.data import IJCNN, Workload
from benchmarks.measure import LIBSVM, Contest, contenders
from benchmarks.results import OURS
from skkernel import DualSVC, DualSVCCV
from skkernel.kernels import Gaussian

CS, SIGMAS = [0.1, 1, 10, 100, 1000], [0.5, 1, 2, 4, 8]
SEARCHES = {
    "search-pima": Workload("pima", "standard"),
    "search-ijcnn": Workload(IJCNN, "standard", rows=5_000),
    "search-pendigits": Workload("pendigits", "standard", rows=3_000),
    "search-mnist": Workload("mnist", "pixels", rows=2_000),
}


def to_gamma(sigma):
    return 0.5 / sigma**2


def grid_searches(machine, grid):
    """Each contender under `GridSearchCV`. LIBSVM has no threads, so it gets a job on each core."""
    models = contenders(machine)
    for who, model in models.items():
        if not isinstance(model, str):
            models[who] = GridSearchCV(model, grid, cv=5, n_jobs=-1 if who == LIBSVM else None)
    return models


def searches(Cs, sigmas):
    """`DualSVCCV`, and the peers on the same grid."""
    ours = DualSVCCV(kernel=Gaussian(), Cs=Cs, kernel_grid={"sigma": sigmas}, cv=5)
    return grid_searches("SVC", {"C": Cs, "gamma": list(map(to_gamma, sigmas))}) | {OURS: ours}


def search_row(contest, table, target=None):
    """The times of some searches, and how far our scores are from LIBSVM's."""

    def kernel(model):
        best = model.best_params_
        return named_kernel(contest.X, gamma=best.get("gamma") or to_gamma(best["kernel__sigma"]))

    ours, theirs = (contest.models[who].cv_results_["mean_test_score"] for who in (OURS, LIBSVM))
    facts = {"Best score": ours.max(), "Largest difference from LIBSVM": np.max(abs(ours - theirs))}
    kernels = {who: kernel(model) for who, model in contest.models.items()}
    return contest.fit_row(table, target, kernels, **facts)


def search(name, source):
    X, y, *_ = SEARCHES[name].load(source)
    contest = Contest(name, searches(CS, SIGMAS), X, y)
    yield search_row(contest, "DualSVCCV, 25 candidates", "search")
    plain = GridSearchCV(DualSVC(kernel=Gaussian()), {"C": CS, "kernel__sigma": SIGMAS}, cv=5)
    contest.enter(OURS, Contest(name, {OURS: plain}, X, y))
    yield search_row(contest, "GridSearchCV(DualSVC()), 25 candidates", "grid")


SUITE = dict.fromkeys(SEARCHES, search)
