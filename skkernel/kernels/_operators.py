"""Sums, products and powers of kernels. They are scikit-learn's, but never deep."""

from typing import Any, Self

from sklearn.gaussian_process import kernels as sk

from skkernel._data import Array
from skkernel.kernels._tree import all_or_nothing, balanced, operands, unshare


class Operators(sk.Kernel):
    """What all our kernels have, whether they are operators or their operands."""

    __array_ufunc__ = None  # makes NumPy's numbers leave `number * kernel` to the kernel

    def __hash__(self) -> int:
        """The parameters stay out of it, since they can change while a dict holds the kernel."""
        return hash(type(self))

    @property
    def theta(self) -> Array:
        """The logarithms of the hyperparameters that are not fixed."""
        return super().theta

    @theta.setter
    def theta(self, theta: Array) -> None:
        with all_or_nothing(self):
            unshare(self)
            super(Operators, type(self)).theta.fset(self, theta)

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


class Operation(Operators):
    """A sum, product or power."""

    _term = None  # marks it as ours. `Scope.term` combines the terms of its operands

    def set_params(self, **params: Any) -> Self:
        """Set parameters, nested ones too. If one is refused, none is set."""
        with all_or_nothing(self):
            # Given both at once, scikit-learn sets a part's parameter on the part that it replaces.
            for key in sorted(params, key=lambda key: key.count("__")):
                unshare(self)
                super().set_params(**{key: params[key]})
        return self

    def __repr__(self) -> str:
        return _spelled(self)


class Sum(Operation, sk.Sum):
    """k1 + k2. Adding to a long sum regroups its terms, in order, so that it stays shallow."""


class Product(Operation, sk.Product):
    """k1 * k2."""


class Exponentiation(Operation, sk.Exponentiation):
    """kernel ** exponent."""


def _spelled(kernel: Any, looser: tuple[type, ...] = ()) -> str:
    """The kernel as it would be written; in brackets if it is one of the `looser` operators."""
    if isinstance(kernel, looser):
        return f"({_spelled(kernel)})"
    if isinstance(kernel, sk.Sum):
        return " + ".join(map(_spelled, operands(kernel)))
    if isinstance(kernel, sk.Product):
        return " * ".join(_spelled(factor, (sk.Sum,)) for factor in operands(kernel))
    if isinstance(kernel, sk.Exponentiation):
        base = _spelled(kernel.kernel, (sk.KernelOperator, sk.Exponentiation))
        return f"{base} ** {kernel.exponent}"
    return str(kernel.constant_value) if type(kernel) is sk.ConstantKernel else repr(kernel)
