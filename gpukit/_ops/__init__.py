"""The public functions: signatures, docstrings and argument checks."""
