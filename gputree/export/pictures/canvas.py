"""What the Matplotlib pictures share: axes measured in ems, and text that is literal and fits."""

from functools import cache
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.font_manager import FontProperties
from matplotlib.text import Annotation
from matplotlib.textpath import text_to_path

from gputree.export.pictures.wrapping import Measure

SLACK = 1.06  # on a text's measured width, for differences between renderers
SMALLEST_FONT = 5.5  # in points
LITERAL: dict[str, Any] = {"parse_math": False, "usetex": False}


def new_axes(room: np.ndarray) -> Any:
    """They fill a new figure of this size, in points."""
    return plt.figure(figsize=tuple(np.maximum(room / 72, 1))).add_axes((0, 0, 1, 1))


def room_of(ax: Any) -> np.ndarray:
    """The width and the height, in points."""
    return ax.bbox.size * 72 / ax.figure.dpi


def measurer(slack: float = SLACK) -> Measure:
    """Gives the width of a line in the font that Matplotlib now uses. Kerning is ignored, for speed."""
    font = FontProperties(size=100)

    @cache
    def between_bars(letter: str) -> float:  # which give a space its width too
        return text_to_path.get_text_width_height_descent(f"|{letter}|", font, ismath=False)[0] / 100

    return cache(lambda line: slack * (sum(map(between_bars, line)) - len(line) * between_bars("")))


class Label(Annotation):
    """Literal text whose size follows the axes, so that resizing a figure cannot make boxes overlap."""

    def __init__(
        self, text: str, place: tuple[float, float], width: float, largest: float, **style: Any
    ) -> None:
        super().__init__(text, place, annotation_clip=False, **LITERAL, **style)
        self.width, self.largest = width, largest
        self.set_in_layout(False)

    def resize(self, renderer: Any = None) -> None:
        ax: Any = self.axes
        across, down = np.abs(np.subtract(*ax.transData.transform([(0, 0), (1, 1)])))  # pixels per em
        size = min(min(across, down) * 72 / ax.figure.dpi, self.largest)
        self.set_fontsize(max(size, 1))
        # A renderer may still make the text wider than it was measured.
        while renderer and size > 1 and self.get_window_extent(renderer).width > self.width * across:
            self.set_fontsize(max(size := size * 0.95, 1))

    def draw(self, renderer: Any) -> None:
        # Fitting small letters to whole pixels would make some lines wider or taller than others.
        with plt.rc_context({"text.hinting": "none"}):
            self.resize(renderer)
            super().draw(renderer)


def add_label(
    ax: Any, text: str, place: tuple[float, float], width: float, largest: float, **style: Any
) -> Label:
    """``width`` is in ems, and ``largest`` is a font size."""
    label = ax.add_artist(Label(text, place, width, largest, **style))
    label.set_clip_on(False)
    label.resize()
    return label
