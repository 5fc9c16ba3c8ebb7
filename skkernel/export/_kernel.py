"""A kernel's values between a batch and the support vectors, from its expression, in ONNX."""

import functools
from collections.abc import Iterator
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
from scipy import sparse

from skkernel._data import Array, Data, as_numbers, is_frame
from skkernel._pairwise._expression import (
    COLUMN,
    CONSTANT,
    ROW,
    STATISTIC,
    Expression,
    evaluate,
)
from skkernel._pairwise._formula import Formula
from skkernel._pairwise._statistics import SUMS, FeatureSum, Layout
from skkernel._pairwise._table import Table
from skkernel._pairwise._vectors import as_csr, centre, row_sums, shift
from skkernel.export._batch import Batch
from skkernel.export._tensor import OPERATIONS, Tensor, hstack
from skkernel.kernels import Columns, Hamming
from skkernel.kernels._reading import readers
from skkernel.kernels._scope import Scope, is_called
from skkernel.kernels._tree import takes_vectors

# Support vectors are stored sparsely if at most one entry in this many is not zero: picking an
# entry costs about that many steps of a matrix product, or of another sum.
SPARSE_PRODUCT, SPARSE_SUM = 40, 3
PRODUCTS = "dot", "sqeuclidean"
MAX_BYTES = 2**31  # of an ONNX file


def check_exportable(kernel: Any) -> None:
    """Raise a ValueError that names the first part that ONNX cannot compute."""
    for part in _leaves(kernel):
        if obstacle := _obstacle(part):
            name = getattr(part, "__name__", None) or repr(part)
            raise ValueError(f"Cannot export the kernel {name} to ONNX: {obstacle}.")


def _leaves(kernel: Any) -> Iterator[Any]:
    for part in readers(kernel):
        yield from _leaves(part.kernel) if isinstance(part, Columns) else [part]


def _obstacle(leaf: Any) -> str | None:
    if is_called(leaf):
        return "it is known only by calling it. Write it as a ProfileKernel"
    if not takes_vectors(leaf):
        return None if isinstance(leaf, Hamming) else "it reads strings"
    with np.errstate(all="ignore"):
        expression = Expression([Scope(None).term(leaf)])
    for operation, _ in expression.steps:
        if isinstance(operation, functools.partial):
            return "its profile does more than arithmetic, NumPy's ufuncs and np.where"
        if not isinstance(operation, str) and operation not in OPERATIONS:
            return f"its profile calls {operation.__name__}, which has no counterpart there"
    return None


def kernel_values(formula: Formula, support: Data, batch: Batch) -> Tensor:
    """The kernel, of shape (batch, support vectors)."""
    pairs, own, positions = {}, {}, _positions(support, batch.names)
    for source, statistic in zip(formula.sources, formula.statistics, strict=True):
        chosen = np.array(Table(source.select(positions)).X, int).ravel()
        if isinstance(statistic, FeatureSum):
            both = _feature_sum(statistic, batch.numbers(chosen), as_numbers(source.reference))
        else:
            both = _disagreements(batch, chosen, Table(source.reference)), 0.0
        pairs[source], own[source] = both

    def replay(expression: Expression, statistics: dict[Any, Any], **sides: Any) -> list[Any]:
        leaves = {CONSTANT: expression.constants, **sides}
        leaves[STATISTIC] = [statistics[source] for source in expression.statistics]
        with np.errstate(all="ignore"):
            return evaluate(expression.steps, expression.outputs, lambda kind, i: leaves[kind][i])

    sides = {ROW: formula.samples.own, COLUMN: replay(formula.own, own)}
    (K,) = replay(formula.expression, pairs, **sides)
    return K if formula.expression.statistics else batch.zeros() + np.zeros(support.shape[0]) + K


