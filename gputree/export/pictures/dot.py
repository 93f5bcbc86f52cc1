"""A tree in Graphviz's DOT language."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import IO, Any

from gputree.export.pictures.boxes import ANSWERS, Boxes
from gputree.fitted import Fitted

MAX_BOXES = 100


def export_graphviz(
    decision_tree: Fitted,
    out_file: str | os.PathLike[str] | IO[str] | None = None,
    *,
    max_depth: int | None = None,
    feature_names: Iterable[Any] | None = None,
    class_names: Iterable[Any] | bool | None = None,
    label: str = "all",
    filled: bool = False,
    leaves_parallel: bool = False,
    impurity: bool = True,
    node_ids: bool = False,
    proportion: bool = False,
    rotate: bool = False,
    rounded: bool = False,
    special_characters: bool = False,
    precision: int = 3,
    fontname: str = "helvetica",
    merge_leaves: bool = False,
) -> str | None:
    """Return a fitted tree in the DOT language, or write it to ``out_file``, a path or an open file.

    The arguments are scikit-learn's. Without ``max_depth``, the levels that fit in 100 boxes are shown.
    ``merge_leaves`` draws a branch that predicts one class throughout as one leaf.
    """
    content = Boxes(
        decision_tree,
        feature_names=feature_names,
        class_names=class_names,
        label=label,
        impurity=impurity,
        node_ids=node_ids,
        proportion=proportion,
        precision=precision,
        merge_leaves=merge_leaves,
        at_most="≤" if special_characters else "<=",
    )
    max_depth = content.depth_within(MAX_BOXES) if max_depth is None else max_depth
    boxes, font = content.down_to(max_depth), f"fontname={_quoted(fontname)}"
    lines = [
        "digraph Tree {",
        f"graph [{font}, label={_quoted(content.caption(max_depth))}, ordering=out"
        f"{', rankdir=LR' * rotate}] ;",
        f"node [shape=box, {font}] ;",
        f"edge [{font}] ;",
    ]
    for box in boxes:
        style = ", ".join(["filled"] * filled + ["rounded"] * rounded + ["dashed" if box.is_cut else "solid"])
        colour = f', fillcolor="{box.colour}"' * filled
        lines.append(f'{box.node} [label={_quoted(*box.lines)}, style="{style}"{colour}] ;')
        for child, answer in zip(box.children, ANSWERS, strict=False):
            lines.append(f"{box.node} -> {child}" + f' [label=" {answer} "]' * (box.node == 0) + " ;")
    if leaves_parallel:
        lines.append(f"{{rank=same ; {'; '.join(str(box.node) for box in boxes if not box.children)}}} ;")
    source = "\n".join([*lines, "}\n"])
    if out_file is None:
        return source
    if isinstance(out_file, str | os.PathLike):
        Path(out_file).write_text(source, encoding="utf-8")
    else:
        out_file.write(source)
    return None


def _quoted(*lines: str) -> str:
    escapes = str.maketrans({"\\": "\\\\", '"': '\\"', "&": "&amp;"})  # Graphviz reads entities in any label
    return '"' + "\\n".join(line.translate(escapes) for line in lines) + '"'
