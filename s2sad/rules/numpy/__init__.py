"""The rules of NumPy's functions, with one module for each family."""
