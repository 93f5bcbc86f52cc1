"""Places boxes of any size in a tree, as close together as they can be without touching."""

from __future__ import annotations

import numpy as np

from gputree.export.boxes import Box


def centres(boxes: list[Box], widths: dict[int, float]) -> dict[int, float]:
    """Each box's horizontal centre, the root's being 0. A parent lies midway between its children."""
    # A subtree's outline is (levels, 2): how far each level reaches left and right of the top box's centre.
    outlines: dict[int, np.ndarray] = {}
    offsets: dict[int, float] = {}
    for box in reversed(boxes):  # children first
        outline = [np.array([[-0.5, 0.5]]) * widths[box.node]]
        if box.children:
            left, right = (outlines.pop(child) for child in box.children)
            shared = min(len(left), len(right))
            offset = offsets[box.node] = (left[:shared, 1] - right[:shared, 0]).max() / 2
            left, right = left - offset, right + offset
            outline += [np.column_stack([left[:shared, 0], right[:shared, 1]]), left[shared:], right[shared:]]
        outlines[box.node] = np.concatenate(outline)
    found = {0: 0.0}
    for box in boxes:
        for child, direction in zip(box.children, (-1, 1), strict=False):
            found[child] = found[box.node] + direction * offsets[box.node]
    return found
