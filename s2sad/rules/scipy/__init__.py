"""Rules for SciPy. Each module loads once the program has imported the one that it covers."""
