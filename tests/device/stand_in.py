"""A strict stand-in for the part of CuPy that skkernel uses, over NumPy and SciPy.

It raises wherever CuPy does, and also where CuPy would only warn or lose digits. Whatever it does
not list is an AttributeError, so each name here has been checked against CuPy's source.
"""

import threading
from collections import Counter
from types import ModuleType, SimpleNamespace

import numpy as np
import scipy.sparse
import scipy.special
from numpy.lib.mixins import NDArrayOperatorsMixin

SCALARS = int, float, np.generic
ARGUMENT_BYTES = 4096  # CUDA's limit for one kernel


class OutOfMemoryError(MemoryError):
    pass


class CUDARuntimeError(RuntimeError):
    pass


class Machine:
    """The GPUs, their memory, and counts of what was done on them."""

    def __init__(self, gpus=2, memory=2**26):
        self.gpus, self.memory, self.limit = gpus, memory, 0
        self.used = self.peak = 0
        self.counts, self.seen, self.local = Counter(), set(), threading.local()

    @property
    def current(self):
        return getattr(self.local, "gpu", 0)

    def count(self):
        if not self.gpus:
            raise CUDARuntimeError("cudaErrorNoDevice: no CUDA-capable device is detected")
        return self.gpus

    def claim(self, nbytes):
        if self.used + nbytes > min(self.memory, self.limit or self.memory):
            raise OutOfMemoryError(f"Out of memory allocating {nbytes:,} bytes")
        self.used += nbytes
        self.peak = max(self.peak, self.used)
        self.seen.add(self.current)


machine = Machine()


class Device:
    def __init__(self, id=None):
        self.id = machine.current if id is None else id

    def __enter__(self):
        if not 0 <= self.id < machine.count():
            raise CUDARuntimeError("cudaErrorInvalidDevice: invalid device ordinal")
        self.before, machine.local.gpu = machine.current, self.id

    def __exit__(self, *error):
        machine.local.gpu = self.before

    @property
    def mem_info(self):
        return machine.memory - machine.used, machine.memory


def plain(value):
    """The NumPy form of a kernel's argument."""
    if isinstance(value, ndarray):
        if value.gpu != machine.current:
            raise ValueError(f"The array is on GPU {value.gpu}, but {machine.current} is current.")
        return value._array
    if isinstance(value, SCALARS):
        return value
    raise TypeError(f"Unsupported type {type(value)}")


def launch(function, *arguments, **options):
    machine.counts["launches"] += 1
    with np.errstate(all="ignore"):
        return ndarray(np.asarray(function(*arguments, **options)))


class ndarray(NDArrayOperatorsMixin):
    __module__ = "cupy"
    nbytes = 0

    def __init__(self, array, base=None):
        if array.dtype.kind not in "biuf":
            raise ValueError(f"Unsupported dtype {array.dtype}")
        self._array, self.base, self.machine = array, base, machine
        self.gpu = machine.current if base is None else base.gpu
        self.shape, self.ndim, self.dtype = array.shape, array.ndim, array.dtype
        if base is None:
            machine.claim(array.nbytes)
            self.nbytes = array.nbytes

    def __del__(self):
        if self.nbytes:
            self.machine.used -= self.nbytes

    def __array__(self, *arguments, **options):
        raise TypeError("Implicit conversion to a NumPy array is not allowed.")

    def __array_ufunc__(self, ufunc, method, *inputs, out=None):
        if method != "__call__":
            return NotImplemented
        result = launch(ufunc, *map(plain, inputs))
        if out is None:
            return result
        np.copyto(plain(out[0]), plain(result))
        return out[0]

    def __array_function__(self, function, types, arguments, options):
        return getattr(cupy, function.__name__)(*arguments, **options)

    def _key(self, key):
        """Indices may be on the host, and are then sent over."""
        parts = key if isinstance(key, tuple) else (key,)
        parts = [cupy.asarray(p) if isinstance(p, np.ndarray | list) else p for p in parts]
        arrays = [p for p in parts if isinstance(p, ndarray)]
        return tuple(plain(p) if isinstance(p, ndarray) else p for p in parts), bool(arrays)

    def __getitem__(self, key):
        key, copies = self._key(key)
        if copies:
            return launch(plain(self).__getitem__, key)
        return ndarray(np.asarray(self._array[key]), self)

    def __setitem__(self, key, value):
        machine.counts["launches"] += 1
        plain(self)[self._key(key)[0]] = plain(value)

    def __len__(self):
        return len(self._array)

    def __bool__(self):
        return bool(self.get())

    def __float__(self):
        return float(self.get())

    def get(self, out=None):
        if out is None:
            return self._array.copy()
        if (out.dtype, out.shape) != (self.dtype, self.shape) or not out.flags.forc:
            raise TypeError("out must be contiguous, and of the same shape and dtype.")
        out[...] = self._array
        return out

    @property
    def T(self):
        return ndarray(self._array.T, self)

    def astype(self, dtype, copy=True):
        return launch(plain(self).astype, dtype) if copy or self.dtype != dtype else self

    def copy(self):
        return launch(plain(self).copy)

    def max(self):
        return launch(np.max, plain(self))

    def nonzero(self):
        return tuple(launch(np.array, each) for each in plain(self).nonzero())


