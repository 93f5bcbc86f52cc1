"""Runs each page's ``python`` blocks from top to bottom, in an empty folder.

An ``output`` block must be exactly what the block before it printed. Two blocks are parts of the package
rather than examples, and have tests of their own.
"""

import inspect
import re
import shutil
from fractions import Fraction
from pathlib import Path
from unittest import mock

import numpy as np
import oracle
import pytest
from cuda_checks import run_python
from draws import assert_same_tree, draw_problem, seeded

import gputree
from gputree.growth.array import finder, thresholds
from gputree.kernels.cpu.encoding import BUCKET_CELLS

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"^```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)


def is_quote(block):
    return block[2].startswith("def best_thresholds(")


def is_criterion(block):
    return (
        block.string[: block.start()].rstrip().endswith("<!-- appended to gputree/formulas/criteria.py -->")
    )


def only_block(page, wanted):
    (block,) = filter(wanted, BLOCK.finditer((ROOT / page).read_text("utf-8")))
    return block[2]


@pytest.mark.parametrize(
    "page", [page for page in PAGES if "```python" in page.read_text("utf-8")], ids=lambda page: page.name
)
def test_examples(page, tmp_path, monkeypatch, capsys, request):
    plt = pytest.importorskip("matplotlib.pyplot")
    plt.switch_backend("agg")
    request.addfinalizer(lambda: plt.close("all"))
    monkeypatch.chdir(tmp_path)
    text, names, printed = page.read_text("utf-8"), {"__name__": "__main__"}, ""
    for block in BLOCK.finditer(text):
        language, body = block.groups()
        if language == "python" and not (is_quote(block) or is_criterion(block)):
            padding = "\n" * text.count("\n", 0, block.start(2))  # so that a traceback shows the page's line
            exec(compile(padding + body, page, "exec"), names)
            printed = capsys.readouterr().out
        elif language == "output":
            assert printed.rstrip() == body.rstrip()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_files(page):
    targets = re.findall(r"\]\((?!\w+:)([^)#]+)[^)]*\)", BLOCK.sub("", page.read_text("utf-8")))
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_the_readme_quotes_the_function_that_finds_each_split():
    assert only_block("README.md", is_quote) == inspect.getsource(thresholds.best_thresholds)
    assert finder.best_thresholds is thresholds.best_thresholds
    with mock.patch.object(finder, "best_thresholds", wraps=thresholds.best_thresholds) as spy:
        tree = draw_problem(seeded("quote"), "gini", 100, max_depth=3).fit(engine="array", device="cpu").tree_
    assert spy.call_count >= tree.max_depth == 3


def check_the_cubic_criterion():
    oracle.IMPURITIES["cubic"] = oracle.Impurity(
        lambda tally, total: 1 - Fraction(sum(weight**3 for weight in tally.values()), total**3)
    )
    shape = {"n_classes": 4, "n_features": 5, "columns": ["normal", "few", "repeats"], "missing": 0.1}
    for weights in ("zeros", "fractional"):
        problem = draw_problem(seeded("cubic", weights), "gini", 400, weights, max_depth=3, **shape)
        assert problem.X.size >= BUCKET_CELLS  # so gini would go through histograms
        assert np.isnan(problem.X).any()
        array, fused = (
            gputree.DecisionTreeClassifier(
                **problem.params | {"criterion": "cubic"}, engine=name, device="cpu"
            )
            for name in ("array", "fused")
        )
        for model in (array, fused):
            assert model.fit(problem.X, problem.y, problem.sample_weight).engine_ == model.engine
        assert fused.get_n_leaves() > 4
        assert_same_tree(fused.tree_, array.tree_)
        problem.check(fused)


def test_a_criterion_is_added_in_one_file_and_one_entry_of_the_oracle(tmp_path):
    package = Path(gputree.__file__).parent
    copy = shutil.copytree(package, tmp_path / "gputree", ignore=shutil.ignore_patterns("__pycache__"))
    with (copy / "formulas" / "criteria.py").open("a", encoding="utf-8") as file:
        file.write("\n\n" + only_block("docs/design.md", is_criterion))
    code = f"import {__name__} as tests; tests.check_the_cubic_criterion(); print(tests.gputree.__file__)"
    assert run_python(code, tmp_path).strip() == str(copy / "__init__.py")
