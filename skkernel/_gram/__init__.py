"""Evaluating any kernel on many rows, fast: tiles, caches, precision and threads."""

from skkernel._gram._base import Gram, Repeated, View, spans
from skkernel._gram._expansion import Expansion
from skkernel._gram._factored import Factored, factorise, is_explicit, mapped
from skkernel._gram._mixture import Mixture, mix
from skkernel._gram._stored import Stored
from skkernel._gram._threads import Workers
from skkernel._gram._tiled import Tiled, check_symmetric
from skkernel._gram._whole import Matrices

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
]
