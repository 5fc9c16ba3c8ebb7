"""Telling whether a fit has the data and the arguments of the one before."""

import functools
import hashlib
import pickle
import secrets
import sys
from types import CodeType, FunctionType, ModuleType, SimpleNamespace
from typing import Any

import numpy as np

WRAPPERS = staticmethod, classmethod, type(functools.cache(len))


def fingerprint(*values: Any) -> str:
    """A string that is the same only for equal values. Those that cannot be pickled equal none."""
    digest = hashlib.sha256()
    try:
        _Pickler(digest.update).dump(values)
    except Exception:
        return secrets.token_hex()
    return digest.hexdigest()


class _Pickler(pickle.Pickler):
    """Writes out the user's functions, classes and modules, since their names can be reused."""

    def __init__(self, write: Any) -> None:
        super().__init__(SimpleNamespace(write=write), protocol=5)
        self.fast = True  # it must not matter which equal objects are the same one
        self.seen: list[Any] = []  # a function may refer to itself

    def reducer_override(self, obj: Any) -> Any:
        """The pickle is never loaded, so only the arguments matter, and not what they go to."""
        if type(obj) is np.ndarray and not obj.dtype.hasobject:  # whatever its order in memory
            return list, (obj.dtype, obj.shape, hashlib.sha256(obj.tobytes()).digest())
        if isinstance(obj, CodeType):
            return list, (obj.co_code, obj.co_consts, obj.co_names, obj.co_varnames)
        if isinstance(obj, property):
            return list, (obj.fget,)
        if isinstance(obj, WRAPPERS):
            return list, (obj.__wrapped__,)
        if not isinstance(obj, FunctionType | type | ModuleType):
            return NotImplemented
        if isinstance(obj, type) and _is_installed(obj.__module__):
            return NotImplemented
        if obj in self.seen:
            return int, (self.seen.index(obj),)
        self.seen.append(obj)
        return list, _contents(obj)


def _contents(obj: Any) -> tuple[Any, ...]:
    """A function's code and all that it reads, or the members of a class or a module."""
    if isinstance(obj, FunctionType):
        code, scope = obj.__code__, obj.__globals__
        names = [] if _is_installed(scope["__name__"]) else _names(code)
        read = [scope[name] for name in names if name in scope]
        read += [cell.cell_contents for cell in obj.__closure__ or ()]
        return code, obj.__defaults__, obj.__kwdefaults__, vars(obj), read
    if isinstance(obj, ModuleType) and _is_installed(obj.__name__):
        return (obj.__name__,)
    members = {
        name: member
        for name, member in vars(obj).items()
        if callable(member) or not name.startswith(("__", "_abc_"))  # not Python's own records
    }
    return getattr(obj, "__bases__", ()), members


def _names(code: CodeType) -> list[str]:
    """The globals and attributes that some code names, also in its inner functions."""
    inner = (each for each in code.co_consts if isinstance(each, CodeType))
    return [*code.co_names, *(name for each in inner for name in _names(each))]


def _is_installed(module: str) -> bool:
    """Whether this is part of Python or of a package, and so taken not to change."""
    file = getattr(sys.modules.get(module), "__file__", None) or ""
    package = module.partition(".")[0]
    return package == "skkernel" or package in sys.stdlib_module_names or "-packages" in file
