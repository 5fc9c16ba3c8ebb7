"""Write small fitted models, each with a method, an input and the output to expect.

    python tests/data/make_models.py

Run it once for each new format version. Never replace the file of an older one.
"""

import pickle
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import sparse

from skkernel import DualNuSVC, DualNuSVR, DualOneClassSVM, DualSVC, DualSVCCV, DualSVR, DualSVRCV
from skkernel._model._saving import FORMAT_VERSION
from skkernel.kernels import (
    Columns,
    Gaussian,
    Hamming,
    Linear,
    MinMax,
    Polynomial,
    Spectrum,
    WeightedDegree,
)


def models():
    decide, line, far = "decision_function", [[0], [2]], [[0], [5]]
    xor = DualSVC(C=np.inf, kernel=Polynomial(degree=2))
    xor.fit([[-1, -1], [-1, 1], [1, -1], [1, 1]], [-1, 1, 1, -1])
    pairs = DualSVC(kernel="linear", decision_function_shape="ovo")
    pairs.fit(sparse.csr_array([[0], [2], [4]]), ["a", "b", "c"])
    frame = {"x": [0, 2], "city": ["Oslo", "Lima"]}
    mixed = DualSVC(kernel=Columns(Linear(), ["x"]) + Columns(Hamming(), ["city"]))
    mixed.fit(pd.DataFrame(frame), [0, 1])
    strings = DualSVC(kernel=Spectrum(2)).fit(["aaa", "bbb"], [0, 1])
    # Each class has one sample, so the sigmoid meets its targets of 1/4 and 3/4.
    platt = DualSVC(probability=True, solver="smo", tol=1e-9).fit(line, [0, 1])
    search = DualSVCCV(kernel=Gaussian(), Cs=[10], kernel_grid={"sigma": [1, 2]}, cv=2)
    search.fit(2 * line, [0, 1, 0, 1])
    tuned = DualSVRCV(kernel="linear", Cs=[9], epsilons=[0], cv=2)
    tuned.fit(2 * line, [0, 6, 0, 6])
    counts = DualSVC(kernel=MinMax()).fit([[2, 0], [0, 2]], [0, 1])
    aligned = DualSVC(kernel=WeightedDegree(1), C=9).fit(["aa", "bb"], [0, 1])
    tube = DualSVR(kernel="linear", epsilon=1, C=9).fit(line, [0, 6])
    ball = DualOneClassSVM(gamma=0.25).fit(line)
    return {
        "regression search": (tuned, "predict", far, [0, 15]),
        "counts": (counts, decide, [[0, 1], [1, 1]], [0.5, 0]),
        "aligned": (aligned, decide, ["ab", "bb"], [0, 1]),
        "xor": (xor, decide, [[0.5, -0.5], [2, 2]], [0.25, -4]),
        "sparse pairs": (pairs, decide, [[1]], [[0, 0.5, 2]]),
        "frame": (mixed, decide, frame | {"city": ["Lima", "Oslo"]}, [-1 / 3, 1 / 3]),
        "strings": (strings, decide, ["aa", "bbbb"], [-0.5, 1.5]),
        "probability": (platt, "predict_proba", [[2]], [[0.25, 0.75]]),
        "search": (search, decide, [[0], [1], [2]], [-1, 0, 1]),
        "nu": (DualNuSVC(kernel="linear").fit(line, [0, 1]), decide, far, [-1, 4]),
        "tube": (tube, "predict", far, [1, 11]),
        "nu tube": (DualNuSVR(kernel="linear", C=9).fit(line, [0, 6]), "predict", far, [0, 15]),
        "ball": (ball, "score_samples", [[1]], [np.exp(-0.25).item()]),
    }


if __name__ == "__main__":
    with Path(__file__).with_name(f"format_{FORMAT_VERSION}.pickle").open("xb") as file:
        pickle.dump(models(), file, protocol=4)
