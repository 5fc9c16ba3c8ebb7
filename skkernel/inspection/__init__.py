"""Pictures and diagnostics of kernels and fitted models. The pictures need matplotlib."""

from skkernel.inspection._boundary import BoundaryDisplay
from skkernel.inspection._gram import GramDisplay
from skkernel.inspection._radius import radius_margin_bound
from skkernel.inspection._search import SearchDisplay

__all__ = ["BoundaryDisplay", "GramDisplay", "SearchDisplay", "radius_margin_bound"]

for _name in __all__:
    globals()[_name].__module__ = __name__
