"""The fused engine on CUDA: histograms with exact refinement, over a frontier that stays on the device."""
