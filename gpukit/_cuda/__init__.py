"""The CUDA backend: compile, choose, launch. Twin of `gpukit._numpy`."""
