"""The rows of docs/migration.md, and the batches to try them on. It imports no Keras."""

import re
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy import ndimage, special

ROOT = Path(__file__).parent.parent
ADDONS_VALUES = ROOT / "tests/addons/values.json"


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

BOXES = random.random((2, 9, 4))
BOXES[..., 2:] += BOXES[..., :2]
OTHER_FORMS = {
    "embeddings": (np.arange(12) % 4, random.normal(size=(12, 3))),
    "pairs": (np.arange(8) % 2, 2 * random.random(8)),
    "boxes": BOXES,
    "numbers": random.normal(size=(2, 9, 3)),
    "tags": (random.integers(0, 3, (2, 6)), random.normal(size=(2, 6, 3))),
    "features": np.random.default_rng(5).normal(size=(2, 20, 3)),
}
LENGTHS, KERNEL = np.array([6, 4], "int32"), random.normal(size=(3, 2)).astype("float32")
KERNEL /= np.linalg.norm(KERNEL, axis=0)


def names_on_the_page(keras):
    """`keras` is the version that a side of the row runs on."""
    start = keras.initializers.Constant(KERNEL.tolist())
    return {
        "np": np,
        "dense": keras.layers.Dense(2, kernel_initializer=start),
        "lengths": LENGTHS,
        "mask": np.arange(6) < LENGTHS[:, None],
        "transitions": np.float32(np.cos(np.arange(9)).reshape(3, 3)),
    }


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
    if form in OTHER_FORMS:
        pair = OTHER_FORMS[form]
    elif "colour" in form:
        pair = IMAGES, NOISY
    elif "grey" in form:
        pair = IMAGES[..., :1], NOISY[..., :1]
    elif "instances" in form:
        pair = INSTANCES
    else:
        pair = labels(form, lacking)
    if "flat" in form:
        pair = [x.reshape(-1, *x.shape[3:]) for x in pair]
    if "one sample" in form:
        pair = [x[1:] for x in pair]
    return [pair[0].astype("int32" if form == "tags" else "float32"), pair[1].astype("float32")]


def batches(row):
    """Rows of labels also meet absent classes, unless their condition rules it out."""
    yield batch(row.form)
    if (
        re.search("ids|one-hot|binary|multi-label", row.form)
        and "no absent class" not in row.condition
    ):
        yield from (batch(row.form, lacking) for lacking in ABSENT)