class Variable:
    """What a fused function gets in place of its arguments. NumPy's functions do not take it."""

    __array_ufunc__ = None

    def __init__(self, function, *inputs):
        if not all(isinstance(each, Variable | np.generic) for each in inputs):
            raise TypeError(f"A fused function cannot use {inputs}.")
        if any(getattr(each, "reduced", False) for each in inputs):
            raise NotImplementedError("The sum must come last.")
        if function is np.where and inputs[0].dtype != bool:
            raise TypeError("Invalid type cast in 'cupy_where'")
        self.function, self.inputs, self.reduced = function, inputs, False
        if inputs:
            probes = [np.ones((1,) * each.ndim, each.dtype) for each in inputs]
            with np.errstate(all="ignore"):
                result = function(*probes)
            self.dtype, self.ndim = result.dtype, result.ndim

    def __array_function__(self, *arguments):
        return NotImplemented

    def __mul__(self, other):
        return Variable(np.multiply, self, other)

    def __bool__(self):
        raise TypeError("Can't cast to bool")

    def value(self, known):
        if self not in known:
            inputs = [
                each.value(known) if isinstance(each, Variable) else each for each in self.inputs
            ]
            known[self] = self.function(*inputs)
        return known[self]


def fuse(*, kernel_name):
    """The function is traced once for each set of dtypes, and is not called again."""

    def decorate(function):
        traces = {}

        def fused(*arguments):
            if not all(isinstance(each, ndarray | np.generic) for each in arguments):
                raise TypeError("A fused function takes device arrays and NumPy's scalars.")
            arrays = [each for each in arguments if isinstance(each, ndarray)]
            if not arrays or 8 * len(arguments) + 64 * len(arrays) > ARGUMENT_BYTES:
                raise ValueError("A fused function needs an array, and arguments of 4 kB at most.")
            key = tuple((type(each), each.dtype, each.ndim) for each in arguments)
            if key not in traces:
                machine.counts["compilations"] += 1
                inputs = [Variable(None) for _ in arguments]
                for variable, argument in zip(inputs, arguments, strict=True):
                    variable.dtype, variable.ndim = argument.dtype, argument.ndim
                traces[key] = inputs, function(*inputs)
            inputs, output = traces[key]
            known = dict(zip(inputs, map(plain, arguments), strict=True))
            return launch(lambda: np.array(output.value(known)))

        return fused

    return decorate


def elementwise(function, fusable=True):
    def call(*arguments):
        if fusable and any(isinstance(each, Variable) for each in arguments):
            return Variable(function, *arguments)
        return launch(function, *map(plain, arguments))

    return call


def total(array, axis):
    if not isinstance(array, Variable):
        return launch(np.sum, plain(array), axis)
    result = Variable(lambda values: values.sum(axis), array)
    result.reduced = True
    return result


def asarray(array, dtype=None):
    if isinstance(array, ndarray):
        return array.astype(dtype or array.dtype, copy=False)
    return ndarray(np.array(array, dtype))


class csr_matrix:
    __module__ = "cupyx.scipy.sparse._csr"
    ndim = 2

    def __init__(self, arrays, shape):
        self.data, self.indices, self.indptr = arrays
        if self.data.dtype.kind != "f" or self.indices.dtype != self.indptr.dtype:
            raise ValueError("Unsupported dtypes")
        self.shape, self.nnz = shape, len(self.data)

    def get(self):
        arrays = self.data, self.indices, self.indptr
        return scipy.sparse.csr_array(tuple(map(plain, arrays)), self.shape, copy=True)

    def __len__(self):
        raise TypeError("sparse matrix length is ambiguous")

    def __getitem__(self, rows):
        part = self.get()[rows if isinstance(rows, slice) else plain(rows)]
        arrays = [launch(np.array, each) for each in (part.data, part.indices, part.indptr)]
        return csr_matrix(arrays, part.shape)

    def __matmul__(self, dense):
        return launch(self.get().__matmul__, plain(dense))

    def toarray(self):
        return launch(self.get().toarray)


def module(name, **members):
    made = ModuleType(name)
    vars(made).update(members)
    return made


UFUNCS = {name: each for name, each in vars(np).items() if isinstance(each, np.ufunc)}
cupy = module(
    "cupy",
    **{
        name: elementwise(each) for name, each in UFUNCS.items() if name not in ("isnat", "spacing")
    },
    where=elementwise(np.where),
    ndarray=ndarray,
    fuse=fuse,
    sum=total,
    asarray=asarray,
    asnumpy=lambda array, out=None: array.get(out),
    zeros=lambda shape, dtype=float: launch(np.zeros, shape, dtype),
    ones=lambda shape, dtype=float: launch(np.ones, shape, dtype),
    arange=lambda stop, dtype=None: launch(np.arange, stop, dtype=dtype),
    concatenate=lambda arrays: launch(np.concatenate, list(map(plain, arrays))),
    ascontiguousarray=lambda array: launch(np.ascontiguousarray, plain(array)),
    broadcast_to=lambda array, shape: ndarray(np.broadcast_to(plain(array), shape), array),
    get_default_memory_pool=lambda: SimpleNamespace(
        free_bytes=lambda: 0,
        free_all_blocks=lambda: None,
        used_bytes=lambda: machine.used,
        get_limit=lambda: machine.limit,
        set_limit=lambda size: setattr(machine, "limit", size),
    ),
    cuda=SimpleNamespace(
        Device=Device,
        runtime=SimpleNamespace(
            getDeviceCount=lambda: machine.count(),
            getDeviceProperties=lambda gpu: machine.count() and {"name": b"a stand-in"},
        ),
        memory=SimpleNamespace(OutOfMemoryError=OutOfMemoryError),
    ),
)
MODULES = {
    each.__name__: each
    for each in (
        cupy,
        module("cupyx", empty_pinned=lambda shape, dtype: np.full(shape, np.nan, dtype)),
        module("cupyx.scipy.sparse", csr_matrix=csr_matrix),
        module("cupyx.scipy.special", erfc=elementwise(scipy.special.erfc, fusable=False)),
    )
}
