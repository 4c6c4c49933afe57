"""Both sides of each row of docs/migration.md give the same number."""

import ast
import json
import re

import keras
import monai
import numpy as np
import pytest
import torch
import torchmetrics.detection
import torchmetrics.image.fid
import torchmetrics.retrieval
import torchmetrics.segmentation
from migration_rows import ADDONS_VALUES, ROWS, batch, batches, names_on_the_page
from pytorch_metric_learning.distances import LpDistance
from pytorch_metric_learning.utils import accuracy_calculator, inference
from support import BACKEND, ROOT, array, close

import kerasx

LIBRARIES = {
    "keras": keras,
    "monai": monai,
    "torchmetrics": torchmetrics,
    "accuracy_calculator": accuracy_calculator,
}
UNTESTED = ("sm",)
RECORDED = json.loads(ADDONS_VALUES.read_text())


def for_monai(form, x):
    if form == "instances":
        return torch.tensor(np.stack([x, x > 0], 1))
    return torch.tensor(x[..., None] if x.ndim == 3 else x).movedim(-1, 1)


def for_torchmetrics(form, x):
    if form == "instances":
        return torch.tensor(np.stack([x > 0, x], -1)).long()
    x = torch.tensor(x).movedim(-1, 1) if x.ndim == 4 else torch.tensor(x)
    return x.long() if torch.equal(x, x.round()) else x


def all_pairs(labels, x):
    x, others = torch.nn.functional.normalize(x), ~torch.eye(len(x), dtype=bool)
    return 1 + (x @ x.T)[others], (labels == labels[:, None])[others], others.nonzero()[:, 0]


IDENTITY = torch.nn.Identity()
IDENTITY.num_features = 3
THEIR_NAMES = {
    "all_pairs": all_pairs,
    "identity": IDENTITY,
    "knn": inference.CustomKNN(LpDistance(normalize_embeddings=False)),
}


def evaluate(call, names, y_true, y_pred):
    """`call` is an expression of the batch, or makes a loss or metric to apply to it."""
    made = eval(call, {**names, **names_on_the_page(keras), "y_true": y_true, "y_pred": y_pred})
    if isinstance(made, monai.metrics.Metric):
        made(y_pred, y_true)
        result = made.aggregate()
        made = result[0] if isinstance(result, list) else result
    elif isinstance(made, accuracy_calculator.AccuracyCalculator):
        (made,) = made.get_accuracy(y_pred, y_true).values()
    elif isinstance(made, torchmetrics.image.fid.FrechetInceptionDistance):
        made.update(y_true, real=True)
        made.update(y_pred, real=False)
        made = made.compute()
    elif isinstance(made, keras.Loss | keras.Metric):
        made = made(y_true, y_pred)
    elif callable(made):
        made = made(y_pred, y_true)
    return np.squeeze(
        made.detach().double().numpy() if isinstance(made, torch.Tensor) else array(made)
    )


def theirs(row, pair, index):
    if row.library == "tfa":
        assert row.theirs in RECORDED, "run `make addons`"
        return np.array(RECORDED[row.theirs][row.form][index])
    convert = {"monai": for_monai, "torchmetrics": for_torchmetrics}.get(row.library)
    if convert:
        pair = [convert(row.form, x) for x in pair]
    return evaluate(row.theirs, LIBRARIES | THEIR_NAMES, *pair)


def ours(call, pair):
    return evaluate(call, {**vars(kerasx), "keras": keras}, *pair)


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


@rows_of([*LIBRARIES, "tfa"])
def test_both_calls_give_the_same_number(row):
    since = re.search(r"as of Keras 3\.(\d+)", row.condition)
    if since and int(keras.__version__.split(".")[1]) < int(since[1]):
        pytest.skip(since[0])
    stated = re.search(r"within (1e-\d)", row.condition)
    tolerance = {"atol": float(stated[1]) if stated else 2e-5, "rtol": 0}
    cases = [(pair, theirs(row, pair, index)) for index, pair in enumerate(batches(row))]
    for pair, expected in cases:
        assert np.isfinite(expected).all()
        close(ours(row.ours, pair), expected, **tolerance)

    # The batches can tell: without any one of its options, the call is refused or is wrong.
    # That is a fact about the data, so the quickest backend is enough.
    for call in without_one_option(row.ours) if BACKEND == "torch" else ():
        try:
            same = all(np.allclose(ours(call, pair), value, **tolerance) for pair, value in cases)
        except (TypeError, ValueError):
            continue
        assert not same, f"{call} gives the same number"


@rows_of(UNTESTED)
def test_the_kerasx_side_of_an_untested_row_runs(row):
    assert np.isfinite(ours(row.ours, batch(row.form))).all()


def test_every_row_of_the_page_is_read():
    page = (ROOT / "docs/migration.md").read_text()
    assert len(ROWS) == len(re.findall(r"^\| `(?!.*\| input \|)", page, re.MULTILINE))
    assert {row.library for row in ROWS} == {*LIBRARIES, "tfa", *UNTESTED}
