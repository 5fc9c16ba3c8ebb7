"""Samples as vectors, dense or sparse: their layout for the fused loop, and their geometry."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
from scipy import sparse

from skkernel._data import Array, Data, as_numbers
from skkernel._pairwise._rows import centred, converted


class SparseRows(NamedTuple):
    """The arrays of a CSR matrix, with the types that the fused loop reads."""

    data: Array
    indices: Array
    indptr: Array

    @classmethod
    def of(cls, data: Array, indices: Array, indptr: Array) -> Self:
        arrays = zip((data, indices, indptr), (np.float64, np.int32, np.int64), strict=True)
        return cls(*(np.ascontiguousarray(array, dtype) for array, dtype in arrays))

    def astype(self, dtype: Any) -> Self:
        return self._replace(data=self.data.astype(dtype))

    def matrix(self, width: int) -> Data:
        return sparse.csr_array(tuple(self), shape=(len(self.indptr) - 1, width))


@dataclass
class Vectors:
    """A statistic compares the `left` vector of one sample with the `right` vector of another.

    `norms` has each sample's distance from 0 or, for a similarity, its value with itself.
    """

    left: Any
    right: Any
    norms: Array

    def astype(self, dtype: Any) -> "Vectors":
        left = converted(self.left, dtype)
        right = left if self.right is self.left else converted(self.right, dtype)
        return Vectors(left, right, self.norms.astype(dtype))

    @cached_property
    def left_addresses(self) -> list[int]:
        return _addresses(self.left, self.norms)

    @cached_property
    def right_addresses(self) -> list[int]:
        return (
            self.left_addresses if self.right is self.left else _addresses(self.right, self.norms)
        )


@dataclass
class Uncentred(Vectors):
    """Dense vectors whose offset float64 can bear. Only their float32 copy is centred."""

    origin: Array
    degree: int

    def astype(self, dtype: Any) -> Vectors:
        rows, norms = centred(self.left, self.origin, None, self.degree, dtype)
        return Vectors(rows, rows, norms.astype(dtype))


def _addresses(vectors: Any, norms: Array) -> list[int]:
    if isinstance(vectors, SparseRows):
        return [array.ctypes.data for array in (*vectors, norms)]
    return [vectors.ctypes.data, 0, 0, norms.ctypes.data]


def dense(X: Data) -> Array:
    return X.toarray() if sparse.issparse(X) else X


def as_csr(X: Data) -> Data:
    """X as a CSR matrix with sorted, distinct entries."""
    if not sparse.issparse(X):
        return sparse.csr_array(X)
    if not X.has_canonical_format:
        X = X.copy()
        X.sum_duplicates()
    return X


def used_columns(X: Data) -> Array | None:
    """The columns that store an entry, if most do not, as with hashed features."""
    return np.unique(X.indices) if sparse.issparse(X) and X.shape[1] > X.nnz > 0 else None


def compact(X: Data, columns: Array | None, degree: int = 2) -> Data:
    """Only these columns, and a last one with the `degree`-norm of each row's other entries."""
    if columns is None:
        return X
    X, last = as_csr(X if sparse.issparse(X) else as_numbers(X)), len(columns)
    indices = columns.searchsorted(X.indices)
    other = columns.take(indices, mode="clip") != X.indices
    data, indices[other] = np.where(other, abs(X.data) ** degree, X.data), last
    X = as_csr(sparse.csr_array((data, indices, X.indptr), shape=(X.shape[0], last + 1)))
    X.data[X.indices == last] **= 1 / degree
    return X


def row_sums(X: Data, values: Array) -> Array:
    """The sum over each row of a CSR matrix or of `SparseRows`, of one value for each entry."""
    sums, filled = np.zeros(len(X.indptr) - 1), X.indptr[1:] > X.indptr[:-1]
    sums[filled] = np.add.reduceat(values, X.indptr[:-1][filled])
    return sums


def squared_norms(X: Data) -> Array:
    if sparse.issparse(X):
        X = as_csr(X)
        return row_sums(X, X.data**2)
    return np.einsum("ij,ij->i", X, X)


def centre(X: Data) -> Data:
    """The median of a few rows, as one row. Outliers do not move it, and it is as sparse as X."""
    sample = X[:: X.shape[0] // 15 + 1]
    if not sparse.issparse(X):
        return np.sort(sample, axis=0)[None, len(sample) // 2]
    sample = as_csr(sample)
    columns, position = np.unique(sample.indices, return_inverse=True)
    shape = sample.shape[0], len(columns)
    narrow = sparse.csr_array((sample.data, position, sample.indptr), shape)
    middle = centre(narrow.toarray())[0]
    used = middle != 0
    return sparse.csr_array((middle[used], columns[used], [0, used.sum()]), (1, X.shape[1]))


def shift(X: Data, origin: Data) -> Data:
    """X less one row. Sparse data stays sparse in the columns where that row is 0."""
    if not sparse.issparse(X):
        return np.subtract(X, dense(origin), order="C")
    origin = sparse.csr_array(origin)
    if not origin.nnz:
        return X
    return as_csr(sparse.csr_array(as_csr(X)) - origin[np.zeros(X.shape[0], int)])