def _positions(support: Data, names: Any) -> Data:
    """One sample like the support vectors, in which each column holds its own position in X."""
    if not is_frame(support):
        return np.arange(len(names))[None]
    frame = nw.from_native(support, eager_only=True)
    places = {name: position for position, name in enumerate(names)}
    named = not isinstance(names, range)
    row = {name: [places[name] if named else i] for i, name in enumerate(frame.columns)}
    return nw.from_dict(row, backend=frame.implementation).to_native()


def _disagreements(batch: Batch, positions: Array, known: Table) -> Any:
    columns = (batch.categories(p, known.column(i)) for i, p in enumerate(positions.tolist()))
    return len(positions) - sum(x == z for x, z in columns)


def _feature_sum(statistic: FeatureSum, x: Any, Z: Data) -> tuple[Tensor, Any]:
    """The statistic of each row of x with each of Z, and with itself."""
    kind, weights = statistic.kind, statistic.weights
    own = 0.0 if statistic.is_distance else _norms(x, kind)
    if not statistic.exact and (kind in PRODUCTS or _density(Z) * SPARSE_SUM < 1):
        return _expanded(statistic, x, Z), own
    terms = SUMS[kind].term(x.reshape(0, -1, 1), dense(Z).T)
    return (terms if weights is None else terms * weights[:, None]).sum(1), own


def _expanded(statistic: FeatureSum, x: Any, Z: Data) -> Any:
    """The statistic in the form that is a matrix product, or that skips the zeros of Z."""
    kind, distance, degree = statistic.kind, statistic.is_distance, SUMS[statistic.kind].degree
    if kind in ("sqeuclidean", "cityblock") and abs(origin := centre(Z)).max():
        x, Z = x - dense(origin), shift(Z, origin)  # an offset would drown the distances
    Z = sparse.csr_array(as_csr(Z))
    if statistic.weights is not None:
        scale = statistic.weights ** (1 / degree)
        x, Z = x * scale, sparse.csr_array(Z * scale)
    x_norms, z_norms = _norms(x, kind), row_sums(Z, abs(Z.data) ** degree)
    if kind not in PRODUCTS or _density(Z) * SPARSE_PRODUCT < 1:
        layout = Layout("dense", "sparse", kind, expanded=distance)
        return layout.finish(_sparse_totals(layout, x, Z), x_norms, z_norms)
    if not distance:
        return x @ dense(Z).T
    # The product adds the norms too, which saves passes over its result.
    right = np.vstack([-2 * dense(Z).T, np.ones(len(z_norms)), z_norms])
    return np.maximum(hstack([x, x_norms, x_norms * 0 + 1]) @ right, 0)


def _norms(x: Any, kind: str) -> Any:
    return (x * x if SUMS[kind].degree == 2 else abs(x)).sum(1, keepdims=True)


def _density(Z: Data) -> float:
    return (Z.nnz if sparse.issparse(Z) else np.count_nonzero(Z)) / Z.shape[0] / Z.shape[1]


def _sparse_totals(layout: Layout, x: Tensor, Z: Data) -> Tensor:
    """The sums over the entries that each row of Z stores.

    Rows whose lengths are within a factor of two form a group, and are padded with zeros.
    """
    lengths = np.diff(Z.indptr)
    groups, totals = np.frexp(lengths)[1], []
    for group in np.unique(groups):
        rows = Z[groups == group]
        length = np.diff(rows.indptr)
        stored = np.arange(length.max(initial=1)) < length[:, None]
        columns, values = np.zeros(stored.shape, int), np.zeros(stored.shape)
        columns[stored], values[stored] = rows.indices, rows.data
        totals.append(layout.step(x.take(columns), values).sum(2))
    return hstack(totals).take(groups.argsort(kind="stable").argsort())


def dense(matrix: Data) -> Array:
    if (size := 8 * matrix.shape[0] * matrix.shape[1]) > MAX_BYTES:
        raise ValueError(
            f"Cannot export this model to ONNX: its vectors would take {size / 2**30:.1f} GiB,"
            " and the limit of a file is 2 GiB."
        )
    return matrix.toarray() if sparse.issparse(matrix) else matrix
