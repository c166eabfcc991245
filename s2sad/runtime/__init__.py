"""What generated code calls. A dump may import these names, so they keep working."""

from s2sad.runtime.arithmetic import (
    chain,
    chain_matmul,
    last_writes,
    real_power,
    rounding_error,
    unbroadcast,
)
from s2sad.runtime.assumptions import assume

__all__ = [
    "assume",
    "chain",
    "chain_matmul",
    "last_writes",
    "real_power",
    "rounding_error",
    "unbroadcast",
]
