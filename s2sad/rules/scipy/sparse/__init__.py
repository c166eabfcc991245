"""`scipy.sparse` in compiled code: a matrix is its pattern and an array of values."""
