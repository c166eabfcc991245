"""What every package may use: errors, switches, the disk cache and the stack limit."""
