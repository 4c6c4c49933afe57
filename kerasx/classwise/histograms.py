"""Histograms of scores, which stand in for the scores themselves in a state of fixed size."""

import math

import numpy as np
from numpy.typing import NDArray

from kerasx.backend import Tensor, backend, ops
from kerasx.base.arithmetic import ratio, reorder, running_sum, sum_classes
from kerasx.base.tensors import cast, dtype_of, keep
from kerasx.inputs.batch import Labels, is_class

# Half of the bins lie within this many logits of 0. The others widen, and have no limit.
_CORE_LOGITS = 16.0
_HUGE_LOGIT = 1e9


def log_odds(labels: Labels, complement: Tensor | None = None) -> Tensor:
    """Each class's log-odds against the rest, without a probability that could round to 1."""
    scores = labels.prediction
    if not labels.from_logits:
        probability = ops.clip(scores, 0, 1)
        complement = 1 - probability if complement is None else ops.clip(complement, 0, 1)
        return ops.log(probability / complement)
    if labels.yes_no:
        return scores
    is_top = is_class(ops.top_class(scores)[0], labels.classes)
    # A class that is ruled out still gets a number.
    shifted = ops.maximum(scores - ops.highest(scores)[..., None], -_HUGE_LOGIT)
    others = ops.where(is_top, -math.inf, shifted)
    second = ops.highest(others)[..., None]
    log_others = second + ops.log(sum_classes(ops.exp(others - second)))[..., None]
    rest = 1 + (ops.exp(log_others) - ops.exp(shifted))
    return ops.where(is_top, -log_others, shifted - ops.log(rest))


def logit_bins(logits: Tensor, bins: int) -> Tensor:
    logits = ops.clip(logits, -_HUGE_LOGIT, _HUGE_LOGIT)
    squashed = logits / (ops.abs(logits) + _CORE_LOGITS)
    return _in_range((squashed + 1) * (bins / 2), bins)


def logit_edges(bins: int) -> NDArray[np.float64]:
    """The logits at which `logit_bins` goes from one bin to the next, and the two infinite ends."""
    squashed = np.arange(1, bins) * (2 / bins) - 1
    return np.concatenate([[-np.inf], _CORE_LOGITS * squashed / (1 - abs(squashed)), [np.inf]])


def range_bins(scores: Tensor, low: float, high: float, bins: int) -> Tensor:
    return _in_range((scores - low) * (bins / (high - low)), bins)


def even_bins(probabilities: Tensor, bins: int) -> Tensor:
    """The bin of each probability. Each bin includes its upper edge."""
    return _in_range(ops.ceil(probabilities * bins) - 1, bins)


def _in_range(places: Tensor, bins: int) -> Tensor:
    """Clips to valid bins, NaN too, since backends treat an index out of range differently."""
    return cast(ops.minimum(keep(places, places > 0), bins - 1), backend.id_dtype)


def histogram(
    ids: Tensor, bins: int, weights: Tensor | None = None, valid: Tensor | None = None
) -> Tensor:
    """Turns bin ids of (1, positions, channels) into (channels, bins) counts or sums of weights."""
    channels = ids.shape[-1]
    size = channels * bins
    cells = ids + ops.arange(0, size, bins, dtype=dtype_of(ids))
    if weights is not None:
        weights = ops.reshape(ops.broadcast_to(weights, ops.shape(ids)), (1, -1))
    elif valid is not None:
        cells = ops.where(valid, cells, size)
    sums = ops.count_ids(ops.reshape(cells, (1, -1)), weights, size + 1)
    return ops.reshape(sums[0, :size], (channels, bins))


def exact_histograms(scores: Tensor, *weights: Tensor) -> list[Tensor]:
    """Sums each of `weights` in a bin per distinct score, ascending. All are (rows, entries).

    A row has as many bins as entries, and those that it does not need stay empty.
    """
    order = ops.argsort(scores, axis=-1)
    scores = reorder(scores, order)
    is_new = cast(scores[:, 1:] != scores[:, :-1], backend.id_dtype)
    bins = ops.pad(ops.cumsum(is_new, axis=1), [[0, 0], [1, 0]])
    ends = ops.cumsum(ops.count_ids(bins, None, ops.shape(scores)[1]), axis=1) - 1
    # A scatter of floats would drift where millions of scores are tied.
    totals = [reorder(running_sum(reorder(x, order)), ends) for x in weights]
    return [x - ops.pad(x[:, :-1], [[0, 0], [1, 0]]) for x in totals]


def _shares(counts: Tensor) -> Tensor:
    return ratio(counts, ops.sum(counts, axis=-1, keepdims=True))


def area_under_roc(negatives: Tensor, positives: Tensor) -> Tensor:
    """The chance that a positive outranks a negative. A pair in one bin counts as half."""
    below = ratio(running_sum(negatives) - negatives / 2, ops.sum(negatives, -1, keepdims=True))
    return ops.sum(_shares(positives) * below, axis=-1)


def hidden_area(negatives: Tensor, positives: Tensor) -> Tensor:
    """How far the order within the bins could move `area_under_roc`."""
    return ops.sum(_shares(negatives) * _shares(positives), axis=-1) / 2


def mean_precision(negatives: Tensor, positives: Tensor) -> Tensor:
    """The mean, over the positives, of the precision with a threshold at their bin."""
    negatives, positives = ops.flip(negatives, -1), ops.flip(positives, -1)
    hits = running_sum(positives)
    precision = ratio(hits, hits + running_sum(negatives))
    return ops.sum(_shares(positives) * precision, axis=-1)


def hidden_precision(negatives: Tensor, positives: Tensor) -> Tensor:
    """How far the order within the bins could move `mean_precision`."""
    negatives, positives = ops.flip(negatives, -1), ops.flip(positives, -1)
    hits, misses = running_sum(positives), running_sum(negatives)
    # A bin's positives come all before its negatives, or all after. Their mean rank is halfway.
    halfway = hits - ops.maximum(positives - 1, 0) / 2
    best, worst = (ratio(halfway, halfway + x) for x in (misses - negatives, misses))
    binned = ratio(hits, hits + misses)
    gaps = (ops.abs(ops.sum(_shares(positives) * (x - binned), axis=-1)) for x in (best, worst))
    return ops.maximum(*gaps)


def calibration_gap(negatives: Tensor, positives: Tensor, confidence: Tensor, norm: str) -> Tensor:
    """The gap between the bins' mean confidence and their share of positives.

    `confidence` holds each bin's sum, not its mean.
    """
    counts = negatives + positives
    gaps = ops.abs(ratio(confidence - positives, counts))
    if norm == "max":
        return ops.max(gaps, axis=-1)
    if norm == "l2":
        return ops.sqrt(ops.sum(_shares(counts) * ops.square(gaps), axis=-1))
    return ops.sum(_shares(counts) * gaps, axis=-1)
