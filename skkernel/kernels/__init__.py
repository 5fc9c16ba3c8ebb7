"""Kernels that follow scikit-learn's kernel API and combine with ``+``, ``*`` and ``**``."""

from skkernel.kernels._base import ProfileKernel
from skkernel.kernels._composite import Normalized, WeightedSum
from skkernel.kernels._vector import Gaussian, Linear, Polynomial, Sigmoid

__all__ = [
    "Gaussian",
    "Linear",
    "Normalized",
    "Polynomial",
    "ProfileKernel",
    "Sigmoid",
    "WeightedSum",
]
