"""Reads a batch of labelled embeddings, and relates each to all others."""

import math
from typing import Any, NamedTuple

from kerasx import extend
from kerasx.backend import ops

# float32 tells no further labels apart.
_LARGEST_LABEL = 2**24


class Pairs(NamedTuple):
    """The masks are (batch, batch), by anchor and other sample. A weight of 0 is in neither."""

    embeddings: Any
    positives: Any  # the same label, but not the anchor itself
    negatives: Any
    counts: Any  # (batch, 1): 1 for a sample that is in any pair, and else 0
    sample_weights: Any


def read_labelled(
    loss: extend.ValueOptions, y_true: Any, y_pred: Any, sample_weight: Any, checks: extend.Checks
) -> extend.Values:
    """An embedding and a whole number per sample."""
    values = extend.read_values(loss, y_true, y_pred, sample_weight, checks)
    if len(values.prediction.shape) != 2 or values.truth.shape[-1] not in (1, None):
        raise checks.error(
            "y_true must hold one label per sample, (batch,), and y_pred their embeddings, "
            f"(batch, features); got {tuple(values.truth.shape)} and "
            f"{tuple(values.prediction.shape)}. Take the argmax of one-hot labels."
        )
    labels = values.truth[:, :1]
    if checks.enabled:
        checks.require(
            ops.all((labels == ops.round(labels)) & (abs(labels) < _LARGEST_LABEL)),
            f"y_true must hold whole numbers below {_LARGEST_LABEL}. Number the labels from 0. The "
            "order of the arguments is labels, embeddings.",
        )
    return values


def read_pairs(
    loss: extend.ValueOptions, y_true: Any, y_pred: Any, sample_weight: Any, checks: extend.Checks
) -> Pairs:
    values = read_labelled(loss, y_true, y_pred, sample_weight, checks)
    labels = values.truth[:, :1]
    counts = values.weights * values.sample_weights[:, None] > 0
    # NaN equals nothing, and is neither above nor below anything.
    labels = ops.where(counts, labels, ops.full_like(labels, math.nan))
    rows, others = ops.cumsum(ops.ones_like(labels), axis=0), ops.transpose(labels)
    positives = (labels == others) & (rows != ops.transpose(rows))
    negatives = abs(labels - others) > 0
    checks.require_often(
        ops.any(positives) & ops.any(negatives),
        "hardly any batch held a triplet: two samples with one label, and a third with another. "
        "Shuffle data that is sorted by class, or draw batches with several samples of each label "
        "from kerasx.balanced_batches.",
    )
    counts = ops.cast(counts, labels.dtype)
    return Pairs(values.prediction, positives, negatives, counts, values.sample_weights)


def root(squares: Any) -> Any:
    """The square root, with 0 as its value and gradient where rounding leaves 0 or less."""
    is_positive = ops.cast(squares > 0, squares.dtype)
    return ops.sqrt(squares * is_positive + (1 - is_positive)) * is_positive


def unit_length(embeddings: Any) -> Any:
    return extend.ratio(embeddings, root(ops.sum(embeddings * embeddings, -1, keepdims=True)))
