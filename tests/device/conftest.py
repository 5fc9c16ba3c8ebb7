"""These tests run on CuPy if it finds a GPU, and on its stand-in otherwise."""

import functools
import importlib
import sys

import pytest

from tests.device import stand_in


@functools.cache
def has_gpu():
    try:
        return importlib.import_module("cupy").cuda.runtime.getDeviceCount() > 0
    except (ImportError, RuntimeError):
        return False


@pytest.fixture
def machine(monkeypatch):
    """The stand-in even where there is a GPU, for tests that count its work or take it away."""
    has_gpu()  # before the stand-in can be taken for one
    monkeypatch.setattr(stand_in, "machine", stand_in.Machine())
    for name, module in stand_in.MODULES.items():
        monkeypatch.setitem(sys.modules, name, module)
    return stand_in.machine


@pytest.fixture
def cupy(request):
    if not has_gpu():
        request.getfixturevalue("machine")
    return importlib.import_module("cupy")


@pytest.fixture
def resident(monkeypatch):
    """Makes problems that are small enough to test too large for the host's own rounds.

    Returns the arguments with which such a problem is not simply stored on the host.
    """
    monkeypatch.setattr("skkernel._dual._parts.BLOCK", 96)
    monkeypatch.setattr("skkernel._dual._parts.ROUND", 200_000)
    return {"device": "cuda", "cache_size": 0.3, "solver": "smo"}
