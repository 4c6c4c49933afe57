"""Turns a segmentation model's scores or masks into maps of numbered objects."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from kerasx.backend import Tensor, ops
from kerasx.base.channel_axes import axis_at_rank
from kerasx.base.tensors import cast, is_float, to_tensor
from kerasx.checks import ROUNDING, Checks
from kerasx.checks.call import review_reading
from kerasx.inputs.decisions import cutoff_for
from kerasx.inputs.reader import channels_last
from kerasx.segmentation.components import Array, numbered


def decided(options: Any, y_true: Any, y_pred: Any, checks: Checks) -> tuple[Any, Any, bool]:
    """Replaces scores and one-hot rows by class ids. Also returns whether there were several.

    What is not finite, or is no probability, stays as it is for the reader's checks.
    """
    scores = y_pred
    if not ops.is_tensor(y_pred) and np.asarray(y_pred).dtype.kind == "f":
        scores = to_tensor(y_pred, "y_pred", checks)
    shape = np.shape(scores) if not ops.is_tensor(scores) else scores.shape
    axis = axis_at_rank(options.channel_axis, len(shape))
    if axis is not None and len(shape) > max(abs(axis), 3) and (shape[axis] or 1) > 1:
        truth = to_tensor(y_true, "y_true", checks)
        if len(truth.shape) == len(shape) and truth.shape[axis] == shape[axis]:
            if checks.enabled:
                sums = ops.sum(cast(truth, "float32"), axis)
                checks.require(
                    ~ops.any(abs(sums - 1) > ROUNDING),
                    f"y_pred has shape {tuple(shape)} and is read as {shape[axis]} classes, but "
                    "y_true is not one-hot. For volumes without channels, pass channel_axis=None; "
                    "score independent labels one channel at a time.",
                )
            y_true = _top_class(truth, "y_true", axis, checks)
        return y_true, _top_class(to_tensor(scores, "y_pred", checks), "y_pred", axis, checks), True
    if not (ops.is_tensor(scores) and is_float(scores)):
        return y_true, y_pred, False
    checks._options = options
    review_reading(checks, y_pred, options.from_logits)
    scores = cast(scores, "float32")
    is_score = scores < math.inf
    if not options.from_logits:
        is_score = (scores >= -ROUNDING) & (scores <= 1 + ROUNDING)
    mask = scores > cutoff_for(options.threshold, 1, options.from_logits, checks)
    return y_true, ops.where(is_score, cast(mask, "float32"), scores), False


def _top_class(scores: Tensor, role: str, axis: int, checks: Checks) -> Tensor:
    scores = cast(channels_last(scores, role, axis, checks), "float32")
    ids = cast(ops.argmax(scores, axis=-1), "float32")
    return ops.expand_dims(
        ops.where(ops.all(scores < math.inf, -1) & ops.any(scores > -math.inf, -1), ids, math.nan),
        axis,
    )


def numbered_pairs(
    truth: Array, prediction: Array, weights: Array | None, structure: Array, *, by_class: bool
) -> Iterator[tuple[Array, Array]]:
    """One sample's maps of objects: a single pair or, `by_class`, a pair for each class."""
    # A predicted object goes on across void, whose weight is negative, but not across a mask.
    counted = (True, True) if weights is None else (weights > 0, weights != 0)
    truth, prediction = (
        np.where(where & np.isfinite(ids) & (ids > 0), ids, 0)
        for ids, where in zip((truth, prediction), counted, strict=True)
    )
    if not by_class:
        yield numbered(truth, structure), numbered(prediction, structure)
        return
    for class_id in np.setdiff1d(np.union1d(truth, prediction), [0]).tolist() or [1]:
        yield numbered(truth == class_id, structure), numbered(prediction == class_id, structure)
