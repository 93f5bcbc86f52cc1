"""How plain functions become kernels. It knows nothing of trees."""

from functools import cache
from typing import Any

from gputree.runtime.compiling import sheltered


@cache
@sheltered
def cuda_launcher() -> Any:
    """The module ``cuda_launch``. Only a launch needs numba-cuda, so it is imported no sooner."""
    from gputree.kernels.jit import cuda_launch

    return cuda_launch
