"""The public plotting functions. Matplotlib is imported when one is called."""

from collections.abc import Iterable
from importlib.util import find_spec
from numbers import Real
from typing import Any, Literal

from sklearn.utils.validation import check_is_fitted

from gputree.export.pictures.boxes import Boxes
from gputree.export.pictures.compact import Compact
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
    style: Literal["boxes", "compact"] = "boxes",
    merge_leaves: bool = False,
) -> list[Any]:
    """Draw a fitted tree with Matplotlib, and return one annotation per shown node, depth first.

    ``style="boxes"`` is scikit-learn's picture, with its arguments. ``"compact"`` has conditions on the
    edges and a bar for each leaf, and fits 32 leaves on a page. ``merge_leaves`` draws a branch that
    predicts one class throughout as one leaf.

    Without ``max_depth``, a tree of up to 16 leaves is shown whole, and of a larger one as much as fits at
    a readable size. Text shrinks below ``fontsize`` rather than overlap. If no figure is open, one of the
    tree's own size is made.
    """
    if style not in ("boxes", "compact"):
        raise ValueError(f"style must be 'boxes' or 'compact', but is {style!r}.")
    if fontsize is not None and not (isinstance(fontsize, Real) and fontsize > 0):
        raise ValueError(f"fontsize must be positive, but is {fontsize!r}.")
    _require_matplotlib()
    from gputree.export.pictures.drawing import draw_tree
    from gputree.export.pictures.page_drawing import draw_compact

    options: dict[str, Any] = {
        "feature_names": feature_names,
        "class_names": class_names,
        "node_ids": node_ids,
        "proportion": proportion,
        "precision": precision,
        "merge_leaves": merge_leaves,
    }
    if style == "compact":
        return draw_compact(Compact(decision_tree, **options), max_depth, ax, fontsize)
    content = Boxes(decision_tree, label=label, impurity=impurity, **options)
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
    A column of categories gets a named bar for each, with the gain of splitting that one off.
    ``features`` lists names or positions; by default the 12 with the highest gains are shown.
    """
    _require_matplotlib()
    from gputree.export.pictures.gains import draw_gains

    return draw_gains(model, X, y, node, sample_weight, features, feature_names, figure)


def plot_pruning(model: Any, *, ax: Any = None) -> Any:
    """Draw the mean score of a fitted ``DecisionTreeClassifierCV`` or ``DecisionTreeRegressorCV``.

    The score is shown against the number of leaves, with its standard error, the best size and the chosen
    one. Returns the axes, which are those of a new figure unless ``ax`` is given.
    """
    if not (hasattr(model, "rule") and hasattr(model, "prune")):
        raise TypeError(
            "plot_pruning needs a DecisionTreeClassifierCV or a DecisionTreeRegressorCV, but got "
            f"{type(model).__name__}."
        )
    check_is_fitted(model)
    _require_matplotlib()
    from gputree.export.pictures.pruning import draw_pruning

    return draw_pruning(model, ax)
