"""Added to each cell of an attribution: the kernels are checked before anything trains."""
