"""Every formula and rule of growth, written once for arrays, CPU kernels and CUDA kernels."""
