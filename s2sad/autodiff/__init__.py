"""Transforms from typed IR to the typed IR of a derivative."""

from s2sad.autodiff.forward import Pushed, forward
from s2sad.autodiff.request import Request, Reversed
from s2sad.autodiff.reverse import reverse

__all__ = ["Pushed", "Request", "Reversed", "forward", "reverse"]
