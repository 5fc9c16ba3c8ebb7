"""Sums, products and powers of kernels. They are scikit-learn's, but never deep."""

from typing import Any

from sklearn.gaussian_process import kernels as sk

from skkernel.kernels._tree import balanced


class Operators:
    __array_ufunc__ = None  # makes NumPy's numbers leave `number * kernel` to the kernel

    def __add__(self, other: Any) -> sk.Kernel:
        return balanced(Sum(self, self._operand(other)))

    def __radd__(self, other: Any) -> sk.Kernel:
        return Sum(self._operand(other), self)

    def __mul__(self, other: Any) -> sk.Kernel:
        return balanced(Product(self, self._operand(other)))

    def __rmul__(self, other: Any) -> sk.Kernel:
        return Product(self._operand(other), self)

    def __pow__(self, exponent: Any) -> sk.Kernel:
        return Exponentiation(self, exponent)

    def _operand(self, other: Any) -> sk.Kernel:
        if isinstance(other, sk.Kernel):
            return other
        # Zero has no logarithm, so it must stay out of theta.
        return sk.ConstantKernel(float(other)) if other else sk.ConstantKernel(0.0, "fixed")


class Sum(Operators, sk.Sum):
    """k1 + k2. Adding to a long sum regroups its terms, in order, so that it stays shallow."""

    _term = None


class Product(Operators, sk.Product):
    """k1 * k2."""

    _term = None


class Exponentiation(Operators, sk.Exponentiation):
    """kernel ** exponent."""

    _term = None
