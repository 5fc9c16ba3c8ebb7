"""Kernels as trees, whoever built them: their parts, their validity and the input they take."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.gaussian_process import kernels as sk

from skkernel._checks import NON_NEGATIVE, POSITIVE, Interval, check
from skkernel._data import Data

# scikit-learn's kernels check nothing themselves.
SKLEARN_RANGES = {
    sk.DotProduct: {"sigma_0": NON_NEGATIVE},
    sk.ExpSineSquared: {"length_scale": POSITIVE, "periodicity": POSITIVE},
    sk.Matern: {"length_scale": POSITIVE, "nu": Interval(0, ends="(]")},
    sk.RationalQuadratic: {"length_scale": POSITIVE, "alpha": POSITIVE},
    sk.RBF: {"length_scale": POSITIVE},
    sk.WhiteKernel: {"noise_level": NON_NEGATIVE},
}


def parts(kernel: Any) -> dict[str, Any]:
    """The kernels directly inside a kernel, by the names that nested parameters use."""
    if isinstance(kernel, sk.KernelOperator):
        return {"k1": kernel.k1, "k2": kernel.k2}
    if isinstance(kernel, sk.Exponentiation):
        return {"kernel": kernel.kernel}
    return kernel._parts() if isinstance(kernel, sk.Kernel) and hasattr(kernel, "_parts") else {}


def walk(kernel: Any) -> Iterator[Any]:
    yield kernel
    for part in parts(kernel).values():
        yield from walk(part)


def takes_vectors(kernel: Any) -> bool:
    """Whether every part reads X as a matrix of finite numbers."""
    if isinstance(kernel, sk.KernelOperator | sk.Exponentiation):
        return all(map(takes_vectors, parts(kernel).values()))
    if isinstance(kernel, sk.ConstantKernel | sk.WhiteKernel):
        return True
    return isinstance(kernel, sk.Kernel) and bool(kernel.requires_vector_input)


def validate(kernel: Any) -> None:
    """Raise a ValueError if a weight, a power or a parameter anywhere in the tree is invalid."""
    for node in walk(kernel):
        if isinstance(node, sk.Kernel) and hasattr(node, "_check"):
            node._check()
        elif isinstance(node, sk.ConstantKernel):
            check_weight(node.constant_value)
        elif isinstance(node, sk.Exponentiation):
            check_power(node.exponent)
        elif not callable(node) or isinstance(node, type):
            raise ValueError(f"Expected a kernel or a function of two sets of rows; got {node!r}.")
        for name, allowed in SKLEARN_RANGES.get(type(node), {}).items():
            check_each(f"{type(node).__name__}'s {name}", getattr(node, name), allowed)


def freeze(kernel: Any, X: Data) -> Any:
    """A validated copy, with every choice that depends on the training samples X made."""
    if not isinstance(kernel, sk.Kernel):
        return kernel
    kernel = clone(kernel)
    validate(kernel)
    _bind(kernel, X)
    return kernel


def _bind(kernel: Any, X: Data) -> None:
    # Selecting columns takes time, so only the branches that still have a choice are entered.
    if any(getattr(node, "_unbound", False) for node in walk(kernel)):
        seen = kernel._bind(X) if hasattr(kernel, "_bind") else X
        for part in parts(kernel).values():
            _bind(part, seen)


def check_each(name: str, value: Any, allowed: Interval) -> None:
    """Check a number, or each number of a non-empty sequence."""
    if isinstance(value, np.ndarray):
        value = value.tolist()
    for number in value if isinstance(value, list | tuple) and value else [value]:
        check(name, number, allowed)


def check_weight(weight: Any) -> None:
    if weight not in NON_NEGATIVE:
        raise ValueError(
            f"A kernel's weight or added constant must be a finite, non-negative number; got "
            f"{weight!r}. With a negative one the result need not be positive semidefinite."
        )


def check_power(exponent: Any) -> None:
    if exponent not in NON_NEGATIVE or int(exponent) != exponent:
        raise ValueError(
            f"A kernel's power must be a natural number; got {exponent!r}. "
            f"Other powers need not be positive semidefinite."
        )


def is_called(kernel: Any) -> bool:
    """Whether some part is known only by calling it, which must happen in the caller's thread."""
    known = (sk.ConstantKernel, sk.WhiteKernel, sk.DotProduct, sk.RBF, sk.RationalQuadratic)
    return any(
        callable(node)
        and not (parts(node) or hasattr(node, "_term") or type(node) in known)
        and not (type(node) is sk.Matern and node.nu in (0.5, 1.5, 2.5, np.inf))
        for node in walk(kernel)
    )
