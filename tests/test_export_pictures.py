"""DOT, notebook HTML, plot_tree and plot_split_gains."""

import inspect
import io
import re
from functools import cache
from html import unescape
from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from samples import AWKWARD, chain, mixed_table
from scipy import sparse
from sklearn import tree as sklearn_tree
from sklearn.datasets import load_diabetes, load_iris

import gputree
from gputree import (
    DecisionTreeClassifier,
    DecisionTreeRegressor,
    export_graphviz,
    plot_split_gains,
    plot_tree,
)

plt = pytest.importorskip("matplotlib.pyplot")


@pytest.fixture(autouse=True)
def no_windows():
    plt.switch_backend("agg")
    yield
    plt.close("all")


@cache
def fitted(name):
    if name == "regression":
        return DecisionTreeRegressor(engine="array").fit(*load_diabetes(return_X_y=True, as_frame=True))
    random = np.random.default_rng(0)
    X, y = {
        "iris": load_iris(return_X_y=True, as_frame=True),
        "mixed": mixed_table(),
        "26 classes": (random.random((300, 3)), random.integers(26, size=300)),
        "two outputs": (random.random((50, 3)), random.integers([2, 9], size=(50, 2))),
        "leaf": ([[0]], [1]),
    }[name]
    return DecisionTreeClassifier(engine="array").fit(X, y)


def named(name):
    return DecisionTreeClassifier().fit(pd.DataFrame({name: [name, "z", "z"]}), [name, "z", "z"])


def dot_labels(source):
    """Each node's lines, as Graphviz reads them."""
    labels = re.findall(r'^\d+ \[label="((?:[^"\\]|\\.)*)"', source, re.MULTILINE)
    plain = (
        re.sub(r"\\(.)", lambda match: {"n": "\n", '"': '"', "\\": "\\"}[match[1]], text) for text in labels
    )
    return [unescape(text).split("\n") for text in plain]


@pytest.mark.parametrize("name", ["export_text", "export_graphviz", "plot_tree"])
def test_arguments_are_scikit_learns(name):
    ours, theirs = (inspect.signature(getattr(module, name)).parameters for module in (gputree, sklearn_tree))
    later = {"fill_colors"}  # added in 1.10; gputree has the arguments of 1.9
    assert [(p.name, p.default, p.kind) for p in ours.values()] == [
        (p.name, p.default, p.kind) for p in theirs.values() if p.name not in later
    ]


def test_what_a_box_says():
    model = DecisionTreeClassifier().fit([[25], [35], [45], [55]], [0, 1, 1, 1])
    names = {"feature_names": ["Age"], "class_names": ["No", "Yes"]}
    root = ["Age <= 30", "gini = 0.375", "samples = 4", "value = [1, 3]", "class = Yes"]
    assert dot_labels(export_graphviz(model, **names))[0] == root
    assert plot_tree(model, filled=True, **names)[0].get_text().split("\n") == root
    options = {"label": "root", "node_ids": True, "proportion": True, "impurity": False, "class_names": False}
    assert dot_labels(export_graphviz(model, special_characters=True, **options))[:2] == [
        ["node #0", "x[0] ≤ 30", "samples = 100.0%", "value = [0.25, 0.75]"],
        ["#1", "25.0%", "[1, 0]"],
    ]


def test_dot_links_every_node_and_goes_to_files(tmp_path):
    model, file = fitted("iris"), io.StringIO()
    source, tree = export_graphviz(model), model.tree_
    links = [tuple(map(int, pair)) for pair in re.findall(r"^(\d+) -> (\d+)", source, re.MULTILINE)]
    splits = np.flatnonzero(tree.feature >= 0)
    assert links == [
        (node, side[node]) for node in splits for side in (tree.children_left, tree.children_right)
    ]
    export_graphviz(model, tmp_path / "tree.dot")
    export_graphviz(model, file)
    assert (tmp_path / "tree.dot").read_text() == file.getvalue() == source


@pytest.mark.parametrize("name", AWKWARD)
def test_names_are_shown_as_typed(name):
    model = named(name)
    assert " ".join(dot_labels(export_graphviz(model))[0]).startswith(f"{name} = ")
    assert any(f"class = {name}" in lines for lines in dot_labels(export_graphviz(model)))
    assert f"class = {name}" in [unescape(text) for text in re.split("<[^>]*>", model._repr_html_())]
    labels = plot_tree(model)
    assert any(f"class = {name}" in label.get_text() and not label.get_parse_math() for label in labels)
    figure = plot_split_gains(model, pd.DataFrame({name: [name, "z"]}), [name, "z"])
    assert (figure.axes[0].get_xlabel(), figure.axes[0].xaxis.label.get_parse_math()) == (name, False)


