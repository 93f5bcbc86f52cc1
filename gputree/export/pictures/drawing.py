"""Draws the picture of boxes on Matplotlib axes. Lengths are in ems of the boxes' text."""

from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.collections import LineCollection

from gputree.export.pictures.boxes import ANSWERS, FEW_LEAVES, Box, Boxes
from gputree.export.pictures.canvas import SMALLEST_FONT, Label, add_label, measurer, new_axes, room_of
from gputree.export.pictures.wrapping import Measure

PADDING, BOX_GAP, LEVEL_GAP, LINE_HEIGHT = 0.45, 0.7, 2.6, 1.25
SMALL_FONT, USUAL_FONT, LARGEST_FONT = 7.0, 9.0, 13.0
LARGEST_FIGURE = np.array([16.0, 11.0]) * 72  # in points
MAX_BOXES = 500


class Sketch:
    """The top levels of a tree, measured and placed."""

    def __init__(self, content: Boxes, max_depth: int, measure: Measure) -> None:
        self.boxes, self.caption = content.down_to(max_depth), content.caption(max_depth)
        self.text_widths = {box.node: max(map(measure, box.lines)) for box in self.boxes}
        widths = {node: width + 2 * PADDING + BOX_GAP for node, width in self.text_widths.items()}
        self.x = _centres(self.boxes, widths)
        self.left = min(self.x[node] - width / 2 for node, width in widths.items())
        self.right = max(self.x[node] + width / 2 for node, width in widths.items())
        self.heights = np.zeros(max(box.depth for box in self.boxes) + 1)  # of each level's tallest box
        for box in self.boxes:
            self.heights[box.depth] = max(self.heights[box.depth], len(box.lines) * LINE_HEIGHT + 2 * PADDING)
        height = self.heights.sum() + LEVEL_GAP * (len(self.heights) - 1 + bool(self.caption)) + BOX_GAP
        self.size = np.array([max(self.right - self.left, measure(self.caption)), height])

    def font_within(self, room: np.ndarray) -> float:
        return float((room / self.size).min())


def _sketch(content: Boxes, max_depth: int | None, room: np.ndarray, smallest_font: float) -> Sketch:
    measure = measurer()
    if max_depth is None and content.branches.n_leaves() <= FEW_LEAVES:
        max_depth = content.branches.max_depth
    if max_depth is not None:
        return Sketch(content, max_depth, measure)
    sketch = Sketch(content, 2, measure)
    for depth in range(3, content.depth_within(MAX_BOXES) + 1):
        deeper = Sketch(content, depth, measure)
        if deeper.font_within(room) < smallest_font:
            break
        sketch = deeper
    return sketch


def draw_tree(
    content: Boxes, max_depth: int | None, ax: Any, fontsize: float | None, *, filled: bool, rounded: bool
) -> list[Any]:
    if ax is None and not plt.get_fignums():
        sketch = _sketch(content, max_depth, LARGEST_FIGURE, fontsize or SMALL_FONT)
        font = fontsize or np.clip(sketch.font_within(LARGEST_FIGURE), SMALL_FONT, USUAL_FONT)
        room = sketch.size * min(font, sketch.font_within(LARGEST_FIGURE * 4))
        ax = new_axes(room)
    else:
        ax = plt.gca() if ax is None else ax
        room = room_of(ax)
        sketch = _sketch(content, max_depth, room, fontsize or SMALLEST_FONT)
    largest = fontsize or LARGEST_FONT
    width, height = room / min(sketch.font_within(room), largest)
    n_gaps = max(len(sketch.heights) - 1, 1)
    gap = LEVEL_GAP + min((height - sketch.size[1]) / n_gaps, 2 * LEVEL_GAP)  # spread into spare height
    tops = np.concatenate([[0], np.cumsum(sketch.heights + gap)])
    margin = (height - sketch.size[1] - (gap - LEVEL_GAP) * (len(sketch.heights) - 1) + BOX_GAP) / 2
    middle = (sketch.left + sketch.right) / 2
    ax.clear()
    ax.set_axis_off()
    ax.set(xlim=(middle - width / 2, middle + width / 2), ylim=(height - margin, -margin))

    def write(text: str, x: float, y: float, within: float = width, **style: Any) -> Label:
        return add_label(ax, text, (x, y), within, largest, **{"ha": "center", "va": "center", **style})

    labels, edges = [], []
    for box in sketch.boxes:
        x, top, bottom = sketch.x[box.node], tops[box.depth], tops[box.depth + 1] - gap
        frame = {
            "boxstyle": f"{'round' if rounded else 'square'},pad={PADDING}",
            "facecolor": box.colour if filled else "white",
            "edgecolor": "#444444",
            "linestyle": "--" if box.is_cut else "-",
            "linewidth": 0.7,
        }
        text, within = "\n".join(box.lines), sketch.text_widths[box.node] + BOX_GAP / 2
        labels.append(write(text, x, top + PADDING, within, va="top", color="black", bbox=frame))
        for child, answer, side in zip(box.children, ANSWERS, ("right", "left"), strict=False):
            # Square corners keep an edge in the gap between two levels; its ends lie under the boxes.
            turn, end = bottom + gap * 0.6, sketch.x[child]
            edges.append([(x, top + 1), (x, turn), (end, turn), (end, bottom + gap + 1)])
            if box.node == 0:
                write(answer, x + np.sign(end - x), turn - 0.15, ha=side, va="bottom")
    ax.add_collection(LineCollection(edges, colors="#777777", linewidths=0.8, zorder=1), autolim=False)
    if sketch.caption:
        write(sketch.caption, middle, tops[-1] - gap + LEVEL_GAP * 0.6, style="italic")
    return labels


def _centres(boxes: list[Box], widths: dict[int, float]) -> dict[int, float]:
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
