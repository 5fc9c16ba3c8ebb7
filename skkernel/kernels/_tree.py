"""Kernels as trees, whoever built them: their parts, their validity and the input they take."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.gaussian_process import kernels as sk

from skkernel._checks import NON_NEGATIVE, POSITIVE, Interval, check
from skkernel._data import Data

MAX_NESTING, MAX_DEGREE = 32, 1000
DEGREE = Interval(0, MAX_DEGREE, "[]", integer=True)
# With such a length scale, a distance that overflows is truly far, and one that underflows near.
SCALE = Interval(1e-150, 1e150, "[]")
LONG_CHAIN = 64  # terms of a sum that are grouped as they were written

# scikit-learn's kernels check nothing themselves.
SKLEARN_RANGES = {
    sk.DotProduct: {"sigma_0": NON_NEGATIVE},
    sk.ExpSineSquared: {"length_scale": POSITIVE, "periodicity": POSITIVE},
    sk.Matern: {"length_scale": SCALE, "nu": Interval(0, ends="(]")},
    sk.RationalQuadratic: {"length_scale": SCALE, "alpha": POSITIVE},
    sk.RBF: {"length_scale": SCALE},
    sk.WhiteKernel: {"noise_level": NON_NEGATIVE},
}


def parts(kernel: Any) -> dict[str, Any]:
    """The kernels directly inside a kernel, by the names that nested parameters use."""
    if hasattr(kernel, "_parts") and isinstance(kernel, sk.Kernel):
        return kernel._parts()
    if isinstance(kernel, sk.KernelOperator):
        return {"k1": kernel.k1, "k2": kernel.k2}
    return {"kernel": kernel.kernel} if isinstance(kernel, sk.Exponentiation) else {}


def walk(kernel: Any) -> Iterator[Any]:
    """Each kernel of the tree, before its parts."""
    pending = [kernel]
    while pending:
        yield (node := pending.pop())
        pending += reversed(parts(node).values())


def operands(kernel: sk.KernelOperator) -> list[Any]:
    """The terms of a sum, or the factors of a product, however they are grouped."""
    kind, pending, found = sk.Sum if isinstance(kernel, sk.Sum) else sk.Product, [kernel], []
    while pending:
        node = pending.pop()
        if type(node) in (kind, type(kernel)) or (
            isinstance(node, kind) and hasattr(node, "_term")
        ):
            pending += node.k2, node.k1
        else:
            found.append(node)
    return found


def balanced(kernel: Any) -> Any:
    """The kernel, with a long sum or product regrouped. Copying and saving recurse into it."""
    node, depth = kernel, 0
    while isinstance(node, sk.KernelOperator) and depth <= LONG_CHAIN:
        node, depth = node.k1, depth + 1
    return paired(type(kernel), operands(kernel)) if depth > LONG_CHAIN else kernel


def paired(operator: Any, kernels: list[Any]) -> Any:
    """The kernels in order, joined in a tree of the least depth."""
    half = len(kernels) // 2
    return (
        operator(paired(operator, kernels[:half]), paired(operator, kernels[half:]))
        if half
        else kernels[0]
    )


def unshare(kernel: Any) -> None:
    """Give each later use of one object a copy, so that every place has its own parameters."""
    seen = set()
    for node in walk(kernel):
        for name, part in parts(node).items():
            if id(part) in seen and isinstance(part, sk.Kernel):
                getattr(node, "_set", node.__setattr__)(name, clone(part))
            seen.add(id(part))


@contextmanager
def all_or_nothing(kernel: Any) -> Iterator[None]:
    """If the block fails, undo its changes in the whole tree."""
    before = [(node, dict(vars(node))) for node in walk(kernel) if isinstance(node, sk.Kernel)]
    try:
        yield
    except BaseException:
        for node, state in before:
            vars(node).update(state)
        raise


def takes_vectors(kernel: Any) -> bool:
    """Whether every part reads X as a matrix of finite numbers."""
    if isinstance(kernel, sk.KernelOperator):
        return all(map(takes_vectors, parts(balanced(kernel)).values()))
    if isinstance(kernel, sk.Exponentiation):
        return takes_vectors(kernel.kernel)
    if isinstance(kernel, sk.ConstantKernel | sk.WhiteKernel):
        return True
    return isinstance(kernel, sk.Kernel) and bool(kernel.requires_vector_input)


def check_nesting(kernel: Any) -> list[Any]:
    """All kernels of the tree, unless it is too deep. A sum of any length is one level."""
    found, level = [], [kernel]
    for _ in range(MAX_NESTING + 1):
        found += level
        outer, level = level, []
        for node in outer:
            level += operands(node) if isinstance(node, sk.KernelOperator) else parts(node).values()
        if not level:
            return found
    raise ValueError(f"Kernels may be nested {MAX_NESTING} levels deep at most.")


def validate(kernel: Any) -> None:
    """Raise a ValueError if a weight, a power or a parameter anywhere in the tree is invalid."""
    for node in check_nesting(kernel):
        if isinstance(node, sk.Kernel) and hasattr(node, "_check"):
            node._check()
        elif type(node) in SKLEARN_RANGES:
            for name, allowed in SKLEARN_RANGES[type(node)].items():
                check_each(f"{type(node).__name__}'s {name}", getattr(node, name), allowed)
        elif isinstance(node, sk.ConstantKernel):
            check_weight(node.constant_value)
        elif isinstance(node, sk.Exponentiation):
            check_power(node.exponent)
        elif not callable(node) or isinstance(node, type):
            raise ValueError(f"Expected a kernel or a function of two sets of rows; got {node!r}.")


def freeze(kernel: Any, X: Data) -> Any:
    """A validated copy, with every choice that depends on the training samples X made."""
    if not isinstance(kernel, sk.Kernel):
        return kernel
    validate(kernel)
    kernel = clone(balanced(kernel))
    _bind(kernel, X)
    return kernel


def _bind(kernel: Any, X: Data) -> None:
    # Selecting columns takes time, so only the branches that still have a choice are entered.
    if any(getattr(node, "_unbound", False) for node in walk(kernel)):
        seen = kernel._bind(X) if hasattr(kernel, "_bind") else X
        for part in parts(kernel).values():
            _bind(part, seen)


def check_each(name: str, value: Any, allowed: Interval = SCALE) -> None:
    """Check a number, or each number of a non-empty sequence."""
    if isinstance(value, np.ndarray):
        if value.dtype == float and value.ndim == 1 and value.size:
            value = value.take([value.argmin(), value.argmax()])  # both find a NaN
        value = value.tolist()
    for number in value if isinstance(value, list | tuple) and value else [value]:
        if number not in allowed:
            check(name, number, allowed)


def check_weight(weight: Any) -> None:
    if weight not in NON_NEGATIVE:
        raise ValueError(
            f"A kernel's weight or added constant must be a finite, non-negative number; got "
            f"{weight!r}. With a negative one the result need not be positive semidefinite."
        )


def check_power(exponent: Any) -> None:
    if exponent not in NON_NEGATIVE or int(exponent) not in DEGREE or exponent % 1:
        raise ValueError(
            f"A kernel's power must be a natural number up to {MAX_DEGREE}; got {exponent!r}. "
            f"Fractional powers need not be positive semidefinite."
        )
