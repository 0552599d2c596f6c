"""The NumPy backend, which is both the fallback and the oracle. Twin of `gpukit._cuda`."""
