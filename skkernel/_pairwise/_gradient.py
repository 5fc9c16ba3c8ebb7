"""The derivatives of a Gram matrix in theta, by evaluating its expression on dual numbers."""

from typing import Any

import numpy as np
from scipy import sparse

from skkernel._data import Array, as_numbers
from skkernel._pairwise._derivative import Dual, plain
from skkernel._pairwise._expression import CONSTANT, ROW, STATISTIC, evaluate
from skkernel._pairwise._formula import Formula, Source
from skkernel._pairwise._tiles import Tiles
from skkernel._runtime._costs import PASS
from skkernel._runtime._threads import Workers, spans

STRIP = 2**15  # entries at a time; each step makes a few arrays of that size


def gradient(formula: Formula, size: int, workers: Workers) -> tuple[Array, Array]:
    """K and its derivatives, of shape (size, n, n), for a formula with dual numbers in it."""
    expression, n = formula.expression, formula.samples.count
    tiles = Tiles.of(formula, formula.samples, formula.samples)
    small, K, out = tiles.is_small(n, n), np.empty((n, n)), np.zeros((size, n, n))
    own = formula.on_diagonal(formula.own, formula.samples, constant=lambda dual: dual)
    features = {s: _features(s) for s in formula.sources if s.weights is not None}

    def strip(rows: slice) -> None:
        def read(kind: str, number: int) -> Any:
            if kind is STATISTIC:
                values = tiles.statistic(number, rows, slice(0, n), small)
                source = formula.sources[number]
                return Dual(values, {source: 1.0}) if source in features else values
            if kind is CONSTANT:
                return expression.constants[number]
            return _at(own[number], n, (rows, None) if kind is ROW else slice(None))

        (kernel,) = evaluate(expression.steps, expression.outputs, read)
        K[rows] = plain(kernel)
        for key, slope in getattr(kernel, "tangents", {}).items():
            if key in features:
                _add_features(out[:, rows], key, features[key], rows, slope)
            elif key[0] >= 0:
                out[key[0], rows] = slope

    with np.errstate(all="ignore"):
        workers.map(strip, spans(n, STRIP // n + 1), (K.size + out.size) * 5 * PASS)
    # The fused loop's statistics are exactly symmetric, and so is every function of them.
    return np.where(np.tri(n, dtype=bool), K, K.T) if small else K, out


def _at(values: Any, n: int, index: Any) -> Any:
    """Some elements of n values, and of their derivatives."""
    if not isinstance(values, Dual):
        return np.broadcast_to(values, n)[index]
    tangents = {key: _at(tangent, n, index) for key, tangent in values.tangents.items()}
    return Dual(_at(values.value, n, index), tangents)


def _features(source: Source) -> Array:
    X = as_numbers(source.reference)
    return np.ascontiguousarray((X.toarray() if sparse.issparse(X) else X).T)


def _add_features(out: Array, source: Source, features: Array, rows: slice, slope: Any) -> None:
    """The chain rule through Σⱼ weights[j] term(xⱼ, zⱼ), in which the kernel has this slope."""
    assert source.weights is not None
    slope = np.nan_to_num(slope, posinf=0, neginf=0)  # infinite only where every term is 0
    for key, tangents in source.weights.tangents.items():
        for position, tangent, feature in zip(
            *np.broadcast_arrays(key, tangents), features, strict=True
        ):
            if position >= 0:
                term = source.statistic.sum.term(feature[rows, None], feature)
                term *= slope
                term *= tangent
                out[position] += term
