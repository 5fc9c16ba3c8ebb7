"""The matrix P of the QP, and solutions of (P + diag(d)) x = r for interior-point steps."""

import math
import os
from collections.abc import Callable

import numpy as np

from skkernel._data import Array
from skkernel._dual._cholesky import EPSILON, centre, cholesky, solve_with
from skkernel._gram import Gram

Solver = Callable[[Array], Array]


class IndefiniteError(ValueError):
    """The dual is not convex."""


class Dense:
    """P is the whole Gram matrix, centred."""

    COPIES = 3  # K, P and a Cholesky factor
    ALWAYS_FITS = 2**22  # bytes; no more than the tiles of the other solver
    # Negative eigenvalues up to this share of the diagonal are put down to rounding in float32.
    INDEFINITE = 1e-4

    def __init__(self, gram: Gram) -> None:
        self.workers, self.P = gram.workers, gram.block(np.arange(len(gram)))
        self.size = centre(self.P)
        _, ridge = cholesky(self.P, 0, self.size, 16 * len(gram) * EPSILON, self.workers)
        if ridge > self.INDEFINITE:
            raise IndefiniteError(
                "solver='cvxopt' needs a convex dual, but the Gram matrix has negative eigenvalues:"
                " the kernel is not positive semidefinite on this data. Use solver='auto' or"
                " solver='smo', which find a point that meets the KKT conditions."
            )
        if ridge > 16 * len(gram) * EPSILON:
            self.P.flat[:: len(gram) + 1] += ridge * self.size

    @classmethod
    def fits(cls, n: int, memory: float) -> bool:
        return cls.COPIES * 8 * n * n <= max(cls.ALWAYS_FITS, min(memory, _physical_memory()))

    @classmethod
    def require_room(cls, n: int, memory: float) -> None:
        if not cls.fits(n, memory):
            raise ValueError(
                f"solver='cvxopt' needs {cls.COPIES * 8 * n * n / 2**20:,.0f} MB for a dense QP of"
                f" {n} variables, but cache_size and this machine's memory allow"
                f" {min(memory, _physical_memory()) / 2**20:,.0f} MB. Use solver='smo', which never"
                " needs the whole Gram matrix, or a larger cache_size."
            )

    def times(self, x: Array) -> Array:
        return self.P @ x

    def solver(self, d: Array) -> Solver:
        L, _ = cholesky(self.P, d, self.size, 4 * EPSILON, self.workers)
        return lambda r: solve_with(L, r)


class LowRank:
    """P = F Fᵀ with few columns in F, so that a step takes time linear in n."""

    def __init__(self, gram: Gram) -> None:
        assert gram.factor is not None
        self.F, self.norms, self.workers = gram.factor, gram.diagonal, gram.workers

    @staticmethod
    def suits(gram: Gram) -> bool:
        return 4 * gram.rank + 64 < len(gram)

    def times(self, x: Array) -> Array:
        return self.F @ (x @ self.F)

    def solver(self, d: Array) -> Solver:
        """Woodbury's identity divides by d, which vanishes for free variables, and so loses
        their digits. Those are left out of it, and get a small dense system of their own.
        """
        F, rank = self.F, self.F.shape[1]
        free = np.argpartition(-self.norms / d, 2 * rank)[: 2 * rank]
        inverse = 1 / (d + 4 * EPSILON * self.norms)
        inverse[free] = 0
        scaled = F * np.sqrt(inverse)[:, None]
        inner = scaled.T @ scaled
        L, _ = cholesky(inner, 1, inner.diagonal(), EPSILON, self.workers)
        W = solve_with(L, F[free].T)
        outer = F[free] @ W
        M, _ = cholesky(outer, d[free], abs(outer.diagonal()), 4 * EPSILON, self.workers)

        def solve(r: Array) -> Array:
            w = solve_with(L, (r * inverse) @ F)
            x_free = solve_with(M, r[free] - F[free] @ w)
            x = (r - F @ (w + W @ x_free)) * inverse
            x[free] = x_free
            return x

        return solve


def _physical_memory() -> float:
    if not hasattr(os, "sysconf"):
        return math.inf
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
