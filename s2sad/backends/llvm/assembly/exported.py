"""The C functions that `scipy.special` exports to Cython modules."""

from __future__ import annotations

import ctypes
from functools import cache

PREFIX = "scipy_special_"


@cache
def address_of(symbol: str) -> int | None:
    """Find the form for doubles of a ufunc whose name follows `PREFIX`. It also takes an int 0."""
    if not symbol.startswith(PREFIX):
        return None
    from scipy import special
    from scipy.special import cython_special

    name = symbol.removeprefix(PREFIX)
    signature = f"double ({'double, ' * getattr(special, name).nin}int __pyx_skip_dispatch)"
    prototype = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    opened = prototype(("PyCapsule_GetPointer", ctypes.pythonapi))
    for key in name, *(f"__pyx_fuse_{k}{name}" for k in range(3)):
        capsule = cython_special.__pyx_capi__.get(key)
        if f'"{signature}"' in repr(capsule):
            return int(opened(capsule, signature.encode()))
    return None
