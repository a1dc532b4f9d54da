"""The kernels as functions of NumPy arrays, one family a file."""
