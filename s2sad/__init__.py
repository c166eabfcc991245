"""Source-to-source differentiation of unchanged Python and NumPy code."""
