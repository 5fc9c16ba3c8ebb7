"""Telling whether a fit has the data and the arguments of the one before."""

import hashlib
import marshal
import pickle
import secrets
from types import FunctionType, SimpleNamespace
from typing import Any


class _Pickler(pickle.Pickler):
    def persistent_id(self, obj: Any) -> Any:
        """A function by its code: it may have no name, or that of one which it has replaced."""
        if not isinstance(obj, FunctionType):
            return None
        cells = [cell.cell_contents for cell in obj.__closure__ or ()]
        # Later versions of marshal depend on reference counts.
        return marshal.dumps(obj.__code__, 2), obj.__defaults__, obj.__kwdefaults__, cells


def fingerprint(*values: Any) -> str:
    """A string that is the same only for equal values. Those that cannot be pickled equal none."""
    digest = hashlib.sha256()
    pickler = _Pickler(SimpleNamespace(write=digest.update), protocol=5)
    pickler.fast = True  # it must not matter which equal objects are the same one
    try:
        pickler.dump(values)
    except Exception:
        return secrets.token_hex()
    return digest.hexdigest()
