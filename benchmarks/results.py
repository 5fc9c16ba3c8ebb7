"""What a measurement records, what it is held against, and its JSON file."""

import json
import os
import platform
import re
from dataclasses import asdict, dataclass, field
from importlib import metadata
from pathlib import Path
from statistics import geometric_mean
from typing import NamedTuple

import joblib

import skkernel

OURS = "skkernel"
LIBRARIES = OURS, "scikit-learn", "scikit-learn-intelex", "strkernels", "numpy", "numba", "cvxopt"
LONG_FIT = 0.3  # seconds on one thread, above which the targets for threads apply
SERIAL = "Serial share (%)"
LARGE = 10_000  # rows, above which --without applies
# With more classes, LIBSVM is often the best peer, so leaving it out would flatter us.
LARGE_FITS = f"the fit suite's workloads of over {LARGE:,} rows, but for multiclass ones"


class Target(NamedTuple):
    """A group of rows, and the least that the geometric mean and the worst of its ratios may be."""

    label: str
    mean: float = 0
    worst: float = 0

    def is_met(self, rows):
        ratios = [row.ratio for row in rows]
        fast = geometric_mean(ratios) >= self.mean and min(ratios) >= self.worst
        return fast and not any(row.failed for row in rows)


TARGETS = {
    "dense": Target("fit, large sets", 9, 3),
    "medium": Target("fit, a few thousand rows", 6, 2.5),
    "others": Target("fit, noisy labels, regression, nu, sparse data and dot products", 7, 3),
    "small": Target("fit, small sets", 3, 1.5),
    "tiny": Target("fit, tiny sets and many tiny classes, also with probabilities", 1.5, 1),
    "search": Target("`DualSVCCV` on a full grid", 15, 6),
    "regression search": Target("`DualSVRCV` on a full grid", mean=6),
    "grid": Target("`GridSearchCV(DualSVC())`", 4, 2),
    "qp": Target('`solver="cvxopt"`, against the usual dense QP', worst=6),
    "threads": Target(f"two threads against one, on fits over {LONG_FIT} s", 1.75, 1.6),
    "together": Target("two jobs at once, against one after the other", worst=1),
    "labels": Target("`predict` on a batch", 3, 1.1),
    "values": Target("`decision_function` and regression, against the best float64 peer", 2, 1.1),
    "row": Target("`predict` on one row, against LIBSVM", worst=1),
    "gradient": Target("kernel gradients, against scikit-learn's `RBF`", worst=1),
    "cores": Target("fit on all cores, against oneDAL in float32", 4, 1),
    "cores predict": Target("batch `predict` on all cores, against oneDAL in float32", worst=1),
    "gpu": Target("fit on an H100, against ThunderSVM", 3, 1),
}
FITS = "dense", "medium", "others", "small", "tiny"


@dataclass
class Row:
    """One line of a table."""

    table: str
    name: str
    seconds: dict = field(default_factory=dict)
    """For each contender, its time or the reason why it has none."""
    target: str | None = None
    """The key in `TARGETS` of the group that its ratio counts towards."""
    violations: dict = field(default_factory=dict)
    tol: float | None = None
    facts: dict = field(default_factory=dict)
    """Further columns."""
    error: str | None = None

    @property
    def ratio(self):
        """The best peer's time over ours."""
        peers = [s for name, s in self.seconds.items() if name != OURS and not isinstance(s, str)]
        return min(peers) / self.seconds[OURS] if peers else None

    @property
    def failed(self):
        """Whether there was an error, or our violation is above tol or NaN."""
        solved = OURS not in self.violations or self.violations[OURS] <= self.tol
        return bool(self.error) or not solved


def describe_setting(source):
    """One paragraph on the processor, the libraries and the data."""
    info = Path("/proc/cpuinfo")
    model = re.search(r"model name\s*: (.*)", info.read_text()) if info.exists() else None
    processor = model[1] if model else platform.processor() or platform.machine()
    versions = ", ".join(f"{name} {_version(name)}" for name in LIBRARIES)
    text = (
        f"{processor}, {joblib.cpu_count()} cores. Python {platform.python_version()}, {versions}."
    )
    if not source.folder:
        text += " **All data is generated**, in the shapes of the named sets."
    if source.cap:
        text += f" **Trial run** on at most {source.cap:,} rows."
    if source.without:
        text += f" **{source.without} is left out of some fits**: {LARGE_FITS}."
    for name in {"OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE"} & os.environ.keys():
        text += f" **{name} is set**, which can slow matrix products."
    return text


def _version(name):
    try:
        return skkernel.__version__ if name == OURS else metadata.version(name)
    except metadata.PackageNotFoundError:
        return "(not installed)"


def save(path, suite, workload, setting, rows):
    """Replace one workload's results in a file, and keep the rest."""
    saved = json.loads(path.read_text()) if path.exists() else {}
    saved.setdefault(suite, {})[workload] = {"setting": setting, "rows": list(map(asdict, rows))}
    draft = path.with_name(f"{path.name}.part")
    draft.write_text(json.dumps(saved, indent=1, default=lambda number: number.item()))
    draft.replace(path)


def load(path):
    """The rows of each suite, and the distinct settings that they were measured in."""
    saved = json.loads(path.read_text())
    suites = {
        suite: [Row(**row) for entry in entries.values() for row in entry["rows"]]
        for suite, entries in saved.items()
    }
    settings = {}
    for suite, entries in saved.items():
        for setting in dict.fromkeys(entry["setting"] for entry in entries.values()):
            settings.setdefault(setting, []).append(suite)
    return suites, settings
