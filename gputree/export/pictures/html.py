"""The compact picture for a notebook: placed blocks and text, with no script and nothing to fetch."""

from html import escape
from unicodedata import east_asian_width

import numpy as np

from gputree.export.pictures.compact import Compact
from gputree.export.pictures.page import GAP, LINE, PAGE_LEAVES, Layout, Page
from gputree.fitted import Fitted

ROOM, FONT = np.array([720.0, np.inf]), 9.0  # in points
MAX_LABELS = 100  # in the tooltip of a condition
SLACK = 1.13  # for DejaVu Sans, which stands in where Arial is absent
# Of Arial's letters, in ems and rounded up. Only the browser could measure them.
WIDTHS = {
    letter: width
    for letters, width in [
        (" \N{NO-BREAK SPACE}!',./:;I[\\]fijlt|", 0.28),
        ('"()*-`r{}', 0.39),
        ("#$+0123456789<=>?JL^_abcdeghknopqsuvxyz~≤", 0.57),
        ("%@MWm…", 1.0),
    ]
    for letter in letters
}


def tree_html(model: Fitted) -> str:
    """Return the top of a fitted tree, or of a forest's or booster's first tree."""
    members = model.estimators_ if model._is_forest else []
    members = list(model.estimators_.flat) if model._is_booster else members
    content = Compact(members[0] if members else model)
    page = Layout(content, content.branches.best(PAGE_LEAVES), _measure).page(ROOM, FONT)
    return (
        # The two classes keep MathJax away from names such as $x$.
        '<div class="gputree tex2jax_ignore mathjax_ignore" style="overflow-x:auto">'
        f'<div style="position:relative;width:{page.width:.2f}em;height:{page.height:.2f}em;'
        f'font-family:Arial,Helvetica,sans-serif;font-size:{page.font}pt;line-height:{LINE};white-space:pre">'
        f"{''.join(_elements(page, content))}</div>"
        f"{f'<p>First of {len(members)} trees</p>' if members else ''}</div>"
    )


def _measure(line: str) -> float:
    return SLACK * sum(
        WIDTHS.get(letter) or (1.0 if east_asian_width(letter) in "WF" else 0.75) for letter in line
    )


def _elements(page: Page, content: Compact) -> list[str]:
    elements = [_div(*block[:4], f"background-color:{block.colour}") for block in page.blocks]
    for (x, y), (end_x, end_y), is_dashed in page.lines:
        border = f"border-{'left' if x == end_x else 'top'}:1px {'dashed' if is_dashed else 'solid'} #999"
        elements.append(_div(x, y, max(end_x - x, 0), end_y - y, border))
    for text in page.texts:
        width, height = text.width + GAP, len(text.lines) * LINE
        style = f"text-align:{'right' if text.is_right else 'left'}{';opacity:0.65' * text.is_faint}"
        tooltip = content.condition(text.edge, MAX_LABELS) if text.edge else ""
        markup = "<br>".join(map(escape, text.lines))
        elements.append(
            _div(text.x - width * text.is_right, text.y - height / 2, width, height, style, markup, tooltip)
        )
    return elements


def _div(
    x: float, y: float, width: float, height: float, style: str, markup: str = "", tooltip: str = ""
) -> str:
    """Styles are inline, because notebooks drop style sheets from untrusted output."""
    place = f"position:absolute;left:{x:.2f}em;top:{y:.2f}em;width:{width:.2f}em;height:{height:.2f}em"
    title = f' title="{escape(tooltip)}"' if tooltip else ""
    return f'<div style="{place};{style}"{title}>{markup}</div>'
