"""Every formula and rule of growth, written once for arrays, CPU kernels and CUDA kernels."""

# So that ``elementwise.FORMULAS`` is complete whichever one is imported.
from gputree.formulas import criteria, fixed_point, losses, randomness, shapley, splitting, stopping  # noqa: F401
