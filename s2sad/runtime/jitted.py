"""Sees through Numba's wrappers to the Python that they compile."""

from typing import Any


def python_twin(callee: Any) -> Any:
    """Return the function behind `@numba.njit`, and `range` for `prange`; for others, None."""
    if type(callee).__module__.startswith("numba."):
        return getattr(callee, "py_func", None)
    is_numbas = isinstance(callee, type) and callee.__module__.startswith("numba.")
    return range if is_numbas and callee.__name__ == "prange" else None


def vectorised_twin(callee: Any) -> Any:
    """Return the function of numbers behind `@numba.vectorize`; for others, None."""
    cls = type(callee)
    is_numbas = cls.__module__.startswith("numba.") and cls.__name__ == "DUFunc"
    return callee._dispatcher.py_func if is_numbas else None
