"""Runs each page's ``python`` blocks from top to bottom, in an empty folder.

An ``output`` block must be exactly what the block before it printed.
"""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"^```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)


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
        if language == "python":
            padding = "\n" * text.count("\n", 0, block.start(2))  # so that a traceback shows the page's line
            exec(compile(padding + body, page, "exec"), names)
            printed = capsys.readouterr().out
        elif language == "output":
            assert printed.rstrip() == body.rstrip()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_files(page):
    targets = re.findall(r"\]\((?!\w+:)([^)#]+)[^)]*\)", BLOCK.sub("", page.read_text("utf-8")))
    assert [target for target in targets if not (page.parent / target).exists()] == []
