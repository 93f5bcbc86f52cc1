"""The public plotting functions. Matplotlib is imported when one is called."""

from collections.abc import Iterable
from importlib.util import find_spec
from typing import Any

from gputree.export.pictures.boxes import Boxes
from gputree.fitted import Fitted


def _require_matplotlib() -> None:
    if find_spec("matplotlib") is None:
        raise ImportError("Plotting needs Matplotlib. Install it with: pip install matplotlib")


def plot_tree(
    decision_tree: Fitted,
    *,
    max_depth: int | None = None,
    feature_names: Iterable[Any] | None = None,
    class_names: Iterable[Any] | bool | None = None,
    label: str = "all",
    filled: bool = False,
    impurity: bool = True,
    node_ids: bool = False,
    proportion: bool = False,
    rounded: bool = False,
    precision: int = 3,
    ax: Any = None,
    fontsize: float | None = None,
) -> list[Any]:
    """Draw a fitted tree with Matplotlib, and return one annotation per box, depth first.

    The arguments are scikit-learn's. Without ``max_depth``, the levels that fit the axes at a readable
    size are shown. Text shrinks below ``fontsize`` rather than overlap. If no figure is open, one of
    the tree's own size is made.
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
    )
    if fontsize is not None and not fontsize > 0:
        raise ValueError(f"fontsize must be positive, but is {fontsize!r}.")
    _require_matplotlib()
    from gputree.export.pictures.drawing import draw_tree

    return draw_tree(content, max_depth, ax, fontsize, filled=filled, rounded=rounded)


def plot_split_gains(
    model: Fitted,
    X: Any,
    y: Any,
    *,
    node: int = 0,
    sample_weight: Any = None,
    features: Iterable[int | str] | None = None,
    feature_names: Iterable[Any] | None = None,
    figure: Any = None,
) -> Any:
    """Draw gain against threshold at one node of a fitted tree, a panel per feature, and return the figure.

    ``X``, ``y`` and ``sample_weight`` are the training data. A star marks the split that the tree made.
    ``features`` lists names or positions; by default the 12 with the highest gains are shown.
    """
    _require_matplotlib()
    from gputree.export.pictures.gains import draw_gains

    return draw_gains(model, X, y, node, sample_weight, features, feature_names, figure)
