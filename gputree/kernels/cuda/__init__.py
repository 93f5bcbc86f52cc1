"""The fused engine on CUDA: the array engine's level loop, with kernels for the threshold search."""
