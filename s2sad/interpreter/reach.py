"""What the interpreter takes from `runtime.reach`."""

from s2sad.runtime.reach import (
    library_of,
    library_of_class,
    library_of_module,
    module_of,
    names_in,
    reachable,
)

__all__ = [
    "library_of",
    "library_of_class",
    "library_of_module",
    "module_of",
    "names_in",
    "reachable",
]
