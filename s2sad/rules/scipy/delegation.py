"""Definitions for the splines that, from SciPy 1.18, hand their work to an object that they hold.

The rules and the other definitions are those of the class that does the work, in any version.
"""

from __future__ import annotations

from typing import Any

from scipy import interpolate

from s2sad.rules.common import Array, as_array
from s2sad.rules.definitions import defines, new_partial
from s2sad.rules.scipy.interpolate import BSpline, PPoly

DELEGATES = PPoly is not interpolate.PPoly
# The fields for the coefficients, the breakpoints and the knots, in the class that does the work.
COEFFICIENTS, BREAKPOINTS, KNOTS = ("c", "x", "t") if DELEGATES else ("_c", "_x", "_t")


def worker_for(spline: Any, cls: type) -> Any:
    """Return the object that takes the fields of a spline that is being initialised."""
    if not DELEGATES:
        return spline
    spline._delegate_to = new_partial(cls)
    return spline._delegate_to


def _define_property(cls: type, name: str) -> None:
    private = f"_{name}"

    @defines(getattr(cls, name).fget)
    def field(self: Any) -> Any:
        return getattr(self._delegate_to, name) if DELEGATES else getattr(self, private)


def _define_array_method(cls: type, name: str) -> None:
    @defines(getattr(cls, name))
    def values(self: Any, *args: Any, **keywords: Any) -> Array:
        return as_array(getattr(self._delegate_to, name)(*args, **keywords))


def _define_spline_method(cls: type, name: str) -> None:
    @defines(getattr(cls, name))
    def spline(self: Any, nu: int = 1) -> Any:
        return new_partial(type(self), _delegate_to=getattr(self._delegate_to, name)(nu))


def _define_constructor(public: Any, worker: Any) -> None:
    @defines(public.construct_fast.__func__)
    def constructed(cls: type, *args: Any, **keywords: Any) -> Any:
        return new_partial(cls, _delegate_to=worker.construct_fast(*args, **keywords))


for public, worker, arrays, options in (
    (interpolate.PPoly, PPoly, ("c", "x"), ("extrapolate", "axis")),
    (interpolate.BSpline, BSpline, ("c", "t"), ("k", "extrapolate", "axis")),
):
    for name in arrays + options if DELEGATES else arrays:
        _define_property(public, name)
    if DELEGATES:
        _define_constructor(public, worker)
        for name in "__call__", "integrate":
            _define_array_method(public, name)
        for name in "derivative", "antiderivative":
            _define_spline_method(public, name)