def test_a_large_tree_is_cut_and_says_so():
    model = chain()
    plot_tree(model)
    for output in export_graphviz(model), model._repr_html_(), plt.gca().texts[-1].get_text():
        assert re.search(rf"Cut at depth \d+ of {model.get_depth()}", output)
    assert len(dot_labels(export_graphviz(model, max_depth=10_000))) == model.tree_.node_count
    assert "Cut" not in export_graphviz(fitted("iris"))


def test_notebook_html_fetches_nothing():
    forest = gputree.RandomForestRegressor(3, max_depth=2).fit(*load_diabetes(return_X_y=True))
    assert "First of 3 trees" in forest._repr_mimebundle_()["text/html"]
    assert set(re.findall(r"<(\w+)", fitted("mixed")._repr_html_())) == {
        "div",
        "table",
        "tr",
        "td",
        "br",
        "p",
    }


@pytest.mark.parametrize("name", ["iris", "mixed", "regression", "26 classes", "two outputs", "leaf"])
@pytest.mark.parametrize("options", [{}, {"ax": (6, 4)}, {"ax": (12, 4), "max_depth": 3, "fontsize": 20}])
def test_nothing_overlaps(name, options):
    if "ax" in options:
        options = options | {"ax": plt.subplots(figsize=options["ax"])[1]}
    labels = plot_tree(fitted(name), filled=True, **options)
    ax, figure = labels[0].axes, labels[0].figure
    for scale in 1, (0.8, 1.1):
        figure.set_size_inches(figure.get_size_inches() * scale)
        figure.canvas.draw()
        frames = [(text.get_bbox_patch() or text).get_window_extent() for text in ax.texts]
        assert not any(a.overlaps(b) for a, b in combinations(frames, 2))
        assert all(ax.bbox.padded(2).count_contains(frame.corners()) == 4 for frame in frames)


def test_gains_are_the_textbook_values():
    X, y = np.arange(1.0, 7)[:, None], [0, 0, 0, 1, 1, 1]
    (ax,) = plot_split_gains(DecisionTreeClassifier().fit(X, y), X, y).axes
    curve, star = (line.get_xydata() for line in ax.lines)
    np.testing.assert_allclose(curve, [[1.5, 0.1], [2.5, 0.25], [3.5, 0.5], [4.5, 0.25], [5.5, 0.1]])
    np.testing.assert_allclose(star, [[3.5, 0.5]])


@pytest.mark.parametrize("kind", ["weighted classes", "sparse regression"])
def test_the_chosen_split_has_the_highest_gain_at_every_node(kind):
    from gputree.export.pictures.gains import gains_at

    X, y = mixed_table()
    model = DecisionTreeClassifier(class_weight="balanced", min_weight_fraction_leaf=0.05, engine="array")
    if kind == "sparse regression":
        X, y = sparse.random_array((150, 4), density=0.4, rng=0).tocsr(), np.arange(150) % 7
        model = DecisionTreeRegressor(min_samples_leaf=9, engine="array")
    weights = np.arange(150) % 4
    tree = model.fit(X, y, weights).tree_
    loss = tree.impurity * tree.weighted_n_node_samples
    for node in np.flatnonzero(tree.feature >= 0):
        decrease = loss[node] - loss[tree.children_left[node]] - loss[tree.children_right[node]]
        best = [gains.max(initial=0) for _, gains in gains_at(model, X, y, node, weights)]
        assert max(best) == pytest.approx(best[tree.feature[node]])
        assert max(best) == pytest.approx(decrease / tree.weighted_n_node_samples[node])


def test_gains_of_every_kind_of_column():
    model, (X, y) = fitted("mixed"), mixed_table()
    figure = plot_split_gains(model, X, y, node=1)
    figure.canvas.draw()
    assert figure.axes[0].get_xlabel() == X.columns[model.tree_.feature[1]]
    assert sorted(ax.get_xlabel() for ax in figure.axes) == sorted(X.columns)
    leaf = model.tree_.node_count - 1
    figure = plot_split_gains(model, X, y, node=leaf, features=["day", 0])
    assert [ax.get_xlabel() for ax in figure.axes] == ["day", "amount"]
    assert figure.get_suptitle() == f"Node {leaf} is a leaf"
    for options in {"node": leaf + 1}, {"features": ["absent"]}, {"features": []}:
        with pytest.raises(ValueError, match=next(iter(options))):
            plot_split_gains(model, X, y, **options)
