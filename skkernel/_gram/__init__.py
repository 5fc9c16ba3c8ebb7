"""The Gram matrix as an operator for the solvers, and the planner that decides what to store."""

# ruff: noqa: F401
from skkernel._gram._base import Gram, Repeated, View
from skkernel._gram._expansion import Expansion, Rough
from skkernel._gram._factored import Factored, factorise, feature_weights, is_explicit, mapped
from skkernel._gram._mixture import Mixture, mix
from skkernel._gram._on_device import placed
from skkernel._gram._plan import (
    Matrices,
    cheap_tiles,
    precision_for,
    store,
    stored_if_random,
    working_form,
)
from skkernel._gram._tiled import Stored, Tiled
