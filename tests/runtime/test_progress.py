"""The progress bar."""

import itertools
import re
import threading

import pytest

from skkernel import DualSVC, DualSVCCV, DualSVR
from tests.common import clouds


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
def test_one_progress_bar_runs_to_the_end(model, n, classes, capsys, monkeypatch):
    monkeypatch.setattr("tqdm.std.time", itertools.count().__next__)  # so every update is shown
    threads = set(threading.enumerate())
    model.fit(*clouds(n, classes))
    out, err = capsys.readouterr()
    shares = [int(share) for share in re.findall(rf"{type(model).__name__}: +(\d+)%", err)]
    assert (shares[0], shares[-1], err.count("\n"), out) == (0, 100, 1, "")
    assert shares == sorted(shares)
    assert len(set(shares)) > 2 or (isinstance(model, DualSVR) and "cvxopt" in model.solver_)
    assert "violation" in err or n <= 60
    assert set(threading.enumerate()) <= threads
    model.set_params(verbose=False).fit(*clouds(n, classes))
    assert capsys.readouterr() == ("", "")
