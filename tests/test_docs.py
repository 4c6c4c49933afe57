"""The code in the docstrings, the README and the manual runs."""

import doctest
import re
import sys

import keras
import numpy as np
import pytest
from support import ROOT

import kerasx
from tools.messages import BLANK, messages_by_topic

MODULES = sorted({getattr(kerasx, name).__module__ for name in kerasx.__all__})
PAGES = [
    page
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
    if "```python" in page.read_text()
]


@pytest.mark.parametrize("module", MODULES)
def test_docstrings(module):
    results = doctest.testmod(
        sys.modules[module], extraglobs={"keras": keras, "kerasx": kerasx, "np": np}
    )
    assert not results.failed


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_page(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    namespace = {"__name__": "page"}
    registered = dict(keras.saving.get_custom_objects())
    for block in re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL):
        exec(compile(block, page.name, "exec"), namespace)
    for name in keras.saving.get_custom_objects().keys() - registered:
        del keras.saving.get_custom_objects()[name]
    for name, value in namespace.items():
        if name.startswith("test_") and callable(value):
            value()


def test_the_manual_names_everything_public():
    manual = "".join(page.read_text() for page in ROOT.glob("docs/*.md"))
    assert [name for name in kerasx.__all__ if not re.search(rf"\b{name}\b", manual)] == []


MASKS = np.ones((1, 4, 4, 1), "float32")


@pytest.fixture(scope="module")
def listed_messages():
    return [text for texts in messages_by_topic().values() for text in texts]


@pytest.mark.parametrize(
    "mistake",
    [
        lambda: kerasx.dice_loss(255 * MASKS, MASKS),
        lambda: kerasx.dice_loss([255], [[0.2, 0.3, 0.5]]),
        lambda: kerasx.ms_ssim(MASKS, MASKS),
        lambda: kerasx.distance_transform(2 * MASKS),
        lambda: kerasx.match_points([1, 2], [[1, 2]], 1),
        lambda: kerasx.psnr(MASKS, MASKS[:, :2]),
        lambda: kerasx.average_weights([[MASKS]], [1, 1]),
    ],
)
def test_the_manual_lists_a_message_with_the_remedy_that_its_caller_gave(mistake, listed_messages):
    with pytest.raises(ValueError, match=": ") as caught:
        mistake()
    message = str(caught.value).partition(": ")[2]
    whole = [text for text in listed_messages if not text.endswith(BLANK)]
    assert any(re.fullmatch(re.escape(x).replace(BLANK, "[^.]*"), message) for x in whole), message


def test_every_code_block_says_what_it_is():
    """A Python block under another name would not be run."""
    for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")]:
        openings = re.findall(r"(?m)^ *```(.*)$", page.read_text())[::2]
        # These need Flower or a cluster: tests/flower and tests/training/worker.py run them.
        others = {"py"} if page.name in ("federated.md", "distributed.md") else set()
        assert set(openings) <= {"python", "sh", "text", "csv", *others}, page.name
