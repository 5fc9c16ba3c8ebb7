"""Input past a stated limit is refused before it takes memory."""

import subprocess
import sys

import pytest

SCRIPT = """
import functools, resource
import matplotlib.pyplot, numpy as np, pytest, threadpoolctl
from sklearn.gaussian_process.kernels import Exponentiation
from skkernel import *
from skkernel.inspection import GramDisplay
from skkernel.kernels import *

X, many = np.random.default_rng(0).normal(size=(100_000, 2)), np.arange(100_000)
deep = functools.reduce(Exponentiation, [1] * 5000, Gaussian())
threadpoolctl.threadpool_limits(1)  # each thread reserves address space
with open("/proc/self/statm") as file:
    cap = int(file.read().split()[0]) * resource.getpagesize() + 2**28
resource.setrlimit(resource.RLIMIT_AS, (cap, cap))

for message, model, y in [
    ("limit is 2,000", DualSVC(), many),
    ("limit is 2,000", DualSVCCV(), many // 5),
    ("limit is 1,000,000", DualSVCCV(Cs=range(1, 10**9)), many % 2),
    ("limit is 1,000,000", DualSVCCV(kernel_grid={"sigma": range(1, 10**30)}), many % 2),
    ("limit is 1,000,000", DualSVCCV(cv=50_000), many % 2),
    ("degree must be", DualSVR(kernel="poly", degree=10**400), many),
    ("C must be", DualSVC(C=10**400), many % 2),
    ("nested 32 levels", DualSVC(kernel=deep), many % 2),
    ("nested 32 levels", MultipleKernelSVC([deep]), many % 2),
]:
    with pytest.raises(ValueError, match=message):
        model.fit(X, y)
for function in check_kernel, GramDisplay.from_kernel:
    with pytest.raises(ValueError, match="nested 32 levels"):
        function(deep, X)
for kernel in Spectrum, Mismatch, Subsequence:
    with pytest.raises(ValueError, match="k must be"):
        kernel(k=10**9)
letters = np.random.default_rng(0).choice(list("ACGT"), (40, 5000))
with pytest.raises(ValueError, match="limit is 100,000,000"):
    DualSVC(kernel=Mismatch(k=12, m=2)).fit(list(map("".join, letters)), many[:40] % 2)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="reads the size of the process from /proc")
def test_limits_hold_under_a_memory_cap():
    subprocess.run([sys.executable, "-c", SCRIPT], check=True, timeout=120)
