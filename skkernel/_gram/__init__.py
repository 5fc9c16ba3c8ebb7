"""Evaluating any kernel on many rows, fast: tiles, caches, precision and threads."""

from skkernel._gram._base import Gram, Repeated, View, spans
from skkernel._gram._expansion import Expansion
from skkernel._gram._factored import Factored, factorise, is_explicit, mapped
from skkernel._gram._mixture import Mixture, mix
from skkernel._gram._plan import store, working_form
from skkernel._gram._stored import Stored
from skkernel._gram._tiled import Tiled, check_symmetric
from skkernel._gram._whole import Matrices
from skkernel._runtime._threads import Workers

__all__ = [
    "Expansion",
    "Factored",
    "Gram",
    "Matrices",
    "Mixture",
    "Repeated",
    "Stored",
    "Tiled",
    "View",
    "Workers",
    "check_symmetric",
    "factorise",
    "is_explicit",
    "mapped",
    "mix",
    "spans",
    "store",
    "working_form",
]
