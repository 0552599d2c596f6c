"""gpukit against its fastest peers, in one run on one GPU. See docs/performance.md."""
