"""Evaluating any kernel on many rows, fast: tiles, caches, precision and threads."""

from skkernel._gram._base import Gram, Repeated, spans
from skkernel._gram._expansion import Expansion
from skkernel._gram._factored import Factored, is_explicit, mapped
from skkernel._gram._stored import Stored
from skkernel._gram._threads import Workers
from skkernel._gram._tiled import Tiled, check_symmetric

__all__ = [
    "Expansion",
    "Factored",
    "Gram",
    "Repeated",
    "Stored",
    "Tiled",
    "Workers",
    "check_symmetric",
    "is_explicit",
    "mapped",
    "spans",
]
