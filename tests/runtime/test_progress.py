"""The progress bar."""

import itertools
import re
import threading
import time
from types import SimpleNamespace

import pytest

from skkernel import DualSVC, DualSVCCV, DualSVR
from skkernel._runtime import _progress
from tests.common import clouds


@pytest.fixture(autouse=True)
def _draw_every_update(monkeypatch):
    monkeypatch.setattr("tqdm.std.time", itertools.count().__next__)


@pytest.mark.parametrize(
    ("model", "n", "classes"),
    [
        (DualSVC(verbose=True, solver="smo"), 20_000, 2),
        (DualSVC(verbose=1), 60, 3),
        (DualSVC(verbose=True, n_jobs=1), 60, 3),
        (DualSVR(verbose=True), 50, 2),
        (DualSVCCV(verbose=True, Cs=[1], cv=2), 60, 2),
    ],
)
def test_one_progress_bar_runs_to_the_end(model, n, classes, capsys):
    threads = set(threading.enumerate())
    model.fit(*clouds(n, classes))
    out, err = capsys.readouterr()
    shares = [int(share) for share in re.findall(rf"{type(model).__name__}: +(\d+)%", err)]
    assert (shares[0], shares[-1]) == (0, 100)
    assert (out, err.count("\n")) == ("", 1)
    assert shares == sorted(shares)
    assert len(set(shares)) > 2 or (isinstance(model, DualSVR) and "cvxopt" in model.solver_)
    assert set(threading.enumerate()) <= threads
    model.set_params(verbose=False).fit(*clouds(n, classes))
    assert capsys.readouterr() == ("", "")


def test_the_bar_moves_while_the_violation_does_not(capsys, monkeypatch):
    # This clock ticks at every second reading, so a duality gap seems free and is never skipped.
    ticks = (reading // 2 + 1 for reading in itertools.count())
    clock = SimpleNamespace(time=time.time, perf_counter=ticks.__next__)
    monkeypatch.setattr(_progress, "time", clock)
    X, y = clouds(20_000)
    y[::5] = 1 - y[::5]
    DualSVC(verbose=True).fit(X, y)
    lines = re.findall(r"(\d+)%\|[^|]*\| \S+<(\S+), violation (\S+)", capsys.readouterr().err)
    early = [int(share) for share, _, violation in lines if float(violation) >= 2]
    assert len(set(early)) > 5
    assert max(early) > 20
    assert all(re.fullmatch(r"[\d:]+", left) for share, left, _ in lines if int(share))
