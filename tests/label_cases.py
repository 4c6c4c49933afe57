"""Batches of labels in every form, with junk wherever nothing counts."""

import dataclasses

import numpy as np
from hypothesis import strategies as st
from kernel_support import as_tensor, rounded

from kerasx.checks import Checks
from kerasx.inputs.labels import LabelOptions, read_batch
from kerasx.testing.label_checks import masked

VOID = -100


@dataclasses.dataclass(frozen=True)
class Case:
    form: str  # ids, rows (soft, mutually exclusive) or labels (soft yes/no)
    classes: int
    positions: tuple = (37,)
    from_logits: bool = True
    void: bool = False
    mask: bool = False
    weights: str | None = None  # position or sample
    channels_first: bool = False
    dtype: str = "float32"
    id_dtype: str = "int32"
    ties: bool = False

    def __str__(self):
        changed = [x for x in dataclasses.fields(self) if getattr(self, x.name) != x.default]
        return ",".join(f"{x.name}={getattr(self, x.name)}" for x in changed).replace(" ", "")

    def arrays(self):
        """y_true, y_pred, the weights and the mask, with the channels last."""
        random, shape = np.random.default_rng(self.classes), (3, *self.positions)
        scores = 3 * random.normal(size=(*shape, self.classes))
        scores = np.round(scores / 3) if self.ties else scores
        if not self.from_logits:
            others = (
                1 + np.exp(scores)
                if self.form == "labels"
                else np.exp(scores).sum(-1, keepdims=True)
            )
            scores = np.exp(scores) / others
        scores = rounded(scores, self.dtype)
        ids, is_void = (
            random.integers(0, self.classes, shape),
            random.random(shape) < 0.2 * self.void,
        )
        if self.form == "ids":
            truth = np.where(is_void, VOID, ids).astype(self.id_dtype)
        elif self.form == "rows":
            truth = np.where(
                random.random((*shape, 1)) < 0.5,
                0.9 * random.dirichlet(np.ones(self.classes), shape),
                ids[..., None] == np.arange(self.classes),
            )
            truth = np.where(is_void[..., None], 0, truth).astype("float32")
        else:
            truth = random.choice([0, 0, 0.3, 0.8, 1], scores.shape).astype("float32")
            is_void = random.random(scores.shape) < 0.2 * self.void
            truth[is_void] = VOID
        scores[is_void] = np.nan
        hidden, weights, mask = np.zeros(shape, bool), None, None
        if self.weights:
            weights = random.choice([0, 0.5, 1, 3], shape).astype("float32")
            if self.weights == "sample" or not self.positions:
                weights = np.array([2, 0, 0.5], "float32")
            hidden[weights == 0] = True
        if self.mask:
            mask = random.random(shape) > 0.2
            hidden |= ~mask
            if self.weights == "position":
                weights[~mask] = np.nan
        scores[hidden] = np.nan
        # Where a weight alone hides a position, junk must not make it void.
        truth[hidden & ~is_void.reshape(*shape, -1).any(-1)] = 120 if self.form == "ids" else np.nan
        if self.channels_first:
            scores = np.moveaxis(scores, -1, 1)
            truth = truth if self.form == "ids" else np.moveaxis(truth, -1, 1)
        return truth, np.ascontiguousarray(scores), weights, mask

    def scores(self, dtype=None):
        return as_tensor(self.arrays()[1], dtype or self.dtype)

    def batch(self, scores, dtype="float32", *, normalized=False):
        truth, _, weights, mask = self.arrays()
        options = LabelOptions(
            from_logits=self.from_logits,
            multilabel=self.form == "labels",
            channel_axis=1 if self.channels_first else -1,
            # Class 1 is ignored too where that is possible.
            ignore_class=([VOID] if self.form == "labels" or self.classes < 4 else [VOID, 1])
            if self.void
            else None,
            dtype=dtype,
        )
        truth, checks = as_tensor(truth, str(truth.dtype)), Checks("test")
        return read_batch(
            options, truth, masked(scores, mask), weights, checks, normalized=normalized
        )


# Between them, these take each branch of each Triton program. A tile holds 1024 values.
CASES = [
    Case("ids", 21, (23, 25)),
    Case("ids", 2, (5, 3, 4), void=True, weights="position", channels_first=True, dtype="bfloat16"),
    Case("ids", 5, from_logits=False, void=True, mask=True, weights="sample", id_dtype="float32"),
    Case("ids", 7, (), weights="sample", dtype="float16", id_dtype="int8"),
    Case("ids", 1500, (3,), void=True, weights="position", dtype="bfloat16"),
    Case("rows", 6, (9, 5), void=True, mask=True, weights="position", channels_first=True),
    Case("rows", 3, from_logits=False, weights="sample"),
    Case("rows", 1100, (4,), void=True),
    Case("rows", 1025, (2,), from_logits=False, channels_first=True),
    Case("labels", 1, (45, 47), void=True, dtype="float16"),
    Case("labels", 3, from_logits=False, void=True, mask=True, weights="position"),
    Case("labels", 1030, (2,), weights="sample", channels_first=True),
]


@st.composite
def cases(draw):
    form = draw(st.sampled_from(["ids", "rows", "labels"]))
    return Case(
        form,
        draw(st.sampled_from([1] * (form == "labels") + [2, 3, 16, 33, 1027])),
        draw(st.sampled_from([(), (1,), (5,), (3, 3)])),
        *draw(st.tuples(st.booleans(), st.booleans(), st.booleans())),
        weights=draw(st.sampled_from([None, "position", "sample"])),
        channels_first=draw(st.booleans()),
        dtype=draw(st.sampled_from(["float32", "float16", "bfloat16"])),
        id_dtype=draw(st.sampled_from(["int16", "int32", "float32"])),
    )


def extremes_as_numbers(extremes):
    """What the checks can tell of them: 0 may stand in for what does not count."""
    numbers = {}
    for name, value in extremes._asdict().items():
        if name.endswith("_ids") and value is not None:
            value, fractional = value
            numbers[f"{name} fraction"] = 0.0 if fractional is None else float(fractional.high)
        if name == "prediction":
            numbers[name] = float(value.finite)
        elif isinstance(value, tuple):
            numbers[f"{name} high"] = max(float(value.high), 0)
            if not name.endswith("rows"):
                numbers[f"{name} low"] = min(float(value.low), 0)
        elif value is not None:
            numbers[name] = float(value)
    return numbers
