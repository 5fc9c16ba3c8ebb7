"""Kernels that follow scikit-learn's kernel API and combine with ``+``, ``*`` and ``**``."""

from skkernel.kernels._vector import Gaussian, Linear, Polynomial, Sigmoid

__all__ = ["Gaussian", "Linear", "Polynomial", "Sigmoid"]
