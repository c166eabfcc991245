"""What generated code calls. A dump may import these names, so they keep working."""

from s2sad.runtime.arithmetic import (
    chain,
    chain_matmul,
    last_writes,
    real_power,
    rounding_error,
    unbroadcast,
)

__all__ = ["chain", "chain_matmul", "last_writes", "real_power", "rounding_error", "unbroadcast"]
