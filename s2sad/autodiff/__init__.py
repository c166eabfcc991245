"""Transforms from typed IR to the typed IR of a derivative."""

from s2sad.autodiff.reverse import Request, Reversed, reverse

__all__ = ["Request", "Reversed", "reverse"]
