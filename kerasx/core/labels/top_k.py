"""Decides by rank, and not by a threshold."""

import math

from kerasx.core.convert import cast
from kerasx.core.labels.batch import Batch
from kerasx.core.labels.cleaning import clean_truth
from kerasx.core.labels.dense import is_class
from kerasx.runtime import Tensor, ops


def with_top_k_decided(batch: Batch, k: int) -> Batch:
    """The prediction becomes 0 and 1. What is not finite stays, for the checks to find."""
    scores = ops.stop_gradient(cast(batch.prediction, batch.dtype))
    is_finite = ops.isfinite(scores)
    ranked = ops.where(is_finite, scores, -math.inf)
    chosen = _among_highest(ranked, k)
    if not batch.yes_no:
        truth = clean_truth(batch)[0]
        truth = truth if batch.has_ids else ops.argmax(truth, axis=-1)
        hit = chosen & is_class(truth, batch.classes)
        chosen = ops.where(ops.any(hit, -1, keepdims=True), hit, _among_highest(ranked, 1))
    decisions = ops.where(is_finite, cast(chosen, batch.dtype), scores)
    return batch._replace(prediction=decisions, from_logits=False)


def _among_highest(scores: Tensor, k: int) -> Tensor:
    """True at `k` channels of each position. Of equal scores, the first ones win."""
    last = ops.top_k(scores, k)[0][..., -1:]
    above, tied = scores > last, scores == last
    room = k - ops.sum(cast(above, "int32"), -1, keepdims=True)
    return above | (tied & (ops.cumsum(cast(tied, "int32"), axis=-1) <= room))
