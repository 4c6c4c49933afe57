"""The code in the README and the manual runs."""

import re

import pytest
from support import ROOT

import kerasx

PAGES = [
    page
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
    if "```python" in page.read_text()
]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
@pytest.mark.slow
@pytest.mark.in_turn
def test_page(page, tmp_path, monkeypatch):
    if "import tensorflow" in page.read_text():
        pytest.importorskip("tensorflow")
    monkeypatch.chdir(tmp_path)
    namespace = {"__name__": "page"}
    for block in re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL):
        exec(compile(block, page.name, "exec"), namespace)
    for name, value in namespace.items():
        if name.startswith("test_") and callable(value):
            value()


def test_the_manual_names_everything_public():
    """The function of a loss or metric class need only be in the reference."""
    manual = "".join(page.read_text() for page in ROOT.glob("docs/*.md"))
    functions = {getattr(getattr(kerasx, name), "_default_name", None) for name in kerasx.__all__}
    functions.add("deep_supervision_loss")  # It is written by hand, and not made from its class.
    names = {*kerasx.__all__, *kerasx.extend.__all__} - functions
    assert sorted(name for name in names if not re.search(rf"\b{name}\b", manual)) == []


def test_every_code_block_says_what_it_is():
    """A Python block under another name would not be run."""
    for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")]:
        openings = re.findall(r"(?m)^ *```(.*)$", page.read_text())[::2]
        # tests/flower, tests/training/worker.py and tests/ecosystem have what these need.
        others = {"py"} if page.stem in ("federated", "distributed", "keras-hub") else set()
        assert set(openings) <= {"python", "sh", "text", "csv", *others}, page.name


def test_the_reference_lists_everything_public_once():
    text = "".join(page.read_text() for page in ROOT.glob("docs/reference/*.md"))
    listed = re.findall(r"(?m)^::: kerasx\.(\w+)$", text)
    assert sorted(listed) == sorted([*kerasx.__all__, "extend", "flower", "testing"])


def test_the_navigation_lists_every_page_once():
    """Zensical's strict mode checks links, but not the navigation."""
    navigation = (ROOT / "mkdocs.yml").read_text().partition("\nnav:")[2]
    pages = [page.relative_to(ROOT / "docs").as_posix() for page in ROOT.glob("docs/**/*.md")]
    assert sorted(re.findall(r"[\w/-]+\.md", navigation)) == sorted(pages)
