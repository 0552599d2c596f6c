"""`RBFInterpolator` and its solvers, written once for NumPy and CuPy arrays."""
