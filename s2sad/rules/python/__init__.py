"""The rules of Python's operators, built-in functions and standard library."""
