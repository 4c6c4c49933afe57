"""Both sides of each row of docs/migration.md give the same number."""

import ast
import re
from typing import NamedTuple

import keras
import monai
import numpy as np
import pytest
import torch
import torchmetrics.detection
import torchmetrics.segmentation
from scipy import ndimage, special
from support import BACKEND, ROOT, array, close

import kerasx

pytestmark = pytest.mark.any_backend

LIBRARIES = {"keras": keras, "monai": monai, "torchmetrics": torchmetrics}
UNTESTED = ("tfa", "sm")


class Row(NamedTuple):
    theirs: str
    form: str
    ours: str
    condition: str

    @property
    def library(self):
        return self.theirs.partition(".")[0]


def read_rows():
    tables = re.findall(
        r"^\| `([\w.]+)` \| input .*\n.*\n((?:\|.*\n)+)",
        (ROOT / "docs/migration.md").read_text(),
        re.MULTILINE,
    )
    for prefix, lines in tables:
        for line in lines.splitlines():
            theirs, form, ours, condition = (cell.strip() for cell in line.split("|")[1:-1])
            yield Row(prefix + theirs.strip("`"), form, ours.strip("`"), condition)


ROWS = list(read_rows())

# Classes and samples differ in size and quality, so each way to average gives its own number.
random = np.random.default_rng(0)
FIELD = ndimage.gaussian_filter(random.normal(size=(2, 24, 24, 3)), (0, 2, 2, 0)) * 14
FIELD += np.array([[1, 0, -1], [0, 1, -0.5]])[:, None, None]
LOGITS = 0.7 * np.roll(FIELD, 2, axis=1) + [0, -0.5, 0.5]
LOGITS += random.normal(size=FIELD.shape) * np.array([0.2, 0.8])[:, None, None, None]
IMAGES = special.expit(FIELD)
NOISY = 0.9 * special.expit(LOGITS)
INSTANCES = [np.stack([ndimage.label(x)[0] for x in y[..., 1] > 1]) for y in (FIELD, LOGITS + 0.6)]
# Which samples lack class 2, in the truth and in the prediction.
PRESENT = [0, 0], [0, 0]
ABSENT = [([1, 1], [1, 1]), ([1, 0], [1, 0]), ([1, 1], [0, 0])]


def labels(form, lacking):
    drops = np.multiply.outer(lacking, [0, 0, 40])[:, :, None, None]
    field, logits = np.stack([FIELD, LOGITS]) - drops
    if "binary" in form or "multi-label" in form:
        channels = slice(2, 3) if "binary" in form else slice(None)
        truth, logits = field[..., channels] > 0, logits[..., channels]
        probabilities, decisions = special.expit(logits), logits > 0
    else:
        truth = field.argmax(-1) if "ids" in form else np.eye(3)[field.argmax(-1)]
        probabilities, decisions = special.softmax(logits, -1), np.eye(3)[logits.argmax(-1)]
    return truth, logits if "logits" in form else decisions if "hard" in form else probabilities


def batch(form, lacking=PRESENT):
    if "colour" in form:
        pair = IMAGES, NOISY
    elif "grey" in form:
        pair = IMAGES[..., :1], NOISY[..., :1]
    elif "instances" in form:
        pair = INSTANCES
    else:
        pair = labels(form, lacking)
    if "flat" in form:
        pair = [x.reshape(-1, x.shape[-1]) for x in pair]
    if "one sample" in form:
        pair = [x[1:] for x in pair]
    return [x.astype("float32") for x in pair]


def batches(row):
    """Rows of labels also meet absent classes, unless their condition rules it out."""
    yield batch(row.form)
    if (
        re.search("ids|one-hot|binary|multi-label", row.form)
        and "no absent class" not in row.condition
    ):
        yield from (batch(row.form, lacking) for lacking in ABSENT)


def for_monai(form, x):
    if form == "instances":
        return torch.tensor(np.stack([x, x > 0], 1))
    return torch.tensor(x[..., None] if x.ndim == 3 else x).movedim(-1, 1)


def for_torchmetrics(form, x):
    if form == "instances":
        return torch.tensor(np.stack([x > 0, x], -1)).long()
    x = torch.tensor(x).movedim(-1, 1) if x.ndim == 4 else torch.tensor(x)
    return x.long() if torch.equal(x, x.round()) else x


def evaluate(call, names, y_true, y_pred):
    """`call` is an expression of the batch, or makes a loss or metric to apply to it."""
    made = eval(call, {**names, "np": np, "y_true": y_true, "y_pred": y_pred})
    if isinstance(made, monai.metrics.Metric):
        made(y_pred, y_true)
        result = made.aggregate()
        made = result[0] if isinstance(result, list) else result
    elif isinstance(made, keras.Loss | keras.Metric):
        made = made(y_true, y_pred)
    elif callable(made):
        made = made(y_pred, y_true)
    return np.squeeze(made.double().numpy() if isinstance(made, torch.Tensor) else array(made))


def theirs(row, pair):
    convert = {"monai": for_monai, "torchmetrics": for_torchmetrics}.get(row.library)
    if convert:
        pair = [convert(row.form, x) for x in pair]
    return evaluate(row.theirs, LIBRARIES, *pair)


def ours(call, pair):
    return evaluate(call, vars(kerasx), *pair)


def without_one_option(call):
    tree = ast.parse(call)
    for node in ast.walk(tree):
        options = getattr(node, "keywords", [])
        for option in options:
            node.keywords = [other for other in options if other is not option]
            yield ast.unparse(tree)
            node.keywords = options


def rows_of(libraries):
    rows = [row for row in ROWS if row.library in libraries]
    return pytest.mark.parametrize("row", rows, ids=lambda row: f"{row.theirs} {row.form}")


@rows_of(LIBRARIES)
def test_both_calls_give_the_same_number(row):
    since = re.search(r"as of Keras 3\.(\d+)", row.condition)
    if since and int(keras.__version__.split(".")[1]) < int(since[1]):
        pytest.skip(since[0])
    stated = re.search(r"within (1e-\d)", row.condition)
    tolerance = {"atol": float(stated[1]) if stated else 2e-5, "rtol": 0}
    cases = [(pair, theirs(row, pair)) for pair in batches(row)]
    for pair, expected in cases:
        assert np.isfinite(expected).all()
        close(ours(row.ours, pair), expected, **tolerance)

    # The batches can tell: without any one of its options, the call is refused or is wrong.
    # That is a fact about the data, so the quickest backend is enough.
    for call in without_one_option(row.ours) if BACKEND == "torch" else ():
        try:
            same = all(np.allclose(ours(call, pair), value, **tolerance) for pair, value in cases)
        except ValueError:
            continue
        assert not same, f"{call} gives the same number"


@rows_of(UNTESTED)
def test_the_kerasx_side_of_an_untested_row_runs(row):
    assert np.isfinite(ours(row.ours, batch(row.form))).all()


def test_every_row_of_the_page_is_read():
    page = (ROOT / "docs/migration.md").read_text()
    assert len(ROWS) == len(re.findall(r"^\| `(?!.*\| input \|)", page, re.MULTILINE))
    assert {row.library for row in ROWS} == {*LIBRARIES, *UNTESTED}
