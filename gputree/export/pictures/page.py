"""Lays out the compact picture as lines, blocks and text, for Matplotlib and for HTML alike.

Lengths are in ems, from the top left corner. The tree runs from left to right, and its ends are the rows of
a table. There are two arrangements:

    fan                                      outline, for long conditions and deep trees

          ┌ age ≤ 30 ───────────── ███░      ├─ age ≤ 30 ────────── ███░
    ──────┤          ┌ plan = a ── █░░░      └─ age > 30
          └ age > 30 ┤                          ├─ plan = a ─────── █░░░
                     └ plan = b ── ██░░         └─ plan = b ─────── ██░░
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

import numpy as np

from gputree.export.pictures.compact import Compact, Edge
from gputree.export.pictures.wrapping import Measure, elided, wrapped

PAGE = (8.25 * 72, 11 * 72)  # in points: within both A4 and Letter
PAGE_LEAVES = 32
LARGEST_FONT, SMALLEST_FAN_FONT, SMALL_FONT, TINY_FONT = 10.0, 7.5, 7.0, 3.0
MARGIN, LINE, GAP, ROW_GAP, STUB, INDENT = 1.2, 1.25, 0.35, 0.15, 0.7, 1.5
BAR_WIDTH, BAR_HEIGHT, COLUMN_GAP, WIDEST_CLASS = 8.0, 0.9, 0.7, 18.0
FAN_WIDTHS = (30, 20, 16, 13, 11, 9, 7)  # at which to try wrapping its conditions
NARROWEST_OUTLINE = 32.0
MAX_LABELS = 8
# What follows the name in a condition on categories: the sign, the labels, and the words after them.
LABELS = re.compile(r"((?:not )?in \{|[=≠] )(.*?)((?:, …\s[\d,]+\smore)?\}?(?: or missing)?)")
TRACK, AXIS = "#ececec", "#777777"


class Text(NamedTuple):
    lines: list[str]
    x: float  # of the left edge, or with ``is_right`` of the right edge
    y: float  # of the middle
    width: float
    is_right: bool = False
    is_faint: bool = False
    edge: Edge | None = None  # whose condition this is


class Block(NamedTuple):
    x: float
    y: float
    width: float
    height: float
    colour: str


class Line(NamedTuple):
    """Rightwards or downwards."""

    start: tuple[float, float]
    end: tuple[float, float]
    is_dashed: bool = False


@dataclass
class Page:
    font: float = 0.0  # in points
    width: float = 0.0
    height: float = 0.0
    texts: list[Text] = field(default_factory=list)
    blocks: list[Block] = field(default_factory=list)
    lines: list[Line] = field(default_factory=list)


class Place(NamedTuple):
    """Where an edge goes."""

    lines: list[str]
    start: float  # the x at which it leaves its parent
    fork: float  # the x at which its children leave it
    y: float


class Arrangement(NamedTuple):
    places: dict[int, Place]  # by node; y is measured from the root's row
    width: float
    height: float
    is_fan: bool


class Layout:
    """Some nodes of a tree, ready to be arranged in any room."""

    def __init__(self, content: Compact, shown: np.ndarray, measure: Measure) -> None:
        self.content, self.edges, self.measure = content, content.edges(shown), measure
        self._wrapped, self._elided = partial(wrapped, measure=measure), partial(elided, measure=measure)
        self.rows = [edge for edge in self.edges if not edge.children or edge.node == 0]  # of the table
        self.outcomes = content.outcomes([edge.node for edge in self.rows])
        n_outputs = len(self.outcomes[0])
        self.row_height = LINE * n_outputs + 2 * GAP * (n_outputs > 1)
        self.depth = max(edge.depth for edge in self.edges)
        self.columns = self._columns()
        self.table_width = BAR_WIDTH + sum(COLUMN_GAP + width for width, _ in self.columns)

    def page(self, room: np.ndarray, largest_font: float = LARGEST_FONT) -> Page:
        """The first arrangement that fits the room, in points. Failing that, the last, which is too large."""
        for font, arrangement in self._arrangements(room[0], largest_font):
            page = self._page(arrangement, font)
            if page.width * font <= room[0] + 1e-6 and page.height * font <= room[1]:
                break
        return page

    def _arrangements(self, room_width: float, largest_font: float) -> Iterator[tuple[float, Arrangement]]:
        """With their font sizes, from the easiest to read to the smallest."""

        def fonts(largest: float, smallest: float) -> list[float]:
            largest = min(largest, largest_font)
            return [*np.arange(largest, smallest, -0.5).tolist(), min(smallest, largest)]

        def room(font: float) -> float:
            return room_width / font - 2 * MARGIN - self.table_width - STUB

        fans = [fan for width in FAN_WIDTHS if (fan := self._fan(width))]
        for font in fonts(largest_font, SMALLEST_FAN_FONT):
            yield from ((font, fan) for fan in fans if fan.width <= room(font))
        for smallest, usual_lines in (SMALL_FONT + 2, 3), (SMALL_FONT + 1, 2), (SMALL_FONT + 0.5, 1):
            for font in fonts(largest_font, smallest):
                yield font, self._outline(room(font), usual_lines, max(usual_lines, 2))
        for font in fonts(SMALL_FONT, TINY_FONT):
            yield from ((font, fan) for fan in fans if fan.width <= room(font))
            yield from ((font, self._outline(room(font), 1, max_lines)) for max_lines in (2, 1))

    def _fan(self, text_width: float) -> Arrangement | None:
        """A column for each level. None if a condition would take too many lines."""
        texts = {0: [""]}
        widths = np.zeros(self.depth + 1)
        for edge in self.edges[1:]:
            lines = texts[edge.node] = self._wrapped(self.content.condition(edge, MAX_LABELS), text_width)
            if len(lines) > (6 if edge.children else 4):
                return None
            widths[edge.depth] = max(widths[edge.depth], self._width(lines) + 2 * (STUB + GAP))
        forks = (widths.cumsum() + STUB).tolist()

        # A branch has a band to itself, which reaches above and below it as far as its text or children do.
        above: dict[int, float] = {}
        below: dict[int, float] = {}
        spread: dict[int, float] = {}  # from a fork to each child
        for edge in reversed(self.edges):
            reach = (max(len(texts[edge.node]) * LINE, self.row_height) + 0.5) / 2
            above[edge.node] = below[edge.node] = reach
            if edge.children:
                first, second = edge.children
                half = spread[edge.node] = (below[first] + above[second]) / 2
                above[edge.node] = max(reach, half + above[first])
                below[edge.node] = max(reach, half + below[second])
        top = self.row_height / 2 + GAP
        places = {0: Place([], 0, forks[0], top + above[0])}
        for edge in self.edges:
            for child, direction in zip(edge.children, (-1, 1), strict=False):
                y = places[edge.node].y + direction * spread[edge.node]
                places[child] = Place(texts[child], forks[edge.depth], forks[edge.depth + 1], y)
        height = top + (above[0] + below[0] if self.depth else 0)
        return Arrangement(places, max(forks[-1], 6), height, is_fan=True)

    def _outline(self, room: float, usual_lines: int, max_lines: int) -> Arrangement:
        """A row for each edge. Those that lead to no bar may run on above the bars."""
        room = max(room, NARROWEST_OUTLINE)
        indent = min(INDENT, 0.4 * room / max(self.depth, 1))
        places, y, width = {0: Place([], 0, STUB, 0)}, self.row_height / 2 + GAP, 6.0
        for edge in self.edges[1:]:
            start = STUB + (edge.depth - 1) * indent
            spare, margins = self.table_width * bool(edge.children), start + STUB + 2 * GAP
            lines = self._shortened(edge, room + spare - margins, usual_lines, max_lines)
            height = max(len(lines) * LINE, 0 if edge.children else self.row_height) + ROW_GAP
            places[edge.node] = Place(lines, start, start + indent, y + height / 2)
            y, width = y + height, max(width, margins + self._width(lines) - spare)
        return Arrangement(places, width, y, is_fan=False)

    def _shortened(self, edge: Edge, width: float, usual_lines: int, max_lines: int) -> list[str]:
        """A condition with as many labels as fit in the usual lines. For just one, it may take more."""
        for n_lines in usual_lines, max_lines:
            for max_labels in range(MAX_LABELS, 0, -1):
                lines = self._wrapped(text := self.content.condition(edge, max_labels), width)
                if len(lines) <= n_lines and self._width(lines) <= width:
                    return lines
        # Shorten the name and the labels each by itself, so that signs, numbers and counts are kept.
        name = self.content.feature_name(edge)
        split = text.index(name) + len(name)
        head, tail = text[:split], text[split:].lstrip()
        if max_lines > 1 and tail:
            return [self._elided(head, width), self._with_labels_elided(tail, width)]
        head = self._elided(head, max(width - self.measure(f" {tail}"), width / 2))
        return [f"{head} {self._with_labels_elided(tail, width - self.measure(f'{head} '))}".rstrip()]

    def _with_labels_elided(self, text: str, width: float) -> str:
        if not (match := LABELS.fullmatch(text)):
            return text
        sign, labels, ending = match.groups()
        return sign + self._elided(labels, max(width - self.measure(sign + ending), 5)) + ending

    def _width(self, lines: list[str]) -> float:
        return max(map(self.measure, lines))

    def _columns(self) -> list[tuple[float, list[list[str]]]]:
        """Those beside the bars: a width, and the lines of the heading and of each cell."""
        content, rows = self.content, self.rows
        columns = {}
        if content.classes:
            columns["prediction"] = [
                [self._elided(outcome.label, WIDEST_CLASS) for outcome in row] for row in self.outcomes
            ]
        heading = "share" if content.classes else content.average
        columns[heading] = [[outcome.number for outcome in row] for row in self.outcomes]
        columns["rows"] = [[content.support(edge.node)] for edge in rows]
        if any(edge.n_leaves > 1 and not edge.children for edge in rows):
            columns["leaves"] = [[f"{edge.n_leaves:,}"] for edge in rows]
        if content.node_ids:
            columns["node"] = [[f"#{edge.node}"] for edge in rows]
        cells = ([[heading], *column] for heading, column in columns.items())
        return [(max(map(self._width, column)), column) for column in cells]

    def _page(self, arrangement: Arrangement, font: float) -> Page:
        left = MARGIN + arrangement.width + STUB  # of the table
        page = Page(font, left + self.table_width + MARGIN)
        heading = self._add_legend(page) + LINE / 2
        top = heading + (LINE + self.row_height) / 2
        middles = [top] + [top + arrangement.places[edge.node].y for edge in self.rows[1:]]
        self._add_edges(page, arrangement, top, left - GAP)
        self._add_table(page, left, heading, middles)
        y = top + arrangement.height + GAP
        for note in self.content.notes(self.edges):
            lines = self._wrapped(note, page.width - 2 * MARGIN)
            page.texts.append(
                Text(lines, MARGIN, y + len(lines) * LINE / 2, self._width(lines), is_faint=True)
            )
            y += len(lines) * LINE
        page.height = y + MARGIN
        return page

    def _add_legend(self, page: Page) -> float:
        """Returns the y below it."""
        x, y = MARGIN, MARGIN
        for label, colour in (legend := self.content.legend()).items():
            label = self._elided(label, page.width - 2 * MARGIN - LINE)
            width = self.measure(label)
            if x > MARGIN and x + LINE + width > page.width - MARGIN:
                x, y = MARGIN, y + LINE
            page.blocks.append(Block(x, y + (LINE - BAR_HEIGHT) / 2, BAR_HEIGHT, BAR_HEIGHT, colour))
            page.texts.append(Text([label], x + LINE, y + LINE / 2, width))
            x += width + 2 * LINE
        return y + (LINE + GAP) * bool(legend)

    def _add_edges(self, page: Page, arrangement: Arrangement, top: float, right: float) -> None:
        for edge in self.edges:
            lines, start, fork, y = arrangement.places[edge.node]
            start, fork, y = MARGIN + start, MARGIN + fork, top + y
            if edge.node == 0:
                lines, x, y = [self.content.condition(edge, 0)], start, top
            else:
                x = start + STUB + GAP
                page.lines.append(Line((start, y), (start + STUB, y)))
            width = self._width(lines)
            page.texts.append(Text(lines, x, y, width, edge=edge))
            runs_on = arrangement.is_fan and edge.node > 0  # to its fork, which otherwise hangs below it
            if runs_on or not edge.children:
                end = fork if edge.children else right
                is_cut = not edge.children and edge.n_leaves > 1
                page.lines.append(Line((x + width + GAP / 2, y), (end, y), is_cut))
            if edge.children:
                first, second = (top + arrangement.places[child].y for child in edge.children)
                page.lines.append(
                    Line((fork, first if runs_on else y + len(lines) * LINE / 2), (fork, second))
                )

    def _add_table(self, page: Page, left: float, heading: float, middles: list[float]) -> None:
        for outcomes, middle in zip(self.outcomes, middles, strict=True):
            for output, outcome in enumerate(outcomes):
                y = middle + (output - (len(outcomes) - 1) / 2) * LINE - BAR_HEIGHT / 2
                for start, end, colour in [(0, 1, TRACK), *outcome.pieces]:
                    page.blocks.append(
                        Block(left + start * BAR_WIDTH, y, (end - start) * BAR_WIDTH, BAR_HEIGHT, colour)
                    )
                if not self.content.classes:  # mark the root's value, whose own bar has no length
                    x = left + self.outcomes[0][output].pieces[0].start * BAR_WIDTH
                    page.blocks.append(Block(x - 0.05, y - 0.15, 0.1, BAR_HEIGHT + 0.3, AXIS))
        x = left + BAR_WIDTH
        for index, (width, cells) in enumerate(self.columns):
            is_number = index > 0 or not self.content.classes
            x += COLUMN_GAP + width
            for lines, y in zip(cells, [heading, *middles], strict=True):
                page.texts.append(
                    Text(lines, x if is_number else x - width, y, width, is_number, y == heading)
                )
