"""Draws the compact picture on Matplotlib axes."""

from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.collections import LineCollection, PolyCollection

from gputree.export.labels import check_count
from gputree.export.pictures.boxes import FEW_LEAVES
from gputree.export.pictures.canvas import SMALLEST_FONT, add_label, measurer, new_axes, room_of
from gputree.export.pictures.compact import Compact
from gputree.export.pictures.page import GAP, LARGEST_FONT, PAGE, PAGE_LEAVES, Layout, Page

LONGEST_FIGURE = 200 * 72  # in points, as for a page of a PDF


def draw_compact(content: Compact, max_depth: int | None, ax: Any, fontsize: float | None) -> list[Any]:
    measure, largest = measurer(slack=1.02), fontsize or LARGEST_FONT
    if ax is None and plt.get_fignums():
        ax = plt.gca()
    room = np.array(PAGE) if ax is None else room_of(ax)
    if max_depth is not None:
        check_count("max_depth", max_depth)
        shown = content.branches.down_to(max_depth)
        if ax is None:  # a page for every 32 ends, in one piece
            room[1] *= max((len(shown) + 1) / 2 / PAGE_LEAVES, 1)
        page = Layout(content, shown, measure).page(room, largest)
    else:
        for n_ends in range(PAGE_LEAVES, FEW_LEAVES - 1, -8):
            page = Layout(content, content.branches.best(n_ends), measure).page(room, largest)
            if page.font >= min(SMALLEST_FONT, largest) or content.branches.n_leaves() <= FEW_LEAVES:
                break
    size = np.array([page.width, page.height])
    if ax is None:
        ax = new_axes(size * min(page.font, LONGEST_FIGURE / page.height))
        room = room_of(ax)
    spare = (room / min((room / size).min(), largest) - size) / 2
    ax.clear()
    ax.set_axis_off()
    ax.set(xlim=(-spare[0], page.width + spare[0]), ylim=(page.height + spare[1], -spare[1]))
    return _draw(page, ax, largest)


def _draw(page: Page, ax: Any, largest: float) -> list[Any]:
    """Returns the text of each edge, in the order of the nodes."""
    corners = np.array([(0, 0), (1, 0), (1, 1), (0, 1)])
    shapes = [corners * (block.width, block.height) + (block.x, block.y) for block in page.blocks]
    colours = [block.colour for block in page.blocks]
    ax.add_collection(PolyCollection(shapes, facecolors=colours, linewidths=0), autolim=False)
    styles = [(0, (3, 3)) if line.is_dashed else "-" for line in page.lines] or "-"
    ends = [(line.start, line.end) for line in page.lines]
    ax.add_collection(
        LineCollection(ends, colors="#999999", linewidths=0.7, linestyles=styles), autolim=False
    )
    conditions = {}
    for text in page.texts:
        style = {
            "ha": "right" if text.is_right else "left",
            "va": "center",
            "alpha": 0.65 if text.is_faint else 1,
        }
        label = add_label(ax, "\n".join(text.lines), (text.x, text.y), text.width + GAP, largest, **style)
        if text.edge:
            conditions[text.edge.node] = label
    return [conditions[node] for node in sorted(conditions)]
