"""A tree's top levels for a notebook: nested tables, with no script and nothing to fetch."""

from html import escape

from gputree.export.pictures.boxes import ANSWERS, Boxes
from gputree.fitted import Fitted

MAX_BOXES = 15
# Inline, because notebooks drop style sheets from untrusted output and give tables styles of their own.
PLAIN = "border:0;padding:0;background:none;text-align:center;vertical-align:top"
TABLE = f"{PLAIN};border-collapse:collapse;margin:0 auto;table-layout:auto;font:inherit;color:inherit"
BOX = "display:inline-block;margin:0 4px;padding:4px 7px;border-radius:5px;color:#111;white-space:pre"
LINE = "1px solid #888"
STEM = f'<div style="width:50%;height:8px;border-right:{LINE};box-sizing:border-box"></div>'
ELBOWS = (
    f"margin-left:50%;border-left:{LINE};text-align:left",
    f"margin-right:50%;border-right:{LINE};text-align:right",
)


def tree_html(model: Fitted) -> str:
    """Return the top levels of a fitted tree, or of a forest's first tree."""
    members = model.estimators_ if model._is_forest else []
    content = Boxes(members[0] if members else model, impurity=False, at_most="≤")
    max_depth = content.depth_within(MAX_BOXES)
    subtrees: dict[int, str] = {}
    for box in reversed(content.down_to(max_depth)):  # children first
        border = f"border:1px {'dashed' if box.is_cut else 'solid'} #555"
        text = "<br>".join(escape(line) for line in box.lines)
        markup = f'<div style="{BOX};{border};background:{box.colour}">{text}</div>'
        if box.children:
            cells = "".join(
                f'<td style="{PLAIN}"><div style="{elbow};border-top:{LINE};padding:0 4px">{answer}</div>'
                f"{subtrees.pop(child)}</td>"
                for child, elbow, answer in zip(box.children, ELBOWS, ANSWERS, strict=True)
            )
            markup += f'{STEM}<table style="{TABLE}"><tr style="{PLAIN}">{cells}</tr></table>'
        subtrees[box.node] = markup
    notes = [f"First of {len(members)} trees" if members else "", content.caption(max_depth)]
    return (
        # The two classes keep MathJax away from names such as $x$.
        '<div class="gputree tex2jax_ignore mathjax_ignore" style="overflow-x:auto;font:12px/1.3 sans-serif">'
        f'<div style="display:inline-block;text-align:center">{subtrees[0]}'
        f"<p>{'. '.join(filter(None, notes))}</p></div></div>"
    )
