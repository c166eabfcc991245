"""The public name of `release_memory`, which belongs to the LLVM back end."""

from s2sad.backends.llvm import release_memory

__all__ = ["release_memory"]
