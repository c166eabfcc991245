"""SciPy's sparse matrices, and other wrappers of a dense matrix."""
