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
from gputree.growth.array.gains import root_gains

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


def html_texts(model):
    return [unescape(text) for text in re.split("<[^>]*>", model._repr_html_()) if text]


def assert_nothing_overlaps(ax):
    ax.figure.canvas.draw()
    frames = [(text.get_bbox_patch() or text).get_window_extent() for text in ax.texts]
    assert not any(a.overlaps(b) for a, b in combinations(frames, 2))
    assert all(ax.bbox.padded(2).count_contains(frame.corners()) == 4 for frame in frames)


@pytest.mark.parametrize("name", ["export_text", "export_graphviz", "plot_tree"])
def test_arguments_are_scikit_learns(name):
    ours, theirs = (inspect.signature(getattr(module, name)).parameters for module in (gputree, sklearn_tree))
    later = {"fill_colors"}  # added in 1.10; gputree has the arguments of 1.9
    own = {"style", "merge_leaves"}
    assert [(p.name, p.default, p.kind) for p in ours.values() if p.name not in own] == [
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
    assert {name, f"{name} = {name}"} <= set(html_texts(model))
    labels = plot_tree(model, style="compact")
    assert (f"{name} = {name}", False) in [(label.get_text(), label.get_parse_math()) for label in labels]
    labels = plot_tree(model)
    assert any(f"class = {name}" in label.get_text() and not label.get_parse_math() for label in labels)
    figure = plot_split_gains(model, pd.DataFrame({name: [name, "z"]}), [name, "z"])
    assert (figure.axes[0].get_xlabel(), figure.axes[0].xaxis.label.get_parse_math()) == (name, False)
    assert (name, False) in [
        (tick.get_text(), tick.get_parse_math()) for tick in figure.axes[0].get_yticklabels()
    ]


def test_a_large_tree_is_cut_and_says_so():
    model = chain()
    plot_tree(model)
    for output in export_graphviz(model), plt.gca().texts[-1].get_text():
        assert re.search(rf"Cut at depth \d+ of {model.get_depth()}", output)
    assert len(dot_labels(export_graphviz(model, max_depth=10_000))) == model.tree_.node_count
    assert "The tree has 5,000 leaves." in " ".join(html_texts(model))
    assert "Cut" not in export_graphviz(fitted("iris"))


def test_notebook_html_fetches_nothing():
    forest = gputree.RandomForestRegressor(3, max_depth=2).fit(*load_diabetes(return_X_y=True))
    assert "First of 3 trees" in forest._repr_mimebundle_()["text/html"]
    assert set(re.findall(r"<(\w+)", fitted("mixed")._repr_html_())) <= {"div", "br"}


@pytest.mark.parametrize("name", ["iris", "mixed", "regression", "26 classes", "two outputs", "leaf"])
@pytest.mark.parametrize("options", [{}, {"ax": (6, 4)}, {"ax": (12, 4), "max_depth": 3, "fontsize": 20}])
def test_nothing_overlaps(name, options):
    if "ax" in options:
        options = options | {"ax": plt.subplots(figsize=options["ax"])[1]}
    labels = plot_tree(fitted(name), filled=True, **options)
    ax, figure = labels[0].axes, labels[0].figure
    for scale in 1, (0.8, 1.1):
        figure.set_size_inches(figure.get_size_inches() * scale)
        assert_nothing_overlaps(ax)


@cache
def leafy(n_leaves, kind):
    """A tree of just so many leaves."""
    random = np.random.default_rng(0)
    if kind == "chain":
        return DecisionTreeClassifier(engine="array").fit(
            np.arange(n_leaves)[:, None], np.arange(n_leaves) % 2
        )
    if kind == "balanced":
        return DecisionTreeRegressor(engine="array").fit(np.arange(n_leaves)[:, None], np.arange(n_leaves))
    labels = np.array([f"Occupant_of_a_Motor_Vehicle_Not_in_Transport_{code}" for code in range(30)])
    X = pd.DataFrame(
        {f"POLICE_REPORTED_INVOLVEMENT_({at}_of_4)": random.choice(labels, 400) for at in range(4)}
    )
    y = random.choice([f"Nonincapacitating_Evident_Injury_{code}" for code in range(8)], 400)
    return DecisionTreeClassifier(max_leaf_nodes=n_leaves, category_penalty=0, engine="array").fit(X, y)


@pytest.mark.parametrize("kind", ["chain", "balanced", "long names"])
def test_32_leaves_are_legible_on_one_page(kind):
    labels = plot_tree(leafy(32, kind), style="compact")
    ax = labels[0].axes
    assert len(labels) == 63
    assert (ax.figure.get_size_inches() <= (8.27, 11)).all()
    assert_nothing_overlaps(ax)
    assert min(text.get_fontsize() for text in ax.texts) > 6.99
    assert not any(re.search(r"…\s?1\smore", label.get_text()) for label in labels)


@pytest.mark.parametrize("name", ["mixed", "26 classes", "two outputs", "leaf"])
def test_nothing_overlaps_in_the_compact_style(name):
    ax = plt.subplots(figsize=(7, 5))[1]
    plot_tree(fitted(name), style="compact", node_ids=True, ax=ax)
    assert_nothing_overlaps(ax)


@pytest.mark.parametrize("kind", ["chain", "balanced", "long names"])
def test_16_leaves_are_shown_whole_by_default(kind):
    model = leafy(16, kind)
    assert len(plot_tree(model)) == len(dot_labels(export_graphviz(model))) == 31
    for style in "boxes", "compact":
        assert len(plot_tree(model, style=style, ax=plt.subplots(figsize=(3, 2))[1])) == 31
    assert "leaves" not in " ".join(html_texts(model))


def bars(ax):
    """The (start, end) of each coloured piece as a share of its bar, by bar from the top down."""
    found = {}
    for box in (path.get_extents() for path in ax.collections[0].get_paths()):
        found.setdefault(round(box.y0, 6), []).append(box.intervalx)
    rows = [np.array(pieces) for _, pieces in sorted(found.items())[1:]]  # without the legend
    return [((row[1:] - row[0, 0]) / np.ptp(row[0])).round(6).tolist() for row in rows if np.ptp(row[0]) > 1]


def test_what_the_compact_style_says():
    X = pd.DataFrame({"plan": [*"aaaabbccdd"]})
    labels = plot_tree(DecisionTreeClassifier(max_depth=1).fit(X, [*"yyynnnnnnn"]), style="compact")
    assert sorted(label.get_text() for label in labels) == ["All rows", "any other plan", "plan = a"]
    assert bars(labels[0].axes) == [[[0, 0.7], [0.7, 1]], [[0, 0.25], [0.25, 1]], [[0, 1]]]
    rows = {}
    for text in sorted(labels[0].axes.texts, key=lambda text: text.xy[::-1]):
        rows.setdefault(text.xy[1], []).append(text.get_text())
    assert list(rows.values())[-3:] == [
        ["All rows", "n", "70%", "10"],
        ["plan = a", "y", "75%", "4"],
        ["any other plan", "n", "100%", "6"],
    ]


@pytest.mark.parametrize(
    ("y", "numbers"),
    [
        ([-2000, 1000, 1000, 2000], ["500", "-2,000", "1,000", "2,000"]),
        ([1000.01, 1000.04, 1000.04, 1000.05], ["1,000.0350", "1,000.0100", "1,000.0400", "1,000.0500"]),
        ([1e-9, 4e-9, 4e-9, 5e-9], ["3.5e-09", "1e-09", "4e-09", "5e-09"]),
    ],
)
def test_a_regressions_bars_start_from_the_overall_mean(y, numbers):
    model = DecisionTreeRegressor().fit([[0], [1], [1], [2]], y)
    ax = plot_tree(model, style="compact")[0].axes
    assert bars(ax) == [[[0.625, 0.625]], [[0, 0.625]], [[0.625, 0.75]], [[0.625, 1]]]
    texts = html_texts(model)
    assert texts[texts.index("mean") + 1 :][:4] == numbers


def test_a_large_tree_shows_the_branches_that_gain_most():
    y = np.append(np.arange(64), 1e6 + 1e3 * np.arange(32))
    model = DecisionTreeRegressor(engine="array").fit(np.arange(96)[:, None], y)
    texts = [label.get_text().replace("\n", " ") for label in plot_tree(model, style="compact")]
    assert len(texts) == 63
    assert min(float(text.split()[-1]) for text in texts[1:]) == 63.5
    assert len(plot_tree(model, style="compact", max_depth=2)) == 7


def test_pictures_merge_leaves_of_one_class():
    model = DecisionTreeClassifier(max_depth=2).fit(np.c_[[0, 0, 0, 1, 1, 2, 2, 3, 3, 3]], [*"aabaabbbba"])
    boxes = dot_labels(export_graphviz(model, merge_leaves=True, node_ids=True, impurity=False))
    assert boxes[2:] == [["node #4", "samples = 5", "value = [1, 4]", "class = b"]]
    for style in "boxes", "compact":
        assert [len(plot_tree(model, style=style, merge_leaves=merge)) for merge in (False, True)] == [7, 3]


@pytest.mark.parametrize(("x", "count"), [([0, 0, 0, 1, 1], 0), ([0, 0, np.nan, 1, 1], 1)])
def test_pictures_say_or_missing_only_where_training_saw_it(x, count):
    model = DecisionTreeClassifier().fit(X := np.c_[x], y := [0, 0, 0, 1, 1])
    texts = [export_graphviz(model), " ".join(html_texts(model))]
    texts += [str(plot_tree(model, style=style)) for style in ("boxes", "compact")]
    texts.append(plot_split_gains(model, X, y).get_suptitle())
    assert [text.count("or missing") for text in texts] == [count] * 5


def test_one_more_is_named_instead_of_counted():
    def source(n_labels):
        X = pd.DataFrame({"x": [f"c{code:02}" for code in range(20)]})
        return export_graphviz(DecisionTreeClassifier().fit(X, np.arange(20) < n_labels))

    assert "c06}" in source(7)
    assert re.search(r"…\s2\smore", source(8))
    model = DecisionTreeClassifier().fit(np.c_[[0, 0, 0, 1, 1, 1, 1]], [*"abcdefg"])
    leaves = dot_labels(export_graphviz(model))[1:]
    assert [lines[2] for lines in leaves] == ["value = a: 1, b: 1, c: 1", "value = d: 1, e: 1, 2 more"]


@pytest.mark.parametrize(
    "options", [{"style": "small"}, {"max_depth": -1}, {"precision": -1}, {"fontsize": 0}]
)
def test_bad_arguments_are_named(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        plot_tree(fitted("iris"), **{"style": "compact"} | options)


def test_gains_of_categories_are_shown_by_name():
    X = pd.DataFrame({"plan": ["a", "a", "b", "c", "c", None], "city": [*"pqrrrs"]})
    y = [0, 0, 0, 1, 1, 1]
    plan, city = plot_split_gains(DecisionTreeClassifier().fit(X, y), X, y).axes

    def sides(ax):
        found = {}
        for tick, bar in zip(ax.get_yticklabels(), ax.containers[0], strict=True):
            found.setdefault(bar.get_facecolor(), {})[tick.get_text()] = round(bar.get_width(), 6)
        return sorted(found.values(), key=min)

    assert sides(plan) == [{"a": 0.25, "b": 0.1}, {"c": 0.25, "missing": 0.1}]
    assert sides(city) == [{"p": 0.1, "q": 0.1}, {"r": round(1 / 18, 6), "s": 0.1}]


@pytest.mark.parametrize(("n_labels", "last"), [(11, "c"), (12, "… 2 more")])
def test_gains_count_the_categories_that_are_not_shown(n_labels, last):
    X, y = pd.DataFrame({"x": [f"c{code}" for code in range(n_labels)]}), np.arange(n_labels) % 2
    ticks = plot_split_gains(DecisionTreeClassifier().fit(X, y), X, y).axes[0].get_yticklabels()
    assert len(ticks) == 11
    assert ticks[-1].get_text().startswith(last)


def test_gains_are_the_textbook_values():
    X, y = np.arange(1.0, 7)[:, None], [0, 0, 0, 1, 1, 1]
    (ax,) = plot_split_gains(DecisionTreeClassifier().fit(X, y), X, y).axes
    curve, star = (line.get_xydata() for line in ax.lines)
    np.testing.assert_allclose(curve, [[1.5, 0.1], [2.5, 0.25], [3.5, 0.5], [4.5, 0.25], [5.5, 0.1]])
    np.testing.assert_allclose(star, [[3.5, 0.5]])


@pytest.mark.parametrize("kind", ["weighted classes", "sparse regression"])
def test_the_chosen_split_has_the_highest_gain_at_every_node(kind):
    from gputree.export.pictures.gains import problem_at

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
        best = [gains.max(initial=0) for _, gains in root_gains(problem_at(model, X, y, node, weights), 1)]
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
