"""Warnings that name the user's line, however deep in gputree they arise."""

import os
import warnings

import numpy as np

# NumPy's too, as ``np.errstate`` wraps some of the functions on the way.
_FOLDERS = tuple(
    folder + os.sep for folder in (os.path.dirname(os.path.dirname(__file__)), os.path.dirname(np.__file__))
)


def warn(message: str, category: type[Warning] = UserWarning) -> None:
    warnings.warn(message, category, skip_file_prefixes=_FOLDERS)
