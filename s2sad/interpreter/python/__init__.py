"""What Python's own operations and built-in functions do with active values."""
