"""Class ids against logits, in the form that moves the least memory under XLA on a GPU.

The logits are read once for each row's statistics, once for the predicted sums, and once more for
the gradient. Barriers keep XLA from sharing a full-size value between these, since it would then
store it. `make bench-xla` shows the effect of any change here.
"""

import dataclasses
import functools
import math
from collections.abc import Sequence
from typing import Any

from kerasx.backend import Bounds, Tensor, backend, ops
from kerasx.base.arithmetic import constant, sum_positions
from kerasx.base.tensors import (
    cast,
    dtype_of,
    flatten_positions,
    is_float,
    keep,
    with_trailing_axes,
)
from kerasx.inputs.batch import Batch, Extremes, clean_batch, clean_truth, flat_labels, is_class
from kerasx.kernels.dispatch import is_xla_on_gpu
from kerasx.kernels.softmax_sums.contract import Sums, SumsRequest
from kerasx.kernels.softmax_sums.entropy import floored_log, with_entropy
from kerasx.kernels.softmax_sums.row_statistics import row_statistics

# The id of a position that does not count.
_NO_CLASS = -1


def supports(batch: Batch, request: SumsRequest) -> bool:
    is_smoothed = request.entropy is not None and request.entropy.smoothing > 0
    return is_xla_on_gpu(batch.prediction) and batch.has_ids and not is_smoothed


def run(batch: Batch, request: SumsRequest) -> tuple[Sums, Extremes]:
    return (_from_logits if batch.from_logits else _from_probabilities)(batch, request)


def _from_probabilities(batch: Batch, request: SumsRequest) -> tuple[Sums, Extremes]:
    labels, extremes = clean_batch(batch)
    weights = [] if labels.weights is None else [labels.position_weights]
    (probability,) = backend.with_gradient(_pick, _put, labels.prediction, constants=[labels.truth])
    by_class: Any = None, None, None
    if request.overlap:
        overlap, support = _sums_by_id(probability, labels.truth, weights, batch.classes)
        by_class = overlap, sum_positions(labels.prediction, labels.weights), support
    return with_entropy(by_class, labels, floored_log(probability), request.entropy), extremes


def _pick(probabilities: Tensor, ids: Tensor) -> Any:
    is_true = is_class(ids, probabilities.shape[-1])
    return (ops.sum(keep(probabilities, is_true), -1),), (ids, probabilities[:0, :0])


def _put(saved: Any, upstream: Tensor) -> Any:
    ids, like = saved
    return (keep(upstream[..., None], is_class(ops.barrier(ids), like.shape[-1])),)


def _from_logits(batch: Batch, request: SumsRequest) -> tuple[Sums, Extremes]:
    clipped, weighting, extremes = clean_truth(batch)
    labels = flat_labels(batch, clipped, batch.prediction, weighting)
    # An id out of range matches no class, so the ids as they came need no copy.
    ids = clipped[..., None] if is_float(batch.truth) else cast(batch.truth, "int32")
    weights = [labels.position_weights] * (batch.weights.by_position is not None)
    has_void = weighting.active is not None and not weights
    ids = ops.where(weighting.active, ids, _NO_CLASS) if has_void else ids
    log_probability, *by_class = backend.with_gradient(
        *_passes(batch.dtype, request.overlap, has_void),
        labels.prediction,
        constants=[flatten_positions(ids)[..., 0], *weights],
    )
    labels = dataclasses.replace(labels, prediction=log_probability[..., None])
    sums = with_entropy(by_class or (None,) * 3, labels, log_probability, request.entropy)
    # A logit that is NaN or infinite shows in these.
    total = ops.stop_gradient(ops.sum(sums.predicted if request.overlap else sums.entropy))
    return sums, extremes._replace(prediction=Bounds(total, total))


def _sums_by_id(
    probability: Tensor, ids: Tensor, weights: Sequence[Tensor], classes: int
) -> tuple[Tensor, Tensor]:
    """The overlap and the support of each class. As one reduction they share no mask."""
    columns = constant(tuple(range(classes)) * 2, ids)
    is_overlap = constant((True,) * classes + (False,) * classes, ids, "bool")
    terms = ops.where(is_overlap, probability[..., None], 1.0)
    terms = math.prod((x[..., None] for x in weights), start=terms)
    sums = ops.sum(keep(terms, ids[..., None] == columns), 1)
    return sums[:, :classes], sums[:, classes:]


@functools.cache
def _passes(dtype: str, with_overlap: bool, has_void: bool) -> tuple[Any, Any]:
    """Forward and backward. They are cached, so that JAX compiles them once."""

    def counted(x: Tensor, ids: Tensor, weights: Sequence[Tensor]) -> Tensor:
        counts = weights[0] != 0 if weights else ids != _NO_CLASS if has_void else None
        return x if counts is None else keep(x, with_trailing_axes(counts, len(x.shape)))

    def forward(logits: Tensor, ids: Tensor, *weights: Tensor) -> Any:
        top, total, true = row_statistics(cast(logits, dtype), ids)
        log_probability = counted(true - top - ops.log(total), ids, weights)
        if not with_overlap:
            return (log_probability,), (logits, ids, weights, (top, total))
        saved = logits, ids, weights, ()
        logits, ids, top, total, weights = ops.barrier((logits, ids, top, total, weights))
        scale = math.prod(weights, start=1 / total)
        terms = ops.exp(cast(logits, dtype) - top[..., None]) * scale[..., None]
        predicted = ops.sum(counted(terms, ids, weights), 1)
        overlap, support = _sums_by_id(ops.exp(log_probability), ids, weights, logits.shape[-1])
        # XLA would take a later sum of these from the logits again.
        return (log_probability, overlap, ops.barrier(predicted), support), saved

    def backward(saved: Any, of_log: Tensor, *of_sums: Tensor) -> Any:
        """With g the gradient for the probabilities p, that for logits is p * (g - sum(p * g))."""
        (logits, ids, weights, rows), of_sums = ops.barrier((saved, of_sums[:2]))
        x, is_true, of_log = cast(logits, dtype), is_class(ids, logits.shape[-1]), of_log[..., None]
        if with_overlap:
            # A row is summed here anyway, and XLA then fuses its whole softmax into one kernel.
            p, (of_overlap, of_predicted) = ops.softmax(x, -1), of_sums
            slopes = keep(of_overlap[:, None], is_true) + of_predicted[:, None]
            pulled = math.prod((y[..., None] for y in weights), start=p * slopes) + keep(
                of_log, is_true
            )
            gradient = pulled - p * ops.sum(pulled, -1, keepdims=True)
        else:
            top, total = (y[..., None] for y in rows)
            gradient = keep(of_log, is_true) - ops.exp(x - top) * (of_log / total)
        return (cast(counted(gradient, ids, weights), dtype_of(logits)),)

    return forward, backward
